"""Holding out writers, and matching writer IDs that differ only in spelling."""

import re
import unicodedata
from collections.abc import Iterable

from bench.support.hashing import compute_digest

_MAX_PADDED_WIDTH = 6


def select_held_out_writers(writer_ids: Iterable[str], count: int) -> set[str]:
    """Return the `count` IDs with the lowest hashes, so that no seed or method affects them."""
    return set(sorted(writer_ids, key=compute_digest)[:count])


def normalize_writer_id(writer_id: str) -> str:
    """Remove what file systems and spreadsheets change: case, leading zeros and a final `.0`."""
    folded = " ".join(unicodedata.normalize("NFKC", writer_id).casefold().split())
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^(\d+)\.0$", r"\1", folded))


def find_colliding_ids(train_ids: Iterable[str], test_ids: Iterable[str]) -> list[tuple[str, str]]:
    """Return the sorted (training ID, test ID) pairs that are equal once normalized."""
    by_normalized_id = {
        normalize_writer_id(writer_id): writer_id for writer_id in sorted(train_ids)
    }
    return sorted(
        (by_normalized_id[normalized_id], test_id)
        for test_id in set(test_ids)
        if (normalized_id := normalize_writer_id(test_id)) in by_normalized_id
    )


def list_id_spellings(writer_id: str) -> set[str]:
    """Return `writer_id` and its common respellings, for lookup where only hashes are stored."""
    normalized_id = normalize_writer_id(writer_id)
    padded_ids = {writer_id} | {
        re.sub(r"\d+", lambda digits: digits[0].zfill(width), normalized_id)  # noqa: B023
        for width in range(_MAX_PADDED_WIDTH + 1)
    }
    return {convert(text) for text in padded_ids for convert in (str, str.upper, str.title)}

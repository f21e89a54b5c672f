"""Finding the test lines whose text no training writer copied, wherever the lines break."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bench.data.samples import SampleInfo

_NGRAM_LENGTH = 20  # About four words. Unrelated sentences often share shorter runs.
_MAX_SEEN_FRACTION = 0.5


def find_unseen_text_paths(entries: Iterable[SampleInfo]) -> set[Path]:
    """Return the test images of which under half the text is in a passage that training has.

    Each writer's `entries` must be in reading order.
    """
    lines: dict[str, dict[str, dict[Path, str]]] = defaultdict(lambda: defaultdict(dict))
    for entry in entries:
        lines[entry.split][entry.writer][entry.path] = _normalize_text(entry.text)
    train_texts = {text for texts in lines["train"].values() for text in texts.values()}
    train_ngrams = {
        ngram for texts in lines["train"].values() for ngram in _iter_ngrams(texts.values())
    }
    unseen_paths = set()
    for texts in lines["test"].values():
        is_seen = np.zeros(sum(map(len, texts.values())), bool)
        for start, ngram in enumerate(_iter_ngrams(texts.values())):
            is_seen[start : start + _NGRAM_LENGTH] |= ngram in train_ngrams
        offset = 0
        for path, text in texts.items():
            seen_count = is_seen[offset : offset + len(text)].sum()
            if text not in train_texts and seen_count < _MAX_SEEN_FRACTION * len(text):
                unseen_paths.add(path)
            offset += len(text)
    return unseen_paths


def _normalize_text(text: str) -> str:
    """Keep letters and digits, without the case and accents that copyists vary."""
    return re.sub(r"\W", "", unicodedata.normalize("NFKD", text.casefold()))


def _iter_ngrams(texts: Iterable[str]) -> Iterator[str]:
    joined = "".join(texts)
    return (joined[i : i + _NGRAM_LENGTH] for i in range(len(joined) - _NGRAM_LENGTH + 1))

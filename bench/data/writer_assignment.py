"""Deriving the writers of a set that lists none, from its directories, pages or file names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bench.data.formats.listing import ListedImage, Listing
from bench.data.samples import clean_text
from bench.data.writer_rule import get_writer_rule
from bench.support.errors import InputError, format_truncated_list
from bench.support.logging import logger
from bench.support.output_directory import has_marker_file

SINGLE_WRITER_ID = "scribe"
"""The writer of a set with no subdirectories. A constant, so that moving it changes no hash."""

_LINE_NUMBER = re.compile(r"[-_. ]*(?:(?<![a-z])(?:line|l))?[-_. ]*\d+(?:\.[a-z]+)*$", re.I)


def assign_writers(listing: Listing, source: Path, *, is_required: bool) -> tuple[Listing, str]:
    """Return `listing` with writers, and the rule that gave them, or "" if none was applied.

    Unless `is_required` or `--writer-from` is set, a flat directory and a manifest get no writers.
    """
    images, requested_rule = listing.images, get_writer_rule()
    if any(image.entry.writer for image in images):
        if requested_rule and not has_marker_file(source):
            logger.warning(f"{source} lists its writers, so --writer-from does not apply to it.")
        return listing, ""
    is_required = is_required or bool(requested_rule)
    rule = requested_rule or listing.default_writer_rule or ("directory" if is_required else "")
    writers = _derive_writers(images, rule) if rule else []
    if not any(writers):
        if not is_required:
            return listing, ""
        writers = [SINGLE_WRITER_ID] * len(images)
    writers = [clean_text(writer) for writer in writers]
    writer_ids = list(dict.fromkeys(writers))
    logger.info(
        f"{source} lists no writers. --writer-from {rule}{'' if requested_rule else ' (default)'} "
        f"gives {len(writer_ids):,}: {format_truncated_list(writer_ids, 3)}."
    )
    pairs = zip(images, writers, strict=True)
    return replace(
        listing, images=[image.replace_entry(writer=name) for image, name in pairs]
    ), rule


def get_page_name(image: ListedImage) -> str:
    """Return the line's page. For a line image, that is its path without the final number."""
    if image.page:
        return image.page
    stem = _LINE_NUMBER.sub("", image.name.stem)
    return "/".join(filter(None, [image.directory, stem]))


def _derive_writers(images: Sequence[ListedImage], rule: str) -> list[str]:
    if rule == "directory":
        return [image.directory for image in images]
    if rule == "single":
        return [SINGLE_WRITER_ID] * len(images)
    if rule == "page":
        return [get_page_name(image) for image in images]
    return _match_writers([image.name for image in images], re.compile(rule))


def _match_writers(names: Sequence[PurePosixPath], pattern: re.Pattern[str]) -> list[str]:
    """Search the stems, else the file names, else the paths: the first that all match."""
    getters: list[Callable[[PurePosixPath], str]] = [str]
    if "/" not in pattern.pattern:
        getters = [lambda name: name.stem, lambda name: name.name, str]
    group = "writer" if "writer" in pattern.groupindex else min(pattern.groups, 1)
    unmatched_lists: list[list[PurePosixPath]] = []
    for get_text in getters:
        matches = (pattern.search(get_text(name)) for name in names)
        writers = [clean_text((match and match[group]) or "") for match in matches]
        if all(writers):
            return writers
        unmatched_lists.append(
            [name for name, writer in zip(names, writers, strict=True) if not writer]
        )
    shortest_list = min(unmatched_lists, key=len)
    unmatched = format_truncated_list(dict.fromkeys(shortest_list), 3)
    raise InputError(
        f"--writer-from '{pattern.pattern}' finds no writer in {unmatched}. Give page, directory, "
        "single, or a regular expression whose first group matches in every name."
    )

"""Copiste d'un jour: French Wikipedia summaries, copied by 267 volunteers for BAnQ."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path, PurePosixPath

from bench.data.dataset import DatasetIndex
from bench.data.datasets.shared_passages import find_unseen_text_paths
from bench.data.page_xml import cut_pages, is_page_xml
from bench.support.archives import open_archive
from bench.support.assets import ASSETS, Assets
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.errors import InputError
from bench.support.files import list_files
from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.logging import logger

CONTENT_DIGEST = "79b22f5c3bcb8c539199d8ca6309ec2afe984e3a06c52a31306d03380d1664a5"
"""Of the pages' names and contents. GitHub does not keep the bytes of its archives stable."""
LINE_COUNT = 5850
WRITER_COUNT = 267
TERMS = (
    "Copiste d'un jour is by Bibliothèque et Archives nationales du Québec (BAnQ). Its licence is "
    "CC BY 4.0, and its writers consented to use for non-commercial purposes."
)

_PAGE_STEM = re.compile(r"(?P<writer>(imp_|oldbatch_)?wikitexte_\d{4}(_double)?)(_[123])?")
_ARCHIVE_MEMBER = re.compile(r"(^|/)(alto/\w+\.xml|jpg/\w+\.jpg)$")
_PAGE_ID = re.compile("wiki ?texte", re.IGNORECASE)
_CORRECTION_MARK = re.compile("[<>]")


def build_line_index(root: Path | None, assets: Assets) -> DatasetIndex:
    logger.info(TERMS)
    pages = cut_pages(_list_pages(root or _unpack_to_cache(assets)))
    test_writers = read_test_writers()
    index = DatasetIndex("alto", skipped=pages.skipped)
    for line in pages.lines:
        writer = _PAGE_STEM.sub(r"\g<writer>", line.xml_path.stem)
        if _PAGE_ID.search(line.entry.text):  # Often another person wrote it.
            index.skipped["page ID"].append(line.name)
        elif _CORRECTION_MARK.search(line.entry.text):
            index.skipped["crossed-out or illegible word"].append(line.name)
        else:
            split = "test" if writer in test_writers else "train"
            index.entries.append(replace(line.entry, writer=writer, split=split))
    index.unseen_text_paths = find_unseen_text_paths(index.entries)
    counts = len(index.entries), len({entry.writer for entry in index.entries})
    if counts != (LINE_COUNT, WRITER_COUNT):
        logger.warning(
            f"This is a partial or changed copy of Copiste: it has {counts[0]:,} lines by "
            f"{counts[1]} writers, and the whole has {LINE_COUNT:,} by {WRITER_COUNT}. Its scores "
            "are not comparable with those on the whole."
        )
    return index


def read_test_writers() -> set[str]:
    """Return the fifth of all writers with the lowest ID hashes, also for a partial copy."""
    return set((files("bench.data.datasets") / "copiste_test_writers.txt").read_text().split())


def _list_pages(root: Path) -> list[Path]:
    paths = [
        path for path in list_files(root) if _PAGE_STEM.fullmatch(path.stem) and is_page_xml(path)
    ]
    if not paths:
        raise InputError(
            f"There is no Copiste page, such as alto/wikitexte_0005.xml, under {root}. Give the "
            "directory that contains alto/ and jpg/, or leave out --data-root to download it "
            "(293 MB)."
        )
    return paths


def compute_content_digest(paths: Iterable[Path]) -> str:
    return compute_digest({path.name: compute_file_digest(path) for path in paths})


def _unpack_to_cache(assets: Assets) -> Path:
    directory = get_cache_directory("datasets") / f"copiste-{CONTENT_DIGEST[:12]}"
    get_or_create_directory(directory, partial(_extract_pages, assets))
    assets.delete_download("copiste")  # Only after extraction, so that an interruption keeps it.
    return directory


def _extract_pages(assets: Assets, directory: Path) -> None:
    path = assets.get_path("copiste")
    try:
        directory.mkdir()
        with open_archive(path) as archive:
            for name in filter(_ARCHIVE_MEMBER.search, archive.namelist()):
                target = directory.joinpath(*PurePosixPath(name).parts[-2:])
                target.parent.mkdir(exist_ok=True)
                with archive.open(name) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
        if compute_content_digest(list_files(directory)) != CONTENT_DIGEST:
            raise InputError(
                f"The pages in {path} do not have the checksum of {ASSETS['copiste'].url}. "
                "Download it again or, to use another version, unpack that and give it as "
                "--data-root."
            )
    except InputError:
        assets.delete_download("copiste")  # Otherwise every later command would fail on it too.
        raise

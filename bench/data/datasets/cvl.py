"""The English lines and words of the CVL Database (Kleber et al., 2013; CC BY-NC)."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path, PurePosixPath

from bench.data.dataset import DatasetIndex, index_by_stem
from bench.data.image_io import is_image
from bench.data.samples import SampleInfo, clean_text
from bench.support.archives import open_archive
from bench.support.assets import ASSETS, Assets
from bench.support.cache import get_cache_directory, get_or_create_directory
from bench.support.errors import InputError
from bench.support.files import list_files
from bench.support.hashing import compute_file_digest
from bench.support.logging import show_progress

_LINE_ID = re.compile(r"\d{4}-\d-\d+")
"""<writer>-<passage>-<line number>"""
_WORD_ID = re.compile(r"(?P<line_id>\d{4}-\d-\d+)-(?P<position>\d+)-(?P<label>.+)")
_GERMAN_PASSAGE = "6"
_TEST_ONLY_PASSAGES = ("7", "8")
# Generation papers train on the larger directory, which CVL calls its test set.
_SPLITS_BY_DIRECTORY = {"testset": "train", "trainset": "test"}

# The archive does not declare its file name encoding, so unzip programs garble its three umlauts.
_GARBLED_UMLAUTS = {
    umlaut.encode(actual).decode(assumed, "surrogateescape"): umlaut
    for umlaut in "äöü"
    for actual, assumed in permutations(("utf-8", "cp437", "latin-1"), 2)
}


def build_line_index(root: Path | None, assets: Assets) -> DatasetIndex:
    root, image_paths = _list_images(root, assets)
    texts = _join_word_labels(image_paths)
    if not texts:
        raise InputError(
            f"There are no CVL word images under {root}, and their names are the only "
            "transcriptions. Unpack the words/ directories too."
        )
    line_paths = index_by_stem(path for path in image_paths if _LINE_ID.fullmatch(path.stem))
    index = DatasetIndex("word file names")
    for line_id, path in line_paths.items():
        writer, passage, _ = line_id.split("-")
        if passage == _GERMAN_PASSAGE:
            index.skipped["German text"].append(line_id)
        elif line_id not in texts:
            index.skipped["line without words"].append(line_id)
        else:
            index.entries.append(SampleInfo(path, writer, texts[line_id], _get_split(path)))
            if passage in _TEST_ONLY_PASSAGES:
                index.unseen_text_paths.add(path)
    index.skipped["words without a line image"] = [
        line_id
        for line_id in texts
        if line_id not in line_paths and line_id.split("-")[1] != _GERMAN_PASSAGE
    ]
    return index


def build_word_index(root: Path | None, assets: Assets) -> DatasetIndex:
    root, image_paths = _list_images(root, assets)
    word_paths = index_by_stem(path for path in image_paths if _WORD_ID.fullmatch(path.stem))
    index = DatasetIndex("word file names")
    for word_id, path in word_paths.items():
        writer, passage, _, _, label = word_id.split("-", 4)
        if passage == _GERMAN_PASSAGE:
            index.skipped["German text"].append(word_id)
        else:
            index.entries.append(SampleInfo(path, writer, _decode_label(label), _get_split(path)))
    if not index.entries:
        raise InputError(
            f"There are no English CVL words under {root}. Unpack the words/ directories."
        )
    return index


def _list_images(root: Path | None, assets: Assets) -> tuple[Path, list[Path]]:
    """Return the directory of the unpacked database, which may be in the cache, and its images."""
    paths = list_files(root) if root else []
    stems = (path.stem for path in paths)
    if root is None or not any(
        _LINE_ID.fullmatch(stem) or _WORD_ID.fullmatch(stem) for stem in stems
    ):
        local_archive = _find_archive(paths, root) if root else assets.local.get("cvl")
        root = _unpack_to_cache(local_archive, assets)
        paths = list_files(root)
    return root, [path for path in paths if is_image(path)]


def _join_word_labels(image_paths: Iterable[Path]) -> dict[str, str]:
    """Return each line's text by line ID, from the file names of its word images."""
    words = defaultdict(set)
    for path in image_paths:
        if match := _WORD_ID.fullmatch(path.stem):
            words[match["line_id"]].add((int(match["position"]), _decode_label(match["label"])))
    return {line_id: " ".join(label for _, label in sorted(words[line_id])) for line_id in words}


def _decode_label(label: str) -> str:
    if not label.isascii():
        for garbled in sorted(_GARBLED_UMLAUTS, key=len, reverse=True):
            label = label.replace(garbled, _GARBLED_UMLAUTS[garbled])
    return clean_text(label)


def _get_split(path: Path) -> str:
    for directory in path.absolute().parents:
        if directory.name in _SPLITS_BY_DIRECTORY:
            return _SPLITS_BY_DIRECTORY[directory.name]
    raise InputError(
        f"{path} is in neither trainset/ nor testset/, which give CVL's split. "
        "Keep the archive's directories."
    )


def _make_cropped_edition_error(source: Path) -> InputError:
    return InputError(
        f"{source} is the cropped edition of CVL, which has pages but no lines or labels. "
        f"Download {ASSETS['cvl'].filename} from {ASSETS['cvl'].url}."
    )


def _find_archive(paths: list[Path], root: Path) -> Path:
    for path in paths:
        if path.name == ASSETS["cvl"].filename:
            return path
    if any("cropped" in path.name for path in paths):
        raise _make_cropped_edition_error(root)
    raise InputError(
        f"There is no CVL line, such as 0001-1-0.tif, under {root}. Give the directory that "
        "contains trainset/ and testset/, or leave out --data-root to download CVL (4.2 GB)."
    )


def _unpack_to_cache(local_archive: Path | None, assets: Assets) -> Path:
    """Return the cached contents of `local_archive` or, if it is None, of the download."""
    asset = ASSETS["cvl"]
    checksum = compute_file_digest(local_archive, "md5") if local_archive else str(asset.checksum)
    directory = get_or_create_directory(
        get_cache_directory("datasets") / f"cvl-{checksum[-12:]}",
        lambda temporary: _extract_archive(local_archive or assets.get_path("cvl"), temporary),
    )
    if not local_archive:  # Deleted only after extraction, so that an interruption keeps it.
        assets.delete_download("cvl")
    return directory


def _extract_archive(path: Path, directory: Path) -> None:
    with open_archive(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if {"lines", "words"} & set(PurePosixPath(member.filename).parts)
        ]
        if not members:
            if any("cropped" in name for name in archive.namelist()):
                raise _make_cropped_edition_error(path)
            raise InputError(f"{path} has no lines/ directory; expected {ASSETS['cvl'].filename}.")
        for member in show_progress(members, "Unpacking CVL", unit="file"):
            archive.extract(member, directory)

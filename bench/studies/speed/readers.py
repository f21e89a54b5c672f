"""Benchmarks of reading a set in each format, and of cutting pages into lines."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from bench.data.directories import write_image_set
from bench.data.manifest import MANIFEST_NAME, read_manifest
from bench.data.page_xml import is_page_xml
from bench.data.samples import SampleInfo
from bench.studies.speed.context import BenchmarkContext, create_work_directory
from bench.studies.speed.inputs import repeat_lines
from bench.studies.speed.reader_workers import measure_cutting, measure_reading
from bench.studies.speed.timer import Result, expand_placeholders, time_function, time_process
from bench.support.errors import InputError
from bench.support.files import list_files, write_text

Lines = dict[str, SampleInfo]
"""Entries by their path relative to the set's directory."""


def _write_gt_txt(directory: Path, lines: Lines) -> None:
    for entry in lines.values():
        write_text(entry.path.with_suffix(".gt.txt"), entry.text)


def _write_imagefolder(directory: Path, lines: Lines) -> None:
    rows = [(name, entry.writer, entry.text) for name, entry in lines.items()]
    table = pd.DataFrame(rows, columns=["file_name", "writer", "text"])
    table.to_csv(directory / "metadata.csv", index=False)


def _write_parquet(directory: Path, lines: Lines) -> None:
    rows = []
    for name, entry in lines.items():
        rows.append(({"bytes": entry.path.read_bytes(), "path": name}, entry.writer, entry.text))
        entry.path.unlink()
    table = pd.DataFrame(rows, columns=["image", "writer", "text"])
    table.to_parquet(directory / "lines.parquet", row_group_size=100)


def _write_pylaia(directory: Path, lines: Lines) -> None:
    rows = (
        [name.removesuffix(".png"), *(token.replace(" ", "<space>") for token in entry.text)]
        for name, entry in lines.items()
    )
    write_text(directory / "lines.txt", "\n".join(map(" ".join, rows)))


def _write_hwd_package(directory: Path, lines: Lines) -> None:
    texts = {name: entry.text for name, entry in lines.items()}
    write_text(directory / "transcriptions.json", json.dumps(texts))


def _write_one_dm(directory: Path, lines: Lines) -> None:
    rows = (f"{entry.writer},{entry.path.stem} {entry.text}" for entry in lines.values())
    write_text(directory / "lines.txt", "\n".join(rows))


_LABEL_WRITERS: dict[str, Callable[[Path, Lines], None]] = {
    "`.gt.txt` pairs": _write_gt_txt,
    "`metadata.csv`": _write_imagefolder,
    "Parquet": _write_parquet,
    "PyLaia table": _write_pylaia,
    "`transcriptions.json`": _write_hwd_package,
    "One-DM list": _write_one_dm,
}


def benchmark_readers(context: BenchmarkContext, line_count: int) -> None:
    """Read the same `line_count` lines in every format. The manifest is the baseline."""

    def time_format(title: str) -> Result:
        with create_work_directory() as root:
            entries = repeat_lines(context.dataset.require_split("train"), line_count)
            directory = write_image_set(root / "lines", entries)
            if write_labels := _LABEL_WRITERS.get(title):
                manifest_path = directory / MANIFEST_NAME
                lines = {
                    entry.path.relative_to(directory).as_posix(): entry
                    for entry in read_manifest(manifest_path)
                }
                manifest_path.unlink()
                write_labels(directory, lines)
            return {
                run: time_function(measure_reading, directory, cache=root / "cache")
                for run in ("cold", "warm")
            }

    for title in (f"`{MANIFEST_NAME}`", *_LABEL_WRITERS):
        context.measure_once(("readers", line_count, title), time_format, title)


def list_page_xml(directory: Path) -> list[Path]:
    if not (paths := list(filter(is_page_xml, list_files(directory)))):
        raise InputError(f"--pages={directory} has no PAGE-XML or ALTO file.")
    return paths


def benchmark_cutting(
    context: BenchmarkContext,
    directory: Path,
    xml_paths: Sequence[Path],
    peer: Sequence[str] | None,
) -> None:
    """Cut every tenth page of `directory`, and then all of them. The peer cuts only the former."""

    def time_cutting(paths: Sequence[Path], command: Sequence[str] | None) -> Result:
        with create_work_directory() as root:
            list_path = root / "pages.txt"
            write_text(list_path, "".join(f"{path.resolve()}\n" for path in paths))
            result = {
                run: time_function(measure_cutting, list_path, cache=root / "cache")
                for run in ("cold", "warm")
            }
            if command:
                arguments = expand_placeholders(command, {"pages": list_path, "out": root})
                result["peer"] = time_process(arguments)[0]
            return result

    for paths, command in ((xml_paths[::10], peer), (xml_paths, None)):
        key_path = "pages", directory.resolve().name, len(paths)
        context.measure_once(key_path, time_cutting, paths, command)

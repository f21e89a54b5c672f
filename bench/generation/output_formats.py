"""The layouts of a generated set: the manifest's own, and those that recognisers load."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from bench.generation.plan import Task
from bench.support.files import write_text
from bench.support.hashing import compute_digest


def sanitize_filename(label: str) -> str:
    """Return `label` if it is a portable file name, otherwise an escaped and hashed version."""
    if re.fullmatch(r"\w[\w -]{0,60}(?<! )", label):
        return label
    return re.sub(r"\W", "_", label)[:40] + "-" + compute_digest(label)[:8]


class OutputFormat:
    """`<writer>/<task id>.png`. The runner adds the manifest to every format."""

    name = "manifest"
    is_for_recogniser = False

    def get_filename(self, task: Task) -> str:
        return f"{sanitize_filename(task.writer)}/{sanitize_filename(task.id)}.png"

    def write_labels(self, tasks: Sequence[Task], directory: Path) -> None:
        """Write the format's label files, once every image exists."""


class _RecogniserFormat(OutputFormat):
    is_for_recogniser = True
    image_prefix = "images/"

    def get_filename(self, task: Task) -> str:
        # No writer ID: `datasets` reads `test` in a path as a split, and PyLaia allows no space.
        return f"{self.image_prefix}{sanitize_filename(task.id)}.png"


class GtTxtFormat(_RecogniserFormat):
    """For kraken, Calamari and Tesseract."""

    name = "gt-txt"
    image_prefix = ""

    def write_labels(self, tasks: Sequence[Task], directory: Path) -> None:
        for task in tasks:
            image_path = directory / self.get_filename(task)
            write_text(image_path.with_suffix(".gt.txt"), f"{task.text}\n")


class PylaiaFormat(_RecogniserFormat):
    name = "pylaia"

    def write_labels(self, tasks: Sequence[Task], directory: Path) -> None:
        space = "<space>"
        ids = [Path(self.get_filename(task)).stem for task in tasks]
        rows = [
            " ".join([image_id, *(character.replace(" ", space) for character in task.text)])
            for image_id, task in zip(ids, tasks, strict=True)
        ]
        characters = sorted(set("".join(task.text for task in tasks)) - {" "})
        symbols = ["<ctc>", *characters, "<unk>", space]
        symbol_rows = [f"{symbol} {index}" for index, symbol in enumerate(symbols)]
        tables = {"train.txt": rows, "train_ids.txt": ids, "syms.txt": symbol_rows}
        for filename, lines in tables.items():
            write_text(directory / filename, "\n".join([*lines, ""]))


class ImageFolderFormat(_RecogniserFormat):
    """For Hugging Face `datasets`. In a CSV file it would read the text `007` as a number."""

    name = "imagefolder"

    def write_labels(self, tasks: Sequence[Task], directory: Path) -> None:
        rows = (
            {"file_name": self.get_filename(task), "text": task.text, "writer": task.writer}
            for task in tasks
        )
        json_lines = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
        write_text(directory / "metadata.jsonl", json_lines)


OUTPUT_FORMATS = {
    output_format.name: output_format
    for output_format in (OutputFormat(), GtTxtFormat(), PylaiaFormat(), ImageFolderFormat())
}

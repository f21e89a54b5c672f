"""Models that run outside htgbench: export their tasks, then read their images from a directory."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from PIL.Image import Image

from bench.data.dataset import index_by_stem
from bench.data.image_io import is_image, open_image
from bench.generation.plan import Plan, Task
from bench.generation.sources.base import ImageSource
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import list_files, write_atomically, write_text
from bench.support.hashing import compute_digest, compute_file_digest, derive_seed
from bench.support.logging import show_progress
from bench.support.output_directory import open_output_directory

TASKS_FILENAME = "tasks.jsonl"


def _get_task_name(plan: Plan, task: Task) -> str:
    """The name includes the plan's digest, so images generated for another plan never match."""
    return f"{plan.digest[:10]}-{task.id}"


def export_plans(plans: Sequence[Plan], output_directory: Path, seed: int) -> None:
    """Write one JSON line per task to `tasks.jsonl`, and the reference images to `references/`."""
    tasks = [(plan, task) for plan in plans for task in plan.tasks]
    filenames = {
        reference: f"references/{reference.pixel_digest[:16]}.png"
        for _, task in tasks
        for reference in task.references
    }
    rows = (
        {
            "name": _get_task_name(plan, task),
            "plan": plan.name,
            "writer": task.writer,
            "text": task.text,
            "references": [filenames[reference] for reference in task.references],
            "seed": derive_seed(seed, task.id) % 2**32,
        }
        for plan, task in tasks
    )
    key = compute_digest([plan.digest for plan in plans], seed)
    with open_output_directory(output_directory, key, "plans", DistributedContext()):
        for reference in show_progress(filenames, "Copying references", unit="image"):
            if not (path := output_directory / filenames[reference]).exists():
                with write_atomically(path) as temporary_path:
                    reference.load_image().save(temporary_path, compress_level=3)
        json_lines = "".join(f"{json.dumps(row)}\n" for row in rows)
        write_text(output_directory / TASKS_FILENAME, json_lines)


class ExternalSource(ImageSource):
    """Reads the images in `directory` whose stems are the task names of `export_plans`."""

    name = "elsewhere"  # stored in records
    shots = None

    def __init__(self, directory: Path, label: str | None) -> None:
        self.title = label or directory.resolve().name
        self._directory, self._label = directory, label
        self._paths = index_by_stem(path for path in list_files(directory) if is_image(path))

    @cached_property
    def cache_key(self) -> object:
        file_digests = {stem: compute_file_digest(path) for stem, path in self._paths.items()}
        return compute_digest(file_digests)

    def describe(self) -> dict[str, str | None]:
        # Only an explicit label declares that two directories come from one model.
        identity = f"label:{self._label}" if self._label else None
        return {"identity": identity, "checkpoint_name": None}

    def has_images_for(self, plan: Plan) -> bool:
        return any(_get_task_name(plan, task) in self._paths for task in plan.tasks)

    def check_plans(self, plans: Sequence[Plan]) -> None:
        texts = {_get_task_name(plan, task): task.text for plan in plans for task in plan.tasks}
        missing = [f"{name} ({text!r})" for name, text in texts.items() if name not in self._paths]
        if len(missing) == len(texts):
            raise InputError(
                f"No image in {self._directory} is named after a task of this run, such as "
                f"{next(iter(texts))}.png. Use the names in {TASKS_FILENAME}, and pass the "
                "dataset, preset, protocol, seed and settings that --export was given."
            )
        if missing:
            raise InputError(
                f"{self._directory} lacks {len(missing):,} of the {len(texts):,} images: "
                f"{format_truncated_list(missing, 20)}. Add them, or omit the metrics that need "
                "their plan."
            )

    def generate_images(self, plan: Plan, tasks: Sequence[Task], seed: int) -> list[Image]:
        return [open_image(self._paths[_get_task_name(plan, task)]) for task in tasks]

"""Write a plan's images, and then their labels and the manifest."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from bench.data.directories import read_image_set
from bench.data.manifest import MANIFEST_NAME, write_manifest
from bench.data.samples import Sample
from bench.generation.image_writer import save_image, save_images
from bench.generation.output_formats import OUTPUT_FORMATS, OutputFormat
from bench.generation.plan import Plan, Task
from bench.generation.sources.base import ImageSource
from bench.generation.styles import has_user_file
from bench.support.distributed import DistributedContext
from bench.support.files import get_relative_path
from bench.support.hashing import compute_digest
from bench.support.logging import show_progress
from bench.support.output_directory import UNFINISHED_MARKER, open_output_directory


@dataclass
class GenerationRunner:
    """Stores the images of `source`, which is loaded only if some are missing."""

    source: ImageSource
    distributed: DistributedContext
    seed: int
    batch_size: int | None = None
    """None selects the default of `source` on its device."""
    output_format: OutputFormat = OUTPUT_FORMATS["manifest"]

    @cached_property
    def _source_key(self) -> object:
        """A source without a cache key gets a random one, so that no old image is reused."""
        return self.source.cache_key or self.distributed.all_gather(uuid4().hex)[0]

    def compute_key(self, plan: Plan) -> str:
        """Return the key of the generated set. Every rank must call this, as it may all-gather."""
        return self._hash_inputs(self._source_key, plan)

    def _hash_inputs(self, source_key: object, plan: Plan) -> str:
        tasks = () if self.source.depends_only_on_ink else self.source.resolve_plan(plan).tasks
        inputs = (task.references or filter(None, [task.original]) for task in tasks)
        pixel_digests = [[sample.pixel_digest for sample in samples] for samples in inputs]
        layouts = self.source.get_text_layouts(plan)
        key = compute_digest(source_key, plan.digest, self.seed, pixel_digests, *layouts)
        if self.output_format.is_for_recogniser:
            return compute_digest(key, self.output_format.name)
        return key

    def _compute_directory_key(self, plan: Plan, directory: Path) -> str:
        """A source without a cache key may overwrite its interrupted output, but no other set."""
        key = self.compute_key(plan)
        has_manifest = (directory / MANIFEST_NAME).exists()
        is_finished = has_manifest and not (directory / UNFINISHED_MARKER).exists()
        if self.source.cache_key or is_finished:
            return key
        return self._hash_inputs(("unversioned", self.source.title), plan)

    def generate(self, plan: Plan, output_directory: Path) -> None:
        """Generate the images that `output_directory` lacks. The ranks divide the tasks."""
        self.source.check_plans([plan])
        tasks, distributed = self.source.resolve_plan(plan).tasks, self.distributed
        get_filename = self.output_format.get_filename
        pending = rank_tasks = distributed.shard(tasks)
        # Without a cache key, existing images may come from other code or weights.
        if self.source.cache_key:
            pending = [t for t in rank_tasks if not (output_directory / get_filename(t)).exists()]
        if pending:
            self.source.load()  # If this fails, no directory has been created yet.
        key = self._compute_directory_key(plan, output_directory)
        with open_output_directory(output_directory, key, "generated images", distributed):
            title, total = f"Generating ({plan.name})", len(rank_tasks)
            initial = total - len(pending)
            paths = (output_directory / get_filename(task) for task in pending)
            images = self.source.iterate_images(plan, pending, self.seed, self.batch_size)
            with closing(images):
                bar = show_progress(images, title, initial=initial, total=total, unit="image")
                save_images(zip(bar, paths, strict=True))
            distributed.barrier()
            distributed.run_on_rank_zero(lambda: self._write_labels(tasks, output_directory))

    def _write_labels(self, tasks: Sequence[Task], directory: Path) -> None:
        self.output_format.write_labels(tasks, directory)
        references = {task.references[0] for task in tasks if task.references}
        cells = {sample: self._store_reference(sample, directory) for sample in references}
        rows = []
        for task in tasks:
            reference = cells[task.references[0]] if task.references else ""
            rows.append((self.output_format.get_filename(task), task.writer, task.text, reference))
        write_manifest(directory / MANIFEST_NAME, rows)

    def _store_reference(self, sample: Sample, directory: Path) -> str:
        """Return the manifest's `reference`. A line of a page or a photo is saved in the set."""
        if has_user_file(sample):
            return get_relative_path(sample.path, directory)
        if self.output_format.is_for_recogniser:  # A glob would take it for a training line.
            return ""
        filename = f"references/{sample.pixel_digest[:16]}.png"
        save_image(sample.load_image(), directory / filename)
        return filename

    def generate_cached(self, plan: Plan, parent_directory: Path) -> Path:
        """Generate into a content-addressed subdirectory of `parent_directory`, and return it."""
        directory = parent_directory / f"{plan.name}-{self.compute_key(plan)[:12]}"
        self.generate(plan, directory)
        if self.source.cache_key:
            return directory
        # The key was random, so rename the directory after the images themselves.
        content_key = compute_digest(plan.digest, read_image_set(directory).digest)
        target = parent_directory / f"{plan.name}-{content_key[:12]}"
        self.distributed.barrier()
        self.distributed.run_on_rank_zero(
            lambda: shutil.rmtree(directory) if target.exists() else directory.rename(target)
        )
        return target

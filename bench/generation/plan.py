"""Plans: frozen lists of texts and style references, identical for every method."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import NotRequired, TypedDict

from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.support.documents import read_document, validate_schema, wrap_parse_errors
from bench.support.errors import InputError
from bench.support.files import get_relative_path, write_text
from bench.support.hashing import compute_digest, create_rng
from metrics.preprocessing import pipeline

FORMAT_VERSION = 1
MAX_REFERENCES = 15
"""The number of references per task. A k-shot method uses the first k."""


@dataclass(frozen=True)
class Task:
    """One image to generate."""

    id: str
    writer: str
    text: str
    references: tuple[Sample, ...]
    original: Sample | None = None
    """The real sample with this writer and text. It is neither saved nor passed to a generator."""


class _StoredTask(TypedDict):
    id: str
    writer: str
    text: str
    references: list[int]


class _StoredPlan(TypedDict):
    name: str
    hash: str
    preprocessing: NotRequired[int]
    references: list[str]
    tasks: list[_StoredTask]


@dataclass(frozen=True)
class Plan:
    name: str
    tasks: tuple[Task, ...]

    @classmethod
    def from_rows(
        cls, name: str, rows: Iterable[tuple[str, str, Sequence[Sample]]], first_id: int = 0
    ) -> "Plan":
        """Number rows of (writer, text, references). IDs, never texts, become file names."""
        tasks = (
            Task(f"{index:06}", writer, text, tuple(references))
            for index, (writer, text, references) in enumerate(rows, first_id)
        )
        return cls(name, tuple(tasks))

    @cached_property
    def digest(self) -> str:
        rows = [
            (task.id, task.writer, task.text, [sample.ink_digest for sample in task.references])
            for task in self.tasks
        ]
        return compute_digest(rows)

    @property
    def texts(self) -> list[str]:
        return [task.text for task in self.tasks]

    def save(self, path: Path) -> None:
        """Write the plan as JSON. Each reference path is listed once, and tasks store its index."""
        references = [sample for task in self.tasks for sample in task.references]
        unique_paths = dict.fromkeys(sample.path for sample in references)
        indices = {image_path: index for index, image_path in enumerate(unique_paths)}
        versions = (sample.preprocessing_version for sample in references)
        document = {
            "format": "htgbench-plan",
            "version": FORMAT_VERSION,
            "name": self.name,
            "hash": self.digest,
            "preprocessing": max(versions, default=pipeline.VERSION),
            "references": [get_relative_path(image_path, path.parent) for image_path in indices],
            "tasks": [
                {
                    "id": task.id,
                    "writer": task.writer,
                    "text": task.text,
                    "references": [indices[sample.path] for sample in task.references],
                }
                for task in self.tasks
            ],
        }
        write_text(path, json.dumps(document, ensure_ascii=False) + "\n")

    @classmethod
    def open(cls, path: Path) -> "Plan":
        """Read a saved plan. Raise InputError if it or a reference image has changed."""
        document = validate_schema(read_document(path, "plan", FORMAT_VERSION), _StoredPlan, path)
        directory, version = path.resolve().parent, document.get("preprocessing", 1)
        tasks = []
        with wrap_parse_errors(path):  # for an index or a preprocessing version out of range
            entries = (SampleInfo(directory / name) for name in document["references"])
            samples = [Sample.from_entry(entry, version) for entry in entries]
            for row in document["tasks"]:
                references = tuple(samples[index] for index in row["references"])
                tasks.append(Task(row["id"], row["writer"], row["text"], references))
        plan = cls(document["name"], tuple(tasks))
        if plan.digest != document["hash"]:
            raise InputError(
                f"{path} or its reference images have changed since it was saved. "
                "Recreate it with `run`."
            )
        return plan


def split_in_half(samples: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """Return the reference half and the scoring half of each writer's samples.

    A writer with only one distinct image is absent from the scoring half.
    """
    return hold_out_samples(samples, 0.5, seed)


def hold_out_samples(samples: ImageSet, fraction: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """Return (remaining, held out), with `fraction` of each writer's distinct images held out.

    Duplicates of one image stay in the same part.
    """
    remaining, held_out = [], []
    for writer, writer_samples in samples.by_writer.items():
        digests = sorted({sample.ink_digest for sample in writer_samples})
        shuffled = create_rng("halves", seed, writer).permutation(digests)
        selected = set(shuffled[: int(len(digests) * fraction)].tolist())
        held_out += [sample for sample in writer_samples if sample.ink_digest in selected]
        remaining += [sample for sample in writer_samples if sample.ink_digest not in selected]
    return ImageSet(remaining), ImageSet(held_out)


def plan_reconstruction(
    name: str, samples: ImageSet, reference_set: ImageSet, seed: int, preferred_aspect: float = 0
) -> Plan:
    """Plan each sample's text, with other samples of its writer in `reference_set` as references.

    References with an aspect ratio above `preferred_aspect` come first, as in every plan.
    """
    rows = []
    for index, sample in enumerate(samples):
        same_writer = reference_set.by_writer[sample.writer]
        others = [other for other in same_writer if other.ink_digest != sample.ink_digest]
        references = _sample_references(others or same_writer, preferred_aspect, name, seed, index)
        rows.append((sample.writer, sample.text, references))
    pairs = zip(Plan.from_rows(name, rows).tasks, samples, strict=True)
    return Plan(name, tuple(replace(task, original=sample) for task, sample in pairs))


def plan_shuffled_writers(
    name: str, samples: ImageSet, seed: int, preferred_aspect: float, first_id: int
) -> Plan:
    """Plan each sample's text with permuted writers. IDs seed the noise and start at `first_id`."""
    writers = create_rng(name, seed).permutation([sample.writer for sample in samples]).tolist()
    rows = []
    for index, (writer, text) in enumerate(zip(writers, samples.texts, strict=True)):
        pool = samples.by_writer[writer]
        rows.append((writer, text, _sample_references(pool, preferred_aspect, name, seed, index)))
    return Plan.from_rows(name, rows, first_id)


def plan_each_text_once(
    name: str, texts: Sequence[str], reference_set: ImageSet, seed: int, preferred_aspect: float
) -> Plan:
    """Plan `texts` in order, with the writers of `reference_set` in round-robin order."""
    writers = create_rng(name, seed).permutation(reference_set.writers).tolist()
    rows = []
    for index, (writer, text) in enumerate(zip(cycle(writers), texts)):
        pool = reference_set.by_writer[writer]
        rows.append((writer, text, _sample_references(pool, preferred_aspect, name, seed, index)))
    return Plan.from_rows(name, rows)


def plan_corpus_lines(
    name: str,
    corpus: Sequence[str],
    task_count: int,
    reference_set: ImageSet,
    seed: int,
    preferred_aspect: float = 0,
) -> Plan:
    """Plan `task_count` texts of `corpus`, divided evenly among the writers of `reference_set`."""
    rng = create_rng(name, seed)
    writers = rng.permutation(reference_set.writers).tolist()
    rows = []
    for writer_index, writer in enumerate(writers):
        pool = reference_set.by_writer[writer]
        text_count = len(range(writer_index, task_count, len(writers)))
        text_indices = rng.choice(len(corpus), text_count, replace=text_count > len(corpus))
        for index, text_index in enumerate(text_indices):
            references = _sample_references(pool, preferred_aspect, name, seed, writer, index)
            rows.append((writer, corpus[text_index], references))
    return Plan.from_rows(name, rows)


def plan_words_per_writer(
    name: str, words: Sequence[str], reference_set: ImageSet, seed: int
) -> Plan:
    """Plan each of `words` for each writer of `reference_set`."""
    rows = (
        (writer, word, _sample_references(pool, 0, name, seed, writer, word))
        for writer, pool in reference_set.by_writer.items()
        for word in words
    )
    return Plan.from_rows(name, rows)


def _sample_references(
    pool: Sequence[Sample], preferred_aspect: float, *seed_parts: object
) -> list[Sample]:
    shuffled = [pool[index] for index in create_rng(*seed_parts).permutation(len(pool))]
    return sorted(shuffled, key=lambda sample: sample.aspect <= preferred_aspect)[:MAX_REFERENCES]

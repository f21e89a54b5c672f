"""A study's directory: the public page, and the private key that gives each image's source."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from bench.data.samples import Sample
from bench.studies.user.page import Page
from bench.studies.user.stimuli import STIMULUS_VERSION
from bench.studies.user.study_types import FAKE, PREFERENCE, REAL, STUDY_TYPES
from bench.support.documents import read_document, validate_schema
from bench.support.errors import CorruptFileError, InputError, make_unknown_name_error
from bench.support.files import get_relative_path, write_text
from bench.support.output_directory import lock_output_directory

FORMAT_VERSION = 1
KEY_FILENAME, PAGE_FILENAME, ANSWERS_DIRECTORY = "key.json", "page.html", "answers"


class _KeyOption(TypedDict):
    source: str


class _KeyQuestion(TypedDict):
    options: list[_KeyOption]


class StudyKey(TypedDict):
    """The fields of key.json that are read back."""

    id: str
    kind: str
    title: str
    sources: list[str]
    hashes: dict[str, str]
    dataset: str | None
    stimulus_version: NotRequired[int]
    warnings: list[str]
    seed: int
    height: int
    questions: list[_KeyQuestion]


def save_study(
    page: Page, metadata: Mapping[str, Any], notes: str, directory: Path
) -> dict[str, Any]:
    """Write the page and its key, which includes `metadata`, and return the key.

    Raise InputError if `directory` has another study's key, which that study's answers need.
    """

    def describe_sample(sample: Sample) -> dict[str, str]:
        path = get_relative_path(sample.path, directory)
        return {"path": path, "writer": sample.writer, "text": sample.text}

    key = {
        "format": "htgbench-study-key",
        "version": FORMAT_VERSION,
        "id": page.id,
        "kind": page.questionnaire.study_type.name,
        **metadata,
        "stimulus_version": STIMULUS_VERSION,
        "warnings": list(page.get_warnings()),
        "seed": page.seed,
        "height": page.height,
        "examples": list(map(describe_sample, page.questionnaire.examples)),
        "questions": [
            {
                "examples": list(map(describe_sample, question.examples)),
                "options": [
                    {"source": option.source, **describe_sample(option.sample)}
                    for option in question.options
                ],
            }
            for question in page.questions
        ],
    }
    with lock_output_directory(directory):
        if (directory / KEY_FILENAME).is_file() and load_key(directory)["id"] != page.id:
            raise InputError(
                f"{directory} contains another study, whose answer files need its key. "
                "Pass a new directory as --out."
            )
        write_text(directory / KEY_FILENAME, json.dumps(key, indent=1, ensure_ascii=False) + "\n")
        write_text(directory / PAGE_FILENAME, page.render(notes))
        (directory / ANSWERS_DIRECTORY).mkdir(exist_ok=True)
    return key


def find_key(study_path: Path) -> Path:
    """Return the key file, given either it or the study's directory."""
    path = study_path / KEY_FILENAME if study_path.is_dir() else study_path
    if not path.is_file():
        raise InputError(f"{path} does not exist. The first PATH must be the study's directory.")
    return path


def load_key(study_path: Path) -> StudyKey:
    path = find_key(study_path)
    key = validate_schema(read_document(path, "study-key", FORMAT_VERSION), StudyKey, path)
    if key["kind"] not in STUDY_TYPES:
        raise make_unknown_name_error("study type", key["kind"], STUDY_TYPES)
    if len({len(question["options"]) for question in key["questions"]}) != 1:
        raise CorruptFileError(f"{path} is corrupt: expected questions with equal option counts.")
    expected = set(key["sources"] if key["kind"] == PREFERENCE.name else (REAL, FAKE))
    actual = {option["source"] for question in key["questions"] for option in question["options"]}
    if actual != expected:
        raise CorruptFileError(
            f"{path} is corrupt: its options have the sources {sorted(actual)}; expected "
            f"{sorted(expected)}. To change a label, replace it throughout the file."
        )
    return key

"""Parsing answer files, which may be renamed, pasted into mail, duplicated or unfinished."""

import json
import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from bench.data.samples import clean_text
from bench.studies.user.key import StudyKey
from bench.studies.user.study_types import STUDY_TYPES
from bench.support.documents import check_format_version
from bench.support.errors import CorruptFileError, InputError, format_truncated_list
from bench.support.files import list_files, read_text

FORMAT_VERSION = 1
SKIP_REASONS = {
    "not_answers": "not an answer file",
    "other_study": "belongs to another study",
    "repeated": "duplicate or earlier save",
    "unfinished": "unfinished",
}
_FORMAT_PATTERN = re.compile(r'"format"\s*:\s*"htgbench-answers"')
_MAX_FILE_BYTES = 2**22  # A downloads directory may also contain large media files.
_VALID_DISPLAY_HEIGHTS = range(2**16)
_MIN_MEDIAN_SECONDS = 1.0
_MIN_MEDIAN_DISPLAY_HEIGHT = 24  # A full line on an upright phone is smaller, until it is zoomed.


@dataclass(frozen=True)
class Response:
    """One participant's answer file."""

    path: Path
    participant_id: str
    name: str
    saved_at: str
    is_scripted: bool
    choices: dict[int, set[int]]
    """The chosen indices, by question index."""
    seconds: list[float]
    display_heights: list[int]
    """The largest image height on screen, in CSS pixels, of each answer that recorded one."""

    @property
    def median_display_height(self) -> float | None:
        return median(self.display_heights) if self.display_heights else None


@dataclass
class ResponseSet:
    responses: list[Response] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """By key of SKIP_REASONS."""

    def describe_skipped(self) -> list[str]:
        return [
            f"Skipped ({SKIP_REASONS[reason]}): {format_truncated_list(paths, 10)}."
            for reason, paths in self.skipped.items()
        ]

    def find_quality_flags(self) -> dict[str, list[Path]]:
        """Return the files that are counted but need review, by description of the problem."""
        name_counts = Counter(response.name for response in self.responses if response.name)
        predicates = {
            "answered in a browser that a script drove": lambda r: r.is_scripted,
            "took under a second on most questions": (
                lambda r: median(r.seconds) < _MIN_MEDIAN_SECONDS
            ),
            f"saw most images less than {_MIN_MEDIAN_DISPLAY_HEIGHT} pixels high": (
                lambda r: r.display_heights and r.median_display_height < _MIN_MEDIAN_DISPLAY_HEIGHT
            ),
            "gave the same name or code as another": lambda r: name_counts[r.name] > 1,
        }
        return {
            flag: paths
            for flag, predicate in predicates.items()
            if (paths := [response.path for response in self.responses if predicate(response)])
        }


def read_responses(paths: Sequence[Path], key: StudyKey) -> ResponseSet:
    """Read each participant's last finished file under `paths`. File names are ignored."""
    result, saves_by_participant = ResponseSet(), defaultdict(list)
    files = (file for path in paths for file in ([path] if path.is_file() else list_files(path)))
    for file in {file.resolve(): file for file in files}.values():
        if (document := _read_document(file)) is None:
            result.skipped["not_answers"].append(file)
        elif document.get("study") != key["id"]:
            result.skipped["other_study"].append(file)
        else:
            response = _parse_response(document, file, key)
            saves_by_participant[response.participant_id].append(response)
    for _, saves in sorted(saves_by_participant.items()):
        *superseded, latest = sorted(saves, key=lambda save: (len(save.choices), save.saved_at))
        for response in superseded:
            result.skipped["repeated"].append(response.path)
        if len(latest.choices) == len(key["questions"]):
            result.responses.append(latest)
        else:
            result.skipped["unfinished"].append(latest.path)
    if not result.responses:
        cause = f"No finished answer file of study {key['id']} in {format_truncated_list(paths)}."
        hint = "Put the participants' files there."
        raise InputError(" ".join([cause, *result.describe_skipped(), hint]))
    return result


def _make_corrupt_error(path: Path, cause: str) -> InputError:
    return CorruptFileError(f"{path} is corrupt: {cause}. Request the file again, or remove it.")


def _read_document(path: Path) -> dict[str, Any] | None:
    """Return the JSON object that is embedded in `path`, or None if it is not an answer file."""
    try:
        text = read_text(path) if path.stat().st_size < _MAX_FILE_BYTES else ""
    except InputError:
        if _FORMAT_PATTERN.search(path.read_bytes().decode("latin-1")):
            raise  # An answer file that cannot be decoded must not be skipped.
        return None
    text = re.sub(r"(?m)^[>\s]+", "", text)  # Mail clients quote and indent pasted text.
    if not (matches := list(_FORMAT_PATTERN.finditer(text))):
        return None
    if len(matches) > 1:
        raise InputError(f"{path} contains {len(matches)} sets of answers; expected 1. Split it.")
    try:
        start = max(0, text.rfind("{", 0, matches[0].end()))
        document, _ = json.JSONDecoder().raw_decode(text, start)  # Ignores the surrounding message.
        check_format_version(document, "answers", FORMAT_VERSION, path)
    except InputError:
        raise
    except (AttributeError, ValueError, RecursionError) as error:
        raise _make_corrupt_error(path, f"it was truncated or edited ({error})") from None
    return document


def _parse_response(document: dict[str, Any], path: Path, key: StudyKey) -> Response:
    study_type = STUDY_TYPES[key["kind"]]
    valid_choices = range(len(study_type.class_labels or key["questions"][0]["options"]))
    try:
        answers = document["answers"]
        response = Response(
            path,
            participant_id=str(document["participant"]),
            name=clean_text(str(document["name"])).casefold(),
            saved_at=str(document["saved"]),
            is_scripted=bool(document["scripted"]),
            choices={
                operator.index(answer["question"]): set(map(valid_choices.index, answer["chosen"]))
                for answer in answers
            },
            seconds=[float(answer["seconds"]) for answer in answers],
            display_heights=[
                _VALID_DISPLAY_HEIGHTS.index(operator.index(answer["display_height"]))
                for answer in answers
                if "display_height" in answer
            ],
        )
    except KeyError as error:
        raise _make_corrupt_error(path, f"field {error} is missing") from None
    except (TypeError, ValueError, OverflowError):
        raise _make_corrupt_error(path, "an answer has an invalid value") from None
    if len(response.choices) != len(answers):
        raise _make_corrupt_error(path, "a question is answered twice")
    if response.choices.keys() - range(len(key["questions"])):
        raise _make_corrupt_error(path, "a question index is out of range")
    if not math.isfinite(sum(response.seconds)):
        raise _make_corrupt_error(path, "an answer's seconds are not finite")
    if any(len(choices) != study_type.pick_count for choices in response.choices.values()):
        raise _make_corrupt_error(path, f"each answer must choose exactly {study_type.pick_count}")
    return response

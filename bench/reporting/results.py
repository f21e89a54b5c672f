"""Finding and loading the records, user studies and timings in a results directory."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.evaluation.record import RECORD_FILENAME, Record, load_record
from bench.evaluation.registry import RECORDED_METRICS
from bench.reporting import schemas
from bench.reporting.estimate import Estimate
from bench.reporting.run_groups import RunGroup, group_runs
from bench.reporting.runs import Run
from bench.support.documents import read_document, validate_schema, wrap_parse_errors
from bench.support.errors import CorruptFileError, InputError
from bench.support.logging import logger

_STUDY_FILENAME, _STUDY_VERSION, _TIMES_FILENAME = "study.json", 1, "times.json"
_STUDY_KINDS = ("preference", "plausibility", "constant-plausibility")
_SKIPPED_DIRECTORIES = ("artifacts", "__MACOSX")

EstimateTable = Mapping[str, Mapping[str, Estimate]]
"""By row name, then by column key."""


@dataclass(frozen=True)
class UserStudyResult:
    """The fields of study.json that the report uses, and its rates as `estimates`."""

    kind: str
    title: str
    participants: int
    responses: int
    sources: Sequence[str]
    dataset: str | None = None
    """The dataset's title."""
    warnings: Sequence[str] = ()
    estimates: EstimateTable = field(default_factory=dict)


@dataclass(frozen=True)
class Timing:
    """The result of `speed --parts methods`."""

    device: str
    estimates: EstimateTable


@dataclass(frozen=True)
class Results:
    record_count: int
    run_groups: Sequence[RunGroup]
    user_studies: Sequence[UserStudyResult]
    timings: Sequence[Timing]
    omissions: Sequence[tuple[str, str]]
    """A warning and a relative path for each metric or study that this release cannot show."""


NO_RESULTS = Results(0, (), (), (), ())


def load_results(results_directory: Path) -> Results:
    if not results_directory.is_dir():
        problem = "is a file" if results_directory.exists() else "does not exist"
        raise InputError(f"--results={results_directory} {problem}; expected a directory.")
    runs, user_studies, timings, omissions = [], [], [], []
    for path in _find_json_files(results_directory):
        document, relative_path = _read_json_object(path), path.relative_to(results_directory)
        with wrap_parse_errors(path):
            if document.get("format") == "htgbench-record" or path.name == RECORD_FILENAME:
                runs.append(Run(_load_valid_record(path), relative_path))
            elif document.get("format") == "htgbench-study" or path.name == _STUDY_FILENAME:
                study = read_document(path, "study", _STUDY_VERSION)
                if study["kind"] in _STUDY_KINDS:
                    user_studies.append(_parse_study(study, path))
                else:
                    warning = _format_omission("study kind", study["kind"])
                    omissions.append((warning, relative_path.as_posix()))
            elif path.name == _TIMES_FILENAME and "methods" in document:
                timings.append(_parse_timing(validate_schema(document, schemas.Times, path)))
    omissions += [
        (_format_omission("metric", name), run.relative_path)
        for run in runs
        for name in run.unknown_metrics
    ]
    for warning, origin in omissions:
        logger.warning(f"{origin}: {warning}")
    return Results(len(runs), group_runs(runs), user_studies, timings, omissions)


def _load_valid_record(path: Path) -> Record:
    record = load_record(path)
    known_fields: dict[str, Any] = {**record}
    for key in ("scores", "per_writer", "confusions"):
        # A metric of a later release may have another schema.
        by_metric = validate_schema(known_fields[key], dict[str, Any], path)
        known_fields[key] = {name: by_metric[name] for name in by_metric.keys() & RECORDED_METRICS}
    validate_schema(known_fields, Record, path)
    validate_schema(record, schemas.RecordObjects, path)
    return record


def _parse_study(document: Mapping[str, Any], path: Path) -> UserStudyResult:
    study = validate_schema(document, UserStudyResult, path)
    rates = validate_schema(document, schemas.StudyRates, path)
    is_preference = study.kind == "preference"

    def parse_rate(rate: schemas.Rate) -> Estimate:
        # `low` and `high` treat the questions as fixed, so they support no claim about a method.
        interval = rate.get("with_questions", rate) or schemas.Interval(low=None, high=None)
        return Estimate(rate["value"], interval["low"], interval["high"], is_fraction=is_preference)

    if is_preference:
        rows = {label: {"share": parse_rate(rate)} for label, rate in rates["shares"].items()}
    elif study.kind == "plausibility":
        rows = {
            actual.capitalize(): {
                f"called_{predicted}": parse_rate(rates["confusion"][actual][predicted])
                for predicted in ("real", "fake")
            }
            for actual in ("real", "fake")
        }
        rows["Real"]["guessed_right"] = parse_rate(rates["accuracy"])
    else:
        rows = {"All": {"picked_right": parse_rate(rates["accuracy"])}}
    return replace(study, estimates=rows)


def _parse_timing(times: schemas.Times) -> Timing:
    estimates = {
        method: {
            "parameters": Estimate(costs["training"]["parameters"] / 1e6),
            "training_memory": Estimate(costs["training"]["gigabytes"]),
            "writing_time": Estimate(costs["fp32"]["seconds"]),
            "writing_memory": Estimate(costs["fp32"]["gigabytes"]),
        }
        for method, costs in times["methods"].items()
        if "fp32" in costs  # An interrupted `speed` may have measured only the training.
    }
    return Timing(str(times["conditions"]["device"]), estimates)


def _format_omission(category: str, name: object) -> str:
    return f"The {category} {name!r} is unknown to this release, so the report omits it."


def _find_json_files(directory: Path) -> list[Path]:
    """Follow symbolic links, but visit each directory once, and skip the generated images."""
    paths, visited = [], set()
    for root, subdirectories, names in os.walk(directory, followlinks=True):
        if (resolved := Path(root).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and name not in _SKIPPED_DIRECTORIES
        )
        paths += [Path(root, n) for n in sorted(names) if n[0] != "." and n.endswith(".json")]
    return paths


def _read_json_object(path: Path) -> Mapping[str, Any]:
    """Return {} for other JSON values, and for invalid JSON unless it is a record or study."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        if path.name in (RECORD_FILENAME, _STUDY_FILENAME):
            message = f"{path} is not valid JSON ({error}). Restore or remove it."
            raise CorruptFileError(message) from None
        logger.warning(f"Skipped {path}, which is not valid JSON.")
        return {}
    return document if isinstance(document, dict) else {}

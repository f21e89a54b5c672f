"""`python -m bench.study`: build a user study, or analyse its answers."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import cli
from bench.studies.user.study_types import PREFERENCE, STUDY_TYPES
from bench.support.errors import InputError, format_truncated_list

_EXAMPLES = """\
  htgbench study preference ours one-dm vatr --labels Ours One-DM VATr --out style-study
  htgbench study plausibility ours --dataset iam --data-root ~/iam --out real-or-fake
  htgbench study constant-plausibility ours --real real --notes consent.txt --out three-of-six
  htgbench study analyse style-study ~/Downloads --results results
"""
_INPUT_FLAGS = ("labels", "real", "dataset", "data-root", "notes")
_BUILD_FLAGS = ("out", *_INPUT_FLAGS, "questions", "examples", "height", "title", "seed")
_MAX_HEIGHT = 256


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("study", _EXAMPLES, runs_networks=False)
    path, integer = cli.parse_path, cli.make_int_parser
    add = parser.add_argument
    add("action", choices=[*STUDY_TYPES, "analyse"], help="the study type to build, or analyse")
    add(
        "paths",
        type=path,
        nargs="+",
        metavar="PATH",
        help="to build: generated sets or run directories; to analyse: the study's directory, then "
        "answer files or their directories (default: the study's answers/)",
    )
    add = parser.add_argument_group("to build").add_argument
    add("--out", type=path, help="new directory for the page and its key")
    add("--labels", nargs="+", metavar="NAME", help="set labels; default: run or directory names")
    add("--real", type=path, metavar="SET", help="real images by the same writers")
    add("--dataset", help="take the real images from this dataset's test split")
    add("--data-root", type=path, help="directory with your copy of the dataset")
    add("--questions", type=integer(2), help="default: 30; constant-plausibility: 10")
    add("--examples", type=integer(1), help="real examples; default: 30; constant-plausibility: 6")
    add("--height", type=integer(16), help="in pixels; default: from the images, at most 64")
    add("--title", help="title of the record; participants do not see it")
    add("--notes", type=path, metavar="FILE", help="text for participants, such as a consent form")
    add("--seed", type=integer(0), help="default: 0")
    add = parser.add_argument_group("to analyse").add_argument
    add("--results", type=path, help="directory for the record; default: results")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    return _analyse_study(args) if args.action == "analyse" else _build_study(args)


def _reject_flags(args: Namespace, names: Sequence[str]) -> None:
    flags = [f"--{name}" for name in names if vars(args)[name.replace("-", "_")] is not None]
    if flags:
        raise InputError(f"`study {args.action}` does not accept {format_truncated_list(flags)}.")


def _check_build_flags(args: Namespace) -> None:
    is_preference, set_count = args.action == PREFERENCE.name, len(args.paths)
    _reject_flags(args, ["results", "examples"] if is_preference else ["results"])
    if not args.out:
        raise InputError("--out is required. Pass a new directory for the study.")
    if args.real and args.dataset:
        raise InputError("--real and --dataset both give the real images. Pass only one.")
    if args.data_root and not args.dataset:
        raise InputError("--data-root requires --dataset.")
    if args.height and args.height > _MAX_HEIGHT:
        raise InputError(
            f"--height={args.height} must be at most {_MAX_HEIGHT}, or the page is too large."
        )
    if is_preference and set_count < 2:
        raise InputError(f"A preference study needs at least 2 generated sets; got {set_count}.")
    if not is_preference and set_count > 1:
        raise InputError(
            f"A plausibility study takes 1 generated set; got {set_count}. Build one study per set."
        )
    if not (is_preference or args.real or args.dataset):
        raise InputError("A plausibility study needs real images. Pass --real or --dataset.")


def _build_study(args: Namespace) -> cli.CommandOutput:
    _check_build_flags(args)

    from bench.data.directories import read_image_set
    from bench.data.loading import load_dataset
    from bench.evaluation.api import RealSplits
    from bench.studies.user.key import KEY_FILENAME, save_study
    from bench.studies.user.page import Page
    from bench.studies.user.questions import sample_questions
    from bench.studies.user.sources import read_generated_sets
    from bench.support.assets import Assets
    from bench.support.files import read_text
    from bench.support.output_directory import check_output_directory

    check_output_directory(args.out, marker_name=KEY_FILENAME)
    notes = read_text(args.notes) if args.notes else ""
    generated_sets = read_generated_sets(args.paths, args.labels)
    real_set = dataset_title = None
    if args.real:
        real_set = RealSplits.from_image_set(read_image_set(args.real), args.real).scored_set
    elif args.dataset:
        dataset = load_dataset(args.dataset, args.data_root, Assets())
        real_set, dataset_title = dataset.require_split("test"), dataset.index.title
    study_type, seed = STUDY_TYPES[args.action], args.seed or 0
    question_count = args.questions or study_type.question_count
    example_count = args.examples or study_type.example_count
    questionnaire = sample_questions(
        study_type, generated_sets, real_set, question_count, example_count, seed
    )
    page = Page.from_questionnaire(questionnaire, args.height, seed)
    metadata = {
        "title": args.title or study_type.title,
        "sources": list(generated_sets),
        "hashes": {label: images.digest for label, images in generated_sets.items()},
        "dataset": dataset_title,
    }
    return _describe_study(save_study(page, metadata, notes, args.out), args.out)


def _describe_study(key: Mapping[str, Any], directory: Path) -> cli.CommandOutput:
    from bench.studies.user.key import ANSWERS_DIRECTORY, KEY_FILENAME, PAGE_FILENAME

    names = {"page": PAGE_FILENAME, "key": KEY_FILENAME, "answers": ANSWERS_DIRECTORY}
    paths = {field: directory / name for field, name in names.items()}
    document = {
        **{field: key[field] for field in ("id", "kind", "title", "sources", "height", "warnings")},
        "questions": len(key["questions"]),
        **{field: {"path": path} for field, path in paths.items()},
    }
    lines = [
        f"{key['title']}: {len(key['questions'])} questions on {', '.join(key['sources'])}, "
        f"at a height of {key['height']} pixels.",
        *(f"Warning: {warning}" for warning in key["warnings"]),
        f"Send participants only {paths['page']} ({paths['page'].stat().st_size / 1e6:.1f} MB).",
        f"Keep {paths['key']} private: it gives each image's source.",
        f"Put the returned answer files in {paths['answers']}, then run `htgbench study analyse`.",
    ]
    return document, "\n".join(lines)


def _analyse_study(args: Namespace) -> cli.CommandOutput:
    _reject_flags(args, _BUILD_FLAGS)

    from bench.studies.user.analysis import RECORD_FILENAME, analyse_responses, format_record
    from bench.studies.user.key import ANSWERS_DIRECTORY, find_key, load_key
    from bench.studies.user.responses import read_responses
    from bench.support.files import make_slug, write_text
    from bench.support.logging import logger

    study_path, *answer_paths = args.paths
    key = load_key(study_path)
    answer_paths = answer_paths or [find_key(study_path).with_name(ANSWERS_DIRECTORY)]
    response_set = read_responses(answer_paths, key)
    for message in response_set.describe_skipped():
        logger.warning(message)
    for flag, paths in response_set.find_quality_flags().items():
        files = format_truncated_list(paths, 10)
        logger.warning(f"Counted, although they {flag}: {files}. Remove a file to exclude it.")
    record = analyse_responses(key, response_set)
    results_directory = args.results or Path("results")
    path = results_directory / make_slug("study", key["kind"], key["id"]) / RECORD_FILENAME
    write_text(path, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
    warnings = [f"Warning: {warning}" for warning in record["warnings"]]
    text = "\n".join([format_record(record), *warnings, f"Record: {path}"])
    return record | {"record": {"path": path}}, text


if __name__ == "__main__":
    sys.exit(main())

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from bench.data.manifest import MANIFEST_NAME, write_manifest
from bench.evaluation.record import build_record, save_record
from bench.studies.user.page import Page
from bench.studies.user.questions import Option, Question, Questionnaire
from bench.studies.user.study_types import STUDY_TYPES
from bench.support.output_directory import lock_output_directory
from tests.bench.studies.user.helpers import (
    LABELS,
    extract_page_data,
    mark_slow_except_first,
    read_key,
    read_page,
    read_sources,
    transform_images,
)

MIN_HEIGHT_FLAG = "--height=16"  # Builds faster, for tests that do not inspect the pixels.


def transform_manifest(directory, transform):
    rows = (directory / MANIFEST_NAME).read_text().splitlines()[1:]
    write_manifest(directory / MANIFEST_NAME, [transform(*row.split(",")) for row in rows])


@pytest.mark.parametrize("study_type", STUDY_TYPES)
def test_page_reveals_no_labels(build_study, study_type):
    study = build_study(study_type, "--title", "Ours against theirs", MIN_HEIGHT_FLAG)
    page = re.sub(r'<script id="pixels".*?</script>', "", read_page(study))
    options = [option for q in read_key(study)["questions"] for option in q["options"]]
    secrets = [*LABELS, "Ours", ".png", "source"]
    secrets += [option[field] for option in options for field in ("writer", "text")]
    assert not [secret for secret in secrets if secret in page]
    assert {path.name for path in study.iterdir()} == {"page.html", "key.json", "answers"}


@pytest.mark.parametrize(
    ("study_type", "expected_id"),
    [
        ("preference", "c66d6f7793a1"),
        ("plausibility", "99a6f3aefaf4"),
        ("constant-plausibility", "0c9079d7d107"),
    ],
)
def test_study_id_matches_released_version(study_type, expected_id):
    """Answer files refer to this ID. Version 0.1.0 computed the expected values."""
    questions = [
        Question([first], [Option("a", first + 1), Option("b", first + 2)]) for first in (1, 4)
    ]
    questionnaire = Questionnaire(STUDY_TYPES[study_type], questions, examples=[0])
    stimuli = {index: bytes([index] * 8) for index in range(7)}
    assert Page(questionnaire, stimuli, height=2, seed=7).id == expected_id


def test_page_is_identical_when_sets_are_swapped(preference_study, build_study, sets_copy):
    first = preference_study
    for old, new in (("alpha", "temporary"), ("charlie", "alpha"), ("temporary", "charlie")):
        (sets_copy / old).rename(sets_copy / new)
    second = build_study("preference", root=sets_copy, out="swapped")
    assert read_page(first) == read_page(second)
    swap = dict(zip(LABELS, reversed(LABELS), strict=True))
    assert read_sources(second) == [[swap[label] for label in row] for row in read_sources(first)]


@pytest.mark.parametrize("study_type", mark_slow_except_first(STUDY_TYPES))
def test_page_is_independent_of_padding_format_and_metadata(build_study, sets_copy, study_type):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "alpha")
    for path in (sets_copy / "alpha").rglob("*.png"):
        padded = ImageOps.expand(Image.open(path).convert("L"), (3, 40, 500, 9), 255)
        padded.convert("RGBA").save(path, pnginfo=metadata, dpi=(300, 300), compress_level=0)
    actual = read_page(build_study(study_type, root=sets_copy, out="padded"))
    assert actual == read_page(build_study(study_type))


def test_large_gray_scans_are_normalized_like_other_images(build_study, sets_copy):
    def simulate_scan(image):
        large = image.resize((3 * image.width, 3 * image.height), Image.Resampling.LANCZOS)
        return large.point(lambda level: level * 0.8)

    transform_images(sets_copy / "real", simulate_scan)
    study = build_study("plausibility", "--questions=20", root=sets_copy)
    data, stimuli = extract_page_data(study)
    options = stimuli[[question["options"][0] for question in data["questions"]]]
    is_real = np.array(read_sources(study))[:, 0] == "real"
    assert data["height"] < 64
    for stimulus in options:
        rows, columns = (np.flatnonzero((stimulus < 245).any(axis)) for axis in (1, 0))
        assert rows[0] <= 1 and rows[-1] >= data["height"] - 2
        assert abs(columns[0] - (data["width"] - 1 - columns[-1])) <= 2
        assert np.median(stimulus[:, columns[0] : columns[-1]]) == 255
    max_gradients = np.abs(np.diff(options.astype(int), axis=2)).max(axis=(1, 2))
    assert max_gradients[is_real].mean() == pytest.approx(max_gradients[~is_real].mean(), rel=0.2)


def test_wide_line_is_squeezed_to_max_aspect_ratio(build_study, sets_copy):
    real = sets_copy / "real/writer0"
    transform_images(real, lambda image: image.resize((9 * image.width, image.height)))
    data, stimuli = extract_page_data(build_study("plausibility", "--real", real))
    assert data["width"] == 16 * data["height"]
    assert (stimuli[:, :2].min(axis=(1, 2)) < 245).all()


def test_preference_questions_share_task_and_cycle_through_writers(build_study):
    questions = read_key(build_study("preference", "--questions=8", MIN_HEIGHT_FLAG))["questions"]
    for question in questions:
        (example,), options = question["examples"], question["options"]
        assert sorted(option["source"] for option in options) == list(LABELS)
        assert len({(option["writer"], option["text"]) for option in options}) == 1
        assert example["path"].endswith(f"real/{options[0]['writer']}/0.png")
    assert set(Counter(q["options"][0]["writer"] for q in questions).values()) == {2}


def test_preference_example_from_real_set_is_not_a_reference(build_study, sets):
    study = build_study("preference", "--real", sets / "real", MIN_HEIGHT_FLAG)
    for question in read_key(study)["questions"]:
        (example,) = question["examples"]
        assert example["writer"] == question["options"][0]["writer"]
        assert "/real/" in example["path"] and not example["path"].endswith("/0.png")


@pytest.mark.parametrize("seed", mark_slow_except_first(range(3)))
def test_plausibility_questions_are_balanced_with_distinct_texts(run_cli, sets, tmp_path, seed):
    flags = "--real", sets / "real", "--questions=20", f"--seed={seed}", "--out", tmp_path
    run_cli("study", "plausibility", sets / "alpha", *flags, MIN_HEIGHT_FLAG)
    key = read_key(tmp_path)
    options = [question["options"][0] for question in key["questions"]]
    assert Counter(option["source"] for option in options) == {"real": 10, "fake": 10}
    assert all(("/real/" in option["path"]) == (option["source"] == "real") for option in options)
    # No generated set has the text of a style reference.
    assert not any(option["path"].endswith("/0.png") for option in options)
    assert len({option["text"] for option in [*options, *key["examples"]]}) == 50
    assert not key["warnings"]


def test_constant_questions_have_three_real_images_by_one_writer(build_study):
    questions = read_key(build_study("constant-plausibility", "--questions=4", MIN_HEIGHT_FLAG))[
        "questions"
    ]
    for question in questions:
        images = [*question["examples"], *question["options"]]
        assert Counter(option["source"] for option in question["options"]) == {"real": 3, "fake": 3}
        assert len({option["text"] for option in images}) == 12
        assert len({option["writer"] for option in images}) == 1
    assert len({q["options"][0]["writer"] for q in questions}) == 4


@pytest.mark.parametrize("study_type", ["plausibility", "constant-plausibility"])
def test_unpaired_texts_give_warning(build_study, sets_copy, study_type):
    transform_manifest(
        sets_copy / "alpha", lambda image, writer, text, _: (image, writer, text.upper(), "")
    )
    (warning,) = read_key(build_study(study_type, MIN_HEIGHT_FLAG, root=sets_copy))["warnings"]
    assert "may reveal an image's source" in warning


def test_build_accepts_flat_directories_and_datasets(run_cli, sets, tiny_dataset, tmp_path):
    flags = ["--questions=4", "--examples=2", MIN_HEIGHT_FLAG, "--out"]
    flat = [sets / "alpha/writer0", "--real", sets / "real/writer1"]
    assert run_cli("study", "plausibility", *flat, *flags, tmp_path / "a")["sources"] == ["writer0"]
    run_cli(
        "study", "plausibility", sets / "alpha", "--dataset", tiny_dataset, *flags, tmp_path / "b"
    )
    assert all("/test/" in option["path"] for option in read_key(tmp_path / "b")["examples"])


def test_blank_generated_images_are_included_with_warning(build_study, sets_copy):
    transform_images(sets_copy / "bravo", lambda image: Image.new("L", image.size, 255))
    study = build_study("preference", root=sets_copy)
    data, stimuli = extract_page_data(study)
    for question, sources in zip(data["questions"], read_sources(study), strict=True):
        assert stimuli[question["options"][sources.index("bravo")]].min() == 255
    assert "blank images of 'bravo'" in read_key(study)["warnings"][0]


def test_run_directory_provides_images_and_label(run_cli, sets, tmp_path):
    run = build_record({}, {}) | {"label": "Ours (small)", "generated": {"path": sets / "alpha"}}
    save_record(run, tmp_path / "run/record.json")
    paths = tmp_path / "run", sets / "bravo"
    output = run_cli("study", "preference", *paths, MIN_HEIGHT_FLAG, "--out", tmp_path / "study")
    assert (output["sources"], output["questions"]) == (["Ours (small)", "bravo"], 30)


def test_concurrent_build_is_rejected(run_cli, sets, tmp_path):
    arguments = ["study", "preference", sets / "alpha", sets / "bravo", "--questions=2"]
    with lock_output_directory(tmp_path):
        assert "Another command" in run_cli(*arguments, "--out", tmp_path, expect_error=True)
    assert not (tmp_path / "key.json").exists()


def test_build_never_overwrites_another_key(preference_study, build_study, run_cli, sets):
    study, page = preference_study, read_page(preference_study)
    assert read_page(build_study("preference")) == page
    key = read_key(study)
    arguments = ["study", "preference", sets / "alpha", sets / "bravo", "--questions=2", "--out"]
    assert "contains another study" in run_cli(*arguments, study, expect_error=True)
    assert "other files" in run_cli(*arguments, sets, expect_error=True)
    assert (read_key(study), read_page(study)) == (key, page)
    other_study = build_study("preference", "--seed=1", out="other")
    assert read_key(other_study)["questions"] != key["questions"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("preference alpha", "at least 2 generated sets"),
        ("preference alpha alpha", "Expected 2 distinct labels"),
        ("preference alpha bravo --labels one", "Expected 2 distinct labels"),
        ("preference alpha alpha --labels one two", "are identical"),
        ("preference alpha bravo --questions 53", "--questions=53 exceeds the 52"),
        ("preference alpha bravo/writer0", "writer and text"),
        ("preference alpha real", "has no style reference"),
        ("preference alpha bravo --examples 3", "does not accept --examples"),
        ("preference alpha missing", "does not exist"),
        ("plausibility alpha", "needs real images"),
        ("plausibility alpha bravo --real real", "takes 1 generated set"),
        ("plausibility alpha --real real --questions 5", "--questions=5 must be even"),
        ("plausibility alpha --real real", "15 generated and 45 real"),
        ("constant-plausibility alpha --real real", "have too few"),
        ("constant-plausibility alpha --real real/writer0", "share no writer"),
        ("preference alpha bravo --height 257", "--height=257 must be at most 256"),
        ("preference alpha bravo --data-root real", "--data-root requires --dataset"),
        ("plausibility alpha --real real --dataset demo", "Pass only one"),
        ("analyse alpha", "does not accept --out"),
        ("analyse alpha --title x", "does not accept --out, --title"),
    ],
)
def test_invalid_arguments_are_rejected_with_cause(
    run_cli, sets, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(sets)
    message = run_cli("study", *arguments.split(), "--out", tmp_path / "study", expect_error=True)
    assert cause in message
    assert not (tmp_path / "study").exists()


def test_different_references_are_rejected(run_cli, sets_copy, tmp_path):
    transform_manifest(
        sets_copy / "bravo", lambda *row: (*row[:3], row[3].replace("/0.png", "/1.png"))
    )
    paths = sets_copy / "alpha", sets_copy / "bravo"
    arguments = "study", "preference", *paths, "--out", tmp_path / "study"
    assert "different style references" in run_cli(*arguments, expect_error=True)
    assert run_cli(*arguments, "--real", sets_copy / "real", "--questions=3")["questions"] == 3


def test_study_command_imports_no_torch(sets, tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; import bench.studies.user.analysis, "
        "bench.studies.user.responses; from bench.study import main; sys.exit(main())"
    )
    arguments = ["preference", sets / "alpha", sets / "bravo", "--questions=2", "--out", tmp_path]
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[4])
    assert "Send participants only" in process.stdout, process.stderr


def test_real_training_split_is_excluded(build_study, sets, tmp_path):
    shutil.copytree(sets / "real", tmp_path / "splits/val")
    shutil.copytree(sets / "alpha", tmp_path / "splits/train")
    for manifest_path in (tmp_path / "splits").glob("*/manifest.csv"):
        manifest_path.unlink()
    key = read_key(build_study("plausibility", "--real", tmp_path / "splits"))
    options = [option for question in key["questions"] for option in question["options"]]
    paths = [option["path"] for option in options if option["source"] == "real"]
    assert paths and all("/val/" in path for path in paths)

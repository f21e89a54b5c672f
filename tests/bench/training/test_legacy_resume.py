"""A training directory of htgbench 0.1.0 resumes. The RELEASED_ values come from that version."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from bench.data.loading import load_dataset
from bench.support.assets import Assets
from bench.support.hashing import compute_digest
from bench.support.output_directory import read_output_key
from bench.training import job as job_module
from bench.training import outputs
from bench.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from bench.training.checkpoint_header import read_header
from bench.training.outputs import STATE_FILENAME
from tests.bench.training.jobs import CPU, create_job, run_job
from tests.bench.training.legacy import RELEASED_HEADER_KEYS, write_dusty_dataset

RELEASED_DIRECTORY = "results/artifacts/training/diffbrush-custom-smoke-seed0-115342af"
RELEASED_DIRECTORY_KEY = "3f6f56027843be7fe30606db7e0418b8aeab940c474e5adc3820146250c24557"
RELEASED_REFERENCE_DIGEST = "640d581dfc7622c43fe33f4bed5214e7d80117a163321bf8f87a4d5a97f4c05a"
RELEASED_TASK_NAMES = ("a5f79b034f-000000", "a5f79b034f-000001")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_dusty_dataset(tmp_path_factory.mktemp("dusty") / "data")


@pytest.fixture(scope="module")
def current_job(data_directory):
    dataset = load_dataset(str(data_directory), None, Assets())
    job = create_job("diffbrush", dataset.train, steps=6, batch_size=2, checkpoint_every=3)
    return replace(job, blank_items=dataset.blank_train_samples)


@pytest.fixture(scope="module")
def legacy_training(current_job, tmp_path_factory):
    """Return a directory in the released format at step 3, and the weights digest of step 6."""
    root, save = tmp_path_factory.mktemp("legacy"), outputs.save_files

    def save_and_copy(checkpoint, history):
        save(checkpoint, history)
        if history.total_steps == 3:
            shutil.copytree(root / "finished", root / "partial")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "save_files", save_and_copy)
        result = run_job(replace(current_job, is_legacy=True), root / "finished")
    for path in (root / "partial").glob("*.safetensors"):
        header = {key: read_header(path)[key] for key in RELEASED_HEADER_KEYS}
        save_file({key: value.clone() for key, value in load_file(path).items()}, path, header)
    state = torch.load(root / "partial" / STATE_FILENAME)
    del state["history"]["precisions"]
    torch.save(state, root / "partial" / STATE_FILENAME)
    return root / "partial", result.checkpoint.weights_digest


def test_legacy_job_has_the_released_key_and_pixels(current_job, legacy_training):
    assert read_output_key(legacy_training[0]) == RELEASED_DIRECTORY_KEY

    def hash_references(job):
        samples, model = job._model_train_set, job.build_model(Assets(), CPU, fresh=False)
        sampler = job.create_sample_cache(model, samples).create_sampler(CPU)
        images = map(sampler._load_reference, range(len(samples)))
        return compute_digest([hashlib.sha256(image.tobytes()).hexdigest() for image in images])

    assert hash_references(replace(current_job, is_legacy=True)) == RELEASED_REFERENCE_DIGEST
    assert hash_references(current_job) != RELEASED_REFERENCE_DIGEST


@pytest.mark.parametrize(
    "directory", [RELEASED_DIRECTORY, pytest.param("my-model", marks=pytest.mark.slow)]
)
def test_legacy_directory_resumes_bitwise(
    directory, run_cli, data_directory, legacy_training, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    partial_directory, expected_digest = legacy_training
    shutil.copytree(partial_directory, directory)
    flags = ["--preset=smoke", "--steps=6", "--set=batch_size=2", "--device=cpu"]
    flags += [] if directory == RELEASED_DIRECTORY else ["--out", directory]
    if directory != RELEASED_DIRECTORY:
        assert "contains other" in run_cli(
            "train", "--dataset", data_directory, *flags, "--seed=1", expect_error=True
        )
    result = run_cli("train", "--dataset", data_directory, *flags)
    assert (result["resumed_from_step"], result["checkpoint"]["hash"]) == (3, expected_digest)
    checkpoint = Checkpoint.open(Path(directory))
    assert (checkpoint.preprocessing_version, checkpoint.training_precision) == (1, None)
    assert [info.writers for info in checkpoint.training_sets] == [("train0", "train1")]


def test_new_training_has_the_current_preprocessing_version(current_job, trained_checkpoint):
    assert current_job.get_output_directory(Path("results"), "custom") != Path(RELEASED_DIRECTORY)
    assert read_header(trained_checkpoint.checkpoint.path)["preprocessing_version"] == "2"


def test_legacy_plugin_directory_is_reused_only_with_known_code(
    current_job, legacy_training, tmp_path, monkeypatch
):
    directory = shutil.copytree(legacy_training[0], tmp_path / RELEASED_DIRECTORY)
    monkeypatch.setattr(job_module, "get_plugin_digest", lambda _: "first")
    assert current_job.get_output_directory(tmp_path / "results", "custom") != directory
    assert run_job(current_job, directory).resumed_from_step == 3
    assert read_header(directory / CHECKPOINT_FILENAME)["plugin_digest"] == "first"
    assert current_job.get_output_directory(tmp_path / "results", "custom") == directory

    monkeypatch.setattr(job_module, "get_plugin_digest", lambda _: "edited")
    assert current_job.get_output_directory(tmp_path / "results", "custom") != directory
    with pytest.raises(ValueError, match="plug-in code"):
        run_job(current_job, directory)


def test_run_reports_a_generator_of_preprocessing_version_1(
    run_cli, data_directory, legacy_training, local_weight_flags, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(legacy_training[0], RELEASED_DIRECTORY)
    flags = ["--preset=smoke", "--set=model.steps=6", "--set=model.batch_size=2"]
    record = run_cli(
        "run", "--dataset", data_directory, *flags, "--metrics=hwd", *local_weight_flags
    )
    assert record["checkpoint"]["hash"] == legacy_training[1]
    assert any("preprocessing version 1" in warning for warning in record["warnings"])


def test_images_for_tasks_exported_by_release_0_1_0_are_scored(
    run_cli, data_directory, local_weight_flags, tmp_path
):
    (tmp_path / "outputs").mkdir()
    for index, name in enumerate(RELEASED_TASK_NAMES):
        shutil.copy(data_directory / f"{index}.png", tmp_path / f"outputs/{name}.png")
    flags = [f"--dataset={data_directory}", f"--generated={tmp_path}/outputs", "--preset=smoke"]
    flags += ["--metrics=hwd", f"--results={tmp_path}/results", *local_weight_flags]
    record = run_cli("run", *flags)
    signature = record["scores"]["hwd"]["signature"]
    assert "|protocol:lines.v2|" in signature and "|plan:a5f79b034f" in signature

"""Recovery from interrupts, kills, a full disk and cache corruption, and concurrent cache use."""

import errno
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier
from unittest import mock

import numpy as np
import pytest
import torch

from bench.cli import main
from bench.config import PRESETS
from bench.data.datasets import demo
from bench.data.directories import read_image_set
from bench.data.loading import load_dataset
from bench.evaluation.models.base import create_line_recogniser
from bench.support.array_cache import ArrayCache
from bench.support.assets import Assets
from bench.support.cache import get_or_create_directory
from bench.support.device import DeviceContext
from bench.support.distributed import DistributedContext
from bench.support.errors import InputError
from bench.support.files import TEMPORARY_PREFIX
from bench.support.overrides import apply_overrides
from bench.training.trainer import TrainingHistory
from tests.corruption import MaliciousPickle, flip_bit
from tests.helpers import get_score_values, save_line

CPU = DeviceContext("cpu")
THREAD_COUNT = 3


def write_malicious_pickle(path):
    """Replace `path` with a pickle that creates a file named `executed` beside it when loaded."""
    with path.open("wb") as file:
        torch.save(MaliciousPickle(path.with_name("executed")), file)


def flip_data_bit(path):
    """Flip one bit. In a zip archive it is in a member's data, since padding is not checked."""
    index = path.stat().st_size // 2
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            largest = max(archive.infolist(), key=lambda member: member.compress_size)
        index = largest.header_offset + largest.compress_size
    path.write_bytes(flip_bit(path.read_bytes(), index))


CORRUPTIONS = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped bit": flip_data_bit,
    "deleted": Path.unlink,
    "malicious pickle": write_malicious_pickle,
}
each_corruption = pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)


@contextmanager
def limit_file_size(max_bytes):
    """Make the kernel truncate every write beyond `max_bytes`, as a full disk does."""
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def run_concurrently(function):
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(lambda _: function(), range(THREAD_COUNT)))


@pytest.fixture
def load_small_demo(monkeypatch, reset_cache):
    """Return a function that loads a six-line demo dataset, and returns its summary."""
    monkeypatch.setattr(demo, "_SPLIT_SIZES", {"train": (2, 2), "test": (1, 2)})
    return lambda root=None: load_dataset("demo", root, Assets()).to_summary()


@pytest.mark.parametrize(
    ("method_flags", "training_file_types"),
    [
        ("--method=font", []),
        pytest.param(
            "--set=steps=4 --set=batch_size=2 --set=sampling_steps=1",
            ["state.pt", ".safetensors"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["font", "diffbrush"],
)
def test_run_interrupted_at_each_file_type_matches_an_uninterrupted_run(
    run_cli,
    tiny_dataset,
    tmp_path,
    reset_cache,
    monkeypatch,
    capsys,
    method_flags,
    training_file_types,
):
    arguments = ["run", f"--dataset={tiny_dataset}", "--preset=smoke", "--metrics=cer,spacing"]
    arguments += method_flags.split()
    arguments += ["--set=recogniser.steps=1", "--set=scored_lines=8", "--set=rewritten_lines=4"]
    expected = run_cli(*arguments, "--results", tmp_path / "uninterrupted")
    cache, rename, failed_types, written_paths = reset_cache(), Path.replace, [], []

    def fail_once_per_file_type(temporary_path, path):
        file_type = re.sub(r"[\da-f]{5,}", "", path.name)  # without hashes and indices
        if file_type not in failed_types:
            failed_types.append(file_type)
            raise OSError(errno.ENOSPC, "Full") if len(failed_types) % 2 else KeyboardInterrupt
        written_paths.append(path)
        return rename(temporary_path, path)

    arguments += [f"--results={tmp_path / 'interrupted'}"]
    monkeypatch.setattr(Path, "replace", fail_once_per_file_type)
    while exit_code := main(arguments):
        assert exit_code == (2 if len(failed_types) % 2 else 130) and len(failed_types) < 20
    capsys.readouterr()
    assert {*training_file_types, ".png", ".npz", ".pt", "record.json"} < set(failed_types)
    actual = run_cli(*arguments)
    assert get_score_values(actual) == get_score_values(expected)
    if training_file_types:
        assert actual["checkpoint"]["hash"] == expected["checkpoint"]["hash"]
    expensive = [path for path in written_paths if path.suffix == ".png" or cache in path.parents]
    assert len(expensive) == len(set(expensive))
    assert not [*tmp_path.rglob(f"{TEMPORARY_PREFIX}*"), *cache.rglob(f"{TEMPORARY_PREFIX}*")]


def test_generate_reports_a_full_disk_and_its_incomplete_set_is_rejected(run_cli, tmp_path):
    output_directory = tmp_path / "out"
    arguments = ["generate", "--method=font", "--style", save_line(tmp_path / "style.png")]
    arguments += ["--text=a", f"--text={'a long line ' * 9}", "--out", output_directory]
    with limit_file_size(2000):
        assert re.search(r"000001\.png.*free space", run_cli(*arguments, expect_error=True))
    with pytest.raises(InputError, match="has not finished"):
        read_image_set(output_directory)
    run_cli(*arguments)
    (output_directory / "manifest.csv").unlink()
    assert len(read_image_set(output_directory)) == 2


def test_train_reports_a_full_disk_and_rejects_a_corrupt_state(run_cli, tiny_dataset, tmp_path):
    arguments = ["train", f"--dataset={tiny_dataset}", "--preset=smoke", "--steps=4"]
    arguments += ["--set=batch_size=2", "--out", tmp_path]
    with limit_file_size(10**6):
        assert re.search(r"state\.pt.*free space", run_cli(*arguments, expect_error=True))
    checkpoint_path = Path(run_cli(*arguments)["checkpoint"]["path"])
    original_bytes = checkpoint_path.read_bytes()
    flip_data_bit(tmp_path / "state.pt")
    assert "state.pt is corrupt" in run_cli(*arguments, expect_error=True)
    assert checkpoint_path.read_bytes() == original_bytes


def test_dataset_written_to_a_full_disk_is_discarded(load_small_demo, reset_cache):
    expected, cache = load_small_demo(), reset_cache()
    with limit_file_size(1000), pytest.raises(OSError, match="too large"):
        load_small_demo()
    assert not list(cache.rglob("*.png"))
    assert load_small_demo() == expected


def test_killed_process_leaves_no_lock_or_partial_directory(tmp_path):
    program = """
import os, pathlib, signal, sys
from bench.support.cache import get_or_create_directory
def populate(directory):
    (directory / "partial").mkdir(parents=True)
    os.kill(os.getpid(), signal.SIGKILL)
get_or_create_directory(pathlib.Path(sys.argv[1]), populate)
"""
    process = subprocess.run([sys.executable, "-c", program, tmp_path / "set"], check=False)
    assert process.returncode == -signal.SIGKILL
    get_or_create_directory(tmp_path / "set", lambda path: save_line(path / "complete.png"))
    assert [path.name for path in tmp_path.glob("*/[!.]*")] == ["complete.png"]


@each_corruption
@pytest.mark.parametrize("name", ["test/test00/01.png", "train/manifest.csv", ".htgbench-contents"])
def test_corrupt_cached_dataset_is_recreated(load_small_demo, reset_cache, name, corrupt):
    cache, expected = reset_cache(), load_small_demo()
    corrupt(cache / "datasets/demo-v1" / name)
    assert load_small_demo() == expected


def test_modified_dataset_under_data_root_is_not_overwritten(load_small_demo, tmp_path):
    assert load_small_demo(tmp_path) == load_small_demo(tmp_path)
    manifest_path = tmp_path / "demo-v1/train/manifest.csv"
    manifest_path.write_text("edited")
    with pytest.raises(InputError, match="differs from what htgbench writes there"):
        load_small_demo(tmp_path)
    assert manifest_path.read_text() == "edited"


@each_corruption
def test_corrupt_encoded_samples_are_encoded_again(training_job, reset_cache, corrupt):
    cache, model = reset_cache(), training_job.build_model(Assets(), CPU, fresh=False)
    sample_cache = training_job.create_sample_cache(model, training_job.train_set)
    sample_cache.create_sampler(CPU)
    (shard_path,) = cache.glob("lines/*/*.safetensors")
    original_bytes = shard_path.read_bytes()
    corrupt(shard_path)
    sample_cache.create_sampler(CPU)
    assert shard_path.read_bytes() == original_bytes
    assert not shard_path.with_name("executed").exists()


@each_corruption
def test_corrupt_evaluation_model_is_retrained_once(training_job, reset_cache, corrupt):
    config = apply_overrides(PRESETS["smoke"].evaluation.recogniser, {"steps": 1, "batch_size": 2})
    lines = training_job.train_set

    def load_weights():
        recogniser = create_line_recogniser("recogniser", config, lines, lines, CPU, 0)
        return recogniser._network.state_dict()

    cache, expected = reset_cache(), load_weights()
    weights_path = next(cache.glob("judges/*.pt"))
    corrupt(weights_path)
    with mock.patch.object(
        TrainingHistory, "record_step", autospec=True, side_effect=TrainingHistory.record_step
    ) as spy:
        for _ in range(2):
            torch.testing.assert_close(load_weights(), expected, rtol=0, atol=0)
    assert spy.call_count == 1
    assert not weights_path.with_name("executed").exists()


def test_array_cache_detects_every_corrupt_header_byte(reset_cache):
    cache, expected = reset_cache(), np.random.default_rng(0).random((9, 2047))
    assert ArrayCache("any").get_or_compute(lambda: expected) is expected
    (path,) = cache.rglob("*.npz")
    content = path.read_bytes()
    for index in range(content.index(b"rows.npy"), content.index(b"2047") + 9):
        path.write_bytes(flip_bit(content, index))
        assert np.array_equal(ArrayCache("any").get_or_compute(lambda: expected), expected)


def test_array_cache_does_not_unpickle(reset_cache, tmp_path):
    cache, rows = reset_cache(), np.array([MaliciousPickle(tmp_path / "executed")])
    ArrayCache("any").get_or_compute(lambda: np.ones(2))
    np.savez(next(cache.rglob("*.npz")), keys=[""], rows=rows)
    assert ArrayCache("any").get_or_compute(lambda: np.ones(2)).tolist() == [1, 1]
    assert not (tmp_path / "executed").exists()


def test_concurrent_commands_create_a_dataset_once(load_small_demo):
    with mock.patch.object(demo, "_render_dataset", wraps=demo._render_dataset) as spy:
        summaries = run_concurrently(load_small_demo)
    assert summaries == [summaries[0]] * THREAD_COUNT
    assert spy.call_count == 1


def test_array_cache_allows_concurrent_writes_with_one_process_id(reset_cache, monkeypatch):
    """Containers that share a cache often have the same process ID, as these threads do."""
    barrier, rename = Barrier(THREAD_COUNT, timeout=60), Path.replace

    def rename_after_all_writes(temporary_path, path):
        barrier.wait()
        return rename(temporary_path, path)

    monkeypatch.setattr(Path, "replace", rename_after_all_writes)
    options = {"batch_size": 9, "description": "", "distributed": DistributedContext()}
    rows = run_concurrently(
        lambda: ArrayCache("squares").get_or_compute_many({"a": 2, "b": 3}, np.square, **options)
    )
    assert rows == [{"a": 4, "b": 9}] * THREAD_COUNT


def test_copied_cache_is_reused(load_small_demo, reset_cache, tmp_path, monkeypatch):
    cache, expected = reset_cache(), load_small_demo()
    shutil.copytree(cache, tmp_path / "copy", copy_function=shutil.copyfile)  # new timestamps
    monkeypatch.setenv("HTGBENCH_CACHE", str(tmp_path / "copy"))
    monkeypatch.delattr(demo.SyntheticWriter, "render_text")
    assert load_small_demo() == expected

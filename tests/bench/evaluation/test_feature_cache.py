import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import bench
from bench.data.directories import read_image_set
from metrics.networks.vgg import VGG16Backbone
from tests.helpers import get_score_values, run_torchrun

METRICS = ["hwd", "fid", "is", "gs", "spacing"]


@pytest.fixture
def batch_sizes(monkeypatch, reset_cache, evaluate, image_directories):
    """The image count of each call of HWD's backbone, after one evaluation has filled the cache."""
    sizes, original_call = [], VGG16Backbone.__call__
    evaluate(*image_directories, metrics=["hwd"])

    def record_call(backbone, images):
        sizes.append(len(images))
        return original_call(backbone, images)

    monkeypatch.setattr(VGG16Backbone, "__call__", record_call)
    return sizes


@pytest.fixture(scope="module")
def large_sets(image_directories, tmp_path_factory):
    """A generated set of 30 images, which is enough for IS, and the real set."""
    generated = tmp_path_factory.mktemp("generated")
    for directory in image_directories:
        shutil.copytree(directory, generated, dirs_exist_ok=True)
    return generated, image_directories[1]


@pytest.fixture
def score_arguments(large_sets, narrow_weight_flags):
    generated, real = large_sets
    arguments = ["bench.score", f"--generated={generated}", f"--real={real}", "--preset=smoke"]
    return [*arguments, "--json", *narrow_weight_flags, "--metrics", *METRICS]


def check_scores_without_torch(score_arguments, expected_record):
    command = [sys.executable, "-X", "importtime", "-m", *score_arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    actual = get_score_values(json.loads(process.stdout))
    assert actual == pytest.approx(get_score_values(expected_record), rel=1e-6)
    assert " numpy\n" in process.stderr and " torch\n" not in process.stderr


def test_only_a_modified_image_is_recomputed(evaluate, image_directories, batch_sizes, tmp_path):
    generated, real = image_directories
    for path in generated.rglob("*.png"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).save(tmp_path / path.parent.name / f"new-{path.stem}.bmp")
    original_values = get_score_values(evaluate(tmp_path, real, metrics=["hwd"], seed=1))
    assert batch_sizes == []

    path = tmp_path / "test0/new-0.bmp"
    original_stat = path.stat()
    ImageOps.flip(Image.open(path)).save(path)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert path.stat().st_size == original_stat.st_size
    assert get_score_values(evaluate(tmp_path, real, metrics=["hwd"], seed=1)) != original_values
    assert batch_sizes == [1]


@pytest.mark.parametrize("options", [{"precision": "bf16"}, {"protocol": "hwd-package"}])
def test_cache_key_includes_precision_and_transform(
    evaluate, image_directories, batch_sizes, options
):
    evaluate(*image_directories, metrics=["hwd"], **options)
    assert sum(batch_sizes) == 30


def test_image_modified_after_hashing_is_rejected(image_directories, tmp_path):
    sample, *_ = read_image_set(shutil.copytree(image_directories[0], tmp_path / "generated"))
    ImageOps.flip(Image.open(sample.path)).save(sample.path)
    with pytest.raises(bench.InputError, match="changed while in use"):
        sample.load_image()


def test_scoring_from_a_warm_cache_imports_no_torch(evaluate, large_sets, score_arguments):
    check_scores_without_torch(score_arguments, evaluate(*large_sets, metrics=METRICS))


@pytest.mark.slow
def test_ranks_shard_the_images_and_fill_one_cache(
    evaluate, large_sets, score_arguments, reset_cache
):
    expected = get_score_values(evaluate(*large_sets, metrics=METRICS))
    cache_directory = reset_cache()
    record = json.loads(run_torchrun(*score_arguments))
    assert get_score_values(record) == pytest.approx(expected, rel=1e-5)
    row_counts = [len(np.load(path)["keys"]) for path in cache_directory.glob("features/*/*.npz")]
    assert max(row_counts) == 15, "each rank should compute half of the 30 generated images"
    check_scores_without_torch(score_arguments, record)

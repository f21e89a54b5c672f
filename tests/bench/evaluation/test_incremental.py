import copy
import gc
import json
import pickle
import random
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import bench
from bench.data.directories import read_image_set
from bench.evaluation.registry import METRICS, PROTOCOL_NAMES
from bench.support.distributed import DistributedContext
from bench.support.logging import logger
from metrics.networks.trocr import model as trocr
from metrics.networks.vgg import VGG16Backbone
from tests.bench.evaluation.test_in_memory import get_torch_settings
from tests.helpers import WORDS, render_line, run_torchrun

FEATURE_METRICS = ["hwd", "fid", "is", "kid", "writer_fid", "bfid", "bkid", "alignment", "spacing"]
SHORT_TRAINING = {"recogniser.steps": 1, "classifier.steps": 1, "classifier.batch_size": 2}


@pytest.fixture(scope="module")
def lines(image_directories):
    """(image, writer, text) of the generated set, with two more copies of one image."""
    samples = read_image_set(image_directories[0])
    rows = [(sample.load_image(), sample.writer, sample.text) for sample in samples]
    return [*rows, rows[0], (rows[0][0], rows[-1][1], rows[0][2]), *mirror_lines(rows[:5])]


def mirror_lines(rows):
    return [(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), *labels) for image, *labels in rows]


@pytest.fixture(scope="module")
def create_evaluator(narrow_weight_files, image_directories):
    def create(metrics=None, real=image_directories[1], **options):
        defaults = {"preset": "smoke", "local": narrow_weight_files, "settings": SHORT_TRAINING}
        return bench.Evaluator(real, metrics, **defaults | options)

    return create


@pytest.fixture(scope="module")
def evaluate_lines(evaluate, image_directories):
    def evaluate_rows(rows, metrics, real=image_directories[1], **options):
        images = bench.Images(*zip(*rows, strict=True))
        return evaluate(images, real, metrics=metrics, **options)

    return evaluate_rows


def update_in_batches(evaluator, rows, batch_size):
    for start in range(0, len(rows), batch_size):
        evaluator.update(*zip(*rows[start : start + batch_size], strict=True))
    return evaluator


def flatten_record(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    children = (
        flatten_record(child, (*path, key))
        for key, child in value.items()
        if key not in ("created", "cost")
    )
    return {key: leaf for child in children for key, leaf in child.items()}


def assert_records_match(actual, expected):
    """The networks round differently in batches of different sizes."""
    assert flatten_record(actual) == {
        path: pytest.approx(leaf, rel=1e-4, abs=1e-6) if isinstance(leaf, float) else leaf
        for path, leaf in flatten_record(expected).items()
    }


@pytest.mark.parametrize(
    ("protocol", "metrics"),
    [
        ("lines", ["hwd", "is", "kid", "alignment"]),
        ("diffbrush", ["hwd", "kid"]),
        ("hwd-package", ["hwd", "spacing"]),
        *(
            pytest.param(protocol, [*FEATURE_METRICS, *extra], marks=pytest.mark.slow)
            for protocol in PROTOCOL_NAMES
            if protocol != "constant"
            for extra in ([], ["gs"])
        ),
        ("lines", ["gs"]),
        pytest.param("lines", ["read_cer", "read_wer", "writer_acc"], marks=pytest.mark.slow),
        pytest.param("lines", ["cer", "wer", "read_cer"], marks=pytest.mark.slow),
    ],
)
def test_compute_equals_evaluate(create_evaluator, evaluate_lines, lines, protocol, metrics):
    rows = random.Random(0).sample(lines, len(lines))
    evaluator = update_in_batches(create_evaluator(metrics, protocol=protocol), rows, 5)
    assert_records_match(evaluator.compute(), evaluate_lines(rows, metrics, protocol=protocol))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metrics", "options"),
    [(["fid"], {"fid_variants": True}), (["writer_acc", "read_cer"], {"retrain": 1})],
)
def test_options_that_need_images_equal_evaluate(
    create_evaluator, evaluate_lines, lines, metrics, options
):
    evaluator = update_in_batches(create_evaluator(metrics, **options), lines, 8)
    assert_records_match(evaluator.compute(), evaluate_lines(lines, metrics, **options))


@pytest.mark.slow
def test_real_set_with_splits_equals_evaluate(
    create_evaluator, evaluate_lines, lines, tiny_dataset
):
    metrics = ["hwd", "read_cer", "writer_acc"]
    evaluator = update_in_batches(create_evaluator(metrics, tiny_dataset), lines, 8)
    assert_records_match(evaluator.compute(), evaluate_lines(lines, metrics, tiny_dataset))


@pytest.mark.slow
def test_word_protocol_equals_evaluate(create_evaluator, evaluate_lines):
    words = [(render_line(word, seed), seed % 3, word) for seed, word in enumerate(WORDS * 2)]
    real, metrics = bench.Images(*zip(*words[12:], strict=True)), ["hwd", "bfid", "read_cer"]
    evaluator = create_evaluator(metrics, real, protocol="constant")
    expected = evaluate_lines(words[:12], metrics, real, protocol="constant")
    assert_records_match(update_in_batches(evaluator, words[:12], 5).compute(), expected)


def test_scores_do_not_depend_on_batch_size_or_order(create_evaluator, lines):
    evaluator = create_evaluator(["hwd", "spacing"])
    expected = update_in_batches(evaluator, lines, len(lines)).compute()
    evaluator.reset()
    assert_records_match(update_in_batches(evaluator, lines[::-1], 1).compute(), expected)


@pytest.mark.slow
def test_default_metrics_skip_gs_and_those_without_labels(
    create_evaluator, evaluate, lines, image_directories
):
    images, evaluator = [image for image, _, _ in lines], create_evaluator()
    evaluator.update(images)
    record, expected = evaluator.compute(), evaluate(images, image_directories[1])
    assert "keeps only if `metrics` names it" in record["skipped"].pop("gs")
    del expected["scores"]["gs"]
    assert "hwd" in record["skipped"]
    assert_records_match(record, expected)


def test_compute_changes_no_state(create_evaluator, evaluate_lines, lines):
    evaluator = update_in_batches(create_evaluator(["hwd"]), lines[:9], 9)
    evaluator.compute()["scores"].clear()
    assert_records_match(evaluator.compute(), evaluate_lines(lines[:9], ["hwd"]))
    update_in_batches(evaluator, lines[9:], 20)
    assert_records_match(evaluator.compute(), evaluate_lines(lines, ["hwd"]))
    evaluator.reset()
    evaluator.update(torch.zeros(0, 1, 64, 64), writers=[])
    with pytest.raises(bench.InputError, match="Call update before compute"):
        evaluator.compute()


def test_real_features_are_computed_once(create_evaluator, lines, reset_cache, monkeypatch):
    evaluator, image_counts, run_network = create_evaluator(["hwd"]), [], VGG16Backbone.__call__

    def count_images(network, images):
        image_counts.append(len(images))
        return run_network(network, images)

    monkeypatch.setattr(VGG16Backbone, "__call__", count_images)
    for _ in range(3):
        update_in_batches(evaluator, lines[:12], 12).compute()
        evaluator.reset()
    assert image_counts == [12, 15, 12, 12]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"writers": None}, "give update `writers`|Some updates have `writers`"),
        ({"writers": ["a"]}, "1 generated writers for 2 images"),
        ({"widths": [10, 10_000]}, r"generated\[1\] has \d+ columns, but `widths` gives 10,000"),
        ({"images": [render_line(), "missing.png"]}, r"missing\.png"),
        ({"images": np.full((2, 1, 64, 64), np.nan)}, "expected finite values"),
        ({"images": bench.Images([render_line()] * 2, "ab")}, "Give it once"),
    ],
)
def test_failed_update_adds_nothing(create_evaluator, lines, arguments, message):
    evaluator = update_in_batches(create_evaluator(["spacing"]), lines[:7], 7)
    expected = evaluator.compute()
    valid = {"images": [render_line().crop((0, 0, 99, 64))] * 2, "writers": ["a", "b"]}
    if "widths" in arguments:
        valid["images"][0] = Image.new("L", (99, 64), 255)
    with pytest.raises(bench.InputError, match=message):
        evaluator.update(**valid | arguments)
    assert_records_match(evaluator.compute(), expected)


def test_update_interrupted_after_its_first_metric_adds_nothing(
    create_evaluator, evaluate_lines, lines, monkeypatch
):
    def interrupt(_):
        raise KeyboardInterrupt

    metrics = ["kid", "spacing"]
    evaluator = create_evaluator(metrics, protocol="diffbrush")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("bench.evaluation.scorers.layout.measure_layout", interrupt)
        update_in_batches(evaluator, lines, 4)
    expected = evaluate_lines(lines, metrics, protocol="diffbrush")
    assert_records_match(update_in_batches(evaluator, lines, 30).compute(), expected)


def test_unusable_arguments_are_rejected_before_compute(create_evaluator):
    unlabeled = [render_line(seed=seed) for seed in range(2)]
    with pytest.raises(bench.InputError, match="Cannot score hwd: it needs each image's writer"):
        create_evaluator(["hwd"], unlabeled)
    with pytest.raises(bench.InputError, match="use run --protocol constant"):
        create_evaluator(["hwd_iv_s"])
    with pytest.raises(bench.InputError, match="Cannot score hwd: give update `writers`"):
        create_evaluator(["hwd"]).update(unlabeled)
    with pytest.raises(bench.InputError, match="Cannot score cer: give update `texts`"):
        create_evaluator(["cer"]).update(unlabeled)


def test_updated_files_and_buffers_may_be_overwritten(create_evaluator, lines, tmp_path):
    evaluator, path = create_evaluator(["spacing"]), tmp_path / "line.png"
    expected = update_in_batches(evaluator, lines[:6], 6).compute()["scores"]
    evaluator.reset()
    for image, writer, text in lines[:3]:
        image.save(path)
        evaluator.update([path], [writer], [text])
    for image, writer, text in lines[3:6]:
        buffer = np.array(image)
        evaluator.update([buffer], [writer], [text])
        buffer[:] = 0
    path.unlink()
    assert evaluator.compute()["scores"] == expected


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_is_independent(create_evaluator, evaluate_lines, lines, clone):
    evaluator = update_in_batches(create_evaluator(["hwd", "gs"]), lines[:9], 9)
    duplicate = clone(evaluator)
    evaluator.reset()
    update_in_batches(duplicate, lines[9:], 20)
    assert_records_match(duplicate.compute(), evaluate_lines(lines, ["hwd", "gs"]))


def test_memory_is_far_below_that_of_the_pixels(create_evaluator):
    images = [render_line(seed=seed).resize((1024, 128)) for seed in range(9)]
    evaluator = create_evaluator(["hwd"])
    evaluator.update(images[:1], [0])

    def count_images():
        gc.collect()
        return sum(type(value) is Image.Image for value in gc.get_objects())

    image_count = count_images()  # tracemalloc does not see Pillow's buffers.
    tracemalloc.start()
    try:
        evaluator.update(images[1:], range(8))
        assert count_images() <= image_count
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes / 8 < 1024 * 128 / 20


@pytest.mark.parametrize(
    "metrics", [["hwd"], pytest.param(["kid", "read_cer", "writer_acc"], marks=pytest.mark.slow)]
)
def test_evaluator_is_isolated_from_global_state(
    create_evaluator, evaluate_lines, lines, reset_cache, metrics
):
    expected = evaluate_lines(lines, metrics)
    reset_cache()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1]
            python_state, settings = random.getstate(), get_torch_settings()
            evaluator = create_evaluator(metrics)
            with torch.inference_mode():
                update_in_batches(evaluator, lines[:9], 9)
            record = update_in_batches(evaluator, lines[9:], 20).compute()
            assert get_torch_settings() == settings
    finally:
        torch.set_default_dtype(torch.float32)
    assert_records_match(record, expected)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)
    assert random.getstate() == python_state


def test_untrained_generator_is_scored_with_warnings(create_evaluator, evaluate_lines, lines):
    # Transposed convolutions with random weights repeat one smooth tile.
    tile = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(8, 8)), 1, mode="wrap")
    checkerboard = np.tile(127.5 * (np.tanh(tile / tile.std() + 1) + 1), (8, 64)).astype(np.uint8)
    saturated_edge = np.pad(np.asarray(render_line()), ((0, 1), (0, 0)))
    rows = [(pixels, *lines[0][1:]) for pixels in (checkerboard, checkerboard, saturated_edge)]
    record = update_in_batches(create_evaluator(["hwd"]), rows, 2).compute()
    warnings = " ".join(record["warnings"])
    assert "2 of 3 generated images have several rows" in warnings
    assert "1 of 3 sampled generated images have a constant black or gray border" in warnings
    assert_records_match(record, evaluate_lines(rows, ["hwd"]))


def test_trocr_metrics_equal_evaluate(
    create_evaluator, evaluate, lines, image_directories, tmp_path, monkeypatch
):
    def recognise(images):
        return [WORDS[int(np.asarray(image).sum()) % len(WORDS)] for image in images]

    monkeypatch.setattr(trocr, "TrOCR", lambda *_: recognise)
    local = {"trocr": tmp_path / "trocr.pt", "trocr-vocabulary": tmp_path / "vocab.json"}
    torch.save({"weight": torch.zeros(2)}, local["trocr"])
    local["trocr-vocabulary"].write_text("{}")
    metrics, images = ["trocr_cer", "trocr_wer"], bench.Images(*zip(*lines, strict=True))
    record = update_in_batches(create_evaluator(metrics, local=local), lines, 4).compute()
    expected = evaluate(images, image_directories[1], metrics=metrics, local=local)
    assert_records_match(record, expected)


def test_compute_warns_while_it_waits_for_other_ranks(create_evaluator, lines, monkeypatch):
    evaluator = update_in_batches(create_evaluator(["spacing"]), lines, 30)
    warned = threading.Event()

    def gather_after_warning(_, value):
        assert warned.wait(60)
        return [value]

    monkeypatch.setattr("bench.evaluation.incremental._WAIT_WARNING_SECONDS", 0)
    monkeypatch.setattr(logger, "warning", lambda text: "=False" in text and warned.set())
    monkeypatch.setattr(DistributedContext, "all_gather", gather_after_warning)
    evaluator.compute()


def test_only_the_documented_metrics_keep_images():
    assert {name for name, metric in METRICS.items() if not metric.measurer} == {"gs", "cer", "wer"}


@pytest.mark.slow
def test_ranks_update_with_separate_shards(
    evaluate_lines, lines, image_directories, narrow_weight_files, tmp_path
):
    # The copies of the first line are on both ranks, and each needs its own random crop.
    shards = [lines[:4], lines[4:]]
    path = tmp_path / "arguments.pickle"
    path.write_bytes(pickle.dumps((shards, image_directories[1], narrow_weight_files)))
    results = json.loads(run_torchrun("tests.bench.evaluation.sharded_updates", path))

    def assert_scores_match(scores, rows, protocol="lines"):
        expected = evaluate_lines(rows, ["hwd", "kid", "spacing"], protocol=protocol)
        assert_records_match(scores, expected["scores"])

    for rank, result in enumerate(results):
        assert_scores_match(result["lines"], lines)
        assert_scores_match(result["diffbrush"], lines, "diffbrush")
        assert_scores_match(result["empty rank"], shards[1])
        assert_scores_match(result["local"], shards[rank])
        assert "The ranks' evaluators differ" in result["error"]

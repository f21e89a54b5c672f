from dataclasses import replace

import pytest

from bench.data.directories import read_image_set
from bench.data.loading import load_dataset
from bench.data.samples import ImageSet
from bench.evaluation.config import EVALUATION_PRESETS
from bench.evaluation.inputs import get_skip_reason
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.registry import METRICS
from bench.evaluation.splits import EvaluationSplits
from bench.support.assets import Assets

BASE_METRICS = [name for name, metric in METRICS.items() if not metric.scenario]
WRITER_METRICS = {"hwd", "writer_acc", "writer_fid", "alignment", "spacing"}
RECOGNISER_METRICS = {"cer", "wer", "read_cer", "read_wer"}


@pytest.fixture(scope="module")
def lines(tiny_dataset):
    """Ten lines by each of four writers."""
    return read_image_set(tiny_dataset / "test")


def list_skipped(generated, real):
    return {name for name in BASE_METRICS if get_skip_reason(name, generated, real)}


def relabel(image_set, **labels):
    return ImageSet(replace(sample, **labels) for sample in image_set)


@pytest.mark.parametrize(
    ("generated_labels", "real_labels", "expected"),
    [
        ({}, {}, set()),
        ({"writer": ""}, {}, WRITER_METRICS),
        ({}, {"writer": ""}, WRITER_METRICS),
        ({"writer": "other"}, {}, WRITER_METRICS),
        ({}, {"writer": "test0"}, {"writer_acc"}),
        ({"text": ""}, {}, RECOGNISER_METRICS | {"trocr_cer", "trocr_wer"}),
        ({}, {"text": ""}, RECOGNISER_METRICS),
    ],
)
def test_missing_labels_skip_only_dependent_metrics(lines, generated_labels, real_labels, expected):
    generated, real = relabel(lines, **generated_labels), relabel(lines, **real_labels)
    assert list_skipped(generated, real) == expected


@pytest.mark.parametrize(
    ("generated_count", "expected"),
    [
        (20, set()),
        (19, {"is"}),
        (4, {"is", "gs", "writer_fid"}),
        (1, {"is", "gs", "writer_fid", "fid", "kid", "bfid", "bkid"}),
    ],
)
def test_small_set_skips_metrics_that_need_more_images(lines, generated_count, expected):
    assert list_skipped(lines.select_subset(generated_count, seed=0), lines) == expected


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("lines", RECOGNISER_METRICS),
        ("diffbrush", RECOGNISER_METRICS | {"fid", "kid", "bfid", "bkid"}),
    ],
)
def test_empty_training_split_skips_metrics_that_use_it(tiny_dataset, protocol, expected):
    dataset = replace(load_dataset(str(tiny_dataset), None, Assets()), train=ImageSet([]))
    config = EVALUATION_PRESETS["smoke"]
    splits = EvaluationSplits(dataset, PROTOCOLS[protocol], config, Assets(), seed=0)
    reasons = {name: reason for name in BASE_METRICS if (reason := splits.get_skip_reason(name))}
    assert reasons.keys() == expected
    assert all("the dataset's training" in reason for reason in reasons.values())

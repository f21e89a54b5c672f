"""`run` on a word dataset in English, Vietnamese and Chinese."""

from pathlib import Path

import numpy as np
import pytest

from baselines.controls import Font
from bench.config import PRESETS
from bench.data.directories import write_image_set
from bench.data.loading import load_dataset
from bench.data.samples import SampleInfo
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.registry import METRICS
from bench.evaluation.splits import EvaluationSplits
from bench.generation.plan import Plan
from bench.methods import DEFAULT_METHOD, METHODS
from bench.support.assets import Assets
from bench.training.checkpoint import Checkpoint
from diffbrush.core.contracts import Request

TRAINING_WORDS, TEST_ONLY_WORDS = ["Việt", "người", "水", "火", "cat"], ["được", "山", "owl"]
SCENARIO_METRICS = [metric for metric in METRICS.values() if metric.scenario]


class GrayFont(Font):
    def generate(self, requests):
        return [image.point(lambda level: level * 3 // 4) for image in super().generate(requests)]


@pytest.fixture(scope="module")
def word_dataset(tmp_path_factory):
    samples = []
    for index, split in enumerate(["train"] * 2 + ["test"] * 2):
        for text in TRAINING_WORDS + TEST_ONLY_WORDS * (split == "test"):
            (image,) = Font().generate([Request(text, [], 0)])
            image, writer = image.rotate(3 * index, fillcolor=255), f"{split}{index}"
            samples.append(SampleInfo(Path("x.png"), writer, text, split, in_memory_image=image))
    return write_image_set(tmp_path_factory.mktemp("words"), samples)


@pytest.fixture
def run_on_words(run_cli, word_dataset, local_weight_flags, tmp_path):
    flags = ("--dataset", word_dataset, "--preset=smoke", "--results", tmp_path)
    flags += ("--set=evaluation.recogniser.steps=1", "--set=word_reader.steps=1")
    return lambda *arguments: run_cli("run", *flags, *local_weight_flags, *arguments)


@pytest.mark.usefixtures("skip_loss_curves")
@pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=[] if name == DEFAULT_METHOD else pytest.mark.slow)
        for name in METHODS
    ],
)
def test_method_runs_end_to_end_on_non_ascii_words(run_on_words, method):
    flags = ("--set=steps=6", "--set=batch_size=2", "--metrics=hwd,cer")
    record = run_on_words(f"--method={method}", *flags)
    checkpoint = Checkpoint.open(Path(record["checkpoint"]["path"]))
    assert checkpoint.data_summary.alphabet == "".join(sorted({" ", *"".join(TRAINING_WORDS)}))
    assert np.isfinite([record["scores"][name]["value"] for name in ("hwd", "cer")]).all()
    assert any("The model never saw" in warning for warning in record["warnings"])
    assert ("reconstruction" in record["label"]) == (method == "csa-gan")


def test_constant_protocol_scores_four_scenarios(run_on_words):
    hwd_metrics = [metric.name for metric in SCENARIO_METRICS if metric.parent == "hwd"]
    record = run_on_words("--method=font", "--protocol=constant", "--metrics", "wer", *hwd_metrics)
    scenarios = {
        "iv-s": (TRAINING_WORDS, "train"),
        "oov-s": (TEST_ONLY_WORDS, "train"),
        "iv-u": (TRAINING_WORDS, "test"),
        "oov-u": (TEST_ONLY_WORDS, "test"),
    }
    assert record["scores"].keys() == {"wer", *hwd_metrics}
    assert record["plans"].keys() == {"test-set", *scenarios}
    for name, (words, split) in scenarios.items():
        tasks = Plan.open(Path(record["plans"][name]["path"])).tasks
        assert len(tasks) == 2 * 3
        assert {task.text for task in tasks} <= set(words)
        assert {task.writer[:-1] for task in tasks} == {split}
    assert any("is trained on the test texts" in warning for warning in record["warnings"])


def test_format_difference_is_reported_once_for_all_scenarios(run_on_words):
    flags = ("--protocol=constant", "--metrics=hwd,hwd_iv_s,hwd_oov_u")
    warnings = run_on_words(f"--method={__name__}:GrayFont", *flags)["warnings"]
    assert sum("backgrounds are darker" in warning for warning in warnings) == 1


def test_constant_protocol_trains_its_classifier_on_four_fifths_of_the_test_set(word_dataset):
    dataset, config = load_dataset(str(word_dataset), None, Assets()), PRESETS["paper"].evaluation
    splits = EvaluationSplits(dataset, PROTOCOLS["constant"], config, Assets(), seed=0)
    inputs = splits.build_metric_inputs("writer_acc", dataset.test)["writer_acc"]
    assert (len(inputs.train_set), len(inputs.validation_set)) == (14, 2)
    assert {*inputs.train_set, *inputs.validation_set} == set(dataset.test)


def test_real_control_trains_its_recogniser_on_the_training_set(run_on_words):
    record = run_on_words("--method=real", "--protocol=constant", "--metrics=wer")
    assert record["plans"]["training-set"]["items"] == 10


def test_constant_protocol_is_the_paper_default_for_words(run_cli, word_dataset):
    flags = ("--dataset", word_dataset, "--method=font", "--preset=paper", "--dry-run")
    metadata = run_cli("run", *flags)
    assert metadata["protocol"]["name"] == "constant"
    assert {metric.name for metric in SCENARIO_METRICS} <= set(metadata["metrics"])


def test_constant_protocol_is_rejected_for_lines(run_cli, tiny_dataset):
    flags = ("--dataset", tiny_dataset, "--method=font", "--protocol=constant", "--dry-run")
    assert "for single words" in run_cli("run", *flags, expect_error=True)


def test_scenario_metric_requires_the_constant_protocol(run_cli, word_dataset):
    error = run_cli("run", "--dataset", word_dataset, "--metrics=hwd_iv_s", expect_error=True)
    assert "--protocol constant" in error

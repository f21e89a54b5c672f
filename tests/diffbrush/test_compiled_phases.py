"""DiffBrush's phases under `torch.compile`: graph counts on real lines, and Inductor's results."""

import shutil
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pkgutil import resolve_name

import pytest

from bench.data.datasets import DATASETS
from bench.data.samples import ImageSet, load_samples
from bench.support.assets import Assets
from bench.training.config import TrainingConfig
from bench.training.job import TrainingJob
from bench.training.step_context import TrainerStepContext
from diffbrush.config import SMOKE
from diffbrush.core.compilation import RegionCompiler
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.diffbrush.test_training_step import CPU, assert_steps_close, record_step
from tests.step_checks import CountingCompiler, iterate_inputs

pytestmark = pytest.mark.slow


def get_phase(model, name):
    return next(phase for phase in model.build_phases() if phase.name == name)


@pytest.fixture(scope="module")
def iam_lines(reference_data_directory):
    load_index = resolve_name(f"bench.data.datasets.{DATASETS['iam'].loader}")
    entries = load_index(reference_data_directory / "data/iam", Assets()).entries
    return ImageSet(load_samples(entries[:: len(entries) // 200])[0])


def build_model_and_sampler(lines, span_aspect):
    config = replace(SMOKE, span_aspect=span_aspect)
    job = TrainingJob("diffbrush", "smoke", config, TrainingConfig(checkpoint_every=1), lines, 0)
    model = job.build_model(Assets(), CPU, fresh=False)
    return model, job.create_sample_cache(model, lines).create_sampler(CPU)


@pytest.mark.parametrize(
    ("phase_name", "span_aspect", "max_graph_count"),
    [
        ("aligner", None, 2),
        ("diffusion", None, 12),
        ("reader", None, 3),
        ("content", None, 14),
        ("diffusion", 12, 12),
    ],
)
def test_200_real_batches_compile_few_graphs(iam_lines, phase_name, span_aspect, max_graph_count):
    model, sampler = build_model_and_sampler(iam_lines, span_aspect)
    phase, inputs_by_bucket = get_phase(model, phase_name), defaultdict(list)
    for inputs in islice(iterate_inputs(phase, sampler), 200):
        generator_inputs = getattr(inputs, "generator", inputs)
        lines = getattr(generator_inputs, "lines", generator_inputs)
        inputs_by_bucket[lines.padded_length].append(inputs)
    assert set(inputs_by_bucket) == ({32, 64} if span_aspect else {64, 96})
    with closing(CountingCompiler()) as compiler:
        context = TrainerStepContext(0, CPU, compiler=compiler)
        for first, *_ in inputs_by_bucket.values():
            phase.train_step(first, context)
        graph_count = compiler.graph_count
        # A bucket's other batches differ in their texts, word counts, widths and step numbers.
        for _, *others in inputs_by_bucket.values():
            for step, inputs in enumerate(others[:4], start=1):
                phase.train_step(inputs, replace(context, step=step % phase.step_count))
        assert 1 <= compiler.graph_count == graph_count <= max_graph_count


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
@pytest.mark.parametrize("phase_name", ["diffusion", "content"])
def test_inductor_keeps_losses_and_gradients(phase_name):
    model = build_smoke_model("diffbrush")
    phase = get_phase(model, phase_name)
    batch = replace(make_smoke_batch(model, phase.shots), use_buckets=True)
    with closing(RegionCompiler(on_failure=lambda error: pytest.fail(repr(error)))) as compiler:
        assert_steps_close(record_step(phase, batch, compiler=compiler), record_step(phase, batch))

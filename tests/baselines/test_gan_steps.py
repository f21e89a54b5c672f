"""The GANs' training steps: host synchronisation, bucket padding and compilation."""

import copy
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from bench.methods import get_method
from bench.support.device import DeviceContext
from diffbrush.core.compilation import RegionCompiler
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.baselines.test_models import SLOT_GAN_KEYS, TS_GAN_KEYS, get_paper_settings
from tests.diffbrush.test_training_step import assert_steps_close, record_step
from tests.step_checks import (
    count_compilations,
    find_host_synchronizations,
    list_pooling_paddings,
    split_ctc_findings,
)

PAPER_SETTINGS = {
    "hwt": get_paper_settings("hwt", *SLOT_GAN_KEYS, "scramble", "glyphs_as_input"),
    "vatr": get_paper_settings("vatr", *SLOT_GAN_KEYS, "scramble", "glyphs_as_input"),
    "csa-gan": get_paper_settings("csa-gan", *SLOT_GAN_KEYS, "ctc_share"),
    "ts-gan": get_paper_settings("ts-gan", *TS_GAN_KEYS),
}


@pytest.mark.parametrize("use_paper_settings", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method_name", PAPER_SETTINGS)
def test_only_ctc_and_ts_gan_alignment_and_grouping_synchronize(method_name, use_paper_settings):
    overrides = PAPER_SETTINGS[method_name] if use_paper_settings else {}
    model = build_smoke_model(method_name, **overrides)
    for phase in model.build_phases():
        findings = find_host_synchronizations(phase, [make_smoke_batch(model, phase.shots)])
        uses_ctc, findings = split_ctc_findings(findings)
        assert uses_ctc == (method_name != "csa-gan" or not use_paper_settings)
        if (method_name, phase.name) == ("ts-gan", "adversarial"):
            # `one_hot` checks its range there too, but only on a CPU.
            expected_files = ("ts_gan/spacing.py", "ts_gan/style_extractor.py")
            findings = [f for f in findings if not any(name in f for name in expected_files)]
        assert findings == [], phase.name


@pytest.mark.parametrize("method_name", [*PAPER_SETTINGS, "higan", "higan-plus"])
def test_no_differentiated_average_pooling_has_padding(method_name):
    """On CUDA, torch 2.11 gives such a layer a wrong gradient if it is channels-last."""
    model = build_smoke_model(method_name)
    phase = model.build_phases()[-1]
    assert set(list_pooling_paddings(phase, [make_smoke_batch(model, phase.shots)])) == {0}


@pytest.mark.parametrize("method_name", ["hwt", "vatr"])
def test_bucket_padding_changes_no_loss_or_gradient(method_name):
    model = build_smoke_model(method_name)
    phase = model.build_phases()[-1]
    batch = make_smoke_batch(model, phase.shots)
    batch = replace(batch, texts=["ant", "a", "box kit"])
    padded = replace(batch, use_buckets=True)
    assert phase.prepare_batch(padded).generator_inputs.content.valid_mask.shape[1] > 7
    assert_steps_close(record_step(phase, padded), record_step(phase, batch))


def build_paper_like_model(method_name):
    """Also use `paper`'s discriminator, with its depth and spectral normalisation, but narrower."""
    critic = get_method(method_name).presets["paper"].critic
    critic = replace(critic, widths=(8,) * len(critic.widths), blocks=1)
    return build_smoke_model(method_name, critic=critic, **PAPER_SETTINGS[method_name])


def make_batches(model, phase, lengths):
    """Return one batch for each text length, whose lines' width is proportional to it."""
    batch = make_smoke_batch(model, phase.shots)
    return [
        replace(
            batch,
            texts=[(text * length)[:length] for text in batch.texts],
            use_buckets=True,
        )
        for length in lengths
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method_name", "graph_count"), [("hwt", 13), ("vatr", 13), ("csa-gan", 8)]
)
def test_graph_count_is_independent_of_the_line_width(method_name, graph_count):
    model = build_paper_like_model(method_name)
    phase = model.build_phases()[-1]
    batches = make_batches(model, phase, [7, 8, 9, 10, 12])
    assert count_compilations(phase, batches, len(batches) * phase.cycle_length) == graph_count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "backend", "tolerance"),
    [
        ("cpu", "aot_eager", 1e-5),
        # Inductor rounds differently. Even in eager mode, a relative change of 1e-7 in the weights
        # moves the generator's gradient by up to 0.7%.
        pytest.param("cuda", "inductor", 2e-2, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("method_name", ["vatr", "csa-gan"])
def test_compiled_steps_match_eager_ones(method_name, device, backend, tolerance):
    from torch._inductor import config

    models = [build_paper_like_model(method_name).to(device)]
    models.append(copy.deepcopy(models[0]))
    compiled_phase, eager_phase = (model.build_phases()[-1] for model in models)
    context = DeviceContext.create(device)
    compiler = RegionCompiler(backend=backend, on_failure=pytest.fail)
    with closing(compiler), context.allow_tf32(), config.patch(fallback_random=True):
        for batch in make_batches(models[0], eager_phase, [7, 12]):
            losses, gradients = record_step(compiled_phase, batch, context, compiler=compiler)
            expected_losses, expected_gradients = record_step(eager_phase, batch, context)
            torch.testing.assert_close(losses, expected_losses, rtol=1e-4, atol=1e-4)
            for actual, expected in zip(gradients, expected_gradients, strict=True):
                assert (actual - expected).norm() < tolerance * expected.norm()
    # The running statistics and spectral norm's singular vectors are updated equally often.
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=1e-4, atol=1e-4)

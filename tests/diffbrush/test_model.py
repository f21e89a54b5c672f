"""What each loss and phase of DiffBrush trains, and what its generated images depend on."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torchvision.models import resnet18

from bench.support.device import DeviceContext
from bench.training.step_context import TrainerStepContext, run_train_step
from diffbrush.conditioner import Conditioner
from diffbrush.config import PAPER, SMOKE
from diffbrush.core.contracts import Request
from diffbrush.core.diffusion import DiffusionConfig
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.training import DiffBrushObjective
from tests.diffbrush.helpers import build_diffbrush, find_updated_networks, make_batch
from tests.helpers import render_line

CONTEXT = TrainerStepContext(0, DeviceContext.create("cpu"))
PAPER_OVERRIDES = {"layout": False, "muon": False, "diffusion": DiffusionConfig()}
MODULES = {"Feat_Encoder", "vertical_head", "horizontal_head", "content_encoder"}
MODULES |= {"vertical_decoder", "horizontal_decoder", "input_blocks", "out"}


def get_step_counts(model):
    return {phase.name: phase.step_count for phase in model.build_phases()}


def to_arrays(images):
    return [np.asarray(image, int) for image in images]


@pytest.mark.parametrize("overrides", [{}, PAPER_OVERRIDES], ids=["small", "paper"])
def test_each_loss_backpropagates_to_the_expected_modules(overrides):
    model = build_diffbrush(condition_drop=0, **overrides)
    batch, objective = make_batch(model, 2), DiffBrushObjective(model, model.config, 1)
    targets, rendered = model.build_targets(batch), batch.encoded["guide"].float()
    losses, generated = objective.compute_losses(
        objective.prepare_inputs(batch), targets, CONTEXT, unroll_steps=2
    )
    losses |= model.critics.compute_losses(generated, rendered, targets.transcript, real=True)
    losses["ctc"] = model.critics.ctc.compute_loss(generated, targets.transcript)

    def find_modules_with_gradient(loss):
        model.zero_grad()
        loss.backward(retain_graph=True)
        return MODULES & {
            key.removeprefix("mix_net.").split(".")[0]
            for key, weight in model.generator.named_parameters()
            if weight.grad is not None and weight.grad.any()
        }

    expected = dict.fromkeys(("diffusion", "line", "word", "ctc"), MODULES)
    expected |= {axis: {"Feat_Encoder", f"{axis}_head"} for axis in ("vertical", "horizontal")}
    assert {name: find_modules_with_gradient(losses[name]) for name in expected} == expected


def test_each_phase_updates_only_its_networks():
    model = build_diffbrush(critics=replace(SMOKE.critics, ctc=True))
    networks = {"generator": model.generator, "aligner": model.aligner}
    networks |= dict(model.critics.named_children())
    batch = make_batch(model, 2)
    assert {
        phase.name: find_updated_networks(networks, partial(run_train_step, phase, batch, CONTEXT))
        for phase in model.build_phases()
    } == {
        "aligner": {"aligner"},
        "diffusion": {"generator"},
        "reader": {"reader"},
        "ctc_reader": {"ctc"},
        "content": {"generator", "line", "word"},
    }


def test_paper_schedule_is_750_epochs_then_50_with_discriminators():
    keys = ("steps", "aligner_share", "reader_share", "adversarial_share")
    model = build_diffbrush(batch_size=16, **{key: getattr(PAPER, key) for key in keys})
    assert get_step_counts(model) == {"diffusion": 750, "reader": 50, "content": 50}


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 100])
def test_phase_step_counts_sum_to_the_configured_total(steps):
    assert sum(get_step_counts(build_diffbrush(steps=steps)).values()) == steps


def test_generator_step_count_is_independent_of_discriminators():
    expected = get_step_counts(build_diffbrush())
    del expected["reader"]
    model = build_diffbrush(critics=replace(SMOKE.critics, line=False, word=False))
    assert get_step_counts(model) == expected


def test_base_ablation_has_no_style_heads_or_style_losses():
    model = build_diffbrush(style_heads=False)
    batch, objective = make_batch(model, 2), DiffBrushObjective(model, model.config, 1)
    losses, _ = objective.compute_losses(
        objective.prepare_inputs(batch), model.build_targets(batch), CONTEXT
    )
    assert losses.keys() == {"diffusion", "width", "gap"}
    removed = build_diffbrush().generator.state_dict().keys() - model.generator.state_dict().keys()
    assert {key.split(".")[1] for key in removed} == {
        f"{axis}_{module}"
        for axis in ("vertical", "horizontal")
        for module in ("head", "pro_mlp", "proxy")
    }


@pytest.mark.parametrize("layout", [True, False], ids=["layout", "no layout"])
def test_image_depends_on_its_request_but_not_on_its_batch(layout):
    model, request = build_diffbrush(layout=layout), Request("owl", [render_line("hay")], seed=1)
    variants = [
        replace(request, text="a far longer text"),
        replace(request, references=[render_line("a wider reference", seed=3)]),
        replace(request, seed=2),
    ]
    (unbatched,) = to_arrays(model.generate([request]))
    *others, batched = to_arrays(model.generate([*variants, request]))
    assert np.abs(batched - unbatched).max() <= 1
    assert all(np.abs(image[:, :64] - unbatched[:, :64]).max() > 1 for image in others)


def test_cross_attention_keys_are_computed_once_for_all_steps():
    model, batch_sizes = build_diffbrush(sampling_steps=3), []
    for name, layer in model.named_modules():
        if name.endswith("attn2.to_k"):
            layer.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    model.generate([Request("owl", [render_line()], seed=0)])
    assert batch_sizes == [2] * 4, "four layers, each with both guidance passes in one batch"


def test_style_interpolation_ends_at_both_references():
    model, other_reference = build_diffbrush(), render_line("jam box", seed=3)
    request = Request("owl", [render_line("hay")], seed=1)
    expected = to_arrays(model.generate([request, replace(request, references=[other_reference])]))
    first, middle, last = to_arrays(model.interpolate_styles(request, other_reference, [0, 0.5, 1]))
    assert np.abs([first - expected[0], last - expected[1]]).max() <= 1
    assert 0 < np.abs(middle - first).mean() < np.abs(last - first).mean()


def test_compressed_line_is_stretched_to_its_predicted_width():
    model = build_diffbrush()
    torch.nn.init.zeros_(model.generator.layout.advance.weight)
    torch.nn.init.zeros_(model.generator.layout.advance.bias)
    short, long = model.generate([Request("o" * length, [render_line()], 0) for length in (3, 20)])
    assert (short.width, long.width) == (model.width, 20 * 0.35 * 32)


def test_pretrained_backbone_initializes_both_cnns():
    config = ConditionerConfig(encoder_layers=1, decoder_layers=1, feed_forward=8)
    resnet, conditioner = resnet18(), Conditioner(config, writer_count=2)
    conditioner.load_pretrained_backbone(resnet.state_dict())
    style_cnn, glyph_cnn = conditioner.Feat_Encoder, conditioner.content_encoder
    assert torch.equal(style_cnn.layer3[1].conv2.weight, resnet.layer3[1].conv2.weight)
    assert torch.equal(glyph_cnn[7][0].conv1.weight, resnet.layer4[0].conv1.weight)

"""CONSTANT's base model, and the auxiliary losses of its Table 4."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from torch.nn import functional as F

from baselines.constant import lpips
from baselines.constant.losses import compute_cosine_loss, compute_patch_l2_loss
from baselines.constant.style_encoder import LinearStyleEncoder
from bench import cli
from bench.data.directories import read_image_set
from bench.methods import get_method
from bench.reporting.results import load_results
from bench.reporting.table_index import create_tables
from bench.support.assets import Assets
from bench.support.errors import InputError
from bench.training.step_context import TrainerStepContext, run_train_step
from diffbrush.core.autoencoders import PatchAutoencoder, VaeAutoencoder
from diffbrush.core.contracts import Request
from diffbrush.core.random import PerSampleGenerator
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.bench.training.jobs import CPU, create_job, run_job
from tests.diffbrush.helpers import DATA_SUMMARY
from tests.helpers import render_line

METHOD = get_method("constant")
VARIANTS = METHOD.ablation_studies["auxiliary-losses"].variants
ALEXNET_SHAPES = {
    0: (64, 3, 11, 11),
    3: (192, 64, 5, 5),
    6: (384, 192, 3, 3),
    8: (256, 384, 3, 3),
    10: (256, 256, 3, 3),
}


def make_lpips_weights():
    """Return random state dicts in the layouts of torchvision's AlexNet and LPIPS's alex.pth."""
    rng, alexnet, linear = np.random.RandomState(0), {"classifier.6.bias": np.zeros(1000)}, {}
    for index, (layer, shape) in enumerate(ALEXNET_SHAPES.items()):
        alexnet[f"features.{layer}.weight"] = rng.randn(*shape) * (2 / np.prod(shape[1:])) ** 0.5
        alexnet[f"features.{layer}.bias"] = 0.1 * rng.randn(shape[0])
        linear[f"lin{index}.model.1.weight"] = rng.rand(1, shape[0], 1, 1)
    return [{k: torch.tensor(v).float() for k, v in state.items()} for state in (alexnet, linear)]


def make_lpips_inputs():
    return torch.tensor(np.random.RandomState(1).rand(2, 3, 1, 32, 96)).float()


@pytest.fixture(scope="module")
def lpips_assets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lpips")
    paths = {name: directory / f"{name}.pth" for name in ("imagenet-alexnet", "lpips-alexnet")}
    for state, path in zip(make_lpips_weights(), paths.values(), strict=True):
        torch.save(state, path)
    return Assets(paths)


def test_cosine_loss_matches_scipy():
    generated, real = torch.randn(2, 3, 4, 8, 16)
    distances = [cosine(a.flatten(), b.flatten()) for a, b in zip(generated, real, strict=True)]
    assert compute_cosine_loss(generated, real).item() == pytest.approx(np.mean(distances))


def test_patch_l2_loss_matches_unfold_and_pairs_sampled_positions():
    def compute_loss(generated, real, max_patches):
        rng = PerSampleGenerator([1, 2], CPU.device)
        return compute_patch_l2_loss(generated, real, max_patches, rng).item()

    generated, real = torch.randn(2, 2, 4, 8, 32)
    errors = [F.unfold((generated - real) ** 2, size, stride=size // 2) for size in (2, 4, 8)]
    expected = np.mean([error.mean() for error in errors])
    assert compute_loss(generated, real, 1000) == pytest.approx(expected, rel=1e-5)
    assert compute_loss(real + 3, real, 5) == pytest.approx(9, rel=1e-5)


def test_lpips_matches_the_authors_package():
    # From lpips 0.1.4, `LPIPS(net="alex")(..., normalize=True)`, with these weights and inputs.
    expected = [0.9436300, 0.9934489, 0.9746698]
    distances = lpips.Lpips(*make_lpips_weights())(*make_lpips_inputs())
    assert distances.tolist() == pytest.approx(expected, rel=1e-5)


def build_tiny_vae():
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4}
    blocks["up_block_types"] = ["UpDecoderBlock2D"] * 4
    return VaeAutoencoder(AutoencoderKL(**blocks, block_out_channels=[8] * 4, norm_num_groups=2))


@pytest.mark.parametrize(
    "build_autoencoder", [PatchAutoencoder, pytest.param(build_tiny_vae, marks=pytest.mark.slow)]
)
def test_chunked_lpips_loss_matches_one_backward_pass(build_autoencoder, monkeypatch):
    monkeypatch.setattr(lpips, "_CHUNK_PIXELS", 2 * 32 * 96)
    autoencoder, network = build_autoencoder(), lpips.Lpips(*make_lpips_weights())
    generated, real = (autoencoder.encode(pixels)[0] for pixels in make_lpips_inputs())
    generated.requires_grad_()
    losses = (
        lpips.compute_lpips_loss(generated, real, autoencoder, network),
        network(autoencoder.decode(generated), autoencoder.decode(real)).mean(),
    )
    gradient, expected = (torch.autograd.grad(3 * loss, generated)[0] for loss in losses)
    torch.testing.assert_close(*losses)
    assert (gradient - expected).norm() < 1e-4 * expected.norm()


@torch.no_grad()
def test_base_style_encoder_averages_only_unpadded_tokens():
    encoder = LinearStyleEncoder(METHOD.presets["smoke"]).eval()
    style = encoder(torch.rand(2, 1, 32, 128), torch.tensor([64, 128]))
    assert style.valid_mask.sum(dim=1).tolist() == [2 * 4, 2 * 8]
    torch.testing.assert_close(style.pooled[0], style.tokens[0, style.valid_mask[0]].mean(dim=0))


def test_variants_start_equal_and_get_distinct_finite_gradients(lpips_assets):
    initial_weights, updates = [], []
    for variant in VARIANTS:
        torch.manual_seed(0)
        config = replace(METHOD.presets["smoke"], **variant.overrides)
        model = METHOD.build(config, DATA_SUMMARY, lpips_assets, CPU.device, fresh=True)
        initial_weights.append(torch.cat([p.detach().flatten() for p in model.parameters()]))
        phase, batch = model.build_phases()[-1], make_smoke_batch(model, 1)
        for step in range(2):  # The first prediction is exactly zero, where a cosine is undefined.
            losses = run_train_step(phase, batch, TrainerStepContext(step, CPU))
            assert config.auxiliary_loss in losses and "quantisation" not in losses
        updates.append(torch.cat([p.detach().flatten() for p in model.generator.parameters()]))
    assert len(torch.stack(initial_weights).unique(dim=0)) == 1
    assert torch.stack(updates).isfinite().all()
    assert len({update.numpy().tobytes() for update in updates}) == len(VARIANTS) == 5


def test_lpips_weights_are_needed_only_for_training(lpips_assets):
    swapped = Assets(
        dict(zip(lpips_assets.local, reversed(lpips_assets.local.values()), strict=True))
    )
    config = replace(METHOD.presets["smoke"], codebook=None, auxiliary_loss="lpips")
    model = METHOD.build(config, DATA_SUMMARY, swapped, CPU.device, fresh=False)
    assert model.generate([Request("ant", [render_line("kit owl", 1)], seed=0)])
    with pytest.raises(InputError, match="expected torchvision's AlexNet"):
        model.build_phases()


def test_base_model_image_is_independent_of_its_batch():
    model = build_smoke_model("constant", codebook=None)
    requests = [
        Request(text, [render_line(text, seed)], seed)
        for seed, text in enumerate(["ant", "kit owl"])
    ]
    alone, batched = (np.asarray(model.generate(r)[0], int) for r in (requests[:1], requests))
    assert np.abs(alone - batched).max() <= 1


def test_auxiliary_loss_is_in_the_training_key_unless_it_is_the_default(tiny_dataset, tmp_path):
    train_set = read_image_set(tiny_dataset / "train")
    job = create_job("constant", train_set, steps=2, codebook="none", auxiliary_loss="cosine")
    checkpoint = run_job(job, tmp_path).checkpoint
    assert type(checkpoint).open(checkpoint.path, None).config == job.model_config.disable_spans()
    assert not create_job("constant", train_set, steps=2, codebook="none").can_resume(tmp_path)
    assert "auxiliary_loss" not in METHOD.get_config_identity(METHOD.presets["paper"])


@pytest.mark.slow
def test_study_fills_table_4(tiny_dataset, lpips_assets, random_weight_files, tmp_path):
    local = {**lpips_assets.local, "inception": random_weight_files["inception"]}
    flags = [
        f"--dataset={tiny_dataset}",
        f"--results={tmp_path}",
        "--preset=smoke",
        "--metrics=fid",
    ]
    flags += ["--set=steps=4", "--set=scored_lines=8", "--device=cpu"]
    flags += [f"--local={name}={path}" for name, path in local.items()]
    assert cli.main(["ablate", "--study=auxiliary-losses", *flags]) == 0
    table = create_tables(load_results(tmp_path))["constant-table4"]
    published, measured = ([row.header.text for row in block.rows] for block in table.blocks)
    assert measured == [f"{name} (smoke)" for name in published]

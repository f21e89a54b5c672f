import numpy as np
import pytest
import torch

from bench.generation.inference_layers import optimize_for_inference
from diffbrush.core.autoencoders import VaeAutoencoder
from diffbrush.core.compilation import RegionCompiler
from diffbrush.core.contracts import Request
from diffbrush.core.encoders import ConditionerConfig
from diffbrush.core.image_ops import measure_ink_intensity
from diffbrush.latent.sampling_regions import SamplingRegions
from tests.diffbrush.helpers import build_diffbrush
from tests.helpers import render_line
from tests.step_checks import CountingCompiler

TEXTS = ["owl", "jam box cup", "ant", "box ant"]


def make_requests(texts):
    references = [render_line(seed=seed) for seed in range(2)]
    return [Request(text, [references[index % 2]], index) for index, text in enumerate(texts)]


def compute_max_difference(images, expected_images):
    pairs = zip(images, expected_images, strict=True)
    return max(np.abs(np.asarray(a, int) - np.asarray(b, int)).max() for a, b in pairs)


@pytest.mark.parametrize("stem_pool", [False, True])
@torch.no_grad()
def test_batched_references_match_unpadded_ones(stem_pool):
    conditioner = ConditionerConfig(16, 2, 16, resnet_channels=4, stem_pool=stem_pool)
    model = build_diffbrush(conditioner=conditioner).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # The bias makes the padding nonzero.
            layer.bias.normal_()
    widths = [1, 16, 17, 50, 97, model.width]
    references = [(torch.rand(1, 1, model.height, w), torch.tensor([w])) for w in widths]
    references.insert(0, references[3])
    expected = model.encode_styles(references, batched=False)
    actual = model.encode_styles(references, batched=True)
    assert torch.equal(actual.valid_mask, expected.valid_mask)
    for grid, expected_grid in zip(actual[:2], expected[:2], strict=True):
        torch.testing.assert_close(grid[actual.valid_mask], expected_grid[actual.valid_mask])


def test_each_distinct_reference_is_encoded_once():
    model, calls = build_diffbrush(), []
    model.generator.mix_net.Feat_Encoder.register_forward_hook(lambda *_: calls.append(1))
    model.generate(make_requests(TEXTS))
    assert len(calls) == 2


@pytest.mark.parametrize("solver", ["ddim", "dpm++"])
@torch.inference_mode()
def test_sampling_steps_do_not_synchronize(solver):
    """The meta device has no values, so reading one raises an exception."""
    model = build_diffbrush(solver=solver, sampling_steps=3)
    condition, _ = model.encode_requests(make_requests(TEXTS))
    context = model.generator.build_context(condition, model.generator.predict_layout(condition))
    context = type(context)(context.tokens.to("meta"), context.bias.to("meta"))
    noise = torch.empty(len(TEXTS), *model.latent_shape, device="meta")
    assert model.to("meta").sample_latents(noise, context).shape == noise.shape


@pytest.mark.parametrize(("solver", "guidance"), [("ddim", 2.0), ("dpm++", 0.0)])
def test_padded_batches_share_one_graph_per_region(solver, guidance):
    model = build_diffbrush(solver=solver, guidance=guidance, sampling_steps=3).eval()
    for module in model.get_optimizable_modules():
        optimize_for_inference(module, torch.float32)
    batches = make_requests(TEXTS), make_requests(TEXTS[:1]), make_requests(TEXTS[2:])
    expected = [model.generate(requests) for requests in batches]
    compiler = CountingCompiler()
    model.set_sampling_compiler(compiler, len(TEXTS))
    for requests, expected_images in zip(batches, expected, strict=True):
        assert compute_max_difference(model.generate(requests), expected_images) <= 1
    assert compiler.graph_count == 2


@pytest.mark.slow
@torch.inference_mode()
def test_vae_decoder_compiles_to_one_graph():
    from diffusers import AutoencoderKL

    blocks = ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2
    autoencoder = VaeAutoencoder(AutoencoderKL(3, 3, *blocks, (4, 4), norm_num_groups=2))
    latents, compiler = torch.randn(3, 4, 4, 6), CountingCompiler()
    expected = autoencoder.decode(latents)
    optimize_for_inference(autoencoder.networks[0], torch.float32)
    actual = SamplingRegions(compiler, 4).decode_latents(autoencoder, latents)
    torch.testing.assert_close(actual, expected)
    assert compiler.graph_count == 1


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_inductor_matches_eager_sampling(device):
    model, requests = build_diffbrush(sampling_steps=4).to(device), make_requests(TEXTS[:3])
    expected, errors = model.generate(requests), []
    compiler = RegionCompiler(cuda_graphs=device == "cuda", on_failure=errors.append)
    model.set_sampling_compiler(compiler, len(TEXTS))
    for _ in range(3):  # A CUDA graph is warmed up, recorded and then replayed.
        assert compute_max_difference(model.generate(requests), expected) <= 2
    compiler.close()
    assert errors == []


@pytest.mark.parametrize("guidance", [0, 6])
def test_generated_ink_intensity_matches_the_reference(guidance):
    model = build_diffbrush(match_intensity=True, guidance=guidance)
    model.generator.out[2].weight.data *= 4
    references = [render_line().point(lambda v, s=s: 255 - (255 - v) * s) for s in (0.25, 0.5)]
    images = model.generate([Request("jam box", [reference], 0) for reference in references])

    def measure_intensities(images):
        return measure_ink_intensity(model.pad_references(images)[0]).flatten().tolist()

    assert measure_intensities(images) == pytest.approx(measure_intensities(references), abs=0.01)

import pytest
import torch

from bench.generation.inference_layers import (
    InferenceDotProduct,
    StripedWinogradConv2d,
    optimize_for_inference,
)
from tests.helpers import compute_relative_error


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_inference_layers_match_torch(dtype, tolerance):
    nn = torch.nn
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, dilation=2),
        nn.Sequential(nn.Conv2d(8, 8, 3, stride=2, padding=1), nn.Conv2d(8, 4, 1)),
        nn.Linear(7, 5, bias=False),
    )
    inputs = torch.randn(2, 3, 10, 16)
    expected = network(inputs).detach()
    optimize_for_inference(network, dtype)
    assert len(list(network.parameters())) == 2, "only the dilated layer keeps its parameters"
    with torch.no_grad():
        assert compute_relative_error(network(inputs).float(), expected.numpy()) < tolerance


@pytest.mark.parametrize("width", [1, 128, 129, 252, 253, 300])
@torch.no_grad()
def test_striped_winograd_convolution_matches_torch(width):
    layer, inputs = torch.nn.Conv2d(5, 3, 3, padding=1), torch.randn(2, 5, 6, width)
    actual = StripedWinogradConv2d(layer.weight, layer.bias)(inputs)
    assert compute_relative_error(actual, layer(inputs).numpy()) < 1e-5


@torch.no_grad()
def test_fused_upsampling_matches_diffusers():
    from diffusers.models.upsampling import Upsample2D

    network = torch.nn.Sequential(Upsample2D(5, use_conv=True, out_channels=3))
    inputs = torch.randn(2, 5, 3, 7)
    expected = network(inputs)
    optimize_for_inference(network, torch.float32)
    assert not network[0].interpolate
    torch.testing.assert_close(network(inputs), expected)


def test_inference_attention_matches_torch():
    inputs = torch.randn(3, 2, 4, 300, 8).unbind()
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(InferenceDotProduct()(*inputs, None), expected)

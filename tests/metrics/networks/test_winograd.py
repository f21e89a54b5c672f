import pytest
import torch
from torch.nn import functional as F

from metrics.networks.winograd import WinogradConv2d
from tests.helpers import compute_relative_error


@pytest.mark.parametrize(("tile_height", "relu"), [(2, True), (4, True), (4, False)])
@pytest.mark.parametrize("size", [(1, 1), (2, 6), (4, 8), (7, 13), (16, 120), (16, 300)])
def test_winograd_matches_direct_convolution_in_float64(tile_height, relu, size):
    images, weight, bias = torch.rand(5, 24, *size), torch.randn(40, 24, 3, 3), torch.randn(40)
    expected = F.conv2d(images.double(), weight.double(), bias.double(), padding=1)
    expected = expected.relu() if relu else expected
    actual = WinogradConv2d(weight, bias, tile_height, relu=relu)(images)
    assert actual.shape == expected.shape
    assert compute_relative_error(actual.numpy(), expected.numpy()) < 1e-5


def test_other_kernel_sizes_are_rejected():
    with pytest.raises(RuntimeError, match="expected 3x3"):
        WinogradConv2d(torch.randn(4, 4, 1, 9), torch.randn(4), 4)

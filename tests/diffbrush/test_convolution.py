import pytest
import torch
from torch.nn import functional as F

from baselines.gan.layers import LayoutAwareConv2d
from diffbrush.core import convolution
from diffbrush.core.convolution import AutoConv2d
from diffbrush.core.winograd import WinogradConvolution
from tests.step_checks import OperatorCounter


@pytest.fixture(autouse=True)
def assume_avx2(monkeypatch):
    monkeypatch.setattr(convolution, "IS_AVX2", True)


def assert_matches_float64_convolution(outputs, tensors, **options):
    """Compare `outputs`, and its gradients for `tensors`: the features, weight and any bias."""
    expected = F.conv2d(*(tensor.double() for tensor in tensors), **options)
    gradient = torch.randn_like(expected)
    actual_values, expected_values = (
        [result, *torch.autograd.grad(result, tensors, gradient.to(result.dtype))]
        for result in (outputs, expected)
    )
    for actual_value, expected_value in zip(actual_values, expected_values, strict=True):
        assert actual_value.shape == expected_value.shape
        assert (actual_value - expected_value).norm() < 1e-5 * expected_value.norm()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(1, 1), (2, 7), (4, 4), (5, 18), (8, 12)])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_winograd_matches_direct_convolution_at_any_size(batch_size, size, memory_format):
    features, weight = (
        torch.randn(shape).to(memory_format=memory_format).requires_grad_()
        for shape in [(batch_size, 5, *size), (7, 5, 3, 3)]
    )
    tensors = features, weight, torch.randn(7, requires_grad=True)
    assert_matches_float64_convolution(WinogradConvolution.apply(*tensors), tensors, padding=1)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("kernel_size", "stride", "dilation", "is_replaced"),
    [(1, 1, 1, True), (1, 2, 1, True), (3, 1, 1, True), (3, 2, 1, False), (3, 1, 2, False)],
)
def test_layer_matches_direct_convolution(kernel_size, stride, dilation, is_replaced, bias):
    layer = AutoConv2d(32, 48, kernel_size, stride, dilation=dilation, bias=bias)
    features = torch.randn(2, 32, 7, 41).to(memory_format=torch.channels_last).requires_grad_()
    with OperatorCounter() as counter:
        outputs = layer(features)
    assert ("convolution" not in counter.counts) == is_replaced
    assert outputs.is_contiguous(memory_format=torch.channels_last)
    options = {"stride": stride, "dilation": dilation, "padding": layer.padding}
    assert_matches_float64_convolution(outputs, [features, *layer.parameters()], **options)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("padding", [0, 1, (0, 1)])
def test_gan_layer_matches_direct_convolution(padding, is_frozen):
    layer = LayoutAwareConv2d(32, 48, 3, padding=padding).requires_grad_(not is_frozen)
    features = torch.randn(3, 32, 7, 41).to(memory_format=torch.channels_last).requires_grad_()
    with OperatorCounter() as counter:
        outputs = layer(features)
    assert ("convolution" not in counter.counts) == (padding == 1)
    if is_frozen:
        frozen = {"weight": layer.weight.double(), "bias": layer.bias.double()}
        assert_matches_float64_convolution(outputs, [features], padding=padding, **frozen)
    else:
        tensors = [features, *layer.parameters()]
        assert_matches_float64_convolution(outputs, tensors, padding=padding)


def test_gan_layer_keeps_reflection_padding():
    layer = LayoutAwareConv2d(32, 32, 3, padding=1, padding_mode="reflect")
    features = torch.randn(2, 32, 8, 40).to(memory_format=torch.channels_last)
    expected = F.conv2d(F.pad(features, (1,) * 4, "reflect"), layer.weight, layer.bias)
    torch.testing.assert_close(layer(features), expected)


@pytest.mark.parametrize("kernel_size", [1, 3])
@pytest.mark.parametrize("create_mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_inference_and_bf16_use_the_direct_convolution(create_mode, kernel_size):
    layer = AutoConv2d(32, 32, kernel_size)
    features = torch.randn(2, 32, 8, 32).to(memory_format=torch.channels_last)
    with create_mode():
        expected = F.conv2d(features, layer.weight, layer.bias, padding=kernel_size // 2)
        assert torch.equal(layer(features), expected)

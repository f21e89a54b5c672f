import numpy as np
import torch
from scipy.interpolate import RBFInterpolator

from metrics.networks.attention_htr import AttentionHTR, Rectifier, compute_spline_weights


def test_spline_matches_scipy():
    anchors, displaced, points = torch.rand(3, 20, 2, dtype=torch.float64)
    expected = RBFInterpolator(anchors, displaced, kernel="thin_plate_spline")(points)
    assert np.allclose(compute_spline_weights(anchors, points) @ displaced, expected)


def test_untrained_rectifier_is_identity():
    images = torch.rand(2, 1, 32, 100)
    torch.testing.assert_close(Rectifier(16, 32, 100)(images), images, atol=1e-3, rtol=0)


def test_greedy_decoding_equals_teacher_forcing_on_its_predictions():
    network = AttentionHTR(16, (1, 1, 1, 1), 8, symbol_count=6).eval()
    images = torch.rand(2, 1, 32, 100)
    assert network.resnet(images).shape == (2, 16, 1, 26)
    logits = network(images, 5)
    torch.testing.assert_close(network(images, 5, targets=logits.argmax(dim=2)), logits)
    assert not torch.allclose(network(images, 5, targets=5 - logits.argmax(dim=2)), logits)

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

from metrics.preprocessing.reference_transforms import (
    compute_left_columns_ink_fraction,
    compute_left_square_ink_fraction,
    crop_left_columns,
    resize_to_square,
)

shapes = st.tuples(st.integers(1, 200), st.integers(1, 200), st.sampled_from([(), (3,)]))


def sample_pixels(height, width, channels):
    return np.random.default_rng(0).integers(256, size=(height, width, *channels), dtype=np.uint8)


@given(shapes)
def test_crop_left_columns_matches_opencv(shape):
    image = Image.fromarray(sample_pixels(*shape))
    bgr = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR).astype(np.float32)
    expected = cv2.resize(bgr[:, :64], (64, 64), interpolation=cv2.INTER_AREA)
    actual = np.atleast_3d(crop_left_columns(image, None))
    np.testing.assert_allclose(np.broadcast_to(actual, expected.shape), expected, atol=2e-3)


@given(shapes)
def test_resize_to_square_matches_torch(shape):
    pixels = sample_pixels(*shape)
    batch = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None].double()
    expected = F.interpolate(batch, (299, 299), mode="bilinear")[0].permute(1, 2, 0)
    actual = resize_to_square(Image.fromarray(pixels), None)
    np.testing.assert_allclose(np.atleast_3d(actual), expected, atol=1e-4)


def test_ink_fraction_of_left_crops_is_their_relative_width():
    image = Image.new("L", (1000, 100), 255)
    image.paste(0, (0, 40, 1000, 60))
    assert compute_left_square_ink_fraction(image, None) == pytest.approx(0.1)
    assert compute_left_columns_ink_fraction(image, None) == pytest.approx(0.064)

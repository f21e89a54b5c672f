import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from metrics.preprocessing.morphology import compute_quantile, dilate, erode

shapes = array_shapes(min_dims=2, max_dims=2, max_side=12)


@settings(max_examples=200)
@given(
    arrays(st.sampled_from([np.uint8, np.bool_, np.int16]), shapes, fill=st.nothing()),
    st.integers(0, 14),
    st.sampled_from([(0,), (1,), (0, 1)]),
)
def test_dilate_and_erode_match_scipy(values, radius, axes):
    for view in (values, values.T, values[::2, ::-1]):
        options = {"size": 2 * radius + 1, "mode": "nearest", "axes": axes}
        assert np.array_equal(dilate(view, radius, axes), ndimage.maximum_filter(view, **options))
        assert np.array_equal(erode(view, radius, axes), ndimage.minimum_filter(view, **options))


@given(arrays(np.uint8, shapes, fill=st.nothing()))
def test_compute_quantile_matches_numpy(levels):
    for fraction in (0, 0.25, 0.5, 0.84, 1):
        expected = np.quantile(levels, fraction, method="inverted_cdf")
        assert compute_quantile(levels, fraction) == expected

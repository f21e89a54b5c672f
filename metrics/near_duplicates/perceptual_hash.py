"""A 256-bit perceptual hash of handwriting, and a near-duplicate search over such hashes."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn

HASH_DTYPE = np.dtype([("log_aspect", "<f2"), ("bits", "u1", 32)])

_MAX_LOG_ASPECT_DIFFERENCE = 0.1
_MIN_DETAIL_FRACTION = 0.02
_UNMATCHABLE_HASH = np.array((np.nan, 0), HASH_DTYPE).tobytes()
_GRID_SIZE = (96, 48)
_COEFFICIENTS = np.s_[2:18, 4:20]
_WINDOW_RADII = (2.0, 2.5)  # horizontal and vertical, in standard deviations
_QUERY_BLOCK_SIZE = 256


def compute_perceptual_hash(ink: Image.Image) -> bytes:
    """Return one `HASH_DTYPE` record for `ink`, which is grayscale on a white background.

    The bits are the signs of low-frequency DCT coefficients. The window comes from the ink's
    moments, because JPEG artifacts can move a bounding box by many pixels. A blank image or a
    single dot, dash or comma gets a hash that matches nothing: such marks coincide by chance.
    """
    darkness = 1 - np.asarray(ink, np.float32) / 255
    weights = darkness**2  # Squaring suppresses background noise.
    if not weights.any():
        return _UNMATCHABLE_HASH
    (x, x_std), (y, y_std) = (_compute_moments(weights.sum(axis=axis)) for axis in (0, 1))
    x_radius, y_radius = _WINDOW_RADII[0] * x_std, _WINDOW_RADII[1] * y_std
    window = np.array([x - x_radius, y - y_radius, x + x_radius, y + y_radius])
    # `crop` pads with zeros but takes integers; `resize` takes floats but does not pad.
    left, top = np.floor(window[:2]).astype(int).tolist()
    right, bottom = np.ceil(window[2:]).astype(int).tolist()
    padded = Image.fromarray(darkness).crop((left, top, right, bottom))
    box = tuple((window - [left, top, left, top]).tolist())
    grid = np.asarray(padded.resize(_GRID_SIZE, Image.Resampling.BILINEAR, box))
    spectrum = dctn(grid, norm="ortho")
    coefficients = spectrum[_COEFFICIENTS]
    if (coefficients**2).sum() < _MIN_DETAIL_FRACTION * (spectrum**2).sum():
        return _UNMATCHABLE_HASH
    bits = np.packbits(coefficients > 0)
    return np.array((np.log(x_std / y_std), bits), HASH_DTYPE).tobytes()


def _compute_moments(profile: NDArray[np.float32]) -> tuple[float, float]:
    """Return the mean and the standard deviation of a projection profile, in pixels."""
    positions = np.arange(len(profile)) + 0.5
    mean = np.average(positions, weights=profile)
    variance = np.average((positions - mean) ** 2, weights=profile) + 1 / 12  # within a pixel
    return float(mean), float(np.sqrt(variance))


def find_near_duplicates(query_hashes: bytes, reference_hashes: bytes) -> NDArray[np.bool_]:
    """Return whether each query hash matches a reference hash. Both are concatenated records."""
    aspects = np.exp(np.frombuffer(query_hashes, HASH_DTYPE)["log_aspect"].astype(np.float32))
    # Two writers' short words can be much closer than their lines, so the threshold is lower.
    max_distances = np.clip(4 * aspects, 20, 48)
    return compute_min_distances(query_hashes, reference_hashes) <= max_distances


def compute_min_distances(query_hashes: bytes, reference_hashes: bytes) -> NDArray[np.float32]:
    """Return each query's Hamming distance to its nearest reference of similar aspect, or inf."""
    queries, references = (np.frombuffer(h, HASH_DTYPE) for h in (query_hashes, reference_hashes))
    references = references[np.isfinite(references["log_aspect"])]
    references = references[np.argsort(references["log_aspect"])]
    query_aspects, aspects = (h["log_aspect"].astype(np.float32) for h in (queries, references))
    starts = np.searchsorted(aspects, query_aspects - _MAX_LOG_ASPECT_DIFFERENCE, "left")
    ends = np.searchsorted(aspects, query_aspects + _MAX_LOG_ASPECT_DIFFERENCE, "right")
    order, distances = np.argsort(query_aspects), np.empty(len(queries), np.float32)
    for first in range(0, len(order), _QUERY_BLOCK_SIZE):
        block = order[first : first + _QUERY_BLOCK_SIZE]
        start, end = starts[block[0]], ends[block[-1]]
        signs = _unpack_signs(queries["bits"][block])
        products = signs @ _unpack_signs(references["bits"][start:end]).T
        for index, row in zip(block, products, strict=True):
            best = row[starts[index] - start : ends[index] - start].max(initial=-np.inf)
            distances[index] = (signs.shape[1] - best) / 2
    return distances


def _unpack_signs(packed_bits: NDArray[np.uint8]) -> NDArray[np.float32]:
    return (np.unpackbits(packed_bits, axis=1).view(np.int8) * 2 - 1).astype(np.float32)

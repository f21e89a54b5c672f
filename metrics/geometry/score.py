"""Relative living times, which the score compares. A draw is one random sample of landmarks."""

from bisect import bisect_left

import numpy as np

from metrics.features import Array
from metrics.geometry.witness_complex import compute_persistence_intervals

_LANDMARK_BITS = 6
LANDMARK_COUNT = 1 << _LANDMARK_BITS
MAX_HOLE_COUNT = 100

# A product of centered pixels is at most 2**14, and float32 holds every integer up to 2**24.
_EXACT_PIXEL_COUNT = 1024
_ROW_BLOCK_SIZE = 512


def get_default_gamma(point_count: int) -> float:
    return point_count / 5000 / 128


def sample_landmarks(point_count: int, draw_count: int, rng: np.random.Generator) -> Array:
    """Return (draws, 64) point indices, sampled with replacement as in the authors' code."""
    return rng.integers(point_count, size=(draw_count, LANDMARK_COUNT))


def compute_squared_distances(tiles: Array) -> Array:
    """Return the exact (N, N) integer squared distances between uint8 tiles."""
    if tiles.dtype != np.uint8:
        raise TypeError(f"tiles has dtype {tiles.dtype}; expected uint8")
    flat = tiles.reshape(len(tiles), -1)
    chunks = [
        np.subtract(flat[:, start : start + _EXACT_PIXEL_COUNT], 128, dtype=np.float32)
        for start in range(0, flat.shape[1], _EXACT_PIXEL_COUNT)
    ]
    dtype = np.int32 if flat.shape[1] * 255**2 < 2**31 else np.int64
    squared_norms = np.array([np.einsum("ij,ij->i", x, x) for x in chunks]).sum(0, dtype)
    distances = np.empty((len(flat), len(flat)), dtype)
    for start in range(0, len(flat), _ROW_BLOCK_SIZE):
        rows = slice(start, start + _ROW_BLOCK_SIZE)
        block = squared_norms[start:, None] + squared_norms[rows]
        for chunk in chunks:
            block -= 2 * (chunk[start:] @ chunk[rows].T).astype(dtype)
        distances[start:, rows], distances[rows, start:] = block, block.T
    return distances


def compute_living_times(squared_distances: Array, gamma: float) -> Array:
    """Return (draws, 100): the fraction of the filtration with 0, 1, 2... holes (Eqs. 2 and 3).

    `squared_distances` holds integers, and has shape (draws, at most 64 landmarks, points).
    """
    landmark_count, maxima = squared_distances.shape[1], squared_distances.max(axis=(1, 2))
    limits = gamma * np.sqrt(maxima)
    # With the landmark index in each key's low bits, `sort` replaces the far slower `argsort`.
    dtype = np.uint32 if int(maxima.max()) * LANDMARK_COUNT < 2**32 else np.uint64
    keys: Array = squared_distances.transpose(0, 2, 1).astype(dtype, order="C")
    keys <<= _LANDMARK_BITS
    keys |= np.arange(landmark_count, dtype=dtype)
    keys.sort()
    ranks = keys.transpose(2, 0, 1)

    max_squares = np.square(np.sqrt(ranks[2] >> _LANDMARK_BITS) + limits[:, None])
    max_keys = (max_squares + 2) * LANDMARK_COUNT  # Rounded up: extra ranks have no effect.
    ranks = ranks[: bisect_left(ranks, True, key=lambda rank: (rank > max_keys).all())].copy()
    order = (ranks & (LANDMARK_COUNT - 1)).astype(np.int32)
    distances = np.sqrt(ranks >> _LANDMARK_BITS)
    return _compute_sorted_living_times(order, distances, limits, landmark_count)


def _compute_sorted_living_times(
    order: Array, distances: Array, limits: Array, landmark_count: int
) -> Array:
    if not limits.any():  # All points are equal, and each would witness every triangle.
        return np.eye(MAX_HOLE_COUNT)[[0] * len(limits)]
    intervals = compute_persistence_intervals(order, distances, limits, landmark_count)
    return np.array(list(map(_compute_hole_count_fractions, intervals, limits)))


def _compute_hole_count_fractions(intervals: Array, limit: float) -> Array:
    if limit == 0:
        return np.eye(MAX_HOLE_COUNT)[0]
    events = np.minimum(np.concatenate([(0, limit), *intervals.T]), limit)
    # A stable sort puts a birth before a death at the same value, so no count is negative.
    order = events.argsort(kind="stable")
    hole_counts = np.repeat([0, 1, -1], [2, len(intervals), len(intervals)])[order[:-1]].cumsum()
    return np.bincount(hole_counts, np.diff(events[order]), MAX_HOLE_COUNT)[:MAX_HOLE_COUNT] / limit

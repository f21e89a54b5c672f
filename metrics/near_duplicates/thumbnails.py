"""Near-duplicate detection by the correlation of thumbnails."""

import numpy as np
from PIL import Image

from metrics.features import Array

_WIDTH, _HEIGHT = 64, 8
_BLOCK_SIZE = 512


def make_thumbnail(ink: Image.Image) -> bytes:
    """Return the 64x8 pixels of `ink`, a grayscale image without margins."""
    return ink.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR).tobytes()


def is_near_duplicate(correlation: float, aspect_ratio: float) -> bool:
    # Marks and short words can correlate by chance, so their threshold is higher.
    return correlation >= (0.95 if aspect_ratio > 2 else 0.99)


def compute_max_correlations(thumbnails: list[bytes], references: list[bytes]) -> Array:
    """Return each thumbnail's highest correlation with any of `references`."""
    queries, keys = _to_unit_vectors(thumbnails), _to_unit_vectors(references)
    blocks = np.split(queries, range(_BLOCK_SIZE, len(queries), _BLOCK_SIZE))
    return np.concatenate([(block @ keys.T).max(axis=1, initial=0) for block in blocks])


def compute_paired_correlations(thumbnails: list[bytes], references: list[bytes]) -> Array:
    """Return each thumbnail's correlation with the reference at the same index."""
    return (_to_unit_vectors(thumbnails) * _to_unit_vectors(references)).sum(axis=1)


def _to_unit_vectors(thumbnails: list[bytes]) -> Array:
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _HEIGHT, _WIDTH)
    # Center each pixel row: every line is dark in the middle and light at the top and bottom.
    centered = pixels - pixels.mean(axis=2, keepdims=True, dtype=np.float32)
    vectors = centered.reshape(-1, _WIDTH * _HEIGHT)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1)

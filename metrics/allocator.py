"""Tuning the C library's memory allocator for loops over large temporary arrays."""

import numpy as np


def raise_malloc_threshold() -> None:
    """Avoid repeated page faults: glibc retains up to twice the largest block freed so far."""
    np.empty(30 << 20, np.uint8)

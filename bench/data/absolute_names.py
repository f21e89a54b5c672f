"""Absolute paths that keep their symlinks."""

import os
from pathlib import Path


def get_absolute_name(path: Path) -> str:
    """Return `path` without `..`, but with its symlinks, whose names may be labels."""
    return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100

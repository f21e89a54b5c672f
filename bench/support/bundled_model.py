"""The trained model that is installed with the package."""

from pathlib import Path

BUNDLED_NAME = "bundled:diffbrush"
"""Accepted wherever a checkpoint's path is."""
BUNDLED_METHOD = "diffbrush"
BUNDLED_CHECKPOINT = Path(__file__).parents[1] / "bundled" / "diffbrush-medium.safetensors"
BUNDLED_NOTICE = (
    "Using the bundled DiffBrush, trained on Copiste d'un jour (BAnQ; CC BY 4.0, with consent to "
    f"non-commercial use). Do not use it to forge. See {BUNDLED_CHECKPOINT.with_name('README.md')}"
)


def resolve_checkpoint_path(path: Path) -> Path:
    """Return the bundled checkpoint's file if `path` is `BUNDLED_NAME`, and otherwise `path`."""
    return BUNDLED_CHECKPOINT if str(path) == BUNDLED_NAME else path

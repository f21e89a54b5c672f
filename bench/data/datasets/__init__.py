"""The registry of named datasets. To add one, write a loader module and list it in `DATASETS`.

A loader is a function `(root: Path | None, assets: Assets) -> DatasetIndex`, where `root` is the
value of `--data-root`. Loaders are imported on use, so that `--help` can list the names quickly.
"""

from dataclasses import dataclass
from typing import Literal

CUSTOM_DATASET_NAME = "custom"
"""The name that records give a dataset that is loaded from a directory or a manifest."""

_HEX = "[0-9a-f]"


@dataclass(frozen=True)
class DatasetSpec:
    loader: str
    """`module:function`, where the module is in this package."""
    title: str
    """The name in records and tables. If it is empty, the loader sets `DatasetIndex.title`."""
    unit: Literal["lines", "words"]
    corpus: str | None
    """The registry name of the published corpus whose writer IDs the dataset uses.

    None means that the loader reads any user's data, which is then also checked for page images.
    """
    requires_root: bool = True
    """False if the loader can download or generate the data without `--data-root`."""
    cache_pattern: str | None = None
    """A glob for the directories that the loader creates under `datasets/` in the cache."""


DATASETS = {
    "demo": DatasetSpec(
        "demo:build_line_index",
        "Demo",
        "lines",
        corpus="demo",
        requires_root=False,
        cache_pattern="demo-v[0-9]",
    ),
    "iam": DatasetSpec("iam:build_line_index", "IAM", "lines", corpus="iam"),
    "cvl": DatasetSpec(
        "cvl:build_line_index",
        "CVL",
        "lines",
        corpus="cvl",
        requires_root=False,
        cache_pattern=f"cvl-{_HEX * 12}",
    ),
    "copiste": DatasetSpec(
        "copiste:build_line_index",
        "Copiste",
        "lines",
        corpus="copiste",
        requires_root=False,
        cache_pattern=f"copiste-{_HEX * 12}",
    ),
    "dhsd": DatasetSpec("dhsd:build_line_index", "DHSD", "lines", corpus="dhsd"),
    "demo-words": DatasetSpec(
        "demo:build_word_index",
        "Demo words",
        "words",
        corpus="demo",
        requires_root=False,
        cache_pattern="demo-words-v[0-9]",
    ),
    "iam-words": DatasetSpec("iam:build_word_index", "IAM words", "words", corpus="iam"),
    "cvl-words": DatasetSpec(
        "cvl:build_word_index",
        "CVL words",
        "words",
        corpus="cvl",
        requires_root=False,
        cache_pattern=f"cvl-{_HEX * 12}",
    ),
    "dhsd-words": DatasetSpec("dhsd:build_word_index", "DHSD words", "words", corpus="dhsd"),
    "iiit": DatasetSpec("iiit:build_index", "IIIT-English-Word", "words", corpus="iiit"),
    "imgur5k": DatasetSpec(
        "imgur5k:build_index",
        "IMGUR5K",
        "words",
        corpus="imgur5k",
        cache_pattern=f"imgur5k/{_HEX * 16}",
    ),
    "casia": DatasetSpec(
        "casia:build_index", "CASIA", "words", corpus="casia", cache_pattern=f"casia/{_HEX * 16}"
    ),
    "prepared": DatasetSpec("prepared:build_index", "", "words", corpus=None),
    "vihtgen": DatasetSpec("prepared:build_index", "ViHTGen", "words", corpus="vihtgen"),
}

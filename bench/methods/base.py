"""The interfaces that a trainable method implements: `Method` and the `Model` that it builds."""

from __future__ import annotations

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from diffbrush.core.config import to_stored_dict
from diffbrush.core.contracts import DataSummary

if TYPE_CHECKING:
    from pathlib import Path

    import torch
    from PIL.Image import Image

    from bench.support.assets import Assets
    from diffbrush.core.contracts import Phase, Request

IAM_LINES_SUMMARY = DataSummary(
    alphabet="".join(sorted(" !\"#&'()*+,-./:;?" + string.digits + string.ascii_letters)),
    writers=496,
    lines=10_428,
    aspect=16.0,
    characters=93,
)
"""The summary assumed for released weights, which do not describe their training set."""


class Trainable(Protocol):
    """What `Trainer` requires. An `nn.Module` only has to add `build_phases`."""

    def build_phases(self) -> Sequence[Phase]:
        """Return the training phases in order, with new optimizers."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: Mapping[str, Any], /) -> Any: ...


class Model(Trainable, Protocol):
    """A generator, with the auxiliary networks that train it."""

    height: int
    """The height of its training images and style references, in pixels."""

    @property
    def generator(self) -> torch.nn.Module:
        """The networks needed for generation. A checkpoint stores only these."""

    def encode(self, images: Sequence[Image], texts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Return the tensors to cache as `Batch.encoded`, each with one row per sample."""

    def get_optimizable_modules(self) -> Sequence[torch.nn.Module]:
        """Return the modules whose layers may be replaced with faster, inference-only ones."""

    def generate(self, requests: Sequence[Request]) -> list[Image]:
        """Return one grayscale image per request."""


@dataclass(frozen=True)
class AblationVariant:
    name: str
    overrides: Mapping[str, Any]
    """Changes to the method's config, with keys as for `--set`."""
    baseline: str | None = None
    """The name of the variant to compare with."""


@dataclass(frozen=True)
class AblationStudy:
    metrics: Sequence[str]
    variants: Sequence[AblationVariant]


class Method:
    """Adapts a model to the benchmark. A subclass must define `title`, `presets` and `build`."""

    title: str
    """The row label in tables."""
    caveat: str | None = None
    """A warning for every use of a checkpoint, for a method that adapts the one in its paper."""
    presets: Mapping[str, Any]
    """Model configs: "smoke", "small" and "paper", and optionally "medium" and "released"."""
    version: object = None
    """Cache keys cover a plug-in's source code. Change this value when its other inputs change."""
    sampling_keys: Sequence[str] = ()
    """Config keys that only generation reads, and that may therefore change after training."""
    pretrained_keys: Sequence[str] = ()
    """Config keys that locate pretrained weights. They may also change after training."""
    encoding_keys: Sequence[str] = ("height", "trim_lines")
    """Config keys that affect the output of `Model.encode`."""
    unused_keys_by_phase: Mapping[str, Sequence[str]] = MappingProxyType({})
    """For each phase, the config keys that neither it nor an earlier phase reads.

    Ablation variants that differ only in those keys train these phases once.
    """
    ablation_studies: Mapping[str, AblationStudy] = MappingProxyType({})
    draws_glyphs = True
    """True if the generator's content input is each character's Unifont glyph."""
    is_alphabet_bound = False
    """True if the generator has per-character weights, so fine-tuning cannot add characters."""
    accepts_longer_texts = False
    """For such a generator, true if no layer's size depends on `DataSummary.characters`."""
    samples_noise = True
    """False if a text and its references determine the image, whatever the seed."""

    def build(
        self, config: Any, data: DataSummary, assets: Assets, device: torch.device, *, fresh: bool
    ) -> Model:
        """Return a model on `device`.

        If `fresh`, it is about to be trained from scratch, so load any pretrained initialization.
        Otherwise, saved weights will overwrite its own.
        """
        raise NotImplementedError

    def get_checkpoint_weights(self, model: Model) -> dict[str, torch.Tensor]:
        """Return the generator state dict to store. Training must update its tensors in place."""
        return model.generator.state_dict()

    def prepare_generation(self, model: Model, cache_key: object) -> None:
        """Precompute what all images share, once the weights of `model` are final.

        `cache_key` identifies the weights and the precision. None disables the disk cache.
        """

    def get_shot_count(self, config: Any) -> int:
        """Return the number of style references per image."""
        return getattr(config, "shots", 1)

    def get_fine_tuning_config(self, config: Any) -> Any:
        """Return the config with which to fine-tune a checkpoint that has `config`."""
        return config

    def is_writer_specific(self, key: str) -> bool:
        """Return whether the state-dict entry `key` is meaningless for other training writers."""
        return False

    def get_config_identity(self, config: Any) -> dict[str, Any]:
        """Return `config` as a dict for cache keys, with content digests in place of paths."""
        return to_stored_dict(config)

    def find_released_file(self, directory: Path) -> Path | None:
        """Return the main weights file in `directory`, for a release of several files."""
        return None

    def read_companion_weights(self, path: Path) -> dict[str, torch.Tensor]:
        """Return the generator weights that are in other files than the released file `path`."""
        return {}

    def convert_released_weights(
        self, state_dict: Mapping[str, torch.Tensor]
    ) -> tuple[DataSummary, dict[str, Any]]:
        """Return the data summary and generator state dict for a file of the method's authors.

        Raise ValueError for any other file. The message is printed after the file's path.
        """
        raise ValueError(f"is not an htgbench checkpoint, and {self.title} has no released weights")

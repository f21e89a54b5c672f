"""The pretrained backbones and their weights. One backbone set never replaces another silently."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.support.array_cache import ArrayCache
from bench.support.assets import ASSETS, Assets
from bench.support.cache import get_cache_root
from bench.support.device import DeviceContext
from bench.support.download import is_downloaded
from bench.support.errors import InputError
from bench.support.hashing import compute_digest, compute_file_digest
from bench.support.sibling_packages import get_import_name
from metrics.features import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class BackboneSpec:
    network: str
    """`module:class`, imported on first use."""
    description: str
    """The label of its progress bar."""
    cache_batch_size: int
    """The number of images between two writes to the feature cache."""


BACKBONES = {
    "style": BackboneSpec("metrics.networks.vgg:VGG16Backbone", "HWD features", 512),
    "inception": BackboneSpec("metrics.networks.inception:InceptionV3", "Inception features", 256),
    "trocr": BackboneSpec("metrics.networks.trocr.model:TrOCR", "TrOCR", 64),
}
"""The frozen backbones by role. The role "classifier" only initializes an evaluation model."""

_COMMON_ASSETS = {"classifier": "imagenet-resnet18", "trocr": "trocr"}
_ASSETS_BY_BACKBONE_SET = {
    "reference": {"style": "hwd", "inception": "inception", **_COMMON_ASSETS},
    "imagenet": {"style": "imagenet-vgg16", "inception": "imagenet-inception", **_COMMON_ASSETS},
}


@dataclass(frozen=True)
class BackboneWeights:
    role: str
    asset: str
    path: Path
    sha256: str
    is_published: bool
    """Whether the file is verified to be the published `asset`."""
    vocabulary_path: Path | None = None

    @property
    def label(self) -> str:
        """The `weights` part of a signature."""
        return f"{self.asset if self.is_published else 'local'}@{self.sha256[:12]}"

    @contextmanager
    def open_state_dict(self) -> Iterator[dict[str, "Tensor"]]:
        """Yield the state dict. A failure to build a network from it becomes an InputError."""
        from bench.support.weights import read_weights

        state_dict = read_weights(self.path, memory_map=True)
        with self.wrap_shape_errors():
            yield state_dict

    @contextmanager
    def wrap_shape_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, KeyError, IndexError):
            raise InputError(
                f"{self.path} does not hold the {self.asset} weights: its tensors have other names "
                f"or shapes. Pass the right file as --local {self.asset}=PATH."
            ) from None

    def build_network(self, device_context: DeviceContext) -> Any:
        """Return the backbone, which maps a list of transformed images to one row for each."""
        vocabulary = [_read_vocabulary(self.vocabulary_path)] if self.vocabulary_path else []
        network_class = resolve_name(get_import_name(BACKBONES[self.role].network))
        with self.open_state_dict() as state_dict, device_context.disable_autocast_and_tf32():
            return network_class(
                state_dict, *vocabulary, device_context.device, device_context.dtype
            )


def fetch_weights(
    roles: Iterable[str], backbones: str, assets: Assets
) -> dict[str, BackboneWeights]:
    """Return the weights of each role in the backbone set `backbones`, downloading if necessary.

    A file that matches no published checksum is loaded once, so that it fails before any long work.
    """
    asset_names = _ASSETS_BY_BACKBONE_SET[backbones]
    return {role: _fetch_role_weights(role, asset_names[role], assets) for role in roles}


def _fetch_role_weights(role: str, asset: str, assets: Assets) -> BackboneWeights:
    path, sha256 = assets.get_path_and_sha256(asset)
    is_published = ASSETS[asset].checksum == f"sha256:{sha256}"
    vocabulary_path = None
    if role == "trocr":
        vocabulary_path, vocabulary_sha256 = assets.get_path_and_sha256("trocr-vocabulary")
        if ASSETS["trocr-vocabulary"].checksum != f"sha256:{vocabulary_sha256}":
            is_published, sha256 = False, compute_digest(sha256, vocabulary_sha256)
    if not is_published:
        unverified = BackboneWeights(role, asset, path, sha256, False, vocabulary_path)
        ArrayCache("trial", role, sha256).get_or_compute(lambda: _validate_weights(unverified))
        is_published = ASSETS[asset].checksum is None and _is_downloaded_file(asset, sha256)
    return BackboneWeights(role, asset, path, sha256, is_published, vocabulary_path)


def _is_downloaded_file(asset: str, sha256: str) -> bool:
    """Return whether htgbench downloaded `asset` from its URL and got a file with this hash."""
    download_path = get_cache_root() / "downloads" / ASSETS[asset].filename
    return is_downloaded(download_path) and compute_file_digest(download_path) == sha256


def _validate_weights(weights: BackboneWeights) -> Array:
    """Raise InputError unless `weights` fit their network. The result is a cacheable marker."""
    import torch

    with torch.random.fork_rng(devices=[]):
        if weights.role == "classifier":
            from metrics.networks.writer_resnet import build_writer_resnet

            with weights.open_state_dict() as state_dict:
                build_writer_resnet(state_dict, writer_count=2)
        else:
            network = weights.build_network(DeviceContext("cpu"))
            if weights.role != "trocr":  # TrOCR checks every shape in its constructor.
                with weights.wrap_shape_errors():
                    network([np.zeros((32, 32), np.uint8)])
    return np.array(True)


def _read_vocabulary(path: Path) -> Mapping[str, int]:
    try:
        return {token: int(index) for token, index in json.loads(path.read_bytes()).items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{path} is not TrOCR's vocab.json. Pass that file as --local trocr-vocabulary=PATH."
        ) from None

"""The base adapter for latent diffusion methods, and the loading of their pretrained VAE."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from bench.methods.base import Method, Model
from bench.support.assets import Assets
from bench.support.errors import DownloadError, InputError, format_truncated_list
from bench.support.files import list_files
from bench.support.hashing import compute_file_digest
from bench.support.hub import fetch_hub_file
from bench.support.weights import WEIGHT_LOAD_ERRORS, read_weights
from diffbrush.core.autoencoders import Autoencoder, PatchAutoencoder, VaeAutoencoder
from diffbrush.core.contracts import DataSummary
from diffbrush.latent.config import LatentConfig


class LatentMethod(Method):
    model_class: Callable[[Any, DataSummary, Autoencoder], Any]
    imagenet_asset = "imagenet-resnet18"
    """The asset that initializes the style encoder."""
    sampling_keys: Sequence[str] = (
        "solver",
        "sampling_steps",
        "guidance",
        "guidance_rescale",
        "span_temperature",
        "span_text_window",
        "match_intensity",
        "character_width",
    )
    pretrained_keys: Sequence[str] = ("vae",)
    encoding_keys: Sequence[str] = (
        *("height", "width", "fit_width", "squeeze"),
        *("trim_lines", "even_tone", "repeat_short_lines", "vae"),
    )

    def get_fine_tuning_config(self, config: LatentConfig) -> LatentConfig:
        """Fine-tuning uses fixed-width images, so a released word model must generate them too."""
        if config.character_width is None:
            return config
        return replace(config, character_width=None, fit_width=True)

    def get_config_identity(self, config: LatentConfig) -> dict[str, Any]:
        if config.vae is None or not Path(config.vae).is_dir():
            return super().get_config_identity(config)
        file_digests = [compute_file_digest(path) for path in list_files(Path(config.vae))]
        return super().get_config_identity(config) | {"vae": file_digests}

    def get_checkpoint_weights(self, model: Any) -> dict[str, torch.Tensor]:
        averages = model.moving_average.get_averages() if model.moving_average else {}
        return super().get_checkpoint_weights(model) | averages

    def build(
        self, config: Any, data: DataSummary, assets: Assets, device: torch.device, *, fresh: bool
    ) -> Model:
        model = self.model_class(config, data, load_autoencoder(config.vae, device))
        if fresh and config.imagenet_start:
            backbone_weights = read_weights(assets.get_path(self.imagenet_asset))
            model.generator.mix_net.load_pretrained_backbone(backbone_weights)
        return model.to(device)


def load_autoencoder(vae: str | None, device: torch.device) -> Autoencoder:
    """Load `vae`, a directory or Hugging Face repository. None selects pixel patches."""
    if vae is None:
        return PatchAutoencoder()
    try:
        network = _load_vae(vae)
    except (TypeError, *WEIGHT_LOAD_ERRORS) as error:
        is_download_failure = isinstance(error, OSError) and not Path(vae).is_dir()
        raise (DownloadError if is_download_failure else InputError)(
            f"Could not load the VAE {vae} ({' '.join(str(error).split()[:40])}). Pass --set "
            "vae=DIRECTORY, with its config.json and diffusion_pytorch_model.safetensors."
        ) from None
    return VaeAutoencoder(network.to(device))


def _fetch_vae_directory(vae: str) -> Path:
    """Return the cached directory of `vae`, which is OWNER/REPOSITORY[/SUBDIRECTORY]."""
    # A complete Stable Diffusion repository stores its autoencoder in a subdirectory.
    repository, subdirectory = vae.rsplit("/", 1) if vae.count("/") == 2 else (vae, "")
    config_name, weights_name = (
        PurePosixPath(subdirectory, name).as_posix()
        for name in ("config.json", "diffusion_pytorch_model.safetensors")
    )
    weights_path = fetch_hub_file(repository, weights_name, _is_valid_weights_file)
    revision = weights_path.parents[1 if subdirectory else 0].name
    return fetch_hub_file(repository, config_name, _is_valid_json_file, revision).parent


def _is_valid_weights_file(path: Path) -> bool:
    try:
        read_weights(path, memory_map=True)
    except InputError:
        return False
    # The Hugging Face cache links a large file to a blob that is named by its SHA-256.
    blob_name = path.readlink().name if path.is_symlink() else ""
    return not re.fullmatch("[0-9a-f]{64}", blob_name) or blob_name == compute_file_digest(path)


def _is_valid_json_file(path: Path) -> bool:
    try:
        return isinstance(json.loads(path.read_bytes()), dict)
    except ValueError:
        return False


def _load_vae(vae: str) -> Any:
    from diffusers import AutoencoderKL

    directory = Path(vae) if Path(vae).is_dir() else _fetch_vae_directory(vae)
    network, loading_info = AutoencoderKL.from_pretrained(
        str(directory),
        use_safetensors=True,
        low_cpu_mem_usage=False,
        output_loading_info=True,
    )
    if missing_keys := sorted(loading_info["missing_keys"]):  # diffusers would randomize them.
        raise ValueError(f"its weights lack {format_truncated_list(missing_keys, 1)}")
    shape = network.config.latent_channels, 2 ** (len(network.config.block_out_channels) - 1)
    if shape != (VaeAutoencoder.channels, VaeAutoencoder.stride):
        raise ValueError(f"it has {shape[0]} channels at 1/{shape[1]} size, not 4 at 1/8")
    return network

"""Random weights in the published layouts, for a machine that cannot download the real ones."""

from copy import copy
from pathlib import Path

import torch
import torchvision

from bench.evaluation.backbones import fetch_weights
from bench.studies.speed.context import BenchmarkContext
from bench.support.assets import Assets
from bench.support.errors import DownloadError
from bench.training.trainer import fork_rng

_TORCHVISION_MODELS = {
    "style": ("imagenet-vgg16", "vgg16"),
    "inception": ("imagenet-inception", "inception_v3"),
}


def save_random_vae(directory: Path) -> Path:
    """Save a VAE with the architecture of stabilityai/sd-vae-ft-mse, and return `directory`."""
    from diffusers import AutoencoderKL

    with fork_rng(0):
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[128, 256, 512, 512],
            layers_per_block=2,
        )
    vae.save_pretrained(directory)
    return directory


def ensure_backbone(context: BenchmarkContext, role: str, directory: Path) -> BenchmarkContext:
    """Return `context` if the backbone for `role` is available, or a copy with a random one."""
    try:
        fetch_weights([role], context.backbones, context.assets)
    except DownloadError:
        asset, model_name = _TORCHVISION_MODELS[role]
        with fork_rng(0):
            model = torchvision.models.get_model(model_name, init_weights=False)
            for layer in model.modules():
                if isinstance(layer, torch.nn.Conv2d):  # This keeps the activations' variance.
                    torch.nn.init.kaiming_normal_(layer.weight)
        torch.save(model.state_dict(), path := directory / f"{asset}.pth")
        context = copy(context)
        context.backbones, context.assets = "imagenet", Assets({asset: path})
    return context

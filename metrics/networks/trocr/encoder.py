"""TrOCR's encoder, a vision transformer. Its residual stream and norms are always float32."""

from dataclasses import replace

import torch
from torch import Tensor

from metrics.networks.onednn import compute_attention
from metrics.networks.trocr.weights import HEAD_WIDTH, QUERY_SCALE, WeightLoader, count_heads

IMAGE_SIZE = 384
NORM_EPS = 1e-12
CPU_BATCH_SIZE = 2  # A larger batch's activations do not fit in the CPU cache.


class EncoderLayer:
    def __init__(self, loader: WeightLoader, width: int) -> None:
        self.head_count = count_heads(width)
        query, key, value = (
            loader.load_tensor(f"attention.attention.{name}.weight", width, width)
            for name in ("query", "key", "value")
        )
        self.attention_norm = loader.load_norm("layernorm_before", width, NORM_EPS)
        self.qkv = loader.build_linear(torch.cat([query * QUERY_SCALE, key, value]))
        self.out = loader.build_linear(*loader.load_affine("attention.output.dense", width, width))
        self.mlp_norm = loader.load_norm("layernorm_after", width, NORM_EPS)
        self.mlp = loader.load_mlp("intermediate.dense", "output.dense", width)

    def update_states(self, states: Tensor) -> None:
        """Apply the layer in place."""
        qkv = self.qkv(self.attention_norm(states)).unflatten(2, (3, self.head_count, HEAD_WIDTH))
        states += self.out(compute_attention(*qkv.unbind(2)).flatten(2))
        states += self.mlp(self.mlp_norm(states))


class Encoder:
    def __init__(self, loader: WeightLoader) -> None:
        load_embedding = loader.with_prefix("embeddings").load_tensor
        kernel = load_embedding("patch_embeddings.projection.weight", None, 3, None, None)
        self.width, _, self.patch_size, patch_width = kernel.shape
        if patch_width != self.patch_size or IMAGE_SIZE % self.patch_size:
            raise RuntimeError(
                f"patches are {self.patch_size}x{patch_width}; expected squares that tile "
                f"{IMAGE_SIZE}x{IMAGE_SIZE} pixels"
            )
        length = 1 + (IMAGE_SIZE // self.patch_size) ** 2
        loader = replace(loader, row_count=CPU_BATCH_SIZE * length)
        self.dtype = loader.dtype
        self.embed_patches = loader.build_linear(kernel.permute(0, 2, 3, 1).flatten(1))
        # The terms that do not depend on the image: positions, class token and patch bias.
        self.offsets = load_embedding("position_embeddings", 1, length, self.width).clone()
        self.offsets[:, :1] += load_embedding("cls_token", 1, 1, self.width)
        self.offsets[:, 1:] += load_embedding("patch_embeddings.projection.bias", self.width)
        layer_loaders = loader.list_layers("encoder.layer")
        self.layers = [EncoderLayer(layer_loader, self.width) for layer_loader in layer_loaders]
        self.norm = loader.load_norm("layernorm", self.width, NORM_EPS)

    def __call__(self, images: Tensor) -> Tensor:
        """Map (N, 3, 384, 384) in [0, 1] to (N, 1 + patches, width)."""
        size = self.patch_size
        grid = images.unfold(2, size, size).unfold(3, size, size)
        patches = grid.movedim(1, -1).flatten(3).flatten(1, 2)
        states = self.offsets.repeat(len(images), 1, 1)
        states[:, 1:] += self.embed_patches(patches * 2 - 1)
        for layer in self.layers:
            layer.update_states(states)
        return self.norm(states).to(self.dtype)

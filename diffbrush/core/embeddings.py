"""Sinusoidal embeddings of positions and timesteps (Vaswani et al., 2017, section 3.5)."""

import torch
from torch import Tensor


def _compute_angles(positions: Tensor, channels: int) -> Tensor:
    exponents = torch.arange(0, channels, 2, device=positions.device) / channels
    return positions[:, None] * 10_000**-exponents


def embed_positions(length: int, channels: int, device: torch.device) -> Tensor:
    """Return (length, channels), with sines and cosines interleaved."""
    angles = _compute_angles(torch.arange(length, device=device), channels)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def add_position_embeddings(tokens: Tensor) -> Tensor:
    return tokens + embed_positions(tokens.shape[1], tokens.shape[2], tokens.device)


def embed_grid_positions(rows: int, columns: int, channels: int, device: torch.device) -> Tensor:
    """Return (rows, columns, channels). The first half of the channels encodes the column."""
    by_column = embed_positions(columns, channels // 2, device).expand(rows, -1, -1)
    by_row = embed_positions(rows, channels // 2, device)[:, None].expand(-1, columns, -1)
    return torch.cat([by_column, by_row], dim=-1)


def embed_timesteps(t: Tensor, channels: int) -> Tensor:
    """Return (N, channels), cosines first."""
    angles = _compute_angles(t, channels)
    return torch.cat([angles.cos(), angles.sin()], dim=-1)

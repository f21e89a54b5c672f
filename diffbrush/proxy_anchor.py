"""Column and row sampling of style tokens, and the Proxy-Anchor loss on them (section 3.2)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from diffbrush.core.random import SampleRng

_SCALE = 32.0
_MARGIN = 0.1


def _sample_subset(valid_mask: Tensor, ratio: float, rng: SampleRng) -> Tensor:
    """Select a uniformly random `ratio` of each row's true entries, and at least one."""
    keep_counts = (valid_mask.sum(dim=1, keepdim=True) * ratio).round().clamp(min=1)
    sort_keys = rng.sample_uniform(valid_mask.shape[1]).masked_fill(~valid_mask, 2)
    return sort_keys.argsort(dim=1).argsort(dim=1) < keep_counts


def sample_columns(valid_mask: Tensor, ratio: float, rng: SampleRng) -> Tensor:
    """Keep whole columns of a mask (N, rows, columns), which preserves vertical alignment."""
    return valid_mask & _sample_subset(valid_mask.any(dim=1), ratio, rng)[:, None, :]


def sample_rows(valid_mask: Tensor, ratio: float, rng: SampleRng) -> Tensor:
    """Keep whole rows of a mask (N, rows, columns), which preserves spacing and cursive joins."""
    return valid_mask & _sample_subset(valid_mask.any(dim=2), ratio, rng)[:, :, None]


def pool_masked(tokens: Tensor, mask: Tensor) -> Tensor:
    """Average (N, rows, columns, C) where `mask` is true, giving (N, C): f in Eqs. 3 and 4."""
    return (tokens * mask[..., None]).sum(dim=(1, 2)) / mask.sum(dim=(1, 2))[:, None]


class ProxyAnchorLoss(nn.Module):
    """Eqs. 3 and 4: each writer's proxy attracts that writer's embeddings and repels the others."""

    def __init__(self, writer_count: int, channels: int) -> None:
        super().__init__()
        self.proxies = nn.Parameter(torch.empty(writer_count, channels))
        nn.init.kaiming_normal_(self.proxies, mode="fan_out")

    def forward(
        self, embeddings: Tensor, writers: Tensor, all_reduce_sum: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the loss of `embeddings` (N, C) with labels `writers` (N,), over all ranks."""
        # _SCALE would magnify half-precision rounding errors.
        with torch.autocast(embeddings.device.type, enabled=False):
            similarity = F.normalize(embeddings.float()) @ F.normalize(self.proxies).T
        is_positive = writers[:, None] == torch.arange(len(self.proxies), device=writers.device)
        positives = (-_SCALE * (similarity - _MARGIN)).exp() * is_positive
        negatives = (_SCALE * (similarity + _MARGIN)).exp() * ~is_positive
        sums = torch.stack([positives, negatives, is_positive.float()]).sum(dim=1)
        positive_sums, negative_sums, counts = all_reduce_sum(sums)
        return positive_sums.log1p().sum() / (counts > 0).sum() + negative_sums.log1p().mean()

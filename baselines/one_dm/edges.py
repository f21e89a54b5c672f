"""The Laplacian edge map that is the input of One-DM's high-frequency branch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from diffbrush.core.batching import make_length_mask

_LEVELS = 256


def compute_edge_map(pixels: Tensor, valid_widths: Tensor) -> Tensor:
    """Return (N, 1, H, W), with 1 on the edges of `pixels`, and 0 elsewhere and on padding."""
    gray = F.pad((255 * pixels).round(), (1, 1, 1, 1), mode="reflect")
    cross = gray[..., :-2, 1:-1] + gray[..., 2:, 1:-1] + gray[..., 1:-1, :-2] + gray[..., 1:-1, 2:]
    response = (cross - 4 * gray[..., 1:-1, 1:-1]).clamp(0, _LEVELS - 1).long()
    valid_mask = make_length_mask(valid_widths, pixels.shape[3])[:, None, None].expand_as(response)
    counts = pixels.new_zeros(len(pixels), _LEVELS)
    counts.scatter_add_(1, response.flatten(1), valid_mask.flatten(1).to(counts))
    return ((response > _find_otsu_thresholds(counts).view(-1, 1, 1, 1)) & valid_mask).to(pixels)


def _find_otsu_thresholds(counts: Tensor) -> Tensor:
    """Maximise the between-class variance of histograms (N, levels) (Otsu, 1979, Eq. 18)."""
    probabilities = counts / counts.sum(dim=1, keepdim=True)
    cdf = probabilities.cumsum(dim=1)
    moments = (probabilities * torch.arange(_LEVELS, device=counts.device)).cumsum(dim=1)
    variances = (moments[:, -1:] * cdf - moments) ** 2 / (cdf * (1 - cdf)).clamp(min=1e-6)
    return variances.argmax(dim=1)

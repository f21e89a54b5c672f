"""The contextual loss (Mechrez et al., 2018), which compares features without aligning them."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BANDWIDTH = 0.5
_EPSILON = 1e-5


def compute_contextual_loss(generated: Tensor, real: Tensor) -> Tensor:
    """Return the mean over the pairs of feature maps (N, C, H, W), by their equations 1 to 5."""
    generated, real = generated.float().flatten(2), real.float().flatten(2)
    center = real.mean(dim=(0, 2), keepdim=True)
    sources, targets = F.normalize(generated - center), F.normalize(real - center)
    with torch.autocast(real.device.type, enabled=False):  # `scales` can reach 1 / _EPSILON.
        nearest_indices = (sources.detach().mT @ targets.detach()).max(dim=2).indices
        nearest = targets.gather(2, nearest_indices[:, None].expand_as(sources))
        min_distances = ((1 - (sources * nearest).sum(dim=1)) / 2).clamp(min=0)
        scales = 1 / (2 * _BANDWIDTH * (min_distances + _EPSILON))
        # The paper's constant terms cancel in the softmax, so each row is a multiple of its
        # cosines. Scaling before the product avoids several passes over all pairs of positions.
        similarities = ((sources * scales[:, None]).mT @ targets).softmax(dim=2)
    return -(similarities.max(dim=1).values.mean(dim=1) + _EPSILON).log().mean()

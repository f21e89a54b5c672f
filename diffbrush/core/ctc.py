"""The CTC loss (Graves et al., 2006) of the recognisers that supervise generators."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F


def compute_ctc_loss(
    logits: Tensor, labels: Tensor, lengths: Tensor | tuple[int, ...], blank: int
) -> Tensor:
    """Return the loss per character of logits (N, frames, classes), or 0 if frames are too few.

    On CUDA, both passes wait for the device: torch reads `lengths` on the host, and then makes a
    blocking copy of them. cuDNN's variant also needs them on the host.
    """
    log_probs = logits.float().log_softmax(dim=2).transpose(0, 1)
    frame_counts: Any = (len(log_probs),) * len(logits)
    label_counts: Any = tuple(lengths.tolist()) if isinstance(lengths, Tensor) else lengths
    return F.ctc_loss(log_probs, labels, frame_counts, label_counts, blank, zero_infinity=True)

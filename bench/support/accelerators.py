"""Probes for the kernels that htgbench needs and that some backends, such as MPS, may lack.

Support depends on the versions of torch and of the operating system, and on arguments such as
`padding_mode`. Dispatch tables do not show all of that, so each operation is run on tiny inputs.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.support.errors import format_exception

_Probe = Callable[[Tensor], Tensor]
"""Takes a float32 tensor of shape (2, 2, 4, 4)."""


def _run_ctc_loss(inputs: Tensor) -> Tensor:
    labels = torch.ones(4, 1, dtype=torch.long, device=inputs.device)
    lengths = torch.ones(4, dtype=torch.long)
    return F.ctc_loss(inputs.flatten(0, 1), labels, 4 * lengths, lengths, zero_infinity=True)


def _run_grid_sample(inputs: Tensor) -> Tensor:
    grid = inputs.permute(0, 2, 3, 1)
    return F.grid_sample(inputs, grid, padding_mode="border", align_corners=True)


def _run_lstm(inputs: Tensor) -> Tensor:
    with torch.random.fork_rng(devices=[]):  # Initialization must not advance the caller's RNG.
        lstm = torch.nn.LSTM(4, 4, batch_first=True, bidirectional=True)
    return lstm.to(inputs.device)(inputs[0])[0]


def _run_fused_adamw(inputs: Tensor) -> Tensor:
    parameter = inputs.detach().clone().requires_grad_()
    parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW([parameter], fused=True).step()
    return parameter


_INFERENCE_PROBES: dict[str, _Probe] = {
    "conv2d": lambda inputs: F.conv2d(inputs, inputs, padding=1),
    "group_norm": lambda inputs: F.group_norm(inputs, 2),
    "attention": lambda inputs: F.scaled_dot_product_attention(inputs, inputs, inputs),
    "unique": lambda inputs: inputs.detach().long().unique() * inputs.sum(),
}
_TRAINING_PROBES: dict[str, _Probe] = {
    **_INFERENCE_PROBES,
    "ctc_loss": _run_ctc_loss,
    "conv3d": lambda inputs: F.conv3d(inputs[None], inputs[None], stride=(1, 2, 1), padding=1),
    "grid_sample": _run_grid_sample,
    "lstm": _run_lstm,
    "fused AdamW": _run_fused_adamw,
}


def find_unsupported_operations(device: torch.device, *, inference_only: bool) -> dict[str, str]:
    """Return the error message of each operation that fails on `device`, by operation name."""
    errors = {}
    for name, probe in (_INFERENCE_PROBES if inference_only else _TRAINING_PROBES).items():
        try:
            with torch.inference_mode(False), torch.enable_grad():
                inputs = torch.ones(2, 2, 4, 4, dtype=torch.float32, device=device)
                total = probe(inputs.requires_grad_(not inference_only)).sum()
                if not inference_only:
                    total.backward()
                total.item()  # Kernel errors can be asynchronous.
        except (RuntimeError, TypeError) as error:
            errors[name] = format_exception(error)
    return errors

"""Weighting an auxiliary loss by its gradient's size relative to a main loss's.

The method is that of Alonso et al. (2019). TS-GAN measures a gradient's size by its L1 norm, and
the other GANs and CONSTANT by its standard deviation.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

Norm = Literal["std", "l1"]

_MIN_NORM = 1e-20


def compute_gradient(loss: Tensor, inputs: Tensor) -> Tensor:
    return torch.autograd.grad(loss, inputs, retain_graph=True)[0]


def compute_loss_weight(gradient: Tensor, main: Tensor, ratio: float, norm: Norm = "std") -> Tensor:
    """Return the factor that scales `gradient` to `ratio` times the norm of the gradient `main`."""
    size, main_size = (x.std() if norm == "std" else x.abs().sum() for x in (gradient, main))
    return ratio * main_size / size.clamp(min=_MIN_NORM)


def balance_gradient(gradient: Tensor, main: Tensor, ratio: float, norm: Norm = "std") -> Tensor:
    return gradient * compute_loss_weight(gradient, main, ratio, norm)


def sum_balanced_gradients(
    main: Sequence[Tensor], terms: Iterable[tuple[Sequence[Tensor | None], float]]
) -> list[Tensor]:
    """Return `main` plus all `terms`, with `balance_gradient` by L1 norm applied to each entry.

    A term is a pair: one gradient per entry of `main` (None means zero), and their ratio.
    """
    totals, main_norms = list(torch._foreach_mul(list(main), 1)), _compute_l1_norms(main)
    for optional_gradients, ratio in terms:
        entries = zip(totals, main_norms, optional_gradients, strict=True)
        targets, norms, gradients = zip(*(e for e in entries if e[2] is not None), strict=True)
        sizes = torch.stack(_compute_l1_norms(gradients)).clamp(min=_MIN_NORM)
        torch._foreach_addcmul_(targets, gradients, (ratio * torch.stack(norms) / sizes).unbind())
    return totals


def _compute_l1_norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    if tensors[0].is_cuda:
        return list(torch._foreach_norm(list(tensors), 1))
    # On a CPU, `_foreach_norm` accumulates sequentially, which is inaccurate for large tensors.
    return [tensor.abs().sum() for tensor in tensors]


def make_surrogate_loss(inputs: Tensor, gradient: Tensor) -> Tensor:
    """Return a scalar whose gradient with respect to `inputs` is `gradient`."""
    return (inputs * gradient).sum()


class ParameterSurrogateLoss(torch.autograd.Function):
    """A zero whose gradients with respect to `parameters` are `gradients`, as one autograd node."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return gradients[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(ctx.saved_tensors, scale)


class ScaledGradientInjection(torch.autograd.Function):
    """The identity on `main`. The backward pass also sends `gradient` to `auxiliary`.

    `gradient` is scaled to `ratio` times the std of `main`'s incoming gradient. With
    `compute_loss_weight`, that would take a second backward pass through all that follows `main`.
    """

    @staticmethod
    def forward(
        ctx: Any, main: Tensor, auxiliary: Tensor, gradient: Tensor, ratio: float
    ) -> Tensor:
        ctx.save_for_backward(ratio * gradient / gradient.std().clamp(min=_MIN_NORM))
        return main.clone()

    @staticmethod
    def backward(ctx: Any, main_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return main_gradient, ctx.saved_tensors[0] * main_gradient.float().std(), None, None

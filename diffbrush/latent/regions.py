"""The `compile_region` argument of the networks that have both compiled and eager parts."""

from collections.abc import Callable
from typing import Any

from diffbrush.core.compilation import F

CompileFunction = Callable[[Any], Any]
"""`StepContext.compile` in a training step, and `run_eagerly` elsewhere."""


def run_eagerly(function: F) -> F:
    return function

"""Convert and compare state dicts."""

import re
from collections.abc import Mapping

from torch import Tensor


def rename_keys(
    state_dict: Mapping[str, Tensor], rules: Mapping[str, str | None]
) -> dict[str, Tensor]:
    """Apply `rules` in order. Each maps a key-prefix regex to its replacement, or None to drop."""
    for pattern, replacement in rules.items():
        prefix = re.compile(f"^(?:{pattern})")
        if replacement is None:
            state_dict = {key: value for key, value in state_dict.items() if not prefix.match(key)}
        else:
            state_dict = {prefix.sub(replacement, key): value for key, value in state_dict.items()}
    return dict(state_dict)


def list_mismatches(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> list[str]:
    """Describe each wrong shape, missing key and unexpected key of `actual`, in that order."""
    mismatches = [
        f"{key} has shape {list(actual[key].shape)}, expected {list(tensor.shape)}"
        for key, tensor in expected.items()
        if key in actual and actual[key].shape != tensor.shape
    ]
    mismatches += [f"missing key {key}" for key in expected if key not in actual]
    return mismatches + [f"unexpected key {key}" for key in actual if key not in expected]

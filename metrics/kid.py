"""Kernel Inception Distance (Bińkowski et al., 2018).

This is the unbiased estimate over all pairs. Averaging over random subsets, as other
implementations do, has the same expectation and more variance.
"""

from itertools import combinations_with_replacement, product

import numpy as np

from metrics.features import Array

_BLOCK_SIZE = 1024


class KernelSums:
    """The cubic kernel summed over each pair of groups, so that any group can be excluded cheaply.

    `groups` holds the group index of each generated row and of each real row.
    """

    def __init__(self, generated: Array, real: Array, groups: tuple[Array, Array]) -> None:
        group_count = max(int(labels.max()) for labels in groups) + 1
        one_hot_a, one_hot_b = (np.eye(group_count)[labels] for labels in groups)
        self._sizes = one_hot_a.sum(axis=0), one_hot_b.sum(axis=0)
        self._within = _sum_within(generated, one_hot_a), _sum_within(real, one_hot_b)
        self._between = _sum_between(generated, one_hot_a, real, one_hot_b)

    def compute_kid(self, excluded_group: int | None = None) -> float:
        return self.compute_subset_kid(np.arange(len(self._between)) != excluded_group)

    def compute_subset_kid(self, group_mask: Array) -> float:
        """Return the KID of the groups where `group_mask` is true."""
        weights = group_mask.astype(np.float64)
        m, n = (sizes @ weights for sizes in self._sizes)
        aa, bb, ab = (weights @ sums @ weights for sums in (*self._within, self._between))
        return float(aa / (m * (m - 1)) + bb / (n * (n - 1)) - 2 * ab / (m * n))


def compute_kid(generated: Array, real: Array) -> float:
    """Return the squared MMD between two (N, D) sets, N >= 2. It can be slightly negative."""
    single_group = np.zeros(len(generated), int), np.zeros(len(real), int)
    return KernelSums(generated, real, single_group).compute_kid()


def _compute_kernel(a: Array, b: Array) -> Array:
    base = (a @ b.T).astype(np.float64) / a.shape[1] + 1
    return base * base * base


def _split_blocks(rows: Array) -> list[slice]:
    return [slice(start, start + _BLOCK_SIZE) for start in range(0, len(rows), _BLOCK_SIZE)]


def _sum_between(a: Array, one_hot_a: Array, b: Array, one_hot_b: Array) -> Array:
    pairs = product(_split_blocks(a), _split_blocks(b))
    sums = [one_hot_a[i].T @ _compute_kernel(a[i], b[j]) @ one_hot_b[j] for i, j in pairs]
    return np.sum(sums, axis=0)


def _sum_within(rows: Array, one_hot: Array) -> Array:
    """Sum over pairs of distinct rows, computing only the upper triangle."""
    upper = np.zeros((one_hot.shape[1],) * 2)
    for i, j in combinations_with_replacement(_split_blocks(rows), 2):
        kernel = _compute_kernel(rows[i], rows[j])
        upper += one_hot[i].T @ (np.triu(kernel, 1) if i == j else kernel) @ one_hot[j]
    return upper + upper.T

"""Fréchet Inception Distance (Heusel et al., 2017)."""

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpstrf

from metrics.features import Array, Features

_BLOCK_SIZE = 2048


class GaussianEstimator:
    """The mean and covariance of (N, D) rows, with cheap refits that exclude some rows."""

    def __init__(self, rows: Array) -> None:
        self._rows = rows
        self._mean = rows.mean(axis=0, dtype=np.float64)
        self._scatter = None
        if len(rows) > rows.shape[1]:
            self._scatter = self._add_scatter(np.zeros((rows.shape[1],) * 2, order="F"), rows, 1)

    def fit(self, excluded: Array | None = None) -> tuple[Array, Array]:
        """Return the mean, and a factor A of the covariance A'A with at most min(N, D) rows.

        `excluded` is a boolean mask over the rows.
        """
        excluded = np.zeros(len(self._rows), bool) if excluded is None else excluded
        dropped, count = self._rows[excluded], len(excluded) - excluded.sum()
        shift = (len(dropped) * self._mean - dropped.sum(axis=0, dtype=np.float64)) / count
        if self._scatter is None:
            factor = self._rows[~excluded] - (self._mean + shift)
        else:
            scatter = self._add_scatter(self._scatter.copy("F"), dropped, -1)
            scatter = dsyrk(-count, shift[:, None], beta=1, c=scatter, overwrite_c=True)
            # Pivoted Cholesky decomposition, which stops at the rank.
            upper, pivots, rank, _ = dpstrf(scatter, overwrite_a=True)
            factor = upper.T[pivots.argsort(), :rank].T
        factor /= np.sqrt(count - 1)
        return self._mean + shift, factor

    def _add_scatter(self, scatter: Array, rows: Array, sign: int) -> Array:
        """Update the upper triangle of `scatter` in place. The lower one stays zero.

        NumPy's temporaries would cost more than the products on a host with many cores.
        """
        for start in range(0, len(rows), _BLOCK_SIZE):
            centered = rows[start : start + _BLOCK_SIZE] - self._mean
            scatter = dsyrk(sign, centered.T, beta=1, c=scatter, overwrite_c=True)
        return scatter


def compute_frechet_distance(first: tuple[Array, Array], second: tuple[Array, Array]) -> float:
    """Return the squared Fréchet distance between two results of `GaussianEstimator.fit`.

    With covariances A'A and B'B, the trace of the square root of their product is the sum of the
    singular values of AB'. That needs no matrix square root, so it is real and finite at any rank.
    """
    (mean_a, a), (mean_b, b) = first, second
    cross = a @ b.T if len(a) < len(b) else b @ a.T
    nuclear_norm = np.sqrt(np.linalg.eigvalsh(cross @ cross.T).clip(min=0)).sum()
    traces = np.einsum("ij,ij", a, a) + np.einsum("ij,ij", b, b)
    distance = np.square(mean_a - mean_b).sum() + traces
    return max(0.0, float(distance - 2 * nuclear_norm))


def compute_fid(generated: Array, real: Array) -> float:
    """Return the Fréchet distance between Gaussians fitted to two (N, D) sets, N >= 2."""
    return compute_frechet_distance(*(GaussianEstimator(rows).fit() for rows in (generated, real)))


def compute_writer_fids(generated: Features, real: Features) -> dict[str, float]:
    """Return the FID of each writer who has at least two images in both sets."""
    pairs = {
        str(writer): (generated.select_writer(writer), real.select_writer(writer))
        for writer in np.unique(generated.writers)
    }
    return {key: compute_fid(*pair) for key, pair in pairs.items() if min(map(len, pair)) >= 2}

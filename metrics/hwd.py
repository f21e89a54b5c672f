"""Handwriting Distance (Pippi et al., 2023)."""

import numpy as np

from metrics.features import Features


def compute_writer_hwds(generated: Features, real: Features) -> dict[str, float]:
    """Return the distance between the mean features of each writer who is in both sets.

    A row holds the sum of an image's column features, then its column count, so that all columns
    of a writer have equal weight.
    """
    generated_means, real_means = (
        {writer: total[:-1] / total[-1] for writer, total in features.sum_by_writer().items()}
        for features in (generated, real)
    )
    return {
        writer: float(np.linalg.norm(mean - real_means[writer]))
        for writer, mean in generated_means.items()
        if writer in real_means
    }

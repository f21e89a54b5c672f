"""Character and word error rates: total edits over total reference length, in percent."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

import jiwer
import numpy as np

from metrics.features import Array

Unit = Literal["characters", "words"]


def count_edits(references: Sequence[str], hypotheses: Sequence[str], unit: Unit) -> Array:
    """Return (N, 2): each line's edits and reference length. Case, punctuation and spaces count."""
    align = jiwer.process_characters if unit == "characters" else jiwer.process_words
    counts = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        alignment = align(reference, hypothesis)
        miss_count = alignment.substitutions + alignment.deletions
        counts.append((miss_count + alignment.insertions, miss_count + alignment.hits))
    return np.array(counts)


def compute_error_rate(counts: Array) -> float:
    """Return the corpus error rate, in percent, of rows from `count_edits`."""
    edit_count, length = counts.reshape(-1, 2).sum(axis=0)
    return float(100 * edit_count / max(length, 1))


def count_confusions(
    references: Sequence[str], hypotheses: Sequence[str]
) -> Counter[tuple[str, str]]:
    """Count the (reference, hypothesis) character errors. "" marks an insertion or a deletion."""
    aligned = jiwer.process_characters(list(references), list(hypotheses))
    counts: Counter[tuple[str, str]] = Counter()
    for reference, hypothesis, chunks in zip(
        aligned.references, aligned.hypotheses, aligned.alignments, strict=True
    ):
        for chunk in chunks:
            if chunk.type != "equal":
                expected = reference[chunk.ref_start_idx : chunk.ref_end_idx]
                actual = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
                counts.update(zip_longest(expected, actual, fillvalue=""))
    return counts

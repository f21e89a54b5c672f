"""Alignment and spacing: per-writer distances between baseline offsets, and between word gaps."""

import numpy as np

from bench.data.samples import ImageSet
from bench.evaluation.evaluator import ScoringTask
from bench.evaluation.features import attach_writers
from bench.evaluation.registry import METRICS
from bench.evaluation.row_store import RowRequest
from bench.evaluation.score import Score
from bench.evaluation.scorers.distribution import score_per_writer
from metrics.features import Features
from metrics.layout import compute_writer_distances, measure_layout

_ROW_INDICES = {"alignment": 0, "spacing": 1}
"""Each metric's row in the output of `measure_layout`, which is cached for both."""


def score_layout(task: ScoringTask) -> Score:
    generated, real = (
        measure_layouts(task, image_set) for image_set in task.inputs.select_shared_writers()
    )
    return score_per_writer(task, compute_writer_distances, generated, real)


def measure_layouts(task: ScoringTask, image_set: ImageSet) -> Features:
    request = RowRequest(
        ("layout", *(METRICS[name].version for name in _ROW_INDICES)),
        {sample.ink_digest: sample for sample in image_set},
        lambda sample: measure_layout(sample.load_ink()),
        np.array,
        batch_size=2048,
        description="Segmenting words",
        distributed=task.evaluator.device_context.distributed,
    )
    layouts, row_index = task.evaluator.row_store.get_rows(request), _ROW_INDICES[task.metric.name]
    values = np.array([layouts[sample.ink_digest][row_index] for sample in image_set])
    return attach_writers(values, image_set)

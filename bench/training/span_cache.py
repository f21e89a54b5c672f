"""Training samples that are spans of straightened lines, with their characters' positions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL.Image import Image

from bench.data.samples import ImageSet, Sample, SampleInfo
from bench.methods.base import Model
from bench.support.array_cache import ArrayCache
from bench.support.cache import lock_cache_path
from bench.support.device import DeviceContext
from bench.training.encoded_cache import EncodedSampleCache
from bench.training.line_aligner import ALIGNER_VERSION, align_lines
from bench.training.preprocessing import load_straight_line
from bench.training.sampler import BatchSampler
from bench.training.spans import SpanLimits, cut_spans
from metrics.features import Array
from metrics.preprocessing import straightening


@dataclass(frozen=True, kw_only=True)
class SpanSample(Sample):
    """`text` and `ink_digest` are the span's. The inherited measurements are its line's."""

    line_index: int
    columns: tuple[int, int]
    centers: Array = field(compare=False, repr=False)
    """Each character's centre, as a fraction of the span's width."""


class SpanCache:
    """Like `EncodedSampleCache`, for spans of `lines` within `limits`."""

    def __init__(
        self, lines: ImageSet, model: Model, limits: SpanLimits, cache_key: object
    ) -> None:
        self._lines, self._model, self._limits = lines, model, limits
        line_key = "straightened", straightening.VERSION, model.height
        self._cache_key = cache_key, line_key
        # This cache and the alignment depend on no method, so all methods share them.
        self._line_cache = EncodedSampleCache(
            lines, model.height, lambda *_: {}, load_straight_line, load_straight_line, line_key
        )

    def create_sampler(
        self, device_context: DeviceContext, oversampling: float = 0
    ) -> BatchSampler:
        line_sampler = self._line_cache.create_sampler(device_context)
        centers = self._get_centers(line_sampler, device_context)
        spans = ImageSet(self._iterate_spans(line_sampler, centers))
        max_length = max(map(len, spans.texts))

        def load_span(span: SampleInfo, height: int) -> Image:
            assert isinstance(span, SpanSample)
            left, right = span.columns
            return line_sampler.load_sample(span.line_index).image.crop((left, 0, right, height))

        def pad_centers(span: Sample) -> dict[str, Array]:
            assert isinstance(span, SpanSample)
            return {"centers": np.pad(span.centers, (0, max_length - len(span.centers)))}

        model = self._model
        cache = EncodedSampleCache(
            spans, model.height, model.encode, load_span, load_span, self._cache_key, pad_centers
        )
        return cache.create_sampler(device_context, oversampling)

    def _get_centers(self, line_sampler: BatchSampler, device_context: DeviceContext) -> Array:
        """Return rank 0's alignment, since nodes with separate caches could round differently."""
        cache, local_centers = ArrayCache("centers", ALIGNER_VERSION, self._line_cache.key), []

        def load_or_compute_centers() -> None:
            arguments = line_sampler, self._lines.alphabet, device_context
            with lock_cache_path(cache.get_file_path([""])):
                local_centers.append(cache.get_or_compute(lambda: align_lines(*arguments)))

        device_context.distributed.run_on_rank_zero(load_or_compute_centers)
        return device_context.distributed.all_gather(local_centers)[0][0]

    def _iterate_spans(self, line_sampler: BatchSampler, centers: Array) -> Iterator[SpanSample]:
        ends = np.cumsum([len(text) for text in self._lines.texts])
        lines = zip(self._lines, np.split(centers, ends[:-1]), strict=True)
        for index, (line, fractions) in enumerate(lines):
            image = line_sampler.load_sample(index).image
            columns = fractions * image.width
            for start, stop, left, right in cut_spans(image, line.text, columns, self._limits):
                overrides: dict[str, Any] = {
                    "text": line.text[start:stop],
                    "ink_digest": f"{line.ink_digest} {left} {right}",
                }
                yield SpanSample(
                    **vars(line) | overrides,
                    line_index=index,
                    columns=(left, right),
                    centers=((columns[start:stop] - left) / (right - left)).clip(0, 1),
                )

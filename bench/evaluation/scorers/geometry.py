"""The Geometry Score (GS) of two image sets. Each set's living times are cached by its tiles."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.data.samples import ImageSet
from bench.evaluation.config import EvaluationConfig
from bench.evaluation.evaluator import ScoringTask
from bench.evaluation.features import attach_writers, seed_samples, transform_samples
from bench.evaluation.protocols import EvaluationProtocol
from bench.evaluation.record import RealBaseline
from bench.evaluation.score import (
    Score,
    ScoreStatistics,
    get_no_interval_reason,
    sample_baseline_sets,
)
from bench.support.array_cache import ArrayCache
from bench.support.hashing import compute_digest, create_rng
from bench.support.parallel import map_in_threads
from metrics.features import Array, Features
from metrics.geometry import interval
from metrics.geometry.score import LANDMARK_COUNT, compute_squared_distances
from metrics.preprocessing import transforms
from metrics.statistics.jackknife import assign_writer_groups

GroupedTiles = tuple[Array, Array | None]
"""Tiles and, if an interval is computed, the writer group of each."""


@dataclass(frozen=True)
class Tiles:
    pixels: Array
    """(tile_count, height, width), in random order."""
    lines: Features
    """The index and the writer of each tile's source image."""

    def truncate(self, tile_count: int) -> "Tiles":
        return Tiles(self.pixels[:tile_count], self.lines[np.arange(tile_count)])

    def get_distinct_lines(self) -> Features:
        return self.lines[np.unique(self.lines.values, return_index=True)[1]]

    def select_pixels(self, lines: Features) -> Array:
        return self.pixels[np.isin(self.lines.values, lines.values)]


def score_gs(task: ScoringTask) -> Score:
    inputs, config, seed = task.inputs, task.evaluator.config, task.seed
    target_count, generated, real = _sample_tile_pair(
        inputs.generated, inputs.real, task.evaluator.protocol, config.gs_points, seed
    )
    group_count, (generated_groups, real_groups) = assign_writer_groups(generated.lines, real.lines)
    no_interval_reason = get_no_interval_reason(generated.lines, real.lines)
    if config.gs_draws < interval.MIN_DRAW_COUNT:
        no_interval_reason = f"it needs at least {interval.MIN_DRAW_COUNT} draws"
    baseline_tiles = _sample_baseline_tiles(generated, real, seed)
    tile_sets: list[GroupedTiles] = [
        (generated.pixels, None if no_interval_reason else generated_groups),
        (real.pixels, None if no_interval_reason else real_groups),
        *((tiles, None) for tiles in baseline_tiles),
    ]
    generated_times, real_times, *baseline_times = _get_cached_living_times(task, tile_sets)

    score = Score(interval.compute_score(generated_times, real_times), len(generated.pixels))
    # No generated image affects `target_count`, so all methods get one signature.
    score.signature_parts = {"points": target_count, "draws": config.gs_draws}
    score.statistics = ScoreStatistics(
        Features(generated.pixels, generated.lines.writers),
        partial(compute_tile_distance, score.n, real_times, seed),
    )
    if no_interval_reason:
        score.reasons["interval"] = no_interval_reason
    else:
        score.low, score.high = interval.compute_interval(generated_times, real_times, group_count)
    if baseline_times:
        generated_subset, real_subset, reference = baseline_times
        score.real_baseline = RealBaseline(
            real=interval.compute_score(real_subset, reference),
            generated=interval.compute_score(generated_subset, reference),
            n=len(baseline_tiles[0]),
        )
    else:
        score.reasons["floor"] = "there are too few real images to split in half"
    if score.value == 0:
        score.warnings.append(
            "gs is 0, which it also is when both sets are too small to have any holes."
        )
    return score


def sample_tiles(
    image_sets: Sequence[ImageSet],
    protocol: EvaluationProtocol,
    config: EvaluationConfig,
    seed: int,
) -> list[Tiles]:
    """Return the tiles that `score_gs` compares, given the generated and the real set."""
    generated, real = image_sets
    return list(_sample_tile_pair(generated, real, protocol, config.gs_points, seed)[1:])


def compute_tile_distance(tile_count: int, real_times: Array, seed: int, tiles: Features) -> float:
    """Return the GS of `tiles`, truncated or repeated to `tile_count`, against `real_times`.

    Swapping writers in a paired test changes the number of tiles, which GS depends on.
    """
    indices = np.resize(create_rng("tiles", seed).permutation(len(tiles)), tile_count)
    times = compute_living_times((tiles.values[indices], None), real_times.shape[1], seed)
    return interval.compute_score(times, real_times)


def compute_living_times(grouped_tiles: GroupedTiles, draw_count: int, seed: int) -> Array:
    """Return `sample_living_times` for `draw_count` seeded draws of landmarks."""
    tiles, groups = grouped_tiles
    distances, rng = compute_squared_distances(tiles), create_rng("landmarks", seed)
    return interval.sample_living_times(distances, groups, draw_count, rng, map_in_threads)


def _get_cached_living_times(task: ScoringTask, tile_sets: Sequence[GroupedTiles]) -> list[Array]:
    draw_count, seed = task.evaluator.config.gs_draws, task.seed
    keys = [
        compute_digest(
            tiles.shape,
            hashlib.sha256(tiles.data).hexdigest(),
            groups is not None and groups.tolist(),
        )
        for tiles, groups in tile_sets
    ]
    times = ArrayCache("living times", task.metric.version, draw_count, seed).get_or_compute_many(
        dict(zip(keys, tile_sets, strict=True)),
        lambda batch: np.array([compute_living_times(tiles, draw_count, seed) for tiles in batch]),
        batch_size=1,
        description="Geometry Score",
        distributed=task.evaluator.device_context.distributed,
    )
    return [times[key] for key in keys]


def _sample_baseline_tiles(generated: Tiles, real: Tiles, seed: int) -> list[Array]:
    """Return the tiles of the three sets of `sample_baseline_sets`, or none if they are too few."""
    # Images are split, and not tiles, because neighboring tiles overlap.
    subsets = sample_baseline_sets(
        generated.get_distinct_lines(), real.get_distinct_lines(), seed, min_row_count=1
    )
    tile_sets = list(map(Tiles.select_pixels, (generated, real, real), subsets))
    tile_count = min(map(len, tile_sets))
    return [tiles[:tile_count] for tiles in tile_sets] if tile_count >= LANDMARK_COUNT else []


def _sample_tile_pair(
    generated: ImageSet, real: ImageSet, protocol: EvaluationProtocol, max_count: int, seed: int
) -> tuple[int, Tiles, Tiles]:
    """Return the real set's tile count, at most `max_count`, and equally many tiles of each set.

    The filtration length depends on the tile count, so the real set alone determines that count.
    A reference program's tiling permits no extra crops, so both sets get the smaller count.
    """
    real_tiles = _sample_set_tiles(real, protocol, max_count, seed)
    target_count = len(real_tiles.pixels)
    min_count = target_count if protocol.tile_transform is transforms.split_into_tiles else 0
    generated_tiles = _sample_set_tiles(generated, protocol, max_count, seed, min_count)
    tile_count = min(target_count, len(generated_tiles.pixels))
    return target_count, generated_tiles.truncate(tile_count), real_tiles.truncate(tile_count)


def _sample_set_tiles(
    image_set: ImageSet, protocol: EvaluationProtocol, max_count: int, seed: int, min_count: int = 0
) -> Tiles:
    select = image_set.resample_to_count if protocol.repeat_for_tiles else image_set.select_subset
    subset = select(max_count, seed)
    stacks = transform_samples(seed_samples(subset, seed), protocol.tile_transform)
    tiles = [tile for stack in stacks for tile in stack]
    line_indices = np.repeat(np.arange(len(stacks)), [len(stack) for stack in stacks])
    if len(tiles) < min_count:
        # Repeated tiles would add no witnesses and bias the hole counts; crops at new offsets do.
        extra_samples = subset.resample_to_count(min_count - len(tiles), seed)
        crops = transform_samples(seed_samples(extra_samples, seed), transforms.crop_random_tile)
        tiles += [tile for stack in crops for tile in stack]
        index_by_sample = {sample: index for index, sample in enumerate(subset)}
        line_indices = np.append(
            line_indices, [index_by_sample[sample] for sample in extra_samples]
        )
    indices = create_rng("tiles", seed).permutation(len(tiles))[:max_count]
    lines = attach_writers(np.arange(len(subset)), subset)
    return Tiles(np.array([tiles[index] for index in indices]), lines[line_indices[indices]])

"""Cutting one polygon out of a page, straightened along its baseline."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from bench.data.page_xml.background import fill_outside
from bench.data.page_xml.layout import TextLine
from metrics.features import Array

# Lengths are in line heights, where a line's height is its polygon's mean thickness.
_NODE_SPACING = 0.25
_STRIP_WIDTH = 0.75
_SMOOTHING_SIGMA = 1.5  # Following every corner of a baseline would bend single letters.
_MIN_BASELINE_LENGTH = 1.0  # A shorter baseline's slope is mostly annotation noise.
_MIN_ASCENDER_OFFSET = 0.05
_MAX_STRETCH = 0.5  # The fraction by which unbending may widen or narrow any part of a letter.
_MAX_SKEW_DEGREES = 30
_MAX_DESKEWED_HEIGHT = 0.85  # as a fraction of the height before deskewing
_MIN_DESKEWED_ASPECT = 3
_MAX_NODE_COUNT = 256
_MAX_EDGE_LENGTH = 16  # in pixels
# Bilinear resampling takes half the time. Networks scale a taller line down, which hides its blur.
_MAX_BICUBIC_HEIGHT = 64


def compute_area(polygon: Array) -> float:
    x, y = (polygon - polygon[0]).T
    return abs(float(x[:-1] @ y[1:] - x[1:] @ y[:-1])) / 2


def subdivide_polygon(polygon: Array) -> Array:
    """Return `polygon` with further vertices on its edges, so that it can be bent or clamped."""
    closed = np.vstack([polygon, polygon[:1]])
    distances = _measure_distances(closed)
    samples = np.union1d(distances, np.arange(0, distances[-1], _MAX_EDGE_LENGTH))
    return _interpolate_points(samples, distances, closed)


def _measure_distances(points: Array) -> Array:
    """Return the arc length from the first point to each point."""
    return np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])


def _interpolate_points(samples: Array, distances: Array, points: Array) -> Array:
    return np.column_stack([np.interp(samples, distances, values) for values in points.T])


def get_normals(tangents: Array) -> Array:
    """Return the unit vectors that point from the ascenders to the descenders."""
    return tangents[..., ::-1] * (-1, 1)


@dataclass(frozen=True)
class _Curve:
    """A smooth curve, and its coordinate system of arc length and distance below the curve."""

    distances: Array
    points: Array
    tangents: Array

    @classmethod
    def from_direction(cls, direction: Array) -> "_Curve":
        return cls(np.zeros(1), np.zeros((1, 2)), direction[None])

    @classmethod
    def from_baseline(cls, baseline: Array, line_height: float) -> "_Curve":
        distances = _measure_distances(baseline)
        node_count = math.ceil(distances[-1] / (_NODE_SPACING * line_height)) + 1
        samples = np.linspace(0, distances[-1], min(node_count, _MAX_NODE_COUNT))
        nodes = _interpolate_points(samples, distances, baseline)
        # Local linear regression: unlike a moving average, it keeps the length and the end slopes.
        offsets = samples - samples[:, None]
        kernel = np.exp(-0.5 * (offsets / max(_SMOOTHING_SIGMA * line_height, samples[1])) ** 2)
        first, second = ((kernel * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
        weights = kernel * (second - first * offsets)
        points = weights @ nodes / weights.sum(axis=1, keepdims=True)
        tangents = np.gradient(points, axis=0)
        tangents /= np.maximum(np.hypot(*tangents.T), 1e-9)[:, None]
        return cls(_measure_distances(points), points, tangents)

    def evaluate(self, distances: Array) -> tuple[Array, Array]:
        """Return the points and tangents at `distances`. The curve is straight beyond its ends."""
        tangents = _interpolate_points(distances, self.distances, self.tangents)
        excess = distances - distances.clip(0, self.distances[-1])
        points = _interpolate_points(distances, self.distances, self.points)
        return points + excess[:, None] * tangents, tangents

    def project(self, points: Array, step_count: int = 3) -> Array:
        """Convert page coordinates to the curve's, refining the nearest node `step_count` times."""
        nearest = ((self.points**2).sum(axis=1) - 2 * points @ self.points.T).argmin(axis=1)
        distances = self.distances[nearest]
        for _ in range(step_count):
            feet, tangents = self.evaluate(distances)
            distances = distances + ((points - feet) * tangents).sum(axis=1)
        return np.column_stack([distances, ((points - feet) * get_normals(tangents)).sum(axis=1)])

    def compute_max_curvature(self) -> float:
        turns = np.hypot(*np.diff(self.tangents, axis=0).T)
        return float((turns / np.maximum(np.diff(self.distances), 1e-9)).max())


def cut_line(page: Image.Image, line: TextLine) -> Image.Image:
    """Return the upright, straight image of a line of a grayscale page, at the page's resolution.

    Each column is sampled along the baseline's normal, so letters are rotated and not sheared.
    """
    line = replace(line, polygon=subdivide_polygon(line.polygon))
    curve = _fit_curve(line)
    outline = curve.project(line.polygon).round(3)
    start, end = np.floor(outline.min(axis=0)), np.ceil(outline.max(axis=0)) + 1
    width, height = (end - start).astype(int).tolist()

    is_straight = len(curve.points) == 1
    strip_width = width if is_straight else math.ceil(_STRIP_WIDTH * height)
    columns = [*range(0, width, strip_width), width]
    feet, tangents = curve.evaluate(start[0] + np.array(columns))
    tops, bottoms = (feet + row * get_normals(tangents) for row in (start[1], start[1] + height))
    boxes = [(left, 0, right, height) for left, right in pairwise(columns)]
    quads = np.hstack([tops[:-1], bottoms[:-1], bottoms[1:], tops[1:]]).tolist()
    mesh = list(zip(boxes, quads, strict=True))
    resampling = (
        Image.Resampling.BICUBIC if height < _MAX_BICUBIC_HEIGHT else Image.Resampling.BILINEAR
    )
    image = page.transform((width, height), Image.Transform.MESH, mesh, resampling)

    mask = Image.new("1", image.size)
    ImageDraw.Draw(mask).polygon((outline - start).round().ravel().tolist(), fill=1)
    corners = np.vstack([tops, bottoms])
    if (corners < 0).any() or (corners > page.size).any():  # Pillow samples black there.
        coverage = Image.new("1", page.size, 1).transform(image.size, Image.Transform.MESH, mesh)
        mask = ImageChops.logical_and(mask, coverage)
    return fill_outside(image, mask)


def _fit_curve(line: TextLine) -> _Curve:
    polygon, baseline, length = line.polygon, line.baseline, float(np.hypot(*line.chord))
    if length < 1:
        return _Curve.from_direction(_estimate_direction(polygon, line.rotation))
    direction = line.chord / length
    line_height = max(compute_area(polygon) / np.ptp(polygon @ direction), 1)
    if length < _MIN_BASELINE_LENGTH * line_height:
        quarter_turns = round(math.atan2(-direction[1], direction[0]) / (math.pi / 2))
        direction = _get_direction(90 * quarter_turns)
        baseline = baseline.mean(axis=0) + np.outer([-0.5, 0.5], direction) * line_height
    curve = _Curve.from_baseline(baseline, line_height)
    depths = curve.project(polygon, step_count=1)[:, 1]
    # A leftward baseline belongs to an upside-down line, or was drawn backward. Letters stand on
    # their baseline, so it is the former only if the polygon lies mostly on the ascenders' side.
    if -direction[0] > abs(direction[1]) and depths.mean() > -_MIN_ASCENDER_OFFSET * line_height:
        curve, direction = _Curve.from_baseline(baseline[::-1], line_height), -direction
    stretch = curve.compute_max_curvature() * np.abs(depths).max()
    return curve if 1e-6 < stretch <= _MAX_STRETCH else _Curve.from_direction(direction)


def _get_direction(degrees: float | Array) -> Array:
    radians = np.radians(degrees)
    return np.stack([np.cos(radians), -np.sin(radians)], axis=-1).round(12)


def _estimate_direction(polygon: Array, rotation: float) -> Array:
    """Return the direction near `rotation` in which `polygon` is thinnest, if it clearly slopes."""
    stated = _get_direction(rotation)
    directions = _get_direction(rotation + np.arange(-_MAX_SKEW_DEGREES, _MAX_SKEW_DEGREES, 0.25))
    heights = np.ptp(polygon @ get_normals(directions).T, axis=0)
    best, height = directions[heights.argmin()], heights.min()
    is_thinner = height < _MAX_DESKEWED_HEIGHT * np.ptp(polygon @ get_normals(stated))
    is_long = np.ptp(polygon @ best) > _MIN_DESKEWED_ASPECT * height
    return best if is_thinner and is_long else stated

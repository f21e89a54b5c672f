"""Finding the line of writing in a photo, which may be tilted and show more than the line."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage, signal

from metrics.preprocessing.morphology import (
    WHITE,
    Mask,
    Pixels,
    apply_closing,
    compute_quantile,
    dilate,
    erode,
    find_bounds,
)
from metrics.preprocessing.pipeline import preprocess_image

Floats = NDArray[np.floating]
Points = NDArray[np.complexfloating]
"""Positions as x + iy, so that a multiplication rotates them."""

# For the reduced image that is searched. Lengths are in its pixels.
_ANALYSIS_SIZE = 1200
_BACKGROUND_RADIUS = 12
_CORNER_SIGMA = 2.0
_MIN_STRENGTH = 0.012
_MAX_EDGE_RATIO = 0.75
_MAX_TEXTURE = 0.1
_MIN_SCALE_GAIN = 1.1
_MIN_PATTERN_SIZE = 300  # A narrower frame may show no paper without writing.
_MIN_POINT_COUNT = 100
_MAX_POINT_COUNT = 20_000
# As fractions of the maximum.
_MIN_RELATIVE_CORNER = 0.4
_MIN_RELATIVE_CROSSING = 0.2
_MIN_ROW_PROMINENCE = 0.2
_MIN_CLUSTER_MASS = 0.1
_CORE_DENSITY = 0.5
_MIN_VALLEY_DEPTH = 0.35  # between two lines, as a fraction of the lower one's density
# In core heights. The core is the dense band of a line, without its ascenders and descenders.
_MAX_EXTENT = 2.5
_SIDE_MARGIN = 1
_MARK_RANGE = (-2, 1.3)
_MAX_NEIGHBOR_OVERLAP = 0.15
_MIN_CLUTTER_GAP = 2
_MAX_WORD_GAP = 7
_MIN_CLEARANCE = 1.5  # from a whole line's middle to the top and bottom of the frame

_MAX_CORE_HEIGHT = 48  # in pixels of the result
_MIN_RULE_COVERAGE = 0.7  # of the band's rows


@dataclass(frozen=True)
class PhotoLine:
    """A line's position, in pixels of the photo."""

    angle: float
    """Clockwise from horizontal, in degrees from -90 to 90."""
    center: tuple[float, float]
    length: float
    core_height: float
    free_range: tuple[float, float]
    """The offsets from its middle, in core heights, of the neighbors' cores above and below."""
    line_count: int
    """The number of whole lines in the photo. A line that the frame cuts is not counted."""

    @property
    def has_neighbors(self) -> bool:
        return bool(np.isfinite(self.free_range).any())

    @property
    def reduction_factor(self) -> int:
        """The photo's pixels per pixel of `cut_line`'s result."""
        return max(1, int(self.core_height / _MAX_CORE_HEIGHT))


@dataclass(frozen=True)
class _Strokes:
    """Corner strengths and gradients on the paper, in a photo that is reduced by `factor`."""

    factor: int
    corners: Floats
    dx: Floats
    dy: Floats


def locate_line(photo: Image.Image) -> PhotoLine | None:
    """Return the photo's most prominent whole line, or None if it has no writing."""
    strokes = _detect_strokes_at_best_scale(photo.convert("L"))
    if strokes is None:
        return None
    corners, factor = _select_strongest(strokes.corners, _MIN_RELATIVE_CORNER), strokes.factor
    if min(corners.shape) >= _MIN_PATTERN_SIZE:
        corners *= _find_dense_corners(strokes.corners)
    if np.count_nonzero(corners) < _MIN_POINT_COUNT:
        return None
    angle = _estimate_angle(*_list_points(corners))
    direction = complex(np.exp(1j * np.radians(angle)))

    # Corners gather at the top and bottom of small letters, but the strokes across a line fill it.
    crossings = np.abs(strokes.dx * direction.real + strokes.dy * direction.imag)
    crossings *= dilate(corners > 0, _BACKGROUND_RADIUS // 2)
    points, weights = _list_points(_select_strongest(crossings, _MIN_RELATIVE_CROSSING))
    if len(points) < _MIN_POINT_COUNT:
        return None
    weights = np.minimum(weights, 2 * weights.min())  # A bold neighbor must not hide a faint line.
    return _select_line(points / direction, weights, angle, factor, len(corners))


def _select_line(
    aligned: Points, weights: Floats, angle: float, factor: int, frame_height: int
) -> PhotoLine:
    """`aligned` are the stroke points of the reduced photo, rotated by `-angle` to be level."""
    direction = np.exp(1j * np.radians(angle))
    lines, masses, clearances = [], [], []
    cores = _find_cores(aligned.imag, weights)
    for top, bottom in cores:
        in_core = (aligned.imag >= top) & (aligned.imag <= bottom)
        height = bottom - top
        left, right, mass = _find_span(aligned.real[in_core], weights[in_core], height)
        axis = (np.linspace(left, right) + 1j * (top + bottom) / 2) * direction
        center = axis.mean() * factor
        lines.append((center.real, center.imag, (right - left) * factor, height * factor))
        masses.append(mass)
        clearances.append(np.median(np.minimum(axis.imag, frame_height - axis.imag)) / height)
    # Prefer a whole line. If the frame cuts every line, take the one that it cuts least.
    is_whole = np.array(clearances) >= min(_MIN_CLEARANCE, max(clearances))
    whole_masses = is_whole * np.array(masses)
    line_count = np.count_nonzero(2 * whole_masses > whole_masses.max())
    index = int(whole_masses.argmax())
    top, bottom = cores[index]
    above = cores[index - 1][1] if index else -np.inf
    below = cores[index + 1][0] if index + 1 < len(cores) else np.inf
    start, end = ((edge - (top + bottom) / 2) / (bottom - top) for edge in (above, below))
    x, y, length, core_height = lines[index]
    return PhotoLine(angle, (x, y), length, core_height, (start, end), int(line_count))


def _detect_strokes_at_best_scale(photo: Image.Image) -> _Strokes | None:
    """Reduce `photo` until its corners stop getting stronger, as those of a close-up do."""
    best, factor = None, -(-max(photo.size) // _ANALYSIS_SIZE)
    while min(photo.size) > 2 * _BACKGROUND_RADIUS * factor:
        darkness, background = _flatten_lighting(
            np.asarray(photo.reduce(factor)), _BACKGROUND_RADIUS
        )
        dy, dx = np.gradient(ndimage.gaussian_filter(darkness, 0.8))
        is_paper = _find_paper(darkness, background)
        corners = _measure_corner_strength(dx, dy) * is_paper
        if best and _measure_peak(corners) <= _MIN_SCALE_GAIN * _measure_peak(best.corners):
            break
        best, factor = _Strokes(factor, corners, dx * is_paper, dy * is_paper), 2 * factor
    return best


def _flatten_lighting(pixels: Pixels, radius: int) -> tuple[Floats, Pixels]:
    """Return each pixel's darkness from 0 to 1 relative to its background, and that background."""
    background = apply_closing(pixels, radius)
    # The floor keeps the noise and the grain of a dark table from being amplified.
    floor = max(1, compute_quantile(background[::4, ::4], 0.95) // 3)
    return (background - pixels) / np.maximum(background, floor).astype(np.float32), background


def _find_paper(darkness: Floats, background: Pixels) -> Mask:
    """Exclude a textured table, and the paper's edge, where grain and rules end in corners."""
    is_edge = erode(background, 2) < _MAX_EDGE_RATIO * dilate(background, 2)
    # Between its strokes, paper is as light as its background.
    is_smooth = ndimage.uniform_filter(erode(darkness, 1), 4 * _BACKGROUND_RADIUS) < _MAX_TEXTURE
    return is_smooth & ~dilate(is_edge, _BACKGROUND_RADIUS // 2)


def _measure_corner_strength(dx: Floats, dy: Floats) -> Floats:
    """Return the root of the structure tensor's smaller eigenvalue (Shi and Tomasi).

    Handwriting curves, so it is strong. Rules, edges, shadows and wood grain are straight.
    """
    xx, yy, xy = (ndimage.gaussian_filter(p, _CORNER_SIGMA) for p in (dx * dx, dy * dy, dx * dy))
    return np.sqrt(np.maximum((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy), 0))


def _measure_peak(strength: Floats) -> float:
    """Return a maximum that ignores a few specks."""
    rank = -3 * _MIN_POINT_COUNT
    return float(np.partition(strength, rank, axis=None)[rank])


def _select_strongest(strength: Floats, min_fraction: float) -> Floats:
    """Zero the noise, and whatever is much fainter than the writing."""
    return strength * (strength > max(min_fraction * _measure_peak(strength), _MIN_STRENGTH))


def _find_dense_corners(strength: Floats) -> Mask:
    """Exclude the corners of squared paper, which are sparse, and equally dense everywhere."""
    density = ndimage.gaussian_filter(strength, _BACKGROUND_RADIUS / 2)
    pattern_density = np.quantile(dilate(density, 3 * _BACKGROUND_RADIUS)[::4, ::4], 0.25)
    return density > min(1.5 * pattern_density, 0.6 * _measure_peak(density))


def _list_points(strength: Floats) -> tuple[Points, Floats]:
    rows, columns = np.nonzero(strength)
    step = 1 + len(rows) // _MAX_POINT_COUNT
    return (columns + 0.5 + 1j * (rows + 0.5))[::step], strength[rows, columns][::step]


def _project_points(positions: Floats, weights: Floats, sigma: float) -> tuple[Floats, float]:
    """Return the smoothed density along `positions`, and the position of its first element."""
    origin = positions.min() - 4 * sigma
    bins = (positions - origin).astype(np.intp)
    density = np.bincount(bins, weights, bins.max() + round(4 * sigma) + 1)
    return ndimage.gaussian_filter1d(density, sigma), origin


def _estimate_angle(points: Points, weights: Floats) -> float:
    """Return the angle at which the projection profile is most concentrated."""

    def measure_concentration(angle: float) -> float:
        offsets = (points * np.exp(-1j * np.radians(angle))).imag
        return float(np.square(_project_points(offsets, weights, 2)[0]).sum())

    coarse_angle = max(range(-89, 91), key=measure_concentration)
    return float(max(coarse_angle + np.linspace(-1, 1, 21), key=measure_concentration))


def _find_cores(offsets: Floats, weights: Floats) -> list[tuple[float, float]]:
    """Return the top and bottom of each dense band."""
    density, _ = _project_points(offsets, weights, 2)
    # The width of the densest band sets the scale at which bands are distinct.
    height = signal.peak_widths(density, [density.argmax()], 1 - _CORE_DENSITY)[0][0]
    density, origin = _project_points(offsets, weights, max(2, height / 4))
    peaks, properties = signal.find_peaks(density, prominence=_MIN_ROW_PROMINENCE * density.max())
    peaks = peaks[properties["prominences"] > _MIN_VALLEY_DEPTH * density[peaks]]
    *_, tops, bottoms = signal.peak_widths(density, peaks, 1 - _CORE_DENSITY)
    return list(zip(tops + origin, bottoms + origin + 1, strict=True))


def _find_span(positions: Floats, weights: Floats, core_height: float) -> tuple[float, ...]:
    """Return the start, end and weight of the heaviest run of `positions` without a wide gap."""
    order = positions.argsort()
    positions, weights = positions[order], weights[order]
    gaps = np.diff(positions, prepend=positions[0]) / core_height
    runs, clusters = (np.cumsum(gaps > limit) for limit in (_MAX_WORD_GAP, _MIN_CLUTTER_GAP))
    in_run = runs == np.bincount(runs, weights).argmax()
    # A light cluster at either end is more often the paper's edge or a rule than a word.
    masses = np.bincount(clusters, weights * in_run)
    span = positions[masses[clusters] >= _MIN_CLUSTER_MASS * masses.max()]
    return span[0], span[-1], masses.sum()


def cut_line(photo: Image.Image, line: PhotoLine) -> Image.Image:
    """Return `line` level and alone, in grayscale on white."""
    factor = line.reduction_factor
    core_height = line.core_height / factor
    pixels = np.asarray(photo.convert("L").reduce(factor))
    darkness, _ = _flatten_lighting(pixels, max(_BACKGROUND_RADIUS, round(core_height / 2)))
    flat = Image.fromarray((WHITE * (1 - darkness)).round().astype(np.uint8))

    width = round(line.length / factor + 2 * _SIDE_MARGIN * core_height)
    height = round(2 * (_MAX_EXTENT + 0.5) * core_height)
    direction = np.exp(1j * np.radians(line.angle))
    corner = complex(*line.center) / factor - complex(width, height) / 2 * direction
    cos, sin = direction.real, direction.imag
    band = flat.transform(
        (width, height),
        Image.Transform.AFFINE,
        (cos, -sin, corner.real, sin, cos, corner.imag),
        Image.Resampling.BICUBIC,
        fillcolor=compute_quantile(np.asarray(flat)[::4, ::4], 0.5),
    )
    band = Image.fromarray(_remove_dark_columns(np.asarray(band)))
    pixels = np.asarray(preprocess_image(band).image)
    pixels = _remove_neighbors(pixels, core_height, line.free_range)
    window = find_bounds(pixels < WHITE) or np.s_[:, :]
    return ImageOps.expand(Image.fromarray(pixels[window]), round(core_height / 2), WHITE)


def _remove_dark_columns(pixels: Pixels) -> Pixels:
    """Remove vertical rules, which darken more rows of a column than any letter does."""
    levels = np.quantile(erode(pixels, 1, (1,)), _MIN_RULE_COVERAGE, axis=0)
    background = np.median(levels)
    gains = np.where(levels < 0.95 * background, background / np.maximum(levels, 1), 1)
    return np.where(gains > 1, np.minimum(pixels * gains, background), pixels).astype(np.uint8)


def _remove_neighbors(
    pixels: Pixels, core_height: float, free_range: tuple[float, float]
) -> Pixels:
    """Keep the strokes that reach the core in the middle of `pixels`, and the marks near them."""
    offsets = (np.arange(len(pixels)) + 0.5 - len(pixels) / 2) / core_height
    depths = np.maximum(free_range[0] - offsets, offsets - free_range[1])  # in a neighbor's core
    ink_level = compute_quantile(pixels, 0.005)
    is_ink = pixels < (ink_level + 2 * WHITE) / 3
    is_ink[depths > _MAX_NEIGHBOR_OVERLAP] = False
    labels, count = ndimage.label(is_ink, np.ones((3, 3), bool))
    boxes = ndimage.find_objects(labels)
    sizes = [(0, 0), *([extent.stop - extent.start for extent in box] for box in boxes)]
    heights, widths = np.transpose(sizes) / core_height

    def find_components(region_labels: NDArray[np.integer]) -> Mask:
        is_present = np.bincount(region_labels.ravel(), minlength=count + 1) > 0
        return is_present & (heights > 0)

    # What remains of a rule is straight, and longer than any letter or dash.
    is_rule = ((heights > _MAX_EXTENT) & (8 * widths < heights)) | ((widths > 3) & (heights < 0.3))
    margin = round(_SIDE_MARGIN * core_height)
    is_letter = find_components(labels[np.abs(offsets) < 0.5, margin:-margin]) & ~is_rule
    is_near = dilate(dilate(is_letter[labels], round(0.7 * core_height)), round(core_height), (1,))
    is_far = (offsets != offsets.clip(*_MARK_RANGE)) | (depths > -_MAX_NEIGHBOR_OVERLAP)
    is_mark = find_components(labels[is_near]) & ~find_components(labels[is_far])
    is_mark &= ~is_rule & (heights < 1) & ~find_components(labels[:, [0, -1]])
    is_mark &= find_components(labels[pixels < (ink_level + WHITE) / 2])
    is_writing = dilate((is_letter | is_mark)[labels], max(2, round(core_height / 12)))
    return np.where(is_writing, pixels, np.uint8(WHITE))

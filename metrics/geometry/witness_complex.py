"""The relaxed witness complex (de Silva and Carlsson, 2004), up to triangles, and its persistence.

A point witnesses a simplex of landmarks at the filtration value by which its farthest vertex is
farther than the nearest landmark outside the simplex. gudhi's `WitnessComplex` builds the same
complex, one witness at a time. This module vectorizes over witnesses and over draws of landmarks.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, pairwise, permutations
from math import comb
from typing import NamedTuple

import numpy as np

from metrics.features import Array

_SIMPLEX_BLOCK_SIZE = 1 << 18


class _Cells(NamedTuple):
    """The edges or the triangles of all draws, sorted by draw."""

    faces: Array
    """One column per cell: an edge's landmarks, or a triangle's edge indices."""
    values: Array
    draws: Array


def compute_persistence_intervals(
    order: Array, distances: Array, limits: Array, landmark_count: int
) -> Iterator[Array]:
    """Yield for each draw the (birth, death) rows of its 1-dimensional holes, up to its limit.

    `order` lists each point's landmarks, nearest first, and `distances` their distances. Both have
    shape (ranks, draws, points). Ranks that are always more than the limit beyond the third may be
    omitted.
    """
    edges, triangles = _build_complex(order, distances, limits, landmark_count)
    cycles, birth_edges = _annotate_edges(edges, triangles, landmark_count, len(limits))
    boundaries = np.bitwise_xor.reduce(cycles.take(triangles.faces), axis=0)
    nontrivial = np.flatnonzero(boundaries)
    spans = _slice_by_draw(triangles.draws[nontrivial], len(limits))
    for births, span in zip(birth_edges, spans, strict=True):
        candidates = nontrivial[span][triangles.values[nontrivial[span]].argsort()]
        deaths = _find_deaths(len(births), boundaries[candidates], triangles.values[candidates])
        intervals = np.array([edges.values[births], deaths])
        yield intervals[:, intervals[0] < intervals[1]].T


def _build_complex(
    order: Array, distances: Array, limits: Array, landmark_count: int
) -> tuple[_Cells, _Cells]:
    """Return the edges, in filtration order within each draw, and the triangles."""
    edges, ids = _find_witnessed_simplices(order, distances, limits, landmark_count, 2)
    # Ties may be broken freely. Edges between landmarks that are nearest to many points go first,
    # which leaves far fewer basis cycles.
    counts = np.array([np.bincount(nearest, minlength=landmark_count) + 1 for nearest in order[0]])
    tie_breakers = -counts[edges.draws, edges.faces].prod(axis=0)
    edge_order = np.lexsort((tie_breakers, edges.values, edges.draws))
    edges = _Cells(*(field.take(edge_order, axis=-1) for field in edges))
    edge_indices = np.full((len(limits), comb(landmark_count, 2)), len(edge_order))
    edge_indices[edges.draws, ids[edge_order]] = np.arange(len(edge_order))

    (_, values, draws), ids = _find_witnessed_simplices(order, distances, limits, landmark_count, 3)
    edge_ids = _list_triangle_edges(landmark_count).take(ids, axis=1)
    faces = edge_indices.take(edge_ids + draws * edge_indices.shape[1])
    # A triangle enters the filtration no earlier than its edges.
    values = np.maximum(values, np.append(edges.values, np.inf)[faces.max(axis=0)])
    present = np.flatnonzero(values < np.inf)
    return edges, _Cells(faces.take(present, axis=1), values[present], draws[present])


def _find_witnessed_simplices(
    order: Array, distances: Array, limits: Array, landmark_count: int, size: int
) -> tuple[_Cells, Array]:
    """Return the simplices of `size` vertices that have a witness, and their ids."""
    simplices, ids_by_code = _list_simplices(landmark_count, size)
    simplex_count, rank_stride = simplices.shape[1], order[0].size
    values = np.full(len(limits) * simplex_count, np.inf)
    offsets = simplex_count * np.arange(len(limits))
    values[ids_by_code.take(_encode_vertices(order[:size], landmark_count)) + offsets[:, None]] = 0

    # Any other simplex has a point's `prefix` nearest landmarks, lacks the next, and ends at
    # `last`, an index into the flattened `order` and `distances`.
    last = np.flatnonzero(distances[size:] - distances[size - 1] <= limits[:, None])
    last += size * rank_stride
    for prefix in reversed(range(size)):
        rank = last // rank_stride
        point = last - rank * rank_stride
        draw = point // order.shape[2]
        slack = distances.take(last) - distances[prefix].take(point)
        if prefix < size - 1:
            near = np.flatnonzero(slack <= limits[draw])
            last, rank, point, draw, slack = (a[near] for a in (last, rank, point, draw, slack))
        ends = [order.take(last), *(row.take(point) for row in order[:prefix])]
        end_codes = _encode_vertices(ends, landmark_count)
        for rows, ranks in _iter_combinations(rank - prefix - 1, size - prefix - 1, len(order)):
            middles = order.take((ranks + prefix + 1) * rank_stride + point[rows])
            ids = ids_by_code.take(_encode_vertices([end_codes[rows], *middles], landmark_count))
            np.minimum.at(values, ids + offsets[draw[rows]], slack[rows])

    present = np.flatnonzero(values < np.inf)
    draws, ids = np.divmod(present, simplex_count)
    return _Cells(simplices.take(ids, axis=1), values[present], draws), ids


def _iter_combinations(
    counts: Array, size: int, max_count: int
) -> Iterator[tuple[Array | slice, Array]]:
    """Yield, in blocks, every `size`-subset of each range(counts[i]): its i, and its elements."""
    if size == 0:
        yield slice(None), np.empty((0, len(counts)), int)
        return
    subsets = _list_simplices(max_count, size)[0]
    subset_counts = subsets[-1].searchsorted(np.arange(max_count))[counts]
    # Blocks bound the memory: if most points are equal, each witnesses nearly every triangle.
    step = _SIMPLEX_BLOCK_SIZE // subset_counts.max(initial=1)
    for start in range(0, len(subset_counts), step):
        block = subset_counts[start : start + step]
        rows = np.arange(len(block)).repeat(block)
        subset_indices = np.arange(len(rows)) - (block.cumsum() - block)[rows]
        yield rows + start, subsets.take(subset_indices, axis=1)


def _annotate_edges(
    edges: _Cells, triangles: _Cells, landmark_count: int, draw_count: int
) -> tuple[Array, list[list[int]]]:
    """Return each edge as a bit set of basis cycles, and by draw the edges that create them.

    Most edges enter together with a triangle, and are the sum of its other two edges. An edge that
    joins two trees of the spanning forest is zero. Each other edge is a new basis cycle.
    """
    first_edge, last_edge = triangles.faces.min(axis=0), triangles.faces.max(axis=0)
    middle_edge = triangles.faces.sum(axis=0) - first_edge - last_edge
    simultaneous = np.flatnonzero(triangles.values == edges.values[last_edge])
    cofaces = np.full(len(edges.values), -1)
    cofaces[last_edge[simultaneous]] = simultaneous
    is_sum = cofaces >= 0
    pairs = edges.faces.copy()
    pairs[:, is_sum] = first_edge[cofaces[is_sum]], middle_edge[cofaces[is_sum]]

    cycles: list[int] = []
    birth_edges: list[list[int]] = [[] for _ in range(draw_count)]
    singletons = "".join(map(chr, range(landmark_count)))
    for births, span in zip(birth_edges, _slice_by_draw(edges.draws, draw_count), strict=True):
        trees = singletons  # One label per landmark: `str.replace` is the fastest union here.
        for is_summed, a, b in zip(is_sum[span].tolist(), *pairs[:, span].tolist(), strict=True):
            if is_summed:
                cycles.append(cycles[a] ^ cycles[b])
            elif trees[a] != trees[b]:
                trees = trees.replace(trees[a], trees[b])
                cycles.append(0)
            else:
                cycles.append(1 << len(births))
                births.append(len(cycles) - 1)
    return np.array(cycles, object), birth_edges


def _find_deaths(cycle_count: int, boundaries: Array, values: Array) -> list[float]:
    """Return each cycle's death value, by reducing the boundaries in filtration order."""
    deaths = [np.inf] * cycle_count
    reduced_by_pivot: dict[int, int] = {}
    seen = set()
    for boundary, value in zip(boundaries.tolist(), values.tolist(), strict=True):
        if boundary not in seen:
            seen.add(boundary)
            reduced = boundary
            while (pivot := reduced.bit_length() - 1) in reduced_by_pivot:
                reduced ^= reduced_by_pivot[pivot]
            if reduced:
                reduced_by_pivot[pivot], deaths[pivot] = reduced, value
    return deaths


def _slice_by_draw(draws: Array, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(draws.searchsorted(np.arange(count + 1)).tolist())]


def _encode_vertices(vertices: Array | list[Array], base: int) -> Array:
    """Return the numbers whose digits in `base` are the vertices."""
    code: Array = vertices[0]
    for vertex in vertices[1:]:
        code = code * base + vertex
    return code


@cache
def _list_simplices(landmark_count: int, size: int) -> tuple[Array, Array]:
    """Return every simplex of `size` vertices, and its id by the code of any vertex order.

    Simplices are columns, in colexicographic order.
    """
    vertex_grid = np.indices((landmark_count,) * size, np.int16)
    simplices = np.array(np.nonzero((np.diff(vertex_grid, axis=0) < 0).all(axis=0))[::-1])
    ids_by_code = np.zeros(landmark_count**size, np.int32)
    for vertices in permutations(simplices):
        codes = _encode_vertices(list(vertices), landmark_count)
        ids_by_code[codes] = np.arange(simplices.shape[1])
    return simplices, ids_by_code


@cache
def _list_triangle_edges(landmark_count: int) -> Array:
    """Return the ids of the three edges of each triangle."""
    pairs = combinations(_list_simplices(landmark_count, 3)[0], 2)
    codes = [_encode_vertices(list(pair), landmark_count) for pair in pairs]
    return _list_simplices(landmark_count, 2)[1][codes]

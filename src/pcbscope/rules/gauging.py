"""Measures what defects of any shape leave of the conductors or gaps that they lie in."""

from collections.abc import Sequence

import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.context import ImagePair
from pcbscope.rules.findings import MATERIAL_NAMES, Material, Measurement
from pcbscope.rules.profiles import EDGE_LEVEL, CrossSections, convert_to_material, measure_widths, sample_lines

SEARCH_RADIUS_FACTOR = 1.25  # a feature is followed for this many wide feature widths each way
_RAY_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_RAY_DIRECTIONS = np.column_stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])
_RAY_STEPS = np.geomspace(0.01, 1, 40)  # in search radii; only the nearest edge needs precision
_NEAREST_EDGE_EXPONENT = 4
_SECTIONS_PER_DEFECT = 5
_MIN_LOSS_FRACTION = 0.7  # of the largest loss; a section through the defect's tip may only graze the feature


def measure_remaining_widths(
    pair: ImagePair, defects: Sequence[tuple[Material, Array]], search_radius: float
) -> list[Measurement]:
    """Measure across each of `defects`, which is a material and the points (count, 2) at which it is missing.

    The sections are perpendicular to the nearest edge of the reference, and follow the feature for `search_radius` px
    each way. Both sides of a pin hole count. Each result is that of the narrowest section.
    """
    if not defects:
        return []
    materials = np.array([material for material, _ in defects], np.int8)
    centers = np.array([_find_central_point(points) for _, points in defects]) - pair.origin
    normals = _find_edge_normals(pair.reference, centers, materials, search_radius)
    anchors = [_select_anchors(points, normal) for (_, points), normal in zip(defects, normals, strict=True)]
    sections = _create_sections(
        pair.reference,
        np.concatenate(anchors) - pair.origin,
        np.repeat(normals, _SECTIONS_PER_DEFECT, axis=0),
        np.repeat(materials, _SECTIONS_PER_DEFECT),
        search_radius,
    )
    nominal = measure_widths(pair.reference, sections).reshape(len(defects), -1)
    remaining = measure_widths(pair.capture, sections).reshape(len(defects), -1)
    losses = nominal - remaining
    is_deep = losses >= _MIN_LOSS_FRACTION * losses.max(axis=1, keepdims=True)
    narrowest = np.where(is_deep, remaining / np.maximum(nominal, 1), np.inf).argmin(axis=1)
    sections = sections.translate(pair.origin)
    return [
        Measurement(
            remaining_px=float(remaining[row, column]),
            nominal_px=float(nominal[row, column]),
            segment=sections.get_segment(row * _SECTIONS_PER_DEFECT + column),
            quantity=MATERIAL_NAMES[defects[row][0]].quantity,
        )
        if losses[row, column] > 0
        else Measurement()
        for row, column in enumerate(narrowest.tolist())
    ]


def _find_central_point(points: Array) -> Array:
    x, y = points.T
    return np.asarray(points[(np.square(x - x.mean()) + np.square(y - y.mean())).argmin()])


def _find_edge_normals(reference: Array, points: Array, materials: Array, search_radius: float) -> Array:
    ray_count = len(_RAY_ANGLES)
    distances = _measure_run_lengths(
        reference,
        np.repeat(points, ray_count, axis=0),
        np.tile(_RAY_DIRECTIONS, (len(points), 1)),
        np.repeat(materials, ray_count),
        _RAY_STEPS * search_radius,
    )
    weights = (distances.reshape(-1, ray_count) + 1) ** -_NEAREST_EDGE_EXPONENT
    # Directions are summed at twice their angle, so that the two edges of a trace agree instead of cancelling.
    angles = np.angle(weights @ np.exp(2j * _RAY_ANGLES)) / 2
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _select_anchors(points: Array, normal: Array) -> Array:
    """Return one of `points` on each of the lines along `normal` that pass through the most of them."""
    positions = points @ (-normal[1], normal[0])
    lines = (positions - positions.min()).astype(np.intp)
    counts = np.bincount(lines)
    # Pixels fall unevenly on oblique lines, so the neighboring lines count too.
    depths = np.convolve(counts, (1, 2, 1))[1:-1] * (counts > 0)
    deepest = np.argsort(-depths)[: min(_SECTIONS_PER_DEFECT, np.count_nonzero(counts))]
    point_indices = np.empty(len(counts), np.intp)
    point_indices[lines] = np.arange(len(points))
    return np.asarray(points[point_indices[deepest[np.arange(_SECTIONS_PER_DEFECT) % len(deepest)]]])


def _create_sections(
    reference: Array, anchors: Array, normals: Array, materials: Array, search_radius: float
) -> CrossSections:
    """Extend a line through each anchor to both edges of the material."""
    distances = _measure_run_lengths(
        reference,
        np.concatenate([anchors, anchors]),
        np.concatenate([-normals, normals]),
        np.concatenate([materials, materials]),
        np.arange(0.5, search_radius),
    )
    behind, ahead = distances.reshape(2, -1) - 0.5
    centers = anchors + normals * (ahead - behind)[:, None] / 2
    return CrossSections(centers, normals, ahead + behind, materials, np.zeros(len(anchors)))


def _measure_run_lengths(reference: Array, origins: Array, directions: Array, materials: Array, steps: Array) -> Array:
    """Return for each ray the first of `steps`, in px, that lies outside its material; or else the last one."""
    is_outside = convert_to_material(sample_lines(reference, origins, directions, steps), materials) < EDGE_LEVEL
    is_outside[:, -1] = True
    return np.asarray(steps[is_outside.argmax(axis=1)])

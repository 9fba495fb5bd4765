"""Fine registration: measures where the reference's copper edges appear, along their normals.

Only a few thousand short profiles are sampled, so the cost does not depend on the image's size. Legend, holes and the
outline have placement errors of their own, and take part only as weak anchors.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.transforms import transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.registration.least_squares import Anchors, Constraints, fit_registration
from pcbscope.registration.template import Template
from pcbscope.registration.transform import Registration

# Lengths named `_STEPS` are in units of a profile's sample spacing.
_PROFILE_RADIUS_STEPS = 7
_PROFILE_POSITIONS = np.arange(-_PROFILE_RADIUS_STEPS, _PROFILE_RADIUS_STEPS + 1, dtype=np.float32)
_LATERAL_POSITIONS = np.array([-1.3, 0, 1.3], np.float32)
_OUTLINE_MARGIN_STEPS = 16  # the outline is a stronger edge than covered copper, and must be out of reach
_SEARCH_SIGMA_STEPS = 2.5
_MEASUREMENT_SIGMA_STEPS = 0.7  # above the scatter of one edge, because neighbors' errors are correlated
_ETCH_BIAS_SIGMA_STEPS = 2.0
_MASK_OFFSET_SIGMA_STEPS = 0.1
_SCAN_LINE_COUNT = 56  # in each direction
_SEGMENT_COUNT = 40  # per scan line; each gives at most one edge
_MAX_EDGE_COUNT = 2400
_ROUGH_EDGE_COUNT = 800
_MIN_EDGE_COUNT = 12
_MAX_UNCROPPED_SIDE_PX = 1024  # a tile near the identity then needs no bounds
_MIN_EDGE_STEP = 10  # gray levels
_MIN_HOLE_LEVEL_SUM = 446  # of the copper layer and the drawing: 255 outside holes, and 510 inside
_MIN_COHERENCE = 0.8  # 1 for a straight edge, 0 for a corner
_FAINT_EDGE_RATIO = 0.15  # an edge with this fraction of the strong edges' contrast has half the weight
_SMALL_OFFSET_EDGE_COUNT = 300
_SMALL_OFFSET_PRIOR_FACTOR = 0.05  # a few edges in one corner of a tile must not stretch all of it


class Edges(NamedTuple):
    """Points (count, 2) on the reference's copper edges, in random order, with unit normals to the brighter side."""

    points: Array
    normals: Array
    is_exposed: Array  # in an opening of the solder mask


class EdgeOffsets(NamedTuple):
    offsets: Array  # along the normal, in reference px
    weights: Array  # from 0 (no edge found) to 1
    slopes: Array  # positive if the brighter side is the reference's


def refine_on_edges(
    image: ImagePyramid, template: Template, registration: Registration, anchors: Anchors | None = None
) -> Registration:
    """Refine `registration`, which must be within about 3 px of `image`.

    In the result, `is_inverted` tells whether most edges have the opposite contrast to the reference's.
    """
    step = max(1 / registration.scale, 1)
    all_edges = _get_edges(template, step)
    edges = Edges(*(values[_is_in_view(image, registration.map_to_image(all_edges.points))] for values in all_edges))
    if len(edges.points) < _MIN_EDGE_COUNT:
        return registration
    # Over-etching moves every edge along its normal, and the solder mask is printed with an offset of its own.
    exposed = edges.is_exposed[:, None]
    biases = _ETCH_BIAS_SIGMA_STEPS * np.hstack([exposed, ~exposed])
    nuisance = step * np.hstack([biases, _MASK_OFFSET_SIGMA_STEPS * exposed * edges.normals])
    nuisance_values = np.zeros(nuisance.shape[1])
    for spacing, edge_count in ((1.5 * step, _ROUGH_EDGE_COUNT), (step, _ROUGH_EDGE_COUNT), (step, _MAX_EDGE_COUNT)):
        points = edges.points[:edge_count]
        normals = edges.normals[:edge_count]
        expected = nuisance[:edge_count] @ nuisance_values
        measured = measure_edge_offsets(image, registration, points + normals * expected[:, None], normals, spacing)
        weights = measured.weights / (_MEASUREMENT_SIGMA_STEPS * spacing) ** 2
        constraints = Constraints(points, normals, measured.offsets, weights)
        outlier_scales = (3 * spacing, 1.5 * spacing)
        registration, update = fit_registration(
            registration, constraints, outlier_scales, True, nuisance[:edge_count], anchors=anchors
        )
        nuisance_values += update
    return replace(registration, is_inverted=bool(np.sign(measured.slopes) @ measured.weights < 0))


def correct_small_offset(
    image: ImagePyramid, template: Template, registration: Registration, spacing: float
) -> tuple[Registration, float]:
    """Correct the homography of `registration`, which has a scale of 1, from a few edges within 3 times `spacing` px.

    Returns the result and the root mean square distance, in px, by which it moves the edges.
    """
    points, normals, _ = (values[:_SMALL_OFFSET_EDGE_COUNT] for values in _get_edges(template, 1))
    if len(points) < _MIN_EDGE_COUNT:
        return registration, 0.0
    offsets, weights, _ = measure_edge_offsets(image, registration, points, normals, spacing)
    constraints = Constraints(points, normals, offsets, weights / (_MEASUREMENT_SIGMA_STEPS * spacing) ** 2)
    etch_bias = np.full((len(points), 1), _ETCH_BIAS_SIGMA_STEPS)
    outlier_scales = (4 * spacing, 2 * spacing)
    fitted, _ = fit_registration(
        registration, constraints, outlier_scales, False, etch_bias, _SMALL_OFFSET_PRIOR_FACTOR
    )
    movements = transform_points(points, registration.to_reference @ fitted.to_image) - points
    return fitted, math.sqrt(((movements * normals).sum(axis=1) ** 2).mean())


def measure_edge_offsets(
    image: ImagePyramid, registration: Registration, points: Array, normals: Array, spacing: float
) -> EdgeOffsets:
    """Find the edge of `image` that is nearest to each of the reference's `points`, with samples `spacing` apart."""
    count = len(points)
    displaced = points + registration.interpolate_displacement(points)
    tangents = normals[:, ::-1] * (1, -1)
    stacked = np.vstack([displaced, displaced + normals * spacing, displaced + tangents * spacing])
    centers, along, across = transform_points(stacked, registration.to_image).astype(np.float32).reshape(3, count, 2)
    starts = centers + _LATERAL_POSITIONS[:, None, None] * (across - centers)
    # OpenCV interpolates long rows faster, and the shape is otherwise irrelevant.
    x, y = (
        (starts[..., axis, None] + (along - centers)[:, axis, None] * _PROFILE_POSITIONS).reshape(-1, count)
        for axis in (0, 1)
    )
    samples = image.sample(x, y, spacing * registration.scale).reshape(3, count, len(_PROFILE_POSITIONS), -1)
    profiles = samples.sum(axis=0, dtype=np.float32)
    derivatives = profiles[:, 2:] - profiles[:, :-2]
    energy = np.einsum("ijk,ijk->ij", derivatives, derivatives)
    magnitudes = np.sqrt(cv2.GaussianBlur(energy, (3, 1), 0))
    inner = magnitudes[:, 1:-1]
    is_peak = (inner >= magnitudes[:, :-2]) & (inner > magnitudes[:, 2:])
    positions = _PROFILE_POSITIONS[2:-2]
    indices = (inner * is_peak * np.exp(-0.5 * (positions / _SEARCH_SIGMA_STEPS) ** 2)).argmax(axis=1)
    rows = np.arange(count)
    before, peaks, after = (magnitudes[rows, indices + shift] for shift in range(3))
    fractions = ((after - before) / (2 * np.maximum(2 * peaks - before - after, 1e-3))).clip(-0.5, 0.5)
    faint_contrast = _FAINT_EDGE_RATIO * np.sort(peaks)[count * 9 // 10] + 1
    weights = is_peak[rows, indices] * peaks**2 / (peaks**2 + faint_contrast**2)
    return EdgeOffsets((positions[indices] + fractions) * spacing, weights, derivatives[rows, indices + 1].sum(axis=1))


def _is_in_view(image: ImagePyramid, points: Array) -> Array:
    margin = _PROFILE_RADIUS_STEPS / 2
    return np.asarray(((points > margin) & (points < np.array([image.width, image.height]) - margin)).all(axis=1))


def _get_edges(template: Template, step: float) -> Edges:
    spacing = 2 ** round(math.log2(step))
    return template.get_cached(("edges", spacing), lambda: _extract_edges(template, spacing))


def _extract_edges(template: Template, spacing: int) -> Edges:
    """Sample the edges that the template shows at a resolution of `spacing` reference px."""
    rng = np.random.default_rng(0)
    pixels, scale = template.pyramid.get_level(spacing)
    origin = np.zeros(2, int)
    if max(template.size) > _MAX_UNCROPPED_SIDE_PX:
        origin, end = (template.bounds * scale).astype(int).reshape(2, 2)
        pixels = pixels[origin[1] : end[1], origin[0] : end[0]]
    horizontal = _find_crossings(pixels, rng)
    vertical = _find_crossings(pixels.swapaxes(0, 1), rng)[:, ::-1]
    points = rng.permutation(np.vstack([horizontal, vertical]) + origin + 0.5) / scale
    points = points[_is_copper_edge(template, points, spacing)][:_MAX_EDGE_COUNT]
    if not len(points):
        return Edges(points, points, np.zeros(0, bool))
    normals, coherence = _estimate_normals(template.pyramid, points, spacing)
    # Measuring the reference as a capture is measured cancels the bias of the method.
    identity = Registration(np.eye(3), np.array([0, 0, *template.size], np.float64))
    offsets, weights, slopes = measure_edge_offsets(template.pyramid, identity, points, normals, spacing)
    is_reliable = (coherence >= _MIN_COHERENCE) & (weights > 0) & (np.abs(offsets) <= 2 * spacing)
    points = (points + normals * offsets[:, None])[is_reliable]
    normals = (normals * np.where(slopes < 0, -1, 1)[:, None])[is_reliable]
    openings = template.artwork.mask_openings if template.artwork else None
    is_exposed = np.zeros(len(points), bool) if openings is None else _look_up(openings, points - normals * spacing) > 0
    return Edges(points, normals, is_exposed)


def _find_crossings(pixels: Array, rng: np.random.Generator) -> Array:
    """Return x, y (count, 2) of one strong edge in each segment of evenly spaced rows of `pixels`."""
    height, width = pixels.shape[:2]
    segment_px = max((width - 2) // _SEGMENT_COUNT, 8)
    segment_count = (width - 2) // segment_px
    rows = np.unique(np.linspace(0, height - 1, _SCAN_LINE_COUNT + 2)[1:-1].astype(int))
    lines = np.atleast_3d(pixels[rows, : segment_count * segment_px + 2]).mean(axis=2, dtype=np.float32)
    steps = np.abs(lines[:, 2:] - lines[:, :-2]).reshape(len(rows), segment_count, segment_px)
    if not steps.size:
        return np.empty((0, 2))
    # Without the noise, a binarized image would give only the leading edge of each trace.
    columns = (steps * (1 + 0.5 * rng.random(steps.shape, np.float32))).argmax(axis=2)
    strengths = steps.max(axis=2)
    row_indices, segments = np.nonzero(strengths >= max(_MIN_EDGE_STEP, _FAINT_EDGE_RATIO * strengths.max()))
    return np.column_stack([segments * segment_px + columns[row_indices, segments] + 1, rows[row_indices]])


def _estimate_normals(image: ImagePyramid, points: Array, spacing: float) -> tuple[Array, Array]:
    """Return the unit normals (count, 2), up to their sign, and the coherence of the structure tensor at `points`."""
    side = 7
    grid_y, grid_x = (np.mgrid[:side, :side].reshape(2, -1).astype(np.float32) - side // 2) * spacing
    centers = points.astype(np.float32)
    samples = image.sample(centers[:, :1] + grid_x, centers[:, 1:] + grid_y, spacing)
    gray = samples if not samples.shape[2:] else cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)
    stacked = gray.reshape(-1, side)
    dx, dy = (cv2.Scharr(stacked, cv2.CV_32F, *order).reshape(-1, side, side) for order in ((1, 0), (0, 1)))
    squared = ((dx + 1j * dy)[:, 1:-1, 1:-1] ** 2).reshape(len(points), -1)
    tensors = squared.sum(axis=1)
    angles = np.angle(tensors).astype(np.float64) / 2
    return np.column_stack([np.cos(angles), np.sin(angles)]), np.abs(tensors) / (np.abs(squared).sum(axis=1) + 1)


def _is_copper_edge(template: Template, points: Array, spacing: float) -> Array:
    """Exclude the `points` near the reference's border, an ignore zone, legend, a hole's rim or the outline."""
    margin = _PROFILE_RADIUS_STEPS * spacing / 2
    is_usable = ((points > margin) & (points < np.array(template.size) - margin)).all(axis=1)
    ring = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (0.7, 0.7), (-0.7, 0.7), (0.7, -0.7), (-0.7, -0.7)])
    neighbors = points[:, None] + ring * margin
    artwork = template.artwork
    for excluded in (template.ignored, artwork.legend if artwork else None):
        if excluded is not None:
            is_usable &= ~_look_up(excluded, neighbors).any(axis=1)
    if artwork:
        # The drawing is the inverse of the copper layer, except in holes.
        in_hole = (
            _look_up(artwork.copper, neighbors).astype(int) + _look_up(template.pixels, neighbors) > _MIN_HOLE_LEVEL_SUM
        )
        is_usable &= ~in_hole.any(axis=1)
    if artwork and artwork.board is not None:
        is_usable &= _look_up(artwork.board, points[:, None] + ring * _OUTLINE_MARGIN_STEPS * spacing).all(axis=1)
    return np.asarray(is_usable)


def _look_up(layer: Array, points: Array) -> Array:
    indices = points.astype(int).clip(0, np.array(layer.shape[1::-1]) - 1)
    return np.asarray(layer[indices[..., 1], indices[..., 0]])

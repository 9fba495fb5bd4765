"""Finds faint lines that run across an area from edge to edge, where no centerline leads across them."""

from bisect import bisect_left
from operator import itemgetter

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX
from pcbscope.rules.clustering import cluster_points
from pcbscope.rules.context import CheckContext, ImagePair
from pcbscope.rules.differences import find_core_points
from pcbscope.rules.findings import Material, compute_length, find_pixel_bounds
from pcbscope.rules.profiles import get_pixels, sample_image
from pcbscope.rules.topology import Neighborhood

_MIN_LENGTH_PX = 10  # a shorter line lies across a feature that has a centerline
_MIN_POINTS_PER_PX = 0.8
_MAX_LINE_THICKNESS_PX = 5.0
_GROWTH_PX = 12
_MIN_VALLEY_POINT_COUNT = 6
_FLANK_PX = 3.0  # plus the blur, from the line to where the material is intact
_FLANK_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)
_EDGE_OVERSHOOT_PX = 4
_MIN_EDGE_APPROACH = 0.17  # the sine of the smallest angle at which a line meets an edge: 10 degrees
_CUT_RADIUS_PX = 2  # bridges the gaps that noise leaves in the line
_MAX_RING_PX = 16
_MAX_TESTED_COUNT = 200


def find_cracks(context: CheckContext, material: Material) -> list[Array]:
    """Return the points (count, 2) of each faint line of missing `material` that would sever or join copper."""
    if context.mask.noise == 0 and context.mask.blur_px == 0:
        return []  # a binarized scan has no faint lines
    contrast = context.calibration.hairline_contrast
    depth = context.calibration.get_edge_tolerance(material)
    faint_points = find_core_points(context, material, depth, round(255 * (1 - contrast)))
    flank = _FLANK_PX + context.mask.blur_px
    valleys = _measure_valleys(context.mask.fraction, faint_points, material, flank)
    if not context.geometry.is_ideal:
        is_valley = valleys >= contrast
        valleys[is_valley] -= _measure_valleys(context.geometry.copper, faint_points[is_valley], material, flank)
    valley_points = faint_points[valleys >= contrast]

    lines = []
    for indices in cluster_points(valley_points, link_distance=4):
        if len(indices) < _MIN_VALLEY_POINT_COUNT:
            continue
        line = _grow_line(valley_points[indices], faint_points)
        length = compute_length(line)
        if length >= _MIN_LENGTH_PX and len(line) >= _MIN_POINTS_PER_PX * length:
            lines.append(line)
    tested = sorted(lines, key=len, reverse=True)[:_MAX_TESTED_COUNT]
    return [
        line
        for line in tested
        if not _is_on_annular_ring(context, line) and _is_spanning(context, line, material, depth + flank)
    ]


def _grow_line(valley: Array, faint_points: Array) -> Array:
    """Add to `valley` the `faint_points` around it, which are sorted by row, if together they are still a thin line.

    Where a line runs close beside an edge, it has no second flank and is no valley.
    """
    x, y, width, height = find_pixel_bounds(valley)
    first, last = (
        bisect_left(faint_points, row, key=itemgetter(1)) for row in (y - _GROWTH_PX, y + height + _GROWTH_PX)
    )
    rows = faint_points[first:last]
    grown = rows[(rows[:, 0] >= x - _GROWTH_PX) & (rows[:, 0] < x + width + _GROWTH_PX)]
    thickness = min(cv2.minAreaRect(grown.astype(np.float32))[1])
    return grown if thickness <= _MAX_LINE_THICKNESS_PX else valley


def _is_on_annular_ring(context: CheckContext, points: Array) -> bool:
    """Solder and plating draw dark arcs around a hole, and the hole's wall bridges a real crack there."""
    extent = compute_length(points)
    return bool(context.geometry.drilled_holes.compute_rim_distance(points.mean(axis=0)) < min(extent, _MAX_RING_PX))


def _measure_valleys(image: Array, points: Array, material: Material, flank: float) -> Array:
    """Return how far (count,), from 0 to 1, the material at each point lies below its two flanks."""
    x = points[:, 0] + flank * np.cos(_FLANK_ANGLES)[:, None]
    y = points[:, 1] + flank * np.sin(_FLANK_ANGLES)[:, None]
    rises = (sample_image(image, x, y).astype(np.int16) - get_pixels(image, points)) * int(material)
    return np.asarray(np.minimum(*np.split(rises, 2)).max(axis=0) / 255)


def _is_spanning(context: CheckContext, points: Array, material: Material, edge_distance: float) -> bool:
    """Whether `points`, extended to edges within `edge_distance` px of their ends, cut `material` in two."""
    direction = cv2.fitLine(points.astype(np.float32), cv2.DIST_L2, 0, 0.01, 0.01)[:2, 0]
    positions = points @ direction
    extensions = [
        _extend_to_edge(context, points[(sign * positions).argmax()], sign * direction, material, edge_distance)
        for sign in (-1, 1)
    ]
    cut = np.concatenate([points, *extensions])
    window = context.pair.crop(cut, 4 * _EDGE_OVERSHOOT_PX)
    simulated = window.reference.copy()
    polylines = np.rint(cut - window.origin).astype(np.int32)[:, None].repeat(2, axis=1)
    cv2.polylines(simulated, list(polylines), False, (0 if material == Material.COPPER else 255,), 2 * _CUT_RADIUS_PX)
    pair = ImagePair(simulated, window.reference, window.origin)
    return Neighborhood(pair, points, material, _CUT_RADIUS_PX + edge_distance).find_changed_pieces() is not None


def _extend_to_edge(
    context: CheckContext, end: Array, direction: Array, material: Material, edge_distance: float
) -> Array:
    """Return the points (count, 2) that continue a line from `end`, for as long as it heads for a nearby edge."""
    steps = np.arange(edge_distance / _MIN_EDGE_APPROACH)
    points = end + steps[:, None] * direction
    depths = get_pixels(context.geometry.signed_distance, points) * (material / DISTANCE_STEPS_PER_PX)
    # The tolerance of 1 px is that of the distances.
    is_approaching = (depths > 0) & (depths <= min(depths[0], edge_distance) + 1 - _MIN_EDGE_APPROACH * steps)
    length = max(int(is_approaching.argmin()), round(edge_distance)) + _EDGE_OVERSHOOT_PX
    return np.asarray(points[:length])

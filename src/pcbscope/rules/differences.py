"""Finds the pixels at which the capture shows the other material than the reference."""

import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX
from pcbscope.rules.context import CheckContext
from pcbscope.rules.findings import Material
from pcbscope.rules.profiles import (
    MIN_MATERIAL_LEVEL,
    CrossSections,
    convert_to_material,
    find_points,
    get_pixels,
    sample_lines,
)

_BAND_PIXELS = 2**19  # keeps the temporary masks in the cache
_MAX_BAND_POINTS = 2**14  # a larger difference is subsampled
_SUBSAMPLING_STRIDE = 3
_MAX_DISTANCE_STEPS = 126
_SIDEWAYS_STEPS = np.linspace(-1, 1, 7)
_MIN_DROP_FRACTION = 0.7  # of the hairline contrast: the nearest pixel does not lie at the lowest point of a hairline


def find_area_losses(context: CheckContext, material: Material) -> Array:
    """Return the points (count, 2) at which `material` is missing, further from an edge than the edge may have moved.

    Features narrower than twice that distance have no such point; `find_centerline_losses` covers them.
    """
    points = find_core_points(context, material, context.calibration.get_edge_tolerance(material), MIN_MATERIAL_LEVEL)
    return np.asarray(points[compute_contrasts(context, points) >= context.config.min_difference_contrast])


def find_core_points(context: CheckContext, material: Material, depth_px: float, level: int) -> Array:
    """Return the points (count, 2), `depth_px` inside the reference's `material`, that have less of it than `level`."""
    depth = min(round(depth_px * DISTANCE_STEPS_PER_PX), _MAX_DISTANCE_STEPS)
    fraction = context.mask.fraction
    distance = context.geometry.signed_distance
    band_rows = max(_BAND_PIXELS // fraction.shape[1], 1)
    parts = []
    for top in range(0, len(fraction), band_rows):
        band = slice(top, top + band_rows)
        if material == Material.COPPER:
            is_lost = (fraction[band] < level) & (distance[band] >= depth)
        else:
            is_lost = (fraction[band] > 255 - level) & (distance[band] <= -depth)
        if np.count_nonzero(is_lost) > _MAX_BAND_POINTS:
            is_lost = _subsample_interior(is_lost)
        parts.append(find_points(is_lost) + np.array([0, top]))
    points = np.concatenate(parts)
    return np.asarray(points[_is_clear_of_border(context, points)])


def compute_contrasts(context: CheckContext, points: Array) -> Array:
    """Return the absolute difference of the copper fractions, from 0 to 1, at `points` (count, 2)."""
    capture = get_pixels(context.mask.fraction, points).astype(np.float32)
    return np.asarray(np.abs(capture - get_pixels(context.geometry.copper, points)) / 255)


def find_centerline_drops(context: CheckContext) -> CrossSections:
    """Return the centerline pixels at which the capture has less of the material than the reference."""
    geometry = context.geometry
    centerlines = geometry.centerlines
    levels = convert_to_material(context.mask.fraction.take(geometry.centerline_indices), centerlines.materials)
    drops = geometry.centerline_levels.astype(np.int16) - levels
    is_lower = drops >= round(_MIN_DROP_FRACTION * 255 * context.calibration.hairline_contrast)
    lower = centerlines[is_lower]
    return lower[
        (lower.widths >= context.calibration.min_checked_width_px) & _is_clear_of_border(context, lower.centers)
    ]


def find_centerline_losses(context: CheckContext, drops: CrossSections, hairlines: CrossSections) -> CrossSections:
    """Return the centerline pixels at which the material is absent, and has not just moved.

    Among `drops` these are the ones with no material within the edge tolerance. That excludes a short cut, so those of
    `hairlines` that cross the edge level are added.
    """
    if not len(drops):
        return drops
    tolerance = context.calibration.edge_tolerance_px
    lines = drops.repeat_along(np.array([-tolerance, 0, tolerance]))
    # The search must not reach the next feature.
    search_radii = np.minimum(lines.widths + context.calibration.min_checked_width_px, 2 * tolerance) / 2
    samples = sample_lines(context.mask.fraction, lines.centers, lines.normals * search_radii[:, None], _SIDEWAYS_STEPS)
    is_absent = convert_to_material(samples, lines.materials).reshape(len(drops), -1).max(axis=1) < MIN_MATERIAL_LEVEL
    levels = convert_to_material(get_pixels(context.mask.fraction, hairlines.centers), hairlines.materials)
    losses = CrossSections.concatenate([drops[is_absent], hairlines[levels < MIN_MATERIAL_LEVEL]])
    return losses[compute_contrasts(context, losses.centers) >= context.config.min_difference_contrast]


def _is_clear_of_border(context: CheckContext, points: Array) -> Array:
    """The reference may have an edge just outside the frame, which misregistration moves into it."""
    clearance = context.calibration.edge_tolerance_px - 0.5
    last_pixel = np.array(context.mask.fraction.shape[::-1]) - 1
    return np.asarray(((points >= clearance) & (points <= last_pixel - clearance)).all(axis=1))


def _subsample_interior(mask: Array) -> Array:
    """Keep a grid of the pixels of `mask`, and the ends of its horizontal runs, so that no small part vanishes."""
    kept = mask.copy()
    kept[:, 1:-1] &= ~(mask[:, :-2] & mask[:, 2:])
    grid = np.s_[::_SUBSAMPLING_STRIDE, ::_SUBSAMPLING_STRIDE]
    kept[grid] = mask[grid]
    return kept

"""Finds the conductors and gaps of the reference that are too narrow for a capture to resolve."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX
from pcbscope.rules.clustering import cluster_points
from pcbscope.rules.findings import Material, compute_length
from pcbscope.rules.nets import NetMap
from pcbscope.rules.profiles import MIN_MATERIAL_LEVEL, CrossSections, find_points, get_pixels

_MIN_FAINT_LENGTH_PX = 8  # shorter runs are the tips of wedges
_MIN_SEGMENTED_LENGTH_PX = 32  # shorter runs are the ragged edges of a segmented reference
_MAX_NECK_LENGTH_PX = 64  # a longer conductor counts even if the net has another path
_NECK_PROBE_STEPS = np.array([-3.0, 3.0])  # px along a neck that is too short to have two ends of its own
_MIN_NECK_END_AREA_PX = 60
_MIN_FAINT_COPPER_LEVEL = 32  # a conductor of 1/8 px
_MAX_FAINT_GAP_LEVEL = 183  # antialiasing leaves seams as low as 191 between polygons that abut
_RAMP_SAMPLE_STRIDE = 7
_RAMP_BOUNDS_PX = (1.5, 8.0)
_LINK_DISTANCE_PX = 4
_GAP_PROBE_COUNT = 4
_BAND_ROWS = 1024


class FineFeature(NamedTuple):
    """A run of conductor or gap that is narrower than the minimum feature width."""

    material: Material
    points: Array  # (count, 2) on its centerline


def find_fine_runs(
    narrow: CrossSections, copper: Array, is_ideal: bool, get_nets: Callable[[], NetMap]
) -> list[FineFeature]:
    """Group the sections `narrow` of the reference `copper` into features, and keep those on which a net depends."""
    runs = classify_runs(narrow, 0 if is_ideal else _MIN_SEGMENTED_LENGTH_PX, copper, get_nets)
    return [FineFeature(Material(run.materials[0]), run.centers) for run, is_needed in runs if is_needed]


def find_faint_runs(copper: Array, signed_distance: Array, material: Material) -> list[FineFeature]:
    """Find the features under half a pixel wide, which have no centerline, in `copper` as drawn from Gerbers."""
    points = _find_faint_points(copper, signed_distance, material)
    return [FineFeature(material, points[indices]) for indices in _find_runs(points, _MIN_FAINT_LENGTH_PX)]


def classify_runs(
    sections: CrossSections, min_length: float, copper: Array, get_nets: Callable[[], NetMap]
) -> list[tuple[CrossSections, bool]]:
    """Group `sections` into runs of at least `min_length` px, and tell whether the connectivity depends on each.

    It does not depend on a gap within one net, on the tip of a wedge, or on a neck of a pour that has other paths.
    """
    conductors, gaps = (
        [part[indices] for indices in _find_runs(part.centers, min_length)]
        for part in (sections[sections.materials == material] for material in Material)
    )
    necks = [run for run in conductors if compute_length(run.centers) <= _MAX_NECK_LENGTH_PX]
    return [
        *((run, True) for run in conductors if compute_length(run.centers) > _MAX_NECK_LENGTH_PX),
        *zip(necks, _test_necks(necks, copper), strict=True),
        *((run, _separates_nets(run, copper, get_nets())) for run in gaps),
    ]


def _find_runs(points: Array, min_length: float) -> list[Array]:
    clusters = cluster_points(points, _LINK_DISTANCE_PX)
    return [indices for indices in clusters if compute_length(points[indices]) >= min_length]


def _test_necks(necks: list[CrossSections], copper: Array) -> list[bool]:
    """Cut all `necks` at once, and return for each whether that leaves a conductor on either side, disconnected."""
    if not necks:
        return []
    cut_copper = copper.copy()
    ends = []
    for neck in necks:
        order = np.argsort(neck.centers[:, np.ptp(neck.centers, axis=0).argmax()])
        center_index = order[len(order) // 2]
        center = neck.centers[center_index]
        across = neck.normals[center_index] * (neck.widths[center_index] / 2 + 1)
        start, end = np.rint([center - across, center + across]).astype(int).tolist()
        cv2.line(cut_copper, start, end, (0,), lineType=cv2.LINE_4)
        if compute_length(neck.centers) >= _MIN_FAINT_LENGTH_PX:
            ends.append(neck.centers[order[[0, -1]]])
        else:
            ends.append(center + np.outer(_NECK_PROBE_STEPS, neck.tangents[center_index]))
    nets = NetMap(cut_copper, ())
    results = []
    for neck, points in zip(necks, ends, strict=True):
        first, last = (nets.find_component(point) for point in points)
        if min(first, last) < 0:
            # A short neck ends in a tip. A long one is so thin that the pixel at its end is not copper.
            results.append(compute_length(neck.centers) >= _MIN_FAINT_LENGTH_PX)
        else:
            results.append(first != last and min(map(nets.get_area, (first, last))) >= _MIN_NECK_END_AREA_PX)
    return results


def _separates_nets(gap: CrossSections, copper: Array, nets: NetMap) -> bool:
    probes = gap[:: max(len(gap) // _GAP_PROBE_COUNT, 1)]
    offsets = probes.normals * (probes.widths[:, None] / 2 + 1)
    sides = np.stack([probes.centers - offsets, probes.centers + offsets], axis=1)
    return any((get_pixels(copper, pair) >= MIN_MATERIAL_LEVEL).all() and not nets.is_one_net(pair) for pair in sides)


def _find_faint_points(copper: Array, signed_distance: Array, material: Material) -> Array:
    """Return the pixels that hold some of `material`, although they lie well inside the other one."""
    # Near an edge, partial coverage is antialiasing. Its ramp is wider in a reference that has been enlarged.
    rows = np.s_[::_RAMP_SAMPLE_STRIDE]
    ramp = np.abs(signed_distance[rows][cv2.inRange(copper[rows], 1, 254) > 0].astype(np.int16))
    ramp_px = 2 * np.median(ramp) / DISTANCE_STEPS_PER_PX + 1 if len(ramp) else 0
    depth = np.clip(ramp_px, *_RAMP_BOUNDS_PX) * DISTANCE_STEPS_PER_PX
    parts = []
    for top in range(0, len(copper), _BAND_ROWS):
        band = slice(top, top + _BAND_ROWS)
        if material == Material.COPPER:
            is_faint = (copper[band] >= _MIN_FAINT_COPPER_LEVEL) & (signed_distance[band] <= -int(depth))
        else:
            is_faint = (copper[band] <= _MAX_FAINT_GAP_LEVEL) & (signed_distance[band] >= int(depth))
        parts.append(find_points(is_faint) + np.array([0, top]))
    return np.concatenate(parts)

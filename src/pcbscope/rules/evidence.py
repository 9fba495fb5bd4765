"""Runs the area, centerline and width checks, and clusters what they find by defect."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.centerlines import MAX_SECTION_SPACING_PX
from pcbscope.rules.clustering import cluster_points
from pcbscope.rules.context import CheckContext
from pcbscope.rules.cracks import find_cracks
from pcbscope.rules.differences import find_area_losses, find_centerline_drops, find_centerline_losses
from pcbscope.rules.findings import MATERIAL_NAMES, Material, Measurement, create_segment
from pcbscope.rules.hairlines import find_hairlines
from pcbscope.rules.profiles import CrossSections
from pcbscope.rules.widths import WidthViolations, find_width_violations

PLATEAU_DEPTH_PX = 1.1  # a binarized width alternates between two integers
_MIN_PLATEAU_SECTION_COUNT = 8
_LINK_OFFSETS_PX = np.array([-6.0, 0.0, 6.0])  # along a feature; bridges the steps of a binarized edge
_NET_PROBE_DEPTH_PX = 2  # into the copper beside a gap; a centerline pixel is up to 1 px off center


class Evidence(NamedTuple):
    """What the checks found of one defect."""

    material: Material  # that the defect removes
    points: Array  # (count, 2) at which any check fired
    lost_points: Array  # (count, 2), those at which the capture shows the other material
    violation: Measurement | None  # the narrowest of the cross sections that are beyond the limits
    hairline: Measurement | None


def collect_evidence(context: CheckContext, biased_class: str | None) -> Iterator[Evidence]:
    """Yield the evidence of each defect. `biased_class` is the class of the etch bias finding, if there is one."""
    drops = find_centerline_drops(context)
    hairlines = find_hairlines(context, drops)
    losses = find_centerline_losses(context, drops, hairlines)
    violations = find_width_violations(context, biased_class)
    for material in Material:
        centerline_losses = losses.centers[losses.materials == material]
        yield from _cluster_evidence(
            context,
            material,
            np.concatenate([find_area_losses(context, material), centerline_losses]),
            hairlines[hairlines.materials == material],
            np.concatenate([np.empty((0, 2)), *find_cracks(context, material)]),
            violations.filter_by_material(material),
        )


def _cluster_evidence(
    context: CheckContext,
    material: Material,
    lost_points: Array,
    hairlines: CrossSections,
    crack_points: Array,
    violations: WidthViolations,
) -> Iterator[Evidence]:
    # Each violation is a line of points across its feature, which links the losses along the two edges.
    sections = violations.sections
    step_count = int(sections.widths.max(initial=0) // MAX_SECTION_SPACING_PX) + 2
    steps = np.linspace(-0.5, 0.5, step_count)[:, None]
    lines = sections.centers[:, None] + steps * (sections.normals * sections.widths[:, None])[:, None]
    points = np.concatenate([lost_points, hairlines.centers, crack_points, lines.reshape(-1, 2)])
    first_hairline = len(lost_points)
    first_crack = first_hairline + len(hairlines)
    first_line = first_crack + len(crack_points)
    links = violations.near_violations.repeat_along(_LINK_OFFSETS_PX).centers if len(sections) else points[:0]
    for linked in cluster_points(np.concatenate([points, links])):
        indices = linked[: linked.searchsorted(len(points))]
        if not len(indices):
            continue
        hairline_start, crack_start, line_start = indices.searchsorted([first_hairline, first_crack, first_line])
        hairline = None
        if crack_start > hairline_start:
            center_index = indices[(hairline_start + crack_start) // 2] - first_hairline
            hairline = _describe_hairline(context, material, hairlines, center_index)
        elif line_start > crack_start:
            hairline = _describe_crack(context, material, points[indices[crack_start:line_start]])
        violation = None
        if line_start < len(indices):
            violation = _measure_narrowest(material, violations, (indices[line_start:] - first_line) // step_count)
        members = points[indices]
        yield Evidence(material, members, members[:hairline_start], violation, hairline)


def _measure_narrowest(material: Material, violations: WidthViolations, indices: Array) -> Measurement:
    sections, remaining, _ = violations
    indices = np.unique(indices)
    index = int(indices[(remaining[indices] / sections.widths[indices]).argmin()])
    # The minimum of many noisy or quantized widths is too low, so a long narrowing gets the mean of its plateau.
    is_plateau = remaining[indices] <= remaining[index] + PLATEAU_DEPTH_PX
    is_plateau &= np.abs(sections.widths[indices] - sections.widths[index]) <= PLATEAU_DEPTH_PX
    plateau = indices[is_plateau] if np.count_nonzero(is_plateau) >= _MIN_PLATEAU_SECTION_COUNT else [index]
    return Measurement(
        remaining_px=float(remaining[plateau].mean()),
        nominal_px=float(sections.widths[index]),
        segment=sections.get_segment(index),
        quantity=MATERIAL_NAMES[material].quantity,
    )


def _describe_hairline(context: CheckContext, material: Material, hairlines: CrossSections, index: int) -> Measurement:
    # An open lies on its net; a short lies between the copper beyond the two edges of its gap.
    sides = (0,) if material == Material.COPPER else (-1, 1)
    offset = hairlines.normals[index] * (hairlines.widths[index] / 2 + _NET_PROBE_DEPTH_PX)
    nets = context.geometry.find_net_names(hairlines.centers[index] + np.outer(sides, offset))
    return Measurement(nets=nets, segment=hairlines.get_segment(index), quantity=MATERIAL_NAMES[material].quantity)


def _describe_crack(context: CheckContext, material: Material, points: Array) -> Measurement:
    positions = points[:, np.ptp(points, axis=0).argmax()]
    segment = create_segment(points[positions.argmin()], points[positions.argmax()])
    nets = context.geometry.find_net_names(points[:1]) if material == Material.COPPER else None
    return Measurement(nets=nets, segment=segment, quantity=MATERIAL_NAMES[material].quantity)

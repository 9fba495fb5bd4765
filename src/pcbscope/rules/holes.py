"""Checks each hole and slot: presence, diameter, position, annular ring and breakout; and finds extra holes."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, CopperMask, Mask, Stage
from pcbscope.rules.calibration import Calibration
from pcbscope.rules.clustering import cluster_points
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.findings import Finding, Measurement, compute_bounding_box, merge_findings
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.hole_fitting import HoleFitter
from pcbscope.rules.hole_limits import HoleJudge
from pcbscope.rules.hole_set import HoleSet
from pcbscope.rules.limits import Limits
from pcbscope.rules.profiles import EDGE_LEVEL, MIN_MATERIAL_LEVEL, find_points, get_pixels

_RIM_RAY_COUNT = 16
_MIN_VALID_RIM_FRACTION = 0.75
_RIM_MARGIN_PX = 1.5  # around a hole, plus the blur, that the copper checks skip
_MIN_CHANGED_RIM_FRACTION = 0.2  # of a golden board's hole that has moved, for the hole to be measured
_MIN_DIAMETER_SIGMAS = 4
_MIN_OPEN_SLOT_FRACTION = 0.95
_MIN_SYSTEMATIC_COUNT = 5  # the same violation at this many holes, and at most of them, is one finding
_MAX_SHADOW_DISTANCE_PX = 8  # from a known hole's rim
_MIN_EXTRA_HOLE_FILL = 0.6  # of its box; a disk fills 0.79


class HoleReport(NamedTuple):
    """The outcome of the hole checks."""

    findings: list[Finding]
    copper_valid: Mask  # the capture's valid mask without the holes, for the checks of the copper
    drill_offset_px: tuple[float, float] | None = None
    unchecked_count: int = 0


def check_holes(
    mask: CopperMask,
    geometry: ReferenceGeometry,
    calibration: Calibration,
    limits: Limits,
    stage: Stage,
    config: RuleConfig,
) -> HoleReport:
    """Check the holes of `geometry` in `mask`. At `Stage.ETCHED` they are only excluded from the copper checks."""
    if not geometry.holes:
        return _check_golden_holes(replace(mask, hole_fraction=None), geometry, calibration, limits, stage, config)
    holes = geometry.drilled_holes
    margin = get_rim_margin(mask)
    copper_valid = mask.valid.copy()
    holes.fill_mask(copper_valid, 0, margin)
    if stage == Stage.ETCHED:
        return HoleReport([], copper_valid)

    is_checkable = _is_checkable(holes, mask, config)
    if mask.hole_fraction is None:
        is_checkable &= get_pixels(geometry.copper, holes.centers) >= MIN_MATERIAL_LEVEL
    nominal = holes[is_checkable]
    fitter = HoleFitter(mask, geometry)
    measured, is_open, roughness = fitter.fit_holes(nominal)
    is_compound = geometry.is_hole_compound[is_checkable]
    measured = replace(measured, radii=np.where(is_compound, np.nan, measured.radii))
    is_measured = ~np.isnan(measured.radii)
    measured[is_measured].fill_mask(copper_valid, 0, margin)

    judge = HoleJudge(mask, geometry, calibration, limits, config, roughness)
    is_plated = np.array([hole.is_plated for hole in geometry.holes])[is_checkable]
    is_slot = np.linalg.norm(nominal.half_axes, axis=1) > nominal.radii / 2
    is_blocked = is_slot & is_measured & (fitter.measure_open_fractions(measured) < _MIN_OPEN_SLOT_FRACTION)
    checks = [
        judge.report_holes(nominal, ~is_open, "missing_hole", "critical"),
        judge.report_holes(nominal, is_blocked, "drill_violation", "major"),
        judge.check_diameters(nominal, measured, is_plated),
        judge.check_rings(nominal, measured, is_open & ~is_compound),
        judge.check_positions(nominal, measured),
    ]
    if mask.hole_fraction is None:
        checks += [judge.check_ring_cuts(measured), _find_burrs(mask, measured, config)]
    findings = _collect_findings(checks, len(nominal))
    if mask.hole_fraction is not None:
        findings += _find_extra_holes(mask.hole_fraction, copper_valid, holes, config)
    offsets = (measured.centers - nominal.centers)[is_measured]
    drill_offset = tuple(np.median(offsets, axis=0).tolist()) if len(offsets) else None
    return HoleReport(
        findings, copper_valid, drill_offset, len(holes) - int((is_measured | is_compound | ~is_open).sum())
    )


def get_rim_margin(mask: CopperMask) -> float:
    """Return the px around a hole in which `mask` shows the hole's wall or its blur, and not the copper."""
    return _RIM_MARGIN_PX + mask.blur_px + mask.edge_uncertainty_px


def _check_golden_holes(
    mask: CopperMask,
    geometry: ReferenceGeometry,
    calibration: Calibration,
    limits: Limits,
    stage: Stage,
    config: RuleConfig,
) -> HoleReport:
    """Apply the drill tolerances to the round openings of a reference that has no drill file.

    A hole that lies where the reference has it is left to the copper checks, which then also measure its ring.
    """
    holes = geometry.golden_holes
    if not len(holes):
        return HoleReport([], mask.valid)
    margin = get_rim_margin(mask)
    if stage != Stage.ETCHED:
        inner, outer = (
            holes.sample_rims(mask.fraction, _RIM_RAY_COUNT, offset) >= MIN_MATERIAL_LEVEL
            for offset in (-_RIM_MARGIN_PX, _RIM_MARGIN_PX)
        )
        holes = holes[(inner | ~outer).mean(axis=1) >= _MIN_CHANGED_RIM_FRACTION]
        if not len(holes):
            return HoleReport([], mask.valid)
    copper_valid = mask.valid.copy()
    if stage == Stage.ETCHED:
        holes.fill_mask(copper_valid, 0, margin)
        return HoleReport([], copper_valid)

    nominal = holes[_is_checkable(holes, mask, config)]
    measured, is_open, roughness = HoleFitter(mask, geometry).fit_holes(nominal)
    # An opening that is no longer round has a defect at its rim, which the copper checks find.
    is_round = ~np.isnan(measured.radii)
    rims = measured[is_round].sample_rims(mask.fraction, _RIM_RAY_COUNT, -margin)
    is_round[is_round] = (rims < MIN_MATERIAL_LEVEL).all(axis=1)
    rims = measured[is_round].sample_rims(mask.fraction, _RIM_RAY_COUNT, _RIM_MARGIN_PX)
    is_round[is_round] = (rims >= MIN_MATERIAL_LEVEL).all(axis=1)
    measured = replace(measured, radii=np.where(is_round, measured.radii, np.nan))
    nominal[is_round | ~is_open].fill_mask(copper_valid, 0, margin)
    measured[is_round].fill_mask(copper_valid, 0, margin)
    judge = HoleJudge(mask, geometry, calibration, limits, config, roughness)
    checks = [
        judge.report_holes(nominal, ~is_open, "missing_hole", "critical"),
        judge.check_diameters(nominal, measured, np.zeros(len(nominal), bool)),
        judge.check_positions(nominal, measured),
        _find_burrs(mask, measured, config),
    ]
    return HoleReport(_collect_findings(checks, len(geometry.golden_holes)), copper_valid)


def _is_checkable(holes: HoleSet, mask: CopperMask, config: RuleConfig) -> Array:
    extents = np.abs(holes.half_axes) + holes.radii[:, None]
    is_checkable = ((holes.centers >= extents) & (holes.centers + extents < mask.valid.shape[::-1])).all(axis=1)
    is_checkable &= 2 * holes.radii >= max(config.min_hole_diameter_px, _MIN_DIAMETER_SIGMAS * mask.blur_px)
    is_checkable &= get_pixels(mask.valid, holes.centers) > 0
    is_checkable &= (holes.sample_rims(mask.valid, _RIM_RAY_COUNT) > 0).mean(axis=1) >= _MIN_VALID_RIM_FRACTION
    return np.asarray(is_checkable)


def _find_burrs(mask: CopperMask, measured: HoleSet, config: RuleConfig) -> dict[int, Finding]:
    """Report copper inside the holes of a scan, by the index of the nearest hole."""
    indices = np.flatnonzero(~np.isnan(measured.radii))
    if not len(indices):
        return {}
    interior = np.zeros(mask.fraction.shape, np.uint8)
    measured[indices].fill_mask(interior, MIN_MATERIAL_LEVEL, -get_rim_margin(mask) - config.width_uncertainty_px)
    # The level 128 is the top bit, so this keeps the pixels of the interior that are copper.
    points = find_points(np.bitwise_and(interior, mask.fraction, out=interior))
    findings = {}
    for cluster in cluster_points(points):
        if len(cluster) >= config.min_difference_area_px:
            nearest = indices[np.square(measured.centers[indices] - points[cluster[0]]).sum(axis=1).argmin()]
            box = compute_bounding_box(points[cluster], config.box_margin_px, interior.shape)
            findings[int(nearest)] = Finding("drill_violation", box, "minor", Measurement(), "spur")
    return findings


def _collect_findings(checks: list[dict[int, Finding]], hole_count: int) -> list[Finding]:
    """Keep each hole's first finding in the order of `checks`.

    A fault of the drill program, which affects most holes, is one finding.
    """
    reported: set[int] = set()
    findings = []
    for check in checks:
        new = [finding for index, finding in check.items() if index not in reported]
        reported.update(check)
        is_systematic = len(new) >= _MIN_SYSTEMATIC_COUNT and 2 * len(new) > hole_count
        findings += [merge_findings(new)] if is_systematic else new
    return findings


def _find_extra_holes(hole_fraction: Array, copper_valid: Mask, known: HoleSet, config: RuleConfig) -> list[Finding]:
    """Report the round openings outside the `known` holes.

    They are cleared in `copper_valid`, as are the shadows around known holes, which look like openings.
    """
    is_extra = cv2.threshold(cv2.min(hole_fraction, copper_valid), EDGE_LEVEL, 255, cv2.THRESH_BINARY)[1]
    findings = []
    for contour in cv2.findContours(is_extra, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        center, sides, _ = cv2.minAreaRect(contour)
        diameter = min(sides) + 1
        is_hole = diameter >= config.min_hole_diameter_px
        is_hole &= bool(cv2.contourArea(contour) >= _MIN_EXTRA_HOLE_FILL * np.prod(sides))
        is_shadow = known.compute_rim_distance(np.array(center)) < max(diameter / 2, _MAX_SHADOW_DISTANCE_PX)
        if is_hole and not is_shadow:
            box = compute_bounding_box(contour.reshape(-1, 2), config.box_margin_px, hole_fraction.shape)
            findings.append(Finding("drill_violation", box, "major", Measurement(diameter, quantity="hole_diameter")))
        if is_hole or is_shadow:
            for thickness in (cv2.FILLED, 2 * round(_RIM_MARGIN_PX) + 1):
                cv2.drawContours(copper_valid, [contour], 0, (0,), thickness)
    return findings

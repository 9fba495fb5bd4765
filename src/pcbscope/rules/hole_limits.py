"""Compares measured holes with the limits."""

import numpy as np

from pcbscope.core.types import Array, CopperMask
from pcbscope.rules.calibration import Calibration
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.findings import Finding, Measurement, Severity, compute_bounding_box, create_segment
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.hole_set import HoleSet
from pcbscope.rules.limits import Limits
from pcbscope.rules.profiles import MIN_MATERIAL_LEVEL

_RING_RAY_COUNT = 36
_MIN_PAD_RIM_FRACTION = 0.9  # of a hole's rim that the design surrounds with copper, for the hole to have a pad
_MIN_VISIBLE_RING_PX = 3.0
_MAX_PROBED_RING_PX = 7.0  # a wider ring has an interior, which the area check covers
_RING_PROBE_FRACTIONS = (0.3, 0.6)  # of the ring's width
_RIM_ERROR_ROUGHNESSES = 2.0
_SCATTER_DEVIATIONS = 4.0  # median absolute deviations among the holes of a photo
_MIN_SCATTER_COUNT = 8
_DEFAULT_TOLERANCE_DIAMETERS = 0.2  # replaces the tolerances in mm if the resolution is unknown


class HoleJudge:
    """Compares measured holes with the limits. Each check returns its findings by the index of the hole."""

    def __init__(
        self,
        mask: CopperMask,
        geometry: ReferenceGeometry,
        calibration: Calibration,
        limits: Limits,
        config: RuleConfig,
        roughness: Array,
    ) -> None:
        """`roughness` is that of each measured rim, in px."""
        self._mask = mask
        self._geometry = geometry
        self._calibration = calibration
        self._limits = limits
        self._config = config
        self._uncertainty = config.width_uncertainty_px + mask.edge_uncertainty_px
        # In a photo, parallax and reflections show the hole's wall, and a rim is no better known than it is round.
        self._rim_errors = _RIM_ERROR_ROUGHNESSES * roughness * (mask.noise > 0)

    def report_holes(
        self, holes: HoleSet, is_reported: Array, class_name: str, severity: Severity
    ) -> dict[int, Finding]:
        return {
            index: Finding(class_name, self._compute_box(index, holes), severity, Measurement())
            for index in np.flatnonzero(is_reported).tolist()
        }

    def check_diameters(self, nominal: HoleSet, measured: HoleSet, is_plated: Array) -> dict[int, Finding]:
        errors = 2 * (measured.radii - nominal.radii)
        tolerances = self._get_tolerances(self._limits.hole_diameter_tolerance_mm, nominal)
        plating = self._geometry.convert_to_px(self._config.plating_allowance_mm) or 0.0
        tolerances = tolerances + plating * (is_plated & (errors < 0)) + 2 * self._mask.edge_uncertainty_px
        tolerances += np.maximum(2 * self._rim_errors, self._compute_scatter(errors[:, None]))
        excesses = np.abs(errors) - np.maximum(tolerances, self._uncertainty)
        findings = {}
        for index in np.flatnonzero(excesses > 0).tolist():
            center = measured.centers[index]
            axis = nominal.half_axes[index]
            angle = np.arctan2(axis[1], axis[0])
            across = measured.radii[index] * np.array([-np.sin(angle), np.cos(angle)])
            measurement = Measurement(
                remaining_px=float(2 * measured.radii[index]),
                nominal_px=float(2 * nominal.radii[index]),
                segment=create_segment(center - across, center + across),
                quantity="hole_diameter",
            )
            box = self._compute_box(index, nominal, measured)
            findings[index] = Finding("drill_violation", box, self._classify_excess(excesses[index]), measurement)
        return findings

    def check_positions(self, nominal: HoleSet, measured: HoleSet) -> dict[int, Finding]:
        offsets = np.where(np.isnan(measured.radii), 0, np.linalg.norm(measured.centers - nominal.centers, axis=1))
        tolerances = self._get_tolerances(self._limits.hole_position_tolerance_mm, nominal)
        shifts = np.where(np.isnan(measured.radii)[:, None], np.nan, measured.centers - nominal.centers)
        tolerances = tolerances + np.maximum(self._rim_errors, self._compute_scatter(shifts))
        misregistration = self._calibration.misregistration_px + self._uncertainty
        excesses = offsets - np.maximum(tolerances + self._mask.edge_uncertainty_px, misregistration)
        findings = {}
        for index in np.flatnonzero(excesses > 0).tolist():
            measurement = Measurement(
                remaining_px=float(offsets[index]),
                segment=create_segment(nominal.centers[index], measured.centers[index]),
                quantity="hole_offset",
            )
            severity = self._classify_excess(excesses[index] - self._calibration.misregistration_px)
            findings[index] = Finding(
                "drill_violation", self._compute_box(index, nominal, measured), severity, measurement
            )
        return findings

    def check_rings(self, nominal: HoleSet, measured: HoleSet, is_open: Array) -> dict[int, Finding]:
        """Measure the ring from the measured rim to the edge of the reference's pad, moved by the etch bias."""
        is_measured = ~np.isnan(measured.radii)
        designed = nominal.sample_rims(self._geometry.signed_distance, _RING_RAY_COUNT) / DISTANCE_STEPS_PER_PX
        has_pad = (designed > 1).mean(axis=1) >= _MIN_PAD_RIM_FRACTION
        # An opening that has no rim may have taken its pad with it.
        has_no_rim = is_open & ~is_measured & (designed.min(axis=1) >= _MIN_VISIBLE_RING_PX)
        ring_half_widths = designed[has_no_rim].min(axis=1, keepdims=True) / 2
        ring_levels = nominal[has_no_rim].sample_rims(self._mask.fraction, _RING_RAY_COUNT, ring_half_widths)
        has_no_rim[has_no_rim] = ring_levels.mean(axis=1) < MIN_MATERIAL_LEVEL
        findings = self.report_holes(nominal, has_no_rim, "hole_breakout", "unsure" if self._mask.noise else "major")

        indices = np.flatnonzero(has_pad & is_measured)
        rings = self._measure_rings(measured[indices]) + self._rim_errors[indices, None]
        breakout_degrees = (rings < -self._uncertainty).mean(axis=1) * 360
        required = self._geometry.convert_to_px(self._limits.required_annular_ring_mm)
        is_violation = breakout_degrees > self._limits.max_breakout_degrees
        excesses = np.where(is_violation, np.inf, -np.inf if required is None else required - rings.min(axis=1))
        origins, directions = measured[indices].compute_rays(_RING_RAY_COUNT)
        for row in np.flatnonzero(excesses > self._uncertainty).tolist():
            index = int(indices[row])
            ray = rings[row].argmin()
            rim = origins[row, ray] + directions[ray] * measured.radii[index]
            measurement = Measurement(
                remaining_px=max(float(rings[row, ray]), 0.0),
                nominal_px=float(designed[index].min()),
                segment=create_segment(rim, rim + directions[ray] * rings[row, ray]),
                quantity="annular_ring",
            )
            class_name = "hole_breakout" if breakout_degrees[row] else "drill_violation"
            severity = self._classify_excess(excesses[row])
            findings[index] = Finding(class_name, self._compute_box(index, nominal, measured), severity, measurement)
        return findings

    def check_ring_cuts(self, measured: HoleSet) -> dict[int, Finding]:
        """Report the narrow rings that are etched through. The rim of a plated hole is dark in a photo: scans only."""
        indices = np.flatnonzero(~np.isnan(measured.radii))
        holes = measured[indices]
        rings = self._measure_rings(holes) - self._calibration.misregistration_px
        is_cut = (rings >= _MIN_VISIBLE_RING_PX) & (rings <= _MAX_PROBED_RING_PX)
        for fraction in _RING_PROBE_FRACTIONS:
            is_cut &= holes.sample_rims(self._mask.fraction, _RING_RAY_COUNT, rings * fraction) < MIN_MATERIAL_LEVEL
        findings = {}
        for row in np.flatnonzero(is_cut.any(axis=1)).tolist():
            measurement = Measurement(0.0, float(rings[row, is_cut[row]].max()), quantity="annular_ring")
            box = self._compute_box(row, holes)
            findings[int(indices[row])] = Finding("width_violation", box, "major", measurement, "mouse_bite")
        return findings

    def _measure_rings(self, holes: HoleSet) -> Array:
        """Return the px (count, rays) of copper outside each rim; negative where the hole has left its pad."""
        distances = holes.sample_rims(self._geometry.signed_distance, _RING_RAY_COUNT)
        return np.asarray(distances / DISTANCE_STEPS_PER_PX + (self._calibration.etch_bias_px or 0.0))

    def _compute_scatter(self, errors: Array) -> float:
        """Return the px by which `errors` (count, dimensions; NaN if not measured) vary among the holes of a photo."""
        errors = errors[~np.isnan(errors[:, 0])]
        if self._mask.noise == 0 or len(errors) < _MIN_SCATTER_COUNT:
            return 0.0
        return _SCATTER_DEVIATIONS * float(np.median(np.linalg.norm(errors - np.median(errors, axis=0), axis=1)))

    def _get_tolerances(self, tolerance_mm: float, nominal: HoleSet) -> Array:
        tolerance = self._geometry.convert_to_px(tolerance_mm)
        if tolerance is None:
            return np.asarray(2 * nominal.radii * _DEFAULT_TOLERANCE_DIAMETERS)
        return np.full(len(nominal), tolerance)

    def _classify_excess(self, excess_px: float) -> Severity:
        return "major" if excess_px > self._uncertainty else "unsure"

    def _compute_box(self, index: int, *hole_sets: HoleSet) -> list[float]:
        corners = [
            holes.centers[index] + sign * (np.abs(holes.half_axes[index]) + holes.radii[index])
            for holes in hole_sets
            for sign in (-1, 1)
        ]
        return compute_bounding_box(np.array(corners), self._config.box_margin_px, self._mask.valid.shape)

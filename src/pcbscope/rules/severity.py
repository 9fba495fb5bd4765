"""Compares a measured width or spacing with the limits."""

from pcbscope.rules.findings import Material, Measurement, Severity
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.limits import Limits


def get_max_reduction(limits: Limits, material: Material) -> float:
    """Return the fraction of its width that a feature of `material` may lose."""
    return (limits.width_reduction if material == Material.COPPER else limits.spacing_reduction) / 100


def get_min_width_px(limits: Limits, material: Material, geometry: ReferenceGeometry) -> float:
    """Return the absolute minimum width of `material`, or 0 if there is none."""
    return geometry.convert_to_px(limits.min_width_mm if material == Material.COPPER else limits.min_spacing_mm) or 0.0


def compute_required_width(nominal_px: float, limits: Limits, material: Material, geometry: ReferenceGeometry) -> float:
    """Return the px that must remain of a feature of `material` that is `nominal_px` wide in the reference."""
    by_percent = min(nominal_px * (1 - get_max_reduction(limits, material)), geometry.wide_feature_px)
    return max(by_percent, get_min_width_px(limits, material, geometry))


def assign_severity(
    measurement: Measurement, limits: Limits, geometry: ReferenceGeometry, uncertainty_px: float = 0.0
) -> Severity:
    """Rate the width or spacing of a confident defect. A violation by less than `uncertainty_px` is unsure.

    A defect without a measurement is major. One that leaves `geometry.wide_feature_px` of a pour or of bare substrate
    is exempt from the percent limits.
    """
    if measurement.confirmed or measurement.remaining_px == 0:
        return "critical"
    if measurement.remaining_px is None or measurement.nominal_px is None:
        return "major"
    material = Material.COPPER if measurement.quantity == "width" else Material.GAP
    required = compute_required_width(measurement.nominal_px, limits, material, geometry)
    if measurement.remaining_px >= required:
        return "minor"
    return "major" if measurement.remaining_px + uncertainty_px < required else "unsure"

"""Checks the width of every conductor and gap, and the etch bias."""

from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.context import CheckContext
from pcbscope.rules.findings import MATERIAL_NAMES, Finding, Material, Measurement, compute_bounding_box
from pcbscope.rules.geometry import MAX_STRAIGHT_TAPER
from pcbscope.rules.profiles import CrossSections, is_fully_valid, measure_widths, sample_lines
from pcbscope.rules.severity import assign_severity, compute_required_width, get_max_reduction, get_min_width_px

_SCREENING_SAMPLE_COUNT = 16
_SCREENING_STEPS = (np.arange(_SCREENING_SAMPLE_COUNT) + 0.5) / _SCREENING_SAMPLE_COUNT * 2 - 1
_SCREENING_MARGIN_PX = 2.0
_SCREENING_LOSS_FRACTION = 0.6  # of the permitted loss, from which a section is measured precisely
_SCREENING_BATCH_SIZE = 4096
# Steepens edges, so that the mean of a profile counts its copper whatever the copper's exact level is.
_EDGE_SHARPENING = ((np.arange(256) - 127.5) * 3 + 127.5).clip(0, 255).astype(np.uint8)
# A width is the mean of parallel lines, which averages out ragged edges. The reference is searched further along the
# feature, because misregistration moves a step in its width.
_CAPTURE_LINE_OFFSETS_PX = np.array([-1.0, 0.0, 1.0])
_REFERENCE_LINE_OFFSETS = np.array([-1.0, 0.0, 1.0])  # in edge tolerances


class WidthViolations(NamedTuple):
    """Cross sections that are narrower than the limits permit."""

    sections: CrossSections
    remaining: Array  # px (count,)
    near_violations: CrossSections  # almost as narrow; they join the parts of one long violation

    def filter_by_material(self, material: Material) -> WidthViolations:
        is_material = self.sections.materials == material
        near = self.near_violations
        return WidthViolations(
            self.sections[is_material], self.remaining[is_material], near[near.materials == material]
        )


def compute_etch_bias_limit(context: CheckContext, material: Material) -> float | None:
    """Return the etch bias, in px, at which the narrowest checked feature of `material` reaches its limit."""
    nominal = context.geometry.find_narrowest_width(material, context.calibration.min_feature_width_px)
    if nominal is None:
        return None
    return material * (compute_required_width(nominal, context.limits, material, context.geometry) - nominal) / 2


def check_etch_bias(context: CheckContext) -> Finding | None:
    """Return one finding for the whole board if the etch bias alone takes its narrowest features beyond the limits."""
    geometry = context.geometry
    material = Material.COPPER if (context.calibration.etch_bias_px or 0) < 0 else Material.GAP
    loss = context.calibration.get_bias_loss(material)
    nominal = geometry.find_narrowest_width(material, context.calibration.min_feature_width_px)
    if nominal is None:
        return None
    names = MATERIAL_NAMES[material]
    measurement = Measurement(max(nominal - loss, 0.0), nominal, quantity=names.quantity)
    systematic_error = 2 * context.mask.edge_uncertainty_px
    if loss <= systematic_error + context.config.width_uncertainty_px:
        return None
    best_case = measurement._replace(remaining_px=nominal - loss + systematic_error)
    severity = assign_severity(best_case, context.limits, geometry, context.config.width_uncertainty_px)
    if severity == "minor":
        return None
    box = compute_bounding_box(geometry.edge_points, context.config.box_margin_px, geometry.copper.shape)
    return Finding(names.narrowed, box, severity, measurement)


def find_width_violations(context: CheckContext, biased_class: str | None) -> WidthViolations:
    """Measure every cross section of the reference in the capture.

    `biased_class` is the class of the etch bias finding, if there is one. That finding covers the loss that all
    features share, and only what exceeds it is a further violation.
    """
    sections = context.geometry.sections
    permitted = _compute_permitted_loss(context, sections, biased_class)
    loss = sections.widths - _estimate_widths(context.mask.fraction, sections)
    is_suspect = loss > permitted - (1 - _SCREENING_LOSS_FRACTION) * np.abs(permitted)
    min_measured_width = context.config.min_measured_width_sigmas * context.mask.blur_px
    is_suspect &= sections.widths >= max(context.calibration.min_checked_width_px, min_measured_width)
    suspects = sections[is_suspect]
    if not len(suspects):
        return WidthViolations(suspects, suspects.widths, suspects)

    remaining = _measure_lines(context.mask.fraction, suspects, _CAPTURE_LINE_OFFSETS_PX).mean(axis=1)
    is_narrow = suspects.widths - remaining > permitted[is_suspect]
    near_violations = suspects[suspects.widths - remaining > _SCREENING_LOSS_FRACTION * permitted[is_suspect]]
    suspects = suspects[is_narrow]
    remaining = remaining[is_narrow]
    if not len(suspects):
        return WidthViolations(suspects, remaining, suspects)
    tolerance = context.calibration.edge_tolerance_px
    offsets = _REFERENCE_LINE_OFFSETS * tolerance
    nominal = _measure_lines(context.geometry.copper, suspects, offsets).min(axis=1)
    is_violation = nominal - remaining > permitted[is_suspect][is_narrow]
    is_valid = is_fully_valid(suspects.repeat_along(offsets), context.mask.valid, tolerance)
    is_violation &= is_valid.reshape(-1, len(offsets)).all(axis=1)
    if context.mask.noise > 0 and not context.geometry.is_ideal:
        is_violation &= _measure_peak_differences(context, suspects) >= context.config.min_width_contrast
    return WidthViolations(suspects[is_violation], remaining[is_violation], near_violations)


def _compute_permitted_loss(context: CheckContext, sections: CrossSections, biased_class: str | None) -> Array:
    """Return the px (count,) that each section may lose. It is negative where the design violates an absolute limit."""
    noise = context.calibration.width_noise_px
    permitted = np.empty(len(sections), np.float32)
    for material in Material:
        is_material = sections.materials == material
        widths = sections.widths[is_material]
        bias_loss = context.calibration.get_bias_loss(material)
        by_percent = np.maximum(
            widths * get_max_reduction(context.limits, material), widths - context.geometry.wide_feature_px
        )
        if biased_class == MATERIAL_NAMES[material].narrowed:
            permitted[is_material] = bias_loss + np.maximum(by_percent, noise)
            continue
        # The uncertainty of an edge is not held against a feature, nor that of both if the bias points the same way.
        uncertainty = context.mask.edge_uncertainty_px
        systematic_loss = min(max(bias_loss, uncertainty), 2 * uncertainty)
        loss = np.maximum(by_percent + systematic_loss, bias_loss + noise)
        if min_width := get_min_width_px(context.limits, material, context.geometry):
            by_minimum = widths - min_width + systematic_loss + noise / 2
            loss = np.where(sections.tapers[is_material] <= MAX_STRAIGHT_TAPER, np.minimum(loss, by_minimum), loss)
        permitted[is_material] = loss
    return permitted


def _estimate_widths(fraction: Array, sections: CrossSections) -> Array:
    """Estimate each width from a fixed number of samples, to a few percent."""
    half_lengths = sections.widths / 2 + _SCREENING_MARGIN_PX
    vectors = sections.normals * half_lengths[:, None]
    copper = np.empty(len(sections), np.float32)
    weights = np.full(_SCREENING_SAMPLE_COUNT, 1 / 255 / _SCREENING_SAMPLE_COUNT, np.float32)
    for start in range(0, len(sections), _SCREENING_BATCH_SIZE):
        batch = slice(start, start + _SCREENING_BATCH_SIZE)
        samples = sample_lines(fraction, sections.centers[batch], vectors[batch], _SCREENING_STEPS)
        copper[batch] = cv2.LUT(samples, _EDGE_SHARPENING).astype(np.float32) @ weights
    return np.asarray(np.where(sections.materials > 0, copper, 1 - copper) * 2 * half_lengths)


def _measure_peak_differences(context: CheckContext, sections: CrossSections) -> Array:
    """Return the largest difference (count,), from 0 to 1, between the capture and the reference on each section."""
    vectors = sections.normals * (sections.widths[:, None] / 2)
    steps = np.linspace(-1, 1, 33)
    capture, reference = (
        sample_lines(image, sections.centers, vectors, steps)
        for image in (context.mask.fraction, context.geometry.copper)
    )
    return np.asarray(cv2.absdiff(capture, reference).max(axis=1) / 255)


def _measure_lines(image: Array, sections: CrossSections, offsets: Array) -> Array:
    """Return the widths (count, offsets) on lines parallel to each section."""
    return measure_widths(image, sections.repeat_along(offsets)).reshape(-1, len(offsets))

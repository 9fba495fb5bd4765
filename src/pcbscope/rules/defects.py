"""Names, measures and rates each cluster of evidence, so that one defect gives one finding."""

import math

import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.context import CheckContext
from pcbscope.rules.differences import compute_contrasts
from pcbscope.rules.evidence import PLATEAU_DEPTH_PX, Evidence, collect_evidence
from pcbscope.rules.findings import MATERIAL_NAMES, Finding, Measurement, Severity, compute_bounding_box, compute_length
from pcbscope.rules.gauging import SEARCH_RADIUS_FACTOR, measure_remaining_widths
from pcbscope.rules.severity import assign_severity
from pcbscope.rules.topology import Neighborhood

_MAX_LOCAL_DEFECT_WIDTHS = 5  # a narrowing that is longer than this many feature widths is no mouse bite or spur
_MAX_LOCAL_DEFECT_DEPTHS = 6  # nor is a loss that is longer than this many times its depth
_MAX_PINCHED_WIDTH_FACTOR = 2  # in minimum feature widths
_MAX_REFERENCE_DEBRIS_AREA_PX = 100
_MAX_DESCRIBED_CLASSES = 8  # times the findings of one class; bounds the time spent on a ruined board


def find_copper_defects(context: CheckContext, biased_class: str | None) -> list[Finding]:
    """Check every conductor, gap and area. `biased_class` is the class of the etch bias finding, if there is one."""
    clusters = sorted(collect_evidence(context, biased_class), key=lambda cluster: len(cluster.points), reverse=True)
    max_count = _MAX_DESCRIBED_CLASSES * context.config.compute_max_finding_count(context.mask.fraction.size)
    described = clusters[:max_count]
    losses = [(cluster.material, cluster.lost_points) for cluster in described if len(cluster.lost_points)]
    gauged = iter(
        measure_remaining_widths(context.pair, losses, SEARCH_RADIUS_FACTOR * context.geometry.wide_feature_px)
    )
    findings = []
    for cluster in described:
        measurement = _select_measurement(cluster, next(gauged) if len(cluster.lost_points) else Measurement())
        if finding := _describe_defect(context, cluster, measurement):
            findings.append(finding)
    if rest := clusters[max_count:]:
        box = _compute_box(context, np.concatenate([cluster.points for cluster in rest]))
        findings.append(Finding(MATERIAL_NAMES[rest[0].material].narrowed, box, "unsure", Measurement()))
    return findings


def _describe_defect(context: CheckContext, evidence: Evidence, measurement: Measurement) -> Finding | None:
    """Return the finding for one cluster, or None if the cluster is noise."""
    names = MATERIAL_NAMES[evidence.material]
    severity: Severity | None
    box = _compute_box(context, evidence.points)
    tolerance = context.calibration.get_edge_tolerance(evidence.material)
    neighborhood = Neighborhood(context.pair, evidence.points, evidence.material, tolerance)
    if (pieces := neighborhood.find_changed_pieces()) is not None:
        nets = context.geometry.find_net_names(pieces)
        measurement = measurement._replace(remaining_px=0.0, confirmed=True, nets=nets, quantity=names.quantity)
        if (measurement.nominal_px or math.inf) < context.calibration.min_feature_width_px:
            # The capture does not resolve this feature, so it cannot show that its connectivity changed.
            return Finding(names.narrowed, box, "unsure", measurement._replace(confirmed=None))
        return Finding(names.severed, box, _limit_severity(context, "critical", evidence.points), measurement)

    severity = _classify_measurement(context, evidence, measurement)
    if evidence.hairline and severity != "major":
        class_name = names.narrowed if _is_ragged_narrowing(context, evidence.hairline) else names.severed
        return Finding(class_name, box, "unsure", evidence.hairline)
    if severity is None:
        return None
    if not len(evidence.lost_points) or _is_long_narrowing(evidence):
        return Finding(names.narrowed, box, severity, measurement)
    shape_class: str | None = names.interior
    if neighborhood.is_at_edge(evidence.lost_points):
        loss = (measurement.nominal_px or 0) - (measurement.remaining_px or 0)
        is_moved_edge = compute_length(evidence.lost_points) > _MAX_LOCAL_DEFECT_DEPTHS * loss
        shape_class = None if is_moved_edge else names.at_edge
    severity = _limit_severity(context, severity, evidence.lost_points)
    return Finding(names.narrowed, box, severity, measurement, shape_class)


def _is_ragged_narrowing(context: CheckContext, hairline: Measurement) -> bool:
    """In a binarized scan, the ragged edges of a narrow feature can pinch it, which resampling turns into a dip."""
    max_width = _MAX_PINCHED_WIDTH_FACTOR * context.calibration.min_feature_width_px
    return context.mask.noise == 0 and hairline.segment is not None and math.dist(*hairline.segment) < max_width


def _is_long_narrowing(evidence: Evidence) -> bool:
    if evidence.violation is None:
        return False
    return compute_length(evidence.points) > _MAX_LOCAL_DEFECT_WIDTHS * (evidence.violation.nominal_px or math.inf)


def _select_measurement(evidence: Evidence, gauged: Measurement) -> Measurement:
    """Choose between the violating cross sections and `gauged`, which was measured through the lost points."""
    violation = evidence.violation
    if violation is None:
        return gauged
    margin = PLATEAU_DEPTH_PX / (violation.nominal_px or 1) if _is_long_narrowing(evidence) else 0
    return (
        gauged if _compute_remaining_fraction(gauged) + margin < _compute_remaining_fraction(violation) else violation
    )


def _compute_remaining_fraction(measurement: Measurement) -> float:
    if measurement.remaining_px is None or not measurement.nominal_px:
        return math.inf
    return measurement.remaining_px / measurement.nominal_px


def _classify_measurement(context: CheckContext, evidence: Evidence, measurement: Measurement) -> Severity | None:
    """Return the severity of a defect that changes no connection, or None if the evidence is within the noise."""
    is_large = len(evidence.lost_points) >= context.config.min_difference_area_px
    if measurement.remaining_px is None or measurement.nominal_px is None:
        return "unsure" if is_large else None
    uncertainty = context.config.width_uncertainty_px + context.mask.edge_uncertainty_px
    severity = assign_severity(measurement, context.limits, context.geometry, uncertainty)
    if severity == "critical":
        # A whole feature is gone, but no connection. A small one may have been debris on the golden board.
        is_debris = not context.geometry.is_ideal and len(evidence.lost_points) <= _MAX_REFERENCE_DEBRIS_AREA_PX
        severity = "unsure" if is_debris else "major"
    if evidence.violation:
        return severity
    loss = measurement.nominal_px - measurement.remaining_px
    if loss - context.calibration.get_bias_loss(evidence.material) <= context.calibration.width_noise_px:
        return "minor" if is_large else None
    return severity if is_large or severity != "minor" else None


def _limit_severity(context: CheckContext, severity: Severity, points: Array) -> Severity:
    """Lower `severity` to unsure if the difference at `points` is too faint to be a change of material."""
    if context.mask.noise == 0 or severity == "minor":
        return severity
    return severity if compute_contrasts(context, points).max() >= context.config.min_confident_contrast else "unsure"


def _compute_box(context: CheckContext, points: Array) -> list[float]:
    return compute_bounding_box(points, context.config.box_margin_px, context.mask.fraction.shape)

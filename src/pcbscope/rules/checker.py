"""Runs every rule check on one registered and segmented board."""

import math
from dataclasses import replace

import numpy as np

from pcbscope.core.types import Array, CopperMask, Stage, UninspectedRegion
from pcbscope.rules.calibration import calibrate_capture
from pcbscope.rules.clustering import cluster_points
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.context import CheckContext, ImagePair
from pcbscope.rules.defects import find_copper_defects
from pcbscope.rules.findings import SEVERITY_ORDER, Finding, Material, RuleReport, compute_bounding_box, merge_findings
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.holes import check_holes
from pcbscope.rules.limits import Limits
from pcbscope.rules.profiles import get_pixels
from pcbscope.rules.widths import check_etch_bias, compute_etch_bias_limit

_FINE_WIDTH_STEP_PX = 0.5  # the minimum feature width is rounded, so that the reference can cache its fine features
_MIN_VISIBLE_FINE_FRACTION = 0.5
_FINE_REGION_LINK_PX = 64
_EDGE_PIXELS_PER_FINE_POINT = 4  # two edges, and a section every 2 px


def check_rules(
    mask: CopperMask,
    geometry: ReferenceGeometry,
    limits: Limits | None = None,
    stage: Stage = Stage.DRILLED,
    config: RuleConfig | None = None,
) -> RuleReport:
    """Check the connectivity, widths, spacings and holes of `mask` against `geometry`, which has the same shape.

    Outside `mask.valid` the board is assumed to equal the reference. `limits` and `config` default to their classes'
    defaults. At `Stage.ETCHED`, holes are not checked.
    """
    if mask.fraction.shape != geometry.copper.shape:
        raise ValueError(f"mask has the shape {mask.fraction.shape}, but geometry has {geometry.copper.shape}")
    limits = limits or Limits()
    config = config or RuleConfig()
    calibration = calibrate_capture(mask, geometry, config)
    holes = check_holes(mask, geometry, calibration, limits, stage, config)

    pair = ImagePair(mask.fraction, geometry.copper, np.zeros(2, int)).fill_invalid(holes.copper_valid)
    copper_mask = replace(mask, fraction=pair.capture, valid=holes.copper_valid)
    context = CheckContext(copper_mask, geometry, calibration, limits, config)
    bias_finding = check_etch_bias(context)
    findings = holes.findings + find_copper_defects(context, bias_finding.class_name if bias_finding else None)
    if bias_finding:
        findings.append(bias_finding)

    min_feature_width = math.floor(calibration.min_feature_width_px / _FINE_WIDTH_STEP_PX) * _FINE_WIDTH_STEP_PX
    fine_points = _find_visible_fine_points(context, min_feature_width)
    return RuleReport(
        findings=_limit_findings(findings, config.compute_max_finding_count(mask.fraction.size)),
        uninspected_regions=_create_fine_regions(context, fine_points, min_feature_width),
        detection_limit_px=calibration.detection_limit_px,
        coverage=_compute_coverage(mask, geometry, len(fine_points)),
        etch_bias_px=calibration.etch_bias_px,
        etch_bias_limits_px=(
            compute_etch_bias_limit(context, Material.COPPER),
            compute_etch_bias_limit(context, Material.GAP),
        ),
        drill_offset_px=holes.drill_offset_px,
        min_feature_width_px=min_feature_width,
        unchecked_hole_count=holes.unchecked_count,
    )


def _limit_findings(findings: list[Finding], max_count: int) -> list[Finding]:
    """Sort by severity, and merge what exceeds `max_count` findings of one class."""
    by_class: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=_get_severity_rank):
        by_class.setdefault(finding.class_name, []).append(finding)
    for group in by_class.values():
        if len(group) > max_count:
            group[max_count - 1 :] = [merge_findings(group[max_count - 1 :])]
    return sorted((finding for group in by_class.values() for finding in group), key=_get_severity_rank)


def _get_severity_rank(finding: Finding) -> int:
    return SEVERITY_ORDER.index(finding.severity)


def _find_visible_fine_points(context: CheckContext, min_width: float) -> Array:
    """Return the points (count, 2) of the features under `min_width` px that are not hidden or ignored anyway."""
    parts = [np.empty((0, 2))]
    for feature in context.geometry.get_fine_features(min_width):
        is_visible = get_pixels(context.mask.valid, feature.points) > 0
        if is_visible.mean() >= _MIN_VISIBLE_FINE_FRACTION:
            parts.append(feature.points[is_visible])
    return np.concatenate(parts)


def _create_fine_regions(context: CheckContext, points: Array, min_width: float) -> list[UninspectedRegion]:
    cause = f"conductors or gaps under {min_width:g} px wide are too fine to check; raise the resolution"
    shape = context.mask.fraction.shape
    return [
        UninspectedRegion(cause, compute_bounding_box(points[indices], context.config.box_margin_px, shape))
        for indices in cluster_points(points, _FINE_REGION_LINK_PX)
    ]


def _compute_coverage(mask: CopperMask, geometry: ReferenceGeometry, fine_point_count: int) -> float:
    points = geometry.edge_points
    if not len(points):
        return float(np.count_nonzero(mask.valid) / mask.valid.size)
    valid_fraction = np.count_nonzero(mask.valid[points[:, 1], points[:, 0]]) / len(points)
    return float(max(valid_fraction - fine_point_count * _EDGE_PIXELS_PER_FINE_POINT / geometry.edge_length_px, 0.0))

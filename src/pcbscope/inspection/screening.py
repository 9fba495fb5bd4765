"""Rates how far the rule findings on a photo can be trusted.

A clean capture gives few findings, and all of them count. Glints, plated pads and a solder mask's meniscus give
hundreds. In such a photo, only what the coarse check or the network confirms is a defect. The positions of the other
findings become uninspected regions, so that dismissing a finding never leads to a pass.
"""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.comparison.copper_differences import CopperDifference
from pcbscope.core.boxes import (
    compute_areas,
    compute_centers,
    compute_enclosing_box,
    compute_intersections,
    group_nearby_boxes,
)
from pcbscope.core.detections import OTHER
from pcbscope.core.types import Array, Boxes, UninspectedRegion
from pcbscope.inspection.coarse_check import CoarseCheck
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.rules.findings import Finding, Measurement, RuleReport
from pcbscope.segmentation.materials import MaterialMap
from pcbscope.segmentation.result import Segmentation

TEXTURE_CAUSE = "reflections or texture hide the finest defects"
MAX_AREA_RATIO = 30  # between two boxes of one defect


class Reliability(IntEnum):
    NONE = 0  # within the capture's noise; it counts only if the network agrees
    LOW = 1  # enough for a review
    MEDIUM = 2  # enough to fail the board if the network agrees
    HIGH = 3  # enough to fail the board


class RatedFinding(NamedTuple):
    finding: Finding
    reliability: Reliability


class Screening(NamedTuple):
    """In the aligned frame."""

    findings: list[RatedFinding]  # the most reliable first
    uninspected_regions: tuple[UninspectedRegion, ...] = ()
    min_detection_limit_px: float = 0


def drop_unresolved_findings(report: RuleReport) -> list[Finding]:
    """Return the findings of `report`, without the unsure ones on features that it reports as too fine to check."""
    regions = np.reshape([region.box for region in report.uninspected_regions], (-1, 4))
    centers = compute_centers(_stack_boxes(report.findings))[:, None]
    is_unresolved = ((centers >= regions[:, :2]) & (centers <= regions[:, 2:])).all(axis=2).any(axis=1)
    pairs = zip(report.findings, is_unresolved, strict=True)
    return [finding for finding, is_too_fine in pairs if not (is_too_fine and finding.severity == "unsure")]


def screen_findings(
    prepared: PreparedReference,
    materials: MaterialMap,
    segmentation: Segmentation,
    findings: list[Finding],
    detected_boxes: Boxes,
) -> Screening:
    """Rate the rules' `findings` on `segmentation`. `detected_boxes` are those that the network lists."""
    if segmentation.noise is None or not findings:
        return Screening([RatedFinding(finding, Reliability.HIGH) for finding in findings])
    config = prepared.config.screening

    def rate_finding(finding: Finding, if_quiet: Reliability, if_noisy: Reliability = Reliability.LOW) -> RatedFinding:
        is_quiet = _measure_noise(finding.box, segmentation) <= config.max_reliable_noise
        return RatedFinding(finding, if_quiet if is_quiet else if_noisy)

    is_detected = _match_boxes(_stack_boxes(findings), detected_boxes)
    if prepared.is_photo and np.count_nonzero(~is_detected) <= config.max_unconfirmed_count:
        return Screening([rate_finding(finding, Reliability.HIGH) for finding in findings])

    coarse_check = CoarseCheck(prepared, materials, segmentation)
    differences = coarse_check.find_differences()
    rated = []
    if holes := coarse_check.find_unlisted_holes(differences):
        hole_boxes = _stack_boxes(holes)
        rated.append(
            RatedFinding(Finding(OTHER, compute_enclosing_box(hole_boxes), "unsure", Measurement()), Reliability.LOW)
        )
        differences = [difference for difference in differences if difference not in holes]
        is_kept = ~_match_boxes(_stack_boxes(findings), hole_boxes)
        findings = [finding for finding, keep in zip(findings, is_kept, strict=True) if keep]
        is_detected = is_detected[is_kept]

    boxes = _stack_boxes(findings)
    is_different = _match_boxes(boxes, _stack_boxes(differences))
    if np.count_nonzero(~is_detected & ~is_different) <= config.max_unconfirmed_count:
        for finding, is_confirmed in zip(findings, is_different, strict=True):
            can_fail_alone = is_confirmed or not materials.is_finished
            rated.append(rate_finding(finding, Reliability.HIGH if can_fail_alone else Reliability.MEDIUM))
        return Screening(rated)

    rated += [rate_finding(finding, Reliability.MEDIUM) for finding in coarse_check.describe_differences(differences)]
    is_plain = not materials.is_finished and segmentation.copper.noise <= config.max_plain_noise
    for finding, is_confirmed in zip(findings, is_different, strict=True):
        # The coarse check leaves out holes, and cannot see the hairlines that a plain surface shows reliably.
        is_hairline = is_plain and finding.class_name in ("open", "short") and not is_confirmed
        if_quiet = Reliability.LOW if is_hairline or finding.class_name == "missing_hole" else Reliability.NONE
        rated.append(rate_finding(finding, if_quiet, Reliability.NONE))
    dismissed = boxes[~is_different]
    groups = group_nearby_boxes(dismissed, config.max_region_gap_mm * prepared.layers.pixels_per_mm)
    return Screening(
        sorted(rated, key=lambda item: item.reliability, reverse=True),
        tuple(UninspectedRegion(TEXTURE_CAUSE, compute_enclosing_box(dismissed[group])) for group in groups),
        config.coarse_detection_limit_px / coarse_check.scale,
    )


def _stack_boxes(items: list[Finding] | list[CopperDifference]) -> Boxes:
    return np.reshape([item.box for item in items], (-1, 4))


def _match_boxes(boxes: Boxes, others: Boxes) -> Array:
    """Whether each of `boxes` overlaps one of `others` that has a comparable area."""
    ratios = (compute_areas(boxes)[:, None] + 100) / (compute_areas(others) + 100)
    is_comparable = (ratios <= MAX_AREA_RATIO) & (ratios >= 1 / MAX_AREA_RATIO)
    return np.asarray(((compute_intersections(boxes, others) > 0) & is_comparable).any(axis=1))


def _measure_noise(box: list[float], segmentation: Segmentation) -> float:
    assert segmentation.noise is not None
    x1, y1, x2, y2 = np.maximum(box, 0).astype(int)
    return float(cv2.mean(segmentation.noise[y1 : y2 + 1, x1 : x2 + 1])[0] / 255)

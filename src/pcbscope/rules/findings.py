"""What the rule checks report. Coordinates are px of the aligned frame, counted from pixel corners."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, UninspectedRegion

Severity = Literal["critical", "major", "minor", "unsure"]
Quantity = Literal["width", "spacing", "hole_diameter", "hole_offset", "annular_ring"]
Segment = tuple[tuple[float, float], tuple[float, float]]

SEVERITY_ORDER: tuple[Severity, ...] = ("critical", "major", "unsure", "minor")


class Material(IntEnum):
    """What a defect removes. The value is the sign of the reference's signed distance inside that material."""

    COPPER = 1
    GAP = -1


class MaterialNames(NamedTuple):
    """The defect classes and the measured quantity for the loss of one material."""

    severed: str
    at_edge: str
    interior: str
    narrowed: str
    quantity: Quantity


MATERIAL_NAMES = {
    Material.COPPER: MaterialNames("open", "mouse_bite", "pin_hole", "width_violation", "width"),
    Material.GAP: MaterialNames("short", "spur", "spurious_copper", "spacing_violation", "spacing"),
}


class Measurement(NamedTuple):
    """The geometry of one defect. A field that does not apply or cannot be measured is None."""

    remaining_px: float | None = None  # the measured value of `quantity`; for a width, at its narrowest
    nominal_px: float | None = None  # the same in the reference
    confirmed: bool | None = None  # for an open or short: whether the connectivity of the copper changed
    nets: tuple[str, ...] | None = None  # the nets that an open breaks or a short joins
    segment: Segment | None = None  # where the measurement was taken
    quantity: Quantity | None = None


class Finding(NamedTuple):
    """One violation, or one difference from the reference that is within the limits (`minor`)."""

    class_name: str
    box: list[float]  # x1, y1, x2, y2, tight around the defect
    severity: Severity
    measurement: Measurement
    shape_class: str | None = None  # for a local loss of width or spacing: the etching defect that it is shaped like


@dataclass(frozen=True)
class RuleReport:
    """The outcome of all rule checks on one board instance."""

    findings: list[Finding]  # most severe first
    uninspected_regions: list[UninspectedRegion]
    detection_limit_px: float  # the narrowest open or short that the capture is sure to show
    coverage: float  # the fraction of the reference's copper edges that was checked
    etch_bias_px: float | None  # the median movement of a copper edge; positive is more copper
    etch_bias_limits_px: tuple[
        float | None, float | None
    ]  # at which the narrowest conductor and gap reach their limits
    drill_offset_px: tuple[float, float] | None  # the median (x, y) offset of the holes
    min_feature_width_px: float  # conductors and gaps that are narrower are uninspected regions
    unchecked_hole_count: int  # holes that are too small, not in `valid`, or in bare substrate of a binarized scan


def create_segment(start: Array, end: Array) -> Segment:
    """Convert two (x, y) points from pixel indices to a segment that counts from pixel corners."""
    return (float(start[0]) + 0.5, float(start[1]) + 0.5), (float(end[0]) + 0.5, float(end[1]) + 0.5)


def compute_bounding_box(points: Array, margin: float, shape: tuple[int, ...]) -> list[float]:
    """Return the box of the pixel indices `points` (count, 2), grown by `margin` and clipped to an image's `shape`."""
    x, y, width, height = find_pixel_bounds(points)
    return [
        float(max(x - margin, 0)),
        float(max(y - margin, 0)),
        float(min(x + width + margin, shape[1])),
        float(min(y + height + margin, shape[0])),
    ]


def find_pixel_bounds(points: Array) -> Sequence[int]:
    """Return the x, y, width and height of the pixels that hold `points` (count, 2)."""
    return cv2.boundingRect(np.ascontiguousarray(points, np.float32))


def compute_length(points: Array) -> float:
    """Return the px of the diagonal of the box of `points` (count, 2)."""
    _, _, width, height = find_pixel_bounds(points)
    return math.hypot(width - 1, height - 1)


def merge_findings(findings: list[Finding]) -> Finding:
    """Return the most severe of `findings`, with a box that covers all of them."""
    boxes = np.array([finding.box for finding in findings])
    worst = min(findings, key=lambda finding: SEVERITY_ORDER.index(finding.severity))
    return worst._replace(box=[*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()])

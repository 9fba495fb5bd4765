"""The result of an inspection. Field names of the named tuples are JSON keys, so they must not change."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pcbscope.core.detections import Detections
from pcbscope.core.types import Stage, UninspectedRegion
from pcbscope.inference.metadata import Thresholds

Verdict = Literal["pass", "review", "fail", "not_inspected"]
Severity = Literal["critical", "major", "minor", "unsure"]


class DefectAttributes(NamedTuple):
    """What is known of a defect besides its class, score and box."""

    severity: Severity
    copy: int | None = None  # an index into `Inspection.copies`
    position_mm: list[float] | None = None
    size_mm: list[float] | None = None
    width_left: float | None = None  # percent
    spacing_left: float | None = None  # percent
    left_px: float | None = None  # the width or the spacing, in the file frame
    confirmed: bool | None = None
    nets: list[str] | None = None
    quantity: str | None = None  # what was measured
    measured_mm: float | None = None
    nominal_mm: float | None = None
    measurement_segment: list[float] | None = None  # x1, y1, x2, y2 in the file frame

    @property
    def summary(self) -> str:
        """The severity and its evidence, in a few words."""
        if self.confirmed:
            return f"{self.severity}, confirmed"
        if self.width_left is not None:
            return f"{self.severity}, {self.width_left:.0f}% width left"
        if self.spacing_left is not None:
            return f"{self.severity}, {self.spacing_left:.0f}% spacing left"
        if self.quantity and self.measured_mm is not None:
            return f"{self.severity}, {self.quantity.replace('_', ' ')} {self.measured_mm:.2f} mm"
        return self.severity


class CopyVerdict(NamedTuple):
    """One board instance in the image. Lengths in px are in the file frame."""

    verdict: Verdict
    box: list[float]
    to_reference: list[list[float]]  # a homography from the file frame to the reference frame
    etch_bias_px: float | None = None  # the mean movement of a copper edge; positive is more copper
    etch_bias_mm: float | None = None
    etch_bias_limits_px: list[float] | None = None  # at which the narrowest conductor and gap reach their limits
    etch_bias_limits_mm: list[float] | None = None
    drill_offset_mm: list[float] | None = None  # the median x and y offset of the holes, in the board frame


@dataclass(frozen=True, eq=False)
class Inspection:
    """The verdict on one image, and its evidence. Boxes are x1, y1, x2, y2 in the file frame."""

    image: str
    verdict: Verdict
    width: int | None = None  # None if not even the file's header could be read
    height: int | None = None
    reason: str | None = None  # why it was not inspected
    defects: Detections = field(default_factory=Detections.empty)  # by descending score, then those of class `other`
    details: tuple[DefectAttributes, ...] = ()  # one for each defect
    unseen: tuple[UninspectedRegion, ...] = ()
    copies: tuple[CopyVerdict, ...] = ()
    stage: Stage | None = None
    coverage: float | None = None  # the fraction of the reference's copper edges that was checked
    detection_limit_px: float | None = None  # the narrowest open or short that this capture is sure to show
    detection_limit_mm: float | None = None
    notes: tuple[str, ...] = ()
    model: str | None = None
    model_sha256: str | None = None
    thresholds: Thresholds | None = None
    reference: str | None = None
    page: int | None = None  # from 1, in a file of several pages; the result is that of the worst
    other_pages: tuple[Inspection, ...] = ()
    annotated_image: bytes | None = field(default=None, repr=False)  # JPEG, if it was asked for

    @property
    def pages(self) -> list[Inspection]:
        """This result and those of the file's other pages, in page order."""
        return sorted((self, *self.other_pages), key=lambda result: result.page or 0)

    @property
    def coverage_summary(self) -> str | None:
        """What was checked, in a few words; None without a reference."""
        if self.coverage is None or self.detection_limit_px is None:
            return None
        limit = f"{self.detection_limit_mm:.2f} mm" if self.detection_limit_mm else f"{self.detection_limit_px:.1f} px"
        return f"{math.floor(100 * self.coverage)}% of the copper edges checked, down to {limit}"

    def to_dict(self) -> dict[str, Any]:
        """Return the result as the JSON that `pcbscope inspect --json` prints."""
        return {
            "image": self.image,
            "width": self.width,
            "height": self.height,
            "verdict": self.verdict,
            "reason": self.reason,
            "defects": [
                {"class": class_name, "score": round(score, 4), "box": _round_box(box), **attributes._asdict()}
                for (class_name, score, box), attributes in zip(self.defects, self.details, strict=True)
            ],
            "unseen": [{"cause": cause, "box": _round_box(box)} for cause, box in self.unseen],
            "copies": [copy._asdict() | {"box": _round_box(copy.box)} for copy in self.copies],
            "stage": self.stage and self.stage.value,
            "coverage": self.coverage,
            "detection_limit_px": self.detection_limit_px,
            "detection_limit_mm": self.detection_limit_mm,
            "notes": list(self.notes),
            "model": self.model,
            "model_sha256": self.model_sha256,
            "thresholds": self.thresholds and self.thresholds.model_dump(),
            "reference": self.reference,
            "page": self.page,
            "other_pages": [page.to_dict() for page in self.other_pages],
        }


def _round_box(box: list[float]) -> list[float]:
    return [round(float(corner), 1) for corner in box]

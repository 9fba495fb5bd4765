"""Converts a board's analysis to the file frame and to millimeters."""

from dataclasses import dataclass

import numpy as np

from pcbscope.core.boxes import clip_boxes, compute_centers
from pcbscope.core.types import MM_PER_INCH, Array, Boxes, UninspectedRegion
from pcbscope.inspection.analysis import Defect
from pcbscope.inspection.result import CopyVerdict, DefectAttributes, Verdict
from pcbscope.registration.transform import Registration
from pcbscope.rules.findings import RuleReport


@dataclass(frozen=True, eq=False)
class CoordinateMapping:
    """From the frame of an analysis, which is `scale` times the reference frame or, without one, the file frame."""

    scale: float
    width: int  # of the file
    height: int
    dpi: float | None  # of the file
    registration: Registration | None = None
    to_mm: Array | None = None  # 2x3, from the reference frame to the board frame

    @property
    def pixel_size(self) -> float:
        """File px for each px of the analysis."""
        return (self.registration.scale if self.registration else 1) / self.scale

    def map_points(self, points: Array) -> Array:
        """Map `points` (count, 2) to the file frame."""
        return self.registration.map_to_image(points / self.scale) if self.registration else points / self.scale

    def map_defect_boxes(self, boxes: Boxes) -> Boxes:
        """Map `boxes` by their inscribed ellipses. Their corners would inflate them on a rotated board."""
        centers = compute_centers(boxes)
        half_sizes = boxes[:, 2:] - centers
        mapped = self.map_points(centers)
        axes = [self.map_points(centers + half_sizes * axis) - mapped for axis in np.eye(2)]
        extents = np.hypot(*axes)
        return clip_boxes(np.hstack([mapped - extents, mapped + extents]), self.width, self.height)

    def map_region(self, region: UninspectedRegion) -> UninspectedRegion:
        """Map `region` to a box in the file frame that covers all of it that is in the image."""
        corners = self.map_points(np.array(region.box, float)[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2))
        return region._replace(box=self._bound_points(corners))

    def convert_to_px(self, length: float | None) -> float | None:
        """Convert `length` from px of the analysis to px of the file."""
        return None if length is None else round(length * self.pixel_size, 2)

    def convert_to_mm(self, length: float | None) -> float | None:
        """Convert `length` from px of the analysis; None if the resolution is unknown."""
        return None if length is None or not self.dpi else round(length * self.pixel_size * MM_PER_INCH / self.dpi, 4)

    def describe_defect(self, defect: Defect, file_box: Array, copy_index: int | None) -> DefectAttributes:
        """Return the attributes of `defect`, whose box in the file frame is `file_box`."""
        measurement = defect.measurement
        remaining = measurement.remaining_px
        percent = None
        if remaining is not None and measurement.nominal_px:
            percent = round(100 * remaining / measurement.nominal_px, 1)
        is_width = measurement.quantity in ("width", "spacing")
        segment = measurement.segment and self.map_points(np.array(measurement.segment)).ravel().round(1).tolist()
        position, size = self._locate_in_mm(defect.box, file_box)
        return DefectAttributes(
            defect.severity,
            copy_index,
            position,
            size,
            width_left=percent if measurement.quantity == "width" else None,
            spacing_left=percent if measurement.quantity == "spacing" else None,
            left_px=self.convert_to_px(remaining) if is_width else None,
            confirmed=measurement.confirmed,
            nets=list(measurement.nets) if measurement.nets else None,
            quantity=measurement.quantity,
            measured_mm=self.convert_to_mm(remaining),
            nominal_mm=self.convert_to_mm(measurement.nominal_px),
            measurement_segment=segment,
        )

    def describe_board(self, verdict: Verdict, report: RuleReport | None) -> CopyVerdict:
        """Return the entry of `Inspection.copies` for this board."""
        assert self.registration is not None
        to_reference = self.registration.to_reference
        copy = CopyVerdict(
            verdict, self._bound_points(self.registration.corners), (to_reference / to_reference[2, 2]).tolist()
        )
        if report is None:
            return copy
        copy = copy._replace(
            etch_bias_px=self.convert_to_px(report.etch_bias_px), etch_bias_mm=self.convert_to_mm(report.etch_bias_px)
        )
        if limits := report.etch_bias_limits_px:
            copy = copy._replace(
                etch_bias_limits_px=[self.convert_to_px(limit) or 0 for limit in limits],
                etch_bias_limits_mm=[self.convert_to_mm(limit) or 0 for limit in limits] if self.dpi else None,
            )
        if self.to_mm is not None and report.drill_offset_px:
            offset = self.to_mm[:, :2] @ report.drill_offset_px / self.scale
            copy = copy._replace(drill_offset_mm=offset.round(4).tolist())
        return copy

    def _bound_points(self, points: Array) -> list[float]:
        box = np.hstack([points.min(axis=0), points.max(axis=0)])
        return [float(corner) for corner in clip_boxes(box[None], self.width, self.height)[0]]

    def _locate_in_mm(self, box: list[float], file_box: Array) -> tuple[list[float] | None, list[float] | None]:
        if not self.dpi:
            return None, None
        corners = file_box.astype(float).reshape(2, 2) * MM_PER_INCH / self.dpi
        position = corners.mean(axis=0)
        if self.to_mm is not None:
            position = self.to_mm @ (*np.reshape(box, (2, 2)).mean(axis=0) / self.scale, 1)
        return position.round(3).tolist(), (corners[1] - corners[0]).round(3).tolist()

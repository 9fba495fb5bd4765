"""Combines the network's detections and the rules' findings into one list of defects.

Geometry decides what a pass means. The network names defects, finds those that have no geometry, and can lower a
finding from fail to review. A finding is dismissed only where the segmentation that it is based on is unreliable.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pcbscope.core.boxes import compute_areas, compute_centers, compute_intersections, expand_boxes
from pcbscope.core.detections import APPEARANCE_CLASSES, OPPOSITES, Detections
from pcbscope.core.types import Array, Mask, Polarity, Stage
from pcbscope.imaging.morphology import binarize_mask, create_square_kernel
from pcbscope.inference.metadata import Thresholds
from pcbscope.inference.postprocessing import SECONDARY_SCORE_FACTOR
from pcbscope.inspection.analysis import Defect
from pcbscope.inspection.config import FusionConfig
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.inspection.screening import RatedFinding, Reliability
from pcbscope.inspection.verdict import FAILING_SEVERITIES, rate_detection
from pcbscope.rules.detections import measure_detection
from pcbscope.rules.findings import Finding, Measurement, Severity
from pcbscope.rules.severity import assign_severity
from pcbscope.segmentation.result import Segmentation

COPPER_LOSS_CLASSES = ("open", "mouse_bite", "pin_hole", "width_violation")
COPPER_GAIN_CLASSES = ("short", "spur", "spurious_copper", "spacing_violation")
HOLE_CLASSES = ("missing_hole", "hole_breakout", "drill_violation")
CONNECTIVITY_CLASSES = ("open", "short")


@dataclass(frozen=True, eq=False)
class Fusion:
    """Fuses the results for one board. Boxes are in the aligned frame; `thresholds` are the network's."""

    prepared: PreparedReference
    segmentation: Segmentation
    thresholds: Thresholds
    differences: Mask | None = None  # in the working frame: where a photo differs from a reference photo

    def fuse(self, detections: Detections, findings: list[RatedFinding]) -> list[Defect]:
        """Return one defect for each of `detections`, sorted by score, and for each other one of `findings`."""
        detections = self._drop_uninspected(detections)
        overlaps, is_comparable = self._match_boxes(detections, findings)
        is_reliable = np.array([reliability > Reliability.NONE for _, reliability in findings], bool)
        defects = []
        absorbed: set[int] = set()
        for row, (class_name, score, box) in enumerate(detections):
            candidates = np.flatnonzero(overlaps[row] & is_comparable[row]).tolist()
            can_absorb = score >= self._config.min_support_score and class_name not in APPEARANCE_CLASSES
            matched = [index for index in candidates if index not in absorbed] if can_absorb else []
            detection = Defect(class_name, score, box, "unsure")
            if matched and (defect := self._merge(detection, *findings[matched[0]])):
                absorbed.update(matched)
                defects.append(defect)
                defects += self._create_secondary_classes(defect, class_name, findings[matched[0]].finding)
            elif defect := self._rate_detection(
                detection, bool((overlaps[row] & is_comparable[row] & is_reliable).any())
            ):
                defects.append(defect)
        for index, finding in enumerate(findings):
            if index not in absorbed and (defect := self._rate_finding(*finding)):
                defects.append(defect)
        return defects

    @property
    def _config(self) -> FusionConfig:
        return self.prepared.config.fusion

    @property
    def _is_artwork(self) -> bool:
        """Whether the reference is ideal, so that the network sees a photo's or scan's texture as a difference."""
        return self.prepared.reference.artwork is not None or (
            self.segmentation.noise is not None and not self.prepared.is_photo
        )

    @property
    def _is_reference_scan(self) -> bool:
        return self.segmentation.noise is None and not self._is_artwork

    def _drop_uninspected(self, detections: Detections) -> Detections:
        visible = self.segmentation.visible
        x, y = compute_centers(detections.boxes).astype(int).clip(0, np.array(visible.shape[::-1]) - 1).T
        keep = visible[y, x] > 0
        if self.segmentation.stage is Stage.ETCHED:
            keep &= ~np.isin(detections.class_names, HOLE_CLASSES)
        return detections[keep]

    def _match_boxes(self, detections: Detections, findings: list[RatedFinding]) -> tuple[Array, Array]:
        """For each detection and finding: whether they overlap, and whether they can be one defect."""
        boxes = np.reshape([self._add_margin(finding.box) for finding, _ in findings], (-1, 4))
        detection_areas = compute_areas(detections.boxes)[:, None]
        finding_areas = compute_areas(boxes)
        min_areas = np.minimum(detection_areas, finding_areas)
        overlaps = compute_intersections(detections.boxes, boxes) > self._config.min_overlap * min_areas
        return overlaps, finding_areas <= self._config.max_absorbed_area_ratio * detection_areas

    def _add_margin(self, box: list[float]) -> list[float]:
        return [float(corner) for corner in expand_boxes(np.array(box), self._config.box_margin_px)]

    def _merge(self, detection: Defect, finding: Finding, reliability: Reliability) -> Defect | None:
        """Return the defect that `detection` and `finding` both show, or None if neither is good evidence."""
        min_score = self._config.min_unsupported_score if self._is_artwork else self.thresholds.review
        if reliability is Reliability.NONE and detection.score < min_score:
            return None
        is_confident = detection.score >= self.thresholds.fail
        class_name = self._select_class(detection, finding)
        severity = finding.severity
        measurement = finding.measurement
        if class_name in CONNECTIVITY_CLASSES and finding.class_name != class_name:
            # The copper shows a defect here, but not the change of connectivity that the network reports.
            measurement = measurement._replace(confirmed=False)
        elif severity == "unsure" and is_confident and not self._is_artwork:
            severity = rate_detection(class_name, detection.score, self.thresholds)
        can_fail = reliability is Reliability.HIGH or (
            is_confident and (reliability is Reliability.MEDIUM or not self._is_artwork)
        )
        if severity in FAILING_SEVERITIES and not can_fail:
            severity = "unsure"
        return Defect(class_name, max(detection.score, self.thresholds.review), detection.box, severity, measurement)

    def _create_secondary_classes(self, defect: Defect, detected_class: str, finding: Finding) -> list[Defect]:
        """The class of the network or of the geometry, whichever lost, as an unlisted secondary prediction."""
        class_names = {detected_class, finding.shape_class or finding.class_name} - {defect.class_name}
        score = defect.score * SECONDARY_SCORE_FACTOR
        return [Defect(name, score, defect.box, "unsure") for name in sorted(class_names) if name in OPPOSITES]

    def _select_class(self, detection: Defect, finding: Finding) -> str:
        class_name = detection.class_name
        if finding.class_name in HOLE_CLASSES or (class_name in HOLE_CLASSES and self.prepared.reference.artwork):
            return finding.class_name
        if class_name not in OPPOSITES:  # a user's own class, or a hole
            return class_name if detection.score >= self.thresholds.review else finding.class_name
        is_opposite = (class_name in COPPER_LOSS_CLASSES) != (finding.class_name in COPPER_LOSS_CLASSES)
        if is_opposite and self.prepared.is_photo and self.prepared.source_copper.polarity is Polarity.UNKNOWN:
            return class_name
        if is_opposite:  # the reference says which material is copper
            class_name = OPPOSITES[class_name]
        # Against a reference scan, a confident network decides borderline cases as the labels of its data set do.
        trusts_geometry = self._is_artwork or self.prepared.is_photo or detection.score < self.thresholds.fail
        remaining, nominal, confirmed = finding.measurement[:3]
        if confirmed and trusts_geometry:
            return finding.class_name
        is_intact = remaining is not None and nominal and remaining >= self._config.min_intact_fraction * nominal
        # Between two photos, a shadow in a cut can be measured as copper, so a confident network keeps its class.
        trusts_width = self._is_artwork or (self.prepared.is_photo and detection.score < self.thresholds.fail)
        if class_name in CONNECTIVITY_CLASSES and is_intact and trusts_width:
            return finding.shape_class or finding.class_name
        return class_name

    def _rate_detection(self, detection: Defect, overlaps_finding: bool) -> Defect | None:
        """Return the defect of a detection that no finding explains, or None if the copper refutes it."""
        class_name, score, box = detection[:3]
        if score < self.thresholds.review:
            return detection
        is_confident_connection = score >= self.thresholds.fail and class_name in CONNECTIVITY_CLASSES
        if not (overlaps_finding or is_confident_connection) and self._equals_reference(box):
            return detection._replace(score=score * self.thresholds.review)  # no longer listed
        if class_name in APPEARANCE_CLASSES and (overlaps_finding or self._is_surface_texture(detection)):
            return None
        if class_name in HOLE_CLASSES and self.prepared.reference.artwork:  # the rules check the drill file's holes
            return None
        if class_name not in OPPOSITES:
            return detection._replace(severity=rate_detection(class_name, score, self.thresholds))
        measurement = measure_detection(class_name, box, self.segmentation.copper, self.prepared.geometry)
        if self._is_artwork and not overlaps_finding:
            # The network takes glints and ragged edges for defects, and the rules found none here.
            is_suspect = class_name in CONNECTIVITY_CLASSES and score >= self._config.min_unsupported_score
            # A scan has no glints, so a small defect inside the rules' band along an edge counts if it measures deep.
            loss = (measurement.nominal_px or 0) - (measurement.remaining_px or 0)
            is_confident_on_scan = self.segmentation.noise is None and score >= self.thresholds.fail
            is_suspect |= is_confident_on_scan and loss >= self._config.min_unsupported_loss_px
            return detection._replace(measurement=measurement) if is_suspect else None
        if self._is_reference_scan and score < self.thresholds.fail and self._is_refuted(measurement, overlaps_finding):
            return detection._replace(score=score * self.thresholds.review)  # no longer listed
        return detection._replace(severity=self._rate_measurement(detection, measurement), measurement=measurement)

    def _is_surface_texture(self, detection: Defect) -> bool:
        """Artwork shows no dust, stains or hole walls, so against it only a confident mark beside no hole counts."""
        if not self._is_artwork:
            return False
        holes = self.prepared.layers.holes
        covers_hole = holes is not None and bool(holes[get_box_window(np.array(detection.box))].any())
        return covers_hole or detection.score < self._config.min_unsupported_score

    def _is_refuted(self, measurement: Measurement, overlaps_finding: bool) -> bool:
        """Whether an uncertain detection repeats a listed finding, or the copper there is within the limits."""
        if overlaps_finding:
            return True
        return assign_severity(measurement, self.prepared.limits, self.prepared.geometry) == "minor"

    def _equals_reference(self, box: list[float]) -> bool:
        if self.differences is not None:
            scale = self.differences.shape[1] / self.segmentation.visible.shape[1]
            return not self.differences[get_box_window(np.multiply(box, scale))].any()
        if self.segmentation.noise is not None:
            return False
        copper = self.segmentation.copper
        window = get_box_window(np.array(box))
        difference = cv2.absdiff(copper.fraction[window], self.prepared.geometry.copper[window])
        # Ragged edges differ by slivers of one pixel.
        return not binarize_mask(cv2.erode(difference & copper.valid[window], create_square_kernel(2))).any()

    def _rate_measurement(self, detection: Defect, measurement: Measurement) -> Severity:
        if detection.score < self.thresholds.fail or measurement.confirmed is False or self._is_artwork:
            return "unsure"
        if detection.class_name in CONNECTIVITY_CLASSES:
            return "critical"
        return assign_severity(measurement, self.prepared.limits, self.prepared.geometry)

    def _rate_finding(self, finding: Finding, reliability: Reliability) -> Defect | None:
        """Return the defect of a finding that no detection explains, or None if it is noise of the segmentation."""
        if reliability is Reliability.NONE:
            return None
        severity = finding.severity
        if severity in FAILING_SEVERITIES and reliability is not Reliability.HIGH:
            severity = "unsure"
        # A finding has no score of its own. It ranks below every detection that the network lists.
        box = self._add_margin(finding.box)
        # Between two scans, a slight difference that the network does not recognize is an edge that has moved.
        has_shape = severity in FAILING_SEVERITIES or not self._is_reference_scan
        class_name = (finding.shape_class if has_shape else None) or finding.class_name
        return Defect(class_name, self.thresholds.review, box, severity, finding.measurement)


def get_box_window(box: Array) -> tuple[slice, slice]:
    """Return the rows and columns that `box` (x1, y1, x2, y2) covers."""
    x1, y1, x2, y2 = np.maximum(box, 0).astype(int).tolist()
    return np.s_[y1 : y2 + 1, x1 : x2 + 1]

"""Assembles the analyses of an image's boards into its `Inspection`."""

from typing import NamedTuple

import numpy as np

from pcbscope.core.boxes import compute_areas
from pcbscope.core.detections import OTHER, Detections
from pcbscope.core.types import Modality, Polarity, UninspectedRegion
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.detector import Detector
from pcbscope.inspection.analysis import BoardAnalysis
from pcbscope.inspection.mapping import CoordinateMapping
from pcbscope.inspection.result import DefectAttributes, Inspection
from pcbscope.inspection.verdict import assign_board_verdict, assign_image_verdict
from pcbscope.reference.reference import Reference

NO_REFERENCE_NOTE = (
    "No reference: only the known defect classes were looked for. "
    "To get a pass, give the Gerber files or a good board as the reference."
)
MIRRORED_NOTE = "The image shows the layer from its other side."
POLARITY_NOTES = {
    (Modality.SCAN, Polarity.INVERTED): "The scan was read as a negative, with white copper.",
    (Modality.SCAN, Polarity.UNKNOWN): (
        "The polarity is unknown. Copper was taken to be black{}; if it is white, each class is its opposite."
    ),
    (Modality.PHOTO, Polarity.UNKNOWN): (
        "The polarity is unknown. Copper was taken to be the brighter material{}; if not, each class is its opposite."
    ),
}


class AnalyzedBoard(NamedTuple):
    analysis: BoardAnalysis
    mapping: CoordinateMapping


def assemble_inspection(
    image: BoardImage,
    reference: Reference | None,
    boards: list[AnalyzedBoard],
    image_regions: list[UninspectedRegion],
    detector: Detector,
    min_score: float,
) -> Inspection:
    """Build the result for `image`, listing the defects of `boards` from `min_score` up.

    `image_regions` are uninspected regions in the file frame that belong to no one board.
    """
    thresholds = detector.metadata.thresholds
    verdicts = [assign_board_verdict(board.analysis, thresholds) for board in boards]
    defects, attributes = _list_defects(boards, min_score)
    regions = image_regions + [
        mapping.map_region(region) for analysis, mapping in boards for region in analysis.uninspected_regions
    ]
    reports = [(analysis.rule_report, mapping) for analysis, mapping in boards if analysis.rule_report]
    limits_px = [mapping.convert_to_px(report.detection_limit_px) or 0 for report, mapping in reports]
    limits_mm = [mapping.convert_to_mm(report.detection_limit_px) or 0 for report, mapping in reports]
    return Inspection(
        image.name,
        assign_image_verdict(verdicts, bool(image_regions)),
        image.width,
        image.height,
        defects=defects,
        details=attributes,
        unseen=tuple(regions),
        copies=tuple(
            mapping.describe_board(verdict, analysis.rule_report)
            for (analysis, mapping), verdict in zip(boards, verdicts, strict=True)
            if mapping.registration
        ),
        stage=next((analysis.stage for analysis, _ in boards if analysis.stage), None),
        coverage=round(float(np.mean([analysis.coverage or 0 for analysis, _ in boards])), 4) if reference else None,
        detection_limit_px=max(limits_px, default=None),
        detection_limit_mm=max(limits_mm, default=0) or None,
        notes=_write_notes((reference or image).modality, reference is not None, boards, regions, bool(len(defects))),
        model=detector.metadata.name,
        model_sha256=detector.sha256,
        thresholds=thresholds,
        reference=reference.name if reference else None,
    )


def _list_defects(boards: list[AnalyzedBoard], min_score: float) -> tuple[Detections, tuple[DefectAttributes, ...]]:
    parts = []
    attributes = []
    for index, (analysis, mapping) in enumerate(boards):
        listed = [defect for defect in analysis.defects if defect.score >= min_score]
        if not listed:
            continue
        boxes = mapping.map_defect_boxes(np.array([defect.box for defect in listed], float)).astype(np.float32)
        class_names = np.array([defect.class_name for defect in listed])
        scores = np.array([defect.score for defect in listed], np.float32)
        in_image = np.flatnonzero(compute_areas(boxes) > 0)
        parts.append(Detections(boxes, class_names, scores)[in_image])
        copy_index = index if mapping.registration else None
        attributes += [mapping.describe_defect(listed[row], boxes[row], copy_index) for row in in_image]
    defects = Detections.concatenate(parts)
    order = np.lexsort((-defects.scores, defects.class_names == OTHER))
    return defects[order], tuple(attributes[row] for row in order)


def _write_notes(
    modality: Modality,
    has_reference: bool,
    boards: list[AnalyzedBoard],
    regions: list[UninspectedRegion],
    has_defects: bool,
) -> tuple[str, ...]:
    notes = [] if has_reference else [NO_REFERENCE_NOTE]
    for analysis, mapping in boards:
        if mapping.registration and mapping.registration.is_mirrored:
            notes.append(MIRRORED_NOTE)
        if has_defects and (note := POLARITY_NOTES.get((modality, analysis.polarity))):
            notes.append(note.format(" in the reference" if has_reference else ""))
    notes += [f"Part of the board was not inspected: {region.cause}." for region in regions]
    return tuple(dict.fromkeys(notes))

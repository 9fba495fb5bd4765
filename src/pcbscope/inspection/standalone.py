"""Inspects an image that has no reference, with the network alone."""

from pcbscope.core.types import Modality, Polarity
from pcbscope.imaging.channels import extract_copper_or_rgb
from pcbscope.imaging.io import BoardImage
from pcbscope.imaging.quality import assess_photo_quality, check_scan_quality
from pcbscope.inference.detector import Detector
from pcbscope.inference.scale_selection import select_working_scale
from pcbscope.inspection.analysis import BoardAnalysis, Defect
from pcbscope.inspection.assembly import AnalyzedBoard
from pcbscope.inspection.config import InspectionConfig
from pcbscope.inspection.mapping import CoordinateMapping
from pcbscope.inspection.polarity import detect_with_polarity
from pcbscope.inspection.verdict import rate_detection
from pcbscope.segmentation.board_area import drop_off_board_detections


def analyze_without_reference(
    image: BoardImage, detector: Detector, dpi: float | None, min_score: float, config: InspectionConfig
) -> AnalyzedBoard:
    """Detect the defects of `image` from `min_score` up. `dpi` is its resolution, if known."""
    scale = select_working_scale(image, detector.metadata, dpi)
    if image.modality is Modality.SCAN:
        copper = image.get_channels(Modality.SCAN, scale)
        check_scan_quality(copper[..., 0])
        regions = []
        detections, polarity = detect_with_polarity(detector, copper, None, min_score, config.polarity)
    else:
        photo = extract_copper_or_rgb(image.pixels(scale), Modality.PHOTO)
        regions = assess_photo_quality(photo, config.quality).uninspected_regions
        detections = drop_off_board_detections(detector.detect(photo, None, min_score).detections, photo)
        polarity = Polarity.NORMAL
    thresholds = detector.metadata.thresholds
    defects = [Defect(name, score, box, rate_detection(name, score, thresholds)) for name, score, box in detections]
    return AnalyzedBoard(
        BoardAnalysis(defects, regions, polarity), CoordinateMapping(scale, image.width, image.height, dpi)
    )

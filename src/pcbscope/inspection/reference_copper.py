"""Finds the copper of a reference: the artwork's own, or that of a segmented scan or photo."""

from collections.abc import Callable
from typing import NamedTuple

import cv2

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Array, Mask, Modality, Polarity
from pcbscope.imaging.channels import RGB_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.feature_width import estimate_feature_width
from pcbscope.imaging.morphology import binarize_mask
from pcbscope.inference.detector import Detector
from pcbscope.inspection.config import InspectionConfig
from pcbscope.inspection.polarity import classify_layout_polarity, classify_photo_polarity
from pcbscope.reference.reference import Reference
from pcbscope.segmentation.labeling import label_materials

DEFAULT_FEATURE_WIDTH_PX = 12  # for a reference with too few traces to measure
MIN_SCAN_FEATURE_WIDTH_PX = 10  # at which the scan models judge a layout
PHOTO_FEATURE_WIDTH_PX = 8  # at which the photo model judges a board
MIN_WIDTH_COUNT = 10
MAX_ENLARGEMENT = 4

DetectorLoader = Callable[[str], Detector]  # from a shipped model's name


class ReferenceCopper(NamedTuple):
    """In the reference frame."""

    fraction: Array  # uint8 (height, width)
    polarity: Polarity
    feature_width_px: float  # of typical traces and gaps
    unlabeled: Mask | None = None  # what is neither of a photo's two main materials


def get_reference_copper(
    reference: Reference, load_detector: DetectorLoader, config: InspectionConfig
) -> ReferenceCopper:
    """Segment `reference`, once. Shipped models from `load_detector` judge the polarity of an image."""

    def segment_reference() -> ReferenceCopper:
        if reference.artwork:
            return ReferenceCopper(reference.artwork.copper, Polarity.NORMAL, _measure_width(reference.artwork.copper))
        segment = _segment_scan if reference.modality is Modality.SCAN else _segment_photo
        return segment(reference, load_detector, config)

    return reference.get_cached(("copper", config), segment_reference)


def _segment_scan(reference: Reference, load_detector: DetectorLoader, config: InspectionConfig) -> ReferenceCopper:
    pixels = reference.pixels()
    gray: Array = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.shape[2:] else pixels
    fraction = ~gray
    width = _measure_width(fraction)
    scale = 1 if width >= MIN_SCAN_FEATURE_WIDTH_PX else min(2 * MIN_SCAN_FEATURE_WIDTH_PX / width, MAX_ENLARGEMENT)
    polarity = classify_layout_polarity(fraction, scale, load_detector("scan-reference"), config.polarity)
    return ReferenceCopper(~fraction if polarity is Polarity.INVERTED else fraction, polarity, width)


def _segment_photo(reference: Reference, load_detector: DetectorLoader, config: InspectionConfig) -> ReferenceCopper:
    photo = convert_channels(reference.pixels(), RGB_CHANNEL_COUNT)
    labels = label_materials(photo, config.segmentation)
    if labels is None:
        raise NotInspectableError(f"the reference {reference.name} is blank: it shows no copper edges")
    width = _measure_width(labels.bright_fraction)
    scale = min(PHOTO_FEATURE_WIDTH_PX / width, MAX_ENLARGEMENT)
    polarity = classify_photo_polarity(photo, labels, scale, load_detector("photo"), config.polarity)
    fraction = ~labels.bright_fraction if polarity is Polarity.INVERTED else labels.bright_fraction
    return ReferenceCopper(fraction | labels.unlabeled, polarity, width, labels.unlabeled)


def _measure_width(fraction: Array) -> float:
    return estimate_feature_width(binarize_mask(fraction)[..., None], MIN_WIDTH_COUNT) or DEFAULT_FEATURE_WIDTH_PX

"""Decides which of an image's two materials is copper, where no artwork says so."""

import cv2

from pcbscope.core.detections import Detections
from pcbscope.core.types import Array, ChannelImage, ImageArray, Polarity
from pcbscope.imaging.morphology import binarize_mask
from pcbscope.inference.detector import Detector
from pcbscope.inspection.config import PolarityConfig
from pcbscope.reference.scaled import resize_layer
from pcbscope.segmentation.labeling import MaterialLabels

MAX_CROP_SIDE_PX = 768  # a larger reference is judged by its center
MIN_LAMINATE_GREEN_RATIO = 0.78  # to red; copper is redder
MAX_LAMINATE_BLUE_RATIO = 0.75  # to green; tin is gray
MAX_BACKLIT_COPPER_RATIO = 0.42  # to the laminate; copper under a mask has less contrast


def detect_with_polarity(
    detector: Detector, copper: ChannelImage, reference: ChannelImage | None, min_score: float, config: PolarityConfig
) -> tuple[Detections, Polarity]:
    """Run the scan model `detector` on `copper`, and again on its negative if that is likely to be the right one."""
    detections, log_odds = detector.detect(copper, reference, min_score)
    if log_odds is None:
        return detections, Polarity.NORMAL
    if detector.metadata.steps < config.min_training_steps:
        return detections, Polarity.UNKNOWN
    if log_odds < config.max_normal_log_odds:
        return detections, Polarity.NORMAL
    if log_odds > config.min_retry_log_odds:
        inverted_detections, inverted_log_odds = detector.detect(copper, reference, min_score, inverted=True)
        if (log_odds - (inverted_log_odds or 0)) / 2 > config.min_inverted_log_odds:
            return inverted_detections, Polarity.INVERTED
    return detections, Polarity.UNKNOWN


def classify_layout_polarity(copper: Array, scale: float, scan_detector: Detector, config: PolarityConfig) -> Polarity:
    """Judge from its shapes whether the soft mask `copper` (height, width) marks the copper or the substrate.

    `scale` resizes it to the working resolution of `scan_detector`.
    """
    layout = binarize_mask(_crop_center(copper, scale))[..., None]
    return detect_with_polarity(scan_detector, layout, layout, 1, config)[1]


def classify_photo_polarity(
    photo: ImageArray, labels: MaterialLabels, scale: float, photo_detector: Detector, config: PolarityConfig
) -> Polarity:
    """Judge whether copper is the brighter of the two materials of the RGB `photo`, which `labels` marks.

    `scale` resizes it to the working resolution of `photo_detector`.
    """
    is_bright = binarize_mask(labels.bright_fraction)
    red, green, blue, _ = cv2.mean(photo, cv2.subtract(is_bright, labels.unlabeled))
    if max(red, green, blue) < config.max_dark_mask_level:
        return Polarity.NORMAL
    log_odds = photo_detector.detect(_crop_center(photo, scale), None, 1).inversion_log_odds or 0
    dark_level = max(cv2.mean(photo, cv2.subtract(~is_bright, labels.unlabeled)))
    is_laminate_hue = green >= MIN_LAMINATE_GREEN_RATIO * red and blue <= MAX_LAMINATE_BLUE_RATIO * green
    if is_laminate_hue and dark_level < MAX_BACKLIT_COPPER_RATIO * max(red, green):
        log_odds += config.backlight_log_odds
    if abs(log_odds) < config.min_photo_log_odds:
        return Polarity.UNKNOWN
    return Polarity.INVERTED if log_odds > 0 else Polarity.NORMAL


def _crop_center(image: Array, scale: float) -> Array:
    half_side = MAX_CROP_SIDE_PX / scale / 2
    rows, columns = (
        slice(max(round(side / 2 - half_side), 0), round(side / 2 + half_side)) for side in image.shape[:2]
    )
    crop = image[rows, columns]
    return resize_layer(crop, (max(round(crop.shape[1] * scale), 1), max(round(crop.shape[0] * scale), 1)))

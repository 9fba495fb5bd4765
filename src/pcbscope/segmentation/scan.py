"""Segments a binarized scan, which needs only its polarity."""

import cv2

from pcbscope.core.types import CopperMask, ImageArray, Mask, Stage
from pcbscope.segmentation.background import find_background
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.materials import MaterialLayers
from pcbscope.segmentation.result import Segmentation


def segment_scan(
    scan: ImageArray,
    in_view: Mask,
    layers: MaterialLayers,
    stage: Stage,
    has_white_copper: bool,
    config: SegmentationConfig,
) -> Segmentation:
    """Segment `scan`, gray or RGB in the aligned frame. Resampled gray levels give subpixel edges."""
    gray: ImageArray = cv2.cvtColor(scan, cv2.COLOR_RGB2GRAY) if scan.shape[2:] else scan
    fraction = gray if has_white_copper else ~gray
    valid: Mask = layers.board & in_view
    if not layers.has_outline:
        valid &= ~find_background(fraction, layers, config)
    return Segmentation(CopperMask(fraction, valid, edge_uncertainty_px=config.scan_edge_uncertainty_px), stage, valid)

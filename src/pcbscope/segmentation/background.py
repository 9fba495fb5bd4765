"""Tells the background from the board, for artwork that has no outline."""

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import binarize_mask, create_disk_kernel
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.materials import MaterialLayers

BORDER_INSET_PX = 4
BACKGROUND_MARGIN_PX = 3


def find_background(fraction: Array, layers: MaterialLayers, config: SegmentationConfig) -> Mask:
    """Return the apparent copper of `fraction` (height, width) that surrounds the board.

    Nothing in `layers.interior` is background, so unetched copper that reaches the circuit is always kept.
    """
    background = np.zeros_like(fraction)
    outer: Mask = binarize_mask(fraction) & layers.board & ~layers.interior
    height, width = outer.shape
    inset = BORDER_INSET_PX
    cv2.rectangle(background, (inset, inset), (width - 1 - inset, height - 1 - inset), 255)
    border = np.flatnonzero(background & layers.board)
    background[:] = 0
    dark_border = border[outer.ravel()[border] > 0]
    if len(dark_border) <= config.min_background_border_fraction * len(border):
        return background
    count, labels = cv2.connectedComponents(outer)
    is_background = np.zeros(count, np.uint8)
    is_background[labels.ravel()[dark_border].astype(np.intp)] = 255
    background = cv2.dilate(is_background[labels.astype(np.intp)], create_disk_kernel(BACKGROUND_MARGIN_PX))
    return np.asarray(background & ~layers.interior)

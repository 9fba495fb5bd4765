"""Structuring elements, and operations on masks."""

import cv2
import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.types import Array, Mask

EDGE_LEVEL = 127  # between 0 and 255, a soft mask's edge lies just above this
MAX_KERNEL_RADIUS_PX = 6  # beyond it, a distance transform is faster than a disk


def create_square_kernel(side: int) -> Array:
    return np.ones((side, side), np.uint8)


def create_disk_kernel(radius: float) -> Mask:
    """A disk whose `radius` is rounded to whole px, and is at least 1."""
    side = 2 * max(round(radius), 1) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def threshold_mask(levels: Array, threshold: float) -> Mask:
    """Return where the uint8 `levels` exceed `threshold`."""
    return cv2.threshold(levels, threshold, 255, cv2.THRESH_BINARY)[1]


def binarize_mask(soft_mask: Array) -> Mask:
    return threshold_mask(soft_mask, EDGE_LEVEL)


def select_range(values: Array, low: float, high: float) -> Mask:
    """Return where the single-channel `values`, of any type, lie from `low` to `high` inclusive."""
    return cv2.inRange(values, np.array(low, float), np.array(high, float))


def dilate_mask(mask: Mask, radius_px: float) -> Mask:
    """Grow the binary `mask` by `radius_px` in every direction."""
    if radius_px <= MAX_KERNEL_RADIUS_PX:
        return cv2.dilate(mask, create_disk_kernel(radius_px))
    return select_range(cv2.distanceTransform(~mask, cv2.DIST_L2, 3), 0, radius_px)


def keep_border_components(mask: Mask) -> Mask:
    """Return the components of the binary `mask` that touch the image's border."""
    padded = np.pad(mask, 1, constant_values=255)
    cv2.floodFill(padded, None, (0, 0), 1)
    return select_range(padded[1:-1, 1:-1], 1, 1)


def find_regions(mask: Array, class_name: str, min_area: int, gap: int = 0) -> Detections:
    """Return a box of `class_name` for each component of `mask` that has at least `min_area` px.

    Components that are at most `gap` px apart count as one.
    """
    mask = mask.view(np.uint8)
    if cv2.countNonZero(mask) < max(min_area, 1):
        return Detections.empty()
    count, labels = cv2.connectedComponents(cv2.dilate(mask, create_square_kernel(gap + 1)))
    points: Array = cv2.findNonZero(mask).reshape(-1, 2)
    point_labels: Array = labels[points[:, 1], points[:, 0]]
    minima = np.full((count, 2), max(mask.shape), points.dtype)
    maxima = np.zeros((count, 2), points.dtype)
    np.minimum.at(minima, point_labels, points)
    np.maximum.at(maxima, point_labels, points + 1)
    boxes = np.hstack([minima, maxima])[np.bincount(point_labels, minlength=count) >= max(min_area, 1)]
    return Detections.from_labels((class_name, box) for box in boxes)

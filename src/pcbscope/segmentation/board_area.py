"""Finds the boards in a photo that has no reference, so that detections on the background can be dropped.

The background is what has the colors of the image's border. Any doubt keeps the whole image.
"""

import cv2
import numpy as np

from pcbscope.core.boxes import compute_centers
from pcbscope.core.detections import Detections
from pcbscope.core.types import Array, ImageArray, Mask
from pcbscope.imaging.morphology import create_square_kernel

_THUMBNAIL_SIDE_PX = 192
_BORDER_PX = 3  # of the thumbnail
_BIN_WIDTHS = (16, 6, 6)  # of the color histogram, in OpenCV's 8-bit Lab
_MIN_COLOR_FRACTION = 0.004  # of a region's pixels in the adjacent bins, for a color to belong to that region
_MIN_BOARD_FRACTION = 0.04  # of the image's area
_MIN_REGION_FRACTION = 0.002  # other foreground of this size is kept: it may be a fragment or a second board
_MAX_AREA_FRACTION = 0.8  # of the image's area; with less background, nothing is dropped
_MIN_BOARD_COLOR_FRACTION = 0.1  # of the boards' interior
_MIN_SOLIDITY = 0.8  # a board's area over its convex hull's
_MIN_DETAIL_COUNT = 12  # pads, holes and traces inside a board; a large pad in a close-up has fewer
_MIN_DETAIL_CONTRAST = 14  # levels of lightness
_MARGIN_PX = 3  # of the thumbnail, around everything that is kept


def find_board_area(photo: ImageArray) -> Mask | None:
    """Return a low-resolution mask of all of the gray or RGB `photo` that may be board.

    The mask spans the whole photo. Returns None if no board stands out from a background, as in a close-up.
    """
    lab = _create_lab_thumbnail(photo)
    if min(lab.shape[:2]) <= 8 * _BORDER_PX:
        return None
    bins = lab // np.array(_BIN_WIDTHS, np.uint8)
    is_border = np.ones(lab.shape[:2], bool)
    is_border[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = False
    border_fractions = _compute_color_fractions(bins, is_border)
    foreground: Array = (border_fractions < _MIN_COLOR_FRACTION).view(np.uint8)
    foreground = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, create_square_kernel(3))
    boards = np.zeros_like(foreground)
    area = np.zeros_like(foreground)
    for contour in cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if cv2.contourArea(contour) >= _MIN_REGION_FRACTION * foreground.size:
            cv2.fillConvexPoly(area, cv2.convexHull(contour), 255)
            if _is_board(contour, lab[..., 0]):
                cv2.drawContours(boards, [contour], 0, 255, cv2.FILLED)
    # A thin frame around a board may be its own laminate around a pour.
    if not boards.any() or cv2.countNonZero(area) > _MAX_AREA_FRACTION * area.size:
        return None
    # Whatever has a board's colors is kept: a second board may reach the border, and so count as background.
    interior = cv2.erode(boards, create_square_kernel(7)) > 0
    board_fractions = _compute_color_fractions(bins, interior)
    area[board_fractions > _MIN_BOARD_COLOR_FRACTION] = 255
    return cv2.dilate(area, create_square_kernel(2 * _MARGIN_PX + 1))


def drop_off_board_detections(detections: Detections, photo: ImageArray) -> Detections:
    """Return the `detections`, in px of the gray or RGB `photo`, whose centers may lie on a board."""
    if not len(detections) or (area := find_board_area(photo)) is None:
        return detections
    mask_size = np.array(area.shape[::-1])
    centers = compute_centers(detections.boxes) * mask_size / photo.shape[1::-1]
    x, y = centers.astype(int).clip(0, mask_size - 1).T
    return detections[area[y, x] > 0]


def _create_lab_thumbnail(photo: ImageArray) -> Array:
    height, width = photo.shape[:2]
    scale = min(_THUMBNAIL_SIDE_PX / max(height, width), 1)
    size = np.maximum(np.round(np.array([width, height]) * scale), 1).astype(int)
    # Averaging 3 x 3 samples takes a fraction of the time of averaging every pixel.
    samples = cv2.resize(photo, (3 * size).tolist(), interpolation=cv2.INTER_LINEAR)
    thumbnail = cv2.resize(samples, size.tolist(), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(thumbnail if thumbnail.shape[2:] else cv2.merge([thumbnail] * 3), cv2.COLOR_RGB2LAB)


def _compute_color_fractions(bins: Array, is_in_region: Array) -> Array:
    """Return, for each pixel, the fraction of the region's pixels that lie in its color's bin or an adjacent one."""
    shape = tuple(255 // width + 1 for width in _BIN_WIDTHS)
    indices: Array = np.ravel_multi_index((bins[..., 0], bins[..., 1], bins[..., 2]), shape)
    histogram = np.bincount(indices[is_in_region], minlength=np.prod(shape)).reshape(shape).astype(np.float32)
    for axis in range(histogram.ndim):
        padded = np.pad(histogram.swapaxes(0, axis), ((1, 1), (0, 0), (0, 0)))
        histogram = (padded[:-2] + padded[1:-1] + padded[2:]).swapaxes(0, axis)
    return np.asarray(histogram.ravel()[indices] / max(int(is_in_region.sum()), 1))


def _is_board(contour: Array, lightness: Array) -> bool:
    """Whether `contour` encloses a large, nearly convex region with the detail of a circuit."""
    area = cv2.contourArea(contour)
    if area < _MIN_BOARD_FRACTION * lightness.size or area < _MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(contour)):
        return False
    region = cv2.drawContours(np.zeros_like(lightness), [contour], 0, 255, cv2.FILLED)
    interior = cv2.erode(region, create_square_kernel(5))
    contrast = cv2.absdiff(lightness, cv2.medianBlur(np.ascontiguousarray(lightness), 5))
    details = cv2.bitwise_and(cv2.threshold(contrast, _MIN_DETAIL_CONTRAST, 255, cv2.THRESH_BINARY)[1], interior)
    return cv2.connectedComponents(details)[0] > _MIN_DETAIL_COUNT

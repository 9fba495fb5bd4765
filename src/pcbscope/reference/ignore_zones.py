"""Converts a user's ignore zones to a mask in the reference frame."""

import os
from collections.abc import Sequence

import cv2
import numpy as np

from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import Mask
from pcbscope.imaging.io import BoardImage, ImageSource

MAX_IGNORED_FRACTION = 0.8  # a mask that hides more is most likely inverted
ASPECT_RATIO_TOLERANCE = 0.01

IgnoreZones = ImageSource | Sequence[Sequence[float]]


def create_ignore_mask(zones: IgnoreZones, width: int, height: int) -> Mask | None:
    """Return a mask of `width` by `height` px, or None if it would be empty.

    `zones` is an image that is white where nothing is inspected, or boxes (x1, y1, x2, y2) in the reference frame.
    """
    if isinstance(zones, str | os.PathLike | np.ndarray):
        name = f"the ignore mask {BoardImage.get_source_name(zones)}"
        mask = _load_mask(zones, name, width, height)
    else:
        name = "the list of ignore zones"
        mask = np.zeros((height, width), np.uint8)
        for x1, y1, x2, y2 in np.array(zones, float).reshape(-1, 4).clip(0, max(width, height)).round().astype(int):
            mask[y1:y2, x1:x2] = 255
    ignored_fraction = cv2.countNonZero(mask) / mask.size
    if ignored_fraction > MAX_IGNORED_FRACTION:
        raise PcbscopeError(
            f"{name} hides {ignored_fraction:.0%} of the reference; mark only the zones, white on black"
        )
    return mask if ignored_fraction else None


def _load_mask(source: ImageSource, name: str, width: int, height: int) -> Mask:
    with add_error_context(name):
        pixels = BoardImage(source).pixels()
    mask_height, mask_width = pixels.shape[:2]
    if abs(mask_width / mask_height * height / width - 1) > ASPECT_RATIO_TOLERANCE:
        raise PcbscopeError(f"{name} is {mask_width} by {mask_height} px, and the reference {width} by {height}")
    gray = cv2.resize(np.atleast_3d(pixels).max(axis=2), (width, height))
    mask = cv2.threshold(gray, 127, 255, cv2.THRESH_BINARY)[1]
    if not mask.any():
        raise PcbscopeError(f"{name} has no white in it; paint the zones white on black")
    return mask

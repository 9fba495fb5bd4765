"""Matches the illumination of two registered photos."""

import cv2
import numpy as np

from pcbscope.core.types import ImageArray, Mask

CELL_SIZE_PX = 16
TONE_PERCENTILES = (10, 98)  # a large fault moves these little
TONE_GAIN_LIMITS = (0.2, 5)
SHADING_GAIN_LIMITS = (0.6, 1.6)  # deeper shadow or brighter glare is left in, to show as a difference
SHADING_MEDIAN_CELLS = 15  # ignores faults of up to about 150 px across
UNIT_GAIN_LEVEL = 128  # the gain field is uint8


def match_illumination(reference: ImageArray, image: ImageArray, valid: Mask) -> ImageArray:
    """Return `reference` with the tone and shading that `image` has within `valid`. Both are RGB of one size."""
    size = (image.shape[1] // CELL_SIZE_PX + 1, image.shape[0] // CELL_SIZE_PX + 1)
    source, target = (cv2.resize(cv2.blur(photo, (5, 5)), size).astype(np.float32) for photo in (reference, image))
    is_valid = cv2.resize(valid, size) == np.iinfo(np.uint8).max
    if not is_valid.any():
        return reference.copy()

    source_low, source_high = np.percentile(source[is_valid], TONE_PERCENTILES, axis=0)
    target_low, target_high = np.percentile(target[is_valid], TONE_PERCENTILES, axis=0)
    gain = np.clip((target_high - target_low + 2) / (source_high - source_low + 2), *TONE_GAIN_LIMITS)
    tone = np.column_stack([np.diag(gain), target_low - gain * source_low])

    toned = cv2.transform(source, tone).max(axis=2).clip(0)
    ratio = ((target.max(axis=2) + 4) / (toned + 4)).clip(*SHADING_GAIN_LIMITS)
    # Outside `valid`, the shading continues from the nearest valid cells.
    ratio_sum = cv2.blur(np.where(is_valid, ratio, 0).astype(np.float32), (9, 9)) + 1e-3
    weight_sum = cv2.blur(is_valid.astype(np.float32), (9, 9)) + 1e-3
    ratio = np.where(is_valid, ratio, ratio_sum / weight_sum)
    shading = cv2.medianBlur((ratio * UNIT_GAIN_LEVEL).round().astype(np.uint8), SHADING_MEDIAN_CELLS)
    field = cv2.cvtColor(cv2.resize(cv2.blur(shading, (5, 5)), image.shape[1::-1]), cv2.COLOR_GRAY2RGB)
    return cv2.multiply(cv2.transform(reference, tone), field, scale=1 / UNIT_GAIN_LEVEL)

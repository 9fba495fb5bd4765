"""Edge orientation fields: a description of an image that is independent of the sign and size of its contrast."""

import cv2
import numpy as np

from pcbscope.core.types import Array

_NORMALIZATION_CELL_PX = 12
# An edge counts half when its squared gradient equals the sum of these three terms.
_LOCAL_MEAN_WEIGHT = 0.3
_GLOBAL_MEAN_WEIGHT = 0.05
_NOISE_FLOOR = 150.0  # the squared Sobel response to a step of about 3 gray levels


def compute_orientation_field(pixels: Array) -> Array:
    """Return the doubled-angle gradient of uint8 `pixels` (height, width[, channels]) as float32 (height, width, 2).

    The gradient, taken as a complex number, is squared, so a dark-to-bright and a bright-to-dark edge give the same
    vector. Its length is near 1 on an edge that stands out from its surroundings, and near 0 in flat areas.
    """
    blurred = cv2.GaussianBlur(pixels, (3, 3), 0)
    dx = cv2.Sobel(blurred, cv2.CV_32F, 1, 0)
    dy = cv2.Sobel(blurred, cv2.CV_32F, 0, 1)
    real = _average_channels((dx + dy) * (dx - dy))
    imaginary = 2 * _average_channels(dx * dy)
    energy = compute_length(real, imaginary)
    height, width = energy.shape
    cell_counts = (max(width // _NORMALIZATION_CELL_PX, 1), max(height // _NORMALIZATION_CELL_PX, 1))
    local_mean = cv2.blur(cv2.resize(energy, cell_counts, interpolation=cv2.INTER_AREA), (3, 3))
    floor = _LOCAL_MEAN_WEIGHT * local_mean + (_GLOBAL_MEAN_WEIGHT * float(local_mean.mean()) + _NOISE_FLOOR)
    energy += cv2.resize(floor, (width, height))
    return cv2.merge([real / energy, imaginary / energy])


def compute_length(real: Array, imaginary: Array) -> Array:
    """Return the length of each vector. Unlike `cv2.magnitude`, it gives the same bits for any memory alignment."""
    return np.asarray(np.sqrt(real * real + imaginary * imaginary))


def _average_channels(values: Array) -> Array:
    if not values.shape[2:]:
        return values
    return cv2.transform(values, np.full((1, values.shape[2]), 1 / values.shape[2], np.float32))

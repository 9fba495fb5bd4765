"""Antialiased sampling of an image at any scale."""

import math
import threading

import cv2
import numpy as np

from pcbscope.core.transforms import create_scaling, create_translation, transform_points
from pcbscope.core.types import Array

# Bilinear interpolation aliases little while samples are at most this many source px apart.
_MAX_SAMPLE_SPACING_PX = 1.5
_MIN_LEVEL_SIDE_PX = 4
_CENTER_TO_CORNER = create_translation(np.full(2, 0.5))
_CORNER_TO_CENTER = create_translation(np.full(2, -0.5))


class ImagePyramid:
    """A uint8 image and its successive halvings, which are computed on demand. Threads may share it.

    Coordinates count from pixel corners, in a frame that has `scale` px of `pixels` per unit.
    """

    def __init__(self, pixels: Array, scale: float = 1.0):
        self._levels = [pixels]
        self._scale = scale
        self._lock = threading.Lock()
        self.width = pixels.shape[1] / scale
        self.height = pixels.shape[0] / scale

    def get_level(self, spacing: float) -> tuple[Array, float]:
        """Return the level that suits samples `spacing` units apart, and its px per unit."""
        index = max(math.ceil(math.log2(spacing * self._scale / _MAX_SAMPLE_SPACING_PX)), 0)
        with self._lock:
            while len(self._levels) <= index and min(self._levels[-1].shape[:2]) >= _MIN_LEVEL_SIDE_PX:
                self._levels.append(cv2.resize(self._levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
            index = min(index, len(self._levels) - 1)
        return self._levels[index], self._scale / 2**index

    def warp(self, to_source: Array, size: tuple[int, int]) -> Array:
        """Return an image of `size` (width, height), whose px the homography `to_source` maps to this frame."""
        pixels, scale = self.get_level(compute_local_scale(to_source, np.array(size) / 2))
        matrix = _CORNER_TO_CENTER @ create_scaling(scale) @ to_source @ _CENTER_TO_CORNER
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def sample(self, x: Array, y: Array, spacing: float) -> Array:
        """Interpolate at the float32 coordinates `x` and `y` (rows, columns), which are about `spacing` apart."""
        pixels, scale = self.get_level(spacing)
        return cv2.remap(pixels, x * scale - 0.5, y * scale - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def compute_jacobian(homography: Array, point: Array) -> Array:
    """Return the 2x2 derivative of `homography` at `point` (2,)."""
    depth = homography[2, :2] @ point + homography[2, 2]
    mapped = transform_points(point[None], homography)[0]
    return np.asarray((homography[:2, :2] - np.outer(mapped, homography[2, :2])) / depth)


def compute_local_scale(homography: Array, point: Array) -> float:
    """Return the factor by which `homography` enlarges lengths around `point` (2,)."""
    return math.sqrt(abs(np.linalg.det(compute_jacobian(homography, point))))

"""Coordinate frames, and the homographies between them.

Every pixel frame counts from pixel corners, with y down: the pixel (0, 0) has its center at (0.5, 0.5).

- The file frame is the image as a viewer shows it, after its EXIF orientation. Results are in this frame.
- The reference frame is that of `Reference.pixels()`.
- The aligned frame is the reference frame, scaled to the resolution of the capture. A board is warped into it,
  segmented in it and checked in it.
- The working frame is the input of a network: the aligned frame, or without a reference the file frame, resized.
- The board frame is that of the Gerber files, in mm, with y up.
"""

import numpy as np

from pcbscope.core.types import Array


def transform_points(points: Array, matrix: Array) -> Array:
    """Apply the 3x3 homography `matrix` to `points` (count, 2)."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(mapped[:, :2] / mapped[:, 2:])


def create_translation(shift: Array) -> Array:
    """Return the homography that adds `shift`, which is (x, y)."""
    return np.array([(1, 0, shift[0]), (0, 1, shift[1]), (0, 0, 1)], np.float64)


def create_scaling(factor: float) -> Array:
    """Return the homography that multiplies by `factor`."""
    return np.diag([factor, factor, 1.0])


def get_frame_corners(shape: tuple[int, ...], inset: float = 0) -> Array:
    """Return the corners (4, 2) of a frame of `shape` (height, width), moved inward by `inset` px."""
    right = shape[1] - inset
    bottom = shape[0] - inset
    return np.array([(inset, inset), (right, inset), (right, bottom), (inset, bottom)], np.float64)

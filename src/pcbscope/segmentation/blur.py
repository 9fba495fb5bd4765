"""Measures the blur of a capture across the reference's copper edges."""

import math

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask

MAX_PROFILE_COUNT = 1000
PROFILE_RADIUS_PX = 5
MIN_STEP_LEVELS = 100  # of the copper fraction; a profile with a smaller step missed its edge


def select_edge_profiles(copper: Mask) -> Array:
    """Return sampling positions (count, length, 2), in OpenCV's pixel centers, along normals of `copper`'s edges."""
    contours = [contour[:, 0] for contour in cv2.findContours(copper, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]]
    points = np.concatenate([np.empty((0, 2), np.int32), *contours]).astype(np.float32)
    tangents = np.roll(points, -3, axis=0) - np.roll(points, 3, axis=0)
    step = len(points) // MAX_PROFILE_COUNT + 1
    normals = tangents[::step, ::-1] * np.array([1, -1], np.float32)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-6
    offsets = np.arange(-PROFILE_RADIUS_PX, PROFILE_RADIUS_PX + 1, dtype=np.float32)
    return np.asarray(points[::step, None] + normals[:, None] * offsets[:, None])


def estimate_edge_blur(fraction: Array, valid: Mask, profiles: Array) -> float:
    """Return the sigma in px of the Gaussian blur that explains the median slope of `fraction` on `profiles`."""
    if not len(profiles):
        return 0.0
    values, validity = (cv2.remap(image, profiles, None, cv2.INTER_LINEAR) for image in (fraction, valid))
    values = values[(validity.min(axis=1) > 0) & (np.ptp(values, axis=1) >= MIN_STEP_LEVELS)].astype(np.float32)
    if not len(values):
        return 0.0
    slopes = np.abs(np.diff(values)).max(axis=1) / np.ptp(values, axis=1)
    return 1 / (math.sqrt(2 * math.pi) * float(np.median(slopes)))

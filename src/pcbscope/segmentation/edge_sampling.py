"""Samples the colors on both sides of a photo's edges, and selects the edges of its conductors."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray

MAX_PIXEL_COUNT = 5_000_000  # a larger photo is halved, which also steepens its edges
MAX_EDGE_COUNT = 40_000
MIN_EDGE_GRADIENT = 16  # Sobel units; a step of about 8 gray levels
EDGE_GRADIENT_MEDIANS = 5  # an edge stands this far above the texture
STRAIGHTNESS_OFFSETS_PX = (-6, -3, 3, 6)
MAX_GRADIENT_CHANGE = 0.55
SIDE_OFFSET_PX = 3  # from an edge to the pixels that give the colors of its sides
FAR_OFFSET_PX = 6
MAX_DRIFT_CONTRASTS = 0.35  # between those two offsets, beside a step

CANDIDATE_COUNT = 200
SIMILARITY_RADIUS_CONTRASTS = 0.5
MEAN_COLOR_RADIUS_CONTRASTS = 0.7
RIPPLE_WEIGHT = 0.2  # a very thin trace is a ripple too
BORDER_WEIGHT = 0.2  # of an edge in the outer part of the photo, which may be background
CENTER_FRACTION = 0.6
MAX_FAINTER_RATIO = 0.7
MIN_FAINTER_SUPPORT = 0.1  # of the dominant kind's


@dataclass(frozen=True, eq=False)
class EdgeSamples:
    """Parallel arrays over points on straight edges. Positions are (count, 2) px, and colors (count, 3)."""

    bright_points: Array
    dark_points: Array
    bright_colors: Array
    dark_colors: Array
    is_step: Array  # the colors persist on both sides; otherwise it is a ripple, such as a scratch
    is_central: Array

    def select_conductor_edges(self) -> Array:
        """Return whether each edge is of the faintest common kind: legend and pads outshine covered copper."""
        steps = self.bright_colors - self.dark_colors
        candidates = steps[:: len(steps) // CANDIDATE_COUNT + 1]
        contrasts = np.linalg.norm(candidates, axis=1)
        distances = np.linalg.norm(steps - candidates[:, None], axis=2)
        is_similar = distances <= SIMILARITY_RADIUS_CONTRASTS * contrasts[:, None]
        means = (self.bright_colors + self.dark_colors) / 2
        mean_distances = np.linalg.norm(means - means[:: len(steps) // CANDIDATE_COUNT + 1, None], axis=2)
        is_similar &= mean_distances <= MEAN_COLOR_RADIUS_CONTRASTS * contrasts[:, None]
        weights = np.where(self.is_central, 1, BORDER_WEIGHT)
        support = is_similar @ (weights * np.where(self.is_step, 1, RIPPLE_WEIGHT))
        dominant = int((support * np.sqrt(contrasts)).argmax())

        is_fainter = is_similar & ~is_similar[dominant] & (contrasts < MAX_FAINTER_RATIO * contrasts[dominant])[:, None]
        fainter_support = is_fainter @ (self.is_step & self.is_central).astype(float)
        if fainter_support.max() >= MIN_FAINTER_SUPPORT * support[dominant]:
            return np.asarray(is_fainter[fainter_support.argmax()])
        return np.asarray(is_similar[dominant])


def sample_edges(photo: ImageArray) -> EdgeSamples | None:
    """Find the straight edges of the RGB `photo`. Returns None if it has none."""
    stride = math.ceil(math.sqrt(photo.shape[0] * photo.shape[1] / MAX_PIXEL_COUNT))
    reduced = cv2.resize(photo, None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(reduced, (0, 0), 1)
    points, normals = _find_straight_edges(cv2.cvtColor(smooth, cv2.COLOR_RGB2GRAY))
    if not len(points):
        return None
    offsets = (SIDE_OFFSET_PX, -SIDE_OFFSET_PX, FAR_OFFSET_PX, -FAR_OFFSET_PX)
    positions = [points + offset * normals for offset in offsets]
    bright, dark, far_bright, far_dark = (read_pixels(smooth, position) for position in positions)
    drift = np.maximum(np.linalg.norm(far_bright - bright, axis=1), np.linalg.norm(far_dark - dark, axis=1))
    is_step = drift <= MAX_DRIFT_CONTRASTS * np.linalg.norm(bright - dark, axis=1)
    is_central = (np.abs(points / smooth.shape[1::-1] - 0.5) <= CENTER_FRACTION / 2).all(axis=1)
    return EdgeSamples(positions[0] * stride, positions[1] * stride, bright, dark, is_step, is_central)


def read_pixels(image: Array, points: Array) -> Array:
    """Return `image` at the nearest pixel to each of `points` (count, 2), as float32."""
    x, y = points.round().astype(int).clip(0, np.array(image.shape[1::-1]) - 1).T
    return np.asarray(image[y, x], np.float32)


def _find_straight_edges(gray: Array) -> tuple[Array, Array]:
    """Points (count, 2) on edges that continue, unlike those of texture, and their unit normals to the bright side."""
    gradient_x, gradient_y = cv2.spatialGradient(gray)
    texture = float(np.median(np.hypot(gradient_x[::7, ::7], gradient_y[::7, ::7])))
    threshold = max(MIN_EDGE_GRADIENT, EDGE_GRADIENT_MEDIANS * texture)
    edges = np.flatnonzero(cv2.Canny(gradient_x, gradient_y, threshold, threshold, L2gradient=True))
    points = np.column_stack(np.divmod(edges[:: len(edges) // MAX_EDGE_COUNT + 1], gray.shape[1])[::-1])

    def read_gradients(positions: Array) -> Array:
        return np.column_stack([read_pixels(gradient, positions) for gradient in (gradient_x, gradient_y)])

    gradients = read_gradients(points)
    slopes = np.linalg.norm(gradients, axis=1)
    normals = gradients / slopes[:, None]
    is_straight = np.ones(len(points), bool)
    for distance in STRAIGHTNESS_OFFSETS_PX:
        neighbors = read_gradients(points + distance * normals[:, ::-1] * (1, -1))
        is_straight &= np.linalg.norm(neighbors - gradients, axis=1) <= MAX_GRADIENT_CHANGE * slopes
    return points[is_straight], normals[is_straight]

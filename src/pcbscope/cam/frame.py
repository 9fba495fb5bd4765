"""The reference frame of rendered artwork."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pcbscope.cam.artwork import HALF_COVERAGE, MARGIN_MM, AffineMatrix
from pcbscope.cam.drawing import Drawing
from pcbscope.cam.rasterization import rasterize_drawing
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import MM_PER_INCH, Array, Hole
from pcbscope.imaging.io import MAX_PIXELS


@dataclass(frozen=True)
class Frame:
    """The reference frame: `to_pixels` is its 2x3 matrix from mm, and `size` its (width, height)."""

    to_pixels: Array
    size: tuple[int, int]

    @classmethod
    def from_box(cls, box: Array, dpi: float, is_mirrored: bool) -> Self:
        """Create the frame around `box` (min x, min y, max x, max y) in mm, with a margin."""
        left, bottom, right, top = box + np.array([-1, -1, 1, 1]) * MARGIN_MM
        scale = dpi / MM_PER_INCH
        width, height = (math.ceil(round(length * scale, 6)) for length in (right - left, top - bottom))
        if width * height > MAX_PIXELS:
            raise PcbscopeError(
                f"{right - left:.0f} by {top - bottom:.0f} mm at {dpi:.0f} dpi exceeds the limit of "
                f"{MAX_PIXELS:,} pixels; lower --dpi"
            )
        x_row = (-scale, 0, right * scale) if is_mirrored else (scale, 0, -left * scale)
        return cls(np.array([x_row, (0, -scale, top * scale)]), (width, height))

    @property
    def pixels_per_mm(self) -> float:
        return float(abs(self.to_pixels[0, 0]))

    @property
    def to_mm(self) -> AffineMatrix:
        x_row, y_row = cv2.invertAffineTransform(self.to_pixels).tolist()
        return tuple(x_row), tuple(y_row)

    def rasterize_drawing(self, drawing: Drawing) -> Array:
        return rasterize_drawing(drawing, self.to_pixels, self.size)

    def map_points(self, points: Array) -> Array:
        return np.asarray(points.reshape(-1, 2) * np.diag(self.to_pixels) + self.to_pixels[:, 2])

    def map_holes(self, holes: Sequence[Hole]) -> list[Hole]:
        ends = self.map_points(np.array([(hole.x, hole.y, hole.end_x, hole.end_y) for hole in holes])).round(3)
        return [
            Hole(x, y, round(hole.diameter * self.pixels_per_mm, 3), end_x, end_y, hole.is_plated)
            for hole, (x, y, end_x, end_y) in zip(holes, ends.reshape(-1, 4).tolist(), strict=True)
        ]

    def sample_layer(self, layer: Array, points: Array) -> Array:
        """Return whether `layer` covers each of `points` (count, 2), in mm."""
        columns, rows = self.map_points(points).clip(0, np.array(self.size) - 1).astype(int).T
        return np.asarray(layer[rows, columns] > HALF_COVERAGE)

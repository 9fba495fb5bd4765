"""A reference's layers, holes and nets at the resolution of a capture."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pcbscope.core.types import Array, Hole, NetPoint
from pcbscope.reference.reference import Reference

SUBPIXEL_BITS = 4
MAX_BILINEAR_RATIO = 2.1


def resize_layer(layer: Array, size: tuple[int, int]) -> Array:
    """Resample `layer` to `size` (width, height), antialiased. A layer of that size is returned as it is."""
    if layer.shape[1::-1] == size:
        return layer
    # Bilinear interpolation halves without aliasing, and is much faster than INTER_AREA at an arbitrary ratio.
    while layer.shape[1] > MAX_BILINEAR_RATIO * size[0]:
        layer = cv2.resize(layer, (max(layer.shape[1] // 2, size[0]), max(layer.shape[0] // 2, size[1])))
    return cv2.resize(layer, size)


@dataclass(frozen=True, eq=False)
class ScaledReference:
    """Converts from the reference frame to the aligned frame, which is `scale` times as large."""

    reference: Reference
    scale: float

    @property
    def size(self) -> tuple[int, int]:
        """The aligned frame's (width, height)."""
        return round(self.reference.width * self.scale), round(self.reference.height * self.scale)

    @cached_property
    def holes(self) -> tuple[Hole, ...]:
        holes = self.reference.artwork.holes if self.reference.artwork else ()
        return tuple(Hole._make([*(length * self.scale for length in hole[:-1]), hole.is_plated]) for hole in holes)

    @cached_property
    def net_points(self) -> tuple[NetPoint, ...]:
        points = self.reference.artwork.net_points if self.reference.artwork else ()
        return tuple(NetPoint(name, x * self.scale, y * self.scale) for name, x, y in points)

    def resize(self, layer: Array) -> Array:
        """Resample `layer` from the reference frame. It is scaled by exactly `scale`, whatever `size` rounds to."""
        if self.scale == 1:
            return layer
        interpolation = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
        return cv2.resize(layer, None, fx=self.scale, fy=self.scale, interpolation=interpolation)

    def draw_holes(self) -> Array | None:
        """Return uint8 (height, width) with 255 in the holes and slots, or None if there are none."""
        if not self.holes:
            return None
        layer = np.zeros(self.size[::-1], np.uint8)
        for hole in self.holes:
            ends = (np.array([(hole.x, hole.y), (hole.end_x, hole.end_y)]) - 0.5) * 2**SUBPIXEL_BITS
            start, end = ends.round().astype(int).tolist()
            if start == end:
                cv2.circle(
                    layer, start, round(hole.diameter / 2 * 2**SUBPIXEL_BITS), 255, cv2.FILLED, shift=SUBPIXEL_BITS
                )
            else:
                cv2.line(layer, start, end, 255, max(round(hole.diameter), 1), shift=SUBPIXEL_BITS)
        return layer

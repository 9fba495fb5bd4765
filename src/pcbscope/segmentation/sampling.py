"""Samples one material's colors on a coarse grid, so that fitting costs the same for any image size."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray, Mask

MAX_CELL_COUNT = 2**15
MIN_CELL_SIZE_PX = 4
MAX_DEPTH_PX = 5  # further from an edge, a pixel is no purer
MIN_DEPTH_PX = 1.3
MIN_DEPTH_RATIO = 0.75  # of the deepest pixel nearby; rejects a cell that holds only the rim of a shape


class ColorSamples(NamedTuple):
    colors: Array  # float32 (rows, columns, 3)
    weights: Array  # float32 (rows, columns): 1 where the cell has a sample, else 0

    @property
    def sample_count(self) -> int:
        return cv2.countNonZero(self.weights)

    @property
    def median(self) -> Array:
        return np.asarray(np.median(self.colors[self.weights > 0], axis=0))


def select_cell_size(shape: tuple[int, ...]) -> int:
    """Return the side in px of a grid cell for an image of `shape` (height, width)."""
    return max(math.ceil(math.sqrt(shape[0] * shape[1] / MAX_CELL_COUNT)), MIN_CELL_SIZE_PX)


@dataclass(frozen=True, eq=False)
class SampleGrid:
    """For each grid cell, the pixel of one material that is furthest from its edges."""

    x: Array  # (rows, columns), px
    y: Array
    has_sample: Array

    @classmethod
    def from_mask(cls, material: Mask, allowed: Mask) -> Self:
        """Select pixels of `material` that are also in `allowed`. Both are (height, width)."""
        cell_size = select_cell_size(material.shape)
        distance = cv2.distanceTransform(material, cv2.DIST_L2, 3)
        depth = cv2.convertScaleAbs(distance, alpha=255 / MAX_DEPTH_PX)
        deepest_nearby = cv2.dilate(depth, np.ones((2 * MAX_DEPTH_PX + 1,) * 2, np.uint8))
        min_depth = cv2.max(
            cv2.convertScaleAbs(deepest_nearby, alpha=MIN_DEPTH_RATIO), 255 * MIN_DEPTH_PX / MAX_DEPTH_PX
        )
        depth = cv2.bitwise_and(depth, cv2.compare(depth, min_depth, cv2.CMP_GE) & allowed)

        rows, columns = (math.ceil(side / cell_size) for side in material.shape)
        padding = ((0, rows * cell_size - depth.shape[0]), (0, columns * cell_size - depth.shape[1]))
        cells: Array = np.pad(depth, padding).reshape(rows, cell_size, columns, cell_size).swapaxes(1, 2)
        cells = cells.reshape(rows, columns, -1)
        offset_y, offset_x = np.divmod(cells.argmax(axis=2), cell_size)
        x = np.arange(columns) * cell_size + offset_x
        y = np.arange(rows)[:, None] * cell_size + offset_y
        return cls(x, y, cells.max(axis=2) > 0)

    def sample_colors(self, photo: ImageArray, in_view: Mask) -> ColorSamples:
        """Read the RGB `photo` at the grid's pixels, except those outside `in_view`."""
        weights = self.has_sample & (in_view[self.y, self.x] > 0)
        return ColorSamples(photo[self.y, self.x].astype(np.float32), weights.astype(np.float32))

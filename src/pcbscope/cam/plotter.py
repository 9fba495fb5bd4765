"""Collects the objects of a Gerber file, and expands its blocks, repeats and transformations."""

import math
from array import array
from collections.abc import Sequence

import numpy as np

from pcbscope.cam.drawing import (
    MAX_POINT_COUNT,
    NO_NET,
    Drawing,
    Point,
    Shape,
    ShapeKind,
    check_point_count,
    transform_segments,
)
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array

MAX_VERTEX_COUNT = 4 * MAX_POINT_COUNT  # after arcs and apertures have become polygons
MAX_COORDINATE_MM = 1e6
MIN_REGION_VERTEX_COUNT = 3

# A block is a float array with one row per object, in these columns.
_SHAPE, _SEGMENT, _IS_DARK, _NET = 0, slice(1, 5), 5, 6
_COLUMN_COUNT = 7

Matrix = tuple[float, float, float, float]  # 2x2, row by row; hashable
IDENTITY: Matrix = (1, 0, 0, 1)


def create_matrix(scale_x: float, scale_y: float, degrees: float) -> Matrix:
    """Return the matrix that scales, and then rotates counterclockwise. A negative scale mirrors."""
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return cosine * scale_x, -sine * scale_y, sine * scale_x, cosine * scale_y


class Plotter:
    """Objects take the current `is_dark` and net, and go to the innermost open block."""

    def __init__(self) -> None:
        self.is_dark = True
        self._net_index = NO_NET
        self._net_indices: dict[str, int] = {}
        self._shapes: list[Shape] = []
        self._transformed_shapes: dict[tuple[int, Matrix], int] = {}
        self._blocks = [array("d")]
        self._vertex_count = 0
        self._copy_count = 0

    def set_net(self, name: str | None) -> None:
        self._net_index = self._net_indices.setdefault(name, len(self._net_indices)) if name else NO_NET

    def count_vertices(self, count: int) -> None:
        """Add `count` to the size of the drawing, and refuse one that is over the limit."""
        self._vertex_count += count
        check_point_count(self._vertex_count, MAX_VERTEX_COUNT)

    def add_shape(self, shape: Shape) -> int:
        """Store `shape` and return its index."""
        self.count_vertices(len(shape.edges))
        self._shapes.append(shape)
        return len(self._shapes) - 1

    def transform_shape(self, index: int, matrix: Matrix) -> int:
        """Return the index of the shape at `index` after the similarity `matrix`."""
        if matrix == IDENTITY:
            return index
        if (index, matrix) not in self._transformed_shapes:
            edges, kind, diameter = self._shapes[index]
            edges = transform_segments(edges, np.reshape(matrix, (2, 2)))
            shape = Shape(edges, kind, diameter * math.hypot(*matrix[:2]))
            self._transformed_shapes[index, matrix] = self.add_shape(shape)
        return self._transformed_shapes[index, matrix]

    def add_object(self, shape_index: int, start: Point, end: Point) -> None:
        self._blocks[-1].extend((shape_index, *start, *end, self.is_dark, self._net_index))

    def add_region(self, contour: Sequence[Point]) -> None:
        if len(contour) >= MIN_REGION_VERTEX_COUNT:
            vertices = np.array([*contour, contour[0]])
            shape = Shape(np.hstack([vertices[:-1], vertices[1:]]), ShapeKind.REGION)
            self.add_object(self.add_shape(shape), (0, 0), (0, 0))

    def open_block(self) -> None:
        self._blocks.append(array("d"))

    def close_block(self) -> Array:
        """Return the objects since the matching `open_block`, without drawing them."""
        return np.array(self._blocks.pop()).reshape(-1, _COLUMN_COUNT)

    def flash_block(self, block: Array, position: Point, matrix: Matrix) -> None:
        """Draw a block aperture. Clear polarity toggles the polarity of each of its objects."""
        self._count_copies(len(block))
        objects = block.copy()
        shape_indices, positions = np.unique(block[:, _SHAPE].astype(int), return_inverse=True)
        objects[:, _SHAPE] = np.array([self.transform_shape(index, matrix) for index in shape_indices])[positions]
        objects[:, _SEGMENT] = transform_segments(block[:, _SEGMENT], np.reshape(matrix, (2, 2))) + np.tile(position, 2)
        objects[:, _IS_DARK] = block[:, _IS_DARK] == self.is_dark
        if self._net_index != NO_NET:
            objects[:, _NET] = self._net_index
        self._blocks[-1].frombytes(objects.tobytes())

    def repeat_block(self, block: Array, counts: tuple[int, int], steps: Point) -> None:
        """Draw `counts` (x, y) copies of `block`, `steps` mm apart, first along y."""
        self._count_copies(max(len(block), 1) * math.prod(counts))
        offsets = np.indices(counts).reshape(2, -1).T * steps
        objects = np.tile(block, (len(offsets), 1, 1))
        objects[:, :, _SEGMENT] += np.tile(offsets, 2)[:, None]
        self._blocks[-1].frombytes(objects.tobytes())

    def create_drawing(self, scale: Point, offset: Point, degrees: float, is_negative: bool) -> Drawing:
        """Return all objects, after the deprecated image parameters.

        `scale` (MI and SF) and `offset` (OF) apply to coordinates but not to apertures; the rotation by `degrees` (IR)
        applies to both, last.
        """
        objects = self.close_block()
        shapes = self._shapes
        segments = objects[:, _SEGMENT]
        if (scale, offset, degrees) != ((1, 1), (0, 0), 0):
            rotation = np.reshape(create_matrix(1, 1, degrees), (2, 2))
            segments = transform_segments(segments * np.tile(scale, 2) + np.tile(offset, 2), rotation)
            for index, (edges, kind, diameter) in enumerate(shapes):
                matrix = rotation * scale if kind == ShapeKind.REGION else rotation
                shapes[index] = Shape(transform_segments(edges, matrix), kind, diameter)
        drawing = Drawing(
            shapes,
            shape_indices=objects[:, _SHAPE].astype(int),
            segments=segments,
            is_dark=objects[:, _IS_DARK].astype(bool),
            net_indices=objects[:, _NET].astype(int),
            net_names=list(self._net_indices),
            is_negative=is_negative,
        )
        if not (np.abs(drawing.boxes) <= MAX_COORDINATE_MM).all():
            raise PcbscopeError(f"a coordinate exceeds the limit of {MAX_COORDINATE_MM:,.0f} mm")
        return drawing

    def _count_copies(self, count: int) -> None:
        self._copy_count += count
        check_point_count(self._copy_count)

"""The vector form of a layer: shapes that are flashed, stroked or filled, in order, with dark or clear polarity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array, Hole

MAX_POINT_COUNT = 2_000_000  # in one file, with repeats
CHORD_TOLERANCE_MM = 0.001  # the largest distance between a curve and the polygon that replaces it
MAX_ARC_SEGMENT_COUNT = 2048
NO_NET = -1

Point = tuple[float, float]


class ShapeKind(IntEnum):
    FLASH = 0
    STROKE = 1  # a convex pen
    REGION = 2


class Shape(NamedTuple):
    """Closed contours, filled by the even-odd rule."""

    edges: Array  # (count, 4) as x1, y1, x2, y2, in contour order; at least one
    kind: ShapeKind
    diameter: float = math.nan  # of a circular aperture


@dataclass(frozen=True, eq=False)
class Drawing:
    """Objects as parallel arrays. Each sweeps its shape along its segment, which has zero length unless a stroke."""

    shapes: Sequence[Shape]
    shape_indices: Array  # int, (count,)
    segments: Array  # (count, 4) as x1, y1, x2, y2
    is_dark: Array  # bool, (count,); a clear object erases earlier ones
    net_indices: Array  # int, (count,), into `net_names`, or NO_NET
    net_names: Sequence[str] = ()
    is_negative: bool = False  # the objects are where material is absent

    @classmethod
    def from_shapes(cls, shapes: Sequence[Shape], shape_indices: Array, segments: Array) -> Self:
        """Create a drawing of dark objects without nets."""
        count = len(shape_indices)
        return cls(shapes, shape_indices, segments.reshape(count, 4), np.ones(count, bool), np.full(count, NO_NET))

    @classmethod
    def from_holes(cls, holes: Sequence[Hole]) -> Self:
        diameters, shape_indices = np.unique([hole.diameter for hole in holes], return_inverse=True)
        shapes = [Shape(extract_edges(create_circle(diameter)), ShapeKind.STROKE, diameter) for diameter in diameters]
        return cls.from_shapes(
            shapes, shape_indices, np.array([(hole.x, hole.y, hole.end_x, hole.end_y) for hole in holes])
        )

    @classmethod
    def from_polygon(cls, polygon: shapely.Geometry) -> Self:
        return cls.from_shapes([Shape(extract_edges(polygon), ShapeKind.REGION)], np.zeros(1, int), np.zeros(4))

    def __len__(self) -> int:
        return len(self.shape_indices)

    def select_objects(self, selection: Array) -> Self:
        """Return the objects at `selection`, a boolean or index array."""
        return replace(
            self,
            shape_indices=self.shape_indices[selection],
            segments=self.segments[selection],
            is_dark=self.is_dark[selection],
            net_indices=self.net_indices[selection],
        )

    @cached_property
    def kinds(self) -> Array:
        return np.array([shape.kind for shape in self.shapes], int)[self.shape_indices]

    @cached_property
    def diameters(self) -> Array:
        """Per object; NaN unless its aperture is a circle."""
        return np.array([shape.diameter for shape in self.shapes], float)[self.shape_indices]

    @cached_property
    def edge_table(self) -> tuple[Array, Array]:
        """The edges (count, 4) of all shapes, and the offsets (shape count + 1,) at which each shape's edges start."""
        offsets = np.cumsum([0, *(len(shape.edges) for shape in self.shapes)])
        return np.concatenate([np.empty((0, 4)), *(shape.edges for shape in self.shapes)]), offsets

    @cached_property
    def boxes(self) -> Array:
        """Per object, (count, 4) as min x, min y, max x, max y."""
        edges, offsets = self.edge_table
        minimum = np.minimum.reduceat(edges[:, :2], offsets[:-1])[self.shape_indices]
        maximum = np.maximum.reduceat(edges[:, :2], offsets[:-1])[self.shape_indices]
        starts, ends = np.hsplit(self.segments, 2)
        return np.hstack([minimum + np.minimum(starts, ends), maximum + np.maximum(starts, ends)])

    @property
    def pad_centers(self) -> Array:
        """The positions (count, 2) of the dark flashes."""
        return np.asarray(self.segments[self.is_dark & (self.kinds == ShapeKind.FLASH), :2])

    def get_centerlines(self) -> Array:
        """Return the segments (count, 4) of the strokes, and the edges of the regions."""
        regions = self.select_objects(self.kinds == ShapeKind.REGION)
        contours = [
            self.shapes[index].edges + segment
            for index, segment in zip(regions.shape_indices, regions.segments, strict=True)
        ]
        return np.concatenate([self.segments[self.kinds == ShapeKind.STROKE], *contours])

    def create_region_polygons(self) -> Array:
        """Return a polygon for each object; all objects must be regions."""
        polygons = [
            shapely.Polygon(self.shapes[index].edges[:, :2] + segment[:2])
            for index, segment in zip(self.shape_indices, self.segments, strict=True)
        ]
        return np.array(polygons, object)


def check_point_count(point_count: int, limit: int = MAX_POINT_COUNT) -> None:
    if point_count > limit:
        raise PcbscopeError(f"it has more than the limit of {limit:,} points, repeats included")


def merge_boxes(boxes: Array) -> Array:
    """Return the box (4,) around `boxes` (count, 4)."""
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def create_points(positions: Array) -> Array:
    """Return an array of Shapely points for `positions` (count, 2)."""
    return np.asarray(shapely.points(positions))


def count_arc_segments(radius: float, sweep: float, tolerance: float = CHORD_TOLERANCE_MM) -> int:
    """Return how many chords approximate an arc of `radius` and `sweep` radians within `tolerance`."""
    return min(max(math.ceil(abs(sweep) * math.sqrt(radius / (8 * tolerance))), 1), MAX_ARC_SEGMENT_COUNT)


def create_circle(diameter: float, x: float = 0, y: float = 0) -> BaseGeometry:
    radius = max(diameter / 2, 0)
    return shapely.Point(x, y).buffer(radius, quad_segs=max(count_arc_segments(radius, math.pi / 2), 2))


def compute_sweep(start: Point, end: Point, center: Point, is_clockwise: bool) -> float:
    """Return the signed angle from `start` to `end` around `center`, in radians. Equal points give a full turn."""
    start_angle = math.atan2(start[1] - center[1], start[0] - center[0])
    end_angle = math.atan2(end[1] - center[1], end[0] - center[0])
    direction = -1 if is_clockwise else 1
    return direction * (math.tau if start == end else (direction * (end_angle - start_angle)) % math.tau)


def flatten_arc(
    start: Point, end: Point, center: Point, sweep: float, tolerance: float = CHORD_TOLERANCE_MM
) -> list[Point]:
    """Return the vertices that follow `start` on an arc of `sweep` radians. The last is exactly `end`."""
    start_angle = math.atan2(start[1] - center[1], start[0] - center[0])
    start_radius = math.dist(start, center)
    radius_change = math.dist(end, center) - start_radius  # rounded coordinates make the radii differ
    segment_count = count_arc_segments(start_radius, sweep, tolerance)
    vertices = []
    for index in range(1, segment_count):
        angle = start_angle + sweep * index / segment_count
        radius = start_radius + radius_change * index / segment_count
        vertices.append((center[0] + radius * math.cos(angle), center[1] + radius * math.sin(angle)))
    return [*vertices, end]


def extract_edges(geometry: shapely.Geometry) -> Array:
    """Return the edges (count, 4) of all rings of `geometry`, or one edge of zero length if it has no area."""
    vertices, ring_indices = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(geometry)), return_index=True)
    edges = np.hstack([vertices[:-1], vertices[1:]])[ring_indices[:-1] == ring_indices[1:]]
    return edges if len(edges) else np.zeros((1, 4))


def transform_segments(segments: Array, matrix: Array) -> Array:
    """Apply the 2x2 `matrix` to both ends of `segments` (count, 4)."""
    # Not a matrix product: equal vertices must stay bitwise equal, or the contours would not be closed.
    points = segments.reshape(-1, 2)
    return np.asarray(points[:, :1] * matrix[:, 0] + points[:, 1:] * matrix[:, 1]).reshape(-1, 4)

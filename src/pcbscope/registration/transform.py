"""The mapping between the file frame and the reference frame."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pcbscope.core.transforms import transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.pyramid import compute_jacobian, compute_local_scale

_INVERSION_STEP_COUNT = 3
_MAX_DEPTH_RATIO = 2.2
_EXTENDED_NODE_COUNT = 129


@dataclass(frozen=True, eq=False)
class Registration:
    """Where one board lies in an image. It does not depend on a model or a working resolution.

    The reference point `p` appears in the file at `to_image` applied to `p + displacement(p)`.

    Attributes:
        to_reference: 3x3 homography from the file frame to the reference frame, including any mirroring.
        bounds: x1, y1, x2, y2 of the board in the reference frame.
        displacement: (rows, columns, 2) lens distortion and bow in reference px, on a regular grid whose outermost
            nodes lie on `bounds`; None for no displacement.
        correlation: how well the image's edges match the reference's; near 0 for another design, at most 1.
        is_inverted: whether a binarized scan is the negative of a binarized reference.
        is_identity: whether the image has the reference's size and is in register without resampling.
    """

    to_reference: Array
    bounds: Array
    displacement: Array | None = None
    correlation: float = 0.0
    is_inverted: bool = False
    is_identity: bool = False

    @cached_property
    def to_image(self) -> Array:
        """The inverse of `to_reference`."""
        return np.linalg.inv(self.to_reference)

    @property
    def center(self) -> Array:
        """The board's center in the reference frame."""
        return np.asarray((self.bounds[:2] + self.bounds[2:]) / 2)

    @cached_property
    def scale(self) -> float:
        """File px per reference px at the board's center."""
        return compute_local_scale(self.to_image, self.center)

    @property
    def is_mirrored(self) -> bool:
        """Whether the image shows the mirror image of the reference."""
        return bool(np.linalg.det(compute_jacobian(self.to_image, self.center)) < 0)

    @cached_property
    def corners(self) -> Array:
        """The four corners of `bounds` in the file frame, as (4, 2)."""
        return self.map_to_image(get_box_corners(self.bounds))

    @property
    def area(self) -> float:
        """The area of `corners`, in file px."""
        return cv2.contourArea(self.corners.astype(np.float32))

    def extend_bounds(self, bounds: Array) -> Registration:
        """Return the same mapping for a board that fills the larger box `bounds`."""
        if self.displacement is None or np.array_equal(bounds, self.bounds):
            return replace(self, bounds=bounds)
        nodes = create_point_grid(*np.linspace(bounds[:2], bounds[2:], _EXTENDED_NODE_COUNT).T)
        displacement = self.interpolate_displacement(nodes).reshape(_EXTENDED_NODE_COUNT, _EXTENDED_NODE_COUNT, 2)
        return replace(self, bounds=bounds, displacement=displacement)

    def map_to_image(self, points: Array) -> Array:
        """Map `points` (count, 2) from the reference frame to the file frame."""
        return transform_points(points + self.interpolate_displacement(points), self.to_image)

    def map_to_reference(self, points: Array) -> Array:
        """Map `points` (count, 2) from the file frame to the reference frame."""
        displaced = transform_points(points, self.to_reference)
        mapped = displaced
        for _ in range(0 if self.displacement is None else _INVERSION_STEP_COUNT):
            mapped = displaced - self.interpolate_displacement(mapped)
        return mapped

    def interpolate_displacement(self, points: Array) -> Array:
        """Return the displacement (count, 2) at `points` of the reference frame. It is constant beyond `bounds`."""
        if self.displacement is None:
            return np.zeros_like(points)
        row_count, column_count = self.displacement.shape[:2]
        cell_counts = np.array([column_count, row_count]) - 1
        positions = ((points - self.bounds[:2]) / (self.bounds[2:] - self.bounds[:2])).clip(0, 1) * cell_counts
        cells = np.minimum(positions.astype(int), cell_counts - 1)
        x_weight, y_weight = (positions - cells).T
        nodes = self.displacement.reshape(-1, 2) @ np.array([1, 1j])
        index = cells[:, 1] * column_count + cells[:, 0]
        upper = nodes[index] * (1 - x_weight) + nodes[index + 1] * x_weight
        lower = nodes[index + column_count] * (1 - x_weight) + nodes[index + column_count + 1] * x_weight
        values = upper * (1 - y_weight) + lower * y_weight
        return np.column_stack([values.real, values.imag])


def get_box_corners(box: Array) -> Array:
    """Return the corners (4, 2) of `box` (x1, y1, x2, y2), clockwise from the top left."""
    return np.asarray(box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2), np.float64)


def has_moderate_depth(homography: Array, points: Array) -> bool:
    """Whether `points` (count, 2) are all on one side of the horizon of `homography`, and far from it."""
    depths = points @ homography[2, :2] + homography[2, 2]
    return bool((depths * np.sign(depths[0])).min() * _MAX_DEPTH_RATIO >= np.abs(depths).max())


def compute_overlap_area(first: Array, second: Array) -> float:
    """Return the area that two convex polygons, each (count, 2), have in common."""
    return cv2.intersectConvexConvex(first.astype(np.float32), second.astype(np.float32))[0]


def create_point_grid(x: Array, y: Array) -> Array:
    """Return every combination of the coordinates `x` and `y` as (len(y) * len(x), 2), row by row."""
    return np.stack(np.meshgrid(x, y), axis=2).reshape(-1, 2)

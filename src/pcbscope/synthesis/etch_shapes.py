"""Random shapes of etching defects, and the check of their class by the connectivity that they change.

Every shape is material that is added to a square mask `material`. Opens, mouse bites and pin holes are the shapes of
shorts, spurs and spurious copper, added to the substrate. Lengths are in units: px at a model's working resolution.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.detections import OPPOSITES
from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import create_disk_kernel
from pcbscope.synthesis.sampling import compute_direction, sample_flag

# The number of separate components of copper that the added copper touches.
CONTACT_COUNTS = {"spurious_copper": 0, "spur": 1, "short": 2}
_MAX_LENGTH_UNITS = 56
_MASK_THRESHOLD = 127
_COMPONENT_AND_BACKGROUND = 2


def get_contact_count(class_name: str) -> int:
    """Return how many components of the added material a defect of the etching class `class_name` touches."""
    return CONTACT_COUNTS[class_name if class_name in CONTACT_COUNTS else OPPOSITES[class_name]]


def has_contact_count(added: Mask, material: Mask, contact_count: int, unit_px: float) -> bool:
    """Whether `added` is one component, clear of the border, that touches `contact_count` components of `material`."""
    if cv2.connectedComponents(added)[0] != _COMPONENT_AND_BACKGROUND:
        return False
    x, y, width, height = cv2.boundingRect(added)
    margin = round(8 * unit_px)
    if min(x, y) < margin or max(x + width, y + height) + margin > len(added):
        return False
    window = np.s_[y - margin : y + height + margin, x - margin : x + width + margin]
    components = cv2.connectedComponents(material[window])[1]
    # A near contact makes the class ambiguous, so the count must also hold at a larger radius.
    for radius in (1, 2.5 * unit_px):
        contacts = cv2.dilate(added[window], create_disk_kernel(radius)) & material[window]
        if len(np.unique(components[contacts > 0])) != contact_count:
            return False
        if cv2.connectedComponents(contacts)[0] != contact_count + 1:
            return False
    return True


class _Ray(NamedTuple):
    start: Array  # x, y on an edge of the material
    direction: Array  # unit vector away from the material
    length: float  # px to the next material, at most `EtchShapeSampler.max_length_px`

    @property
    def tangent(self) -> Array:
        return np.array([-self.direction[1], self.direction[0]])


class EtchShapeSampler:
    """Each `sample_` method returns a mask of the size of `material`, or None if this attempt found no space."""

    def __init__(self, unit_px: float, is_dense: bool, rng: np.random.Generator):
        """On a board that `is_dense`, more protrusions lie flat along their edge."""
        self.unit_px = unit_px
        self.is_dense = is_dense
        self.rng = rng
        self.max_length_px = round(_MAX_LENGTH_UNITS * unit_px)

    def sample_island(self, material: Mask) -> Mask | None:
        """A dot or a short stroke that is clear of the material."""
        rng = self.rng
        unit = self.unit_px
        clearance = cv2.distanceTransform(~material, cv2.DIST_L2, 3)
        max_clearance = rng.choice([14, 1e4]) * unit
        positions = cv2.findNonZero(cv2.inRange(clearance, np.array(5.0 * unit), np.array(max_clearance)))
        if positions is None:
            return None
        start = np.asarray(rng.choice(positions.reshape(-1, 2)))
        angle = rng.integers(4) * np.pi / 4 if sample_flag(0.5, rng) else rng.uniform(0, np.pi)
        length = unit * rng.choice([rng.uniform(2, 8), rng.uniform(4, 18), rng.uniform(12, 45)], p=(0.4, 0.35, 0.25))
        thickness = min(unit * rng.uniform(3, 11), clearance[start[1], start[0]])
        return self._draw_stroke(material, start, start + length * compute_direction(angle), thickness)

    def sample_sliver(self, material: Mask) -> Mask | None:
        """A stroke along the centerline of a gap."""
        rng = self.rng
        unit = self.unit_px
        clearance = cv2.distanceTransform(~material, cv2.DIST_L2, 3)
        is_ridge = (clearance >= cv2.dilate(clearance, create_disk_kernel(1))) | (clearance > 8 * unit)
        positions = np.argwhere(is_ridge & (clearance >= 3.5 * unit) & (clearance < 20 * unit))
        if not len(positions):
            return None
        center = np.flip(rng.choice(positions))
        half_length = unit * rng.uniform(8, 32)
        directions = compute_direction(np.arange(16) * np.pi / 16).T
        lines = center + np.linspace(-half_length, half_length, 9)[:, None, None] * directions
        x, y = lines.round().astype(int).clip(0, len(clearance) - 1).T
        line_clearances = clearance[y, x].min(axis=1)
        start, end = lines[[0, -1], line_clearances.argmax()]
        thickness = min(unit * rng.uniform(3, 8), 2 * float(line_clearances.max()) - 5 * unit)
        return self._draw_stroke(material, start, end, thickness)

    def sample_protrusion(self, material: Mask) -> Mask | None:
        """A stub across an edge, or a bump along it that ranges from pointed to flat."""
        rng = self.rng
        unit = self.unit_px
        if (ray := self._cast_ray(material)) is None:
            return None
        depth = min(unit * rng.uniform(5, 18), ray.length * rng.uniform(0.4, 0.75))
        if depth < 3 * unit:
            return None
        if sample_flag(0.3 if self.is_dense else 0.5, rng):
            thickness = min(unit * rng.uniform(3, 9), 1.4 * depth)
            tip = ray.start + ray.direction * (depth - thickness / 2)
            return self._draw_stroke(material, ray.start - ray.direction, tip, thickness)
        offsets = np.linspace(-1, 1, 15)
        profile = (1 - np.abs(offsets) ** rng.uniform(0.8, 4)) * min(depth, 12 * unit)
        half_base = ray.tangent * unit * rng.uniform(4, 22 if self.is_dense else 16)
        skewed_offsets = offsets + rng.uniform(-0.3, 0.3) * (1 - offsets**2)
        contour = ray.start + np.outer(skewed_offsets, half_base) + np.outer(profile, ray.direction)
        base = contour[[-1, 0]] - 2 * unit * ray.direction
        return _fill_polygon(material, np.vstack([contour, base]))

    def sample_whisker(self, material: Mask) -> Mask | None:
        """A thin burr that leaves an edge at a shallow angle."""
        rng = self.rng
        if (ray := self._cast_ray(material)) is None:
            return None
        depth = min(self.unit_px * rng.uniform(4, 12), 0.7 * ray.length)
        tip = ray.start + ray.direction * depth + ray.tangent * depth * rng.uniform(-4, 4)
        return self._draw_stroke(material, ray.start - ray.direction, tip, self.unit_px * rng.uniform(2.5, 4))

    def sample_bridge(self, material: Mask) -> Mask | None:
        """A stroke across a gap."""
        ray = self._cast_ray(material)
        if ray is None or ray.length >= self.max_length_px:
            return None
        thickness = self.unit_px * self.rng.uniform(3, 9)
        start = ray.start - ray.direction * self.unit_px
        end = ray.start + ray.direction * (ray.length + self.unit_px)
        return self._draw_stroke(material, start, end, thickness)

    def sample_wide_bridge(self, material: Mask) -> Mask | None:
        """A section of a gap, with square or filleted ends. As an open, it leaves square or round trace ends."""
        rng = self.rng
        ray = self._cast_ray(material, angle_deviation=0.03)
        if ray is None or ray.length >= self.max_length_px / 2:
            return None
        radius = ray.length / 2
        half_waist = max(radius * rng.uniform(0.3, 3), 1.5 * self.unit_px)
        offsets = np.linspace(-radius - 2, radius + 2, 11)
        fillet = (radius - np.sqrt((radius**2 - offsets**2).clip(0))) * sample_flag(0.6, rng)
        centerline = ray.start + np.outer(offsets + radius - 0.5, ray.direction)
        half_widths = np.outer(half_waist + fillet, ray.tangent)
        return _fill_polygon(material, np.vstack([centerline + half_widths, (centerline - half_widths)[::-1]]))

    def roughen_shape(self, shape: Mask) -> Mask:
        """Round the corners of `shape` and make its edge ragged."""
        grid_shape = np.round(np.array(shape.shape) / (2.5 * self.unit_px)).astype(int)
        noise = self.rng.standard_normal(grid_shape, np.float32)
        roughness = cv2.resize(noise.clip(-2, 2), shape.shape[::-1]) * self.rng.uniform(0, 45)
        is_inside = cv2.GaussianBlur(shape, (0, 0), self.unit_px) + roughness > _MASK_THRESHOLD
        return np.asarray(is_inside.view(np.uint8) * np.uint8(255))

    def _cast_ray(self, material: Mask, angle_deviation: float = 0.3) -> _Ray | None:
        """Cast a ray from a random edge point, within `angle_deviation` radians (one sigma) of the edge's normal."""
        edge_points = cv2.findNonZero(cv2.dilate(material, create_disk_kernel(1)) & ~material)
        if edge_points is None:
            return None
        start = self.rng.choice(edge_points.reshape(-1, 2))
        side = round(8 * self.unit_px) | 1
        moments = cv2.moments(cv2.getRectSubPix(~material, (side, side), start.tolist()))
        normal_angle = math.atan2(*(moments[axis] / moments["m00"] - side // 2 for axis in ("m01", "m10")))
        direction = compute_direction(normal_angle + self.rng.normal(0, angle_deviation))
        points = start + np.outer(np.arange(1, self.max_length_px), direction)
        x, y = points.round().astype(int).clip(0, len(material) - 1).T
        hits = np.flatnonzero(material[y, x])
        return _Ray(start, direction, float(hits[0] + 1 if len(hits) else self.max_length_px))

    def _draw_stroke(self, material: Mask, start: Array, end: Array, thickness: float) -> Mask:
        """Draw a line that is straight, or is slightly curved and varies in width."""
        rng = self.rng
        irregularity = rng.choice([0, 1, 1])
        fractions = np.linspace(0, 1, 6)[:, None]
        bend = rng.normal(0, 0.12 * irregularity * float(np.linalg.norm(end - start)), 2)
        curve = start + fractions * (end - start) + 4 * fractions * (1 - fractions) * bend
        points = curve.round().astype(int).tolist()
        shape = np.zeros_like(material)
        for index in range(len(points) - 1):
            width = max(thickness * (1 + irregularity * rng.uniform(-0.25, 0.25)), 2.6 * self.unit_px)
            cv2.line(shape, points[index], points[index + 1], 255, round(width) - 1)
        return shape


def _fill_polygon(material: Mask, vertices: Array) -> Mask:
    return cv2.fillPoly(np.zeros_like(material), [vertices.round().astype(np.int32)], 255)

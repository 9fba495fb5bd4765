"""Etching and drilling defects in the layers of a tile."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from pcbscope.core.detections import OPPOSITES
from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import create_disk_kernel
from pcbscope.synthesis.etch_shapes import CONTACT_COUNTS, EtchShapeSampler, get_contact_count, has_contact_count
from pcbscope.synthesis.sampling import compute_direction, sample_flag, sample_key, sample_log_uniform
from pcbscope.synthesis.tiles.labels import TileLabels
from pcbscope.synthesis.tiles.layers import HALF_COVERAGE, Circle, TileLayers, draw_circles

_MAX_ATTEMPTS = 10
_MIN_AREA_PX = 5
_MIN_GROSS_AREA_PX = 50
_MAX_EXTENT_PX = 84  # a larger box does not fit into a training crop
_MIN_HOLE_RADIUS_PX = 2.5
_MIN_ANNULAR_RING_PX = 2
_MAX_PAD_RADIUS_PX = 48
HRIPCB_PIXELS_PER_MM = 13  # at which one unit of a defect's shape is one px
_CLASS_BY_CONTACT_COUNT = tuple(sorted(CONTACT_COUNTS, key=CONTACT_COUNTS.__getitem__))


def create_mask(coverage: Array) -> Mask:
    """Threshold a float `coverage` from 0 to 1."""
    return (coverage > HALF_COVERAGE).view(np.uint8) * np.uint8(255)


def sample_blob(side: int, center: Array, radius: float, rng: np.random.Generator) -> Mask:
    """Return a (side, side) mask of an irregular ellipse around `center` (x, y), with a major radius near `radius`."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    harmonics = sum(rng.normal(0, 0.3 / order) * np.sin(order * angles + rng.uniform(0, 7)) for order in (2, 3, 5, 7))
    contour = compute_direction(angles).T * (1, rng.uniform(0.4, 1)) * (radius * np.exp(harmonics))[:, None]
    cos, sin = compute_direction(rng.uniform(0, np.pi))
    vertices = contour @ [[cos, sin], [-sin, cos]] + center
    return cv2.fillPoly(np.zeros((side, side), np.uint8), [vertices.round().astype(np.int32)], 255)


class CopperEditor:
    """Adds labelled etching defects to a copy of a tile's copper."""

    def __init__(self, tile: TileLayers, labels: TileLabels, min_unit_px: float, rng: np.random.Generator):
        """`min_unit_px` scales the smallest defects, which are about three units wide."""
        self.copper = tile.copper.copy()
        self.gain = np.ones_like(tile.copper)  # of the brightness, where a defect differs from its material
        self.labels = labels
        self.rng = rng
        self.min_unit_px = min_unit_px
        self.typical_unit_px = (tile.pixels_per_mm / HRIPCB_PIXELS_PER_MM) ** 0.55
        holes = draw_circles(tile.holes + tile.marks, labels.side)
        occluded = create_mask(np.maximum(np.maximum(tile.legend, holes), 1 - tile.board))
        self.hidden = cv2.dilate(occluded, create_disk_kernel(2))

    def add_defect(self, class_name: str, *, is_reference: bool = False) -> None:
        """Add one defect of an etching class, if a few attempts find space for it.

        If the copper `is_reference`, it gets the opposite change, so that the unchanged photo shows `class_name`.
        """
        rng = self.rng
        is_small = sample_flag(0.3, rng)
        unit = self.min_unit_px * rng.uniform(1, 1.4) if is_small else self.typical_unit_px * rng.uniform(0.7, 1.6)
        unit = float(np.clip(unit, self.min_unit_px, 2.6))
        shapes = EtchShapeSampler(unit, sample_flag(0.5, rng), rng)
        contact_count = get_contact_count(class_name)
        sample_shape = self._select_shape(shapes, contact_count)
        adds_copper = (class_name in CONTACT_COUNTS) != is_reference
        side = min(round(110 * unit), 176, self.labels.side)
        for _ in range(_MAX_ATTEMPTS):
            left, top = rng.integers(self.labels.side - side + 1, size=2).tolist()
            window = np.s_[top : top + side, left : left + side]
            material = self._get_material(window, adds_copper)
            if (shape := sample_shape(material)) is None:
                continue
            added = (shapes.roughen_shape(shape) if sample_flag(0.7, rng) else shape) & ~material
            if not self._is_visible(added, window) or not has_contact_count(added, material, contact_count, unit):
                continue
            if self.labels.add_shape(class_name, added, left, top):
                self._apply_change(window, added, material, adds_copper)
                return

    def add_gross_defect(self, *, adds_copper: bool, min_contact_count: int, is_reference: bool = False) -> None:
        """Fill or clear a large blob. Its class follows from the number of components that it touches."""
        rng = self.rng
        side = self.labels.side
        window = np.s_[:side, :side]
        material = self._get_material(window, adds_copper)
        for _ in range(_MAX_ATTEMPTS):
            blob = sample_blob(side, rng.uniform(40, side - 40, 2), sample_log_uniform(7, 32, rng), rng)
            added: Mask = blob & ~material
            if cv2.countNonZero(added) < _MIN_GROSS_AREA_PX or not self._is_visible(added, window):
                continue
            contacts = cv2.dilate(added, create_disk_kernel(2)) & material
            contact_count = min(cv2.connectedComponents(contacts)[0] - 1, len(_CLASS_BY_CONTACT_COUNT) - 1)
            class_name = _CLASS_BY_CONTACT_COUNT[contact_count]
            if adds_copper == is_reference:
                class_name = OPPOSITES[class_name]
            if contact_count >= min_contact_count and self.labels.add_shape(class_name, added):
                self._apply_change(window, added, material, adds_copper)
                return

    def _select_shape(self, shapes: EtchShapeSampler, contact_count: int) -> Callable[[Mask], Mask | None]:
        weights = (
            {shapes.sample_island: 7, shapes.sample_sliver: 3},
            {shapes.sample_protrusion: 8, shapes.sample_whisker: 2},
            {shapes.sample_bridge: 13, shapes.sample_wide_bridge: 7},
        )
        return sample_key(weights[contact_count], self.rng)

    def _get_material(self, window: tuple[slice, slice], adds_copper: bool) -> Mask:
        copper = create_mask(self.copper[window])
        return copper if adds_copper else ~copper

    def _is_visible(self, added: Mask, window: tuple[slice, slice]) -> bool:
        if cv2.countNonZero(added) < _MIN_AREA_PX or max(cv2.boundingRect(added)[2:]) > _MAX_EXTENT_PX:
            return False
        return not (added & self.hidden[window]).any()

    def _apply_change(self, window: tuple[slice, slice], added: Mask, material: Mask, adds_copper: bool) -> None:
        rng = self.rng
        # The change extends into the material, so that no antialiased edge remains across it.
        extended = cv2.bitwise_and(cv2.dilate(added, create_disk_kernel(2)), cv2.bitwise_or(added, material))
        coverage: Array = cv2.GaussianBlur(extended * np.float32(1 / 255), (0, 0), rng.uniform(0.45, 0.8))
        if sample_flag(0.15, rng):  # copper that is etched through only in part
            coverage *= rng.uniform(0.65, 0.9)
        copper = self.copper[window]
        copper += coverage * (adds_copper - copper)
        if sample_flag(0.3, rng):
            self.gain[window] += cv2.blur(added, (2, 2)) * np.float32(rng.uniform(-1, 1) / 255)


def find_padded_holes(tile: TileLayers, needs_opening: bool) -> list[tuple[Circle, float]]:
    """Return each hole of `tile` that has an annular ring, with the pad's radius in px.

    With `needs_opening`, holes under the solder mask are left out.
    """
    side = len(tile.copper)
    pads = tile.copper * tile.openings if needs_opening else tile.copper
    depth = cv2.distanceTransform(create_mask(pads), cv2.DIST_L2, 5)
    padded_holes = []
    for hole in tile.holes:
        if hole.radius < _MIN_HOLE_RADIUS_PX or not (0 <= hole.x < side - 1 and 0 <= hole.y < side - 1):
            continue
        pad_radius = float(depth[round(hole.y), round(hole.x)])
        if hole.radius + _MIN_ANNULAR_RING_PX <= pad_radius <= min(3.2 * hole.radius, _MAX_PAD_RADIUS_PX):
            padded_holes.append((hole, pad_radius))
    return padded_holes


def add_drill_defect(
    tile: TileLayers,
    class_name: str,
    padded_hole: tuple[Circle, float],
    labels: TileLabels,
    rng: np.random.Generator,
    *,
    has_center_mark: bool,
) -> TileLayers:
    """Return `tile` with `padded_hole` (a hole and its pad's radius) as a `missing_hole` or a `hole_breakout`."""
    hole, pad_radius = padded_hole
    extent = (hole.x - pad_radius, hole.y - pad_radius, hole.x + pad_radius, hole.y + pad_radius)
    if not labels.add_box(class_name, extent):
        return tile
    other_holes = tuple(other for other in tile.holes if other != hole)
    if class_name == "missing_hole":
        return replace(tile, holes=other_holes, marks=tile.marks + (hole,) * has_center_mark)
    distance = pad_radius - hole.radius * rng.uniform(0.35, 0.95)
    offset_x, offset_y = distance * compute_direction(rng.uniform(0, 2 * np.pi))
    return replace(tile, holes=(*other_holes, Circle(hole.x + offset_x, hole.y + offset_y, hole.radius)))

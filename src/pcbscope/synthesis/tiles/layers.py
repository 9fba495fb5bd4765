"""The layers of a whole board, and random tiles of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from pcbscope.core.types import Array, Hole, Mask
from pcbscope.synthesis.layout import draw_layout
from pcbscope.synthesis.sampling import compute_direction, sample_flag, sample_log_uniform, sample_texture

SOURCE_PIXELS_PER_MM = 32
HALF_COVERAGE = 0.5
_GENERATED_SIZE_PX = (1280, 1024)
_EDGE_GRID_PX = 8
_MIN_ZOOM_WITHOUT_PREFILTER = 0.62
_SUBPIXEL_BITS = 4
_CHARACTERS = list("ABCDEFGHIKLMNOPQRSTUVWXYZabcdeghikmnoprstuvw0123456789+-.,:/_= ")


class Circle(NamedTuple):
    """A round hole, in px of a tile, with pixel centers at integer coordinates."""

    x: float
    y: float
    radius: float


@dataclass(frozen=True, eq=False)
class TileLayers:
    """Coverages are float32 (side, side), from 0 to 1."""

    copper: Array
    openings: Array  # of the solder mask
    legend: Array
    board: Array
    holes: tuple[Circle, ...]
    pixels_per_mm: float
    marks: tuple[Circle, ...] = field(default=())  # etched centers of undrilled pads


@dataclass(frozen=True, eq=False)
class BoardLayers:
    """One side of a board, at `SOURCE_PIXELS_PER_MM`."""

    channels: Array  # uint8 (height, width, 4): copper, mask openings, legend, board area
    holes: Array  # (count, 3) as x, y, radius

    @classmethod
    def from_masks(
        cls, copper: Mask, openings: Mask | None, legend: Mask | None, board: Mask | None, holes: tuple[Hole, ...]
    ) -> Self:
        """Combine the layers of an `Artwork`. Slots become cutouts of the board."""
        empty = np.zeros_like(copper)
        board = ~empty if board is None else board.copy()
        circles = []
        for hole in holes:
            if (hole.x, hole.y) == (hole.end_x, hole.end_y):
                circles.append((hole.x - 0.5, hole.y - 0.5, hole.diameter / 2))
            else:
                ends = (int(hole.x), int(hole.y)), (int(hole.end_x), int(hole.end_y))
                cv2.line(board, *ends, 0, max(round(hole.diameter), 1))
        layers = [copper, empty if openings is None else openings, empty if legend is None else legend, board]
        return cls(cv2.merge(layers), np.array(circles).reshape(-1, 3))

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        """Generate a layout."""
        rng = np.random.default_rng(seed)
        pitch = sample_log_uniform(0.45, 1.4, rng) * SOURCE_PIXELS_PER_MM
        layout = draw_layout(*_GENERATED_SIZE_PX, pitch, rng, whole=True)
        board = np.zeros_like(layout.copper)
        inset = round(pitch / 2)
        board[inset:-inset, inset:-inset] = 255
        openings = cv2.dilate(layout.pads, np.ones((3, 3), np.uint8), iterations=int(rng.integers(4)))
        channels = cv2.GaussianBlur(cv2.merge([layout.copper, openings, layout.silkscreen, board]), (0, 0), 0.7)
        return cls(channels, np.array([hole[:3] for hole in layout.holes], float).reshape(-1, 3))

    @cached_property
    def _half_size_channels(self) -> Array:
        return cv2.pyrDown(self.channels)

    @cached_property
    def _edge_points(self) -> tuple[Array, Array]:
        """(count, 2) points near the edges of the copper, and the same for the outline."""
        coarse = np.ascontiguousarray(self.channels[::_EDGE_GRID_PX, ::_EDGE_GRID_PX])
        is_edge = cv2.morphologyEx(coarse, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 255 * HALF_COVERAGE
        copper_points, outline_points = (np.argwhere(is_edge[..., index])[:, ::-1] * _EDGE_GRID_PX for index in (0, 3))
        return copper_points, outline_points if len(outline_points) else copper_points

    def sample_tile(self, side: int, pixels_per_mm: float, rng: np.random.Generator) -> TileLayers:
        """Cut a randomly rotated square of `side` px around a copper edge or, less often, around the outline."""
        zoom = pixels_per_mm / SOURCE_PIXELS_PER_MM
        is_on_outline = sample_flag(0.09, rng)
        points = self._edge_points[is_on_outline]
        center = points[rng.integers(len(points))]
        if not is_on_outline:
            size = np.array(self.channels.shape[1::-1])
            margin = np.minimum(side / 2 / zoom * rng.uniform(0.7, 1.3), size / 2)
            center = center.clip(margin, size - margin)
        cos, sin = zoom * compute_direction(rng.normal(0, 0.025) if sample_flag(0.75, rng) else rng.uniform(0, np.pi))
        linear = np.array([[cos, -sin], [sin, cos]])
        offset = side / 2 - linear @ center
        if zoom < _MIN_ZOOM_WITHOUT_PREFILTER:
            warped = cv2.warpAffine(self._half_size_channels, np.column_stack([2 * linear, offset]), (side, side))
        else:
            warped = cv2.warpAffine(self.channels, np.column_stack([linear, offset]), (side, side))
        copper, openings, legend, board = (layer * np.float32(1 / 255) for layer in cv2.split(warped))
        centers = self.holes[:, :2] @ linear.T + offset
        circles = np.column_stack([centers, self.holes[:, 2] * zoom])
        is_visible = np.abs(centers - side / 2).max(axis=1) < side / 2 + circles[:, 2]
        holes = tuple(Circle(*circle) for circle in circles[is_visible].tolist())
        return TileLayers(copper * board, openings, legend, board, holes, pixels_per_mm)


def draw_circles(circles: tuple[Circle, ...] | list[Circle], side: int) -> Array:
    """Return the antialiased float32 (side, side) coverage of `circles`."""
    mask = np.zeros((side, side), np.uint8)
    for circle in circles:
        # OpenCV's antialiasing adds about half a pixel to the radius.
        values = (circle.x, circle.y, max(circle.radius - 0.5, 0.2))
        x, y, radius = (round(value * 2**_SUBPIXEL_BITS) for value in values)
        cv2.circle(mask, (x, y), radius, 255, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask * np.float32(1 / 255)


def shift_layer(layer: Array, deviation_px: float, rng: np.random.Generator) -> Array:
    """Translate `layer` by a normally distributed offset of `deviation_px`."""
    matrix = np.column_stack([np.eye(2), rng.normal(0, deviation_px, 2)])
    return cv2.warpAffine(layer, matrix, layer.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def move_edges(layer: Array, sigma_px: float, displacement_px: Array | float) -> Array:
    """Round the corners of `layer` by `sigma_px`, and move its edges outward by up to about as much."""
    blurred = cv2.GaussianBlur(layer, (0, 0), sigma_px)
    edge_weight = 4 * blurred * (1 - blurred)
    return np.asarray(((blurred - 0.5) * max(2.2 * sigma_px, 1.15) + displacement_px * edge_weight + 0.5).clip(0, 1))


def apply_tolerances(design: TileLayers, roughness: float, rng: np.random.Generator) -> TileLayers:
    """Apply a good board's tolerances to `design`: etch bias, ragged edges, and offsets of mask, legend and drill.

    `roughness` ranges from 0 for a factory's edges to 1 for toner transfer.
    """
    pixels_per_mm = design.pixels_per_mm
    sigma = 0.35 + pixels_per_mm * rng.uniform(0.01, 0.03)
    raggedness = sample_texture(design.copper.shape, sigma * rng.uniform(2.5, 8), rng).clip(-2, 2)
    copper = move_edges(design.copper, sigma, sigma * (rng.uniform(-0.7, 0.5) + 0.45 * roughness * raggedness))
    openings = move_edges(shift_layer(design.openings, 0.02 * pixels_per_mm, rng), sigma, sigma * rng.uniform(-0.5, 1))
    legend = shift_layer(design.legend, pixels_per_mm * rng.uniform(0, 0.08), rng)
    legend = move_edges(legend, 1.3 * sigma, sigma * (rng.uniform(-0.2, 1.4) + rng.uniform(0, 0.5) * raggedness))
    offset_x, offset_y = rng.uniform(-0.035, 0.035, 2) * pixels_per_mm
    diameter_factor = rng.uniform(0.9, 1.06)
    holes = tuple(Circle(hole.x + offset_x, hole.y + offset_y, hole.radius * diameter_factor) for hole in design.holes)
    return replace(design, copper=copper, openings=openings, legend=legend, holes=holes)


def draw_text(side: int, pixels_per_mm: float, line_count: int, rng: np.random.Generator) -> Array:
    """Return the float32 (side, side) coverage of `line_count` random strings, and sometimes a 2D code."""
    mask = np.zeros((side, side), np.uint8)
    for _ in range(line_count):
        height = sample_log_uniform(0.7, 2.6, rng) * pixels_per_mm
        text = "".join(rng.choice(_CHARACTERS, rng.integers(1, 14)))
        origin = rng.integers(-side // 8, side, 2).tolist()
        thickness = max(round(height * rng.uniform(0.08, 0.18)), 1)
        cv2.putText(mask, text, origin, int(rng.choice([0, 2, 3])), height / 24, 255, thickness, cv2.LINE_AA)
    if sample_flag(0.06, rng):
        code_side = min(round(rng.uniform(4, 9) * pixels_per_mm), side // 2)
        left, top = rng.integers(side - code_side, size=2)
        modules = rng.integers(2, size=(21, 21), dtype=np.uint8) * np.uint8(255)
        code = cv2.resize(modules, (code_side, code_side), interpolation=cv2.INTER_AREA)
        mask[top : top + code_side, left : left + code_side] = code
    return mask * np.float32(1 / 255)


def add_holes_to_pours(tile: TileLayers, rng: np.random.Generator) -> TileLayers:
    """Add stitching vias, some with thermal reliefs, and an unplated mounting hole. All resemble defects."""
    side = len(tile.copper)
    pixels_per_mm = tile.pixels_per_mm
    is_covered_copper = (tile.copper > HALF_COVERAGE) & (tile.openings < HALF_COVERAGE)
    depth = cv2.distanceTransform(is_covered_copper.view(np.uint8), cv2.DIST_L2, 3)
    via_radius = rng.uniform(0.12, 0.3) * pixels_per_mm
    relief_radius = via_radius + rng.uniform(0.2, 0.5) * pixels_per_mm
    relief_width = max(round(rng.uniform(0.12, 0.3) * pixels_per_mm), 2)
    half_arc_degrees = rng.uniform(3, 25)
    rotation_degrees = 45 * int(rng.integers(2))
    has_reliefs = sample_flag(0.3, rng)
    clearance = relief_radius + relief_width if has_reliefs else 1.8 * via_radius
    gaps = np.zeros((side, side), np.uint8)
    holes = list(tile.holes)

    def is_clear(x: int, y: int, radius: float) -> bool:
        return all(np.hypot(hole.x - x, hole.y - y) > hole.radius + 2 * radius for hole in holes)

    for x, y in rng.integers(side, size=(14, 2)).tolist():
        if depth[y, x] > clearance and is_clear(x, y, clearance):
            holes.append(Circle(x, y, via_radius))
            for angle in range(rotation_degrees, 360 * has_reliefs, 90):
                arc = (angle - half_arc_degrees, angle + half_arc_degrees)
                cv2.ellipse(gaps, (x, y), (round(relief_radius),) * 2, 0, *arc, 255, relief_width, cv2.LINE_AA)
    copper = tile.copper * (1 - gaps * np.float32(1 / 255))
    x, y = rng.integers(side, size=2).tolist()
    radius = min(rng.uniform(0.5, 1.7) * pixels_per_mm, side / 4)
    if sample_flag(0.6, rng) and is_clear(x, y, radius / 2):
        holes.append(Circle(x, y, radius))
        copper *= 1 - draw_circles([Circle(x, y, radius * rng.uniform(1, 1.3))], side)
    return replace(tile, copper=copper, holes=tuple(holes))


def hatch_pours(tile: TileLayers, rng: np.random.Generator) -> TileLayers:
    """Replace the interior of wide copper with a grid."""
    side = len(tile.copper)
    period = max(rng.uniform(0.45, 1.2) * tile.pixels_per_mm, 6)
    depth = cv2.distanceTransform((tile.copper > HALF_COVERAGE).view(np.uint8), cv2.DIST_L2, 3)
    is_core = (depth > 1.2 * period) & (tile.openings < HALF_COVERAGE)
    core_distance = cv2.distanceTransform((~is_core).view(np.uint8), cv2.DIST_L2, 3)
    cos, sin = compute_direction(rng.integers(2) * np.pi / 4).tolist()
    y, x = np.ogrid[:side, :side]
    cell_distance = np.maximum(*(np.abs(axis % period - period / 2) for axis in (x * cos + y * sin, y * cos - x * sin)))
    cells = (period * rng.uniform(0.15, 0.33) - cell_distance + 0.5).clip(0, 1).astype(np.float32)
    return replace(tile, copper=tile.copper * (1 - cells * (core_distance < 0.85 * period)))

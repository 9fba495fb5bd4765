"""Generates a plausible clean layout: footprints, routed traces, vias, text and a ground pour."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Mask
from pcbscope.synthesis.routing import BLOCKED, HEADINGS, Cell, Grid
from pcbscope.synthesis.sampling import sample_flag

_LINK_PROBABILITY = 0.08  # of a pin; a link to the adjacent pin resembles a short
_THERMAL_PROBABILITY = 0.12
_MIN_PATH_LENGTH = 5  # cells of a trace that ends in a via


class Hole(NamedTuple):
    """A drilled pad, in whole px."""

    x: int
    y: int
    radius: int
    pad_radius: int


@dataclass(frozen=True, eq=False)
class Layout:
    """The layers of one side, as masks of equal size."""

    copper: Mask  # before drilling
    pads: Mask  # openings in the solder mask
    silkscreen: Mask
    holes: tuple[Hole, ...]
    marks: tuple[Hole, ...] = ()  # undrilled pads whose etched center marks show


class _Pin(NamedTuple):
    cell: Cell
    net: int
    heading: int  # index into `HEADINGS`, away from the footprint


class _Footprint(NamedTuple):
    """Lengths are in cells."""

    pads_per_row: int
    pad_pitch: int
    radius_along_row: int
    radius_across_row: int
    is_drilled: bool


def draw_layout(width: int, height: int, pitch: float, rng: np.random.Generator, *, whole: bool) -> Layout:
    """Generate a layout of `width` by `height` px, with `pitch` px between the centers of adjacent traces.

    A `whole` board keeps its edges clear. Otherwise it is a crop of a larger board, and traces leave it.
    """
    margin = 0 if whole else round(4 * pitch)
    builder = _LayoutBuilder(width + 2 * margin, height + 2 * margin, pitch, rng, border=2 if whole else 0)
    builder.populate_board()
    window = np.s_[margin : margin + height, margin : margin + width]
    holes = tuple(hole._replace(x=hole.x - margin, y=hole.y - margin) for hole in builder.holes)
    return Layout(builder.copper[window], builder.pads[window], builder.silkscreen[window], holes)


def _dilate_mask(mask: Mask, radius: float) -> Mask:
    """Dilate by a disk, in a time that does not depend on `radius`."""
    return (cv2.distanceTransform(~mask, cv2.DIST_L2, 5) <= radius).astype(np.uint8) * 255


class _LayoutBuilder:
    def __init__(self, width: int, height: int, pitch: float, rng: np.random.Generator, border: int):
        self.rng = rng
        self.pitch = pitch
        self.border = border
        self.column_count = int(width / pitch)
        self.row_count = int(height / pitch)
        self.grid = Grid(self.column_count, self.row_count, border)
        self.copper, self.pads, self.silkscreen, self.spokes = np.zeros((4, height, width), np.uint8)
        self.holes: list[Hole] = []
        self.trace_width = pitch * rng.uniform(0.25, 0.53)
        self.hole_to_pad_ratio = rng.uniform(0.35, 0.62)
        self.net_count = 0

    def populate_board(self) -> None:
        rng = self.rng
        cell_count = self.column_count * self.row_count
        unrouted_rows: list[list[_Pin]] = []
        for _ in range(round(cell_count / 1500 * rng.uniform(0, 2))):
            self._add_copper_text()
        for _ in range(3 + round(cell_count / rng.uniform(60, 260))):
            unrouted_rows.extend(self._add_footprint())
        unrouted_rows.sort(key=len)
        while unrouted_rows:
            self._route_bus(unrouted_rows.pop(), unrouted_rows)
        for _ in range(round(cell_count / 200 * rng.uniform(0, 2))):
            self._add_via(self._sample_cell(), self._create_net())
        if sample_flag(0.5, rng):
            self._add_pour()
        self.silkscreen &= ~_dilate_mask(self.pads, self.pitch / 5)  # fabs print no ink on pads

    def _create_net(self) -> int:
        self.net_count += 1
        return self.net_count

    def _sample_cell(self) -> Cell:
        return int(self.rng.integers(self.column_count)), int(self.rng.integers(self.row_count))

    def _to_pixel(self, cell: tuple[float, float]) -> tuple[int, int]:
        return round((cell[0] + 0.5) * self.pitch), round((cell[1] + 0.5) * self.pitch)

    def _sample_footprint(self) -> _Footprint:
        rng = self.rng
        through_hole = _Footprint(int(rng.integers(1, 12)), int(rng.integers(3, 5)), 1, 1, True)
        surface_mount = _Footprint(int(rng.integers(3, 14)), int(rng.integers(1, 3)), 0, int(rng.integers(1, 3)), False)
        chip = _Footprint(int(rng.integers(1, 4)), 3, 1, 1, False)
        return (through_hole, surface_mount, chip)[rng.choice(3, p=(0.45, 0.25, 0.3))]

    def _add_footprint(self) -> list[list[_Pin]]:
        """Add one or two rows of pads, and return their pins."""
        rng = self.rng
        footprint = self._sample_footprint()
        is_vertical = int(rng.integers(2))
        radius = (footprint.radius_along_row, footprint.radius_across_row)
        if is_vertical:
            radius = radius[::-1]
        half_size = (np.array(radius) + 0.5 - rng.uniform(0.2, 0.26)) * self.pitch
        half_size *= np.where(np.array(radius) > 0, rng.uniform(0.7, 1) * rng.choice([1, 1, 1, 0.8], 2), 1)
        rounding = float(rng.choice([1, 1, 1, 0] if footprint.is_drilled else [0, 0, 0.3, 1]))
        origin = np.array(self._sample_cell())
        row_pitch = int(2 * footprint.radius_across_row + rng.integers(1, 7))
        rows = []
        for row_index in range(rng.integers(1, 3)):
            pins = []
            for index in range(footprint.pads_per_row):
                offset = (index * footprint.pad_pitch, row_index * row_pitch)
                x, y = (origin + (offset[::-1] if is_vertical else offset)).tolist()
                if self.grid.is_available((x, y), radius=radius):
                    pins.append(_Pin((x, y), self._create_net(), ((6, 2), (4, 0))[is_vertical][row_index]))
                    self.grid.assign_cells((x, y), self.net_count, radius)
                    self._draw_pad((x, y), (half_size[0], half_size[1]), rounding, footprint.is_drilled)
            rows.append(pins)
        if rows[0] and sample_flag(0.6, rng):
            self._draw_legend([pin.cell for pins in rows for pin in pins], max(radius) + 0.8)
        return [pins for pins in rows if pins]

    def _draw_pad(self, cell: Cell, half_size: tuple[float, float], rounding: float, is_drilled: bool) -> None:
        x, y = self._to_pixel(cell)
        corner_radius = int(min(half_size) * rounding)
        dx, dy = (int(length) - corner_radius for length in half_size)
        outline = np.array([(x - dx, y - dy), (x + dx, y - dy), (x + dx, y + dy), (x - dx, y + dy)])
        for layer in (self.copper, self.pads):
            cv2.fillConvexPoly(layer, outline, 255)
            cv2.polylines(layer, [outline], True, 255, max(2 * corner_radius, 1))
        if is_drilled:
            self.holes.append(Hole(x, y, round(min(half_size) * self.hole_to_pad_ratio), int(min(half_size))))

    def _add_via(self, cell: Cell, net: int) -> bool:
        """Return whether there was space for it."""
        if not self.grid.is_available(cell, (net,), radius=(1, 1)):
            return False
        self.grid.assign_cells(cell, net, (1, 1))
        radius = self.pitch * (0.3 + self.hole_to_pad_ratio)
        self._draw_pad(cell, (radius, radius), rounding=1, is_drilled=True)
        return True

    def _route_bus(self, pins: list[_Pin], other_rows: list[list[_Pin]]) -> None:
        """Route `pins` to the nearest of `other_rows`, which is then removed, or fan them out to vias."""
        rng = self.rng
        other_rows.sort(key=lambda row: (len(row), -float(np.hypot(*np.subtract(row[0].cell, pins[0].cell)))))
        targets = other_rows.pop() if other_rows and sample_flag(0.4, rng) else []
        displacement = np.array(HEADINGS[pins[0].heading]) * rng.integers(6, 36) + rng.integers(-20, 21, 2)
        width = round(self.trace_width * rng.choice([1, 1, 1, 0.7]))
        lead_length = int(rng.integers(2, 6))
        # The pin on the inside of the bend is routed first, so that the others can follow it.
        pins = sorted(pins, key=lambda pin: -float(np.dot(pin.cell, displacement)))
        for index, pin in enumerate(pins):
            quantile = rng.random()
            if quantile < _LINK_PROBABILITY and index:
                self._link_pins(pin, pins[index - 1], width)
            elif quantile < _LINK_PROBABILITY + _THERMAL_PROBABILITY:
                self._draw_thermal_spokes(pin.cell, width)
            elif index < len(targets):
                self._route_trace(pin, targets[index].cell, (pin.net, targets[index].net), lead_length, width)
            else:
                x, y = (displacement + pin.cell + rng.integers(-2, 3, 2)).tolist()
                self._route_trace(pin, (x, y), (pin.net,), lead_length, width)

    def _link_pins(self, pin: _Pin, neighbor: _Pin, width: int) -> None:
        cells = np.linspace(pin.cell, neighbor.cell, 9).round().astype(int).tolist()
        if all(self.grid.is_available((x, y), (pin.net, neighbor.net)) for x, y in cells):
            self._draw_trace([(x, y) for x, y in cells[::8]], pin.net, width)
            for x, y in cells:
                self.grid.assign_cells((x, y), pin.net)

    def _route_trace(self, pin: _Pin, goal: Cell, nets: tuple[int, ...], lead_length: int, width: int) -> None:
        path = self.grid.find_path(pin.cell, pin.heading, goal, nets, lead_length)
        is_terminated = len(nets) > 1 and path[-1] == goal
        # A trace that did not reach its pad is shortened until a via fits at its end.
        while not is_terminated and len(path) >= _MIN_PATH_LENGTH:
            is_terminated = self._add_via(path[-1], pin.net)
            if not is_terminated:
                path.pop()
        if is_terminated:
            self._draw_trace(path, pin.net, width)

    def _draw_trace(self, path: list[Cell], net: int, width: int) -> None:
        for cell in path:
            self.grid.assign_cells(cell, net)
        cv2.polylines(self.copper, [np.array([self._to_pixel(cell) for cell in path])], False, 255, width)

    def _draw_thermal_spokes(self, cell: Cell, width: int) -> None:
        """They become copper only where a pour reaches them."""
        for dx, dy in HEADINGS[sample_flag(0.3, self.rng) :: 2]:
            if all(self.grid.is_available((cell[0] + dx * distance, cell[1] + dy * distance)) for distance in (2, 3)):
                tip = self._to_pixel((cell[0] + 2.6 * dx, cell[1] + 2.6 * dy))
                cv2.line(self.spokes, self._to_pixel(cell), tip, 255, width)

    def _draw_designator(self, layer: Mask, cell: tuple[float, float], height_cells: float) -> None:
        text = str(self.rng.choice(list("RCUJQDL"))) + "".join(self.rng.choice(list("0123456789ABEGKMPSVX"), 2))
        height = height_cells * self.pitch
        thickness = max(round(height / 9), 1)
        cv2.putText(layer, text, self._to_pixel(cell), cv2.FONT_HERSHEY_SIMPLEX, height / 24, 255, thickness)
        cv2.threshold(layer, 127, 255, cv2.THRESH_BINARY, dst=layer)

    def _add_copper_text(self) -> None:
        x, y = self._sample_cell()
        if self.grid.is_available((x, y), radius=(4, 2)):
            self.grid.assign_cells((x, y), BLOCKED, (4, 2))
            self._draw_designator(self.copper, (x - 3.6, y + 1.2), self.rng.uniform(1.6, 2.5))

    def _draw_legend(self, cells: list[Cell], margin: float) -> None:
        left, top = np.min(cells, axis=0) - margin
        right, bottom = np.max(cells, axis=0) + margin
        thickness = max(round(self.pitch / 7), 1)
        cv2.rectangle(self.silkscreen, self._to_pixel((left, top)), self._to_pixel((right, bottom)), 255, thickness)
        self._draw_designator(self.silkscreen, (left, top - 0.4), 1.2)

    def _add_pour(self) -> None:
        pitch = self.pitch
        pour = ~_dilate_mask(self.copper, pitch * self.rng.uniform(0.25, 0.7))
        if inset := round(self.border * pitch / 2):
            pour[:inset] = pour[-inset:] = pour[:, :inset] = pour[:, -inset:] = 0
        min_half_width = pitch * self.rng.uniform(0.15, 0.4)
        pour = _dilate_mask(~_dilate_mask(~pour, min_half_width), min_half_width)
        # CAD tools remove small islands, which would be spurious copper.
        _, components, statistics, _ = cv2.connectedComponentsWithStats(pour)
        pour[(statistics[:, cv2.CC_STAT_AREA] < 12 * pitch**2)[components.astype(int)]] = 0
        _, spokes = cv2.connectedComponents(self.spokes & ~self.copper)
        is_connected = np.isin(spokes, spokes[(pour & self.spokes) > 0]) & (spokes > 0)
        self.copper |= pour
        self.copper[is_connected] = 255

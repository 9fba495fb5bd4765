"""Reads the drill files of a side, and checks each of them against the artwork."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import shapely

from pcbscope.cam.drawing import Drawing, ShapeKind, check_point_count, create_points, merge_boxes
from pcbscope.cam.drill_format import FormatCandidates, StatedFormat
from pcbscope.cam.excellon import NumberFormat, iterate_holes
from pcbscope.cam.files import CamFile
from pcbscope.cam.gerber import parse_gerber
from pcbscope.cam.layers import read_file_function, split_words
from pcbscope.cam.pads import MIN_POINT_COUNT_FOR_OFFSET, PadIndex
from pcbscope.cam.selection import Selection
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array, Hole

EXTENT_MARGIN_MM = 15  # mounting and tooling holes may lie this far outside the copper
MIN_ON_BOARD_FRACTION = 0.5
MAX_CHANCE_PAD_FRACTION = 0.1  # with fewer of its holes on a layer's pads, a file does not match that layer
MIN_VIA_PAD_FRACTION = 0.8
DUPLICATE_TOLERANCE_MM = 0.02
MAX_CHECKED_HOLE_COUNT = 5000  # per file, in the comparisons with pads

_NON_PLATED_NAME = re.compile(r"\b(npth|nplt|npt|np|non ?plated|un ?plated)\b")
_COMPANION_SUFFIXES = (".dri", ".fdl")


def get_hole_centers(holes: Sequence[Hole]) -> Array:
    """Return the midpoints (count, 2) of `holes`."""
    return np.array([((hole.x + hole.end_x) / 2, (hole.y + hole.end_y) / 2) for hole in holes]).reshape(-1, 2)


class DrillReader:
    """Reads `selection.drills`. `copper` is the side's layer, and `drawings` are all layers that bound the board."""

    def __init__(self, selection: Selection, copper: Drawing, drawings: Sequence[Drawing], drill_format: str | None):
        self.files: list[CamFile] = []  # those whose holes were returned
        self.notes: list[str] = []
        self._selection = selection
        self._option = None if drill_format is None else StatedFormat.from_option(drill_format)
        self._copper = copper
        self._pads = PadIndex(copper.pad_centers)
        self._extent = merge_boxes(np.concatenate([drawing.boxes for drawing in drawings]))

    def read_holes(self) -> list[Hole]:
        """Return the distinct holes and slots that reach the side, in mm."""
        formats = self._select_formats([file for file in self._selection.drills if file.is_excellon])
        holes_by_file = {}
        for file in self._selection.drills:
            is_plated = not ("nonplated" in read_file_function(file) or _NON_PLATED_NAME.search(split_words(file.name)))
            if file.is_excellon:
                holes_by_file[file] = list(iterate_holes(file, formats[file], is_plated))
            else:
                holes_by_file[file] = _convert_gerber_holes(file, is_plated)
            check_point_count(sum(map(len, holes_by_file.values())))
        via_centers = {file: _sample_plated_centers(holes) for file, holes in holes_by_file.items()}
        pad_fractions = {
            file: self._pads.count_matches(centers) / len(centers)
            for file, centers in via_centers.items()
            if len(centers) >= MIN_POINT_COUNT_FOR_OFFSET
        }
        for file, holes in holes_by_file.items():
            if pad_fractions.get(file, 1) < MAX_CHANCE_PAD_FRACTION:
                has_matching_file = max(pad_fractions.values()) >= MIN_VIA_PAD_FRACTION
                if has_matching_file and self._is_via_file_of_other_layers(file, via_centers[file]):
                    self.notes.append(f"{file.name} is not used: its holes lie on the pads of other layers only")
                    continue
                self._check_offset(file, via_centers[file])
            if holes and self._is_on_board(get_hole_centers(holes)).mean() < MIN_ON_BOARD_FRACTION:
                raise PcbscopeError(
                    f"most holes of {file.name} lie off the copper; export both with the same origin, "
                    "or give --drill-format"
                )
            self.files.append(file)
        return _remove_duplicates([hole for file in self.files for hole in holes_by_file[file]])

    @cached_property
    def _all_pads(self) -> PadIndex:
        """The pads of every layer that may be copper. A single-sided board has its pads on one side only."""
        centers = [self._copper.pad_centers]
        for file in self._selection.other_copper:
            with suppress(PcbscopeError):  # these layers are not inspected
                centers.append(parse_gerber(file).pad_centers)
        return PadIndex(np.concatenate(centers))

    def _is_on_board(self, points: Array, margin: float = EXTENT_MARGIN_MM) -> Array:
        return np.asarray(((points >= self._extent[:2] - margin) & (points <= self._extent[2:] + margin)).all(axis=1))

    def _select_formats(self, files: Sequence[CamFile]) -> dict[CamFile, NumberFormat]:
        formats = {}
        undecided = {}
        for file in files:
            candidates = FormatCandidates(file, self._find_companions(file), self._option)
            number_format = (
                candidates.select_by_statement(self._pads)
                or candidates.select_by_pads(self._pads)
                or candidates.select_by_pads(self._all_pads)
            )
            if number_format:
                formats[file] = number_format
            else:
                undecided[file] = candidates
        sibling_formats = [formats[file] for file in formats if re.search(r"^[XY][-+]?\d++(?!\.)", file.header, re.M)]
        for file, candidates in undecided.items():
            formats[file] = candidates.select_by_extent(self._is_on_board, sibling_formats)
        return formats

    def _find_companions(self, drill: CamFile) -> list[CamFile]:
        paths = {drill.path.with_name("nc_param.txt"), *map(drill.path.with_suffix, _COMPANION_SUFFIXES)}
        return [file for file in self._selection.files if file.path in paths]

    def _is_via_file_of_other_layers(self, file: CamFile, centers: Array) -> bool:
        if file in self._selection.confirmed_drills:
            return False
        return self._all_pads.count_matches(centers) >= MIN_VIA_PAD_FRACTION * len(centers)

    def _check_offset(self, file: CamFile, centers: Array) -> None:
        if self._all_pads.count_matches(centers) >= MAX_CHANCE_PAD_FRACTION * len(centers):
            return
        for mirror, description in (
            ((1, 1), "shifted"),
            ((-1, 1), "mirrored and shifted"),
            ((1, -1), "mirrored and shifted"),
        ):
            if (offset := self._all_pads.find_offset(centers * mirror)) is not None:
                raise PcbscopeError(
                    f"the holes of {file.name} lie off the copper's pads, and match them when {description} by "
                    f"({offset[0]:.2f}, {offset[1]:.2f}) mm; export both with the same origin"
                )


def _sample_plated_centers(holes: Sequence[Hole]) -> Array:
    round_holes = [hole for hole in holes if hole.is_plated and (hole.x, hole.y) == (hole.end_x, hole.end_y)]
    return np.unique(get_hole_centers(round_holes[:MAX_CHECKED_HOLE_COUNT]), axis=0)


def _convert_gerber_holes(file: CamFile, is_plated: bool) -> list[Hole]:
    drawing = parse_gerber(file)
    holes = []
    for index, segment in zip(drawing.shape_indices, drawing.segments, strict=True):
        edges, kind, diameter = drawing.shapes[index]
        ends = segment
        if kind == ShapeKind.REGION or (kind == ShapeKind.STROKE and math.isnan(diameter)):
            raise PcbscopeError(f"{file.name} has regions or strokes that no drill can make; it may be a drill drawing")
        if math.isnan(diameter):  # a flashed obround is a slot
            diameter, axis = measure_slot(edges[:, :2])
            ends = segment + axis
        if diameter > 0:
            x, y, end_x, end_y = ends.tolist()
            holes.append(Hole(x, y, diameter, end_x, end_y, is_plated))
    return holes


def measure_slot(vertices: Array) -> tuple[float, Array]:
    """Return the width and the axis (x1, y1, x2, y2) of the slot that fills the rectangle around `vertices`."""
    rectangle = shapely.oriented_envelope(shapely.MultiPoint(vertices))
    if not rectangle.area:
        return 0, np.zeros(4)
    corners = shapely.get_coordinates(rectangle)[:4]
    short_side, long_side = sorted(np.diff(corners[:3], axis=0), key=lambda side: math.hypot(*side))
    width = math.hypot(*short_side)
    half_axis = long_side * (1 - width / math.hypot(*long_side)) / 2
    return width, np.r_[corners.mean(axis=0) - half_axis, corners.mean(axis=0) + half_axis]


def _remove_duplicates(holes: list[Hole]) -> list[Hole]:
    """Some tools list vias in two files, or write each drill file in two formats."""
    distinct: dict[tuple[float, ...], Hole] = {}
    for hole in holes:
        distinct.setdefault(tuple(round(value, 2) for value in hole[:5]), hole)
    holes = list(distinct.values())
    values = np.array(holes, float).reshape(-1, len(Hole._fields))[:, :5]
    points = create_points(values[:, :2])
    first, second = shapely.STRtree(points).query_nearest(points, DUPLICATE_TOLERANCE_MM, exclusive=True)
    is_duplicate = (first > second) & (np.abs(values[first] - values[second]) <= DUPLICATE_TOLERANCE_MM).all(axis=1)
    duplicates = set(first[is_duplicate].tolist())
    return [hole for index, hole in enumerate(holes) if index not in duplicates]

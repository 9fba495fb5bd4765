"""Renders the selected files of a side into an `Artwork`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from pcbscope.cam.artwork import HALF_COVERAGE, Artwork
from pcbscope.cam.drawing import Drawing, create_points, merge_boxes
from pcbscope.cam.drills import DrillReader, get_hole_centers
from pcbscope.cam.files import CamFile
from pcbscope.cam.frame import Frame
from pcbscope.cam.gerber import parse_gerber
from pcbscope.cam.netlist import find_net_points
from pcbscope.cam.outline import OutlineFinder, convert_cutouts_to_slots, find_shared_lines, remove_outline_strokes
from pcbscope.cam.selection import Selection
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import Array, Hole, ImageArray, Mask, UninspectedRegion

MAX_ROUTER_DIAMETER_MM = 3.2  # assumed for a slot whose tool is not defined
MIN_INVERTED_MASK_FRACTION = 0.5  # of the board; openings cover less
MIN_PAD_OPENING_EXCESS = 0.1  # by which the open fraction of the pads exceeds that of the board


def render_artwork(
    selection: Selection, dpi: float, drill_format: str | None, is_side_named: bool
) -> tuple[Artwork, ImageArray]:
    """Return the artwork of `selection` at `dpi`, and its ideal scan: copper black, holes and all else white.

    `drill_format` is the user's Excellon number format. Unless `is_side_named`, a layer that is not known to be the
    top may be captured from either side.
    """
    files = {
        "copper": [selection.copper],
        "mask": [selection.mask] if selection.mask else [],
        "legend": selection.legends,
        "outline": selection.outlines,
    }
    drawings = {file: parse_gerber(file) for role_files in files.values() for file in role_files}
    copper_drawing = drawings[selection.copper]
    copper_boxes = copper_drawing.boxes[copper_drawing.is_dark & (copper_drawing.diameters != 0)]
    if not len(copper_boxes):
        raise PcbscopeError(f"{selection.copper.name} draws no copper")

    drill_reader = DrillReader(selection, copper_drawing, list(drawings.values()), drill_format)
    holes = drill_reader.read_holes()
    files["drill"] = drill_reader.files
    notes = [*selection.notes, *drill_reader.notes]

    board, files["outline"] = _find_board(selection, drawings, holes, notes)
    if board:
        board, holes = convert_cutouts_to_slots(board, holes)
        holes = _remove_holes_outside(holes, board, notes)
    area = board or shapely.box(*merge_boxes(np.concatenate([copper_boxes, np.tile(get_hole_centers(holes), 2)])))
    frame = Frame.from_box(np.array(area.bounds), dpi, is_mirrored=selection.side == "bottom")

    renderer = _LayerRenderer(drawings, frame, area, has_outline=board is not None)
    is_negative = copper_drawing.is_negative or selection.is_copper_negative
    if is_negative:
        notes.append(f"{selection.copper.name} is a negative: its objects are where there is no copper")
    copper = renderer.render_layer(selection.copper, is_negative)
    if not cv2.hasNonZero(copper):
        raise PcbscopeError(f"{selection.copper.name} draws no copper on the board")
    mask_openings = renderer.render_mask_openings(selection.mask, copper_drawing) if selection.mask else None
    net_points, files["netlist"] = find_net_points(selection, copper_drawing, copper, frame, notes)

    sized_holes = [hole for hole in holes if not math.isnan(hole.diameter)]
    regions = [_mark_unsized_slot(hole, frame) for hole in holes if math.isnan(hole.diameter)]
    if regions:
        notes.append(f"{len(regions)} routed slots have no tool diameter; they are not inspected, and prevent a pass")
    artwork = Artwork(
        copper=copper,
        to_mm=frame.to_mm,
        mask_openings=mask_openings,
        legend=renderer.render_legend(selection.legends, mask_openings),
        board=renderer.create_board_mask(),
        holes=tuple(frame.map_holes(sized_holes)),
        net_points=net_points,
        side=selection.side,
        seen_from="its side" if is_side_named or selection.side == "top" else "either side",
        files={role: [file.name for file in role_files] for role, role_files in files.items() if role_files},
        uninspected_regions=tuple(regions),
        notes=tuple(notes),
    )
    scan = frame.rasterize_drawing(Drawing.from_holes(sized_holes))
    cv2.subtract(copper, scan, scan)
    return artwork, cv2.bitwise_not(scan, scan)


class _LayerRenderer:
    """Rasterizes `drawings`. `area` is the board if `has_outline`, and else the box that a negative layer fills."""

    def __init__(self, drawings: dict[CamFile, Drawing], frame: Frame, area: BaseGeometry, has_outline: bool):
        self._drawings = drawings
        self._frame = frame
        self._board = area if has_outline else None
        self._area_coverage = frame.rasterize_drawing(Drawing.from_polygon(area))

    def create_board_mask(self) -> Mask | None:
        return cv2.threshold(self._area_coverage, HALF_COVERAGE, 255, cv2.THRESH_BINARY)[1] if self._board else None

    def render_layer(self, file: CamFile, is_negative: bool) -> Array:
        drawing = self._drawings[file]
        with add_error_context(file.name):
            layer = self._frame.rasterize_drawing(
                remove_outline_strokes(drawing, self._board) if self._board else drawing
            )
        if is_negative:
            return cv2.subtract(self._area_coverage, layer, layer)
        return cv2.min(self._area_coverage, layer, layer) if self._board else layer

    def render_mask_openings(self, file: CamFile, copper: Drawing) -> Array:
        layer = self.render_layer(file, is_negative=False)
        if _is_mask_inverted(layer, self._area_coverage, copper, self._frame):
            cv2.subtract(self._area_coverage, layer, layer)
        return layer

    def render_legend(self, files: Sequence[CamFile], mask_openings: Array | None) -> Array | None:
        legend = None
        for file in files:
            ink = self.render_layer(file, self._drawings[file].is_negative)
            legend = ink if legend is None else cv2.max(legend, ink)
        if legend is not None and mask_openings is not None:
            cv2.subtract(legend, mask_openings, legend)
        return legend


def _find_board(
    selection: Selection, drawings: dict[CamFile, Drawing], holes: Sequence[Hole], notes: list[str]
) -> tuple[BaseGeometry | None, list[CamFile]]:
    """Return the board's area and the files that gave it."""
    finder = OutlineFinder(drawings[selection.copper], holes)
    for files, segments in _iterate_outline_candidates(selection, drawings):
        is_declared = files == selection.outlines
        if board := finder.find_board(segments, is_declared):
            if outside_count := finder.count_anchors_outside(board):
                notes.append(f"{outside_count} pads or holes lie outside the outline, and are not inspected")
            return board, files
        if is_declared:
            notes.append(f"{files[0].name} is not used: it has no closed contour around the pads")
    return None, []


def _iterate_outline_candidates(
    selection: Selection, drawings: dict[CamFile, Drawing]
) -> Iterator[tuple[list[CamFile], Array]]:
    if selection.outlines:
        yield selection.outlines, np.concatenate([drawings[file].get_centerlines() for file in selection.outlines])
    if not selection.may_infer_outline:
        return
    for file in selection.outline_candidates:
        with suppress(PcbscopeError):  # an unreadable drawing is no reason to refuse the set
            yield [file], parse_gerber(file).get_centerlines()
    copper = drawings[selection.copper]
    yield [selection.copper], copper.select_objects(copper.diameters == 0).get_centerlines()  # as Eagle plots it
    others = [*([selection.mask] if selection.mask else []), *selection.legends, *selection.assemblies]
    pairs = [[selection.copper, file] for file in others] + list(map(list, pairwise(selection.assemblies)))
    for pair in pairs:
        with suppress(PcbscopeError):
            yield pair, find_shared_lines(*(drawings.get(file) or parse_gerber(file) for file in pair))


def _remove_holes_outside(holes: Sequence[Hole], board: BaseGeometry, notes: list[str]) -> list[Hole]:
    """Keep the holes that cut into `board`. A router that follows the outline only touches it."""
    tolerances = np.nan_to_num([hole.diameter / 4 for hole in holes])
    is_inside = shapely.distance(board, create_points(get_hole_centers(holes))) <= tolerances
    if outside_count := len(holes) - int(is_inside.sum()):
        notes.append(f"{outside_count} holes lie outside the outline or in a cutout, and are left out")
    return [hole for hole, is_kept in zip(holes, is_inside, strict=True) if is_kept]


def _is_mask_inverted(drawn: Array, board: Array, copper: Drawing, frame: Frame) -> bool:
    """Return whether a mask layer draws the mask, not its openings. Tools misuse the polarity attribute."""
    drawn_fraction = cv2.mean(drawn, board)[0] / 255
    if drawn_fraction < MIN_INVERTED_MASK_FRACTION or not len(copper.pad_centers):
        return False
    return bool(frame.sample_layer(drawn, copper.pad_centers).mean() < drawn_fraction - MIN_PAD_OPENING_EXCESS)


def _mark_unsized_slot(slot: Hole, frame: Frame) -> UninspectedRegion:
    ends = frame.map_points(np.array([slot.x, slot.y, slot.end_x, slot.end_y]))
    radius = MAX_ROUTER_DIAMETER_MM / 2 * frame.pixels_per_mm
    box = np.r_[ends.min(axis=0) - radius, ends.max(axis=0) + radius].clip(0, np.tile(frame.size, 2))
    return UninspectedRegion("the rout file gives no width for a slot", box.round(1).tolist())

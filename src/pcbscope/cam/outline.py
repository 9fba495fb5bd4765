"""Finds the board's area in an outline layer, which may have gaps, cutouts, dimensions and a title block.

The layer's lines divide the plane into faces. The pads, holes and traces then tell which faces are board.
"""

import math
from collections.abc import Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from pcbscope.cam.drawing import Drawing, ShapeKind, create_points
from pcbscope.cam.drills import get_hole_centers, measure_slot
from pcbscope.core.types import Array, Hole

GRID_MM = 0.001
GAP_WIDTHS_MM = (0.5, 5)  # gaps up to these widths are bridged; the wider only if that encloses more pads
MAX_SEGMENT_COUNT = 200_000
MAX_INTERSECTION_COUNT = 2_000_000  # of the segments' bounding boxes
EDGE_TOLERANCE_MM = 0.3  # a pad or hole this near a line, such as a castellation, belongs to neither face
LINE_TOLERANCE_MM = 0.05  # a stroke this near the outline is a copy of it
MAX_OUTLINE_WIDTH_MM = 0.5  # a wider stroke along the edge is real copper
MIN_ENCLOSED_FRACTION = {True: 0.9, False: 0.97}  # of pads and holes, by whether the layer is a declared outline
MAX_FRAME_ANCHOR_FRACTION = 0.03  # a drawing's frame may hold a few registration targets
MAX_FRAMED_AREA_FRACTION = 0.8
MAX_SLOT_AREA_MM2 = 30  # a smaller contour is routed even through a pad
MIN_DRILLED_AREA_FRACTION = 0.5
MIN_USED_AREA_FRACTION = 0.25  # of an outline in an undeclared layer, by the box around its pads
SLIVER_WIDTH_MM = 1
SLOT_AREA_TOLERANCE = 0.15  # as a fraction, between a cutout and the slot that replaces it


class OutlineFinder:
    """Judges outlines by a side's `copper` layer and `holes`."""

    def __init__(self, copper: Drawing, holes: Sequence[Hole]):
        dark = copper.select_objects(copper.is_dark)
        self._holes = [hole for hole in holes if (hole.x, hole.y) == (hole.end_x, hole.end_y)]
        anchors = np.concatenate([dark.pad_centers, get_hole_centers(self._holes)])
        if not len(anchors):  # the pads are painted with strokes or regions
            anchors = (dark.boxes[:, :2] + dark.boxes[:, 2:]) / 2
        self._anchors = shapely.STRtree(create_points(anchors))
        self._dark = dark

    def count_anchors_outside(self, board: BaseGeometry) -> int:
        """Return how many pads and holes lie outside the outer contours of `board`."""
        enclosed = self._anchors.query(_fill_interiors(board).buffer(EDGE_TOLERANCE_MM), "intersects")
        return len(self._anchors.geometries) - len(enclosed)

    def find_board(self, segments: Array, is_declared: bool) -> BaseGeometry | None:
        """Return the board's area within the lines `segments` (count, 4), or None if they do not enclose the pads.

        `is_declared` says that the layer is meant as the outline, so that all its contours are routed.
        """
        lines = _node_lines(segments)
        if lines is None:
            return None
        best = None
        best_outside_count = (1 - MIN_ENCLOSED_FRACTION[is_declared]) * len(self._anchors.geometries) + 0.5
        for gap_width in GAP_WIDTHS_MM if is_declared else GAP_WIDTHS_MM[:1]:
            board = self._select_faces(_create_faces(lines, gap_width), is_declared)
            if not board.is_empty and (outside_count := self.count_anchors_outside(board)) < best_outside_count:
                best = board
                best_outside_count = outside_count
            if not best_outside_count:
                break
        if best and not is_declared:
            used_area = shapely.box(*shapely.total_bounds(self._anchors.geometries)).area
            return best if used_area >= MIN_USED_AREA_FRACTION * best.area else None
        return best

    def _select_faces(self, faces: Array, is_declared: bool) -> BaseGeometry:
        face_indices, _ = self._anchors.query(shapely.buffer(faces, -EDGE_TOLERANCE_MM, quad_segs=1), "intersects")
        anchor_counts = np.bincount(face_indices, minlength=len(faces))
        if not anchor_counts.any():
            return shapely.Polygon()
        is_frame = _find_frames(faces, anchor_counts)
        is_main = (anchor_counts > 0) & ~is_frame
        is_slot = np.zeros(len(faces), bool)
        if is_declared:
            is_slot = (shapely.area(faces) <= MAX_SLOT_AREA_MM2) & _find_islands(faces, is_main)
            is_main &= ~is_slot
        main = shapely.union_all(faces[is_main])
        shapely.prepare(main)

        is_undecided = ~is_main & ~is_frame & shapely.intersects(main, faces)
        is_board = is_main.copy()
        is_board[is_undecided & ~is_slot] = self._has_copper(faces[is_undecided & ~is_slot], not is_declared)
        is_board[is_undecided] |= self._is_drilled(faces[is_undecided])
        board = shapely.union_all(faces[is_board])
        if not is_declared and is_board.sum() > shapely.get_num_geometries(board):
            # Lines cross the board, so this is a drawing, and its empty faces are no cutouts.
            grown = board.buffer(SLIVER_WIDTH_MM, join_style="mitre")
            return _fill_interiors(grown).buffer(-SLIVER_WIDTH_MM, join_style="mitre")
        return board

    def _has_copper(self, faces: Array, includes_pours: bool) -> Array:
        """A pour may cover a cutout, because the router removes it; no trace runs through one."""
        has_copper = np.zeros(len(faces), bool)
        if len(faces):
            geometries = shapely.linestrings(
                self._dark.segments[self._dark.kinds == ShapeKind.STROKE].reshape(-1, 2, 2)
            )
            if includes_pours:
                pours = self._dark.select_objects(self._dark.kinds == ShapeKind.REGION).create_region_polygons()
                geometries = np.concatenate([geometries, pours])
            interiors = shapely.buffer(faces, -LINE_TOLERANCE_MM, quad_segs=1)
            has_copper[shapely.STRtree(geometries).query(interiors, "intersects")[0]] = True
        return has_copper

    def _is_drilled(self, faces: Array) -> Array:
        """A contour around a drilled hole stays board, so that the hole is checked."""
        is_drilled = np.zeros(len(faces), bool)
        face_indices, hole_indices = shapely.STRtree(create_points(get_hole_centers(self._holes))).query(
            faces, "contains"
        )
        hole_areas = np.array([math.pi * self._holes[index].diameter ** 2 / 4 for index in hole_indices])
        is_drilled[face_indices[hole_areas >= MIN_DRILLED_AREA_FRACTION * shapely.area(faces[face_indices])]] = True
        return is_drilled


def convert_cutouts_to_slots(board: BaseGeometry, holes: Sequence[Hole]) -> tuple[BaseGeometry, list[Hole]]:
    """Return `board` and `holes`, with each small oblong cutout around a drilled hole turned into a slot.

    Eagle's users draw a slot in the outline layer, over a drilled pad. A slot is inspected; a cutout is not.
    """
    cutouts = shapely.get_parts(_fill_interiors(board) - board)
    cutouts = cutouts[shapely.area(cutouts) <= MAX_SLOT_AREA_MM2]
    cutout_indices, hole_indices = shapely.STRtree(create_points(get_hole_centers(holes))).query(cutouts, "contains")
    slots: dict[int, Hole] = {}
    replaced = set()
    for cutout_index, hole_index in zip(cutout_indices, hole_indices, strict=True):
        width, axis = measure_slot(shapely.get_coordinates(cutouts[cutout_index]))
        x, y, end_x, end_y = axis.tolist()
        slot_area = width * math.hypot(end_x - x, end_y - y) + math.pi * width**2 / 4
        if math.isclose(slot_area, cutouts[cutout_index].area, rel_tol=SLOT_AREA_TOLERANCE):
            slots[cutout_index] = Hole(x, y, width, end_x, end_y, holes[hole_index].is_plated)
            replaced.add(hole_index)
    # Growing the cutouts leaves no sliver between them and the board.
    board = shapely.union_all([board, *shapely.buffer(cutouts[list(slots)], GRID_MM)])
    return board, [*(hole for index, hole in enumerate(holes) if index not in replaced), *slots.values()]


def find_shared_lines(first: Drawing, second: Drawing) -> Array:
    """Return the strokes (count, 4) that two layers have in common. Some tools plot the outline on every layer."""
    first_lines, second_lines = (
        {tuple(segment) for segment in drawing.segments[drawing.kinds == ShapeKind.STROKE].round(2).tolist()}
        for drawing in (first, second)
    )
    return np.array(sorted(first_lines & second_lines)).reshape(-1, 4)


def remove_outline_strokes(drawing: Drawing, board: BaseGeometry) -> Drawing:
    """Return `drawing` without the thin strokes that trace the edge of `board`; the fab removes them."""
    edge = board.boundary.buffer(LINE_TOLERANCE_MM)
    shapely.prepare(edge)
    is_on_edge = (drawing.kinds == ShapeKind.STROKE) & (drawing.diameters <= MAX_OUTLINE_WIDTH_MM)
    for fraction in (0, 0.5, 1):
        segments = drawing.segments[is_on_edge]
        is_on_edge[is_on_edge] = shapely.contains_xy(
            edge, segments[:, :2] * fraction + segments[:, 2:] * (1 - fraction)
        )
    return drawing.select_objects(~is_on_edge)


def _node_lines(segments: Array) -> BaseGeometry | None:
    """Split `segments` at their intersections. Returns None for a layer that is too complex to be an outline."""
    if not 0 < len(segments) <= MAX_SEGMENT_COUNT:
        return None
    segments = np.unique(np.rint(segments / GRID_MM) * GRID_MM, axis=0)
    lines = shapely.linestrings(segments[(segments[:, :2] != segments[:, 2:]).any(axis=1)].reshape(-1, 2, 2))
    tree = shapely.STRtree(lines)
    intersection_count = 0
    for batch in np.array_split(lines, len(lines) // 100 + 1):
        intersection_count += tree.query(batch).shape[1]
        if intersection_count > MAX_INTERSECTION_COUNT:
            return None
    return shapely.line_merge(shapely.union_all(shapely.multilinestrings(lines))) if len(lines) else None


def _create_faces(lines: BaseGeometry, gap_width: float) -> Array:
    """Join each free end of `lines` to the nearest other one within `gap_width`, and return the enclosed polygons."""
    parts = shapely.get_parts(lines)
    ends = shapely.get_coordinates(np.concatenate([shapely.get_point(parts, 0), shapely.get_point(parts, -1)]))
    ends, counts = np.unique(ends, axis=0, return_counts=True)
    free_ends = ends[counts == 1]
    points = create_points(free_ends)
    pairs = shapely.STRtree(points).query_nearest(points, max_distance=gap_width, exclusive=True)
    bridges = shapely.linestrings(free_ends[pairs.T])
    noded = shapely.union_all(shapely.multilinestrings(np.concatenate([parts, bridges])))
    return np.asarray(shapely.get_parts(shapely.polygonize([noded])))


def _fill_interiors(area: BaseGeometry) -> BaseGeometry:
    return shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(area))))


def _find_frames(faces: Array, anchor_counts: Array) -> Array:
    """Return which `faces` surround the board at a distance, and hold next to none of its pads."""
    main_face = faces[anchor_counts.argmax()]
    filled = shapely.polygons(shapely.get_exterior_ring(faces))
    is_around = shapely.contains(filled, main_face.representative_point())
    is_spacious = shapely.area(faces) >= (1 - MAX_FRAMED_AREA_FRACTION) * shapely.area(filled)
    return np.asarray(is_around & is_spacious & (anchor_counts <= MAX_FRAME_ANCHOR_FRACTION * anchor_counts.sum()))


def _find_islands(faces: Array, is_main: Array) -> Array:
    """Return which `faces` lie strictly inside the outer contour of a main face."""
    filled = shapely.polygons(shapely.get_exterior_ring(faces[is_main]))
    is_island = np.zeros(len(faces), bool)
    is_island[shapely.STRtree(faces).query(filled, "contains_properly")[1]] = True
    return is_island

"""Finds points on the copper of named nets, from X2 attributes and from IPC-D-356 netlists."""

import re
from collections.abc import Sequence

import numpy as np
import shapely

from pcbscope.cam.drawing import NO_NET, Drawing, ShapeKind, create_points
from pcbscope.cam.files import CamFile
from pcbscope.cam.frame import Frame
from pcbscope.cam.layers import Side
from pcbscope.cam.pads import PadIndex
from pcbscope.cam.selection import Selection
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import MM_PER_INCH, Array, NetPoint

MIN_NETLIST_MATCH_FRACTION = 0.8  # of a netlist's points that must lie on copper
NET_POINT_SPACING_MM = 1  # one point per net is kept in each square of this size

_GRID_SIZE = 12  # candidate points along each side of a pour
_BOTH_SIDES, _TOP_LAYER = 0, 1  # access codes
_ALIAS = re.compile(r"^[CP] +NNAME(\S+) +(\S.*)", re.MULTILINE)
_UNITS = re.compile(r"^P +UNITS +(SI|CUST ?1)?", re.MULTILINE)


def find_net_points(
    selection: Selection, drawing: Drawing, copper: Array, frame: Frame, notes: list[str]
) -> tuple[tuple[NetPoint, ...], list[CamFile]]:
    """Return the named points on `copper` in the reference frame, and the netlist that gave them, if one did."""
    points = _extract_x2_points(drawing)
    files = []
    for file in selection.netlists if selection.is_netlist_named or not points else []:
        try:
            points = _align_netlist(file, _read_netlist(file, selection.side), drawing, copper, frame)
        except PcbscopeError as error:
            if selection.is_netlist_named:
                raise
            notes.append(f"{error}; it is not used")
        else:
            files = [file]
            break
    positions = np.array([(point.x, point.y) for point in points])
    candidates = zip(
        points, frame.map_points(positions).round(2).tolist(), frame.sample_layer(copper, positions), strict=True
    )
    return tuple(NetPoint(point.name, x, y) for point, (x, y), is_on_copper in candidates if is_on_copper), files


def _align_netlist(
    file: CamFile, points: list[NetPoint], drawing: Drawing, copper: Array, frame: Frame
) -> list[NetPoint]:
    """A netlist may have another origin than the Gerbers."""
    positions = np.unique(np.array([(point.x, point.y) for point in points]).reshape(-1, 2), axis=0)
    pads = PadIndex(drawing.pad_centers)
    min_match_count = MIN_NETLIST_MATCH_FRACTION * len(positions)
    if pads.count_matches(positions) >= min_match_count:
        return points
    if (offset := pads.find_offset(positions)) is not None:
        return [NetPoint(name, x + offset[0], y + offset[1]) for name, x, y in points]
    if (match_count := frame.sample_layer(copper, positions).sum()) < min_match_count:
        raise PcbscopeError(
            f"only {match_count} of the {len(positions)} points of the netlist {file.name} lie on copper"
        )
    return points


def _extract_x2_points(copper: Drawing) -> list[NetPoint]:
    """Return a point in mm inside each dark object of `copper` that has an X2 net name."""
    indices = np.flatnonzero(copper.is_dark & (copper.net_indices != NO_NET))
    named = copper.select_objects(indices)
    points = (named.segments[:, :2] + named.segments[:, 2:]) / 2
    is_region = named.kinds == ShapeKind.REGION
    points[is_region] = _find_region_points(copper, indices[is_region])
    return _thin_points([copper.net_names[index] for index in named.net_indices], points)


def _find_region_points(copper: Drawing, indices: Array) -> Array:
    """Return a point in each region at `indices`, or NaN. It avoids later clear objects, where other nets may lie."""
    polygons = copper.select_objects(indices).create_region_polygons()
    clear_indices = np.flatnonzero(~copper.is_dark)
    clear_boxes = shapely.STRtree(np.asarray(shapely.box(*copper.boxes[clear_indices].T)))

    def find_erased(points: Array, region_indices: Array) -> Array:
        point_indices, box_indices = clear_boxes.query(create_points(points))
        return np.unique(point_indices[clear_indices[box_indices] > region_indices[point_indices]])

    points: Array = shapely.bounds(shapely.point_on_surface(polygons))[:, :2]
    for position in find_erased(points, indices):
        box = copper.boxes[indices[position]]
        grid = box[:2] + (np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T + 0.5) / _GRID_SIZE * (
            box[2:] - box[:2]
        )
        grid = grid[shapely.contains_xy(polygons[position], grid)]
        grid = np.delete(grid, find_erased(grid, np.full(len(grid), indices[position])), axis=0)
        points[position] = grid[len(grid) // 2] if len(grid) else np.nan
    return points


def _read_netlist(file: CamFile, side: Side | None) -> list[NetPoint]:
    """Return the test points of the IPC-D-356 `file` that are accessible from `side`, in mm."""
    from gerbonara.cam import FileSettings
    from gerbonara.ipc356 import TestRecord
    from gerbonara.utils import MM, Inch

    units = _UNITS.search(file.text)
    if not units:
        raise PcbscopeError(f"the netlist {file.name} has no UNITS parameter")
    settings = FileSettings(unit=MM if units[1] else Inch)
    mm_per_unit = 1 if units[1] else MM_PER_INCH
    aliases = {alias: name.strip() for alias, name in _ALIAS.findall(file.text)}
    aliases |= {f"NNAME{alias}": name for alias, name in aliases.items()}
    records = []
    for line_number, line in enumerate(file.text.split("\n"), 1):
        if line.startswith(("317", "327")):
            try:
                # Columns past 57 hold the pad's size and mask, which tools fill in ways that the parser rejects.
                records.append(TestRecord.parse(line[:57], settings, aliases))
            except (ValueError, SyntaxError) as error:
                raise PcbscopeError(f"the netlist {file.name}, line {line_number}: {error}") from error
    bottom_layer = max(_TOP_LAYER + 1, *(record.access_layer or 0 for record in records), 0)
    layer = bottom_layer if side == "bottom" else _TOP_LAYER
    return [
        NetPoint(record.net_name, record.x * mm_per_unit, record.y * mm_per_unit)
        for record in records
        if record.net_name and None not in (record.x, record.y) and record.access_layer in (None, _BOTH_SIDES, layer)
    ]


def _thin_points(names: Sequence[str], points: Array) -> list[NetPoint]:
    kept: dict[tuple[str, float, float], NetPoint] = {}
    for name, (x, y) in zip(names, points.tolist(), strict=True):
        if not np.isnan(x):
            kept.setdefault((name, x // NET_POINT_SPACING_MM, y // NET_POINT_SPACING_MM), NetPoint(name, x, y))
    return list(kept.values())

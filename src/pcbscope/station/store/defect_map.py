"""Maintains the `calls` table: each call's position on the board, and whether it repeats on consecutive boards."""

import math
from collections import defaultdict
from itertools import product

from sqlalchemy import Connection, Integer, bindparam, delete, insert, select, update

from pcbscope.station.geometry import compute_board_position
from pcbscope.station.store.records import Record, Summary
from pcbscope.station.store.tables import calls, inspections

GRID_SIZE = 48  # heat map cells along each side of the board
ALERT_RUN_LENGTH = 3  # consecutive boards with a call at one position
REPEAT_RADIUS = 0.012  # as a fraction of the board's width and height

_INSPECTION_ID = bindparam("inspection_id", type_=Integer)
_FIRST_SCANS = select(inspections.c.id).filter_by(lot_id=bindparam("lot_id"), side=bindparam("side"), first_scan=True)
_SELECT_EARLIER = (
    _FIRST_SCANS.where(inspections.c.id < _INSPECTION_ID).order_by(inspections.c.id.desc()).limit(ALERT_RUN_LENGTH - 1)
)
_SELECT_FROM = _FIRST_SCANS.where(inspections.c.id >= _INSPECTION_ID).order_by(inspections.c.id).limit(ALERT_RUN_LENGTH)
_SELECT_MAPPED_CALLS = select(calls).where(calls.c.inspection_id.in_(bindparam("ids")), calls.c.cell.is_not(None))
_DELETE_CALLS = delete(calls).filter_by(inspection_id=_INSPECTION_ID)
_INSERT_CALL = insert(calls)
_UPDATE_CALL = update(calls).filter_by(inspection_id=bindparam("call_inspection_id"), number=bindparam("call_number"))


def write_calls(connection: Connection, record: Record) -> None:
    """Replace the rows of `record`. Only first scans are mapped, since a rescan would count a defect twice."""
    summary = record.summary
    reference_size = record.settings.reference.size if record.settings.reference else None
    rows = []
    for call in () if summary.voided else record.review.calls:
        x, y = compute_board_position(record.review.result, reference_size, call.box)
        is_mapped = summary.first_scan and call.state != "rejected"
        rows.append(
            {
                "inspection_id": summary.id,
                "lot_id": summary.lot_id,
                "side": summary.side,
                "first_scan": summary.first_scan,
                "number": call.number,
                "name": call.class_name,
                "state": call.state,
                "added": call.added,
                "x": x,
                "y": y,
                "cell": _compute_cell(x, y) if is_mapped else None,
                "repeated": False,
            }
        )
    connection.execute(_DELETE_CALLS, {"inspection_id": summary.id})
    if rows:
        connection.execute(_INSERT_CALL, rows)


def mark_repeats(connection: Connection, summary: Summary) -> None:
    """Update `repeated` wherever it depends on the position of `summary` in its lot's sequence of first scans."""
    position = {"inspection_id": summary.id, "lot_id": summary.lot_id, "side": summary.side}
    earlier_ids = connection.scalars(_SELECT_EARLIER, position).all()[::-1]
    sequence = [*earlier_ids, *connection.scalars(_SELECT_FROM, position)]
    mapped_calls = connection.execute(_SELECT_MAPPED_CALLS, {"ids": sequence}).all()
    indexes = {inspection_id: _PointIndex() for inspection_id in sequence}
    for call in mapped_calls:
        indexes[call.inspection_id].add_point(call.x, call.y)
    changes = []
    for call in mapped_calls:
        if call.inspection_id in earlier_ids:
            continue
        preceding_ids = sequence[: sequence.index(call.inspection_id)][1 - ALERT_RUN_LENGTH :]
        match_count = sum(indexes[inspection_id].has_neighbor(call.x, call.y) for inspection_id in preceding_ids)
        if (is_repeated := match_count == ALERT_RUN_LENGTH - 1) != call.repeated:
            key = {"call_inspection_id": call.inspection_id, "call_number": call.number}
            changes.append(key | {"repeated": is_repeated})
    if changes:
        connection.execute(_UPDATE_CALL, changes)


def _compute_cell(x: float, y: float) -> int:
    column = min(int(x * GRID_SIZE), GRID_SIZE - 1)
    row = min(int(y * GRID_SIZE), GRID_SIZE - 1)
    return row * GRID_SIZE + column


class _PointIndex:
    """A spatial hash, so that boards with thousands of calls are not compared pair by pair."""

    def __init__(self) -> None:
        self._buckets: defaultdict[tuple[float, float], list[tuple[float, float]]] = defaultdict(list)

    def add_point(self, x: float, y: float) -> None:
        self._buckets[x // REPEAT_RADIUS, y // REPEAT_RADIUS].append((x, y))

    def has_neighbor(self, x: float, y: float) -> bool:
        keys = ((x // REPEAT_RADIUS + dx, y // REPEAT_RADIUS + dy) for dx, dy in product((-1, 0, 1), repeat=2))
        return any(math.dist(point, (x, y)) <= REPEAT_RADIUS for key in keys for point in self._buckets.get(key, ()))

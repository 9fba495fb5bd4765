"""A unit is one physical board: a serial in its lot, with all its sides and rescans.

A scan is one file of one side: a single inspection, or one for each page of the file.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from pcbscope.station.store.records import FinalResult
from pcbscope.station.store.tables import inspections, units

Scan = list[Row[Any]]

_WORST_FIRST = ("fail", "not_inspected", "review", "pending", "pass")  # verdicts and dispositions


class _SideState(TypedDict):
    first: str  # the verdict of the first usable scan
    latest: str  # the disposition that counts toward the final result


class _ScanLinks(NamedTuple):
    """The columns of an inspection that depend on the other scans of its unit. The defaults are for a voided one."""

    first_scan: bool = False
    superseded_by: int | None = None
    previous_failure: int | None = None
    waiting: bool = False


_SCAN_ID = func.coalesce(inspections.c.scan_id, inspections.c.id).label("scan_id")
_INPUT_COLUMNS = ("id", "time", "serial", "side", "verdict", "disposition", "undecided", "voided", "required_sides")
_SELECT_INSPECTIONS = (
    select(_SCAN_ID, *(inspections.c[name] for name in (*_INPUT_COLUMNS, *_ScanLinks._fields)))
    .where(inspections.c.unit_id == bindparam("unit_id"))
    .order_by(_SCAN_ID, inspections.c.id)
)
_UPDATE_INSPECTION = update(inspections).filter_by(id=bindparam("inspection_id"))
_SELECT_UNIT = select(units.c.id).filter_by(lot_id=bindparam("lot_id"), serial=bindparam("serial"))
_INSERT_UNIT = insert(units).values(first_seen=0, first_pass=False, final="pending", sides={}).returning(units.c.id)
_UPDATE_UNIT = update(units).filter_by(id=bindparam("unit_id"))


def ensure_unit(connection: Connection, lot_id: int, serial: str) -> int:
    """Return the id of the lot's unit with `serial`, creating it if needed. An empty serial is always a new unit."""
    key = {"lot_id": lot_id, "serial": serial or None}
    unit_id = connection.scalar(_SELECT_UNIT, key) if serial else None
    return int(unit_id or connection.execute(_INSERT_UNIT, key).scalar_one())


def update_unit(connection: Connection, unit_id: int) -> list[int]:
    """Recompute a unit's results and the links between its inspections.

    Returns the ids of the inspections whose `first_scan` changed.
    """
    rows = connection.execute(_SELECT_INSPECTIONS, {"unit_id": unit_id}).all()
    active_rows = [row for row in rows if not row.voided]
    scans_by_side = _group_scans(active_rows)
    links = {row.id: _ScanLinks() for row in rows}
    for scans in scans_by_side.values():
        links |= _link_scans(scans)
    changed_rows = [row for row in rows if links[row.id] != row[-len(_ScanLinks._fields) :]]
    if changed_rows:
        values = [{"inspection_id": row.id, **links[row.id]._asdict()} for row in changed_rows]
        connection.execute(_UPDATE_INSPECTION, values)

    # A required side that has no image keeps the unit from passing.
    required_sides = {side for row in active_rows if row.serial for side in row.required_sides}
    sides = {side: _evaluate_side(scans_by_side.get(side, [])) for side in {*required_sides, *scans_by_side}}
    unit = {
        "unit_id": unit_id,
        "sides": sides,
        "first_seen": min((row.time for row in active_rows), default=0),
        "first_pass": {state["first"] for state in sides.values()} == {"pass"},
        "final": _compute_final_result({state["latest"] for state in sides.values()}),
    }
    connection.execute(_UPDATE_UNIT, unit)
    return [row.id for row in changed_rows if links[row.id].first_scan != row.first_scan]


def _group_scans(rows: Sequence[Row[Any]]) -> dict[str, list[Scan]]:
    """Group `rows`, which are in scan order, by side and then by scan."""
    rows_by_side = defaultdict(list)
    for row in rows:
        rows_by_side[row.side].append(row)
    return {
        side: [list(scan) for _, scan in groupby(side_rows, key=lambda row: row.scan_id)]
        for side, side_rows in rows_by_side.items()
    }


def _link_scans(scans: Sequence[Scan]) -> dict[int, _ScanLinks]:
    """Compute the links of each inspection in one side's `scans`, by its id."""
    successors: list[int | None] = []
    next_id = None
    next_usable_id = None
    for scan in reversed(scans):
        # An unreadable rescan does not replace a usable image, which may still show a defect.
        successors.append(next_usable_id if _is_usable(scan) else next_id)
        next_id = scan[0].id
        if _is_usable(scan):
            next_usable_id = next_id

    links = {}
    first_usable = next(filter(_is_usable, scans), None)
    previous_failure = None
    for scan, successor in zip(scans, reversed(successors), strict=True):
        for row in scan:
            links[row.id] = _ScanLinks(
                first_scan=scan is first_usable and row.verdict != "not_inspected",
                superseded_by=successor,
                previous_failure=previous_failure,
                waiting=row.undecided and successor is None,
            )
        previous_failure = next((row.id for row in scan if _has_failed(row)), previous_failure)
    return links


def _evaluate_side(scans: Sequence[Scan]) -> _SideState:
    if not (usable_scans := list(filter(_is_usable, scans))):
        return {"first": "not_inspected", "latest": "not_inspected"}
    latest = _select_worst(row.disposition for row in usable_scans[-1])
    # An unreadable rescan cancels a pass, since the board may have been reworked, but never a fail.
    if not _is_usable(scans[-1]) and latest != "fail":
        latest = "not_inspected"
    return {"first": _select_worst(row.verdict for row in usable_scans[0]), "latest": latest}


def _compute_final_result(dispositions: set[str]) -> FinalResult:
    if not dispositions:
        return "voided"
    if "fail" in dispositions:
        return "fail"
    return "pass" if dispositions == {"pass"} else "pending"


def _is_usable(scan: Scan) -> bool:
    return any(row.verdict != "not_inspected" for row in scan)


def _has_failed(row: Row[Any]) -> bool:
    """A failing verdict counts until a review clears it."""
    return bool(row.disposition == "fail" or (row.verdict == "fail" and row.disposition == "pending"))


def _select_worst(outcomes: Iterable[str]) -> str:
    return min(outcomes, key=_WORST_FIRST.index)

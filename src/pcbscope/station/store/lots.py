"""A lot's statistics. Each aggregate reads one index and no table, which keeps a lot of 100,000 boards fast."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field, computed_field
from sqlalchemy import ColumnElement, Connection, func, literal_column, select

from pcbscope.station.errors import NotFoundError
from pcbscope.station.store.database import Database
from pcbscope.station.store.defect_map import ALERT_RUN_LENGTH, GRID_SIZE
from pcbscope.station.store.process import ProcessPoint, Quantity, read_process_series
from pcbscope.station.store.tables import calls, inspections, lots, units
from pcbscope.station.store.timestamps import to_datetime

MAX_PERIOD_COUNT = 36
_MILLISECOND = timedelta(milliseconds=1)
_PERIOD_LENGTHS = (
    *(timedelta(minutes=minutes) for minutes in (1, 5, 15, 60, 360)),
    *(timedelta(days=days) for days in (1, 7, 30, 365)),
)
_IS_COUNTED = units.c.final != "voided"
_YIELD_COUNTS = (
    func.count().label("units"),
    func.count().filter(units.c.first_pass).label("first_passed"),
    func.count().filter(units.c.final == "pass").label("passed"),
    func.count().filter(units.c.final == "fail").label("failed"),
)


class Yield(BaseModel):
    units: int
    first_passed: int
    passed: int
    failed: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pending(self) -> int:
        return self.units - self.passed - self.failed

    @computed_field  # type: ignore[prop-decorator]
    @property
    def first_pass_yield(self) -> float | None:
        return self.first_passed / self.units if self.units else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def final_yield(self) -> float | None:
        return self.passed / self.units if self.units else None


class Period(Yield):
    start: datetime


class Lot(Yield):
    id: int
    product: str
    lot: str
    started: datetime | None = Field(description="Null if every board of the lot was voided or moved")


class ClassCount(BaseModel):
    class_name: str = Field(serialization_alias="class")
    confirmed: int
    accepted: int
    pending: int

    @property
    def total(self) -> int:
        return self.confirmed + self.accepted + self.pending


class Cell(BaseModel):
    x: float  # of its center, from 0 to 1 across the board
    y: float
    calls: int


class SideMap(BaseModel):
    side: str
    latest_id: int  # an inspection whose image can be the map's background
    cells: list[Cell]


class Alert(BaseModel):
    side: str
    x: float
    y: float
    boards: int  # a lower bound
    latest_id: int
    latest_call: int = Field(description="The number of the call in inspection `latest_id`")


class Statistics(Lot):
    inspections: int
    voided: int = Field(description="Inspections that count toward no other figure")
    overturned: int = Field(description="Passed boards with a side that had failed before a rescan")
    period: timedelta
    periods: list[Period]
    pareto: list[ClassCount]
    maps: list[SideMap]
    alerts: list[Alert]
    process: dict[Quantity, list[ProcessPoint]]
    reviewed_calls: int
    false_calls: int
    false_call_rate: float | None
    missed_defects: int


class LotStore:
    def __init__(self, database: Database):
        self._database = database

    def list_lots(self, limit: int, after_id: int | None = None) -> list[Lot]:
        """List the lots that have boards, newest first. `after_id` is the last id of the previous page."""
        has_units = select(units.c.lot_id).where(units.c.lot_id == lots.c.id, _IS_COUNTED).exists()
        query = select(lots).where(has_units).order_by(lots.c.id.desc()).limit(limit)
        if after_id is not None:
            query = query.where(lots.c.id < after_id)
        with self._database.open_connection() as connection:
            lots_by_id = {row.id: row for row in connection.execute(query)}
            counts_query = (
                select(units.c.lot_id, func.min(units.c.first_seen).label("start"), *_YIELD_COUNTS)
                .where(units.c.lot_id.in_(lots_by_id), _IS_COUNTED)
                .group_by(units.c.lot_id)
                .order_by(units.c.lot_id.desc())
            )
            page = []
            for counts in connection.execute(counts_query).mappings():
                lot = lots_by_id[counts["lot_id"]]
                started = to_datetime(counts["start"])
                page.append(Lot(id=lot.id, product=lot.product, lot=lot.name, started=started, **counts))
            return page

    def compute_statistics(self, lot_id: int) -> Statistics:
        with self._database.open_connection() as connection:
            if not (lot := connection.execute(select(lots).filter_by(id=lot_id)).first()):
                raise NotFoundError(f"there is no lot {lot_id}")
            started, period_length, periods = _compute_yield_over_time(connection, lot_id)
            return Statistics(
                id=lot_id,
                product=lot.product,
                lot=lot.name,
                started=started,
                period=period_length,
                periods=periods,
                maps=_compute_heat_maps(connection, lot_id),
                alerts=_find_alerts(connection, lot_id),
                process=read_process_series(connection, lot_id),
                **{name: sum(getattr(period, name) for period in periods) for name in Yield.model_fields},
                **_count_inspections(connection, lot_id),
                **_count_calls(connection, lot_id),
            )


def _compute_yield_over_time(connection: Connection, lot_id: int) -> tuple[datetime | None, timedelta, list[Period]]:
    """Return the lot's start, the period length and the periods. A unit counts in the period of its first image."""
    first_seen = units.c.first_seen
    conditions = (units.c.lot_id == lot_id, _IS_COUNTED)
    query = select(first_seen).where(*conditions).limit(1)
    if (start := connection.scalar(query.order_by(first_seen))) is None:
        return None, _PERIOD_LENGTHS[0], []
    duration = (connection.execute(query.order_by(first_seen.desc())).scalar_one() - start) * _MILLISECOND
    suitable_lengths = (length for length in _PERIOD_LENGTHS if duration < length * (MAX_PERIOD_COUNT - 1))
    period_length = next(suitable_lengths, _PERIOD_LENGTHS[-1])
    length_ms = period_length // _MILLISECOND
    # Days begin at the station's midnight.
    offset_ms = (to_datetime(start).astimezone().utcoffset() or timedelta()) // _MILLISECOND
    index = ((first_seen + offset_ms) // length_ms).label("period")
    periods_query = select(index, *_YIELD_COUNTS).where(*conditions).group_by(literal_column("period")).order_by(index)
    rows = connection.execute(periods_query).mappings()
    periods = [Period(start=to_datetime(row["period"] * length_ms - offset_ms), **row) for row in rows]
    return to_datetime(start), period_length, periods


def _count_inspections(connection: Connection, lot_id: int) -> dict[str, Any]:
    in_lot = inspections.c.lot_id == lot_id
    counts = select(func.count(), func.count().filter(inspections.c.voided)).where(in_lot)
    total_count, voided_count = connection.execute(counts).one()
    rescanned_units = select(inspections.c.unit_id).where(in_lot, inspections.c.previous_failure > 0)
    overturned = select(func.count()).where(units.c.id.in_(rescanned_units), units.c.final == "pass")
    return {
        "inspections": total_count - voided_count,
        "voided": voided_count,
        "overturned": connection.scalar(overturned),
    }


def _count_calls(connection: Connection, lot_id: int) -> dict[str, Any]:
    keys = calls.c.first_scan, calls.c.added, calls.c.state, calls.c.name
    rows = connection.execute(select(*keys, func.count()).where(calls.c.lot_id == lot_id).group_by(*keys))
    states_by_class: defaultdict[str, Counter[str]] = defaultdict(Counter)
    detected_states: Counter[str] = Counter()
    missed_count = 0
    for is_first_scan, is_added, state, class_name, count in rows:
        if is_first_scan and state != "rejected":
            states_by_class[class_name][state] += count
        if not is_added:
            detected_states[state] += count
        elif state != "rejected":
            missed_count += count
    pareto = [
        ClassCount(
            class_name=name, confirmed=states["confirmed"], accepted=states["accepted"], pending=states["pending"]
        )
        for name, states in states_by_class.items()
    ]
    reviewed_count = detected_states.total() - detected_states["pending"]
    return {
        "pareto": sorted(pareto, key=lambda entry: (-entry.total, entry.class_name)),
        "reviewed_calls": reviewed_count,
        "false_calls": detected_states["rejected"],
        "false_call_rate": detected_states["rejected"] / reviewed_count if reviewed_count else None,
        "missed_defects": missed_count,
    }


def _compute_heat_maps(connection: Connection, lot_id: int) -> list[SideMap]:
    maps = []
    for side in ("top", "bottom", ""):
        latest = select(func.max(inspections.c.id)).filter_by(lot_id=lot_id, side=side, first_scan=True)
        if latest_id := connection.scalar(latest):
            query = select(calls.c.cell, func.count()).filter_by(lot_id=lot_id, side=side).group_by(calls.c.cell)
            rows = connection.execute(query.where(calls.c.cell.is_not(None)))
            cells = [Cell(**_compute_cell_center(cell), calls=count) for cell, count in rows]
            maps.append(SideMap(side=side, latest_id=latest_id, cells=cells))
    return maps


def _find_alerts(connection: Connection, lot_id: int) -> list[Alert]:
    board_count: ColumnElement[int] = func.count(calls.c.inspection_id.distinct())
    query = (
        select(calls.c.side, calls.c.cell, board_count, func.max(calls.c.inspection_id))
        .filter_by(lot_id=lot_id, repeated=True)
        .group_by(calls.c.side, calls.c.cell)
        .order_by(board_count.desc(), calls.c.side, calls.c.cell)
    )
    rows = connection.execute(query).all()
    latest_calls = select(calls).where(calls.c.inspection_id.in_({row[-1] for row in rows}), calls.c.repeated)
    call_numbers = {(call.inspection_id, call.cell): call.number for call in connection.execute(latest_calls)}
    alerts = []
    covered_cells: set[tuple[str, int, int]] = set()
    for side, cell, count, latest_id in rows:
        row, column = divmod(cell, GRID_SIZE)
        # A position on the border between two cells is one alert. A call may have been rejected since the first query.
        if (side, row, column) in covered_cells or (latest_id, cell) not in call_numbers:
            continue
        covered_cells |= {(side, row + dy, column + dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)}
        alerts.append(
            Alert(
                side=side,
                boards=count + ALERT_RUN_LENGTH - 1,
                latest_id=latest_id,
                latest_call=call_numbers[latest_id, cell],
                **_compute_cell_center(cell),
            )
        )
    return alerts


def _compute_cell_center(cell: int) -> dict[str, float]:
    row, column = divmod(cell, GRID_SIZE)
    return {"x": round((column + 0.5) / GRID_SIZE, 4), "y": round((row + 0.5) / GRID_SIZE, 4)}

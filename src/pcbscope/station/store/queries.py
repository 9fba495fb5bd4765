"""Reads inspections on an open connection."""

from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, bindparam, select

from pcbscope.station.errors import NotFoundError
from pcbscope.station.history import Amendment, Decision, HistoryEntry
from pcbscope.station.review import Review
from pcbscope.station.store.records import Filter, Record, SettingsUsed, Summary
from pcbscope.station.store.tables import decisions, inspections, lots, results, units
from pcbscope.station.store.timestamps import to_datetime, to_timestamp

# Statements that run for every board are built once: building one takes longer than running it.
SELECT_SUMMARIES = (
    select(inspections, lots.c.product, lots.c.name.label("lot"), units.c.final)
    .join_from(inspections, lots, inspections.c.lot_id == lots.c.id)
    .join_from(inspections, units, inspections.c.unit_id == units.c.id)
)
SELECT_RECORDS = SELECT_SUMMARIES.add_columns(results.c.result, results.c.settings).join_from(inspections, results)
_SELECT_RECORD = SELECT_RECORDS.where(inspections.c.id == bindparam("inspection_id"))
_SELECT_HISTORY = select(decisions).where(decisions.c.inspection_id.in_(bindparam("ids"))).order_by(decisions.c.id)


def read_record(connection: Connection, inspection_id: int) -> Record:
    if records := read_records(connection, _SELECT_RECORD, inspection_id=inspection_id):
        return records[0]
    raise NotFoundError(f"there is no inspection {inspection_id}")


def read_records(connection: Connection, query: Select[Any], **parameters: object) -> list[Record]:
    """Run `query`, which is derived from `SELECT_RECORDS`, and attach each inspection's history."""
    if not (rows := connection.execute(query, parameters).mappings().all()):
        return []
    histories: defaultdict[int, list[HistoryEntry]] = defaultdict(list)
    for entry in connection.execute(_SELECT_HISTORY, {"ids": [row["id"] for row in rows]}).mappings():
        histories[entry["inspection_id"]].append(_parse_history_entry(entry))
    return [
        Record(
            parse_summary(row),
            SettingsUsed.model_validate(row["settings"]),
            Review(row["result"], histories[row["id"]]),
        )
        for row in rows
    ]


def parse_summary(row: RowMapping) -> Summary:
    return Summary.model_validate({**row, "time": to_datetime(row["time"])})


def _parse_history_entry(row: RowMapping) -> HistoryEntry:
    common = {"id": row["id"], "time": to_datetime(row["time"]), "reviewer": row["reviewer"], "action": row["action"]}
    if row["amendment"] is not None:
        return Amendment(**common, **row["amendment"])
    fields = {name: row[name] for name in ("call", "box", "undoes", "request_id")}
    return Decision(**common, **fields, class_name=row["name"])


def build_page_query(
    query: Select[Any], filters: Filter, limit: int, after_id: int | None, oldest_first: bool
) -> Select[Any]:
    """Restrict `query` to one page. Unlike an offset, `after_id` is stable while boards arrive."""
    order = inspections.c.id
    if after_id is not None:
        query = query.where(order > after_id if oldest_first else order < after_id)
    return query.where(*build_conditions(filters)).order_by(order if oldest_first else order.desc()).limit(limit)


def build_conditions(filters: Filter) -> list[ColumnElement[bool]]:
    """Translate `filters` into conditions that need no table but `inspections` in the FROM clause."""
    values = filters.model_dump(exclude_none=True)
    if filters.waiting and not filters.voided:
        del values["voided"]  # it is implied, and without it the queue is counted from its index alone
    conditions = [inspections.c[name] == value for name, value in values.items() if name in inspections.c]
    lot_columns = {"product": lots.c.product, "lot": lots.c.name}
    if lot_conditions := [column == values[name] for name, column in lot_columns.items() if name in values]:
        conditions.append(inspections.c.lot_id.in_(select(lots.c.id).where(*lot_conditions).correlate(None)))
    if filters.final:
        unit = units.alias()
        conditions.append(
            select(unit).where(unit.c.id == inspections.c.unit_id, unit.c.final == filters.final).exists()
        )
    for name, link in (("superseded", inspections.c.superseded_by), ("failed_before", inspections.c.previous_failure)):
        if name in values:
            conditions.append(link.is_not(None) if values[name] else link.is_(None))
    if filters.search:
        conditions.append(inspections.c.search_text.contains(filters.search.casefold(), autoescape=True))
    if filters.since:
        conditions.append(inspections.c.time >= to_timestamp(filters.since))
    if filters.until:
        conditions.append(inspections.c.time < to_timestamp(filters.until))
    return conditions

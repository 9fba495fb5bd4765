"""Stores inspections and their history, and keeps the derived tables consistent with them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, or_, select, update

from pcbscope.station.board_identity import BoardIdentity, Side
from pcbscope.station.errors import ConflictError
from pcbscope.station.history import NewAmendment, NewDecision
from pcbscope.station.review import Result, Review
from pcbscope.station.store import timestamps
from pcbscope.station.store.database import Database
from pcbscope.station.store.defect_map import mark_repeats, write_calls
from pcbscope.station.store.files import StoredFile
from pcbscope.station.store.process import extract_process_values
from pcbscope.station.store.queries import (
    SELECT_RECORDS,
    SELECT_SUMMARIES,
    build_conditions,
    build_page_query,
    parse_summary,
    read_record,
    read_records,
)
from pcbscope.station.store.records import Filter, NewScan, Record, SettingsUsed, Summary
from pcbscope.station.store.tables import decisions, inspections, lots, results
from pcbscope.station.store.units import ensure_unit, update_unit

_EXPORT_BATCH_SIZE = 200
_SELECT_LOT = select(lots.c.id).filter_by(product=bindparam("product"), name=bindparam("name"))
_SELECT_UNIT_ID = select(inspections.c.unit_id).filter_by(id=bindparam("inspection_id"))
_INSERT_INSPECTION = insert(inspections).values(first_scan=False, waiting=False).returning(inspections.c.id)
_INSERT_RESULT = insert(results)
_UPDATE_INSPECTION = update(inspections).filter_by(id=bindparam("inspection_id"))


class InspectionStore:
    def __init__(self, database: Database):
        self._database = database

    def add_scan(self, scan: NewScan, skip_duplicate: bool = False) -> list[Record]:
        """Store one inspection for each page of `scan`, in one transaction.

        Returns an empty list, and stores nothing, if `scan.source_key` is stored already; or, with `skip_duplicate`,
        if `find_duplicate` finds the file.
        """
        with self._database.open_transaction() as connection:
            if scan.source_key and _has_source_key(connection, scan.source_key):
                return []
            if skip_duplicate and _find_duplicate(connection, scan.image, scan.pages[0][0]):
                return []
            columns = {"time": timestamps.get_timestamp(), "source_path": scan.source_path}
            ids: list[int] = []
            for identity, result in scan.pages:
                link = {"scan_id": ids[0]} if ids else {"source_key": scan.source_key}
                ids.append(_insert_inspection(connection, identity, scan.image, result, scan.settings, columns | link))
            return _update_derived_rows(connection, ids)

    def add_decision(self, inspection_id: int, decision: NewDecision) -> tuple[Record, bool]:
        """Append `decision`, unless its `request_id` is stored. Returns the record, and whether it was appended."""
        with self._database.open_transaction() as connection:
            record = read_record(connection, inspection_id)
            if record.review.has_request(decision.request_id):
                return record, False
            record.review.validate_decision(decision)
            columns = decision.model_dump(exclude={"class_name", "revision"}) | {"name": decision.class_name}
            _append_history(connection, inspection_id, columns)
            return _update_derived_rows(connection, [inspection_id])[0], True

    def add_amendment(self, inspection_id: int, amendment: NewAmendment) -> Record:
        """Append any `amendment` but a correction."""
        with self._database.open_transaction() as connection:
            _append_amendment(connection, read_record(connection, inspection_id), amendment)
            return _update_derived_rows(connection, [inspection_id])[0]

    def correct_identity(
        self, inspection_id: int, correction: NewAmendment, required_sides: Sequence[Side] | None
    ) -> Record:
        """Move an inspection from `correction.before` to `correction.after`.

        `required_sides` are those of the new product, or None if the product is unchanged.
        """
        assert correction.after is not None
        with self._database.open_transaction() as connection:
            record = read_record(connection, inspection_id)
            if record.summary.identity != correction.before:
                raise ConflictError(f"inspection {inspection_id} was corrected by someone else just now; load it again")
            key = {"inspection_id": inspection_id}
            old_unit_id = connection.execute(_SELECT_UNIT_ID, key).scalar_one()
            columns = _build_identity_columns(connection, correction.after, record.summary.image)
            if required_sides is not None:
                columns["required_sides"] = required_sides
            connection.execute(_UPDATE_INSPECTION, key | columns)
            _append_amendment(connection, record, correction)
            affected_ids = update_unit(connection, old_unit_id)
            corrected = _update_derived_rows(connection, [inspection_id, *affected_ids])[0]
            mark_repeats(connection, record.summary)  # it has left its old lot's sequence
            return corrected

    def replace_inspection(self, original: Record, scan: NewScan, reviewer: str) -> Record:
        """Store `scan`, a new inspection of the image of `original`, at the same position, and void `original`."""
        ((identity, result),) = scan.pages
        original_id = original.summary.id
        with self._database.open_transaction() as connection:
            if read_record(connection, original_id).review.revision != original.review.revision:
                raise ConflictError(f"inspection {original_id} was changed by someone else just now; load it again")
            row = connection.execute(select(inspections).filter_by(id=original_id)).one()
            columns = {"time": row.time, "scan_id": row.scan_id or row.id, "source_path": row.source_path}
            new_id = _insert_inspection(connection, identity, scan.image, result, scan.settings, columns)
            amendment = NewAmendment(reviewer=reviewer, action="void", reason="Inspected again", replaced_by=new_id)
            _append_amendment(connection, original, amendment)
            return _update_derived_rows(connection, [new_id, original_id])[0]

    def get_record(self, inspection_id: int) -> Record:
        with self._database.open_connection() as connection:
            return read_record(connection, inspection_id)

    def list_other_pages(self, summary: Summary) -> list[Record]:
        """List the inspections of the other pages of the file of `summary`, without voided ones."""
        if summary.page is None:
            return []
        with self._database.open_connection() as connection:
            scan_id = connection.scalar(select(inspections.c.scan_id).filter_by(id=summary.id)) or summary.id
            query = SELECT_RECORDS.where(
                inspections.c.image_sha256 == summary.image_sha256,
                or_(inspections.c.id == scan_id, inspections.c.scan_id == scan_id),
                inspections.c.page != summary.page,
                ~inspections.c.voided,
            )
            return read_records(connection, query.order_by(inspections.c.page))

    def find_duplicate(self, image: StoredFile, identity: BoardIdentity) -> Record | None:
        """Find an inspection, not voided, of a file with the name and content of `image` under `identity`."""
        with self._database.open_connection() as connection:
            return _find_duplicate(connection, image, identity)

    def count_matches(self, filters: Filter) -> int:
        query = select(func.count()).select_from(inspections).where(*build_conditions(filters))
        with self._database.open_connection() as connection:
            return connection.execute(query).scalar_one()

    def list_summaries(
        self, filters: Filter, limit: int, after_id: int | None = None, oldest_first: bool = False
    ) -> list[Summary]:
        """List one page of matches. `after_id` is the last id of the previous page."""
        query = build_page_query(SELECT_SUMMARIES, filters, limit, after_id, oldest_first)
        with self._database.open_connection() as connection:
            return [parse_summary(row) for row in connection.execute(query).mappings()]

    def iterate_records(self, filters: Filter, with_history_only: bool = False) -> Iterator[Record]:
        """Yield matches oldest first. They are read in batches, so an export holds no connection and no whole lot."""
        has_history = select(decisions.c.id).where(decisions.c.inspection_id == inspections.c.id).exists()
        query = SELECT_RECORDS.where(has_history) if with_history_only else SELECT_RECORDS
        after_id = None
        while True:
            page_query = build_page_query(query, filters, _EXPORT_BATCH_SIZE, after_id, oldest_first=True)
            with self._database.open_connection() as connection:
                batch = read_records(connection, page_query)
            if not batch:
                return
            yield from batch
            after_id = batch[-1].summary.id


def _has_source_key(connection: Connection, source_key: str) -> bool:
    return connection.scalar(select(inspections.c.id).filter_by(source_key=source_key)) is not None


def _find_duplicate(connection: Connection, image: StoredFile, identity: BoardIdentity) -> Record | None:
    query = SELECT_RECORDS.where(inspections.c.image_sha256 == image.sha256, inspections.c.image == image.name)
    for record in read_records(connection, query.where(~inspections.c.voided)):
        # An inspection that was corrected since is still the same upload.
        corrections = (getattr(entry, "before", None) for entry in record.review.history)
        if identity in (record.summary.identity, *corrections):
            return record
    return None


def _insert_inspection(
    connection: Connection,
    identity: BoardIdentity,
    image: StoredFile,
    result: Result,
    settings: SettingsUsed,
    columns: dict[str, Any],
) -> int:
    """Insert an inspection and its result. `columns` holds its time and origin."""
    row = {
        **columns,
        **_build_identity_columns(connection, identity, image.name),
        **_build_review_columns(Review(result), settings),
        "image": image.name,
        "image_sha256": image.sha256,
        "page": result["page"],
        "verdict": result["verdict"],
        "reason": result["reason"],
        "required_sides": settings.sides,
        "process": extract_process_values(result, settings.limits),
    }
    inspection_id: int = connection.execute(_INSERT_INSPECTION, row).scalar_one()
    result_row = {"inspection_id": inspection_id, "result": result, "settings": settings.model_dump(mode="json")}
    connection.execute(_INSERT_RESULT, result_row)
    return inspection_id


def _build_identity_columns(connection: Connection, identity: BoardIdentity, file_name: str) -> dict[str, Any]:
    """Creates the lot and the unit if they do not exist."""
    lot = {"product": identity.product, "name": identity.lot}
    lot_id = (
        connection.scalar(_SELECT_LOT, lot) or connection.execute(insert(lots).returning(lots.c.id), lot).scalar_one()
    )
    return {
        "lot_id": lot_id,
        "unit_id": ensure_unit(connection, lot_id, identity.serial),
        "serial": identity.serial,
        "side": identity.side,
        "search_text": f"{identity.serial}\n{file_name}".casefold(),
    }


def _build_review_columns(review: Review, settings: SettingsUsed) -> dict[str, Any]:
    return {
        "call_count": len(review.calls),
        "disposition": review.disposition,
        "undecided": review.is_undecided,
        "voided": review.is_voided,
        "has_reference": settings.reference is not None and not review.has_reference_mismatch,
    }


def _append_amendment(connection: Connection, record: Record, amendment: NewAmendment) -> None:
    inspection_id = record.summary.id
    if record.review.replaced_by is not None:
        raise ConflictError(f"inspection {inspection_id} was replaced by inspection {record.review.replaced_by}")
    if record.review.is_voided != (amendment.action == "restore"):
        raise ConflictError(f"inspection {inspection_id} is {'voided' if record.review.is_voided else 'not voided'}")
    fields = amendment.model_dump(mode="json", exclude_none=True)
    columns = {"reviewer": fields.pop("reviewer"), "action": fields.pop("action"), "amendment": fields}
    _append_history(connection, inspection_id, columns)


def _append_history(connection: Connection, inspection_id: int, columns: dict[str, Any]) -> None:
    key = {"inspection_id": inspection_id}
    connection.execute(insert(decisions), columns | key | {"time": timestamps.get_timestamp()})
    record = read_record(connection, inspection_id)
    connection.execute(_UPDATE_INSPECTION, key | _build_review_columns(record.review, record.settings))


def _update_derived_rows(connection: Connection, inspection_ids: Sequence[int]) -> list[Record]:
    """Update the units, calls and repeat flags that depend on `inspection_ids`, and return those records."""
    unit_ids = {connection.execute(_SELECT_UNIT_ID, {"inspection_id": key}).scalar_one() for key in inspection_ids}
    affected_ids = [inspection_id for unit_id in unit_ids for inspection_id in update_unit(connection, unit_id)]
    records = {key: read_record(connection, key) for key in dict.fromkeys([*inspection_ids, *affected_ids])}
    for record in records.values():
        write_calls(connection, record)
    for record in records.values():
        mark_repeats(connection, record.summary)
    return [records[inspection_id] for inspection_id in inspection_ids]

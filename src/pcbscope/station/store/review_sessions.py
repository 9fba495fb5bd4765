"""Assigns waiting boards to open review pages, so that no two are given the same one."""

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select

from pcbscope.station.errors import NotFoundError
from pcbscope.station.store import timestamps
from pcbscope.station.store.database import Database
from pcbscope.station.store.queries import build_conditions
from pcbscope.station.store.records import Filter
from pcbscope.station.store.tables import inspections, review_sessions

LEASE_MILLISECONDS = 30_000  # a page that stops polling releases its board after this time


class QueueState(BaseModel):
    other_reviewers: list[str] = Field(description="Who else has this inspection open")
    next_id: int | None = Field(description="The inspection that this session would get next")
    waiting_count: int = Field(description="Other waiting inspections that no session holds")


class ReviewSessionStore:
    def __init__(self, database: Database):
        self._database = database

    def claim_next(self, session_id: str, reviewer: str, after_id: int | None, lot_id: int | None) -> int | None:
        """Assign the oldest unclaimed waiting inspection after `after_id`, or else before it, and return its id."""
        with self._database.open_transaction() as connection:
            inspection_id = _find_next(connection, _build_queue_conditions(session_id, after_id, lot_id), after_id)
            _write_claim(connection, session_id, reviewer, inspection_id)
            return inspection_id

    def renew_claim(self, session_id: str, reviewer: str, inspection_id: int, lot_id: int | None) -> QueueState:
        """Record that the session shows `inspection_id`, and describe the rest of the queue."""
        now = timestamps.get_timestamp()
        query = select(review_sessions).filter_by(inspection_id=inspection_id).where(review_sessions.c.expires > now)
        conditions = _build_queue_conditions(session_id, inspection_id, lot_id)
        with self._database.open_connection() as connection:
            if not connection.scalar(select(inspections.c.id).filter_by(id=inspection_id)):
                raise NotFoundError(f"there is no inspection {inspection_id}")
            claims = {row.id: row for row in connection.execute(query)}
            claim = claims.pop(session_id, None)
            state = QueueState(
                other_reviewers=sorted({row.reviewer for row in claims.values()}),
                next_id=_find_next(connection, conditions, inspection_id),
                waiting_count=connection.scalar(select(func.count()).select_from(inspections).where(*conditions)),
            )
        # Each write is synced to disk, so most polls only read.
        if claim is None or claim.reviewer != reviewer or claim.expires < now + LEASE_MILLISECONDS / 2:
            with self._database.open_transaction() as connection:
                _write_claim(connection, session_id, reviewer, inspection_id)
        return state

    def release_claim(self, session_id: str) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(delete(review_sessions).filter_by(id=session_id))


def _build_queue_conditions(session_id: str, current_id: int | None, lot_id: int | None) -> list[ColumnElement[bool]]:
    claimed_ids = select(review_sessions.c.inspection_id).where(
        review_sessions.c.id != session_id, review_sessions.c.expires > timestamps.get_timestamp()
    )
    return [
        *build_conditions(Filter(waiting=True, lot_id=lot_id)),
        inspections.c.id.not_in(claimed_ids),
        inspections.c.id != (current_id or 0),
    ]


def _find_next(connection: Connection, conditions: list[ColumnElement[bool]], after_id: int | None) -> int | None:
    query = select(inspections.c.id).where(*conditions).order_by(inspections.c.id).limit(1)
    later_id: int | None = connection.scalar(query.where(inspections.c.id > (after_id or 0)))
    return later_id or connection.scalar(query)


def _write_claim(connection: Connection, session_id: str, reviewer: str, inspection_id: int | None) -> None:
    now = timestamps.get_timestamp()
    is_obsolete = or_(review_sessions.c.id == session_id, review_sessions.c.expires <= now)
    connection.execute(delete(review_sessions).where(is_obsolete))
    if inspection_id is not None:
        row = {"id": session_id, "reviewer": reviewer, "inspection_id": inspection_id}
        connection.execute(insert(review_sessions), row | {"expires": now + LEASE_MILLISECONDS})

"""Appends decisions and amendments to an inspection's history, and assigns boards to reviewers."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import AfterValidator, BaseModel, Field

from pcbscope.station.board_identity import Label, Name, OptionalSide, normalize_text, require_non_empty
from pcbscope.station.history import Id, NewAmendment, NewDecision, StrictModel
from pcbscope.station.store.review_sessions import QueueState
from pcbscope.station.web.dependencies import CurrentStation, PathId, run_in_inspection_pool
from pcbscope.station.web.inspections_api import StoredInspection, create_inspection_response

router = APIRouter(prefix="/api", tags=["Inspections"])

MAX_REASON_LENGTH = 500
_SessionId = Annotated[str, Path(pattern=r"^[0-9A-Za-z-]{1,64}$", description="Chosen by the client")]


class ReviewerRequest(StrictModel):
    reviewer: Name


class Correction(ReviewerRequest):
    """A field that is left out stays as it is."""

    product: Label = ""
    lot: Label = ""
    serial: Label = ""
    side: OptionalSide = ""


class VoidRequest(ReviewerRequest):
    reason: Annotated[
        str, Field(max_length=MAX_REASON_LENGTH), AfterValidator(normalize_text), AfterValidator(require_non_empty)
    ]


class NextBoardRequest(ReviewerRequest):
    after: Id | None = Field(None, description="The inspection that the session leaves")
    lot_id: Id | None = None


class ClaimRequest(ReviewerRequest):
    inspection_id: Id
    lot_id: Id | None = None


class Assignment(BaseModel):
    inspection_id: int | None = Field(description="Null if no unclaimed board is waiting")


@router.post("/inspections/{inspection_id}/decisions", name="decide", status_code=201, response_model=StoredInspection)
def add_decision(inspection_id: PathId, decision: NewDecision, station: CurrentStation) -> Response:
    """Appends a decision. 409 if it would change one by another reviewer that is newer than `revision`."""
    return create_inspection_response(station, station.add_decision(inspection_id, decision), 201)


@router.patch("/inspections/{inspection_id}", response_model=StoredInspection)
def correct_inspection(inspection_id: PathId, correction: Correction, station: CurrentStation) -> Response:
    """Corrects the product, lot, serial or side."""
    changes = correction.model_dump(exclude_unset=True, exclude={"reviewer"})
    return create_inspection_response(station, station.correct_identity(inspection_id, correction.reviewer, changes))


@router.post("/inspections/{inspection_id}/void", response_model=StoredInspection)
def void_inspection(inspection_id: PathId, body: VoidRequest, station: CurrentStation) -> Response:
    """Takes the inspection out of every figure, list and export. It stays stored."""
    amendment = NewAmendment(reviewer=body.reviewer, action="void", reason=body.reason)
    return create_inspection_response(station, station.inspections.add_amendment(inspection_id, amendment))


@router.post("/inspections/{inspection_id}/restore", response_model=StoredInspection)
def restore_inspection(inspection_id: PathId, body: ReviewerRequest, station: CurrentStation) -> Response:
    """Makes a voided inspection count again."""
    amendment = NewAmendment(reviewer=body.reviewer, action="restore")
    return create_inspection_response(station, station.inspections.add_amendment(inspection_id, amendment))


@router.post("/inspections/{inspection_id}/reinspect", status_code=201, response_model=StoredInspection)
async def repeat_inspection(
    inspection_id: PathId, body: ReviewerRequest, station: CurrentStation, request: Request
) -> Response:
    """Inspects the stored image with its product's current setup. Voids the old inspection, and returns the new one."""
    return await run_in_inspection_pool(
        request,
        lambda: create_inspection_response(station, station.repeat_inspection(inspection_id, body.reviewer), 201),
    )


@router.post("/inspections/{inspection_id}/add-to-reference", response_model=StoredInspection)
def add_to_reference(inspection_id: PathId, body: ReviewerRequest, station: CurrentStation) -> Response:
    """Adds a passed board's image to its product's reference."""
    return create_inspection_response(station, station.add_to_reference(inspection_id, body.reviewer))


@router.post("/review-sessions/{session_id}/next")
def assign_next_board(session_id: _SessionId, body: NextBoardRequest, station: CurrentStation) -> Assignment:
    """Claims the oldest waiting inspection that no other session holds."""
    return Assignment(
        inspection_id=station.review_sessions.claim_next(session_id, body.reviewer, body.after, body.lot_id)
    )


@router.put("/review-sessions/{session_id}")
def put_claim(session_id: _SessionId, body: ClaimRequest, station: CurrentStation) -> QueueState:
    """Claims an inspection, or renews the claim. A claim expires after 30 s, and does not block decisions."""
    return station.review_sessions.renew_claim(session_id, body.reviewer, body.inspection_id, body.lot_id)


@router.delete("/review-sessions/{session_id}", status_code=204)
def delete_claim(session_id: _SessionId, station: CurrentStation) -> None:
    station.review_sessions.release_claim(session_id)

"""Derives each call's state and the board's disposition from an inspection's result and history."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, get_args

from pydantic import Field

from pcbscope.core.detections import APPEARANCE_CLASSES, CLASSES, OTHER, RULE_CLASSES
from pcbscope.core.errors import PcbscopeError
from pcbscope.inspection.result import Severity
from pcbscope.station.errors import ConflictError
from pcbscope.station.history import Amendment, Decision, DecisionAction, HistoryEntry, NewDecision, StrictModel

CallState = Literal["pending", "confirmed", "accepted", "rejected"]  # accepted: a real but harmless defect
Disposition = Literal["pass", "fail", "pending", "not_inspected"]
Result = dict[str, Any]  # `Inspection.to_dict()`, plus "doubts": the reasons why a pass needs a sign-off

REVIEW_CLASSES = (*CLASSES, OTHER, *APPEARANCE_CLASSES, *RULE_CLASSES)
REFERENCE_MISMATCH = "The product or side was corrected, and the board was not compared with that reference."
_SEVERITIES = get_args(Severity)  # most severe first
_STATE_AFTER_ACTION: dict[DecisionAction, CallState] = {
    "confirm": "confirmed",
    "reclassify": "confirmed",
    "accept": "accepted",
    "reject": "rejected",
}


class Call(StrictModel):
    number: int  # its index in the result's defects; added calls continue the sequence
    class_name: str = Field(alias="class")
    box: tuple[float, float, float, float]
    state: CallState = "pending"
    added: bool = False
    score: float | None = None
    severity: str | None = None
    reviewer: str | None = None


class _Author(NamedTuple):
    """A reviewer whose decision gave a call its current state and class."""

    reviewer: str
    revision: int  # the revision that this decision created


class Review:
    """The state of an inspection with `result` after the entries of `history`, which are in stored order."""

    def __init__(self, result: Result, history: Sequence[HistoryEntry] = ()):
        self.result = result
        self.history = history
        self.decisions = [entry for entry in history if isinstance(entry, Decision)]
        undone_ids = {decision.undoes for decision in self.decisions}
        self.active_decisions = {
            decision.id: decision
            for decision in self.decisions
            if decision.action != "undo" and decision.id not in undone_ids
        }
        self.signed_off = False
        self.is_voided = False
        self.replaced_by: int | None = None
        self.has_reference_mismatch = False
        self._calls = {number: _create_call(number, defect) for number, defect in enumerate(result["defects"])}
        self._authors: dict[int, list[_Author]] = {}
        self._replay_history()
        self.calls = sorted(self._calls.values(), key=_get_sort_key)

    @property
    def revision(self) -> int:
        return len(self.history)

    @property
    def sign_off_reasons(self) -> list[str]:
        """What prevents a pass even if every call is rejected, until a reviewer signs the board off."""
        return [*self.result["doubts"], *([REFERENCE_MISMATCH] if self.has_reference_mismatch else [])]

    @property
    def is_undecided(self) -> bool:
        """Whether a reviewer still has something to decide."""
        return self.disposition == "pending" or any(call.state == "pending" for call in self.calls)

    @property
    def disposition(self) -> Disposition:
        states = {call.state for call in self.calls}
        if self.result["verdict"] == "not_inspected":
            return "not_inspected"
        if "confirmed" in states:
            return "fail"
        if "pending" in states or (self.sign_off_reasons and not self.signed_off):
            return "pending"
        return "pass"

    def has_request(self, request_id: str | None) -> bool:
        return request_id is not None and any(decision.request_id == request_id for decision in self.decisions)

    def validate_decision(self, decision: NewDecision) -> None:
        """Raise if `decision` cannot be applied to the current state."""
        if self.is_voided:
            raise ConflictError("the inspection is voided, so there is nothing to decide")
        if self.disposition == "not_inspected":
            raise ConflictError("the board was not inspected, so there is nothing to decide; take a new image")
        if decision.call is not None and decision.call not in self._calls:
            raise ConflictError(f"the board has no call number {decision.call}")
        if (decision.revision or 0) > self.revision:
            raise ConflictError(f"revision {decision.revision} does not exist; the inspection is at {self.revision}")
        if decision.undoes is not None:
            self._validate_undo(decision.undoes, decision.reviewer)
        if decision.box:
            self._validate_box(decision.box)
        self._check_conflicts(decision)

    def _validate_undo(self, decision_id: int, reviewer: str) -> None:
        if not (target := self.active_decisions.get(decision_id)):
            raise ConflictError(f"decision {decision_id} is not in force on this board")
        if target.reviewer != reviewer:
            raise ConflictError(f"decision {decision_id} was made by {target.reviewer}, so {reviewer} cannot undo it")

    def _validate_box(self, box: tuple[float, float, float, float]) -> None:
        width = self.result["width"]
        height = self.result["height"]
        if box[2] > width or box[3] > height:
            raise PcbscopeError(f"the box {list(box)} extends beyond the image, which is {width} x {height} px")

    def _check_conflicts(self, decision: NewDecision) -> None:
        """Raise if `decision` would change a call that another reviewer decided after `decision.revision`."""
        seen_revision = decision.revision or 0
        unseen_authors = {
            number: author
            for number, authors in self._authors.items()
            for author in authors
            if author.reviewer != decision.reviewer and author.revision > seen_revision
        }
        if not unseen_authors:
            return
        trial = Decision(id=-1, time=datetime.now(UTC), **decision.model_dump(exclude={"revision"}))
        calls_after = Review(self.result, [*self.history, trial])._calls
        for number, author in unseen_authors.items():
            call = self._calls[number]
            after = calls_after.get(number)
            if after is None or (after.state, after.class_name) != (call.state, call.class_name):
                raise ConflictError(
                    f"{author.reviewer} has {call.state} this {call.class_name.replace('_', ' ')} "
                    f"in revision {author.revision}, which you had not seen"
                )

    def _replay_history(self) -> None:
        next_number = len(self._calls)
        for revision, entry in enumerate(self.history, 1):
            if isinstance(entry, Amendment):
                self._apply_amendment(entry)
                continue
            if entry.id in self.active_decisions:
                self._apply_decision(entry, revision, next_number)
            # An undone addition still uses up its number, so that later calls keep theirs.
            next_number += entry.action == "add"

    def _apply_amendment(self, amendment: Amendment) -> None:
        if amendment.action in ("void", "restore"):
            self.is_voided = amendment.action == "void"
            self.replaced_by = amendment.replaced_by
        if amendment.reference_mismatch is not None:
            self.has_reference_mismatch = amendment.reference_mismatch
        if amendment.reference_mismatch:
            self.signed_off = False  # an earlier sign-off was for another design

    def _apply_decision(self, decision: Decision, revision: int, next_number: int) -> None:
        if decision.action == "sign_off":
            self.signed_off = True
            return
        if decision.action == "add":
            call = Call(number=next_number, class_name=decision.class_name, box=decision.box, added=True)
            self._calls[next_number] = call
        elif decision.call in self._calls:
            call = self._calls[decision.call]
        else:  # the decision is on an added call that was undone later
            return
        state = _STATE_AFTER_ACTION.get(decision.action, "confirmed")
        class_name = decision.class_name or call.class_name
        if (state, class_name) != (call.state, call.class_name):
            self._authors[call.number] = []
        self._authors[call.number].append(_Author(decision.reviewer, revision))
        call.state = state
        call.class_name = class_name
        call.reviewer = decision.reviewer


def list_sign_off_reasons(result: Result, product_name: str, has_product: bool) -> list[str]:
    """List what keeps a board with `result` from passing even if every call is rejected.

    `product_name` is the name that it was sent under, and `has_product` whether that product is set up.
    """
    if result["verdict"] == "not_inspected":
        return []
    causes = dict.fromkeys(region["cause"] for region in result["unseen"])
    reasons = [f"Part of the board was not inspected: {cause}." for cause in causes]
    if product_name and not has_product:
        reasons.append(f"No product named {product_name} is set up, so no reference was used.")
    elif result["reference"] is None:
        reasons.append("No reference was used, so missing or extra copper may not have been detected.")
    if not reasons and not result["defects"] and result["verdict"] != "pass":
        reasons.append("The inspection could not clear the whole board.")
    return reasons


def _create_call(number: int, defect: dict[str, Any]) -> Call:
    return Call(
        number=number, class_name=defect["class"], box=defect["box"], score=defect["score"], severity=defect["severity"]
    )


def _get_sort_key(call: Call) -> tuple[int, float, int]:
    """Most severe first, then by descending score."""
    rank = _SEVERITIES.index(call.severity) if call.severity in _SEVERITIES else len(_SEVERITIES)
    return rank, -(call.score or 0), call.number

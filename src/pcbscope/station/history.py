"""The entries of an inspection's history: decisions on its calls, and amendments to the record itself."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from pcbscope.datasets.formats.parsing import normalize_class_name
from pcbscope.station.board_identity import BoardIdentity, Name

DecisionAction = Literal["confirm", "reclassify", "accept", "reject", "add", "sign_off", "undo"]
AmendmentAction = Literal["correct", "void", "restore", "add_to_reference"]
Id = Annotated[int, Field(ge=0, lt=2**31)]

_REQUIRED_FIELDS: dict[DecisionAction, set[str]] = {
    "confirm": {"call"},
    "reclassify": {"call", "class"},
    "accept": {"call"},
    "reject": {"call"},
    "add": {"class", "box"},
    "sign_off": set(),
    "undo": {"undoes"},
}


def _validate_box(box: tuple[float, ...]) -> tuple[float, ...]:
    x1, y1, x2, y2 = box
    if not (0 <= x1 < x2 and 0 <= y1 < y2):
        raise ValueError("a box is x1, y1, x2, y2, with 0 <= x1 < x2 and 0 <= y1 < y2")
    return box


Box = Annotated[tuple[float, float, float, float], AfterValidator(_validate_box)]


class StrictModel(BaseModel):
    # `class` is a Python keyword, so the attribute is `class_name` and the JSON key is its alias.
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, allow_inf_nan=False, extra="forbid")


class _DecisionFields(StrictModel):
    reviewer: Name
    action: DecisionAction
    call: Id | None = Field(None, description="The call's number")
    class_name: Annotated[Name, AfterValidator(normalize_class_name)] | None = Field(None, alias="class")
    box: Box | None = None
    undoes: Id | None = Field(None, description="The id of an earlier decision")
    request_id: Name | None = Field(None, description="Chosen by the sender. A repeated request is stored once")

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        values = {"call": self.call, "class": self.class_name, "box": self.box, "undoes": self.undoes}
        required = _REQUIRED_FIELDS[self.action]
        if {name for name, value in values.items() if value is not None} != required:
            raise ValueError(f"{self.action} takes these fields and no others: {['reviewer', *sorted(required)]}")
        return self


class NewDecision(_DecisionFields):
    revision: Id | None = Field(
        None,
        description="The inspection's revision that the sender saw. Required to change another reviewer's decision",
    )


class Decision(_DecisionFields):
    id: int
    time: datetime


class NewAmendment(StrictModel):
    reviewer: Name
    action: AmendmentAction
    reason: str | None = None
    before: BoardIdentity | None = None
    after: BoardIdentity | None = None
    reference_mismatch: bool | None = Field(
        None, description="After a change of product or side: whether the board now needs another reference"
    )
    replaced_by: int | None = Field(None, description="The new inspection, if the image was inspected again")


class Amendment(NewAmendment):
    id: int
    time: datetime


HistoryEntry = Decision | Amendment

"""An inspection as the store takes and returns it. The models' field names are JSON keys."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, computed_field

from pcbscope import Limits
from pcbscope.core.types import Stage
from pcbscope.inspection.result import Verdict
from pcbscope.station.board_identity import BoardIdentity, Label, OptionalSide, Side
from pcbscope.station.history import Id
from pcbscope.station.review import Disposition, Result, Review
from pcbscope.station.store.files import StoredFile
from pcbscope.station.store.products import Artwork

FinalResult = Literal["pass", "fail", "pending", "voided"]


class SettingsUsed(BaseModel):
    """A snapshot of the product's setup at the time of an inspection."""

    format_version: Literal[1] = 1  # of this, and of the result that is stored with it
    pcbscope: str
    product_revision: int | None = None
    model: str | StoredFile | None = None
    dpi: float | None = None
    stage: Stage | None = None
    boards: int | None = None
    limits: Limits = Limits()
    reference: Artwork | None = None
    sides: tuple[Side, ...] = ()  # the sides that have a reference, all of which a serial needs to pass


class Summary(BaseModel):
    id: int
    time: datetime
    product: str
    lot: str
    lot_id: int
    serial: str
    side: str
    image: str
    image_sha256: str
    page: int | None = Field(description="From 1, in a file of several pages")
    verdict: Verdict
    reason: str | None = Field(description="Why the image was not inspected")
    call_count: int
    disposition: Disposition
    waiting: bool
    voided: bool
    has_reference: bool = Field(description="Whether it was compared with its product's reference")
    first_scan: bool = Field(description="Whether it is the first usable image of its serial's side")
    superseded_by: int | None = Field(description="The rescan that replaced it")
    previous_failure: int | None = Field(description="The latest earlier image of its serial's side that failed")
    final: FinalResult = Field(description="The result of its serial, over all sides and rescans")

    @computed_field(description="Whether it is a rescan that passes a side which had failed")  # type: ignore[prop-decorator]
    @property
    def overturns_failure(self) -> bool:
        return self.previous_failure is not None and self.superseded_by is None and self.disposition == "pass"

    @property
    def identity(self) -> BoardIdentity:
        return BoardIdentity(product=self.product, lot=self.lot, serial=self.serial, side=self.side)

    @property
    def file(self) -> StoredFile:
        return StoredFile(name=self.image, sha256=self.image_sha256)


class Filter(BaseModel):
    """An empty product, lot, serial or side matches the boards that have none."""

    model_config = ConfigDict(extra="forbid")  # a misspelled filter would match everything

    product: Label | None = None
    lot: Label | None = None
    lot_id: Id | None = None
    serial: Label | None = None
    search: Label | None = Field(None, description="Part of a serial or file name, in any letter case")
    side: OptionalSide | None = None
    verdict: Verdict | None = None
    disposition: Disposition | None = None
    final: FinalResult | None = None
    waiting: bool | None = None
    superseded: bool | None = None
    failed_before: bool | None = None
    has_reference: bool | None = None
    voided: bool = False
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


@dataclass(frozen=True)
class NewScan:
    """One inspected file, before it is stored."""

    image: StoredFile
    settings: SettingsUsed
    pages: list[tuple[BoardIdentity, Result]]  # each becomes one inspection
    source_path: str | None = None  # of a watched file, relative to the watched directory
    source_key: str | None = None  # of a watched file: a hash of its path and content


@dataclass(frozen=True)
class Record:
    summary: Summary
    settings: SettingsUsed
    review: Review

    def to_dict(self) -> dict[str, Any]:
        review = self.review
        return {
            **review.result,
            **self.summary.model_dump(mode="json"),
            "settings": self.settings.model_dump(mode="json"),
            "doubts": review.sign_off_reasons,
            "calls": [call.model_dump(mode="json") for call in review.calls],
            "decisions": [decision.model_dump(mode="json") for decision in review.decisions],
            "history": [entry.model_dump(mode="json") for entry in review.history],
            "revision": review.revision,
            "signed_off": review.signed_off,
        }

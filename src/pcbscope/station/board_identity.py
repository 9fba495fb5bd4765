"""A board's product, lot, serial and side, and how they are read from a file's path."""

import re
import unicodedata
from pathlib import PurePath, PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

MAX_LABEL_LENGTH = 100
_MAX_FILE_NAME_LENGTH = 255
_PRODUCT_AND_LOT_DEPTH = 2  # directory levels
_SIDES = {"top": "top", "bottom": "bottom", "bot": "bottom"}
# A side may be followed by a scan number, and a file manager appends " (2)" to a name that is in use.
_STEM_WITH_SIDE = re.compile(
    r"(?P<serial>.*?)(?:^|[ ._-])(?P<side>top|bottom|bot)(?P<counter>(?:[ ._-]\d+)?(?: ?\(\d+\))?)",
    re.IGNORECASE | re.DOTALL,
)
# Cameras, scanners and scripts give every board one of these names, so they identify no board.
_GENERIC_STEM = re.compile(
    "blob|board|capture|file|frame|image|img|output|pcb|photo|picture|scan|snapshot|temp|test|tmp|unnamed|untitled|upload",
    re.IGNORECASE,
)


def normalize_text(text: str) -> str:
    # macOS stores an accented letter in a file name as two code points.
    text = unicodedata.normalize("NFC", text).strip()
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError("must be one line of text, without control characters")
    return text


def _normalize_side(value: object) -> object:
    return _SIDES.get(value.strip().lower(), value.strip()) if isinstance(value, str) else value


def require_non_empty(text: str) -> str:
    if not text:
        raise ValueError("must not be empty")
    return text


Label = Annotated[str, Field(max_length=MAX_LABEL_LENGTH), AfterValidator(normalize_text)]
Name = Annotated[Label, AfterValidator(require_non_empty)]
Side = Literal["top", "bottom"]
OptionalSide = Annotated[Literal["top", "bottom", ""], BeforeValidator(_normalize_side)]


class BoardIdentity(BaseModel):
    """A field that was not given is empty."""

    model_config = ConfigDict(frozen=True)

    product: Label = ""
    lot: Label = ""
    serial: Label = ""
    side: OptionalSide = ""

    @classmethod
    def from_path(cls, path: PurePath) -> Self:
        """Parse PRODUCT/LOT/SERIAL_SIDE.jpg, PRODUCT/LOT/SERIAL/SIDE.jpg or PRODUCT/LOT/SIDE/SERIAL.jpg."""
        directories = list(path.parent.parts)
        serial, side = _parse_stem(path.stem)
        if not side and directories and directories[-1].lower() in _SIDES:
            side = directories.pop()
        if not serial and len(directories) > _PRODUCT_AND_LOT_DEPTH:
            serial = directories.pop()
        product = directories[0] if directories else ""
        serial = "" if _GENERIC_STEM.fullmatch(serial) else serial
        return cls(product=product, lot="/".join(directories[1:]), serial=serial, side=side)

    def fill_from_file_name(self, file_name: str) -> BoardIdentity:
        """Return a copy whose empty serial and side are taken from `file_name`, ignoring its directories."""
        serial, side = _parse_stem(PureWindowsPath(file_name).stem)
        if _GENERIC_STEM.fullmatch(serial) or len(serial) > MAX_LABEL_LENGTH:
            serial = ""
        return BoardIdentity(product=self.product, lot=self.lot, serial=self.serial or serial, side=self.side or side)


def _parse_stem(stem: str) -> tuple[str, str]:
    """Split a file name without its suffix into serial and side. Either may be empty."""
    if not (match := _STEM_WITH_SIDE.fullmatch(stem)):
        return stem, ""
    serial = match["serial"]
    # In "0042_top (2)" the counter numbers rescans. In "board_top (2)" it is all that tells two boards apart.
    if serial and not re.search(r"\d", serial):
        serial += match["counter"]
    return serial, match["side"]


def sanitize_file_name(name: str | None) -> str:
    """Make a file's `name` safe to store and display. The result is never used as a path."""
    truncated = (name or "unnamed")[-_MAX_FILE_NAME_LENGTH:]
    return "".join(character if character.isprintable() else "\ufffd" for character in truncated)

"""Parses the class names, lines and numbers of label files."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pcbscope.core.detections import APPEARANCE_CLASSES, CLASSES
from pcbscope.core.errors import PcbscopeError

# Keyed by letters alone. DeepPCB calls spurious copper "copper", and papers call it "spur copper".
_CLASS_ALIASES = {name.replace("_", ""): name for name in (*CLASSES, *APPEARANCE_CLASSES)} | {
    "opencircuit": "open",
    "shortcircuit": "short",
    "spurcopper": "spurious_copper",
    "falsecopper": "spurious_copper",
    "copper": "spurious_copper",
    "conductorscratch": "scratch",
    "foreignobject": "foreign_material",
    "conductorforeignobject": "foreign_material",
    "basematerialforeignobject": "foreign_material",
}
_DSPCBSD_ABBREVIATIONS = {
    "sh": "short",
    "sp": "spur",
    "sc": "spurious_copper",
    "op": "open",
    "mb": "mouse_bite",
    "hb": "hole_breakout",
    "cs": "scratch",
    "cfo": "foreign_material",
    "bmfo": "foreign_material",
}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([., \u00a0\u202f'])\d{3}((?!\1)[.,]\d+)?")
_DECIMAL_NUMBER = re.compile(r"[-+\d., ]*([.,])\d+")


def normalize_class_name(label: str) -> str:
    """Return `label` in lower case with underscores, or pcbscope's name for it if it is a known alias."""
    name = re.sub(r"[\s\x00-\x1f_-]+", "_", unicodedata.normalize("NFC", label).strip().lower())
    return _CLASS_ALIASES.get(name.replace("_", ""), name)


def find_class_abbreviations(class_names: Collection[str]) -> dict[str, str]:
    """Map DsPCBSD+'s abbreviations among the normalized `class_names` to classes, if the list is evidently its own."""
    abbreviations = {name: class_name for name, class_name in _DSPCBSD_ABBREVIATIONS.items() if name in class_names}
    is_ambiguous = "sc" in abbreviations and "sh" not in abbreviations  # other data sets write SC for a short circuit
    is_majority = len(abbreviations) > max(len(class_names) / 2, 1)
    return abbreviations if is_majority and not is_ambiguous else {}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PcbscopeError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise PcbscopeError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Return the stripped lines of `path` that are not blank, with their numbers from 1."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # from bytes, it accepts UTF-16 and a byte-order mark
    except OSError as error:
        raise PcbscopeError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise PcbscopeError(f"{path}: cannot be read as JSON: {error}") from error


def format_validation_error(error: ValidationError) -> str:
    """Return the location and the cause of the first failure in `error`."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


class NumberParser:
    """Parses one file's numbers. The decimal marks in its other `cells` decide whether 1,234 is over a thousand."""

    def __init__(self, cells: Iterable[str] = ()):
        unambiguous = (cell.strip() for cell in cells if not _AMBIGUOUS_NUMBER.fullmatch(cell.strip()))
        self._decimal_marks = {match[1] for cell in unambiguous if (match := _DECIMAL_NUMBER.fullmatch(cell))}

    def parse_number(self, cell: str) -> float:
        text = cell.strip().replace("\u2212", "-")
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
            if ambiguous[1] == "," and len(self._decimal_marks) != 1:
                raise PcbscopeError(f"{text} may be a decimal or have a thousands mark; write it without the comma")
            if self._decimal_marks and ambiguous[1] not in self._decimal_marks:
                text = text.replace(ambiguous[1], "")
        elif grouped := _GROUPED_NUMBER.fullmatch(text):
            text = text.replace(grouped[1], "")
        if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
            raise PcbscopeError(f"{cell!r} is not a number")
        return number

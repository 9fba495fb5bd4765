"""Determines the number format of an Excellon file, which the file itself often leaves open."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Literal, NamedTuple, Self

import numpy as np

from pcbscope.cam.excellon import NumberFormat, Unit, iterate_holes
from pcbscope.cam.files import CamFile
from pcbscope.cam.pads import PadIndex
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array

SAMPLE_HOLE_COUNT = 200
MIN_PAD_FRACTION = 0.4  # of the holes, for the pads to decide the format
MIN_PAD_COUNT_TO_OVERRULE = 4  # for the pads to overrule a format that the file states
PAD_COUNT_RATIO = 3  # by which the chosen format must beat every other
MAX_DIAMETER_INCH = 0.3  # a file without a unit has at least one smaller tool if it is in inches
MIN_DIAMETER_MM = 0.15  # and at least one larger tool if it is in mm

_UNITS: tuple[Unit, ...] = ("inch", "mm")
_COMMON_DIGIT_COUNTS = {"inch": {"LZ": (2, 3, 4), "TZ": (3, 4, 5, 6)}, "mm": {"LZ": (3, 4), "TZ": (2, 3, 4, 5)}}
_STANDARD_DIGIT_COUNTS = {"inch": {"LZ": 2, "TZ": 4}, "mm": {"LZ": 3, "TZ": 3}}
_FORMAT_HELP = "the unit, the integer and decimal digits, and the zeros that are kept, such as inch,2.4,TZ or mm,3.3,LZ"


class StatedFormat(NamedTuple):
    """What a file, a companion file or the user states. Any field may be unknown."""

    unit: Unit | None = None
    digit_counts: tuple[int, int] | None = None  # integer and decimal
    zeros: Literal["LZ", "TZ"] | None = None

    @classmethod
    def from_option(cls, text: str) -> Self:
        """Parse `--drill-format`, whose parts may come in any order."""
        parts = re.findall(r"\d[.:]\d|[a-z]+|\d+", text.lower())
        units: dict[str, Unit] = {"inch": "inch", "in": "inch", "mm": "mm", "metric": "mm"}
        zeros: dict[str, Literal["LZ", "TZ"]] = {"lz": "LZ", "tz": "TZ"}
        stated = cls(
            next((units[part] for part in parts if part in units), None),
            next(((int(part[0]), int(part[2])) for part in parts if part[1:2] in (".", ":")), None),
            next((zeros[part] for part in parts if part in zeros), None),
        )
        if not parts or len(parts) != sum(value is not None for value in stated):
            raise PcbscopeError(f"the drill format {text!r} is not valid; give {_FORMAT_HELP}")
        return stated

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read the header of a drill file, or a parameter file of Allegro, Eagle or Zuken."""

        def find_match(pattern: str) -> re.Match[str] | None:
            return re.search(pattern, text, re.IGNORECASE | re.MULTILINE)

        unit: Unit | None = None
        if match := find_match(r"^(?:G\d\d)?(INCH|METRIC|M7[12])\b") or find_match(
            r"(?:UNITS?[ \t:]{1,40}|^;.{0,40}FORMAT.{0,40}/ {0,9})(INCH|ENGLISH|METRIC|MM)"
        ):
            unit = "mm" if match[1].upper() in ("METRIC", "M71", "MM") else "inch"
        digit_counts = None
        if match := find_match(r"^(?:INCH|METRIC)(?:,[LT]Z)?,(0+)\.(0+)"):
            digit_counts = (len(match[1]), len(match[2]))
        elif match := find_match(r"FORMAT[ \t=:{]{1,40}(\d)[:.V](\d)\b") or find_match(
            r"INTEGER-PLACES\s{1,40}(\d)\s{1,40}DECIMAL-PLACES\s{1,40}(\d)"
        ):
            digit_counts = (int(match[1]), int(match[2]))
        if find_match(r"^(INCH|METRIC),LZ|SUPPRESS.TRAIL(ING ZEROS|-ZEROES\s{1,40}YES)"):
            return cls(unit, digit_counts, "LZ")
        if find_match(r"^(INCH|METRIC),TZ|SUPPRESS.LEAD(ING ZEROS|-ZEROES\s{1,40}YES)"):
            return cls(unit, digit_counts, "TZ")
        return cls(unit, digit_counts)

    def fill_from(self, other: StatedFormat) -> StatedFormat:
        return StatedFormat(self.unit or other.unit, self.digit_counts or other.digit_counts, self.zeros or other.zeros)

    def is_consistent_with(self, number_format: NumberFormat) -> bool:
        unit, digit_count, zeros = number_format
        has_same_digits = self.digit_counts is None or self.digit_counts[zeros == "TZ"] == digit_count
        return has_same_digits and self.unit in (None, unit) and self.zeros in (None, zeros)


class FormatCandidates:
    """The number formats that an Excellon `file` may have, each with the positions that it gives to a sample of holes.

    `companions` are the parameter files that describe `file`; `option` is the user's format, which overrules both.
    """

    def __init__(self, file: CamFile, companions: Sequence[CamFile], option: StatedFormat | None):
        self._file = file
        stated = StatedFormat.from_text(file.header)
        option = option or StatedFormat()
        if stated.unit and option.unit not in (None, stated.unit):
            option = StatedFormat()  # it is meant for another file of the set
        for companion in companions:
            stated = stated.fill_from(StatedFormat.from_text(companion.header))
        numbers = re.findall(r"[XY][-+]?([\d.]+)", re.sub(r";.*", "", file.header))
        self._numbers = [number for number in numbers if number.isdecimal() and number.strip("0")]
        if 2 * sum("." in number for number in numbers) > len(numbers):  # then the others are whole numbers
            stated = StatedFormat(stated.unit, (0, 0), "TZ")
        self._stated = option.fill_from(stated if stated.digit_counts == (0, 0) else self._correct_zeros(stated))

        units = [self._stated.unit] if self._stated.unit else self._list_plausible_units()
        if self._numbers:
            formats = [NumberFormat(unit, count, "TZ") for unit in units for count in range(8)]
            formats += [NumberFormat(unit, count, "LZ") for unit in units for count in range(1, 7)]
            formats = [number_format for number_format in formats if option.is_consistent_with(number_format)]
        else:
            formats = [NumberFormat(unit, _STANDARD_DIGIT_COUNTS[unit]["TZ"], "TZ") for unit in units]
            self._stated = StatedFormat(self._stated.unit)
        if not formats:
            raise PcbscopeError(f"{file.name}: the digits of --drill-format are out of range")
        self._positions = {number_format: self._sample_positions(number_format) for number_format in formats}
        self._stated_formats = [candidate for candidate in formats if self._stated.is_consistent_with(candidate)]

    def select_by_statement(self, pads: PadIndex) -> NumberFormat | None:
        """Return the format that is stated in full, unless `pads` clearly contradict it."""
        if not self._has_single_reading(self._stated_formats):
            return None
        stated = self._stated_formats[0]
        best = self.select_by_pads(pads)
        if best and pads.count_matches(self._positions[best]) >= MIN_PAD_COUNT_TO_OVERRULE:
            return stated if self._has_single_reading([stated, best]) else best
        return stated

    def select_by_pads(self, pads: PadIndex) -> NumberFormat | None:
        """Return the only format that puts the holes on `pads`."""
        counts = {candidate: pads.count_matches(positions) for candidate, positions in self._positions.items()}
        best = max(counts, key=lambda candidate: (counts[candidate], candidate in self._stated_formats))
        if not counts[best] or counts[best] < MIN_PAD_FRACTION * len(self._positions[best]):
            return None
        # Formats that differ only for numbers with omitted zeros share most holes; the higher count decides there.
        rivals = [
            candidate
            for candidate, count in counts.items()
            if count == counts[best] or (count * PAD_COUNT_RATIO > counts[best] and candidate.zeros == best.zeros)
        ]
        return best if self._has_single_reading(rivals) else None

    def select_by_extent(
        self, is_on_board: Callable[[Array], Array], sibling_formats: Sequence[NumberFormat]
    ) -> NumberFormat:
        """Return a format that puts the holes on the board: that of another drill file, the only one or the standard.

        `is_on_board` maps positions (count, 2) to booleans (count,). Raises if the choice would be a guess.
        """
        fitting = [candidate for candidate in self._stated_formats if is_on_board(self._positions[candidate]).all()]
        if self._has_single_reading(shared := [candidate for candidate in fitting if candidate in sibling_formats]):
            return shared[0]
        common = [
            candidate
            for candidate in fitting
            if candidate.digit_count in _COMMON_DIGIT_COUNTS[candidate.unit][candidate.zeros]
            and self._has_plausible_width(candidate)
        ]
        if self._has_single_reading(common):
            return common[0]
        # Every smaller scale fits too, by crowding the holes into the corner at the origin.
        largest = max(common, key=lambda candidate: np.abs(self._positions[candidate]).sum(), default=None)
        for candidate in common:
            is_standard = candidate.digit_count == _STANDARD_DIGIT_COUNTS[candidate.unit][candidate.zeros]
            if largest and is_standard and self._has_single_reading([candidate, largest]):
                return candidate
        cause = "several fit the board" if common else "none puts its holes on the board"
        raise PcbscopeError(
            f"{self._file.name} does not state its number format in full, and {cause}; "
            f"give --drill-format with {_FORMAT_HELP}"
        )

    def _correct_zeros(self, stated: StatedFormat) -> StatedFormat:
        """Infer the zeros from the numbers where they show them, since tools confuse LZ with TZ."""
        has_leading_zeros = any(number.startswith("0") for number in self._numbers)
        has_trailing_zeros = any(number.endswith("0") for number in self._numbers)
        if len(set(map(len, self._numbers))) <= 1 or has_leading_zeros == has_trailing_zeros:
            return stated
        return stated._replace(zeros="LZ" if has_leading_zeros else stated.zeros or "TZ")

    def _has_plausible_width(self, candidate: NumberFormat) -> bool:
        """Numbers that keep their leading zeros under TZ have their full width, which fixes the integer digits."""
        if candidate.zeros == "LZ" or not any(number.startswith("0") for number in self._numbers):
            return True
        return max(map(len, self._numbers)) - candidate.digit_count in _COMMON_DIGIT_COUNTS[candidate.unit]["LZ"]

    def _list_plausible_units(self) -> list[Unit]:
        diameters = [float(value) for value in re.findall(r"^T\d[^C\n]{0,40}C(\d*\.?\d+)", self._file.header, re.M)]
        if diameters and min(diameters) > MAX_DIAMETER_INCH:
            return ["mm"]
        return ["inch"] if diameters and max(diameters) < MIN_DIAMETER_MM else list(_UNITS)

    def _sample_positions(self, number_format: NumberFormat) -> Array:
        all_holes = iterate_holes(self._file, number_format, is_plated=True, max_repeat_count=SAMPLE_HOLE_COUNT)
        holes = islice(all_holes, SAMPLE_HOLE_COUNT)
        return np.array([((hole.x + hole.end_x) / 2, (hole.y + hole.end_y) / 2) for hole in holes]).reshape(-1, 2)

    def _has_single_reading(self, formats: Sequence[NumberFormat]) -> bool:
        """Return whether there is at least one of `formats`, and all give the same positions."""
        samples = [self._positions[number_format] for number_format in formats]
        return bool(samples) and all(
            sample.shape == samples[0].shape and np.allclose(sample, samples[0]) for sample in samples
        )

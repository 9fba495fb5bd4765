"""Interprets an Excellon drill or rout program, given the format of its numbers."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from pcbscope.cam.drawing import MAX_POINT_COUNT, Point, check_point_count, compute_sweep, flatten_arc
from pcbscope.cam.files import CamFile
from pcbscope.cam.plotter import MAX_COORDINATE_MM
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import MM_PER_INCH, Hole

ROUT_TOLERANCE_MM = 0.005  # between a routed arc and the slots that replace it

Unit = Literal["inch", "mm"]
MM_PER_UNIT = {"inch": MM_PER_INCH, "mm": 1.0}

_WORDS = re.compile(r"(?:[A-Z][-+]?[\d.]++)++")
_WORD = re.compile(r"([A-Z])([^A-Z]+)")
_MACHINE_SETTING = re.compile(r"[A-Z]{2}|[A-Z],|M47|/$")  # such as ATC,ON or R,H; they do not move a hole
_ALLEGRO_TOOL = re.compile(r";\s*(?:T(\d+)\s+)?HOLESIZE\s+(\d+)\.\s*=\s*([\d.]+).{0,80}?(NON_)?PLATED\s+(MILS|MM|INCH)")
_MM_PER_ALLEGRO_UNIT = {"MILS": MM_PER_INCH / 1000, "INCH": MM_PER_INCH, "MM": 1}


class NumberFormat(NamedTuple):
    """How to read a coordinate that has no decimal point."""

    unit: Unit
    digit_count: int  # decimal digits with "TZ", integer digits with "LZ"
    zeros: Literal["LZ", "TZ"]  # whether the leading or the trailing zeros are kept


class _Tool(NamedTuple):
    diameter: float  # mm; NaN if the file does not give it
    is_plated: bool


def iterate_holes(
    file: CamFile, number_format: NumberFormat, is_plated: bool, max_repeat_count: int = MAX_POINT_COUNT
) -> Iterator[Hole]:
    """Yield the holes and slots of `file` in mm. A slot whose tool is not defined has a diameter of NaN.

    `is_plated` applies to tools whose comments do not state their plating. A lower `max_repeat_count` shortens
    each repeat command, for callers that read only the first holes.
    """
    with add_error_context(file.name):
        if not re.search(r"M(30|0[02])\b[^XY]*$", re.sub(r";.*", "", file.text[-4096:])):
            raise PcbscopeError("it is truncated: it does not end with M30")
        check_point_count(file.text.count("\n"))
    machine = _Machine(number_format, is_plated, max_repeat_count, has_plunges="M15" in file.text)
    for line_number, match in enumerate(re.finditer(r"^.*", file.text, re.MULTILINE), 1):
        line = match[0]
        try:
            machine.execute_line(line.strip(" \t\x1a\ufffd").upper())
        except (PcbscopeError, ValueError, OverflowError) as error:
            raise PcbscopeError(f"{file.name}, line {line_number}, {line[:40]!r}: {error}") from error
        yield from machine.new_holes
        machine.new_holes.clear()


class _Machine:
    """The state of a drilling machine."""

    def __init__(self, number_format: NumberFormat, is_plated: bool, max_repeat_count: int, has_plunges: bool):
        self.new_holes: list[Hole] = []
        self._format = number_format
        self._mm_per_unit = MM_PER_UNIT[number_format.unit]
        self._is_plated = is_plated
        self._max_repeat_count = max_repeat_count
        self._has_plunges = has_plunges  # without M15, every interpolated move cuts
        self._is_in_header = False
        self._tools: dict[int, _Tool] = {}
        self._tool_number: int | None = None
        self._is_tool_implicit = False  # Allegro may change tools by M00 alone
        self._position: Point = (0, 0)
        self._origin: Point = (0, 0)
        self._is_incremental = False
        self._mode: Literal["drill", "move", "line", "clockwise", "counterclockwise"] = "drill"
        self._is_tool_down = False
        self._has_cut = False
        self._compensation = 0  # tool radii to the left of the path
        self._pattern: list[Hole] = []
        self._is_recording = False
        self._pattern_offset: Point = (0, 0)
        self._hole_count = 0

    def execute_line(self, line: str) -> None:
        command = "".join(re.split(r"[;(]", line, maxsplit=1)[0].split())
        if not command:
            self._read_comment(line)
        elif command == "%":
            self._is_in_header = False
        elif command.startswith(("INCH", "METRIC")):
            self._set_unit("inch" if command.startswith("INCH") else "mm")
        elif command.startswith("ICI"):
            self._is_incremental = "OFF" not in command
        elif _WORDS.fullmatch(command):
            self._execute_command(command)
        elif not _MACHINE_SETTING.match(command) and (not self._is_in_header or re.match(r"[TXY][-+\d]", command)):
            raise PcbscopeError("the command is malformed or not supported")

    def _read_comment(self, comment: str) -> None:
        if tool := _ALLEGRO_TOOL.match(comment):
            diameter = float(tool[3]) * _MM_PER_ALLEGRO_UNIT[tool[5]]
            self._tools[int(tool[1] or tool[2])] = _Tool(diameter, is_plated=not tool[4])
            self._tool_number = min(self._tools)
            self._is_tool_implicit = True
        elif plating := re.search(r"(?:TYPE=|TA\.APERFUNCTION,|CONTENTS:.{0,40}?/ )(NON[-_]?)?PLATED", comment):
            self._is_plated = not plating[1]

    def _set_unit(self, unit: Unit) -> None:
        self._mm_per_unit = MM_PER_UNIT[unit]

    def _execute_command(self, command: str) -> None:
        if len(parts := re.split(r"(G8[457])", command, maxsplit=1)) > 1:
            self._execute_canned_cycle(*parts)
            return
        words = _WORD.findall(command)
        values = dict(words)
        codes = [f"{letter}{int(value):02}" for letter, value in words if letter in "GM"]
        has_coordinates = "X" in values or "Y" in values
        if "T" in values:
            self._select_tool(values)
        if "G93" in codes:
            self._origin = self._parse_offset(values)
        elif codes == ["M02"] and has_coordinates:
            self._repeat_pattern(int(values.get("R", 1)), self._parse_offset(values))
        elif "R" in values and has_coordinates and not codes:
            self._repeat_hole(int(values["R"]), self._parse_offset(values))
        elif codes in (["G32"], ["G33"]) and "A" in values:  # routs out a circle of radius A
            self._position = self._parse_position(values)
            self._add_hole(self._position, self._position, 2 * self._parse_number(values["A"]))
        elif unsupported := values.keys() & set("PRV"):
            raise PcbscopeError(f"the word {min(unsupported)} is not supported here")
        else:
            for code in codes:
                self._set_mode(code)
            if has_coordinates or ("I" in values or "J" in values):
                self._move_tool(values, is_modal=not codes)

    def _select_tool(self, values: dict[str, str]) -> None:
        number = int(values["T"])
        if "C" in values:
            if re.fullmatch(r"0\d+|\d{3,}", values["C"]):
                raise PcbscopeError("the tool diameter has no decimal point")
            is_plated = self._tools[number].is_plated if number in self._tools else self._is_plated
            self._tools[number] = _Tool(abs(float(values["C"])) * self._mm_per_unit, is_plated)
        elif number not in self._tools and re.fullmatch(r"\d{4}", values["T"]):
            number //= 100  # the last two digits are a compensation index
        if not (self._is_in_header and "C" in values):
            self._tool_number = number
            self._is_tool_implicit = False
            self._is_tool_down = False
            self._mode = "drill"

    def _set_mode(self, code: str) -> None:
        match code:
            case "G00":
                self._mode = "move"
            case "G01":
                self._mode = "line"
            case "G02" | "G03":
                self._mode = "clockwise" if code == "G02" else "counterclockwise"
            case "G05" | "G81":
                self._mode = "drill"
            case "G40" | "G41" | "G42":
                self._compensation = {"G40": 0, "G41": 1, "G42": -1}[code]
            case "G90" | "G91":
                self._is_incremental = code == "G91"
            case "M14" | "M15":
                self._is_tool_down = True
                self._has_cut = False
            case "M16" | "M17":
                if self._is_tool_down and not self._has_cut:
                    self._add_hole(self._position, self._position)
                self._is_tool_down = False
            case "M48" | "M95":
                self._is_in_header = code == "M48"
            case "M71" | "M72":
                self._set_unit("mm" if code == "M71" else "inch")
            case "M25":
                self._pattern = []
                self._pattern_offset = (0, 0)
                self._is_recording = True
            case "M01" | "M24":
                self._is_recording = False
            case "M00" if self._is_tool_implicit:
                self._tool_number = (self._tool_number or 0) + 1
            case "M00" | "M02" | "M06" | "M08" | "M09" | "M30":  # stops
                pass
            case _:
                raise PcbscopeError(f"the code {code} is not supported")

    def _parse_number(self, digits: str) -> float:
        if "." in digits:
            decimal_count = 0
        elif self._format.zeros == "TZ":
            decimal_count = self._format.digit_count
        else:
            decimal_count = len(digits.lstrip("+-")) - self._format.digit_count
        return float(digits) / 10.0**decimal_count * self._mm_per_unit

    def _parse_offset(self, values: dict[str, str], letters: str = "XY") -> Point:
        return self._parse_number(values.get(letters[0], "0")), self._parse_number(values.get(letters[1], "0"))

    def _parse_position(self, values: dict[str, str]) -> Point:
        x, y = self._parse_offset(values)
        base_x, base_y = self._position if self._is_incremental else self._origin
        return base_x + x if "X" in values else self._position[0], base_y + y if "Y" in values else self._position[1]

    def _move_tool(self, values: dict[str, str], is_modal: bool) -> None:
        start = self._position
        end = self._position = self._parse_position(values)
        is_cutting = self._is_tool_down or not self._has_plunges
        if self._mode == "move":
            return
        if self._mode == "drill" or (is_modal and not is_cutting):  # some tools omit G05 after a slot
            self._add_hole(end, end)
        elif is_cutting:
            vertices = [end] if self._mode == "line" else self._interpolate_arc(start, end, values)
            for segment in pairwise([start, *vertices]):
                self._add_hole(*segment)
            self._has_cut = True

    def _interpolate_arc(self, start: Point, end: Point, values: dict[str, str]) -> list[Point]:
        is_clockwise = self._mode == "clockwise"
        if "A" in values and (chord := math.dist(start, end)):
            # The arc spans at most half a turn, so a counterclockwise one has its center to the left of the chord.
            distance = math.sqrt(max(self._parse_number(values["A"]) ** 2 - chord**2 / 4, 0))
            factor = (-distance if is_clockwise else distance) / chord
            delta_x, delta_y = end[0] - start[0], end[1] - start[1]
            offset = (delta_x / 2 - delta_y * factor, delta_y / 2 + delta_x * factor)
        elif "I" in values or "J" in values:
            offset = self._parse_offset(values, "IJ")
        else:
            raise PcbscopeError("the arc has neither a radius nor a center")
        center = (start[0] + offset[0], start[1] + offset[1])
        return flatten_arc(start, end, center, compute_sweep(start, end, center, is_clockwise), ROUT_TOLERANCE_MM)

    def _execute_canned_cycle(self, prefix: str, code: str, suffix: str) -> None:
        start = self._position = self._parse_position(dict(_WORD.findall(prefix)))
        values = dict(_WORD.findall(suffix))
        if code == "G84":  # a circle of diameter X
            self._add_hole(start, start, self._parse_offset(values)[0])
        else:  # a slot
            self._position = self._parse_position(values)
            self._add_hole(start, self._position)

    def _repeat_hole(self, count: int, step: Point) -> None:
        check_point_count(self._hole_count + count)
        for _ in range(min(count, self._max_repeat_count)):
            self._position = (self._position[0] + step[0], self._position[1] + step[1])
            self._add_hole(self._position, self._position)

    def _repeat_pattern(self, count: int, step: Point) -> None:
        if not self._pattern:
            raise PcbscopeError("there is no pattern (M25) to repeat")
        self._hole_count += max(count, 0) * len(self._pattern)
        check_point_count(self._hole_count)
        for _ in range(min(count, self._max_repeat_count)):
            x, y = self._pattern_offset = (self._pattern_offset[0] + step[0], self._pattern_offset[1] + step[1])
            self.new_holes += [
                hole._replace(x=hole.x + x, y=hole.y + y, end_x=hole.end_x + x, end_y=hole.end_y + y)
                for hole in self._pattern
            ]

    def _add_hole(self, start: Point, end: Point, diameter: float | None = None) -> None:
        if self._tool_number is None:
            raise PcbscopeError("no tool is selected")
        if self._tool_number not in self._tools and start == end and diameter is None:
            raise PcbscopeError(
                f"the tool T{self._tool_number} has no diameter; export the drills with their tool table"
            )
        tool = self._tools.get(self._tool_number, _Tool(math.nan, self._is_plated))
        diameter = tool.diameter if diameter is None else diameter
        if diameter > MAX_COORDINATE_MM or not math.isfinite(sum(end)):
            raise PcbscopeError(f"a number exceeds the limit of {MAX_COORDINATE_MM:,.0f} mm")
        if self._compensation and start != end and diameter > 0:
            factor = self._compensation * diameter / 2 / math.dist(start, end)
            x, y = (start[1] - end[1]) * factor, (end[0] - start[0]) * factor
            start = (start[0] + x, start[1] + y)
            end = (end[0] + x, end[1] + y)
        self._hole_count += 1
        check_point_count(self._hole_count)
        if diameter != 0:
            self.new_holes.append(Hole(*start, diameter, *end, tool.is_plated))
            if self._is_recording:
                self._pattern.append(self.new_holes[-1])

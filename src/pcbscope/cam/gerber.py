"""Interprets a Gerber file, including the deprecated commands that CAD tools wrote. Any other command is refused."""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise, product

from shapely.errors import ShapelyError

from pcbscope.cam.apertures import create_macro_aperture, create_standard_aperture
from pcbscope.cam.drawing import (
    Drawing,
    Point,
    Shape,
    ShapeKind,
    check_point_count,
    compute_sweep,
    extract_edges,
    flatten_arc,
)
from pcbscope.cam.files import CamFile
from pcbscope.cam.plotter import IDENTITY, Plotter, create_matrix
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import MM_PER_INCH, Array

MIN_CONVEX_AREA_FRACTION = 0.99  # of its convex hull, for a macro aperture that strokes
MAX_RADIUS_MISMATCH_MM = 0.5  # between the start and the end of an arc
QUADRANT_TOLERANCE_RADIANS = 0.5  # rounding lengthens a small single-quadrant arc

_DRAW, _MOVE, _FLASH = 1, 2, 3  # D codes
_LINEAR, _CLOCKWISE = 1, 2  # G codes

# Every alternative matches without backtracking, so that malformed input takes linear time.
_TOKEN = re.compile(
    r"""[\s\x1a\ufffd\ufeff]*+(?:
      (?:N\d++)?G(?:04|4(?!\d))(?P<comment>[^*%]*+(?:%[^*]*+\*(?:%$)?)?)  # Eagle writes percent signs in comments
    | %(?P<extended>T[FAOD][^*\n]{0,999}+\*(?=%)|[^%]*+)%?
    | (?P<words>[^*%]*+))\*?""",
    re.VERBOSE | re.MULTILINE,
)
_WORDS = re.compile(r"(?:[GDMNXYIJ][-+]?[\d.]++)*+")
_WORD = re.compile(r"([A-Z])([^A-Z]+)")
_FORMAT = re.compile(r"([LTD]?)([AI]?)[NG\d]*X(\d)(\d)Y(\d)(\d)[ZDM\d]*")
_IGNORED_COMMANDS = {"AS", "IC", "IJ", "IN", "LN", "PF", "TA", "TF", "TJ"}  # no effect on the image
_UNNAMED_NET = "N/C"
_TRUNCATION_MESSAGE = "it is truncated: it does not end with M02"


@dataclass
class _Aperture:
    """Evaluated at first use, because tools write malformed apertures that they never use."""

    template: str
    parameters: str
    mm_per_unit: float | None  # None if the unit is set later
    macro: list[str] | None = None
    block: Array | None = None
    shape_indices: dict[ShapeKind, int] = field(default_factory=dict)


def parse_gerber(file: CamFile) -> Drawing:
    """Return the objects of `file` in mm. An error names the file, and the line if one is at fault."""
    interpreter = _Interpreter()
    with add_error_context(file.name):
        check_point_count(max(file.text.count("X"), file.text.count("Y"), file.text.count("*") // 4))
        if not re.search(r"(?<![^*%\s\d])M(0?[02]|30)\s*(\*|$)", file.text[-4096:]):
            raise PcbscopeError(_TRUNCATION_MESSAGE)
    for token in _TOKEN.finditer(file.text):
        try:
            if words := token["words"]:
                interpreter.execute_words(words)
            elif token["extended"]:
                interpreter.execute_extended(token["extended"].replace("\n", ""))
            elif token["comment"]:
                interpreter.read_comment(token["comment"])
        except (PcbscopeError, ShapelyError, ValueError, OverflowError) as error:
            command = token[0].lstrip()
            line_number = file.text.count("\n", 0, token.end() - len(command)) + 1
            raise PcbscopeError(f"{file.name}, line {line_number}, {command[:40]!r}: {error}") from error
        if interpreter.has_ended and not re.search(r"D0?[13]\s*\*", file.text[token.end() :]):
            break
        if interpreter.has_ended:
            raise PcbscopeError(f"{file.name}: it draws after its end command M02; it may be two files in one")
    with add_error_context(file.name):
        return interpreter.finish_drawing()


class _Interpreter:
    """The graphics state."""

    def __init__(self) -> None:
        self.has_ended = False
        self._plotter = Plotter()
        self._is_stopped = False  # by the latest command
        self._stated_mm_per_unit: float | None = None
        self._digit_counts: list[tuple[int, int]] = []  # integer and decimal, for x and for y
        self._omits_trailing_zeros = False
        self._is_incremental = False
        self._position: Point = (0, 0)
        self._operation = _MOVE
        self._interpolation = _LINEAR
        self._is_single_quadrant: bool | None = None
        self._contour: list[Point] | None = None
        self._macros: dict[str, list[str]] = {}
        self._apertures: dict[int, _Aperture] = {}
        self._aperture: _Aperture | None = None
        self._aperture_parameters = {"LM": "N", "LR": "0", "LS": "1"}
        self._aperture_matrix = IDENTITY
        self._image_parameters = {"MI": (0.0, 0.0), "SF": (1.0, 1.0), "OF": (0.0, 0.0)}
        self._image_rotation = 0.0
        self._is_negative = False
        self._open_blocks: list[int] = []  # the D codes that are being defined
        self._repeat: tuple[tuple[int, int], Point] | None = None

    @property
    def _mm_per_unit(self) -> float:
        return self._stated_mm_per_unit or MM_PER_INCH  # the default of RS-274X

    def finish_drawing(self) -> Drawing:
        if not self._is_stopped:
            raise PcbscopeError(_TRUNCATION_MESSAGE)
        if self._contour is not None or self._open_blocks:
            raise PcbscopeError("it ends inside a region or a block aperture")
        self._set_repeat("")
        mirror, scale, offset = self._image_parameters.values()
        return self._plotter.create_drawing(
            scale=(-scale[0] if mirror[0] else scale[0], -scale[1] if mirror[1] else scale[1]),
            offset=(offset[0] * self._mm_per_unit, offset[1] * self._mm_per_unit),
            degrees=self._image_rotation,
            is_negative=self._is_negative,
        )

    def read_comment(self, comment: str) -> None:
        """Apply an X2 attribute that is written as a comment."""
        if attribute := re.match(r"\s*#@!\s*%?(T[OD][^*]*)", comment):
            self._set_attribute(attribute[1])

    def execute_extended(self, block: str) -> None:
        """Execute the commands between two percent signs."""
        commands = [command.strip() for command in block.split("*")]
        for index, command in enumerate(commands):
            if command.startswith("AM"):
                self._macros[command[2:].strip()] = commands[index + 1 :]
                return
            if command.startswith(("TO", "TD")):
                self._set_attribute(command)
            elif command and command[:2] not in _IGNORED_COMMANDS and not command.startswith("G04"):
                self._execute_command(command[:2], command[2:].strip())

    def _execute_command(self, code: str, value: str) -> None:
        match code, value:
            case "FS", _ if fields := _FORMAT.fullmatch(value.replace(" ", "")):
                self._omits_trailing_zeros = fields[1] == "T"
                self._is_incremental = fields[2] == "I"
                self._digit_counts = [(int(fields[3]), int(fields[4])), (int(fields[5]), int(fields[6]))]
            case "MO", "MM" | "IN":
                self._stated_mm_per_unit = 1 if value == "MM" else MM_PER_INCH
            case "AD", _ if fields := re.fullmatch(r"D(\d++)([^,]+),?(.*)", value):
                template = fields[2].strip()
                aperture = _Aperture(template, fields[3], self._stated_mm_per_unit, self._macros.get(template))
                self._apertures[int(fields[1])] = aperture
            case "AB", "" if self._open_blocks:
                self._apertures[self._open_blocks.pop()] = _Aperture("block", "", 1, block=self._plotter.close_block())
            case "AB", _ if value.startswith("D"):
                self._open_blocks.append(int(value[1:]))
                self._plotter.open_block()
            case "SR", _ if not self._open_blocks:
                self._set_repeat(value)
            case "LP", "D" | "C":
                self._plotter.is_dark = value == "D"
            case ("LM", "N" | "X" | "Y" | "XY") | ("LR" | "LS", _):
                self._aperture_parameters[code] = value
                mirror, rotation, scale = self._aperture_parameters.values()
                scale_x, scale_y = (-float(scale) if axis in mirror else float(scale) for axis in "XY")
                self._aperture_matrix = create_matrix(scale_x, scale_y, float(rotation))
            case "IP", "POS" | "NEG":
                self._is_negative = value == "NEG"
            case "IR", _:
                self._image_rotation = float(value)
            case "MI" | "SF" | "OF" | "IO", _:
                axes = dict(_WORD.findall(value))
                default = 1 if code == "SF" else 0
                pair = (float(axes.get("A", default)), float(axes.get("B", default)))
                self._image_parameters["OF" if code == "IO" else code] = pair
            case "KO", "":  # ends a knockout; one that starts it is refused
                pass
            case _:
                raise PcbscopeError("the command is malformed or not supported")

    def _set_attribute(self, command: str) -> None:
        name, *values = command[2:].strip().split(",")
        if command.startswith("TD") and name in ("", ".N"):
            self._plotter.set_net(None)
        elif name == ".N":
            net_name = re.sub(
                r"\\u((?![dD][89a-fA-F])[\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), "".join(values[:1])
            )
            self._plotter.set_net(None if net_name == _UNNAMED_NET else net_name)

    def _set_repeat(self, value: str) -> None:
        """End the current step and repeat, and start the one that `value` describes, if any."""
        if self._repeat:
            self._plotter.repeat_block(self._plotter.close_block(), *self._repeat)
        fields = dict(_WORD.findall(value))
        counts = (max(int(fields.get("X", 1)), 1), max(int(fields.get("Y", 1)), 1))
        steps = (float(fields.get("I", 0)) * self._mm_per_unit, float(fields.get("J", 0)) * self._mm_per_unit)
        self._repeat = None if counts == (1, 1) else (counts, steps)
        if self._repeat:
            self._plotter.open_block()

    def execute_words(self, command: str) -> None:
        """Execute a command such as G01X100Y200D01. Its words may come in any order."""
        if not _WORDS.fullmatch(command):
            command = "".join(command.split())
            if not _WORDS.fullmatch(command):
                raise PcbscopeError("the command is malformed or not supported")
        coordinates: dict[str, float] = {}
        has_operation = False
        self._is_stopped = False
        for letter, value in _WORD.findall(command):
            if letter in "XYIJ":
                coordinates[letter] = self._parse_coordinate(value, axis=letter in "YJ")
            elif letter == "D" and (code := int(value)) in (_DRAW, _MOVE, _FLASH):
                self._operation = code
                has_operation = True
            elif letter == "D":
                # Some tools select an undefined aperture for regions, so only using one is an error.
                self._aperture = self._apertures.get(code) or _Aperture(f"D{value}", "", 1)
            elif letter == "G":
                self._set_mode(int(value))
            elif letter == "M":
                self.has_ended = int(value) in (2, 30)
                self._is_stopped = int(value) in (0, 2, 30)
        if coordinates or has_operation:  # coordinates without a D code repeat the last operation
            self._execute_operation(coordinates)

    def _parse_coordinate(self, digits: str, axis: int) -> float:
        if not self._digit_counts:
            raise PcbscopeError("a coordinate precedes the format command FS")
        integer_count, decimal_count = self._digit_counts[axis]
        if "." in digits:
            decimal_count = 0
        elif self._omits_trailing_zeros:
            decimal_count = min(len(digits.lstrip("+-")) - integer_count, decimal_count)
        return float(digits) / 10.0**decimal_count * self._mm_per_unit

    def _set_mode(self, code: int) -> None:
        match code:
            case 1 | 2 | 3:
                self._interpolation = code
            case 36 | 37:
                self._plotter.add_region(self._contour or [])
                self._contour = {36: [], 37: None}[code]
            case 70 | 71:
                self._stated_mm_per_unit = {70: MM_PER_INCH, 71: 1}[code]
            case 74 | 75:
                self._is_single_quadrant = {74: True, 75: False}[code]
            case 90 | 91:
                self._is_incremental = {90: False, 91: True}[code]
            case 0 | 54 | 55:  # announce a move, an aperture and a flash
                pass
            case _:
                raise PcbscopeError(f"the code G{code:02} is not supported")

    def _execute_operation(self, coordinates: dict[str, float]) -> None:
        start = self._position
        if self._is_incremental:
            end = (start[0] + coordinates.get("X", 0), start[1] + coordinates.get("Y", 0))
        else:
            end = (coordinates.get("X", start[0]), coordinates.get("Y", start[1]))
        self._position = end
        if self._operation == _DRAW:
            vertices = [end] if self._interpolation == _LINEAR else self._interpolate_arc(start, end, coordinates)
            if self._contour is None:
                shape_index = self._get_shape_index(ShapeKind.STROKE)
                for segment in pairwise([start, *vertices]):
                    self._plotter.add_object(shape_index, *segment)
            else:
                self._contour += vertices if self._contour else [start, *vertices]
        elif self._operation == _MOVE:
            if self._contour:
                self._plotter.add_region(self._contour)
                self._contour = []
        elif self._contour is not None:
            raise PcbscopeError("a region cannot contain a flash")
        elif self._aperture and self._aperture.block is not None:
            self._plotter.flash_block(self._aperture.block, end, self._aperture_matrix)
        else:
            self._plotter.add_object(self._get_shape_index(ShapeKind.FLASH), end, end)

    def _interpolate_arc(self, start: Point, end: Point, coordinates: dict[str, float]) -> list[Point]:
        offset_x = coordinates.get("I", 0)
        offset_y = coordinates.get("J", 0)
        if not (offset_x or offset_y) or (self._is_single_quadrant and start == end):
            return [end]

        def measure_sweep(center: Point) -> float:
            return compute_sweep(start, end, center, self._interpolation == _CLOCKWISE)

        def measure_mismatch(center: Point) -> float:
            return abs(math.dist(start, center) - math.dist(end, center))

        center = (start[0] + offset_x, start[1] + offset_y)
        # Without G74 or G75, a negative offset or a closed arc implies multi-quadrant mode.
        is_unsigned = self._is_single_quadrant is None and min(offset_x, offset_y) >= 0 and start != end
        if self._is_single_quadrant or is_unsigned:
            candidates = product((center[0], start[0] - offset_x), (center[1], start[1] - offset_y))
            max_sweep = math.pi / 2 + QUADRANT_TOLERANCE_RADIANS
            centers = [candidate for candidate in candidates if abs(measure_sweep(candidate)) <= max_sweep]
            center = min([*centers, center] if is_unsigned or not centers else centers, key=measure_mismatch)
        if measure_mismatch(center) > MAX_RADIUS_MISMATCH_MM:
            raise PcbscopeError(f"the radii at the arc's two ends differ by {measure_mismatch(center):.2f} mm")
        vertices = flatten_arc(start, end, center, measure_sweep(center))
        self._plotter.count_vertices(len(vertices))
        return vertices

    def _get_shape_index(self, kind: ShapeKind) -> int:
        aperture = self._aperture
        if aperture is None:
            raise PcbscopeError("no aperture is selected")
        if kind not in aperture.shape_indices:
            aperture.shape_indices[kind] = self._plotter.add_shape(self._create_shape(aperture, kind))
        return self._plotter.transform_shape(aperture.shape_indices[kind], self._aperture_matrix)

    def _create_shape(self, aperture: _Aperture, kind: ShapeKind) -> Shape:
        parameters = [float(value) for value in aperture.parameters.upper().split("X") if value.strip()]
        if not all(map(math.isfinite, parameters)):
            raise PcbscopeError(f"the aperture parameters {aperture.parameters} are not finite")
        mm_per_unit = aperture.mm_per_unit or self._mm_per_unit
        macro = aperture.macro or self._macros.get(aperture.template)
        if aperture.template in ("C", "R", "O", "P"):
            polygon = create_standard_aperture(aperture.template, parameters, mm_per_unit)
        elif macro is not None:
            self._plotter.count_vertices(sum(map(len, macro)))  # bounds the time spent on macros that draw little
            polygon = create_macro_aperture(macro, parameters, mm_per_unit)
            if kind == ShapeKind.STROKE and polygon.area < MIN_CONVEX_AREA_FRACTION * polygon.convex_hull.area:
                raise PcbscopeError(f"the aperture {aperture.template} is not convex, so it cannot stroke")
        else:
            raise PcbscopeError(f"the aperture {aperture.template} is not defined, or cannot stroke")
        diameter = parameters[0] * mm_per_unit if aperture.template == "C" else math.nan
        return Shape(extract_edges(polygon.convex_hull if kind == ShapeKind.STROKE else polygon), kind, diameter)

"""Tells which outer layers the holes of a drill file reach, for blind and buried vias."""

import re
from collections.abc import Sequence

from pcbscope.cam.files import CamFile
from pcbscope.cam.layers import Side, read_file_function

_KICAD_SPAN = re.compile(r"-(front|in\d+)-(back|in\d+)(-drl)?$")
_NUMBERED_SPAN = re.compile(r"(?:[-_]l?(\d\d?)[-_]l?(\d\d?)(?:[-_]np)?\.\w+|\.(?:drd|xln)?(\d\d)(\d\d))$")


def find_reached_sides(drills: Sequence[CamFile], files: Sequence[CamFile]) -> dict[CamFile, set[Side]]:
    """Return the sides that each of `drills` reaches, for those whose span it or another of `files` states."""
    reached = _read_numbered_spans(drills)
    layer_pairs = "\n".join(file.header.lower() for file in files if file.path.suffix == ".ldp")
    for drill in drills:
        ends = _read_span_ends(drill, layer_pairs)
        if ends is not None:
            reached[drill] = _create_side_set(*ends)
    return reached


def _create_side_set(reaches_top: bool, reaches_bottom: bool) -> set[Side]:
    sides: dict[Side, bool] = {"top": reaches_top, "bottom": reaches_bottom}
    return {side for side, is_reached in sides.items() if is_reached}


def _read_span_ends(drill: CamFile, layer_pairs: str) -> tuple[bool, bool] | None:
    """Return whether `drill` reaches the top and the bottom. `layer_pairs` is the text of Altium's LDP files."""
    function = read_file_function(drill)
    if "buried" in function:
        return False, False
    if "blind" in function:
        return "1" in function[1:3], "1" not in function[1:3]
    if "pth" in function or "npth" in function:
        return True, True
    for name, layers in re.findall(r"drillfile=([^|\n]*)\|(?:drilllayers|layerpairs)=([^|\n]*)", layer_pairs):
        if name in (drill.path.name, drill.path.suffix[1:]):
            return "gtl" in layers, "gbl" in layers
    if span := _KICAD_SPAN.search(drill.path.stem):
        return span[1] == "front", span[2] == "back"
    return None


def _read_numbered_spans(drills: Sequence[CamFile]) -> dict[CamFile, set[Side]]:
    """Read layer numbers from attributes, or from names such as ncdrill-1-4.drl and drill_2_15.xln."""
    spans = {}
    for drill in drills:
        numbers = read_file_function(drill)[1:3]
        if not numbers and (match := _NUMBERED_SPAN.search(drill.path.name)):
            numbers = [number for number in match.groups() if number]
        if numbers[1:] and all(re.fullmatch(r"\d\d?", number) for number in numbers):
            first, last = sorted(map(int, numbers))
            if 0 < first < last:
                spans[drill] = (first, last)
    # The numbers may be a revision or a date, unless the set has several spans and one covers all the others.
    last_layer = max((last for _, last in spans.values()), default=0)
    if len(set(spans.values())) <= 1 or (1, last_layer) not in spans.values():
        return {}
    return {drill: _create_side_set(first == 1, last == last_layer) for drill, (first, last) in spans.items()}

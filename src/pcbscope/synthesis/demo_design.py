"""The fabrication files of the demo board: a bus adapter with one chip, six resistors and two headers.

Lengths are mm. Functions that plot return Gerber commands.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

WIDTH_MM = 48
HEIGHT_MM = 32
NETS = ("VCC", "SDA", "SCL", "MOSI", "MISO", "SCK", "CS", "GND")

_TRACE_MM = 0.4
_POWER_TRACE_MM = 0.7
_HEADER_X = (4, 44)
_CHIP_X = (20.3, 25.7)
_RESISTOR_X = (36, 38)
_BUS_PITCH_MM = 0.85
_POUR_BOXES = ((7, 1, 41, 5.2), (7, 26.8, 41, 31))
_MOUNTING_HOLES = ((3, 2.8), (45, 2.8), (3, 29.2), (45, 29.2))

Point = tuple[float, float]


class DemoDefect(NamedTuple):
    """A fault of the photographed board: a stroke of `width` from `start` to `end` that adds or removes copper."""

    class_name: str
    start: Point
    end: Point
    width: float = 0
    nets: tuple[str, ...] = ()


def _get_header_y(index: int) -> float:
    return HEIGHT_MM / 2 + (3.5 - index) * 2.54


def _get_bus_y(index: int) -> float:
    return HEIGHT_MM / 2 + (3.5 - index) * _BUS_PITCH_MM


def _get_chip_y(index: int) -> float:
    return HEIGHT_MM / 2 + (3.5 - index) * 1.27


DEFECTS = (
    DemoDefect("open", (40.7, _get_header_y(2) - 0.3), (40.9, _get_header_y(2) + 0.3), 0.45, ("SCL_OUT",)),
    DemoDefect("short", (14.4, _get_bus_y(3)), (14.6, _get_bus_y(4)), 0.35, ("MISO", "MOSI")),
    DemoDefect("mouse_bite", (32, _get_header_y(7) + 0.2), (32.3, _get_header_y(7) + 0.3), 0.6),
    DemoDefect("spur", (33.6, _get_header_y(4)), (33.9, _get_header_y(4) + 1.4), 0.5),
    DemoDefect("missing_hole", (_HEADER_X[0], _get_header_y(5)), (_HEADER_X[0], _get_header_y(5))),
)


def create_fabrication_files(defects: Sequence[DemoDefect] = ()) -> dict[str, str]:
    """Return the text of each file of the top side by name, with `defects` built in."""
    pins = [(x, _get_header_y(index)) for x in _HEADER_X for index in range(len(NETS))]
    undrilled = [defect.start for defect in defects if defect.class_name == "missing_hole"]
    faults = [
        f"%LP{'D' if defect.class_name in ('short', 'spur') else 'C'}*%"
        + _plot_path([defect.start, defect.end], defect.width)
        for defect in defects
        if defect.width
    ]
    edge = [(0, 0), (WIDTH_MM, 0), (WIDTH_MM, HEIGHT_MM), (0, HEIGHT_MM), (0, 0)]
    return {
        "demo-F_Cu.gbr": _format_gerber("Copper,L1,Top", [*_plot_pours(), *_plot_traces(), *_plot_pads(0), *faults]),
        "demo-F_Mask.gbr": _format_gerber("Soldermask,Top", _plot_pads(0.1)),
        "demo-F_Silkscreen.gbr": _format_gerber("Legend,Top", _plot_legend()),
        "demo-Edge_Cuts.gbr": _format_gerber("Profile,NP", [_plot_path(edge, 0.1)]),
        "demo-PTH.drl": _format_excellon([pin for pin in pins if pin not in undrilled], 1),
        "demo-NPTH.drl": _format_excellon(_MOUNTING_HOLES, 2.7),
    }


def _format_gerber(function: str, commands: Iterable[str]) -> str:
    """The plot functions write an aperture's definition in braces; this numbers and declares each."""
    body = "\n".join(commands)
    definitions = []
    for number, aperture in enumerate(dict.fromkeys(re.findall(r"\{(.*?)\}", body)), 10):
        definitions.append(f"%ADD{number}{aperture}*%")
        body = body.replace(f"{{{aperture}}}", f"D{number}*")
    return "\n".join(
        [f"%TF.FileFunction,{function}*%", "%FSLAX46Y46*%", "%MOMM*%", *definitions, "G01*", body, "M02*\n"]
    )


def _format_excellon(centers: Sequence[Point], diameter: float) -> str:
    hits = "".join(f"X{x:.3f}Y{y:.3f}\n" for x, y in centers)
    return f"M48\nMETRIC\nT1C{diameter:.3f}\n%\nG05\nT1\n{hits}M30\n"


def _format_points(points: Sequence[Sequence[float]], first_code: int = 2) -> str:
    codes = [first_code] + [1] * (len(points) - 1)
    return "".join(f"X{round(x * 1e6)}Y{round(y * 1e6)}D0{code}*" for (x, y), code in zip(points, codes, strict=True))


def _plot_path(points: Sequence[Sequence[float]], width: float) -> str:
    return f"{{C,{width:g}}}{_format_points(points)}"


def _plot_net(name: str, commands: str) -> str:
    return f"%TO.N,{name}*%{commands}%TD*%"


def _is_power(index: int) -> bool:
    return NETS[index] in ("VCC", "GND")


def _plot_pours() -> Iterable[str]:
    for (left, bottom, right, top), index in zip(_POUR_BOXES, (len(NETS) - 1, 0), strict=True):
        region = _format_points([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)])
        tie = _plot_path([(39, _get_header_y(index)), (39, (bottom + top) / 2)], _POWER_TRACE_MM)
        yield _plot_net(NETS[index], f"G36*{region}G37*{tie}")


def _plot_traces() -> Iterable[str]:
    for index, net in enumerate(NETS):
        header_y = _get_header_y(index)
        chip_y = _get_chip_y(index)
        bus_y = _get_bus_y(index)
        # Each bend is at 45 degrees.
        bus_start = 5.6 + abs(header_y - bus_y)
        bus_end = 18.6 - abs(chip_y - bus_y)
        fan_start = 27.4 + 0.55 * (3.5 - abs(3.5 - index))
        inbound = [(_HEADER_X[0], header_y), (5.6, header_y), (bus_start, bus_y), (bus_end, bus_y), (18.6, chip_y)]
        outbound = [(_CHIP_X[1], chip_y), (fan_start, chip_y), (fan_start + abs(header_y - chip_y), header_y)]
        yield _plot_net(net, _plot_path([*inbound, (_CHIP_X[0], chip_y)], _TRACE_MM))
        if _is_power(index):
            yield _plot_net(
                net, _plot_path([(_CHIP_X[0], chip_y), *outbound, (_HEADER_X[1], header_y)], _POWER_TRACE_MM)
            )
        else:
            yield _plot_net(f"{net}_R", _plot_path([*outbound, (_RESISTOR_X[0], header_y)], _TRACE_MM))
            yield _plot_net(f"{net}_OUT", _plot_path([(_RESISTOR_X[1], header_y), (_HEADER_X[1], header_y)], _TRACE_MM))


def _plot_pads(growth: float) -> Iterable[str]:
    """Plot every pad, `growth` larger than its copper."""

    def plot_pad(template: str, width: float, height: float, x: float, y: float) -> str:
        return f"{{{template},{width + growth:g}X{height + growth:g}}}{_format_points([(x, y)], first_code=3)}"

    for index in range(len(NETS)):
        yield from (plot_pad("O" if index else "R", 1.8, 1.8, x, _get_header_y(index)) for x in _HEADER_X)
        yield from (plot_pad("O", 2, 0.7, x, _get_chip_y(index)) for x in _CHIP_X)
        if not _is_power(index):
            yield from (plot_pad("R", 1.1, 1.4, x, _get_header_y(index)) for x in _RESISTOR_X)


def _plot_legend() -> Iterable[str]:
    from gerbonara.newstroke import Newstroke

    labels = [("pcbscope demo", 8.5, 28.1, 1.7), ("BUS ADAPTER  REV A", 8.5, 2.5, 1.2), ("U1", 22, 22.2, 1.1)]
    labels += [(f"R{index}", 39.1, _get_header_y(index) + 0.6, 0.8) for index in range(1, len(NETS) - 1)]
    for text, x, y, size in labels:
        for stroke in Newstroke.load().render(text, size):
            yield _plot_path([(x + stroke_x, y - stroke_y) for stroke_x, stroke_y in stroke], round(0.15 * size, 2))
    yield _plot_path([(21.8, 12.3), (24.2, 12.3), (24.2, 19.7), (21.8, 19.7), (21.8, 12.3)], 0.15)

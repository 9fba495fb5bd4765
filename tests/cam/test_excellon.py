from math import hypot

import numpy as np
import pytest

from pcbscope import PcbscopeError
from pcbscope.cam.excellon import NumberFormat, iterate_holes
from pcbscope.cam.files import CamFile


def read_holes(body, header="M48\nMETRIC\nT1C1.0\n%\nT1\n"):
    text = header + body.replace(" ", "\n") + "\nM30\n"
    return list(iterate_holes(CamFile("b.drl", text), NumberFormat("mm", 3, "TZ"), is_plated=True))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("X1000Y2000 Y3000 X-500", [(1, 2, 1, 1, 2), (1, 3, 1, 1, 3), (-0.5, 3, 1, -0.5, 3)]),
        ("X1.Y1. R2X2.", [(1, 1, 1, 1, 1), (3, 1, 1, 3, 1), (5, 1, 1, 5, 1)]),
        ("X1.Y1. G91 X1.Y2.", [(1, 1, 1, 1, 1), (2, 3, 1, 2, 3)]),
        ("G93X10.Y20. X1.Y1.", [(11, 21, 1, 11, 21)]),
        ("X1.Y1.G85X4.", [(1, 1, 1, 4, 1)]),
        ("X1.Y1.G84X5.", [(1, 1, 5, 1, 1)]),
        ("G32X1.Y1.A2.", [(1, 1, 4, 1, 1)]),
        ("G00X1.Y1. M15 G01X4. Y3. M16 X7.Y7.", [(1, 1, 1, 4, 1), (4, 1, 1, 4, 3), (7, 7, 1, 7, 7)]),
        ("G00X1.Y1. G01X4. G00X9.", [(1, 1, 1, 4, 1)]),
        ("G00X1.Y1. M15 M16", [(1, 1, 1, 1, 1)]),
        ("G00X1.Y1. G41 M15 G01X4. M16", [(1, 1.5, 1, 4, 1.5)]),
        ("M25 X1.Y1. M01 M02X5. M02Y5. M08", [(1, 1, 1, 1, 1), (6, 1, 1, 6, 1), (6, 6, 1, 6, 6)]),
        ("M72 T2C.1F200S100 X1.Y0.", [(25.4, 0, 2.54, 25.4, 0)]),
        ("R,H / ATC,ON M47,text (comment) T0100 X1.Y1.;hit T0", [(1, 1, 1, 1, 1)]),
    ],
)
def test_iterate_holes_executes_each_command(body, expected):
    assert np.array(read_holes(body))[:, :5] == pytest.approx(np.array(expected))


@pytest.mark.parametrize("arc", ["G03X0.Y5.A5.", "G03X0.Y5.I-5.J0."])
def test_iterate_holes_follows_a_routed_arc(arc):
    slots = read_holes(f"G00X5.Y0. M15 {arc} M16")
    assert [hypot(slot.end_x, slot.end_y) for slot in slots] == pytest.approx([5] * len(slots))
    assert sum(hypot(slot.end_x - slot.x, slot.end_y - slot.y) for slot in slots) == pytest.approx(7.85, abs=0.01)


def test_iterate_holes_reads_allegro_tools_from_comments():
    header = "".join(
        f";   Holesize {number}. = {size} Tolerance = +0.0/-0.0 {plating} MILS Quantity = 1\n"
        for number, size, plating in ((1, 10.0, "PLATED"), (2, 100.0, "NON_PLATED"))
    )
    holes = read_holes("% G90 X1.Y1. M00 X2.Y2.", header)
    assert [(round(hole.diameter, 3), hole.is_plated) for hole in holes] == [(0.254, True), (2.54, False)]


def test_iterate_holes_reads_plating_from_tool_sections():
    holes = read_holes("T1 X1.Y1. T2 X2.Y2.", "M48\nMETRIC\n;TYPE=PLATED\nT1C1.0\n;TYPE=NON_PLATED\nT2C2.0\n%\n")
    assert [hole.is_plated for hole in holes] == [True, False]


@pytest.mark.parametrize(
    ("body", "message"),
    [("T7 X1.Y1.", "T7 has no diameter"), ("M97,TEXT", "not supported"), ("M80", "M80"), ("X1,5Y2", "malformed")],
)
def test_iterate_holes_refuses_what_it_cannot_drill(body, message):
    with pytest.raises(PcbscopeError, match=rf"b\.drl, line \d.*{message}"):
        read_holes(body)

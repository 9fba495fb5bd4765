from math import pi, sqrt

import numpy as np
import pytest

from pcbscope import PcbscopeError
from pcbscope.cam.files import CamFile
from pcbscope.cam.gerber import parse_gerber
from tests.cam.helpers import (
    CASES,
    RenderedLayer,
    create_gerber,
    create_rectangle,
    format_flashes,
    format_region,
    format_strokes,
)

FRAME_AREA = 20.5**2 - 19.5**2 - 0.25 + pi / 16  # the square that most cases draw with a 0.5 mm pen


@pytest.mark.parametrize(
    ("name", "area", "dark_points", "clear_points"),
    [
        ("MIA0", pi, [(4, 4)], [(4, 16)]),
        ("MO-before-FS-same-block", 0, [(20, 10)], []),
        ("X2-TD-undefined", 0, [(20, 10)], []),
        ("aperture-hole-over-trace", None, [(10, 10), (10, 12)], [(10, 11)]),
        ("aperture-select-with-flash", pi, [(5, 5)], [(10, 10)]),
        ("arc-G3-one-digit", 2.5 * pi + pi / 16, [(10, 15)], [(10, 10), (10, 5)]),
        ("incremental", 0, [(21, 21), (1, 1)], [(20, 10)]),
        ("macro-22", 12, [(15.5, 11.5)], [(9, 9)]),
        ("macro-exposure-off", None, [(10, 10), (10, 12)], [(10, 11)]),
        ("macro-one-letter", 9 * pi, [(10, 10)], []),
        ("modal-flash", 2 * pi, [(5, 5), (10, 5)], [(7.5, 5)]),
        ("moire", None, [(10, 10), (12.65, 12.65), (11.95, 11.95)], [(12.3, 12.3), (11, 11)]),
        ("multi-AD-block", 0, [(20, 10)], []),
        ("obround-stroke", 43 + pi / 4, [(10, 11.9)], [(3.5, 10)]),
        ("step-repeat-old-close", 6 * pi, [(4, 4), (14, 12)], []),
        ("step-repeat", None, [(4, 4), (9, 12), (14, 15)], [(4, 10)]),
        ("thermal-clear", None, [(10, 10), (12.3, 12.3)], [(13.2, 10), (10, 6.8)]),
        ("thermal-dark-over-trace", None, [(10, 10), (10, 13.2)], [(12.3, 12.3), (10, 11)]),
        ("two-params-in-one-block", 256 - 4 * pi, [(5, 5)], [(10, 10)]),
    ],
)
def test_parse_gerber_draws_each_case_as_specified(name, area, dark_points, clear_points):
    layer = RenderedLayer((CASES / f"{name}.gbr").read_text())
    assert all(layer.is_dark(*point) for point in dark_points)
    assert not any(layer.is_dark(*point) for point in clear_points)
    assert area is None or layer.area - FRAME_AREA == pytest.approx(area, abs=0.1)


def test_parse_gerber_draws_a_nearly_closed_arc_the_long_way():
    drawing = parse_gerber(CamFile("arc", (CASES / "tiny-arc-far.gbr").read_text()))
    arc = drawing.segments[1:]
    assert np.hypot(*(arc[:, 2:] - arc[:, :2]).T).sum() == pytest.approx(10 * pi, rel=0.001)


@pytest.mark.parametrize(
    ("definition", "area", "dark_point"),
    [
        ("%ADD12C,4X2*%", 3 * pi, (1.5, 0)),
        ("%ADD12C,4X2X1*%", 4 * pi - 2, (0, 1)),
        ("%ADD12R,4X2X1*%", 8 - pi / 4, (1.8, 0.8)),
        ("%ADD12R,3*%", 9, (1.4, 1.4)),
        ("%ADD12O,2X6*%", 8 + pi, (0, 2.8)),
        ("%ADD12P,4X3X90*%", 3 * sqrt(3), (0, 1.6)),
        ("%AMM*1,1,2,5,0,90*%%ADD12M*%", pi, (0, 5)),
        ("%AMM*20,1,1,2,0,6,0,45*%%ADD12M*%", 4, (4, 4)),
        ("%AMM*21,1,4,1,5,0,90*%%ADD12M*%", 4, (0, 6.8)),
        ("%AMM*4,1,3,0,0,4,0,4,2,0,0,180*%%ADD12M*%", 4, (-3.5, -1)),
        ("%AMM*5,1,4,3,0,2,90*%%ADD12M*%", 2, (0, 3.7)),
        ("%AMM*0 a comment, 1*\n$3=$1+$2x02*\n21,1,$3,-(1-$2)/0.5,$9,0,0*%%ADD12M,1X2*%", 10, (2.4, 0.9)),
        ("%AMM*1,1,4,0,0*1,0,3,0,0*1,1,1,0,0*%%ADD12M*%", 2 * pi, (0, 0)),
        ("%ADD13R,0.1.2*%%ADD12C,2*%", pi, (0, 0)),
    ],
)
def test_parse_gerber_flashes_each_aperture_with_its_exact_area(definition, area, dark_point, capsys):
    layer = RenderedLayer(create_gerber(definition, format_flashes((0, 0), aperture=12)))
    assert layer.area == pytest.approx(area, rel=0.005)
    assert layer.is_dark(*dark_point)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("transformation", "position", "scale"),
    [("%LMX*%", (-4, 1), 1), ("%LMXY*%", (-4, -1), 1), ("%LR90*%", (-1, 4), 1), ("%LR90*LMY*LS2*%", (2, 8), 2)],
)
@pytest.mark.parametrize("definition", ["%AMM*1,1,2,4,1*%%ADD12M*%", f"%ABD12*%{format_flashes((4, 1))}%AB*%"])
def test_parse_gerber_mirrors_then_rotates_apertures(definition, transformation, position, scale):
    layer = RenderedLayer(create_gerber(definition, transformation, format_flashes((10, 0), aperture=12)))
    assert layer.is_dark(10 + position[0], position[1])
    assert layer.area == pytest.approx(pi * scale**2, rel=0.005)


def test_parse_gerber_toggles_a_nested_block_under_clear_polarity():
    ring = f"%ABD12*%{format_region(*create_rectangle(-2, -2, 2, 2))}%LPC*%{format_flashes((0, 0))}%LPD*%%AB*%"
    pair = f"%ABD13*%{format_flashes((0, 0), (5, 0), aperture=12)}%AB*%"
    plane = format_region(*create_rectangle(-10, -10, 10, 10))
    layer = RenderedLayer(create_gerber(ring, pair, plane, "%LPC*%", format_flashes((0, 0), aperture=13)))
    assert layer.area == pytest.approx(400 - 2 * (16 - pi), abs=0.05)


def test_parse_gerber_repeats_regions_and_clear_objects_in_order():
    block = [format_region(*create_rectangle(0, 0, 4, 4)), "%LPC*%", format_flashes((2, 2)), "%LPD*%"]
    layer = RenderedLayer(create_gerber("%SRX2Y3I5J6*%", *block))
    assert layer.area == pytest.approx(6 * (16 - pi), rel=0.002)


@pytest.mark.parametrize(
    ("parameters", "position"),
    [("%MIA1B0*%", (-4, 2)), ("%OFA1B-5*%", (5, -3)), ("%SFA2B3*%", (8, 6)), ("%IR90*OFA1B0*%", (-2, 5))],
)
def test_parse_gerber_applies_image_parameters_to_coordinates(parameters, position):
    layer = RenderedLayer(create_gerber(parameters, format_flashes((4, 2))))
    assert layer.is_dark(*position)
    assert layer.area == pytest.approx(pi, rel=0.005)


@pytest.mark.parametrize(
    ("commands", "area"),
    [
        ("G74*G36*X0Y0D02*G01X4000000D01*G03X0Y4000000I4000000J0D01*G01Y0D01*G37*", 4 * pi),
        ("G74*G36*X0Y0D02*G01Y4000000D01*G02X4000000Y0J4000000D01*G01X0D01*G37*", 4 * pi),
        ("G75*G36*X0Y0D02*G01Y4000000D01*G03X4000000Y0J-4000000D01*G01X0D01*G37*", 12 * pi),
        ("G75*G36*X4000000Y0D02*G02I-4000000D01*G37*", 16 * pi),
        ("G74*D11*X4000000Y0D02*G02I4000000D01*", pi),
        ("G36*X4000000Y0D02*G75G03I-4000000J0X-4000000Y0D01*G37*", 8 * pi),
    ],
)
def test_parse_gerber_interpolates_arcs_in_both_quadrant_modes(commands, area):
    assert RenderedLayer(create_gerber(commands)).area == pytest.approx(area, rel=0.005)


@pytest.mark.parametrize("mirror", ["N", "X"])
def test_parse_gerber_sweeps_a_rectangular_pen_diagonally(mirror):
    layer = RenderedLayer(create_gerber(f"%ADD12R,2X1*%%LM{mirror}*%", format_strokes((0, 0), (10, 5), aperture=12)))
    assert layer.area == pytest.approx(2 + 10 * 1 + 5 * 2, rel=0.002)


@pytest.mark.parametrize(
    "text",
    [
        "%FSTAX24Y24*%%MOIN*%%ADD10C,0.1*%D10*X005Y-002D03*M02*",
        "G04 #@! %TF.Part,Single*\n%FSLAX25Y25*MOIN*%%ADD10C,.1*%G54D10*X50000Y-20000D02*D03*D02M02*",
        "*\n%FSLAX33Y33*%G71*%ADD10C,2.54*%%TO.CVal,1%*%D10*\nX 12700\nY-5080 D3*M00*\x1a",
        "%FSLAX33Y33*%%ADD10C,2.54*%%MOMM*%D10*X12700Y-5080D03*M02*",
        "%FSLAN2X13Y13*%%ADD010C,0.1*%N1D010*N2X500Y-200D03*M02*",
    ],
)
def test_parse_gerber_reads_legacy_number_formats(text):
    drawing = parse_gerber(CamFile("layer", text))
    assert (*drawing.pad_centers[0], *drawing.diameters) == pytest.approx((12.7, -5.08, 2.54))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("%KOCX0Y0I1J1*%", "line 6, '%KOC.*not supported"),
        ("%IFother.gbr*%", "line 6.*not supported"),
        ("G10X1Y1D01*", "G10 is not supported"),
        ("X1Q2D02*", "line 6.*malformed"),
        ("D77*X0Y0D03*", "D77 is not defined"),
        ("X0Y0D03*", "no aperture is selected"),
        ("%AMM*9,1,2*%%ADD12M*%D12*D03*", "primitive 9 is unknown"),
        ("%AMM*1,1,1/0,0,0*%%ADD12M*%D12*D03*", "cannot evaluate"),
        ("%AMM*1,1,4,0,0*1,0,3,0,0*%%ADD12M*%D12*X9D01*", "not convex"),
        ("D10*G75*G03X9000000I1000000D01*", "radii"),
        ("G36*", "ends inside a region"),
        ("M02*D11*D03*", "draws after its end"),
        ("%SRX9999Y9999I1J1*%D11*D03*", "limit of 2,000,000 points"),
        ("%ABD12*%D11*D03*%AB*%" + "%ABD12*%D12*D03*D03*%AB*%" * 40, "limit of 2,000,000 points"),
        ("D11*X99999999999999999D03*", "coordinate exceeds the limit"),
    ],
    ids=lambda value: value[:16],
)
def test_parse_gerber_refuses_what_it_cannot_draw(command, message):
    with pytest.raises(PcbscopeError, match=rf"layer\.gbr.*{message}"):
        parse_gerber(CamFile("layer.gbr", create_gerber(command)))


@pytest.mark.parametrize("attribute", ["", "%TO.C,M2*%"])
def test_parse_gerber_refuses_a_truncated_file(attribute):
    with pytest.raises(PcbscopeError, match=r"layer\.gbr: it is truncated"):
        parse_gerber(CamFile("layer.gbr", create_gerber(attribute, format_flashes((1, 1)))[:-9]))

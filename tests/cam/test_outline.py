from math import pi

import pytest

from tests.cam.helpers import (
    PADS,
    create_excellon,
    create_gerber,
    create_rectangle,
    format_flashes,
    format_region,
    format_strokes,
    get_holes_mm,
    get_value,
    prepare_artwork,
)

EDGE = create_rectangle(0, 0, 40, 30)
CAPTION = format_strokes((5, -8), (20, -8))
COPPER = create_gerber(format_flashes(*PADS), CAPTION)
TITLE_BLOCK = [format_strokes(*create_rectangle(-20, -20, 70, 50)), format_strokes(*create_rectangle(45, -20, 70, -10))]


def measure_board_area(artwork):
    return (artwork.board > 0).sum() / 100


@pytest.mark.parametrize(
    ("commands", "area"),
    [
        ([format_strokes(*EDGE)], 1200),
        ([format_region(*EDGE)], 1200),
        ([format_strokes(*EDGE), format_strokes(*EDGE[::-1])], 1200),
        (
            [
                format_strokes((0.2, 0), (40.3, 0)),
                format_strokes((40, 30), (40, -0.3)),
                format_strokes((39.9, 30), (0, 30), (0, 0.2)),
            ],
            1200,
        ),
        ([format_strokes((20, 0), *EDGE[1:], (17, 0))], 1200),
        ([format_strokes(*EDGE), format_strokes(*create_rectangle(10, 23, 20, 28))], 1150),
        ([format_strokes(*EDGE), *TITLE_BLOCK], 1200),
        ([format_strokes(*EDGE), format_strokes((0, 30), (0, 36), (40, 36), (40, 30))], 1200),
        ([format_strokes(*EDGE), format_strokes((19, -2), (19, 32))], 1200),
    ],
    ids=["strokes", "region", "twice", "gaps", "wide gap", "cutout", "title block", "dimension", "score line"],
)
def test_reference_finds_the_board_in_an_outline_layer(tmp_path, commands, area):
    artwork = prepare_artwork(tmp_path, {"b.gtl": COPPER, "b.gko": create_gerber(*commands)})
    assert measure_board_area(artwork) == pytest.approx(area, abs=0.5)
    assert artwork.copper.shape == (330, 430)
    assert artwork.copper.sum() / 255 / 100 == pytest.approx(10 * pi, rel=0.005)


def test_reference_keeps_every_board_of_a_panel_and_routs_between_them(tmp_path):
    repeat = "%SRX2Y1I45J0*%"
    files = {
        "b.gtl": create_gerber(repeat, format_flashes(*PADS)),
        "b.gko": create_gerber(repeat, format_strokes(*EDGE)),
    }
    assert measure_board_area(prepare_artwork(tmp_path, files)) == 2400


@pytest.mark.parametrize(
    "commands", [[format_strokes(*EDGE[:-1])], [format_strokes(*create_rectangle(0, 0, 20, 30))], []]
)
def test_reference_clears_no_copper_for_an_outline_that_misses_the_pads(tmp_path, commands):
    artwork = prepare_artwork(tmp_path, {"b.gtl": COPPER, "b.gko": create_gerber(*commands)})
    assert artwork.board is None
    assert "no closed contour" in artwork.notes[0]
    assert get_value(artwork, artwork.copper, 10, -8) == 255


def test_reference_cuts_no_part_outline_out_of_a_mechanical_layer(tmp_path):
    parts = [format_strokes(*create_rectangle(3, 3, 10, 9)), format_strokes(*create_rectangle(10, 23, 20, 28))]
    files = {"b.gtl": COPPER, "b.gm1": create_gerber(format_strokes(*EDGE), *parts, *TITLE_BLOCK)}
    assert measure_board_area(prepare_artwork(tmp_path, files)) == pytest.approx(1200, abs=0.5)


def test_reference_finds_and_removes_an_outline_that_is_plotted_on_every_layer(tmp_path):
    files = {
        "b.gtl": create_gerber(format_flashes(*PADS), format_strokes(*EDGE), CAPTION),
        "b.gto": create_gerber(format_strokes(*EDGE)),
    }
    artwork = prepare_artwork(tmp_path, files)
    assert (measure_board_area(artwork), artwork.legend.any()) == (1200, False)
    assert get_value(artwork, artwork.copper, 0.05, 10) == 0
    assert prepare_artwork(tmp_path, {}, layers={"outline": None}).board is None


def test_reference_turns_a_milled_pad_into_a_slot_and_keeps_a_drilled_contour(tmp_path):
    x, y = PADS[0]
    circle = "X21000000Y26000000D02*G75*G03I-1000000D01*"
    files = {
        "b.gtl": COPPER,
        "b.gko": create_gerber(
            format_strokes(*EDGE), format_strokes(*create_rectangle(x - 1.5, y - 0.4, x + 1.5, y + 0.4)), circle
        ),
        "a.drl": create_excellon([(20, 26)], diameter=2),
        "b.drl": create_excellon([PADS[0]]),
    }
    artwork = prepare_artwork(tmp_path, files)
    hole, slot = get_holes_mm(artwork)
    assert measure_board_area(artwork) == 1200
    assert (*hole, abs(slot[2] - slot[0]), slot[4]) == pytest.approx((20, 26, 20, 26, 2, 2.2, 0.8), abs=0.01)

import numpy as np
import pytest

from pcbscope import PcbscopeError, Reference
from tests.cam.helpers import (
    DPI,
    PADS,
    create_excellon,
    create_gerber,
    create_rectangle,
    format_flashes,
    format_region,
    format_strokes,
    get_value,
    prepare_artwork,
    write_files,
)

EDGE = create_rectangle(0, 0, 40, 30)
OUTLINE = {"b.gko": create_gerber(format_strokes(*EDGE))}


def test_render_artwork_mirrors_the_bottom_and_drills_only_the_scan(tmp_path):
    files = {
        "b.gtl": create_gerber(format_flashes(*PADS)),
        "b.gbl": create_gerber(format_flashes(*PADS)),
        "b.drl": create_excellon(PADS),
    }
    write_files(tmp_path, files | OUTLINE)
    top, bottom = (Reference(tmp_path, side=side, dpi=DPI) for side in ("top", "bottom"))
    assert np.abs(bottom.pixels()[:, ::-1].astype(int) - top.pixels()).max() <= 1
    for layer, values in ((bottom.artwork.copper, [255, 255, 0]), (bottom.pixels(), [255, 0, 255])):
        assert [get_value(bottom.artwork, layer, x, 5) for x in (5, 5.7, 6.5)] == values


@pytest.mark.parametrize(
    ("name", "command"), [("b.gtl", "%IPNEG*%"), ("b.gtl", "%TF.FilePolarity,Negative*%"), ("b.GP1", "")]
)
def test_render_artwork_inverts_a_negative_layer_within_the_outline(tmp_path, name, command):
    artwork = prepare_artwork(
        tmp_path, OUTLINE | {name: create_gerber(command, format_flashes(*PADS))}, layers={"copper": name}
    )
    assert [get_value(artwork, artwork.copper, x, 5) for x in (-1, 2, 5)] == [0, 255, 0]


@pytest.mark.parametrize(
    "commands",
    [
        [],
        ["%TF.FilePolarity,Positive*%"],
        ["%TF.FilePolarity,Negative*%"],
        ["%IPNEG*%"],
        [format_region(*EDGE), "%LPC*%"],
    ],
)
def test_render_artwork_opens_the_mask_over_the_pads_and_clears_the_legend_there(tmp_path, commands):
    files = {
        "b.gtl": create_gerber(format_flashes(*PADS)),
        "b.gts": create_gerber(*commands, format_flashes(*PADS)),
        "b.gto": create_gerber(format_strokes((-1, 5), (7, 5))),
    }
    artwork = prepare_artwork(tmp_path, OUTLINE | files)
    assert [get_value(artwork, artwork.mask_openings, x, 5) for x in (-1, 2, 5)] == [0, 0, 255]
    assert [get_value(artwork, artwork.legend, x, 5) for x in (-1, 2, 5)] == [0, 255, 0]


def test_render_artwork_refuses_a_layer_without_copper(tmp_path):
    with pytest.raises(PcbscopeError, match=r"b\.gtl draws no copper"):
        prepare_artwork(tmp_path, {"b.gtl": create_gerber("%ADD12C,0*%", format_strokes(*EDGE, aperture=12))})

from functools import cache

import cv2
import numpy as np
import pytest

from pcbscope import PcbscopeError, Reference
from pcbscope.inspection.analysis import Defect
from pcbscope.inspection.good_captures import is_dismissible
from pcbscope.rules.findings import Measurement
from tests.cam.helpers import DPI, create_gerber, format_flashes, format_strokes, write_files

PIXELS_PER_MM = 25
TRACES = [[(3 + row * 5 % 7, 3 + 2 * row), (18 + row * 3 % 8, 3 + 2 * row)] for row in range(7)]
STAIN = (21, 18, 0.6)  # x, y and radius in mm, clear of the copper
SUBSTRATE_COLOR = (20, 80, 40)
COPPER_COLOR = (60, 160, 80)
STAIN_COLOR = (5, 15, 30)  # darker than the substrate, so that it cannot be copper


def render_photo(stains=(), cut_x=None, traces=TRACES, seed=0):
    def to_pixels(x, y):
        return round(x * PIXELS_PER_MM), round((21 - y) * PIXELS_PER_MM)

    pixels = np.full((21 * PIXELS_PER_MM, 29 * PIXELS_PER_MM, 3), SUBSTRATE_COLOR, np.uint8)
    for start, end in traces:
        cv2.line(pixels, to_pixels(*start), to_pixels(*end), COPPER_COLOR, 11)
        for pad in (start, end):
            cv2.circle(pixels, to_pixels(*pad), 17, COPPER_COLOR, cv2.FILLED)
    for x, y, radius in stains:
        cv2.circle(pixels, to_pixels(x, y), round(radius * PIXELS_PER_MM), STAIN_COLOR, cv2.FILLED)
    if cut_x:
        cv2.line(pixels, to_pixels(cut_x, 4.5), to_pixels(cut_x, 5.5), SUBSTRATE_COLOR, 8)
    noise = np.random.default_rng(seed).normal(0, 1.5, pixels.shape)
    return (cv2.GaussianBlur(pixels, (0, 0), 0.8) + noise).clip(0, 255).astype(np.uint8)


@cache
def get_references():
    single = Reference(render_photo())
    return single, single.with_capture(render_photo([STAIN], seed=1), "stained.png")


def test_with_capture_dismisses_a_shared_stain_and_leaves_the_original_alone(inspector):
    board = np.rot90(render_photo([STAIN], seed=2))
    assert [inspector.inspect(board, reference).verdict for reference in get_references()] == ["review", "pass"]


@pytest.mark.parametrize("stains", [[STAIN, (10, 18, 0.6)], [(21, 18, 1)]], ids=["elsewhere", "larger"])
def test_with_capture_keeps_a_stain_that_no_good_board_has(inspector, stains):
    assert len(inspector.inspect(render_photo(stains, seed=2), get_references()[1]).defects) == 1


def test_with_capture_keeps_an_open(inspector):
    result = inspector.inspect(render_photo([STAIN], cut_x=14, seed=2), get_references()[1])
    assert (result.verdict, result.defects.class_names.tolist()) == ("fail", ["open"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cut_x": 14}, "fails with open"), ({"traces": [[(4, 4), (25, 17)], [(4, 17), (9, 12)]]}, "reference")],
)
def test_with_capture_refuses_a_defective_board_and_another_design(options, message):
    with pytest.raises(PcbscopeError, match=rf"^b\.png: .*{message}"):
        get_references()[0].with_capture(render_photo(**options), "b.png")


@pytest.mark.parametrize(
    ("class_name", "severity", "is_confirmed", "expected"),
    [
        ("spur", "unsure", None, True),
        ("spur", "major", None, False),
        ("spur", "unsure", True, False),
        ("open", "unsure", False, False),
        ("missing_hole", "unsure", None, False),
    ],
)
def test_is_dismissible_excludes_connectivity_holes_and_failures(class_name, severity, is_confirmed, expected):
    assert (
        is_dismissible(Defect(class_name, 0.5, [0, 0, 9, 9], severity, Measurement(confirmed=is_confirmed))) is expected
    )


def test_reference_command_stores_further_good_boards(cli, inspector, save, tmp_path):
    sources = [save(render_photo(), "a.png"), save(render_photo([STAIN], seed=1), "b.png")]
    status, output, _ = cli("reference", *sources, "--out", tmp_path / "b.ref")
    assert (status, "b.png, with 1 false calls" in output) == (0, True)
    reference = Reference(tmp_path / "b.ref")
    assert reference.captures[0].false_calls == get_references()[1].captures[0].false_calls
    assert inspector.inspect(render_photo([STAIN], seed=2), reference).verdict == "pass"


def test_reference_takes_a_good_photo_beside_gerbers(save, tmp_path):
    commands = [format_strokes(*trace, aperture=12) + format_flashes(*trace, aperture=13) for trace in TRACES]
    write_files(tmp_path, {"b.gtl": create_gerber("%ADD12C,0.48*%%ADD13C,1.4*%", *commands)})
    reference = Reference([save(render_photo(), "good.png"), tmp_path / "b.gtl"], dpi=2.5 * DPI)
    assert reference.artwork.files == {"copper": ["b.gtl"]}
    assert [capture.name for capture in reference.captures] == [str(tmp_path / "good.png")]

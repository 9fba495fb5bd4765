import numpy as np
import pytest

from pcbscope import PcbscopeError, Reference
from tests.cam.helpers import (
    CASES,
    DPI,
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

COPPER = {"b.gtl": create_gerber(format_flashes(*PADS))}
PLANE = {"b.gtl": create_gerber(format_region(*create_rectangle(0, 0, 40, 40)))}


def create_bare_excellon(points, mm_per_unit, integer_count, decimal_count, zeros, header=""):
    """Return a drill file that states only `header` about its format."""

    def format_number(value):
        digits = f"{round(value / mm_per_unit * 10**decimal_count):0{integer_count + decimal_count}}"
        return {"LZ": digits.rstrip("0"), "TZ": digits.lstrip("0"), "both": digits}[zeros]

    hits = "".join(f"X{format_number(x)}Y{format_number(y)}\n" for x, y in points)
    return f"{header}%\nT1C{0.8 / mm_per_unit:.4f}\n{hits}M30\n"


def assert_hole_positions(artwork, expected):
    assert get_holes_mm(artwork)[:, :2] == pytest.approx(np.reshape(expected, (-1, 2)), abs=0.02)


@pytest.mark.parametrize(
    ("name", "side", "positions"),
    [
        ("drill-without-M48", "top", [10]),
        ("drill-as-gerber-no-x2", "top", [10]),
        ("x2-mixedplating-gerber", "bottom", [10]),
        ("inch-2.3-no-format", "top", [10, 20, 30]),
        ("inch-2.5-no-format", "top", [10, 20]),
        ("metric-LZ-no-format", "top", [10, 20]),
        ("metric-TZ-no-format", "top", [10, 20]),
        ("g91", "top", [10, 15]),
        ("altium-blind-buried", "top", [10]),
        ("altium-blind-buried", "bottom", [10]),
        ("kicad-blind-buried-names", "top", [10]),
        ("kicad-blind-buried-names", "bottom", [30, 10]),
        ("x2-buried-via-drill-option", "top", [10]),
    ],
)
def test_reference_finds_the_holes_of_each_case(name, side, positions):
    assert_hole_positions(Reference(CASES / name, side=side, dpi=DPI).artwork, np.repeat(positions, 2))


def test_reference_leaves_out_a_buried_drill_file_given_by_option():
    directory = CASES / "x2-buried-via-drill-option"
    artwork = Reference(directory / "b.gtl", drill=directory / "b-in1-in2.drl", dpi=DPI).artwork
    assert not artwork.holes
    assert "do not reach the top" in artwork.notes[0]


@pytest.mark.parametrize(
    ("name", "message"), [("one-bad-file-of-two", "most holes of b-NPTH.drl"), ("drill-repeat", "limit of 2,000,000")]
)
def test_reference_refuses_a_bad_drill_file(name, message):
    with pytest.raises(PcbscopeError, match=message):
        Reference(CASES / name, side="top")


def test_reference_routs_a_circle_and_keeps_its_center():
    reference = Reference(CASES / "rout-outline", side="top", dpi=DPI)
    values = [get_value(reference.artwork, reference.pixels(), *point) for point in [(20, 20), (35, 20), (5, 20)]]
    assert (values, reference.artwork.hole_count) == ([0, 255, 255], 1)


@pytest.mark.parametrize("zeros", ["LZ", "TZ", "both"])
@pytest.mark.parametrize("number_format", [(25.4, 2, 3), (25.4, 2, 5), (25.4, 4, 4), (1, 3, 2), (1, 4, 4), (1, 2, 4)])
def test_reference_infers_the_number_format_from_the_pads(tmp_path, number_format, zeros):
    artwork = prepare_artwork(tmp_path, COPPER | {"b.drl": create_bare_excellon(PADS, *number_format, zeros)})
    assert_hole_positions(artwork, PADS)


def test_reference_overrules_a_header_that_the_pads_contradict(tmp_path):
    drill = create_bare_excellon(PADS, 1, 3, 3, "TZ", header="M48\nMETRIC,LZ,000.000\n")
    assert_hole_positions(prepare_artwork(tmp_path, COPPER | {"b.drl": drill}), PADS)


def test_reference_reads_whole_numbers_among_decimal_coordinates(tmp_path):
    drill = "M48\nMETRIC,LZ\nT1C0.8\n%\nT1\nX10.5Y20\nX7.25Y3.5\nM30\n"
    assert_hole_positions(prepare_artwork(tmp_path, PLANE | {"b.drl": drill}), [(10.5, 20), (7.25, 3.5)])


def test_reference_applies_the_format_of_the_plated_file_to_the_other(tmp_path):
    files = {
        "a-NPTH.drl": create_bare_excellon([(2, 3)], 1, 4, 4, "TZ"),
        "b-PTH.drl": create_bare_excellon(PADS, 1, 4, 4, "TZ"),
    }
    artwork = prepare_artwork(tmp_path, COPPER | files)
    assert_hole_positions(artwork, [(2, 3), *PADS])
    assert [hole.is_plated for hole in artwork.holes[:2]] == [False, True]


@pytest.mark.parametrize(
    ("companions", "drill_format"),
    [
        ({}, "mm,4.4,TZ"),
        ({}, "TZ 4:4 metric"),
        ({"nc_param.txt": "INTEGER-PLACES 4\nDECIMAL-PLACES 4\nOUTPUT-UNITS METRIC\nSUPPRESS-LEAD-ZEROES YES"}, None),
    ],
)
def test_reference_needs_an_option_or_companion_for_an_ambiguous_format(tmp_path, companions, drill_format):
    files = PLANE | {"b.drl": create_bare_excellon([(12, 31), (25, 8)], 1, 4, 4, "TZ")}
    with pytest.raises(PcbscopeError, match=r"b\.drl does not state.*--drill-format"):
        prepare_artwork(tmp_path, files)
    assert_hole_positions(prepare_artwork(tmp_path, companions, drill_format=drill_format), [(12, 31), (25, 8)])


@pytest.mark.parametrize("drill_format", ["", "furlong", "mm,inch", "2.4.6"])
def test_reference_refuses_a_malformed_drill_format(tmp_path, drill_format):
    with pytest.raises(PcbscopeError, match=r"drill format .* is not valid"):
        prepare_artwork(tmp_path, COPPER, drill_format=drill_format)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (create_excellon(PADS)[:-20], "truncated"),
        (create_excellon([(x + 1.5, y - 2) for x, y in PADS]), r"shifted by \(-1.50, 2.00\) mm"),
        (create_excellon([(x, 25 - y) for x, y in PADS]), "mirrored"),
        ("", "empty or not in Excellon"),
        ("T\a\2#\1v  2", "empty or not in Excellon"),
    ],
    ids=["truncated", "shifted", "mirrored", "empty", "binary"],
)
def test_reference_never_drops_or_misplaces_a_drill_file(tmp_path, text, message):
    with pytest.raises(PcbscopeError, match=rf"b\.drl.*{message}"):
        prepare_artwork(tmp_path, COPPER | {"b.drl": text})


@pytest.mark.parametrize(
    ("names", "top_count", "bottom_count"),
    [
        (["drill_1_16.xln", "drill_1_2.xln", "drill_2_15.xln"], 2, 1),
        (["b-1-4.drl", "b-3-4.drl", "b-2-3.drl"], 1, 2),
        (["b.drl", "b-front-in1.drl", "b-in2-back.drl"], 2, 2),
        (["b-rev-2-3.drl", "b-rev-2-3-np.drl", "b.xln"], 3, 3),
    ],
)
def test_reference_reads_layer_spans_from_names(tmp_path, names, top_count, bottom_count):
    files = {name: create_excellon([pad]) for name, pad in zip(names, PADS, strict=False)}
    files |= COPPER | {"b.gbl": COPPER["b.gtl"]}
    counts = [len(prepare_artwork(tmp_path, files, side).holes) for side in ("top", "bottom")]
    assert counts == [top_count, bottom_count]


def test_reference_infers_blind_vias_from_the_pads(tmp_path):
    vias = [(x + 0.5, y + 2) for x, y in PADS]
    files = {
        "b.gbl": create_gerber(format_flashes(*PADS, *vias)),
        "1.exc": create_excellon(PADS),
        "2.exc": create_excellon(vias),
    }
    assert [len(prepare_artwork(tmp_path, COPPER | files, side).holes) for side in ("top", "bottom")] == [10, 20]


def test_reference_drills_the_side_without_pads_of_a_single_sided_board(tmp_path):
    files = PLANE | {"b.gbl": COPPER["b.gtl"], "b.drl": create_bare_excellon(PADS, 1, 4, 4, "TZ")}
    assert_hole_positions(prepare_artwork(tmp_path, files), PADS)


def test_reference_counts_a_hole_in_two_files_once_and_skips_drill_drawings(tmp_path):
    symbols = create_gerber(format_strokes((1, 1), (2, 2), (1, 2)))
    files = {"a.drl": create_excellon(PADS), "via.drl": create_excellon([(x + 0.006, y) for x, y in PADS[:4]])}
    assert len(prepare_artwork(tmp_path, COPPER | files | {"drill.gbr": symbols, "drl_map.gbr": symbols}).holes) == 10


def test_reference_reads_slots_from_a_gerber_drill_file(tmp_path):
    slots = ["%ADD12O,1X4*%", format_flashes((9, 9), aperture=12), format_strokes((20, 9), (24, 9), aperture=11)]
    artwork = prepare_artwork(
        tmp_path, PLANE | {"x.gbr": create_gerber("%TF.FileFunction,NonPlated,1,2,NPTH*%", *slots)}
    )
    holes = get_holes_mm(artwork)
    assert [*sorted(holes[0, [1, 3]]), holes[0, 4], *holes[1]] == pytest.approx(
        [7.5, 10.5, 1, 20, 9, 24, 9, 2], abs=0.01
    )
    assert not artwork.holes[0].is_plated


def test_reference_marks_a_slot_without_a_tool_as_uninspected(tmp_path):
    artwork = prepare_artwork(tmp_path, PLANE | {"b.rou": "%\nM71\nT01\nG00X10.Y10.\nM15\nG01X15.\nM16\nM30\n"})
    [(_, box)] = artwork.uninspected_regions
    assert box == pytest.approx([99, 299, 181, 331])

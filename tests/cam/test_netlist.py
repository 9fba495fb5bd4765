import pytest

from pcbscope import PcbscopeError
from tests.cam.helpers import (
    PADS,
    create_gerber,
    create_rectangle,
    format_flashes,
    format_region,
    format_strokes,
    prepare_artwork,
)

COPPER = {"b.gtl": create_gerber(format_flashes(*PADS)), "b.gbl": create_gerber(format_flashes(*PADS))}


def create_netlist(points, units="CUST 1", steps_per_mm=1000):
    """The first point is on the top only, and the second on the bottom only."""
    lines = [f"P  UNITS {units}", "P  NNAME0     A_NAME_OF_MORE_THAN_14_CHARACTERS"]
    for index, (x, y) in enumerate(points):
        name = f"N{index}" if index else "NNAME0"
        access = {0: 1, 1: 4}.get(index, 0)
        position = f"X{round(x * steps_per_mm):+07}Y{round(y * steps_per_mm):+07}"
        lines.append(f"327{name:14}   U1    -1          A{access:02}{position}X0200Y0200R000S2")
    return "\n".join([*lines, "378N2             L01 X10 X+1Y+1", "999", ""])


def get_net_positions(artwork):
    (scale_x, _, left), (_, scale_y, top) = artwork.to_mm
    return {name: (round(left + x * scale_x, 1), round(top + y * scale_y, 1)) for name, x, y in artwork.net_points}


def test_reference_reads_x2_nets_of_pads_traces_and_regions(tmp_path):
    copper = create_gerber(
        "%TO.N,VCC*%" + format_flashes((5, 5)),
        "G04 #@! TO.N,/\\u00B5C*" + format_strokes((10, 5), (20, 5), aperture=11),
        "%TO.N,GND*%" + format_region((0, 10), (20, 10), (20, 30), (18, 30), (18, 12), (0, 12)),
        "%TO.N,N/C*%" + format_flashes((25, 5)),
        "%TO.N,VCC*%%TD*%" + format_flashes((30, 5)),
    )
    positions = get_net_positions(prepare_artwork(tmp_path, {"b.gtl": copper}))
    assert positions == {"VCC": (5, 5), "/µC": (15, 5), "GND": (19, 21)}


def test_reference_does_not_give_a_pour_s_net_to_a_pad_in_its_clearance(tmp_path):
    pour = "%TO.N,GND*%" + format_region(*create_rectangle(0, 0, 20, 20))
    clearance = "%TD*%%LPC*%" + format_region(*create_rectangle(8, 8, 12, 12))
    copper = create_gerber(pour, clearance, "%LPD*%%TO.N,VCC*%" + format_flashes((10, 10)))
    positions = get_net_positions(prepare_artwork(tmp_path, {"b.gtl": copper}))
    assert positions["VCC"] == (10, 10)
    assert max(abs(coordinate - 10) for coordinate in positions["GND"]) > 2


@pytest.mark.parametrize(
    "netlist",
    [
        create_netlist(PADS),
        create_netlist(PADS, "CUST 0", 10_000 / 25.4),
        create_netlist([(x - 50, y) for x, y in PADS]),
    ],
    ids=["mm", "inch", "other origin"],
)
def test_reference_reads_the_netlist_points_of_its_side(tmp_path, netlist):
    top, bottom = (
        get_net_positions(prepare_artwork(tmp_path, COPPER | {"b.d356": netlist}, side)) for side in ("top", "bottom")
    )
    assert (top["A_NAME_OF_MORE_THAN_14_CHARACTERS"], top["N2"], bottom["N1"]) == ((5, 5), (11.2, 11.8), (8.1, 6.7))
    assert (len(top), len(bottom), "N1" in top) == (9, 9, False)


def test_reference_refuses_a_named_netlist_of_another_design_and_notes_a_found_one(tmp_path):
    artwork = prepare_artwork(tmp_path, COPPER | {"b.ipc": create_netlist([(y, x * 0.7) for x, y in PADS])})
    assert not artwork.net_points
    assert "b.ipc lie on copper; it is not used" in artwork.notes[0]
    with pytest.raises(PcbscopeError, match=r"points of the netlist b\.ipc lie on copper"):
        prepare_artwork(tmp_path, {}, netlist=tmp_path / "b.ipc")
    with pytest.raises(PcbscopeError, match="not an IPC-D-356 netlist"):
        prepare_artwork(tmp_path, {}, netlist=tmp_path / "b.gtl")

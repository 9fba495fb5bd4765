from itertools import pairwise

import numpy as np
import pytest

from pcbscope.core.types import Hole, Stage
from pcbscope.rules.checker import check_rules
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.limits import Limits
from tests.rules.boards import (
    PIXELS_PER_MM,
    Canvas,
    PadArray,
    create_geometry,
    simulate_photo,
    simulate_scan,
    summarize_findings,
)

PADS = PadArray()
WIDE_POSITION_TOLERANCE = {"hole_position_tolerance_mm": 1}


def simulate_hole_scan(**arguments):
    return simulate_scan(PADS.draw_drilled(**arguments))


def simulate_hole_photo(**arguments):
    return simulate_photo(PADS.draw_drilled(**arguments), hole_depth=PADS.draw_holes(**arguments))


@pytest.mark.parametrize("capture", [simulate_hole_scan, simulate_hole_photo])
@pytest.mark.parametrize(
    ("arguments", "class_name", "quantity", "value"),
    [
        ({"diameter": 0}, "missing_hole", None, None),
        ({"diameter": 12}, "drill_violation", "hole_diameter", 12),
        ({"diameter": 16}, "drill_violation", "hole_diameter", 16),
        ({"diameter": 32}, "drill_violation", "hole_diameter", 32),
        ({"offset": 8}, "drill_violation", "hole_offset", 8),
        ({"offset": 19}, "hole_breakout", "annular_ring", 0),
    ],
)
def test_check_rules_fails_and_measures_wrong_hole(capture, arguments, class_name, quantity, value):
    [finding] = check_rules(capture(**arguments), PADS.geometry).findings
    assert finding.class_name == class_name
    assert finding.severity in ("critical", "major")
    assert finding.measurement.quantity == quantity
    assert finding.measurement.remaining_px == pytest.approx(value, abs=0.5)


@pytest.mark.parametrize("capture", [simulate_hole_scan, simulate_hole_photo])
@pytest.mark.parametrize("arguments", [{}, {"diameter": 19}, {"diameter": 27}, {"offset": 2.5}])
def test_check_rules_accepts_hole_within_tolerances(capture, arguments):
    report = check_rules(capture(**arguments), PADS.geometry)
    assert report.findings == []
    assert report.drill_offset_px == pytest.approx((0.6, -0.4), abs=0.15)
    assert report.unchecked_hole_count == 0


def test_check_rules_allows_plating_only_in_plated_holes():
    holes = [hole._replace(is_plated=False) for hole in PADS.geometry.holes]
    report = check_rules(simulate_hole_scan(diameter=19), create_geometry(PADS.depth, holes=holes))
    assert summarize_findings(report) == [("drill_violation", "major")]


@pytest.mark.parametrize(
    ("offset", "ipc_class", "class_names"),
    [(8, 3, []), (11.2, 2, []), (11.2, 3, ["drill_violation"]), (14, 2, []), (14, 3, ["hole_breakout"])],
)
def test_check_rules_applies_ring_and_breakout_of_ipc_class(offset, ipc_class, class_names):
    mask = simulate_scan(PADS.draw_drilled(offset=offset), shift=(0, 0))
    report = check_rules(mask, PADS.geometry, Limits(ipc_class=ipc_class, **WIDE_POSITION_TOLERANCE))
    assert [finding.class_name for finding in report.findings] == class_names


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (Stage.ETCHED, []),
        (Stage.DRILLED, [("missing_hole", "critical")]),
        (Stage.FINISHED, [("missing_hole", "critical")]),
    ],
)
def test_check_rules_excuses_undrilled_board_only_when_etched(stage, expected):
    assert summarize_findings(check_rules(simulate_scan(PADS.depth), PADS.geometry, stage=stage)) == expected


def test_check_rules_reports_wrong_drill_size_as_one_finding():
    report = check_rules(simulate_hole_scan(diameter=15, other_diameter=15), PADS.geometry)
    assert summarize_findings(report) == [("drill_violation", "major")]


def test_check_rules_counts_hole_outside_valid_mask_as_unchecked():
    mask = simulate_hole_scan(diameter=0)
    mask.valid[108:148, 108:148] = 0
    report = check_rules(mask, PADS.geometry)
    assert report.findings == []
    assert report.unchecked_hole_count == 1


def test_check_rules_reports_extra_hole():
    holes = np.maximum(PADS.draw_holes(), PADS.draw_disk(40, 40, 20))
    [finding] = check_rules(simulate_photo(PADS.draw_drilled(), hole_depth=holes), PADS.geometry).findings
    assert (finding.class_name, finding.severity) == ("drill_violation", "major")
    assert finding.measurement.remaining_px == pytest.approx(20, abs=1)


def test_check_rules_reports_burr_in_hole():
    report = check_rules(simulate_scan(np.maximum(PADS.draw_drilled(), PADS.draw_disk(12, 0, 12))), PADS.geometry)
    assert summarize_findings(report) == [("drill_violation", "minor")]


def test_check_rules_fails_narrow_ring_that_is_etched_through():
    pads = PadArray(pad_diameter=36)
    cut = np.minimum(pads.draw_drilled(), -pads.draw_rectangle(15, 0, 12, 5))
    assert check_rules(simulate_scan(pads.draw_drilled()), pads.geometry).findings == []
    assert check_rules(simulate_scan(cut), pads.geometry).findings[0].severity == "major"


@pytest.mark.parametrize(
    ("half_length", "width", "is_accepted"), [(40, 20, True), (40, 30, False), (40, 12, False), (25, 20, False)]
)
def test_check_rules_measures_slot(half_length, width, is_accepted):
    canvas = Canvas(0.6)
    pad = canvas.draw_line((-40, 0), (40, 0), 50)
    slot = Hole(*canvas.convert_to_pixels(-40, 0), 20, *canvas.convert_to_pixels(40, 0))
    mask = simulate_scan(np.minimum(pad, -canvas.draw_line((-40, 0), (half_length, 0), width)))
    report = check_rules(mask, create_geometry(pad, holes=[slot]))
    assert summarize_findings(report) == ([] if is_accepted else [("drill_violation", "major")])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"offset": 3}, []),
        ({"diameter": 0}, [("missing_hole", "critical")]),
        ({"diameter": 16}, [("drill_violation", "major")]),
        ({"diameter": 32}, [("drill_violation", "major")]),
        ({"offset": 8}, [("drill_violation", "major")]),
    ],
)
def test_check_rules_applies_hole_tolerances_against_golden_scan(arguments, expected):
    golden = simulate_scan(PADS.draw_drilled(), shift=(0, 0), seed=1).fraction
    geometry = ReferenceGeometry(golden, pixels_per_mm=PIXELS_PER_MM, is_ideal=False)
    assert summarize_findings(check_rules(simulate_hole_scan(**arguments), geometry)) == expected


@pytest.mark.parametrize(("drilled_count", "class_names"), [(4, []), (3, ["missing_hole"])])
def test_check_rules_checks_only_presence_of_segments_of_routed_path(drilled_count, class_names):
    canvas = Canvas()
    segments = list(pairwise([(-60, -20), (-30, 0), (-20, 0), (10, -10), (80, -50)]))
    holes = [Hole(*canvas.convert_to_pixels(*start), 16, *canvas.convert_to_pixels(*end)) for start, end in segments]
    pour = canvas.draw_rectangle(0, 0, 220, 200)
    routed = np.max([canvas.draw_line(start, end, 16) for start, end in segments[:drilled_count]], axis=0)
    report = check_rules(simulate_scan(np.minimum(pour, -routed)), create_geometry(pour, holes=holes))
    assert [finding.class_name for finding in report.findings] == class_names


def test_check_rules_fails_hole_that_takes_its_pad():
    [finding, *_] = check_rules(simulate_hole_scan(diameter=50), PADS.geometry).findings
    assert (finding.class_name, finding.severity) == ("hole_breakout", "major")


def test_check_rules_does_not_measure_hole_of_photo_beyond_its_roundness():
    # Reflections on the wall make each rim a four-lobed shape, whose mean diameter is 5 px too large.
    lobes = [3 * np.cos(4 * np.arctan2(PADS.v - v, PADS.u - u)) for u, v in PADS.centers]
    holes = np.max([PADS.draw_disk(*center, 29) + lobe for center, lobe in zip(PADS.centers, lobes, strict=True)], 0)
    assert check_rules(simulate_photo(np.minimum(PADS.depth, -holes), hole_depth=holes), PADS.geometry).findings == []

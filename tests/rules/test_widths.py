import numpy as np
import pytest

from pcbscope.rules.checker import check_rules
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.findings import Measurement
from pcbscope.rules.limits import Limits
from pcbscope.rules.profiles import measure_widths
from pcbscope.rules.severity import assign_severity
from tests.rules.boards import (
    Bus,
    Canvas,
    create_geometry,
    simulate_photo,
    simulate_scan,
    summarize_findings,
)

BUS = Bus()
SIMULATORS = [simulate_scan, simulate_photo]


@pytest.mark.parametrize("angle", [0, 0.2, np.pi / 4, 1.3])
@pytest.mark.parametrize("width", [5.4, 17.7])
def test_reference_geometry_measures_narrowest_features_at_any_angle(width, angle):
    geometry = Bus(width, angle).geometry
    assert geometry.min_width_px == pytest.approx(width, abs=0.25)
    assert geometry.min_spacing_px == pytest.approx(width, abs=0.25)


def test_measure_widths_is_independent_of_misregistration():
    sections = BUS.geometry.sections[BUS.geometry.sections.tapers < 0.05]
    errors = measure_widths(simulate_photo(BUS.depth, shift=(1.5, 2.5)).fraction, sections) - sections.widths
    assert np.percentile(np.abs(errors), 95) < 0.5


@pytest.mark.parametrize("simulate", SIMULATORS)
@pytest.mark.parametrize("shift", [(0, 0), (0.7, -1), (-1.5, 2)])
def test_check_rules_finds_nothing_on_clean_board(simulate, shift):
    report = check_rules(simulate(BUS.depth, shift), BUS.geometry)
    assert report.findings == []
    assert report.uninspected_regions == []
    assert report.coverage == 1
    assert report.etch_bias_px == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(("simulate", "tolerance"), [(simulate_scan, 0.7), (simulate_photo, 0.7)])
@pytest.mark.parametrize(("is_gap", "class_name"), [(False, "width_violation"), (True, "spacing_violation")])
def test_check_rules_reports_taper_as_one_measured_finding(simulate, tolerance, is_gap, class_name):
    report = check_rules(simulate(BUS.draw_taper(6.6, is_gap)), BUS.geometry)
    assert summarize_findings(report) == [(class_name, "major")]
    assert report.findings[0].measurement[:2] == pytest.approx((6.6, 12), abs=tolerance)


@pytest.mark.parametrize(
    ("remaining_px", "limits", "finding_count"),
    [
        (11, Limits(), 0),
        (8, Limits(), 1),
        (8, Limits(width_reduction=45), 0),
        (8, Limits(spacing_reduction=45), 1),
        (8, Limits(width_reduction=45, min_width_mm=0.25), 1),
    ],
)
def test_check_rules_applies_percent_and_absolute_limits(remaining_px, limits, finding_count):
    report = check_rules(simulate_scan(BUS.draw_taper(remaining_px, False)), BUS.geometry, limits)
    assert summarize_findings(report) == [("width_violation", "major")] * finding_count


@pytest.mark.parametrize("simulate", SIMULATORS)
@pytest.mark.parametrize(
    ("bias", "expected"),
    [(-3.5, [("width_violation", "major")]), (-0.6, []), (0.6, []), (2.5, [("spacing_violation", "major")])],
)
def test_check_rules_reports_even_etch_bias_as_at_most_one_finding(simulate, bias, expected):
    report = check_rules(simulate(BUS.depth + bias), BUS.geometry)
    assert summarize_findings(report) == expected
    assert report.etch_bias_px == pytest.approx(bias, abs=0.15)
    assert report.etch_bias_limits_px == pytest.approx((-1.2, 1.2), abs=0.05)


def test_check_rules_reports_open_on_over_etched_board():
    report = check_rules(simulate_scan(BUS.draw_hairline(2, False) - 2), BUS.geometry)
    assert summarize_findings(report) == [("open", "critical"), ("width_violation", "major")]


@pytest.mark.parametrize(
    ("v", "diameter", "shape_class"),
    [(10, 16, "mouse_bite"), (0, 8, "pin_hole"), (30, 16, "spur"), (20, 8, "spurious_copper")],
)
def test_check_rules_names_and_measures_local_defect(v, diameter, shape_class):
    bus = Bus(20)
    disk = bus.draw_disk(5, v, diameter)
    is_added = shape_class.startswith("spur")
    report = check_rules(
        simulate_scan(np.maximum(bus.depth, disk) if is_added else np.minimum(bus.depth, -disk)), bus.geometry
    )
    [finding] = report.findings
    assert (finding.shape_class, finding.severity) == (shape_class, "major")
    assert finding.measurement[:2] == pytest.approx((12, 20), abs=0.8)
    assert np.linalg.norm(np.subtract(*finding.measurement.segment)) == pytest.approx(20, abs=1.5)


def test_check_rules_does_not_fail_loss_at_edge_of_pour():
    canvas = Canvas(0.1)
    pour = canvas.draw_rectangle(0, 0, 200, 100)
    report = check_rules(simulate_scan(np.minimum(pour, -canvas.draw_rectangle(0, 50, 120, 50))), create_geometry(pour))
    assert summarize_findings(report) == [("width_violation", "minor")]


@pytest.mark.parametrize(
    ("measurement", "severity"),
    [
        (Measurement(16, 20, quantity="width"), "minor"),
        (Measurement(15.9, 20, quantity="width"), "major"),
        (Measurement(15, 20, quantity="spacing"), "minor"),
        (Measurement(70, 140, quantity="width"), "minor"),
        (Measurement(0, 20, quantity="width"), "critical"),
        (Measurement(confirmed=True), "critical"),
        (Measurement(), "major"),
    ],
)
def test_assign_severity_compares_measurement_with_limits(measurement, severity):
    assert assign_severity(measurement, Limits(spacing_reduction=30), BUS.geometry) == severity


def test_check_rules_merges_findings_beyond_maximum_count():
    bites = np.max([BUS.draw_disk(u, 6, 12) for u in (-60, -20, 20, 60)], axis=0)
    mask = simulate_scan(np.minimum(BUS.depth, -bites))
    assert len(check_rules(mask, BUS.geometry).findings) == 4
    single, merged = check_rules(mask, BUS.geometry, config=RuleConfig(max_findings_per_class=2)).findings
    assert merged.box[2] - merged.box[0] > 4 * (single.box[2] - single.box[0])

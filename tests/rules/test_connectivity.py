from dataclasses import replace

import cv2
import numpy as np
import pytest

from pcbscope.rules import centerlines
from pcbscope.rules.checker import check_rules
from pcbscope.rules.detections import measure_detection
from pcbscope.rules.geometry import ReferenceGeometry
from tests.rules.boards import (
    Bus,
    Canvas,
    convert_to_fraction,
    create_geometry,
    simulate_photo,
    simulate_scan,
    summarize_findings,
)

BUS = Bus()
HAIRLINES = [(False, "open", ("N2",)), (True, "short", ("N2", "N3"))]


def compute_box(u, v, half_side=14):
    x, y = BUS.convert_to_pixels(u, v)
    return [x - half_side, y - half_side, x + half_side, y + half_side]


@pytest.mark.parametrize(("is_short", "class_name", "nets"), HAIRLINES)
def test_check_rules_names_nets_of_open_and_short(is_short, class_name, nets):
    report = check_rules(simulate_scan(BUS.draw_hairline(2, is_short)), BUS.geometry)
    assert summarize_findings(report) == [(class_name, "critical")]
    assert report.findings[0].measurement.nets == nets
    assert report.findings[0].measurement.confirmed


@pytest.mark.parametrize(("is_short", "class_name", "nets"), HAIRLINES)
def test_check_rules_reports_hairline_below_edge_level_as_unsure(is_short, class_name, nets):
    report = check_rules(simulate_photo(BUS.draw_hairline(2, is_short), blur_px=2, noise=0.015), BUS.geometry)
    assert summarize_findings(report) == [(class_name, "unsure")]
    assert report.findings[0].measurement.nets == nets


def test_check_rules_ignores_faint_spot_that_does_not_span_trace():
    bus = Bus(20)
    spotted = np.minimum(bus.depth, -bus.draw_disk(0, 0, 3))
    assert check_rules(simulate_photo(spotted, blur_px=1.5, noise=0.01), bus.geometry).findings == []


def test_check_rules_reports_faint_crack_across_pour():
    canvas = Canvas(0.2)
    pour = canvas.draw_rectangle(0, 0, 200, 150)
    cracked = np.minimum(pour, -canvas.draw_line((-105, -20), (-40, 80), 2))
    report = check_rules(simulate_photo(cracked, blur_px=2, noise=0.015), create_geometry(pour))
    assert summarize_findings(report) == [("open", "unsure")]


def test_check_rules_assumes_reference_outside_valid_mask():
    mask = simulate_scan(BUS.depth)
    mask.fraction[:, 100:140] = 0
    mask.valid[:, 100:140] = 0
    report = check_rules(mask, BUS.geometry)
    assert report.findings == []
    assert report.coverage == pytest.approx(0.78, abs=0.05)


def test_check_rules_finds_open_4_px_from_border():
    canvas = Canvas()
    trace = canvas.draw_rectangle(0, 0, 400, 10)
    mask = simulate_scan(np.minimum(trace, -canvas.draw_rectangle(-123, 0, 2, 20)), shift=(0, 0.5))
    assert summarize_findings(check_rules(mask, create_geometry(trace))) == [("open", "critical")]


@pytest.mark.parametrize("width", [3, 6, 30])
def test_check_rules_fails_missing_conductor_of_any_width(width):
    canvas = Canvas(0.5)
    trace = canvas.draw_line((-40, 90), (40, 90), width)
    others = Bus(8, 0.5).depth
    report = check_rules(simulate_scan(others), create_geometry(np.maximum(others, trace)))
    assert summarize_findings(report) == [("width_violation", "major")]


@pytest.mark.parametrize("width", [0.3, 1.2, 2])
def test_check_rules_marks_too_fine_conductor_as_uninspected(width):
    trace = BUS.draw_line((-40, 90), (40, 90), 1)
    copper = convert_to_fraction(np.maximum(BUS.depth, trace + max(width - 1, 0) / 2)).astype(float)
    copper[BUS.v > 80] *= min(width, 1)
    report = check_rules(simulate_scan(BUS.depth), ReferenceGeometry(copper.astype(np.uint8)))
    [region] = report.uninspected_regions
    x, y = BUS.convert_to_pixels(0, 90)
    assert "too fine" in region.cause
    assert region.box[0] < x < region.box[2]
    assert region.box[1] < y < region.box[3]
    assert report.coverage < 1


def test_check_rules_ignores_fine_gap_within_one_net():
    canvas = Canvas(0.3)
    slit = np.minimum(canvas.draw_rectangle(0, 0, 150, 150), -canvas.draw_rectangle(0, 0, 60, 1.5))
    split = np.minimum(slit, -canvas.draw_rectangle(0, 0, 200, 1.5))
    assert check_rules(simulate_scan(slit), create_geometry(slit)).uninspected_regions == []
    assert len(check_rules(simulate_scan(split), create_geometry(split)).uninspected_regions) == 1


def test_check_rules_ignores_filled_sliver_within_one_net():
    canvas = Canvas(0.3)
    pour = canvas.draw_rectangle(0, 0, 150, 150)
    geometry = create_geometry(np.minimum(pour, -canvas.draw_rectangle(0, 0, 60, 3.2)))
    assert geometry.min_spacing_px is None
    assert check_rules(simulate_scan(pour), geometry).findings == []


def test_check_rules_marks_short_fine_neck_as_uninspected_only_if_net_needs_it():
    canvas = Canvas(0.4)
    pinched = np.maximum(canvas.draw_disk(-20, 0, 36), canvas.draw_disk(20, 0, 36))
    pinched = np.maximum(pinched, canvas.draw_rectangle(0, 0, 20, 1.8))
    bypassed = np.max([pinched, *(canvas.draw_line((u, 0), (0, 60), 10) for u in (-25, 25))], axis=0)
    assert len(check_rules(simulate_scan(pinched), create_geometry(pinched)).uninspected_regions) == 1
    assert check_rules(simulate_scan(bypassed), create_geometry(bypassed)).uninspected_regions == []


@pytest.mark.parametrize(("pixels_per_mm", "region_count"), [(5, 1), (48, 0)])
def test_check_rules_marks_faint_gap_as_uninspected_only_if_it_can_be_etched(pixels_per_mm, region_count):
    pour = Canvas().draw_rectangle(0, 0, 150, 150)
    copper = convert_to_fraction(pour)
    copper[128] = np.minimum(copper[128], 150)
    report = check_rules(simulate_scan(pour), ReferenceGeometry(copper, pixels_per_mm=pixels_per_mm))
    assert len(report.uninspected_regions) == region_count


@pytest.mark.parametrize("scale", [1.7, 2.5, 4])
def test_reference_geometry_finds_no_fine_feature_in_soft_edges_of_enlarged_artwork(scale):
    copper = cv2.resize(Bus(6).geometry.copper[40:216, 40:216], None, fx=scale, fy=scale)
    assert ReferenceGeometry(copper).get_fine_features(2.5) == []


def test_check_rules_raises_detection_limit_with_blur_and_noise():
    limits = [
        check_rules(simulate_photo(BUS.depth, blur_px=blur_px, noise=noise), BUS.geometry).detection_limit_px
        for blur_px, noise in ((0.8, 0.02), (3, 0.02), (3, 0.07))
    ]
    assert limits[0] == 2
    assert limits[0] < limits[1] < limits[2]


def test_check_rules_ignores_specks_of_segmented_reference():
    specks = np.maximum(BUS.draw_disk(0, 90, 6), np.minimum(BUS.depth, -BUS.draw_disk(0, 0, 2)))
    geometry = ReferenceGeometry(simulate_scan(specks, shift=(0, 0), seed=1).fraction, is_ideal=False)
    assert check_rules(simulate_scan(BUS.depth), geometry).findings == []


def test_check_rules_rejects_mask_of_another_shape():
    with pytest.raises(ValueError, match=r"shape \(100, 256\)"):
        check_rules(simulate_scan(BUS.depth[:100]), BUS.geometry)


@pytest.mark.parametrize("level", [0, 255])
def test_check_rules_handles_uniform_images(level):
    uniform = np.full(BUS.depth.shape, level - 100.0)
    assert check_rules(simulate_scan(uniform), create_geometry(uniform)).findings == []
    assert check_rules(simulate_scan(uniform), BUS.geometry).findings[0].severity in ("critical", "major")


def test_extract_centerlines_is_independent_of_tiling(monkeypatch):
    whole_distance, whole = centerlines.extract_centerlines(BUS.geometry.copper)
    monkeypatch.setattr(centerlines, "_TILE_SIZE_PX", 100)
    tiled_distance, tiled = centerlines.extract_centerlines(BUS.geometry.copper)
    assert np.array_equal(tiled_distance, whole_distance)
    assert sorted(tiled.centers.tolist()) == sorted(whole.centers.tolist())


@pytest.mark.parametrize(("is_short", "class_name", "nets"), HAIRLINES)
def test_measure_detection_confirms_only_change_of_connectivity(is_short, class_name, nets):
    box = compute_box(10, is_short * 12)
    severed = simulate_scan(BUS.draw_hairline(3, is_short))
    faint = simulate_photo(BUS.draw_hairline(2, is_short), blur_px=2, noise=0.01)
    clean = simulate_scan(BUS.depth)
    hidden = replace(clean, valid=np.zeros_like(clean.valid))
    measurements = [measure_detection(class_name, box, mask, BUS.geometry) for mask in (severed, faint, clean, hidden)]
    assert [measurement.confirmed for measurement in measurements] == [True, None, False, None]
    assert measurements[0].nets == nets


def test_measure_detection_measures_mouse_bite_and_contradicts_open():
    mask = simulate_photo(np.minimum(BUS.depth, -BUS.draw_disk(0, 6, 12)), blur_px=0.8)
    bite = measure_detection("mouse_bite", compute_box(0, 4), mask, BUS.geometry)
    assert bite[:2] == pytest.approx((6, 12), abs=0.5)
    assert measure_detection("open", compute_box(0, 4), mask, BUS.geometry).confirmed is False


@pytest.mark.parametrize(
    ("class_name", "box"), [("mouse_bite", compute_box(0, 4)), ("scratch", compute_box(0, 4)), ("open", [-9, 5, -2, 9])]
)
def test_measure_detection_returns_no_values_without_measurable_defect(class_name, box):
    assert not any(measure_detection(class_name, box, simulate_photo(BUS.depth), BUS.geometry))


def generate_layout(canvas, rng):
    """Traces, pads and a pour at random, each cleared from the earlier ones. Slivers are removed."""
    depth = canvas.draw_rectangle(*rng.uniform(-70, 70, 2), *rng.uniform(60, 160, 2))
    for _ in range(7):
        corners = rng.uniform(-110, 110, (3, 2))
        width = rng.uniform(6, 20)
        parts = [canvas.draw_line(corners[index], corners[index + 1], width) for index in (0, 1)]
        net = np.max([*parts, canvas.draw_disk(*corners[0], width + rng.uniform(0, 20))], axis=0)
        depth = np.maximum(np.minimum(depth, -net - rng.uniform(6, 16)), net)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    opened = cv2.morphologyEx((depth > 0).view(np.uint8), cv2.MORPH_OPEN, kernel)
    smoothed = cv2.GaussianBlur(cv2.morphologyEx(opened, cv2.MORPH_CLOSE, kernel).astype(np.float32), (0, 0), 1)
    return 2.5 * (smoothed - 0.5)


def count_conductors(depth):
    """The number of copper components, without crumbs."""
    stats = cv2.connectedComponentsWithStats((depth > 0).view(np.uint8))[2]
    return int((stats[1:, cv2.CC_STAT_AREA] >= 150).sum())


def generate_connectivity_change(canvas, depth, width_px, rng):
    """Draw random lines, of copper or substrate, until one changes the number of conductors."""
    conductor_count = count_conductors(depth)
    is_short = rng.random() < 0.5
    for _ in range(200):
        start = rng.uniform(-110, 110, 2)
        line = canvas.draw_line(start, (start + rng.normal(0, 25, 2)).clip(-120, 120), width_px)
        changed = np.maximum(depth, line) if is_short else np.minimum(depth, -line)
        if np.sign(count_conductors(changed) - conductor_count) == (-1 if is_short else 1):
            return changed
    return None


@pytest.mark.parametrize("seed", range(30))
def test_check_rules_never_passes_connectivity_change_at_detection_limit(seed):
    rng = np.random.default_rng(seed)
    canvas = Canvas()
    depth = generate_layout(canvas, rng)
    options = {"shift": rng.uniform(-0.7, 0.7, 2), "seed": seed}
    simulate = simulate_scan
    if seed % 2:
        simulate = simulate_photo
        options |= {"blur_px": rng.uniform(0.5, 1.7), "noise": rng.uniform(0.01, 0.04)}
    geometry = create_geometry(depth)
    if seed % 3 == 0:
        geometry = ReferenceGeometry(
            simulate(depth, **options | {"shift": (0, 0), "seed": 99}).fraction, is_ideal=False
        )
    clean = check_rules(simulate(depth, **options), geometry)
    assert clean.findings == []

    changes = [generate_connectivity_change(canvas, depth, clean.detection_limit_px, rng) for _ in range(5)]
    reports = [check_rules(simulate(changed, **options), geometry) for changed in changes if changed is not None]
    assert reports
    assert all(report.findings for report in reports)

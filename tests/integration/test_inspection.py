"""`Inspector.inspect` on generated boards, with and without a reference image."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from pcbscope import Inspector, PcbscopeError, Reference
from pcbscope.core.boxes import compute_centers, compute_iou, transform_boxes
from pcbscope.core.detections import Detections
from pcbscope.core.transforms import transform_points
from pcbscope.inference.detector import Detector
from pcbscope.inspection.visualization import draw_annotated_image
from pcbscope.synthesis.generator import generate_board
from pcbscope.synthesis.rendering import MASK_COLORS
from tests.helpers import assert_finds_exactly, count_matches, fill_region, list_causes


@pytest.fixture(scope="module")
def photo_reference(photo):
    return Reference(photo.reference)


def simulate_capture(pixels, rng):
    """At any angle, in another size and illumination, on a background. Also returns the 2x3 transform."""
    height, width = pixels.shape[:2]
    side = int(1.15 * np.hypot(width, height))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), rng.uniform(0.9, 1.1))
    matrix[:, 2] += (side - width) / 2, (side - height) / 2
    warped = cv2.warpAffine(pixels, matrix, (side, side), borderValue=(70, 70, 70))
    gain = np.linspace(*rng.uniform(0.8, 1.2, 2), side)[:, None, None]
    matrix[:, 2] += 0.5 - matrix[:, :2].sum(axis=1) / 2  # from pixel centers to pixel corners
    return (warped * gain).clip(0, 255).astype(np.uint8), matrix


def draw_bus():
    bus = np.full((320, 320), 255, np.uint8)
    for x in range(40, 320, 80):
        cv2.line(bus, (x, 50), (x, 270), 0, 16)
        for y in (50, 270):
            cv2.circle(bus, (x, y), 28, 0, cv2.FILLED)
    return bus


@pytest.mark.parametrize("modality", ["photo", "scan"])
def test_inspect_finds_every_defect_once_with_a_reference(inspector, request, modality):
    board = request.getfixturevalue(modality)
    result = inspector.inspect(board.image, board.reference)
    assert_finds_exactly(result, board.ground_truth)
    assert result.model == f"{modality}-reference"


@pytest.mark.parametrize("modality", ["photo", "scan"])
def test_inspect_fails_a_defective_board_without_a_reference(inspector, request, modality):
    board = request.getfixturevalue(modality)
    result = inspector.inspect(board.image)
    assert (result.verdict, result.model) == ("fail", modality)
    assert count_matches(result.defects, board.ground_truth).sum() >= len(board.ground_truth) - 1
    assert "only the known defect classes" in result.notes[0]


def test_inspect_gives_review_and_advice_for_a_clean_board_without_a_reference(inspector):
    result = inspector.inspect(draw_bus())
    assert (result.verdict, len(result.defects), result.coverage) == ("review", 0, None)
    assert "To get a pass" in result.notes[0]


@pytest.mark.parametrize("color", MASK_COLORS)
def test_inspect_names_defects_and_passes_a_clean_board_under_another_lamp(inspector, color):
    defective, clean = (
        generate_board(5, "photo", (1100, 900), count, colour=color, pitch=40, with_reference=True) for count in (7, 0)
    )
    detections = inspector.inspect(defective.image, defective.reference).defects
    assert (compute_iou(detections.boxes, defective.ground_truth.boxes) > 0).any(axis=0).mean() > 0.8
    assert count_matches(detections, defective.ground_truth).astype(bool).mean() >= 0.8
    reference = Reference(clean.reference)
    # On a white mask, the relief that another lamp changes is stronger than the copper's own contrast.
    assert inspector.inspect(clean.image, reference).verdict in (("pass", "review") if color == "white" else ("pass",))
    assert inspector.inspect(cv2.convertScaleAbs(clean.reference, alpha=0.85), reference).verdict == "pass"


@pytest.mark.parametrize("seed", range(4))
def test_inspect_recovers_a_random_placement(inspector, photo, photo_reference, seed):
    capture, matrix = simulate_capture(photo.image, np.random.default_rng(seed))
    expected = photo.ground_truth.replace_boxes(transform_boxes(photo.ground_truth.boxes, matrix))
    assert count_matches(inspector.inspect(capture, photo_reference).defects, expected).all()
    clean = inspector.inspect(simulate_capture(photo.reference, np.random.default_rng(seed))[0], photo_reference)
    recovered = transform_points(compute_centers(expected.boxes), np.array(clean.copies[0].to_reference))
    assert (clean.verdict, recovered) == ("pass", pytest.approx(compute_centers(photo.ground_truth.boxes), abs=1))


@pytest.mark.parametrize("etch", [cv2.erode, cv2.dilate])
def test_inspect_keeps_a_reference_with_other_trace_widths_in_place(inspector, scan, etch):
    result = inspector.inspect(scan.image, etch(scan.reference, np.ones((5, 5), np.uint8)))
    assert np.array(result.copies[0].to_reference) == pytest.approx(np.eye(3), abs=3)


def test_inspect_registers_a_shifted_scan(inspector, scan):
    result = inspector.inspect(scan.image, np.pad(scan.reference, ((23, 0), (11, 40)), constant_values=255))
    assert_finds_exactly(result, scan.ground_truth)


@pytest.mark.parametrize("zoom", [0.6, 2])
def test_inspect_accepts_a_reference_of_another_resolution(inspector, photo, zoom):
    reference = cv2.resize(photo.reference, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    assert_finds_exactly(inspector.inspect(photo.image, reference), photo.ground_truth)


@pytest.mark.parametrize("zoom", [0.5, 2.5])
def test_inspect_returns_boxes_in_the_file_frame_at_a_given_dpi(inspector, photo, zoom):
    image, reference = (cv2.resize(pixels, None, fx=zoom, fy=zoom) for pixels in (photo.image, photo.reference))
    result = inspector.inspect(image, reference, dpi=650 * zoom)
    assert_finds_exactly(result, photo.ground_truth.replace_boxes(photo.ground_truth.boxes * zoom))


def test_inspect_lists_each_defect_of_a_large_panel_once(inspector, scan):
    # The boards are 700 x 600 px, so the tiles' seams cross them at different positions.
    panel, reference = (np.tile(pixels, (6, 6)) for pixels in (scan.image, scan.reference))
    offsets = [(700 * x, 600 * y) * 2 for x in range(6) for y in range(6)]
    labels = scan.ground_truth
    result = inspector.inspect(panel, reference)
    assert_finds_exactly(
        result, Detections.concatenate(labels.replace_boxes(labels.boxes + shift) for shift in offsets)
    )
    assert draw_annotated_image(panel, result).height > 216 // 8 * 200


def test_inspect_names_the_cause_for_a_wrong_or_mirrored_reference(inspector, photo, photo_reference, scan):
    other_design = generate_board(9, "photo", (1501, 1103), 0, colour="green", pitch=36).image
    for image, reference, cause in (
        (photo.reference, other_design, "does not match"),
        (photo.reference[:, ::-1], photo_reference, "mirror"),
        (scan.reference, photo_reference, "reference is a photo"),
        (photo.reference, np.full_like(photo.reference, 90), "the reference <array> is blank"),
    ):
        result = inspector.inspect(image, reference)
        assert (result.verdict, len(result.defects)) == ("not_inspected", 0)
        assert cause in result.reason


def test_inspect_accepts_a_mirrored_bitmap_with_mirror(inspector, scan):
    assert_finds_exactly(inspector.inspect(scan.image, scan.reference[:, ::-1], mirror=True), scan.ground_truth)


@pytest.mark.parametrize("value", [(6, 62, 24), (14, 112, 44), 0, 255], ids=["etched", "copper", "dark", "glare"])
def test_inspect_lists_a_gross_fault_and_never_passes_it(inspector, photo, photo_reference, value):
    result = inspector.inspect(fill_region(photo.reference, np.s_[400:640, 600:840], value), photo_reference)
    assert result.verdict in ("review", "fail")
    assert compute_iou(result.defects.boxes, np.array([[600, 400, 840, 640]])).any()


def test_inspect_never_passes_a_missing_thin_trace(inspector, scan):
    bare = fill_region(scan.reference, np.s_[280:330], 255)
    assert inspector.inspect(bare, fill_region(bare, np.s_[303:307, 100:600], 0)).verdict != "pass"


def test_inspect_marks_the_part_of_a_board_that_is_out_of_view(inspector, photo, photo_reference):
    cropped = inspector.inspect(photo.reference[:, :1350], photo_reference)
    assert (cropped.verdict, set(list_causes(cropped))) == ("review", {"the board goes on beyond the image"})
    boxes = np.array([region.box for region in cropped.unseen])
    assert (boxes[:, 0].min(), boxes[:, 2].max()) == pytest.approx((1322, 1350), abs=8)
    assert cropped.coverage < 0.97
    larger = inspector.inspect(photo.reference, photo.reference[:, :1100])
    assert (larger.verdict, list_causes(larger)) == ("review", ["not in the reference"])


@pytest.mark.parametrize("cause", ["glare", "too dark", "out of focus"])
@pytest.mark.parametrize("with_reference", [False, True])
def test_inspect_reports_a_hidden_area_as_uninspected(inspector, photo, photo_reference, cause, with_reference):
    region = np.s_[300:800, 500:1000]
    value = {"glare": 255, "too dark": 3, "out of focus": cv2.GaussianBlur(photo.reference, (0, 0), 9)[region]}[cause]
    result = inspector.inspect(fill_region(photo.reference, region, value), photo_reference if with_reference else None)
    assert result.verdict in ("review", "fail")
    assert cause in list_causes(result)


@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (lambda pixels: np.full_like(pixels, 255), "blank"),
        (lambda pixels: np.full_like(pixels, 0), "blank"),
        (lambda pixels: np.full_like(pixels, (10, 100, 40)), "blank"),
        (lambda pixels: np.random.default_rng(0).normal(110, 12, pixels.shape).astype(np.uint8), "blank"),
        (lambda pixels: pixels // 12, "dark"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 7), "out of focus"),
        (lambda pixels: cv2.blur(pixels, (31, 1)), "motion"),
        (lambda pixels: cv2.resize(pixels, None, fx=0.125, fy=0.125, interpolation=cv2.INTER_AREA), "too few pixels"),
        (lambda pixels: pixels[:20, :20], "too small"),
    ],
)
@pytest.mark.parametrize("with_reference", [False, True])
def test_inspect_refuses_a_frame_that_shows_too_little(
    inspector, photo, photo_reference, degrade, cause, with_reference
):
    result = inspector.inspect(degrade(photo.reference), photo_reference if with_reference else None)
    assert result.verdict == "not_inspected"
    assert cause in result.reason


def test_min_score_changes_the_list_and_not_the_verdict(photo, photo_reference):
    for reference in (None, photo_reference):
        few, many = (Inspector(min_score=score).inspect(photo.image, reference) for score in (1, 0))
        assert (few.verdict, len(few.defects)) == ("fail", 0)
        assert many.verdict == "fail"
        assert len(many.defects) >= len(photo.ground_truth)


@pytest.mark.parametrize("name", ["scan", "scan-reference"])
def test_inspect_passes_no_board_with_a_model_that_failed_its_validation(scan, name):
    detector = Detector.load(name)
    weak = replace(detector, metadata=detector.metadata.model_copy(update={"validation": {"int8": {"ap50": 0.3}}}))
    assert Inspector(detector).inspect(draw_bus(), draw_bus()).verdict == "pass"
    result = Inspector(weak).inspect(draw_bus(), draw_bus())
    assert (result.verdict, "train it for longer" in result.notes[-1]) == ("review", True)
    assert Inspector(weak).inspect(scan.image, scan.reference).verdict == "fail"


@pytest.mark.parametrize("width", [100, 130, 160])
def test_inspect_refuses_a_thumbnail(inspector, photo, photo_reference, width):
    thumbnail = cv2.resize(photo.reference, (width, width * 3 // 4), interpolation=cv2.INTER_AREA)
    assert inspector.inspect(thumbnail, photo_reference).verdict == "not_inspected"


def test_inspect_reports_fine_traces_as_uninspected_when_typical_ones_are_just_resolved(
    inspector, photo, photo_reference
):
    result = inspector.inspect(cv2.resize(photo.reference, (200, 150), interpolation=cv2.INTER_AREA), photo_reference)
    assert result.verdict == "review"
    assert "too fine to check" in list_causes(result)[0]


def test_inspect_refuses_an_image_that_the_named_model_cannot_take(photo):
    assert "model is for a binarized scan" in Inspector("scan").inspect(photo.reference).reason
    with pytest.raises(PcbscopeError, match="needs a reference"):
        Inspector("photo-reference").inspect(photo.image)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"stage": "plated"}, "one of etched, drilled, finished, not 'plated'"), ({"boards": 0}, "at least 1, not 0")],
)
def test_inspect_raises_for_an_invalid_option(inspector, scan, options, message):
    with pytest.raises(PcbscopeError, match=message):
        inspector.inspect(scan.image, scan.reference, **options)


def test_inspect_gives_equal_results_in_several_threads(inspector, scan):
    images = [scan.image, scan.image[::-1], scan.image.T, scan.reference] * 3
    expected = [inspector.inspect(image, Reference(scan.reference)).to_dict() for image in images[:4]] * 3
    reference = Reference(scan.reference)
    with ThreadPoolExecutor(4) as pool:
        assert [result.to_dict() for result in pool.map(inspector.inspect, images, [reference] * 12)] == expected


@pytest.mark.parametrize("name", ["yolov8n-ca", "yolov8n-dee"])
def test_the_papers_models_inspect_both_photos_and_scans(photo, scan, name):
    inspector = Inspector(name)
    for board in (photo, scan):
        result = inspector.inspect(board.image)
        assert (result.model, result.verdict) == (name, "fail")
        assert count_matches(result.defects, board.ground_truth).astype(bool).sum() >= 3

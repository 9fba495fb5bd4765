"""Prepared files, ignore zones, panels, backgrounds and polarity."""

import cv2
import numpy as np
import pytest
from PIL import Image

from pcbscope import Inspector, Limits, Reference
from pcbscope.core.boxes import compute_centers
from pcbscope.core.transforms import transform_points
from pcbscope.inference.detector import Detector
from pcbscope.inspection.visualization import draw_annotated_image
from pcbscope.synthesis.generator import generate_board
from pcbscope.synthesis.rendering import generate_smooth_noise
from tests.helpers import assert_finds_exactly, count_matches, list_causes

SERIAL_BOX = (500, 400, 900, 520)


def print_serial(pixels, serial):
    return cv2.putText(pixels.copy(), serial, (520, 500), cv2.FONT_HERSHEY_SIMPLEX, 3, (235, 235, 235), 12)


def build_panel(rows):
    padding = ((40, 40), (40, 40), (0, 0))
    return np.vstack([np.hstack([np.pad(board, padding, constant_values=60) for board in row]) for row in rows])


@pytest.fixture(scope="module")
def board():
    return generate_board(6, "photo", (900, 640), 4, colour="green", pitch=30, with_reference=True, whole=True)


@pytest.fixture(scope="module")
def reference(board):
    return Reference(board.reference)


def test_a_prepared_file_keeps_zones_limits_and_scale(cli, inspector, photo, save, tmp_path):
    mask = np.zeros(photo.reference.shape[:2], np.uint8)
    mask[400:520, 500:900] = 255
    (tmp_path / "limits.toml").write_text("spacing_reduction = 35")
    source = save(print_serial(photo.reference, "0001"), "good.png")
    image = save(print_serial(photo.reference, "7358"))
    options = ["--ignore", save(mask, "mask.png"), "--limits", tmp_path / "limits.toml", "--dpi", 600]
    assert cli("reference", source, "--out", tmp_path / "good.ref", *options)[0] == 0
    assert [cli("inspect", image, "--reference", path)[0] for path in (source, tmp_path / "good.ref")] == [1, 0]
    prepared = Reference(tmp_path / "good.ref")
    assert (prepared.dpi, prepared.limits) == (600, Limits(spacing_reduction=35))
    detections = inspector.inspect(photo.image, prepared).defects
    assert count_matches(detections, photo.ground_truth).sum() >= len(photo.ground_truth) - 1


def test_ignore_zones_rotate_with_the_board(inspector, photo):
    reference = Reference(print_serial(photo.reference, "0001"), ignore=[SERIAL_BOX])
    assert inspector.inspect(np.rot90(print_serial(photo.reference, "7358")), reference).verdict == "pass"


@pytest.mark.parametrize("angle", [0, 31])
def test_each_board_of_a_panel_gets_its_own_verdict(inspector, board, reference, angle):
    good = board.reference
    bad = board.image
    panel = build_panel([[good, bad, good], [good[::-1, ::-1], good, bad[::-1, ::-1]]])
    panel = np.asarray(Image.fromarray(panel).rotate(angle, Image.BICUBIC, expand=True, fillcolor=(60, 60, 60)))
    result = inspector.inspect(panel, reference)
    verdicts = [copy.verdict for copy in result.copies]
    assert (result.verdict, sorted(verdicts), result.unseen) == ("fail", ["fail"] * 2 + ["pass"] * 4, ())
    assert angle or verdicts == ["pass", "fail", "pass", "pass", "pass", "fail"]
    assert len(result.defects) == 2 * len(board.ground_truth)
    for (class_name, _, box), attributes in zip(result.defects, result.details, strict=True):
        center = transform_points(
            compute_centers(np.array([box])), np.array(result.copies[attributes.copy].to_reference)
        )
        distances = np.linalg.norm(compute_centers(board.ground_truth.boxes) - center, axis=1)
        assert (distances.min() < 12, board.ground_truth.class_names[distances.argmin()]) == (True, class_name)
    assert draw_annotated_image(panel, result, reference).width == 1600


@pytest.mark.parametrize("intruder", ["another design", "blurred"])
def test_a_panel_with_an_uninspected_board_does_not_pass(inspector, board, reference, intruder):
    good = board.reference
    other_design = generate_board(8, "photo", (900, 640), 0, colour="green", pitch=36, whole=True).image
    last = other_design if intruder == "another design" else cv2.GaussianBlur(good, (0, 0), 6)
    result = inspector.inspect(build_panel([[good, good], [good, last]]), reference)
    assert result.verdict == "review"
    assert [copy.verdict for copy in result.copies].count("pass") == 3
    assert (np.array([region.box[:2] for region in result.unseen]) > (900, 640)).all()


def test_a_panel_with_fewer_boards_than_stated_does_not_pass(inspector, board, reference):
    panel = build_panel([[board.reference, board.reference]])
    assert inspector.inspect(panel, reference, boards=2).verdict == "pass"
    result = inspector.inspect(panel, reference, boards=3)
    assert (result.verdict, list_causes(result)) == ("review", ["only 2 of 3 boards were found"])


def test_a_board_that_is_nearly_all_ground_pour_passes(inspector):
    plain = generate_board(4, "photo", (900, 640), 0, colour="green", pitch=36, with_reference=True, whole=True)
    assert inspector.inspect(build_panel([[plain.image, plain.reference]]), plain.reference).verdict == "pass"


def test_a_patterned_background_is_not_part_of_the_board(inspector, board, reference):
    texture = generate_smooth_noise((1500, 2100), 9, np.random.default_rng(0))[..., None]
    table = (np.array([150, 115, 80]) + 22 * texture).clip(0, 255).astype(np.uint8)
    table[700:1340, 1000:1900] = board.reference
    assert inspector.inspect(table, reference).verdict == "pass"


def test_scan_polarity_is_settled_by_the_reference_or_the_image(inspector, scan):
    for image, reference in (
        (~scan.image, scan.reference),
        (~scan.image, ~scan.reference),
        (scan.image, ~scan.reference),
    ):
        assert_finds_exactly(inspector.inspect(image, reference), scan.ground_truth)
    negative = inspector.inspect(~scan.image)
    assert negative.to_dict()["defects"] == inspector.inspect(scan.image).to_dict()["defects"]
    assert "negative" in negative.notes[-1]


def test_dark_copper_in_a_reference_photo_gets_the_right_class_names(inspector, scan):
    def simulate_backlight(pixels):
        photo = np.where(pixels[..., None] > 127, (190, 225, 120), (28, 24, 22)).astype(np.uint8)
        return cv2.GaussianBlur(photo, (0, 0), 0.9)

    result = inspector.inspect(simulate_backlight(scan.image), simulate_backlight(scan.reference))
    is_connectivity = np.isin(scan.ground_truth.class_names, ("open", "short"))
    assert count_matches(result.defects, scan.ground_truth[is_connectivity]).tolist() == [1, 1]


def test_a_briefly_trained_model_inverts_no_scan(scan):
    detector = Detector.load("scan")
    briefly_trained = Detector(detector.metadata.model_copy(update={"steps": 500}), detector.backend)
    assert "polarity is unknown" in Inspector(briefly_trained).inspect(~scan.image).notes[-1]


def test_every_page_of_a_tiff_is_inspected(cli, inspector, scan, save, tmp_path):
    pages = [Image.fromarray(pixels) for pixels in (scan.reference, scan.image)]
    path = save(pages[0], "lot.tif", save_all=True, append_images=pages[1:])
    result = inspector.inspect(path, scan.reference)
    assert_finds_exactly(result, scan.ground_truth)
    assert (result.page, [(page.page, page.verdict) for page in result.other_pages]) == (2, [(1, "pass")])
    status, output, _ = cli("inspect", path, "--reference", save(scan.reference), "--out", tmp_path)
    assert (status, "page 1: PASS" in output, "page 2: FAIL" in output) == (1, True, True)
    assert (tmp_path / "lot-page-2.result.jpg").exists()


@pytest.mark.parametrize("modality", ["scan", "photo"])
def test_processing_in_bands_as_on_a_panel_changes_no_result(inspector, request, save, monkeypatch, modality):
    sample = request.getfixturevalue(modality)
    image = cv2.circle(sample.image.copy(), (350, 300), 85, (0, 0, 0), -1)  # a gross fault across the bands
    path = save(cv2.warpAffine(image, np.float32([[1, 0.004, 3], [-0.004, 1, 2]]), image.shape[1::-1], borderMode=1))
    expected = inspector.inspect(path, sample.reference).to_dict()
    monkeypatch.setattr("pcbscope.imaging.io._MIN_PANEL_PIXELS", 0)
    monkeypatch.setattr("pcbscope.registration.resampling._BAND_PIXEL_COUNT", 50_000)
    assert len(expected["defects"]) >= len(sample.ground_truth)
    assert inspector.inspect(path, sample.reference).to_dict() == expected

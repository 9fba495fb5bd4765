import pickle

import cv2
import numpy as np
import pytest

from pcbscope.imaging.io import BoardImage
from pcbscope.reference.reference import Reference
from pcbscope.registration import matcher
from pcbscope.registration.locator import RegistrationError, locate_boards
from tests.registration.boards import FINISHES, Camera, create_gerber_reference, render_board

MAX_ERROR_PX = 0.5


def locate_one(image, reference, **options):
    locations = locate_boards(image, reference, **options)
    assert len(locations.instances) == 1
    assert not locations.unmatched_regions
    return locations.instances[0]


@pytest.mark.parametrize("seed", range(10))
def test_locate_boards_is_accurate_at_random_rotation_scale_tilt_and_contrast(reference, seed):
    rng = np.random.default_rng(seed)
    camera = Camera(
        size=(900, 800),
        scale=rng.uniform(0.55, 0.9),
        angle=rng.uniform(0, 360),
        shift=rng.uniform(-30, 30, 2),
        tilt=30 if seed % 2 else rng.uniform(0, 30),
        tilt_direction=rng.uniform(0, 360),
        distortion=rng.uniform(-0.02, 0.02),
        bow_px=rng.uniform(0, 1),
    )
    registration = locate_one(camera.capture_image(render_board(reference, list(FINISHES)[seed % 5])), reference)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX
    assert not registration.is_mirrored
    assert not registration.is_inverted


def test_locate_boards_finds_a_board_that_fills_a_small_part_of_the_frame(reference):
    camera = Camera(size=(1400, 1000), scale=0.28, angle=37, shift=(400, -250))
    registration = locate_one(camera.capture_image(render_board(reference)), reference)
    assert registration.scale == pytest.approx(0.28, rel=0.01)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX


@pytest.mark.parametrize("camera", [Camera(shift=(380, 40), angle=5), Camera((700, 500), 2.4, 100, (150, -80))])
def test_locate_boards_registers_a_partly_visible_board(reference, camera):
    registration = locate_one(camera.capture_image(render_board(reference)), reference)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX * camera.scale


def test_locate_boards_is_not_biased_by_misprinted_legend_glare_or_a_large_defect(reference):
    board = render_board(reference, legend_shift_px=4)
    cv2.circle(board, (250, 250), 70, FINISHES["green"][2], cv2.FILLED)
    glare = cv2.GaussianBlur(cv2.circle(np.zeros_like(board), (520, 300), 70, (200, 200, 200), cv2.FILLED), (0, 0), 15)
    camera = Camera(angle=-8)
    registration = locate_one(camera.capture_image(cv2.add(board, glare)), reference)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX


@pytest.mark.parametrize("operation", [cv2.erode, cv2.dilate])
def test_locate_boards_centers_traces_that_are_etched_to_another_width(reference, operation):
    camera = Camera(angle=1.5, shift=(7, -4))
    etched = operation(reference.pixels(), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    assert camera.measure_error(locate_one(camera.capture_image(etched), reference), reference) < MAX_ERROR_PX


def test_locate_boards_registers_a_photo_to_a_photo_and_to_an_artwork_bitmap(reference):
    camera = Camera(angle=200, scale=0.8)
    image = camera.capture_image(render_board(reference, "bare"))
    for pixels in (render_board(reference, "backlit"), reference.pixels()):
        assert camera.measure_error(locate_one(image, Reference(pixels)), reference) < MAX_ERROR_PX


@pytest.mark.parametrize("is_inverted", [False, True])
def test_locate_boards_reports_the_polarity_of_a_scan(reference, is_inverted):
    pixels = ~reference.pixels() if is_inverted else reference.pixels()
    assert locate_one(Camera(angle=93).capture_image(pixels), reference).is_inverted == is_inverted


def test_locate_boards_picks_the_right_period_of_a_prototyping_board():
    pixels = np.full((420, 620), 255, np.uint8)
    for x in range(40, 600, 20):
        for y in range(40, 400, 20):
            cv2.circle(pixels, (x, y), 6, 0, cv2.FILLED)
    reference = Reference(pixels)
    camera = Camera((700, 480), shift=(17, -13), angle=1)
    assert camera.measure_error(locate_one(camera.capture_image(pixels), reference), reference) < MAX_ERROR_PX


def test_locate_boards_needs_no_search_if_the_board_lies_like_the_previous_one(reference, monkeypatch):
    board = render_board(reference)
    previous = locate_one(Camera(angle=130, scale=0.7).capture_image(board), reference)
    monkeypatch.setattr(matcher, "search_poses", lambda *_: pytest.fail("the global search ran"))
    camera = Camera(angle=132, scale=0.7, shift=(12, -9))
    registration = locate_one(camera.capture_image(board), reference, previous=previous)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX


def test_locate_boards_is_not_misled_by_a_wrong_dpi_or_previous_placement_of_a_nearly_symmetric_board(tmp_path):
    reference = create_gerber_reference(tmp_path, seed=2, trace_count=3)
    previous = locate_one(Camera().capture_image(reference.pixels()), reference)
    camera = Camera(angle=180)
    registration = locate_one(camera.capture_image(reference.pixels()), reference, previous=previous, dpi=150)
    assert camera.measure_error(registration, reference) < MAX_ERROR_PX


def test_locate_boards_refuses_a_mirror_image(reference):
    image = Camera(angle=20, scale=0.8).capture_image(np.ascontiguousarray(render_board(reference)[:, ::-1]))
    with pytest.raises(RegistrationError, match="mirror image") as raised:
        locate_boards(image, reference)
    assert raised.value.best.is_mirrored


def test_locate_boards_accepts_a_mirror_image_of_a_layer_without_a_side(tmp_path):
    create_gerber_reference(tmp_path, seed=0)
    reference = Reference((tmp_path / "board.gtl").rename(tmp_path / "copper.gbr"), dpi=400)
    image = Camera(angle=20, scale=0.8).capture_image(np.ascontiguousarray(reference.pixels()[::-1]))
    assert locate_one(image, reference).is_mirrored


def test_locate_boards_refuses_the_other_side_of_a_board(reference, tmp_path):
    other_side = create_gerber_reference(tmp_path, seed=3, trace_count=6)
    with pytest.raises(RegistrationError, match="other side"):
        locate_boards(Camera((500, 380), 0.6).capture_image(render_board(reference)), other_side)


def test_locate_boards_refuses_another_design_with_margin(reference, other_reference):
    cropped = Reference(other_reference.pixels()[90:-90])
    with pytest.raises(RegistrationError, match="another design") as raised:
        locate_boards(Camera((500, 380), 0.6).capture_image(render_board(reference)), cropped)
    assert raised.value.best.correlation < 0.2


@pytest.mark.parametrize(
    ("shape", "level", "cause"),
    [
        ((300, 400, 3), 140, "the image is blank"),
        ((300, 400), 255, "the image is blank"),
        ((300, 400, 3), 5, "too dark"),
        ((40, 400), 255, "too small"),
        ((64, 32_001), 255, "limit is 32,000 px"),
    ],
)
def test_locate_boards_names_the_cause_for_an_unusable_image(reference, shape, level, cause):
    with pytest.raises(RegistrationError, match=cause):
        locate_boards(BoardImage(np.full(shape, level, np.uint8)), reference)


def test_locate_boards_blames_a_blank_reference(reference):
    with pytest.raises(RegistrationError, match=r"the reference .* is blank"):
        locate_boards(BoardImage(reference.pixels()), Reference(np.full((300, 400), 255, np.uint8)))


def test_registration_error_keeps_its_message_when_pickled():
    assert str(pickle.loads(pickle.dumps(RegistrationError("cause")))) == "cause"


def test_locate_boards_disregards_ignore_zones(reference, other_reference):
    pixels = reference.pixels().copy()
    pixels[:, :400] = other_reference.pixels()[:, :400]
    image = Camera(angle=4).capture_image(reference.pixels())
    assert locate_one(image, Reference(pixels, ignore=[(0, 0, 400, reference.height)])).correlation > 0.85


def test_locate_boards_gives_the_same_bits_on_every_call(reference):
    image = Camera(angle=70, scale=0.8).capture_image(render_board(reference))
    first, *others = (locate_one(image, reference) for _ in range(3))
    for other in others:
        assert other.correlation == first.correlation
        assert np.array_equal(other.corners, first.corners)


@pytest.mark.parametrize("shift", [(-150, 0), (140, 20)])
def test_locate_boards_does_not_lay_the_edge_of_a_pour_on_the_outline(shift):
    board = np.full((400, 560, 3), (5, 60, 20), np.uint8)
    cv2.rectangle(board, (23, 23), (536, 376), (15, 110, 40), cv2.FILLED)
    for center in ((80, 150), (235, 125), (80, 300)):
        cv2.circle(board, center, 32, (5, 60, 20), cv2.FILLED)
        cv2.circle(board, center, 17, (215, 190, 110), cv2.FILLED)
    camera = Camera((1000, 480), shift=shift)
    image = camera.capture_image(np.pad(board, ((2, 2), (2, 2), (0, 0)), constant_values=140))
    reference = Reference(board)
    assert camera.measure_error(locate_one(image, reference), reference) < MAX_ERROR_PX

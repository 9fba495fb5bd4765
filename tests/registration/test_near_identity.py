import cv2
import numpy as np
import pytest

from pcbscope.imaging.io import BoardImage
from pcbscope.reference.reference import Reference
from pcbscope.registration.locator import RegistrationError, locate_boards
from tests.registration.boards import Camera, render_board


@pytest.fixture(scope="module")
def tile(reference):
    return np.where(reference.pixels()[60:480, 100:600] > 127, 255, 0).astype(np.uint8)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_locate_boards_returns_the_identity_for_a_defective_tile_in_register(tile, is_inverted):
    defective = tile.copy()
    for index in range(8):
        cv2.circle(defective, (50 + 55 * index, 40 + 45 * index), 7, 255 * (index % 2), cv2.FILLED)
    (registration,) = locate_boards(BoardImage(~defective if is_inverted else defective), Reference(tile)).instances
    assert registration.is_identity
    assert registration.is_inverted == is_inverted


def test_locate_boards_returns_the_identity_for_the_reference_photo_itself(reference):
    photo = render_board(reference)
    assert locate_boards(BoardImage(photo), Reference(photo)).instances[0].is_identity


@pytest.mark.parametrize("shift", [(1.4, -0.6), (-3, 2), (6, 5), (25, -14)])
def test_locate_boards_corrects_the_shift_of_a_tile(tile, shift):
    camera = Camera(tile.shape[::-1], shift=shift, angle=0.2)
    reference = Reference(tile)
    (registration,) = locate_boards(camera.capture_image(tile), reference).instances
    assert not registration.is_identity
    assert camera.measure_error(registration, reference) < 0.5


def test_locate_boards_accepts_a_defect_on_an_empty_tile():
    empty = np.full((640, 640), 255, np.uint8)
    defective = cv2.circle(empty.copy(), (200, 300), 10, 0, cv2.FILLED)
    (registration,) = locate_boards(BoardImage(defective), Reference(empty)).instances
    assert registration.is_identity


def test_locate_boards_does_not_take_an_unetched_tile_for_the_negative_of_an_empty_one():
    empty = np.full((640, 640), 255, np.uint8)
    assert not locate_boards(BoardImage(~empty), Reference(empty)).instances[0].is_inverted


def test_locate_boards_refuses_a_blank_tile_of_the_same_size(tile):
    with pytest.raises(RegistrationError, match="blank"):
        locate_boards(BoardImage(np.full_like(tile, 255)), Reference(tile))

import cv2
import numpy as np
import pytest

from pcbscope.core.detections import Detections
from pcbscope.segmentation.board_area import drop_off_board_detections, find_board_area
from pcbscope.synthesis.generator import generate_board
from pcbscope.synthesis.tiles.generator import generate_tile
from pcbscope.synthesis.tiles.layers import BoardLayers

BACKGROUNDS = {"paper": (235, 232, 225), "wood": (190, 140, 90), "cloth": (25, 25, 28)}


@pytest.fixture(scope="module")
def board():
    return generate_board(1, size=(960, 720), defects=0, colour="green", pitch=20, whole=True).image[::2, ::2]


def create_photo(board, corners, background=BACKGROUNDS["paper"]):
    photo = (np.random.default_rng(0).normal(0, 4, (900, 1200, 1)) + background).clip(0, 255).astype(np.uint8)
    for left, top in corners:
        window = photo[top : top + board.shape[0], left : left + board.shape[1]]
        window[:] = board[: window.shape[0], : window.shape[1]]
    return photo


def list_kept_points(photo, points):
    detections = Detections.from_labels(("open", (x - 9, y - 9, x + 9, y + 9)) for x, y in points)
    return [(x1 + 9, y1 + 9) for x1, y1, _, _ in drop_off_board_detections(detections, photo).boxes.tolist()]


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_drop_off_board_detections_keeps_the_corners_of_the_board_and_drops_the_background(board, background):
    photo = create_photo(board, [(300, 200)], BACKGROUNDS[background])
    on_board = [(300, 200), (779, 200), (300, 559), (779, 559), (500, 400)]
    assert list_kept_points(photo, [*on_board, (60, 60), (900, 400), (500, 700)]) == on_board


def test_drop_off_board_detections_accepts_a_gray_photo(board):
    photo = cv2.cvtColor(create_photo(board, [(300, 200)]), cv2.COLOR_RGB2GRAY)
    assert list_kept_points(photo, [(500, 400), (1000, 800)]) == [(500, 400)]


def test_drop_off_board_detections_keeps_a_second_board_that_leaves_the_frame(board):
    points = [(300, 300), (920, 680), (1100, 800), (1190, 890)]
    assert list_kept_points(create_photo(board, [(100, 100), (900, 660)]), points) == points


def test_drop_off_board_detections_keeps_every_defect_of_rendered_tiles():
    layers = BoardLayers.from_seed(2)
    for seed in range(20):
        tile = generate_tile(layers, seed)
        assert len(drop_off_board_detections(tile.ground_truth, tile.image)) == len(tile.ground_truth)


def test_find_board_area_returns_none_for_a_board_that_fills_the_frame(board):
    assert find_board_area(board) is None


def test_find_board_area_returns_none_for_a_close_up_of_one_pad():
    photo = np.full((400, 400, 3), (40, 42, 36), np.uint8)
    photo[100:300, 100:300] = (208, 142, 104)
    assert find_board_area(photo) is None


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 5000, 3), (30, 30)])
def test_find_board_area_returns_none_for_a_degenerate_image(shape):
    assert find_board_area(np.zeros(shape, np.uint8)) is None

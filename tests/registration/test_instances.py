import cv2
import numpy as np
import pytest

from pcbscope.registration.instances import EMPTY_POSITION_CAUSE, FOREIGN_CAUSE
from pcbscope.registration.locator import locate_boards
from tests.registration.boards import Camera, assemble_panel, render_board


def locate_in_panel(rows, reference, camera):
    """Returns the [row, column] of each instance, and the cause and [row, column] of each unmatched region."""
    panel = assemble_panel(rows, gap_px=20)
    locations = locate_boards(camera.capture_image(panel), reference)

    def find_cell(corners):
        center = camera.map_to_board(np.reshape(corners, (-1, 2)).mean(axis=0, keepdims=True), panel.shape)[0]
        return (center[::-1] / panel.shape[:2] * (len(rows), len(rows[0]))).astype(int).tolist()

    cells = [find_cell(instance.corners) for instance in locations.instances]
    return cells, [(cause, find_cell(box)) for cause, box in locations.unmatched_regions]


def test_locate_boards_lists_the_boards_of_a_tilted_panel_in_reading_order(reference):
    board = render_board(reference)
    turned = np.rot90(board, 2)
    camera = Camera((1200, 700), 0.42, angle=3, tilt=15)
    cells, regions = locate_in_panel([[board, turned, board], [turned, board, board]], reference, camera)
    assert cells == [[row, column] for row in range(2) for column in range(3)]
    assert not regions


@pytest.mark.parametrize("content", ["blank", "unetched", "foreign"])
def test_locate_boards_reports_the_corner_of_a_panel_that_holds_no_instance(reference, other_reference, content):
    board = reference.pixels()
    last = {
        "blank": np.full_like(board, 255),
        "unetched": ~reference.artwork.board,
        "foreign": other_reference.pixels(),
    }
    cells, regions = locate_in_panel([[board, board], [board, last[content]]], reference, Camera((950, 720), 0.6, 2))
    assert cells == [[0, 0], [0, 1], [1, 0]]
    assert regions == [(EMPTY_POSITION_CAUSE, [1, 1])]


def test_locate_boards_reports_a_skipped_position_in_a_row(reference):
    board = reference.pixels()
    row = [board, board, np.full_like(board, 255), board]
    _, regions = locate_in_panel([row], reference, Camera((1600, 320), 0.5))
    assert regions == [(EMPTY_POSITION_CAUSE, [0, 2])]


def test_locate_boards_reports_a_bare_laminate_at_the_end_of_a_row(reference):
    board = render_board(reference)
    laminate = board.copy()
    laminate[reference.artwork.board > 0] = board[reference.height // 2, 27]
    _, regions = locate_in_panel([[board, board, laminate]], reference, Camera((1300, 400), 0.5))
    assert regions == [(EMPTY_POSITION_CAUSE, [0, 2])]


@pytest.mark.parametrize("index", [1, 2])
def test_locate_boards_reports_an_unetched_board_beside_a_single_good_one(reference, index):
    board = reference.pixels()
    blank = np.full_like(board, 255)
    cells = [board, blank, blank, blank]
    cells[index] = ~reference.artwork.board
    _, regions = locate_in_panel([cells[:2], cells[2:]], reference, Camera((950, 720), 0.6, 2))
    assert regions == [(FOREIGN_CAUSE, [index // 2, index % 2])]


def test_locate_boards_reports_another_board_in_the_same_photo(reference, other_reference):
    row = [render_board(other_reference), render_board(reference)]
    cells, regions = locate_in_panel([row], reference, Camera((1000, 450), 0.6))
    assert cells == [[0, 1]]
    assert regions == [(FOREIGN_CAUSE, [0, 0])]


def test_locate_boards_finds_boards_that_lie_at_different_angles(reference):
    board = render_board(reference)
    color = board[0, 0].tolist()
    square = cv2.copyMakeBorder(board, 170, 170, 70, 70, cv2.BORDER_CONSTANT, value=color)
    size = square.shape[1::-1]
    rotation = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 35, 1)
    row = [square, cv2.warpAffine(square, rotation, size, borderValue=color)]
    assert locate_in_panel([row], reference, Camera((1000, 500), 0.53)) == ([[0, 0], [0, 1]], [])


def test_locate_boards_does_not_report_graph_paper(reference):
    board = np.pad(render_board(reference), ((250, 250), (300, 300), (0, 0)), mode="edge")
    is_line = (np.indices(board.shape[:2]) % 40 < 3).any(axis=0)
    board[is_line & (board == board[0, 0]).all(axis=2)] = (110, 120, 140)
    assert not locate_boards(Camera((800, 600), 0.6).capture_image(board), reference).unmatched_regions

import cv2
import numpy as np
import pytest

from pcbscope.core.detections import APPEARANCE_CLASSES, CLASSES
from pcbscope.synthesis.tiles.appearance import Process
from pcbscope.synthesis.tiles.generator import TILE_SIDE_PX, generate_tile


@pytest.fixture(scope="module")
def tiles(board):
    return [generate_tile(board, seed, with_reference=True) for seed in range(24)]


def test_generate_tile_returns_the_same_tile_for_the_same_seed(board, tiles):
    repeated = generate_tile(board, 3, with_reference=True)
    assert repeated.image.shape == repeated.reference.shape == (TILE_SIDE_PX, TILE_SIDE_PX, 3)
    assert repeated.image.dtype == repeated.reference.dtype == np.uint8
    assert np.array_equal(repeated.image, tiles[3].image)
    assert np.array_equal(repeated.reference, tiles[3].reference)
    assert list(repeated.ground_truth) == list(tiles[3].ground_truth)


def test_generate_tile_labels_every_class_inside_the_tile(tiles):
    assert {name for tile in tiles for name, _, _ in tile.ground_truth} == {*CLASSES, *APPEARANCE_CLASSES}
    boxes = np.vstack([tile.ground_truth.boxes for tile in tiles])
    assert boxes.min() >= 0
    assert boxes.max() <= TILE_SIDE_PX


def test_generate_tile_differs_from_its_reference_inside_every_label(tiles):
    for tile in tiles:
        difference = cv2.blur(cv2.absdiff(tile.image, tile.reference), (2, 2))
        for x1, y1, x2, y2 in tile.ground_truth.boxes.round().astype(int):
            assert difference[y1:y2, x1:x2].max() >= 8


@pytest.mark.parametrize(("process", "is_copper_dark"), [(Process.BACKLIT, True), (Process.INLINE, False)])
def test_generate_tile_reports_the_polarity_of_its_process(board, process, is_copper_dark):
    assert [generate_tile(board, seed, process=process).is_copper_dark for seed in range(3)] == [is_copper_dark] * 3

import numpy as np
import pytest

from pcbscope.core.types import Hole
from pcbscope.synthesis.tiles.layers import BoardLayers, Circle, draw_circles


@pytest.mark.parametrize("pixels_per_mm", [12, 32, 70])
def test_sample_tile_keeps_a_hole_at_the_center_of_its_pad(pixels_per_mm):
    copper = (draw_circles([Circle(150, 130, 24)], 300) * 255).astype(np.uint8)
    board = BoardLayers.from_masks(copper, None, None, None, (Hole(150.5, 130.5, 20, 150.5, 130.5),))
    tile = board.sample_tile(320, pixels_per_mm, np.random.default_rng(pixels_per_mm))
    (hole,) = tile.holes
    centroid = [np.average(axis, weights=tile.copper) for axis in np.indices(tile.copper.shape)[::-1]]
    assert centroid == pytest.approx([hole.x, hole.y], abs=0.2)
    assert hole.radius == pytest.approx(10 * pixels_per_mm / 32)


def test_from_masks_cuts_a_slot_out_of_the_board():
    board = BoardLayers.from_masks(np.zeros((60, 80), np.uint8), None, None, None, (Hole(20, 30, 10, 60, 30),))
    assert not len(board.holes)
    assert board.channels[[30, 10], 40, 3].tolist() == [0, 255]

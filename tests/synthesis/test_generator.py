import numpy as np

from pcbscope.synthesis.generator import generate_board


def test_generate_board_returns_the_same_image_only_for_the_same_seed():
    first, repeated, other = (generate_board(seed, size=(400, 300)) for seed in (1, 1, 2))
    assert first.image.shape == (300, 400, 3)
    assert np.array_equal(first.image, repeated.image)
    assert not np.array_equal(first.image, other.image)

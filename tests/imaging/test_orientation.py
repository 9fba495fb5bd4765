import numpy as np
import pytest

from pcbscope.imaging.orientation import compute_orientation_field


@pytest.mark.parametrize("levels", [(0, 255), (255, 0), (100, 125), ((90, 60, 30), (60, 90, 30))])
def test_compute_orientation_field_ignores_the_sign_size_and_color_of_the_contrast(levels):
    pixels = np.uint8(levels).repeat(24, axis=0)[None].repeat(48, axis=0)
    assert compute_orientation_field(pixels)[24, 24] == pytest.approx((1, 0), abs=0.1)
    assert compute_orientation_field(pixels.swapaxes(0, 1))[24, 24] == pytest.approx((-1, 0), abs=0.1)
    assert not compute_orientation_field(pixels)[:, :20].any()

import numpy as np
import pytest

from pcbscope.core.transforms import create_scaling
from pcbscope.imaging.pyramid import ImagePyramid


@pytest.mark.parametrize("spacing", [1, 3, 8])
def test_image_pyramid_keeps_coordinates_at_every_level(spacing):
    ramp = ImagePyramid(np.tile(np.arange(255, dtype=np.uint8), (101, 1)))
    x = np.float32([[40.5, 200.5]])
    assert ramp.sample(x, np.full_like(x, 50), spacing)[0].tolist() == pytest.approx([40, 200], abs=2)
    assert int(ramp.warp(create_scaling(spacing), (30, 10))[5, 20]) == pytest.approx(20.5 * spacing - 0.5, abs=2)

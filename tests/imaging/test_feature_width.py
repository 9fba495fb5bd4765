import numpy as np
import pytest

from pcbscope.imaging.feature_width import estimate_feature_width


@pytest.mark.parametrize("width", [5, 12, 30])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_estimate_feature_width_measures_a_noisy_bus_in_either_direction(width, axes):
    image = np.random.default_rng(0).normal(60, 2, (600, 900, 1))
    image[:240, np.arange(900) // width % 2 == 1] += 100
    assert estimate_feature_width(image.astype(np.uint8).transpose(axes)) == pytest.approx(width, abs=0.5)


def test_estimate_feature_width_returns_none_for_noise():
    assert estimate_feature_width(np.random.default_rng(0).normal(100, 5, (400, 400, 1)).astype(np.uint8)) is None

import pytest

from pcbscope.synthesis.tiles.layers import BoardLayers


@pytest.fixture(scope="package")
def board():
    return BoardLayers.from_seed(0)

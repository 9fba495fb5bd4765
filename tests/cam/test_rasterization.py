import numpy as np
import pytest
import shapely

from pcbscope import PcbscopeError
from pcbscope.cam import rasterization
from tests.cam.helpers import RenderedLayer, create_gerber, create_rectangle, format_region, format_strokes


def create_random_layer(seed):
    """Return a Gerber text with dark and clear strokes and triangles, and the same image as a polygon."""
    rng = np.random.default_rng(seed)
    commands = []
    expected = shapely.Polygon()
    for index in range(40):
        points = rng.uniform(-30, 30, (3, 2)).round(3)
        is_dark = rng.random() < 0.6
        commands += [
            "%LPD*%" if is_dark else "%LPC*%",
            format_region(*points) if index % 2 else format_strokes(*points, aperture=11),
        ]
        shape = shapely.Polygon(points) if index % 2 else shapely.LineString(points).buffer(1)
        expected = expected | shape if is_dark else expected - shape
    return create_gerber(*commands), expected & shapely.box(-25, -25, 25, 25)


@pytest.mark.parametrize("seed", range(3))
def test_rasterize_drawing_equals_polygon_clipping(seed):
    text, expected = create_random_layer(seed)
    layer = RenderedLayer(text)
    assert layer.area == pytest.approx(expected.area, rel=0.001)
    rows, columns = np.random.default_rng(seed).integers(0, 500, (2, 500))
    pixels = shapely.box(columns / 10 - 25, 24.9 - rows / 10, columns / 10 - 24.9, 25 - rows / 10)
    coverage = shapely.area(shapely.intersection(pixels, expected)) * 100
    assert np.abs(layer.coverage[rows, columns] / 255 - coverage).max() < 0.07


def test_rasterize_drawing_does_not_depend_on_its_batch_sizes(monkeypatch):
    text, _ = create_random_layer(0)
    expected = RenderedLayer(text).coverage
    monkeypatch.setattr(rasterization, "_BAND_PIXEL_COUNT", 60_000)
    monkeypatch.setattr(rasterization, "_BATCH_EDGE_COUNT", 300)
    monkeypatch.setattr(rasterization, "_BATCH_CROSSING_COUNT", 5000)
    assert np.array_equal(RenderedLayer(text).coverage, expected)


def test_rasterize_drawing_leaves_no_seam_and_does_not_widen_repeated_edges():
    whole = format_region(*create_rectangle(0.03, 0.03, 9.05, 9.05))
    halves = [
        format_region((0.03, 0.03), (9.05, 0.03), (9.05, 9.05)),
        format_region((0.03, 0.03), (0.03, 9.05), (9.05, 9.05)),
    ]
    expected = RenderedLayer(create_gerber(whole)).coverage
    assert np.array_equal(RenderedLayer(create_gerber(*halves)).coverage, expected)
    assert np.array_equal(RenderedLayer(create_gerber(whole, whole, whole)).coverage, expected)


def test_rasterize_drawing_refuses_too_many_operations():
    with pytest.raises(PcbscopeError, match="over the limit"):
        RenderedLayer(create_gerber("%SRX400Y400I0J0*%", format_strokes((0, -25), (0, 25))))

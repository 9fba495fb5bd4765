import cv2
import numpy as np
import pytest

from pcbscope.core.transforms import create_scaling, create_translation
from pcbscope.imaging.io import BoardImage
from pcbscope.registration import resampling
from pcbscope.registration.resampling import warp_to_image, warp_to_reference
from pcbscope.registration.transform import Registration
from tests.registration.boards import create_rotation

BOUNDS = np.array([0.0, 0, 300, 200])


@pytest.fixture
def registration():
    to_image = create_translation((60, 130)) @ create_rotation(20) @ create_scaling(1.2)
    x, y = np.meshgrid(np.linspace(0, 1, 41), np.linspace(0, 1, 41))
    return Registration(np.linalg.inv(to_image), BOUNDS, np.dstack([3 * np.sin(3 * y), 2 * x * x]))


def draw_blob(shape, center):
    y, x = np.indices(shape) + 0.5
    return np.round(255 * np.exp(-((x - center[0]) ** 2 + (y - center[1]) ** 2) / 50)).astype(np.uint8)


def find_centroid(pixels):
    moments = cv2.moments(pixels)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5


def test_map_to_reference_inverts_map_to_image(registration):
    points = np.random.default_rng(0).uniform(-20, 320, (100, 2))
    assert registration.map_to_reference(registration.map_to_image(points)) == pytest.approx(points, abs=0.01)


@pytest.mark.parametrize("scale", [0.4, 1, 1.5])
def test_warp_to_reference_puts_a_blob_where_map_to_image_says(registration, scale):
    point = np.array([170.0, 90])
    image = BoardImage(draw_blob((400, 500), registration.map_to_image(point[None])[0]))
    pixels, _ = warp_to_reference(image, registration, scale, (round(300 * scale), round(200 * scale)))
    assert find_centroid(pixels) == pytest.approx(point * scale, abs=0.1)


def test_warp_to_image_applies_both_scales_and_keeps_a_channel_axis(registration):
    point = np.array([170.0, 90])
    source = draw_blob((400, 600), 2 * point)[..., None]
    pixels, valid = warp_to_image(source, registration, (250, 200), reference_scale=2, image_scale=0.5)
    assert pixels.shape == (200, 250, 1)
    assert find_centroid(pixels[..., 0]) == pytest.approx(registration.map_to_image(point[None])[0] / 2, abs=0.1)
    assert np.count_nonzero(valid) == pytest.approx(300 * 200 * 0.6**2, rel=0.02)


def test_warp_to_reference_marks_what_is_out_of_view():
    image = BoardImage(np.zeros((200, 300, 3), np.uint8))
    _, in_view = warp_to_reference(image, Registration(create_translation((100, 0)), BOUNDS), 1, (300, 200))
    assert not in_view[:, :100].any()
    assert in_view[:, 100:].all()


def test_warp_to_reference_does_not_alias_when_it_reduces():
    stripes = BoardImage(np.tile(np.uint8([0, 255]), (800, 600)))
    pixels, _ = warp_to_reference(stripes, Registration(create_scaling(1 / 3.9), BOUNDS), 1, (300, 200))
    assert np.ptp(pixels) < 15


def test_warp_to_reference_gives_the_same_pixels_in_bands(registration, monkeypatch):
    image = BoardImage(np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8))
    whole, _ = warp_to_reference(image, registration, 1, (300, 200))
    monkeypatch.setattr(resampling, "_BAND_PIXEL_COUNT", 1)
    assert np.array_equal(warp_to_reference(image, registration, 1, (300, 200))[0], whole)


def test_warp_to_reference_treats_each_color_channel_like_a_gray_image(registration):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8)
    color, _ = warp_to_reference(BoardImage(pixels), registration, 1, (300, 200))
    gray, _ = warp_to_reference(BoardImage(pixels[..., 2]), registration, 1, (300, 200))
    assert cv2.absdiff(color[..., 2], gray).max() <= 1

import cv2
import numpy as np
import pytest

from pcbscope.core.types import Stage
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.labeling import label_materials
from pcbscope.segmentation.materials import MaterialLayers, MaterialMap
from pcbscope.segmentation.photo import fit_board_colors, segment_photo
from pcbscope.segmentation.scan import segment_scan

SHAPE = (480, 640)
EVERYWHERE = np.full(SHAPE, 255, np.uint8)
PALETTES = {
    "bright copper": ((90, 85, 40), (215, 140, 95)),
    "backlit": ((200, 230, 130), (25, 22, 20)),
    "faint mask": ((20, 70, 60), (28, 88, 72)),
    "equal brightness": ((130, 130, 30), (150, 112, 95)),
}


def draw_traces():
    copper = np.zeros(SHAPE, np.uint8)
    for y in range(60, 440, 40):
        cv2.line(copper, (40, y), (600, y + 15), 255, 12)
    return copper


def render_copper(copper, palette, blur_px=0.8, noise_levels=1.5):
    substrate, conductor = np.array(PALETTES[palette], float)
    fraction = cv2.GaussianBlur(copper / 255, (0, 0), blur_px)[..., None]
    shading = np.linspace(0.75, 1.1, SHAPE[1])[:, None]
    noise = np.random.default_rng(0).normal(0, noise_levels, (*SHAPE, 3))
    return ((substrate + fraction * (conductor - substrate)) * shading + noise).clip(0, 255).astype(np.uint8)


def segment_against(photo, copper):
    materials = MaterialMap(MaterialLayers(copper, EVERYWHERE, EVERYWHERE, 30), False, SegmentationConfig())
    return segment_photo(photo, EVERYWHERE, materials, fit_board_colors(photo, EVERYWHERE, materials), Stage.ETCHED)


def measure_error_fraction(fraction, copper):
    is_clear_of_edges = cv2.morphologyEx(copper, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    return np.mean(((fraction > 127) != (copper > 127))[is_clear_of_edges])


@pytest.mark.parametrize("palette", PALETTES)
def test_segment_photo_recovers_the_copper_under_uneven_light(palette):
    copper = segment_against(render_copper(draw_traces(), palette), draw_traces()).copper
    assert measure_error_fraction(copper.fraction, draw_traces()) < 0.001
    assert copper.valid.all()


@pytest.mark.parametrize("palette", ["bright copper", "backlit"])
@pytest.mark.parametrize("value", [0, 255], ids=["missing", "unetched"])
def test_segment_photo_shows_a_fault_that_covers_a_fifth_of_the_board(palette, value):
    defective = draw_traces()
    defective[100:340, 200:460] = value
    copper = segment_against(render_copper(defective, palette), draw_traces()).copper
    assert measure_error_fraction(copper.fraction, defective) < 0.002
    assert copper.valid.mean() > 0.99 * 255


def test_segment_photo_marks_copper_without_contrast_as_invalid():
    segmentation = segment_against(render_copper(np.zeros(SHAPE, np.uint8), "faint mask"), draw_traces())
    assert segmentation.low_contrast.mean() > 0.95 * 255


@pytest.mark.parametrize("blur_px", [1.0, 2.0])
def test_segment_photo_measures_the_edge_blur(blur_px):
    copper = segment_against(render_copper(draw_traces(), "bright copper", blur_px), draw_traces()).copper
    assert copper.blur_px == pytest.approx(blur_px, abs=0.25)


def test_label_materials_selects_the_covered_copper_and_not_the_brighter_legend():
    photo = render_copper(draw_traces(), "faint mask", noise_levels=0.7)
    for x in range(80, 600, 60):
        cv2.line(photo, (x, 20), (x, 460), (235, 235, 230), 9)
    labels = label_materials(photo, SegmentationConfig())
    is_plain = cv2.dilate(labels.unlabeled, np.ones((5, 5), np.uint8)) == 0
    assert labels.unlabeled[240, 80::60][:9].all()
    assert np.mean((labels.bright_fraction > 127)[is_plain] != (draw_traces() > 127)[is_plain]) < 0.03


def test_label_materials_returns_none_for_a_blank_photo():
    assert label_materials(np.full((*SHAPE, 3), 90, np.uint8), SegmentationConfig()) is None


def test_segment_scan_removes_a_dark_background_but_keeps_unetched_copper():
    interior = np.zeros(SHAPE, np.uint8)
    interior[50:450, 30:610] = 255
    scan = np.pad(~draw_traces()[20:-20, 20:-20], 20)
    scan[100:200, :120] = 0
    layers = MaterialLayers(draw_traces(), EVERYWHERE, interior, 30)
    copper = segment_scan(scan, EVERYWHERE, layers, Stage.DRILLED, False, SegmentationConfig()).copper
    assert not copper.valid[:20].any()
    assert (copper.valid & copper.fraction)[100:200, 30:120].all()

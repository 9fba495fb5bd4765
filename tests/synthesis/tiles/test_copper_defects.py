import cv2
import numpy as np
import pytest

from pcbscope.core.detections import OPPOSITES
from pcbscope.synthesis.etch_shapes import CONTACT_COUNTS
from pcbscope.synthesis.tiles.copper_defects import CopperEditor, add_drill_defect, create_mask, find_padded_holes
from pcbscope.synthesis.tiles.labels import TileLabels
from pcbscope.synthesis.tiles.layers import Circle, TileLayers, draw_circles

SIDE = 256
EMPTY = np.zeros((SIDE, SIDE), np.float32)


def create_tile(copper, holes=()):
    return TileLayers(copper, copper, EMPTY, EMPTY + 1, holes, pixels_per_mm=13)


@pytest.mark.parametrize("is_reference", [False, True])
@pytest.mark.parametrize("class_name", sorted(OPPOSITES))
def test_add_defect_changes_the_connectivity_that_its_class_names(class_name, is_reference):
    traces = EMPTY + (np.arange(SIDE) % 44 < 22)
    labels = TileLabels(SIDE)
    editor = CopperEditor(create_tile(traces), labels, 1, np.random.default_rng(0))
    for _ in range(3):
        editor.add_defect(class_name, is_reference=is_reference)
    ground_truth = labels.to_detections()
    assert set(ground_truth.class_names) == {class_name}
    adds_copper = (class_name in CONTACT_COUNTS) != is_reference
    before, after = (create_mask(copper if adds_copper else 1 - copper) for copper in (traces, editor.copper))
    expected_change = 1 - CONTACT_COUNTS.get(class_name, CONTACT_COUNTS.get(OPPOSITES[class_name]))
    changed = before ^ after
    for x1, y1, x2, y2 in ground_truth.boxes.round().astype(int):
        window = np.s_[y1:y2, x1:x2]
        assert changed[window].any()
        assert cv2.connectedComponents(after[window])[0] - cv2.connectedComponents(before[window])[0] == expected_change
        changed[window] = 0
    assert not changed.any()


@pytest.mark.parametrize("seed", range(3))
def test_add_drill_defect_moves_a_breakout_across_the_edge_of_its_pad(seed):
    tile = create_tile(draw_circles([Circle(100, 120, 20)], SIDE), (Circle(100, 120, 9),))
    (padded_hole,) = find_padded_holes(tile, needs_opening=True)
    labels = TileLabels(SIDE)
    rng = np.random.default_rng(seed)
    (hole,) = add_drill_defect(tile, "hole_breakout", padded_hole, labels, rng, has_center_mark=False).holes
    assert np.hypot(hole.x - 100, hole.y - 120) + hole.radius > 20
    assert labels.to_detections().boxes[0] == pytest.approx([75, 95, 125, 145], abs=1)

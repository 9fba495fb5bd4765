import cv2
import numpy as np
import pytest

from pcbscope.core.detections import CLASSES
from pcbscope.synthesis.defects import BOX_MARGIN, inject_defects
from pcbscope.synthesis.layout import draw_layout

COMPONENT_COUNT_CHANGES = {"open": -1, "short": -1, "mouse_bite": 0, "spur": 0, "pin_hole": 1, "spurious_copper": 1}


@pytest.mark.parametrize("seed", range(8))
def test_inject_defects_labels_every_change_with_its_exact_box_and_class(seed):
    rng = np.random.default_rng(seed)
    clean = draw_layout(640, 640, 32, rng, whole=False)
    defective, ground_truth = inject_defects(clean, CLASSES, 1, 1, rng, has_center_marks=False)
    changed = defective.copper ^ clean.copper
    assert len(ground_truth) >= 6
    assert len(clean.holes) - len(defective.holes) == (ground_truth.class_names == "missing_hole").sum()
    for class_name, _, box in ground_truth[ground_truth.class_names != "missing_hole"]:
        x1, y1, x2, y2 = map(round, box)
        window = np.s_[y1:y2, x1:x2]
        assert cv2.boundingRect(changed[window]) == (BOX_MARGIN, BOX_MARGIN, x2 - x1 - 20, y2 - y1 - 20)
        before = clean.copper[window]
        after = defective.copper[window]
        if class_name in ("open", "mouse_bite", "pin_hole"):
            before, after = ~before, ~after
        assert (after >= before).all()
        change = cv2.connectedComponents(after)[0] - cv2.connectedComponents(before)[0]
        assert change == COMPONENT_COUNT_CHANGES[class_name]
        changed[window] = 0
    assert not changed.any()

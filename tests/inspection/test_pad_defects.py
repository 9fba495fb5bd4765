import cv2
import numpy as np
import pytest

from pcbscope.core.detections import Detections
from pcbscope.inspection.pad_defects import rename_pad_defects

BOX = [10, 10, 70, 70]


@pytest.mark.parametrize(
    ("class_name", "axes", "is_on_pad", "expected_class"),
    [
        ("spurious_copper", (8, 8), True, "pin_hole"),
        ("spurious_copper", (8, 8), False, "spurious_copper"),
        ("missing_hole", (10, 10), True, "missing_hole"),
        ("missing_hole", (14, 7), True, "pin_hole"),
    ],
)
def test_rename_pad_defects_applies_only_what_a_pad_permits(class_name, axes, is_on_pad, expected_class):
    expected = np.full((80, 80, 3), 180, np.uint8)
    differences = cv2.ellipse(np.zeros((80, 80), np.uint8), (40, 40), axes, 30, 0, 360, 255, -1)
    photo = np.where(differences[..., None], np.uint8(40), expected)
    pads = np.full((80, 80), 255 * is_on_pad, np.uint8)
    renamed = rename_pad_defects(Detections.from_labels([(class_name, BOX)]), photo, expected, differences, pads)
    assert renamed.class_names.tolist() == [expected_class]

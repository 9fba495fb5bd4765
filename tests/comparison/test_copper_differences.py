import cv2
import numpy as np
import pytest

from pcbscope.comparison.copper_differences import CopperDifferenceConfig, find_copper_differences, find_reference_cores
from tests.helpers import fill_region

CONFIG = CopperDifferenceConfig()


def draw_two_traces():
    copper = np.zeros((120, 200), np.uint8)
    copper[40:49, 20:180] = 255
    copper[58:67, 20:180] = 255
    return copper


def compare_with_traces(capture):
    reference = draw_two_traces()
    cores = find_reference_cores(reference, CONFIG)
    return find_copper_differences(capture, reference, cores, np.full_like(reference, 255), CONFIG)


@pytest.mark.parametrize(
    ("region", "value", "touches_edge"),
    [
        (np.s_[40:49, 100:106], 0, True),
        (np.s_[49:58, 100:106], 255, True),
        (np.s_[40:49, 20:180], 0, True),
        (np.s_[90:99, 100:109], 255, False),
    ],
    ids=["open", "short", "missing trace", "island"],
)
def test_find_copper_differences_reports_a_defect_once(region, value, touches_edge):
    (difference,) = compare_with_traces(fill_region(draw_two_traces(), region, value))
    assert (difference.is_loss, difference.touches_edge) == (value == 0, touches_edge)
    assert difference.box == pytest.approx([region[1].start, region[0].start, region[1].stop, region[0].stop], abs=2)


def test_find_copper_differences_ignores_a_glint_along_an_edge():
    assert compare_with_traces(fill_region(draw_two_traces(), np.s_[36:40, 40:160], 255)) == []


def test_find_copper_differences_ignores_a_smooth_highlight():
    highlight = cv2.GaussianBlur(fill_region(np.zeros((120, 200), np.uint8), np.s_[82:118, 70:130], 255), (0, 0), 9)
    assert compare_with_traces(cv2.add(draw_two_traces(), highlight)) == []

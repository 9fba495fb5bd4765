import numpy as np
import pytest

from pcbscope.core.types import Modality
from pcbscope.imaging.channels import convert_channels, extract_copper_or_rgb, stack_channels

RGB = np.array([[[10, 200, 30], [250, 240, 245]]], np.uint8)


def test_extract_copper_or_rgb_thresholds_a_scan_and_keeps_a_photo():
    scan = np.array([[0, 127, 128, 255]], np.uint8)
    assert extract_copper_or_rgb(scan, Modality.SCAN).tolist() == [[[255], [255], [0], [0]]]
    assert extract_copper_or_rgb(RGB, Modality.PHOTO).tolist() == RGB.tolist()


def test_stack_channels_converts_the_image_and_the_reference_separately():
    gray = np.array([[7, 9]], np.uint8)
    assert stack_channels(RGB, gray, 2).tolist() == [[[200, 10, 7, 7], [250, 240, 9, 9]]]
    assert stack_channels(gray, RGB, 3).tolist() == [[[7, 7, 7, 10, 200, 30], [9, 9, 9, 250, 240, 245]]]


def test_convert_channels_does_not_invent_color():
    with pytest.raises(ValueError, match="2 channels to channel_count=3"):
        convert_channels(RGB[..., :2], 3)

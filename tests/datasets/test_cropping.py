import numpy as np
import pytest

from pcbscope.core.boxes import compute_areas, compute_intersections
from pcbscope.core.detections import Detections
from pcbscope.datasets.cropping import compute_windows, crop_sample
from pcbscope.datasets.dataset import Sample


@pytest.mark.parametrize("seed", range(20))
def test_compute_windows_cuts_no_box_and_misses_none(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(200, 2500, 2)
    corners = rng.uniform(0, size - 90, (rng.integers(1, 25), 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 90, corners.shape)])
    windows = np.array(compute_windows(boxes, *size.tolist(), 640))
    coverage = compute_intersections(windows, boxes) / compute_areas(boxes)
    assert ((coverage == 0) | (coverage > 0.9999)).all()
    assert coverage.any(axis=0).all()
    sides = windows[:, 2:] - windows[:, :2]
    can_shift = ((size <= 640) | (size > 640 + 180)).all()
    assert (sides == np.minimum(size, 640)).all() if can_shift else (sides <= 640).all()
    assert (windows[:, :2] >= 0).all()
    assert (windows[:, 2:] <= size).all()


def test_crop_sample_clips_ignore_regions():
    regions = Detections.from_labels([("short", (90, 10, 120, 20))])
    sample = Sample(np.zeros((100, 300), np.uint8), Detections.empty(), "a", ignore_regions=regions)
    boxes = [crop.ignore_regions.boxes.tolist() for crop in crop_sample(sample, 100, keep_clean=True)]
    assert boxes == [[[90, 10, 100, 20]], [[0, 10, 20, 20]], []]

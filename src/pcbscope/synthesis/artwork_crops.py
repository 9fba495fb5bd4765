"""Simulated scans of crops from real artwork, which has shapes that the layout generator lacks."""

import cv2
import numpy as np

from pcbscope.core.detections import OPPOSITES
from pcbscope.core.types import ImageArray, Mask
from pcbscope.datasets.dataset import Sample
from pcbscope.imaging.morphology import create_disk_kernel
from pcbscope.synthesis.defects import inject_defects
from pcbscope.synthesis.layout import Layout
from pcbscope.synthesis.rendering import render_scan

_MIN_COMPONENT_AREA_PX = 500  # a smaller island or gap could not be told from a defect
_CANDIDATE_COUNT = 5  # the crop with the most edges is taken
_THRESHOLD = 127


def synthesize_artwork_scan(
    artwork: ImageArray, seed: int, side: int, defect_count: int, zoom: float, defect_size: float = 1
) -> Sample:
    """Return a labelled scan of `side` px square from the gray `artwork` (black copper), enlarged by `zoom`."""
    rng = np.random.default_rng(seed)
    crop_side = min(int(side / zoom), *artwork.shape)
    corners = rng.integers(0, np.array(artwork.shape) - crop_side + 1, (_CANDIDATE_COUNT, 2))
    candidates = [artwork[top : top + crop_side, left : left + crop_side] for top, left in corners]
    crop = max(candidates, key=lambda candidate: np.count_nonzero(np.diff(candidate[::4, ::4] > _THRESHOLD)))
    enlarged = cv2.GaussianBlur(cv2.resize(crop, (side, side), interpolation=cv2.INTER_CUBIC), (0, 0), 1.5)
    substrate = _remove_small_components(cv2.threshold(enlarged, _THRESHOLD, 255, cv2.THRESH_BINARY)[1])
    copper = _remove_small_components(~substrate)
    empty = np.zeros_like(copper)
    class_names = np.resize(rng.permutation(sorted(OPPOSITES)), defect_count).tolist()
    defective, ground_truth = inject_defects(
        Layout(copper, empty, empty, ()), class_names, 1, defect_size, rng, has_center_marks=False
    )
    return Sample(render_scan(defective, rng), ground_truth, f"cutout-{seed}")


def _remove_small_components(mask: Mask) -> Mask:
    opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, create_disk_kernel(2))
    _, components, statistics, _ = cv2.connectedComponentsWithStats(opened)
    return np.asarray(opened * (statistics[:, cv2.CC_STAT_AREA] >= _MIN_COMPONENT_AREA_PX)[components.astype(int)])

"""Crops images into square windows, each shifted so that it cuts no defect."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from pcbscope.core.boxes import clip_boxes, compute_areas
from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import Array, Boxes
from pcbscope.datasets.dataset import CropOrigin, Sample
from pcbscope.imaging.io import BoardImage

Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in px

_MAX_POSITIONS_PER_AXIS = 64
_SHRINK_STEP_COUNT = 20


def crop_sample(sample: Sample, side: int, keep_clean: bool = False) -> Iterator[Sample]:
    """Yield the crops of `side` px that have a defect, or all with `keep_clean`.

    Crops have no reference, since a second capture is not registered to it.
    """
    with add_error_context(sample.name):
        pixels = BoardImage(sample.image).pixels()
        fingerprint = sample.compute_fingerprint()
        height, width = pixels.shape[:2]
        ground_truth = sample.ground_truth.replace_boxes(clip_boxes(sample.ground_truth.boxes, width, height))
        windows = compute_windows(ground_truth.boxes, width, height, side)
    left, top = sample.crop_origin[1:] if sample.crop_origin else (0, 0)
    for window in windows:
        x1, y1, x2, y2 = window
        labels = _select_contained(ground_truth, window)
        if keep_clean or len(labels):
            yield replace(
                sample,
                image=pixels[y1:y2, x1:x2].copy(),
                ground_truth=labels,
                reference=None,
                rejected=_select_contained(sample.rejected, window),
                crop_origin=CropOrigin(fingerprint, left + x1, top + y1),
                ignore_regions=_clip_to_window(sample.ignore_regions, window),
            )


def compute_windows(boxes: Boxes, width: int, height: int, side: int) -> list[Window]:
    """Cover an image of `width` by `height` px with a shifted grid, and add a window for each of `boxes` it misses."""
    image_size = np.array([width, height])
    window_size = np.minimum(side, image_size)
    boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
    axes = zip(image_size, window_size, strict=True)
    grid = product(*(np.linspace(0, length - step, math.ceil(length / step)) for length, step in axes))
    origins = [_find_window_origin(np.round(origin).astype(int), window_size, image_size, boxes) for origin in grid]
    windows = [np.hstack([origin, origin + window_size]) for origin in origins if origin is not None]
    for box in boxes:
        if not any((window[:2] <= box[:2]).all() and (box[2:] <= window[2:]).all() for window in windows):
            windows.append(_fit_window(box, side, image_size, boxes))
    return sorted({tuple(window.tolist()) for window in windows})


def _fit_window(box: Array, max_side: int, image_size: Array, boxes: Array) -> Array:
    """Return the largest window around `box` that cuts none of `boxes`."""
    box_side = int((box[2:] - box[:2]).max())
    for side in range(max_side, box_side - 1, -max(max_side // _SHRINK_STEP_COUNT, 1)):
        size = np.minimum(side, image_size)
        centered = ((box[:2] + box[2:] - size) / 2).clip(0, image_size - size).astype(int)
        if (origin := _find_window_origin(centered, size, image_size, boxes, box)) is not None:
            return np.hstack([origin, origin + size])
    raise PcbscopeError(f"no window of {max_side} px holds the box {box.tolist()} and cuts none; use a larger --size")


def _find_window_origin(
    target: Array, size: Array, image_size: Array, boxes: Array, required_box: Array | None = None
) -> Array | None:
    """Return the origin nearest to `target` at which each box is wholly inside or outside. It aligns with box edges."""
    nearby = boxes[((boxes[:, 2:] > target - size / 2) & (boxes[:, :2] < target + 1.5 * size)).all(axis=1)]
    positions_by_axis = []
    for axis in (0, 1):
        edges = nearby[:, axis::2].ravel()
        positions = np.hstack([target[axis], edges, edges - size[axis]]).clip(0, image_size[axis] - size[axis])
        positions = np.unique(positions[np.abs(positions - target[axis]) <= size[axis] / 2])
        order = np.argsort(np.abs(positions - target[axis]), kind="stable")
        positions_by_axis.append(positions[order[:_MAX_POSITIONS_PER_AXIS]])
    origins = np.array(list(product(*positions_by_axis)))
    overlaps = ((nearby[:, 2:] > origins[:, None]) & (nearby[:, :2] < origins[:, None] + size)).all(axis=2)
    is_valid = (overlaps == _compute_containment(origins, size, nearby)).all(axis=1)
    if required_box is not None:
        is_valid &= _compute_containment(origins, size, required_box[None])[:, 0]
    return min(origins[is_valid], key=lambda origin: np.abs(origin - target).sum(), default=None)


def _compute_containment(origins: Array, size: Array, boxes: Array) -> Array:
    """Return bool (origins, boxes): whether the window contains the whole box."""
    return np.asarray(((boxes[:, :2] >= origins[:, None]) & (boxes[:, 2:] <= origins[:, None] + size)).all(axis=2))


def _select_contained(labels: Detections, window: Window) -> Detections:
    origin = np.array(window[:2])
    contained = labels[_compute_containment(origin[None], window[2:] - origin, labels.boxes)[0]]
    return contained.replace_boxes(contained.boxes - np.tile(origin, 2))


def _clip_to_window(regions: Detections, window: Window) -> Detections:
    x1, y1, x2, y2 = window
    boxes = clip_boxes(regions.boxes - np.array([x1, y1, x1, y1]), x2 - x1, y2 - y1)
    return regions.replace_boxes(boxes)[compute_areas(boxes) > 0]

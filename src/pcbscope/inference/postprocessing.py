"""Converts a head's logits to one box for each defect."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from pcbscope.core.boxes import compute_centers, compute_iou
from pcbscope.core.detections import Detections
from pcbscope.core.types import Array, Boxes

MIN_SCORE = 0.01  # cells below this are never decoded
NMS_IOU = 0.4
# A suppressed box votes on the kept box if it has this IoU with it, and this fraction of its score.
VOTING_IOU = 0.6
VOTING_SCORE_FRACTION = 0.4
SECONDARY_SCORE_FACTOR = 0.04  # keeps a secondary class prediction below any threshold that can be fitted
_MAX_BOXES_FOR_DENSE_IOU = 150  # above this count, a spatial hash is faster than the full IoU matrix

_NeighborFinder = Callable[[int], Iterable[tuple[int, float]]]


def decode_head(
    class_logits: Array, box_logits: Array, stride: int, class_count: int, min_score: float
) -> tuple[Boxes, Array, Array]:
    """Decode the cells of one head that reach `min_score` in one of the first `class_count` channels.

    `class_logits` is (rows, columns, channels), `box_logits` (rows, columns, 4 * bins), and `stride` the cell size in
    px. Returns boxes (count, 4) in px, scores (count, `class_count`) and the cells' centers (count, 2) in px.
    """
    _, column_count, channel_count = class_logits.shape
    # Few cells reach the threshold, so it is applied first, to the logits.
    indices = np.flatnonzero(class_logits >= math.log(min_score / (1 - min_score)))
    cells = indices[indices % channel_count < class_count] // channel_count
    cells = cells[np.diff(cells, prepend=-1) > 0]
    rows, columns = np.divmod(cells, column_count)
    logits = class_logits[rows, columns, :class_count]
    bin_logits = box_logits[rows, columns].reshape(len(cells), 4, box_logits.shape[2] // 4)
    odds = np.exp(bin_logits - bin_logits.max(axis=2, keepdims=True))
    distances = odds @ np.arange(bin_logits.shape[2]) / odds.sum(axis=2) * stride
    anchors = (np.stack([columns, rows], axis=1) + 0.5) * stride
    boxes = np.hstack([anchors - distances[:, :2], anchors + distances[:, 2:]]).astype(np.float32)
    return boxes, 1 / (1 + np.exp(-logits.clip(min=-80))), anchors


def postprocess_detections(boxes: Boxes, scores: Array, classes: tuple[str, ...], min_score: float) -> Detections:
    """Merge cells' `boxes` (cells, 4) and `scores` (cells, classes) into detections, by descending score.

    There is one detection for each defect and, if `min_score` is low enough, its secondary class predictions.
    """
    cells = Detections(boxes, np.array(classes)[scores.argmax(axis=1)], scores.max(axis=1))
    detections = apply_nms_with_box_voting(cells)
    if min_score < SECONDARY_SCORE_FACTOR:
        secondary = [
            _select_secondary_classes(detections, class_name, boxes, class_scores)
            for class_name, class_scores in zip(classes, scores.T, strict=True)
        ]
        detections = Detections.concatenate([detections, *secondary]).sort_by_score()
    return detections.filter_by_score(min_score)


def _select_secondary_classes(detections: Detections, class_name: str, boxes: Boxes, scores: Array) -> Detections:
    """Return `class_name` where another class scored higher. Other detectors rank these too, and AP counts them."""
    primary = detections[detections.class_names == class_name]
    cells = Detections(boxes, np.full(len(boxes), class_name), scores).filter_by_score(MIN_SCORE)
    # With scores above 1, the primary detections of this class suppress the cells that only repeat them.
    merged = apply_nms_with_box_voting(Detections.concatenate([replace(primary, scores=primary.scores + 1), cells]))
    secondary = merged[merged.scores <= 1]
    return replace(secondary, scores=secondary.scores * SECONDARY_SCORE_FACTOR)


def apply_nms_with_box_voting(detections: Detections) -> Detections:
    """Apply class-agnostic non-maximum suppression. Each kept box becomes the weighted mean of its voters."""
    if not len(detections):
        return detections
    detections = detections.sort_by_score()
    find_neighbors = _create_neighbor_finder(detections.boxes)
    scores = detections.scores.tolist()
    is_suppressed = [False] * len(detections)
    voters: list[int] = []  # grouped by kept box, which is the first of its group
    group_starts = []
    for index, score in enumerate(scores):
        if is_suppressed[index]:
            continue
        group_starts.append(len(voters))
        voters.append(index)
        is_suppressed[index] = True
        for neighbor, iou in find_neighbors(index):
            if iou >= VOTING_IOU and scores[neighbor] >= VOTING_SCORE_FRACTION * score and not is_suppressed[neighbor]:
                voters.append(neighbor)
            is_suppressed[neighbor] = True
    weights = detections.scores[voters, None] ** 2
    box_sums = np.add.reduceat(weights * detections.boxes[voters], group_starts)
    weight_sums = np.add.reduceat(weights, group_starts)
    return detections[np.array(voters)[group_starts]].replace_boxes(box_sums / weight_sums)


def _create_neighbor_finder(boxes: Boxes) -> _NeighborFinder:
    """Return a function from a box's index to the (index, IoU) of each box that overlaps it by `NMS_IOU`."""

    def select_overlapping(indices: Array, iou: Array) -> Iterable[tuple[int, float]]:
        is_overlapping = iou >= NMS_IOU
        return zip(indices[is_overlapping].tolist(), iou[is_overlapping].tolist(), strict=True)

    if len(boxes) <= _MAX_BOXES_FOR_DENSE_IOU:
        all_indices = np.arange(len(boxes))
        iou_matrix = compute_iou(boxes, boxes)
        return lambda index: select_overlapping(all_indices, iou_matrix[index])

    # Only boxes in adjacent buckets can overlap, which keeps the time linear in the box count.
    bucket_size = max(float((boxes[:, 2:] - boxes[:, :2]).max()), 1)
    keys = (compute_centers(boxes) // bucket_size).astype(int).tolist()
    buckets = defaultdict(list)
    for index, (x, y) in enumerate(keys):
        buckets[x, y].append(index)

    def find_neighbors(index: int) -> Iterable[tuple[int, float]]:
        x, y = keys[index]
        adjacent_keys = product((x - 1, x, x + 1), (y - 1, y, y + 1))
        candidates = np.array([candidate for key in adjacent_keys for candidate in buckets[key]])
        return select_overlapping(candidates, compute_iou(boxes[index : index + 1], boxes[candidates])[0])

    return find_neighbors

"""Operations on boxes, which are (count, 4) as x1, y1, x2, y2."""

import numpy as np

from pcbscope.core.types import Array, Boxes


def compute_areas(boxes: Boxes) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def compute_centers(boxes: Boxes) -> Array:
    return np.asarray((boxes[:, :2] + boxes[:, 2:]) / 2)


def compute_intersections(first: Boxes, second: Boxes) -> Array:
    """Return the area that each pair has in common, as (len(first), len(second))."""
    width, height = (
        np.minimum(first[:, axis + 2, None], second[:, axis + 2]) - np.maximum(first[:, axis, None], second[:, axis])
        for axis in (0, 1)
    )
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def compute_iou(first: Boxes, second: Boxes) -> Array:
    """Return each pair's intersection over union, as (len(first), len(second))."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))


def clip_boxes(boxes: Boxes, width: float, height: float) -> Boxes:
    """Clip `boxes` to an image of `width` and `height` px."""
    return np.clip(boxes, 0, np.array([width, height, width, height], np.float32))


def expand_boxes(boxes: Boxes, margin: float) -> Boxes:
    """Move each side of `boxes`, or of a single box, outward by `margin` px."""
    return np.asarray(boxes + margin * np.array([-1, -1, 1, 1]))


def compute_enclosing_box(boxes: Boxes) -> list[float]:
    return [*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()]


def group_nearby_boxes(boxes: Boxes, max_gap: float) -> list[Array]:
    """Return the indices of each group of `boxes` that are linked by gaps of less than `max_gap` px."""
    is_linked = compute_intersections(expand_boxes(boxes, max_gap), expand_boxes(boxes, 1e-3)) > 0
    is_grouped = np.zeros(len(boxes), bool)
    groups = []
    for index in range(len(boxes)):
        if is_grouped[index]:
            continue
        members = frontier = np.arange(len(boxes)) == index
        while (frontier := is_linked[frontier].any(axis=0) & ~members).any():
            members = members | frontier
        is_grouped |= members
        groups.append(np.flatnonzero(members))
    return groups


def transform_boxes(boxes: Boxes, affine: Array, margin: float = 0.0) -> Boxes:
    """Apply the 2x3 matrix `affine` to `boxes`.

    Defects are roughly round, so each box follows its inscribed ellipse: following its corners would inflate it at
    every rotation. The outer `margin` px, which labels leave around a defect, are not scaled.
    """
    half_sizes = (boxes[:, 2:] - boxes[:, :2]) / 2
    margins = np.minimum(half_sizes.min(axis=1, keepdims=True), margin)
    half_sizes = np.sqrt((half_sizes - margins) ** 2 @ affine[:, :2].T ** 2) + margins
    centers = compute_centers(boxes) @ affine[:, :2].T + affine[:, 2]
    return np.hstack([centers - half_sizes, centers + half_sizes]).astype(np.float32)

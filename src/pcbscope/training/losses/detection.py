"""YOLOv8's loss: BCE on classes, and an IoU loss and DFL on boxes.

No shape depends on a tensor's values, so the loss never waits for the device and can be part of a CUDA graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pcbscope.networks.variants import Variant
from pcbscope.training.losses.assigner import Assignment, assign_cells, is_inside_boxes
from pcbscope.training.losses.iou import compute_box_iou

IGNORED = -1  # the class index of a label that the crop cuts; the cells inside it have no class loss


class DetectionLoss(NamedTuple):
    """Three scalar losses, and the scores from which hard examples are mined."""

    box: Tensor
    classes: Tensor
    dfl: Tensor
    background_scores: Tensor  # (batch,): each crop's highest score outside every label
    background_points: Tensor  # (batch, 2): its position, in px
    label_scores: Tensor  # (batch, labels): the highest score of each label's class inside its box


def compute_detection_loss(
    levels: list[tuple[Tensor, Tensor]], label_classes: Tensor, label_boxes: Tensor, variant: Variant
) -> DetectionLoss:
    """Compute the loss of `levels`, the output of a `Yolo` of that `variant`.

    `label_classes` is (batch, labels), and `label_boxes` (batch, labels, 4) in px, padded with empty boxes.
    """
    class_logits, box_logits = (_flatten_levels(maps) for maps in zip(*levels, strict=True))
    points, strides = _create_anchors(levels, variant.head_strides)
    is_inside = is_inside_boxes(label_boxes, points)
    is_ignored = (label_classes == IGNORED)[..., None]
    class_indices = label_classes.clamp(min=0)[..., None]

    scores = class_logits.detach().sigmoid()
    label_class_scores = scores.mT.gather(1, class_indices.expand_as(is_inside))
    boxes = _decode_boxes(torch.unflatten(box_logits.detach(), -1, (4, variant.bins)), points, strides)
    assignment = assign_cells(label_class_scores, boxes, is_inside & ~is_ignored, label_boxes)
    cell_indices, target_scores = assignment
    normalizer = target_scores.sum().clamp(min=1)
    class_loss = _compute_class_loss(class_logits, assignment, class_indices, (is_inside & is_ignored).any(1))

    top_logits = box_logits.gather(1, cell_indices.flatten(1)[..., None].expand(-1, -1, box_logits.shape[2]))
    top_logits = top_logits.view(*cell_indices.shape, 4, variant.bins)
    top_points = points[cell_indices]
    top_strides = strides[cell_indices]
    target_boxes = label_boxes[:, :, None]
    iou = compute_box_iou(_decode_boxes(top_logits, top_points, top_strides), target_boxes, variant.iou_loss)
    distances = torch.cat([top_points - target_boxes[..., :2], target_boxes[..., 2:] - top_points], -1) / top_strides
    dfl = compute_distribution_focal_loss(top_logits, distances)

    background_scores, background_cells = (scores.amax(2) * ~is_inside.any(1)).max(1)
    return DetectionLoss(
        box=((1 - iou) * target_scores).sum() / normalizer,
        classes=class_loss / normalizer,
        dfl=(dfl * target_scores).sum() / normalizer,
        background_scores=background_scores,
        background_points=points[background_cells],
        label_scores=(label_class_scores * is_inside).amax(2),
    )


def compute_polarity_loss(logits: Tensor, targets: Tensor, positive_weight: float) -> Tensor:
    """Return the mean BCE of each crop's mean `logits` (batch, rows, columns) against `targets` (batch,).

    A target of 1 has `positive_weight` times the weight of a target of 0, and a negative one has no loss.
    """
    weights = (targets == 0) + positive_weight * (targets == 1)
    return functional.binary_cross_entropy_with_logits(logits.float().mean((1, 2)), targets.clamp(min=0), weights)


def compute_distribution_focal_loss(bin_logits: Tensor, distances: Tensor) -> Tensor:
    """Return the cross entropy of `bin_logits` (..., 4, bins) against `distances` (..., 4) in cells, for each box.

    The target of a distance is the linear interpolation between its two nearest bins.
    """
    bins = torch.arange(bin_logits.shape[-1], device=bin_logits.device)
    targets = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(targets * bin_logits.log_softmax(-1)).sum(-1).mean(-1)


def _compute_class_loss(logits: Tensor, assignment: Assignment, class_indices: Tensor, is_ignored: Tensor) -> Tensor:
    """Sum the BCE of `logits` (batch, cells, classes), except at unassigned cells where `is_ignored` (batch, cells)."""
    flat_indices = (assignment.cell_indices * logits.shape[2] + class_indices).flatten(1)
    targets = logits.new_zeros(logits.shape)
    targets.flatten(1).scatter_add_(1, flat_indices, assignment.target_scores.flatten(1))
    weights = (~is_ignored | (targets.amax(2) > 0))[..., None].float()
    return functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")


def _flatten_levels(maps: tuple[Tensor, ...]) -> Tensor:
    """Join each level's (batch, channels, rows, columns) into float32 (batch, cells, channels)."""
    return torch.cat([level.flatten(2).mT for level in maps], 1).float()


def _decode_boxes(bin_logits: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    bins = torch.arange(bin_logits.shape[-1], dtype=bin_logits.dtype, device=bin_logits.device)
    distances = bin_logits.softmax(-1) @ bins * strides
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def _create_anchors(levels: list[tuple[Tensor, Tensor]], head_strides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return each cell's center (cells, 2) as x, y in px, and its stride (cells, 1)."""
    points = []
    strides = []
    for (maps, _), stride in zip(levels, head_strides, strict=True):
        y, x = ((torch.arange(length, device=maps.device) + 0.5) * stride for length in maps.shape[2:])
        points.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1))
        strides.append(torch.full_like(points[-1][:, :1], stride))
    return torch.cat(points), torch.cat(strides)

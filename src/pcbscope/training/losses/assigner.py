"""Task-aligned assignment (Feng et al. 2021) of head cells to labels, with shapes that do not depend on the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcbscope.training.losses.iou import compute_box_iou

TOP_CELL_COUNT = 10
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 6.0


class Assignment(NamedTuple):
    """Each label's best cells. Both tensors are (batch, labels, top cells)."""

    cell_indices: Tensor
    target_scores: Tensor  # 0 where the cell is not assigned to that label


def is_inside_boxes(boxes: Tensor, points: Tensor) -> Tensor:
    """Return (batch, labels, cells) for `boxes` (batch, labels, 4) and `points` (cells, 2) as x, y."""
    x, y = points.unbind(1)
    x1, y1, x2, y2 = boxes[..., None].unbind(2)
    return (x1 < x) & (x < x2) & (y1 < y) & (y < y2)


@torch.no_grad()
def assign_cells(scores: Tensor, boxes: Tensor, is_candidate: Tensor, label_boxes: Tensor) -> Assignment:
    """Assign to each of `label_boxes` (batch, labels, 4) the candidate cells that already predict it best.

    `scores` (batch, labels, cells) holds each cell's score for each label's class, and `is_candidate` has the same
    shape. `boxes` (batch, cells, 4) are the predictions.
    """
    iou = compute_box_iou(boxes[:, None], label_boxes[:, :, None], "ciou").clamp(min=0)
    iou = torch.where(is_candidate, iou, 0)
    alignment = scores**SCORE_EXPONENT * iou**IOU_EXPONENT
    alignment, cell_indices = alignment.topk(min(TOP_CELL_COUNT, alignment.shape[2]), dim=2)
    top_iou = iou.gather(2, cell_indices)

    # A cell that several labels select goes to the one with the highest IoU.
    owners = torch.zeros_like(iou).scatter_(2, cell_indices, top_iou).max(dim=1, keepdim=True).indices
    label_indices = torch.arange(iou.shape[1], device=iou.device)[:, None]
    is_owner = owners.expand_as(iou).gather(2, cell_indices) == label_indices
    alignment = alignment * is_owner
    top_iou = top_iou * is_owner

    # The target of a label's best cell is the label's best IoU. The others' are in proportion to their alignment.
    target_scores = alignment / (alignment.amax(2, keepdim=True) + 1e-9) * top_iou.amax(2, keepdim=True)
    return Assignment(cell_indices, target_scores)

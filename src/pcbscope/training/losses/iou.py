"""IoU and the penalties that its variants subtract."""

import math

import torch
from torch import Tensor

from pcbscope.networks.variants import IouLoss

_EPSILON = 1e-7


def compute_box_iou(first: Tensor, second: Tensor, variant: IouLoss = "iou") -> Tensor:
    """Return the IoU `variant` of boxes `first` and `second`, (..., 4) as x1, y1, x2, y2, which broadcast.

    It is 1 for equal boxes, and the loss is 1 minus it.
    """
    first_min, first_max = first.chunk(2, -1)
    second_min, second_max = second.chunk(2, -1)
    first_size = first_max - first_min
    second_size = second_max - second_min
    overlap_size = (torch.minimum(first_max, second_max) - torch.maximum(first_min, second_min)).clamp(min=0)
    intersection = _compute_area(overlap_size)
    union = _compute_area(first_size) + _compute_area(second_size) - intersection + _EPSILON
    iou = intersection / union
    if variant == "iou":
        return iou
    hull_size = torch.maximum(first_max, second_max) - torch.minimum(first_min, second_min) + _EPSILON
    if variant == "giou":
        return iou - (_compute_area(hull_size) - union) / _compute_area(hull_size)
    center_offset = (first_min + first_max - second_min - second_max) / 2
    diou = iou - _compute_squared_norm(center_offset) / _compute_squared_norm(hull_size)
    if variant == "diou":
        return diou
    if variant == "eiou":
        return diou - _compute_squared_norm((first_size - second_size) / hull_size)
    aspect = 4 / math.pi**2 * (_compute_aspect_angle(first_size) - _compute_aspect_angle(second_size)).square()
    return diou - aspect * (aspect / (1 - iou + aspect + _EPSILON)).detach()


def _compute_area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _compute_squared_norm(vector: Tensor) -> Tensor:
    x_squared, y_squared = vector.square().unbind(-1)  # a reduction over two elements is much slower
    return x_squared + y_squared


def _compute_aspect_angle(size: Tensor) -> Tensor:
    return torch.atan(size[..., 0] / (size[..., 1] + _EPSILON))

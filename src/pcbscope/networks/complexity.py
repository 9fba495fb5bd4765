"""Counts a network's parameters and operations."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from pcbscope.networks.variants import Variant
from pcbscope.networks.yolo import Yolo


def compute_complexity(variant: Variant, input_channels: int, class_count: int) -> dict[str, float]:
    """Return the `parameters` and `gflops` of a `Yolo`: convolutions on 640 x 640 px, a multiply-add counted as two."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = Yolo(variant, input_channels, class_count).eval()
        network(torch.zeros(1, input_channels, 640, 640))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "gflops": round(counter.get_total_flops() / 1e9, 2)}

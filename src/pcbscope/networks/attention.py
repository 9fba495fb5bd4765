"""The papers' attention blocks. Each averages over its whole input, so its output depends on the input's size.

Attribute names are state-dict keys, so they must not change.
"""

import torch
from torch import Tensor, nn


def _pool_strips(x: Tensor) -> Tensor:
    """Return the means of the rows, then those of the columns, as (batch, channels, height + width, 1)."""
    # Adaptive pooling would not export for inputs of any size.
    return torch.cat([x.mean(3, keepdim=True), x.mean(2, keepdim=True).mT], 2)


class CoordinateAttention(nn.Module):
    """Hou, Zhou and Feng 2021: one gate for each row and one for each column, in each of `width` channels."""

    def __init__(self, width: int):
        super().__init__()
        hidden_width = max(8, width // 32)
        self.squeeze = nn.Sequential(nn.Conv2d(width, hidden_width, 1), nn.BatchNorm2d(hidden_width), nn.Hardswish())
        self.rows = nn.Conv2d(hidden_width, width, 1)
        self.columns = nn.Conv2d(hidden_width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.squeeze(_pool_strips(x)).split(list(x.shape[2:]), 2)
        gated: Tensor = x * self.rows(rows).sigmoid() * self.columns(columns).sigmoid().mT
        return gated


class MultiScaleAttention(nn.Module):
    """EMA (Ouyang et al. 2023): in each of `groups` groups of `width` channels, two branches give a gate per pixel."""

    def __init__(self, width: int, groups: int = 32):
        super().__init__()
        self.group_width = width // groups
        self.strips = nn.Conv2d(self.group_width, self.group_width, 1)
        self.norm = nn.GroupNorm(self.group_width, self.group_width)
        self.local = nn.Conv2d(self.group_width, self.group_width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        # On groups this narrow, converting to channels first and back takes half the time of a mixed layout.
        grouped = x.contiguous().reshape(-1, self.group_width, *x.shape[2:])
        rows, columns = self.strips(_pool_strips(grouped)).sigmoid().split(list(x.shape[2:]), 2)
        global_branch = self.norm(grouped * rows * columns.mT)
        local_branch = self.local(grouped)
        global_weights = global_branch.mean((2, 3), keepdim=True).softmax(1)
        local_weights = local_branch.mean((2, 3), keepdim=True).softmax(1)
        gate: Tensor = (global_weights * local_branch + local_weights * global_branch).sum(1, keepdim=True).sigmoid()
        return (grouped * gate).reshape(x.shape).contiguous(memory_format=torch.channels_last)

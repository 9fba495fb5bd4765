"""YOLOv8's building blocks. Tensors are (batch, channels, height, width), and a block's width is its channel count.

Attribute names are state-dict keys, so they must not change.
"""

import torch
from torch import Tensor, nn

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU}


class Conv(nn.Sequential):
    """Convolution, batch norm, activation. Divides height and width by `stride`."""

    def __init__(
        self, input_width: int, output_width: int, activation: str, kernel: int = 1, stride: int = 1, groups: int = 1
    ):
        super().__init__(
            nn.Conv2d(
                input_width, output_width, kernel, stride, padding=(kernel - stride + 1) // 2, groups=groups, bias=False
            ),
            nn.BatchNorm2d(output_width, eps=1e-3, momentum=0.03),
            ACTIVATIONS[activation](inplace=True),
        )


class SeparableConv(nn.Sequential):
    """YOLOv8-DEE's DSC: a depthwise 3x3, then a pointwise 1x1."""

    def __init__(self, width: int, activation: str):
        super().__init__(Conv(width, width, activation, 3, groups=width), Conv(width, width, activation))


class Bottleneck(nn.Module):
    """Two 3x3 convolutions, with a residual connection if `shortcut`."""

    def __init__(self, width: int, activation: str, shortcut: bool):
        super().__init__()
        self.body = nn.Sequential(Conv(width, width, activation, 3), Conv(width, width, activation, 3))
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x)
        return x + y if self.shortcut else y


class C2f(nn.Module):
    """Splits the channels, runs one half through `depth` bottlenecks and concatenates every output."""

    def __init__(self, input_width: int, output_width: int, activation: str, depth: int, shortcut: bool):
        super().__init__()
        half_width = output_width // 2
        # Two convolutions equal one followed by a split, without the split's copy.
        self.kept = Conv(input_width, half_width, activation)
        self.worked = Conv(input_width, half_width, activation)
        self.bottlenecks = nn.ModuleList(Bottleneck(half_width, activation, shortcut) for _ in range(depth))
        self.joined_widths = [half_width] * (2 + depth)
        self.join = Conv(sum(self.joined_widths), output_width, activation)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.kept(x), self.worked(x)]
        for bottleneck in self.bottlenecks:
            parts.append(bottleneck(parts[-1]))
        joined: Tensor = self.join(torch.cat(parts, 1))
        return joined


class SPPF(nn.Module):
    """Concatenates max pools of 5, 9 and 13 cells."""

    def __init__(self, width: int, activation: str):
        super().__init__()
        self.reduce = Conv(width, width // 2, activation)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.joined_widths = [width // 2] * 4
        self.join = Conv(sum(self.joined_widths), width, activation)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(self.pool(parts[-1]))
        joined: Tensor = self.join(torch.cat(parts, 1))
        return joined

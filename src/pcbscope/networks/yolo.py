"""Backbone, PAN neck and decoupled head, assembled from a `Variant`. Module attribute names are state-dict keys."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcbscope.networks.attention import CoordinateAttention, MultiScaleAttention
from pcbscope.networks.blocks import SPPF, C2f, Conv, SeparableConv
from pcbscope.networks.variants import Variant

CLASS_PRIOR = 0.002  # the score of an untrained head
BIN_PRIOR_DECAY = 0.4  # gives initial boxes about four cells wide, which overlap a defect enough for the assigner


def normalize_images(images: Tensor) -> Tensor:
    """Convert uint8 `images` (batch, height, width, channels) to a network's input: 0 to 1, channels first."""
    return images.permute(0, 3, 1, 2).float() * (1 / 255)


class Backbone(nn.Module):
    """A stem, then stages that each halve the resolution."""

    def __init__(self, variant: Variant, input_channels: int):
        super().__init__()
        activation = variant.activation
        stride = variant.stem_stride
        width = variant.stem_width
        self.stem = Conv(input_channels, width, activation, kernel=stride * 3 // 2, stride=stride)
        self.stages = nn.ModuleList()
        for stage in variant.stages:
            self.stages.append(
                nn.Sequential(
                    Conv(width, stage.width, activation, kernel=3, stride=2),
                    C2f(stage.width, stage.width, activation, stage.depth, shortcut=True),
                )
            )
            width = stage.width
            if variant.separable:
                self.stages[-1].add_module("separable", SeparableConv(width, activation))
        self.top = SPPF(width, activation) if variant.sppf else nn.Identity()
        self.attention = CoordinateAttention(width) if variant.coordinate_attention else nn.Identity()

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return one feature map for each stage, finest first."""
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [*maps[1:-1], self.attention(self.top(maps[-1]))]


class Neck(nn.Module):
    """Merges levels from the coarsest down to the finest, then back up as far as there are heads."""

    def __init__(self, variant: Variant, widths: list[int]):
        super().__init__()

        def create_merge(input_widths: list[int], output_width: int) -> C2f:
            return C2f(sum(input_widths), output_width, variant.activation, variant.neck_depth, shortcut=False)

        level_widths = [variant.neck_width or width for width in widths[:-1]] + widths[-1:]
        self.output_widths = level_widths[: len(variant.head_strides)]
        top_down_inputs = [[level_widths[level + 1], widths[level]] for level in reversed(range(len(widths) - 1))]
        bottom_up_inputs = [list(pair) for pair in pairwise(self.output_widths)]
        self.top_down = nn.ModuleList(map(create_merge, top_down_inputs, level_widths[-2::-1], strict=True))
        attention_class = MultiScaleAttention if variant.multi_scale_attention else nn.Identity
        self.attention = nn.ModuleList(attention_class(sum(input_widths)) for input_widths in top_down_inputs)
        self.shrink = nn.ModuleList(Conv(width, width, variant.activation, 3, 2) for width in self.output_widths[:-1])
        self.bottom_up = nn.ModuleList(create_merge(input_widths, input_widths[1]) for input_widths in bottom_up_inputs)
        # The widths of the two concatenated inputs of each C2f, by its name.
        self.merged_widths = {
            f"{path}.{index}": input_widths
            for path, inputs in (("top_down", top_down_inputs), ("bottom_up", bottom_up_inputs))
            for index, input_widths in enumerate(inputs)
        }

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Map the backbone's feature `maps` to one for each head, both finest first."""
        merged = [maps[-1]]
        for attend, merge, fine in zip(self.attention, self.top_down, reversed(maps[:-1]), strict=True):
            upsampled = functional.interpolate(merged[0], scale_factor=2.0)
            merged.insert(0, merge(attend(torch.cat([upsampled, fine], 1))))
        outputs = [merged[0]]
        for downsample, merge, coarse in zip(self.shrink, self.bottom_up, merged[1:], strict=False):
            outputs.append(merge(torch.cat([downsample(outputs[-1]), coarse], 1)))
        return outputs


def _create_head_branch(variant: Variant, input_width: int, hidden_width: int, bias: Tensor) -> nn.Sequential:
    widths = [input_width] + [hidden_width] * variant.head_depth
    output_layer = nn.Conv2d(hidden_width, len(bias), 1)
    output_layer.bias = nn.Parameter(bias.clone())
    hidden_layers = [Conv(*layer_widths, variant.activation, 3) for layer_widths in pairwise(widths)]
    return nn.Sequential(*hidden_layers, output_layer)


class Head(nn.Module):
    """Separate branches for classes and boxes at each level. The caller decodes their logits."""

    def __init__(self, variant: Variant, widths: list[int], class_count: int):
        super().__init__()
        class_width = variant.head_width or max(widths[0], min(class_count, 100))
        box_width = variant.head_width or max(widths[0] // 4, 4 * variant.bins)
        class_bias = torch.full((class_count,), math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))
        box_bias = -BIN_PRIOR_DECAY * torch.arange(variant.bins).repeat(4)
        self.classes = nn.ModuleList(_create_head_branch(variant, width, class_width, class_bias) for width in widths)
        self.sides = nn.ModuleList(_create_head_branch(variant, width, box_width, box_bias) for width in widths)

    def forward(self, maps: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        branches = zip(self.classes, self.sides, maps, strict=True)
        return [(class_branch(x), box_branch(x)) for class_branch, box_branch, x in branches]


class Yolo(nn.Module):
    """The network `variant` for images of `input_channels` channels, with `class_count` class outputs."""

    def __init__(self, variant: Variant, input_channels: int, class_count: int):
        super().__init__()
        self.variant = variant
        self._finest_stage = variant.stage_strides.index(variant.head_strides[0])
        self.backbone = Backbone(variant, input_channels)
        self.neck = Neck(variant, [stage.width for stage in variant.stages[self._finest_stage :]])
        self.head = Head(variant, self.neck.output_widths, class_count)

    def forward(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each head's class logits (B, classes, h, w) and box logits (B, 4 * bins, h, w) for `images`."""
        levels: list[tuple[Tensor, Tensor]] = self.head(self.neck(self.backbone(images)[self._finest_stage :]))
        return levels

"""Widens and deepens a trained network without changing its outputs."""

import operator
from itertools import accumulate

import torch
from torch import Tensor, nn

from pcbscope.networks.attention import MultiScaleAttention
from pcbscope.networks.blocks import SPPF, C2f
from pcbscope.networks.variants import Variant
from pcbscope.networks.yolo import Yolo

_TOPOLOGY_FIELDS = ("stage_strides", "head_strides", "sppf", "head_depth", "bins", "activation")


def can_grow(source: Variant, target: Variant) -> bool:
    """Whether `target` has the layers of `source`, each at least as wide and as deep.

    EMA shares its weights between groups whose size follows the width, so a `source` with EMA cannot grow.
    """
    if source.multi_scale_attention or any(getattr(source, name) != getattr(target, name) for name in _TOPOLOGY_FIELDS):
        return False
    with torch.device("meta"):
        source_state, target_state = (Yolo(variant, 1, 1).state_dict() for variant in (source, target))
    return all(
        name in target_state and all(map(operator.le, tensor.shape, target_state[name].shape, strict=True))
        for name, tensor in source_state.items()
    )


@torch.no_grad()
def grow_network(source: Yolo, target: Yolo) -> None:
    """Make the untrained `target` compute what `source` does. `can_grow` must hold for their variants.

    The first channels of each layer become those of `source`, with weight 0 on every new input. New channels and
    bottlenecks keep their random weights, so they differ from each other and get a gradient.
    """
    source_segments = _list_input_segments(source)
    target_segments = _list_input_segments(target)
    target_state = target.state_dict()
    for name, source_tensor in source.state_dict().items():
        if not source_tensor.ndim:
            continue
        inherited = target_state[name][: len(source_tensor)]
        if source_tensor.ndim == 1:
            inherited.copy_(source_tensor)
        else:
            source_widths = source_segments.get(name, [source_tensor.shape[1]])
            _copy_input_segments(source_tensor.split(source_widths, 1), inherited, target_segments.get(name, []))


@torch.no_grad()
def neutralize_multi_scale_attention(network: Yolo) -> None:
    """Make `network` compute what it would without its EMA blocks, which can still learn."""
    for attention, merge in zip(network.neck.attention, network.neck.top_down, strict=True):
        if isinstance(attention, MultiScaleAttention):
            for parameter in (*attention.norm.parameters(), *attention.local.parameters()):
                nn.init.zeros_(parameter)
            # The gate is now sigmoid(0) everywhere.
            merge.get_parameter("kept.0.weight").mul_(2)
            merge.get_parameter("worked.0.weight").mul_(2)


def _copy_input_segments(segments: tuple[Tensor, ...], target: Tensor, target_widths: list[int]) -> None:
    """Put each of `segments` at the start of its part of the input channels of `target`, and 0 elsewhere."""
    target.zero_()
    for segment, start in zip(segments, accumulate(target_widths, initial=0), strict=False):
        target[:, start : start + segment.shape[1]] = segment


def _list_input_segments(network: Yolo) -> dict[str, list[int]]:
    """Return the widths of the concatenated inputs of each convolution that has several, by its weight's name."""
    segments = {}
    for name, module in network.named_modules():
        if isinstance(module, C2f | SPPF):
            segments[f"{name}.join.0.weight"] = module.joined_widths
    for name, widths in network.neck.merged_widths.items():
        segments[f"neck.{name}.kept.0.weight"] = widths
        segments[f"neck.{name}.worked.0.weight"] = widths
    return segments

"""Every network that pcbscope can build, as data."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pcbscope.core.errors import PcbscopeError

IouLoss = Literal["iou", "giou", "diou", "ciou", "eiou"]


@dataclass(frozen=True)
class Stage:
    """A convolution that halves the resolution, then a C2f of `depth` bottlenecks."""

    width: int
    depth: int


@dataclass(frozen=True)
class Variant:
    """A network's architecture. Widths are channel counts, and strides are in px."""

    name: str
    stem_width: int
    stages: tuple[Stage, ...]
    neck_depth: int
    head_strides: tuple[int, ...] = (8, 16, 32)
    stem_stride: int = 2
    sppf: bool = True
    neck_width: int | None = None  # None: each level keeps its stage's width
    head_width: int | None = None  # None: YOLOv8's rule, from the finest level and the classes
    head_depth: int = 2
    bins: int = 16  # DFL bins for each side of a box
    activation: Literal["silu", "relu"] = "silu"
    iou_loss: IouLoss = "ciou"
    separable: bool = False  # DSC after each stage's C2f
    multi_scale_attention: bool = False  # EMA after each concatenation of the top-down path
    coordinate_attention: bool = False  # between backbone and neck

    @property
    def has_global_context(self) -> bool:
        """Whether a cell's output depends on more than a training crop shows, and so on the input's size."""
        return self.sppf or self.multi_scale_attention or self.coordinate_attention

    @property
    def stage_strides(self) -> tuple[int, ...]:
        return tuple(self.stem_stride * 2 ** (index + 1) for index in range(len(self.stages)))


def _create_stock_variant(scale: str, depth: float, width: float, max_channels: int) -> Variant:
    def scale_width(base: int) -> int:
        return math.ceil(min(base, max_channels) * width / 8) * 8

    def scale_depth(base: int) -> int:
        return max(round(base * depth), 1)

    base_stages = ((128, 3), (256, 6), (512, 6), (1024, 3))
    stages = tuple(Stage(scale_width(base), scale_depth(count)) for base, count in base_stages)
    return Variant(f"yolov8{scale}", scale_width(64), stages, neck_depth=scale_depth(3))


# Defects are small and of one size, so one head is enough. The stem goes straight to stride 4,
# because finer feature maps cost most of a CPU's time. ReLU fuses into INT8 convolutions.
_FAST = Variant(
    "fast",
    stem_width=32,
    stem_stride=4,
    stages=(Stage(64, 1), Stage(96, 2)),
    sppf=False,
    neck_depth=1,
    neck_width=48,
    head_strides=(8,),
    head_width=32,
    head_depth=1,
    bins=12,
    activation="relu",
)

_BASES = (
    _FAST,
    _create_stock_variant("n", 0.33, 0.25, 1024),
    _create_stock_variant("s", 0.33, 0.50, 1024),
    _create_stock_variant("m", 0.67, 0.75, 768),
    _create_stock_variant("l", 1.00, 1.00, 512),
    _create_stock_variant("x", 1.00, 1.25, 512),
)
# The two papers' models, and each of YOLOv8-DEE's three changes alone.
_SUFFIXES: dict[str, dict[str, Any]] = {
    "": {},
    "-dee": {"separable": True, "multi_scale_attention": True, "iou_loss": "eiou"},
    "-ca": {"coordinate_attention": True},
    "-dsc": {"separable": True},
    "-ema": {"multi_scale_attention": True},
    "-eiou": {"iou_loss": "eiou"},
}
VARIANTS = {
    base.name + suffix: replace(base, name=base.name + suffix, **changes)
    for base in _BASES
    for suffix, changes in _SUFFIXES.items()
}


def load_variant_complexities() -> dict[str, dict[str, float]]:
    """Return each variant's stored `compute_complexity` for one channel and six classes, without PyTorch."""
    sizes: dict[str, dict[str, float]] = json.loads(Path(__file__).with_name("sizes.json").read_bytes())
    return sizes


def get_variant(name: str) -> Variant:
    """Return the variant called `name`, or raise an error that lists the choices."""
    if name not in VARIANTS:
        bases = ", ".join(base.name for base in _BASES)
        suffixes = ", ".join(filter(None, _SUFFIXES))
        raise PcbscopeError(f"no variant is named {name!r}; choose from {bases}, alone or with one of {suffixes}")
    return VARIANTS[name]

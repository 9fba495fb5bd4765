"""The output of the segmentation stage."""

from dataclasses import dataclass

from pcbscope.core.types import Array, CopperMask, Mask, Stage


@dataclass(frozen=True, eq=False)
class Segmentation:
    """All arrays are uint8 (height, width) in the aligned frame. A binarized scan has only the first three fields."""

    copper: CopperMask
    stage: Stage
    visible: Mask  # on the board, in view, and not hidden by the design's own legend
    noise: Array | None = None  # the local standard deviation of the copper fraction, on its scale of 255
    low_contrast: Mask | None = None  # visible, but copper cannot be told from substrate
    measurable: Mask | None = None  # what a perfect capture would show: not under the legend, for example
    foreign: Mask | None = None  # a third material, such as ink or dust, that the reference lacks

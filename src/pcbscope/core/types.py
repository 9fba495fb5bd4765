"""Types that every stage shares. OpenCV returns loosely typed arrays, so the array aliases only document."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
ImageArray = Array  # uint8, (height, width) if gray or (height, width, 3) in RGB order
ChannelImage = Array  # uint8, (height, width, channels), as a model takes it
Mask = Array  # uint8, (height, width), 0 or 255
Boxes = Array  # float32, (count, 4) as x1, y1, x2, y2; the box of a single pixel is x, y, x + 1, y + 1

MM_PER_INCH = 25.4


class Modality(StrEnum):
    """The kind of capture. A scan is binarized; anything with gray levels or color is a photo."""

    PHOTO = "photo"
    SCAN = "scan"


class Polarity(Enum):
    """Which of two materials is copper. Normal is black copper in a scan, and brighter copper in a photo."""

    NORMAL = auto()
    INVERTED = auto()
    UNKNOWN = auto()


class Stage(StrEnum):
    """The last production step that the board has been through."""

    ETCHED = "etched"
    DRILLED = "drilled"
    FINISHED = "finished"


class UninspectedRegion(NamedTuple):
    """An area that was not checked, and therefore prevents a pass."""

    cause: str
    box: list[float]  # x1, y1, x2, y2 in px


class Hole(NamedTuple):
    """A drilled hole, or a slot from (x, y) to (end_x, end_y). All lengths are in px of one frame."""

    x: float
    y: float
    diameter: float
    end_x: float
    end_y: float
    is_plated: bool = True


class NetPoint(NamedTuple):
    """A point on the copper of a named net, in px."""

    name: str
    x: float
    y: float


@dataclass(frozen=True, eq=False)
class CopperMask:
    """A segmented capture in the aligned frame. All arrays are uint8 (height, width)."""

    fraction: Array  # from 0 (substrate or hole) to 255 (copper); an edge lies at 127.5
    valid: Mask  # where `fraction` is reliable
    hole_fraction: Array | None = None  # 255 where a hole shows; None if holes show only as missing copper
    blur_px: float = 0.0  # sigma of the edge blur
    noise: float = 0.0  # standard deviation of `fraction` / 255 in flat areas
    edge_uncertainty_px: float = 0.0  # systematic error of an edge's position

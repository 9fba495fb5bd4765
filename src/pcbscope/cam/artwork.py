"""One side of a board, rendered from its fabrication files."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from pcbscope.cam.layers import Side
from pcbscope.core.types import MM_PER_INCH, Array, Hole, Mask, NetPoint, UninspectedRegion

DEFAULT_DPI = 48 * MM_PER_INCH  # the resolution of the scan models
MARGIN_MM = 1.5  # around the outline, or around the copper if there is no outline
HALF_COVERAGE = 127  # a pixel of a layer is covered above this value

AffineMatrix = tuple[tuple[float, float, float], tuple[float, float, float]]
Viewpoint = Literal["its side", "either side"]


@dataclass(frozen=True, eq=False)
class Artwork:
    """The layers of one side, as seen from that side. Arrays are uint8 (height, width) in the reference frame."""

    copper: Array  # antialiased, 255 is copper; holes are not cut out, and it is 0 outside `board`
    to_mm: AffineMatrix  # from the reference frame to the board frame
    mask_openings: Array | None = None  # antialiased, 255 where there is no solder mask
    legend: Array | None = None  # antialiased, 255 is ink; 0 in mask openings, where fabs remove it
    board: Mask | None = None  # the filled outline minus its cutouts; None if the set has no usable outline
    holes: tuple[Hole, ...] = ()  # a routed path is a chain of slots
    net_points: tuple[NetPoint, ...] = ()
    side: Side | None = None  # None for a single layer that does not identify its side
    seen_from: Viewpoint = "its side"  # "either side" permits a mirrored capture
    files: dict[str, list[str]] = field(default_factory=dict)  # the names of the files used, by role
    uninspected_regions: tuple[UninspectedRegion, ...] = ()  # where the files do not define the board
    notes: tuple[str, ...] = ()  # what was inferred or left out

    @property
    def hole_count(self) -> int:
        """The number of holes and slots, with each routed path counted once."""
        continuation_count = sum(
            (previous.end_x, previous.end_y) == (hole.x, hole.y) != (previous.x, previous.y)
            for previous, hole in pairwise(self.holes)
        )
        return len(self.holes) - continuation_count

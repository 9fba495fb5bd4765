"""A capture of a further good board, as a reference stores it."""

from typing import NamedTuple

from pcbscope.core.types import ImageArray, Mask, Modality

MAX_CAPTURE_COUNT = 20


class FalseCall(NamedTuple):
    """A defect that was reported on a good board. Lengths are px of the reference frame."""

    class_name: str
    box: tuple[float, float, float, float]
    remaining_px: float | None = None  # the measured width or spacing


class GoodCapture(NamedTuple):
    """One board, registered. Its arrays span the reference frame, at the network's resolution."""

    name: str
    modality: Modality
    pixels: ImageArray  # RGB; a scan has the reference's polarity
    valid: Mask  # in view, and away from any possible open, short or hole defect
    false_calls: tuple[FalseCall, ...]

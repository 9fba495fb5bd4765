"""Converts the shapes of labelling tools to axis-aligned boxes in the file frame."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.imaging.io import Header, read_header

Box = list[float]  # x1, y1, x2, y2
Label = tuple[str, Box]

COORDINATE_TOLERANCE_PX = 1  # tools count pixels from 0 or from 1
_COORDINATE_DECIMALS = 3  # so that every format gives the same boxes


def validate_box(corners: Sequence[float]) -> Box:
    """Return `corners` (x1, y1, x2, y2) rounded to 0.001 px. Raises `PcbscopeError` if they enclose no area."""
    x1, y1, x2, y2 = box = [round(corner, _COORDINATE_DECIMALS) for corner in corners]
    if not (all(map(math.isfinite, box)) and x1 < x2 and y1 < y2):
        raise PcbscopeError(f"the box {box} is empty; its order is x1, y1, x2, y2")
    return box


def convert_xywh(x: float, y: float, width: float, height: float) -> Box:
    """Return the box with a corner at (`x`, `y`). Tools write a negative side for a box dragged left or up."""
    if not width or not height:
        raise PcbscopeError(f"the box at x {x:g}, y {y:g} is empty: its width is {width:g} and its height {height:g}")
    return validate_box((min(x, x + width), min(y, y + height), max(x, x + width), max(y, y + height)))


def compute_outline_box(coordinates: Sequence[float]) -> Box:
    """Return the unrounded box around `coordinates`, which are x, y of each point in turn."""
    if not coordinates or len(coordinates) % 2:
        raise PcbscopeError(f"an outline needs an x and a y for each point, and this has {len(coordinates)} numbers")
    x_values = coordinates[::2]
    y_values = coordinates[1::2]
    return [min(x_values), min(y_values), max(x_values), max(y_values)]


def compute_rotated_box(box: Box, radians: float) -> Box:
    """Return the axis-aligned box around `box` rotated about its center. The direction makes no difference."""
    x1, y1, x2, y2 = box
    cosine = abs(math.cos(radians))
    sine = abs(math.sin(radians))
    width = (x2 - x1) * cosine + (y2 - y1) * sine
    height = (x2 - x1) * sine + (y2 - y1) * cosine
    return convert_xywh((x1 + x2 - width) / 2, (y1 + y2 - height) / 2, width, height)


def round_coordinate(value: float) -> int | float:
    """Return `value` as label files write it: 12, not 12.0 or 12.000001."""
    rounded = round(float(value), _COORDINATE_DECIMALS)
    return int(rounded) if rounded.is_integer() else rounded


def read_image_header(image: Path) -> Header:
    """Like `read_header`, with the path `image` in any error."""
    with add_error_context(image):
        return read_header(image)


def convert_to_file_frame(
    labels: Sequence[Label], image: Path, header: Header, declared_size: tuple[float, float] | None
) -> Detections:
    """Return `labels` in the file frame of `image`, after checking that they belong to an image of its size.

    `declared_size` is the width and height in px according to the label file; None or 0 if it gives none.
    """
    detections = Detections.from_labels(labels)
    width, height = header.size
    if declared_size and all(declared_size) and declared_size != header.size:
        if not (header.quarter_turns % 2 and declared_size == (height, width)):
            raise PcbscopeError(
                f"its labels are for {declared_size[0]:g} by {declared_size[1]:g} px, "
                f"and {image} is {width} by {height}"
            )
        # The tool ignored the EXIF orientation, unless its boxes show that it did so for the size alone.
        if (detections.boxes[:, 2:] <= np.add(declared_size, COORDINATE_TOLERANCE_PX)).all():
            detections = _apply_orientation(detections, header)
    for class_name, _, (x1, y1, x2, y2) in detections:
        if x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
            box = [round(corner, 1) for corner in (x1, y1, x2, y2)]
            raise PcbscopeError(f"the {class_name} at {box} is outside {image}, which is {width} by {height} px")
    return detections


def _apply_orientation(detections: Detections, header: Header) -> Detections:
    """Transform from the stored pixels of an image that has an odd number of quarter turns to its file frame."""
    height, width = header.size
    x1, y1, x2, y2 = detections.boxes.T
    for _ in range(header.quarter_turns):
        x1, y1, x2, y2 = y1, width - x2, y2, width - x1
        width, height = height, width
    if header.is_mirrored:
        x1, x2 = width - x2, width - x1
    return detections.replace_boxes(np.column_stack([x1, y1, x2, y2]))

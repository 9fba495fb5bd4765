"""Corrects the classes of detections on a reference photo's bare pads, where the rules measure nothing."""

import cv2
import numpy as np

from pcbscope.core.detections import OPPOSITES, Detections
from pcbscope.core.types import Array, ImageArray, Mask
from pcbscope.imaging.morphology import create_square_kernel
from pcbscope.inspection.fusion import COPPER_GAIN_CLASSES, get_box_window

MIN_ON_PAD_FRACTION = 0.8  # of a detection's differing pixels
MAX_RIM_GRADIENT_RATIO = 0.5  # of the reference's over the photo's, where the reference has no hole
MIN_ROUND_AXIS_RATIO = 0.8


def rename_pad_defects(
    detections: Detections, photo: ImageArray, expected: ImageArray, differences: Mask, pads: Mask
) -> Detections:
    """Return `detections` with the classes that the reference permits. All arguments are in the working frame.

    A pad cannot gain copper. An opening that the reference lacks marks an undrilled hole only if it is round.
    """
    class_names = detections.class_names.tolist()
    for index, (class_name, _, box) in enumerate(detections):
        window = get_box_window(np.array(box))
        is_different = differences[window] > 0
        if not is_different.any() or np.mean(pads[window][is_different] > 0) < MIN_ON_PAD_FRACTION:
            continue
        if class_name in COPPER_GAIN_CLASSES:
            class_names[index] = OPPOSITES[class_name]
        elif class_name == "missing_hole" and _is_added_shape(photo[window], expected[window], differences[window]):
            class_names[index] = class_name if _is_round(is_different) else "pin_hole"
    return Detections(detections.boxes, np.array(class_names, str), detections.scores)


def _is_added_shape(photo: ImageArray, expected: ImageArray, differences: Mask) -> bool:
    """Whether the outline of `differences` is an edge in `photo`, and none in `expected`."""
    kernel = create_square_kernel(3)
    rim = cv2.morphologyEx(differences, cv2.MORPH_GRADIENT, kernel)
    gradient, expected_gradient = (
        sum(cv2.mean(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, kernel), rim)) for image in (photo, expected)
    )
    return expected_gradient < MAX_RIM_GRADIENT_RATIO * gradient


def _is_round(shape: Array) -> bool:
    """Whether the bool mask `shape` has about the same extent along its two principal axes."""
    points = np.argwhere(shape)
    minor_variance, major_variance = np.linalg.eigvalsh(np.cov(points.T, bias=True))
    return bool(minor_variance >= MIN_ROUND_AXIS_RATIO**2 * major_variance)

"""Finds gross differences between two registered photos, in pads and legend too, which have no copper mask."""

from dataclasses import dataclass

import cv2
import numpy as np

from pcbscope.core.boxes import compute_areas, compute_enclosing_box
from pcbscope.core.detections import OTHER, Detections
from pcbscope.core.types import Boxes, ImageArray, Mask
from pcbscope.imaging.channels import EXTREMA_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.morphology import create_square_kernel, find_regions


@dataclass(frozen=True)
class DifferencingConfig:
    """Lengths are px of the working frame."""

    edge_tolerance_px: int = 2  # the rules check the edges themselves
    min_area_px: int = 15
    max_gap_px: int = 4
    min_difference_levels: float = 7
    min_difference_contrasts: float = 0.33
    relief_tolerance: float = 0.4  # of an edge's step; its slope is lit differently by another lamp
    max_count: int = 20
    metal_tolerance: float = 0.45  # of the gray levels by which bare metal stands out; its glints vary


def find_unexplained_differences(mask: Mask, explained: Boxes, config: DifferencingConfig) -> Detections:
    """Return the parts of the difference `mask` outside the boxes `explained`, with the class `other`."""
    remaining = mask.copy()
    for x1, y1, x2, y2 in explained.clip(0).round().astype(int).tolist():
        remaining[y1:y2, x1:x2] = 0
    return _merge_excess(find_regions(remaining, OTHER, config.min_area_px, config.max_gap_px), config.max_count)


def _merge_excess(differences: Detections, max_count: int) -> Detections:
    """Keep the largest `differences`, and replace the rest by one. Brushed copper differs everywhere."""
    if len(differences) <= max_count:
        return differences
    by_area = differences[np.argsort(-compute_areas(differences.boxes), kind="stable")]
    rest = Detections.from_labels([(OTHER, compute_enclosing_box(by_area.boxes[max_count - 1 :]))])
    return Detections.concatenate([by_area[: max_count - 1], rest])


def compute_difference_mask(
    photo: ImageArray, reference: ImageArray, contrast_levels: float, config: DifferencingConfig
) -> Mask:
    """Return where the RGB images `photo` and `reference` differ by more than a small shift of their edges explains.

    Both are in one frame and illumination. `contrast_levels` is the step across a copper edge.
    """
    photo, reference = (
        cv2.blur(convert_channels(image, EXTREMA_CHANNEL_COUNT), (3, 3)) for image in (photo, reference)
    )
    margin = config.edge_tolerance_px
    kernel = create_square_kernel(2 * margin + 1)

    def compute_excess(first: ImageArray, second: ImageArray) -> ImageArray:
        return cv2.max(cv2.subtract(first, cv2.dilate(second, kernel)), cv2.subtract(cv2.erode(second, kernel), first))

    # One direction alone would miss a thin trace that is gone.
    excess = cv2.max(compute_excess(photo, reference), compute_excess(reference, photo))
    # At the border, an edge may have moved in from outside.
    excess[:margin] = excess[-margin:] = excess[:, :margin] = excess[:, -margin:] = 0
    darkest = cv2.extractChannel(reference, 1)
    metal = cv2.dilate(cv2.absdiff(darkest, np.full_like(darkest, np.median(darkest[::8, ::8]))), kernel)
    min_difference = max(contrast_levels * config.min_difference_contrasts, config.min_difference_levels)
    steps = cv2.morphologyEx(cv2.extractChannel(reference, 0), cv2.MORPH_GRADIENT, kernel)
    tolerance = cv2.max(
        cv2.convertScaleAbs(metal, alpha=config.metal_tolerance, beta=min_difference),
        cv2.convertScaleAbs(steps, alpha=config.relief_tolerance, beta=min_difference),
    )
    return cv2.compare(cv2.max(*cv2.split(excess)), tolerance, cv2.CMP_GT)

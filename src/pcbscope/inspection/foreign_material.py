"""Reports ink and other material on a finished board that its artwork lacks."""

import cv2
import numpy as np

from pcbscope.core.boxes import compute_centers, expand_boxes
from pcbscope.core.types import ImageArray, Mask
from pcbscope.imaging.morphology import dilate_mask, find_regions, threshold_mask
from pcbscope.inspection.analysis import Defect
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.inspection.verdict import FAILING_SEVERITIES
from pcbscope.segmentation.materials import MaterialMap


def add_foreign_material(
    defects: list[Defect],
    prepared: PreparedReference,
    materials: MaterialMap,
    foreign: Mask,
    photos: tuple[ImageArray, ImageArray],
    score: float,
) -> list[Defect]:
    """Return `defects` plus one of `score` for each cluster of ink, which replaces the uncertain defects within it.

    `foreign` marks the third materials in the aligned frame. `photos` are the photo and the expected one, in the
    working frame.
    """
    config = prepared.config.fusion
    size = photos[0].shape[1::-1]
    scale = size[0] / foreign.shape[1]
    pixels_per_mm = prepared.layers.pixels_per_mm * scale

    def find_plain_area() -> Mask:
        """Away from the board's edge and from pads, whose slopes reflect the lamp, and from the legend."""
        uneven: Mask = ~materials.layers.board | materials.exposed
        uneven = cv2.resize(uneven, size, interpolation=cv2.INTER_NEAREST)
        legend: Mask = cv2.resize(materials.near_legend, size, interpolation=cv2.INTER_NEAREST)
        return np.asarray(~dilate_mask(uneven, config.min_ink_clearance_mm * pixels_per_mm) & ~legend)

    ink = cv2.resize(foreign, size, interpolation=cv2.INTER_NEAREST) & prepared.get_cached(
        ("plain", size), find_plain_area
    )
    distances = cv2.transform(cv2.absdiff(*photos), np.full((1, 3), 1 / 3))
    ink &= threshold_mask(distances, config.min_ink_distance_levels)
    min_area = round(config.min_ink_area_mm2 * pixels_per_mm**2)
    regions = find_regions(ink, "foreign_material", min_area, round(config.max_ink_gap_mm * pixels_per_mm))
    boxes = expand_boxes(regions.boxes / scale, config.box_margin_px)

    def is_part_of_ink(defect: Defect) -> bool:
        center = compute_centers(np.array([defect.box]))
        is_inside = ((center >= boxes[:, :2]) & (center <= boxes[:, 2:])).all(axis=1).any()
        return bool(is_inside) and defect.severity not in FAILING_SEVERITIES

    remaining = [defect for defect in defects if not is_part_of_ink(defect)]
    return remaining + [Defect("foreign_material", score, box, "unsure") for box in boxes.tolist()]

"""Finds the parts of a board that were not checked, and the fraction that was."""

import cv2
import numpy as np

from pcbscope.core.types import Mask, Stage, UninspectedRegion
from pcbscope.imaging.morphology import create_square_kernel, find_regions
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.rules.findings import RuleReport
from pcbscope.segmentation.result import Segmentation

OUT_OF_VIEW_CAUSE = "the board goes on beyond the image"
LOW_CONTRAST_CAUSE = "copper and substrate cannot be told apart"
OBSCURED_CAUSE = "reflections or foreign material hide the copper"
UNSEGMENTED_CAUSE = "most of the copper cannot be traced in the reference photo; use the Gerber files"
CELL_SIZE_PX = 8  # regions are clustered on a grid of this pitch


def find_uninspected_regions(
    prepared: PreparedReference, segmentation: Segmentation, in_view: Mask, report: RuleReport
) -> list[UninspectedRegion]:
    """Return, in the aligned frame, where the reference's copper is outside `in_view` or not segmented reliably."""
    config = prepared.config.coverage
    gap = config.max_region_gap * prepared.feature_width_px
    regions = list(report.uninspected_regions)
    if _measure_unlabeled_fraction(prepared) > config.max_unlabeled_fraction:
        regions.append(UninspectedRegion(UNSEGMENTED_CAUSE, [0, 0, *prepared.scaled.size]))
    artwork = prepared.reference.artwork
    if artwork and segmentation.stage is not Stage.ETCHED:
        scale = prepared.scaled.scale
        regions += [
            region._replace(box=np.multiply(region.box, scale).tolist()) for region in artwork.uninspected_regions
        ]
    if cv2.countNonZero(in_view) < in_view.size:
        near_view: Mask = cv2.dilate(in_view, create_square_kernel(2 * config.out_of_view_tolerance_px + 1))
        for cause, box in _cluster_pixels(prepared.copper_edges & ~near_view, OUT_OF_VIEW_CAUSE, 1, gap):
            margin = config.out_of_view_mark_px + config.out_of_view_tolerance_px
            regions.append(UninspectedRegion(cause, np.add(box, [-margin, -margin, margin, margin]).tolist()))
    min_length = config.min_hidden_edge_length * prepared.feature_width_px
    if segmentation.low_contrast is not None:
        regions += _cluster_pixels(segmentation.low_contrast, LOW_CONTRAST_CAUSE, prepared.feature_width_px**2, gap)
    if segmentation.foreign is not None:
        regions += _cluster_pixels(segmentation.foreign & prepared.copper_edges, OBSCURED_CAUSE, min_length, gap / 2)
    return regions


def compute_coverage(prepared: PreparedReference, segmentation: Segmentation, report: RuleReport) -> float:
    """Return the checked fraction of the copper edges, leaving out those that no capture can show."""
    if segmentation.measurable is None:
        return report.coverage
    x, y = prepared.geometry.edge_points.T
    hidden_fraction = np.mean(segmentation.measurable[y, x] == 0) if len(x) else 0
    return float(min(report.coverage / max(1 - hidden_fraction, 1e-6), 1))


def _measure_unlabeled_fraction(prepared: PreparedReference) -> float:
    unlabeled = prepared.layers.unlabeled
    if unlabeled is None:
        return 0
    rows, columns = (slice(side // 3, side - side // 3) for side in unlabeled.shape)
    return float(cv2.mean(unlabeled[rows, columns])[0] / 255)


def _cluster_pixels(mask: Mask, cause: str, min_area_px: float, gap_px: float) -> list[UninspectedRegion]:
    if cv2.countNonZero(mask) < max(min_area_px, 1):
        return []
    y, x = np.divmod(np.flatnonzero(mask), mask.shape[1])
    shape = (mask.shape[0] // CELL_SIZE_PX + 1, mask.shape[1] // CELL_SIZE_PX + 1)
    areas = np.bincount(y // CELL_SIZE_PX * shape[1] + x // CELL_SIZE_PX, minlength=shape[0] * shape[1]).reshape(shape)
    regions = []
    for _, _, box in find_regions(areas > 0, cause, 1, round(gap_px / CELL_SIZE_PX)):
        left, top, right, bottom = map(int, box)
        if areas[top:bottom, left:right].sum() >= min_area_px:
            regions.append(UninspectedRegion(cause, [corner * CELL_SIZE_PX for corner in box]))
    return regions

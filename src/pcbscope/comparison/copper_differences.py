"""Finds the differences between two copper masks that reflections and a solder mask's meniscus cannot explain.

Those effects shift an edge, or shade an area gradually. A defect removes edges that the reference has, or adds edges
that it lacks. So a difference counts by the length of the edges around it that have no parallel edge in the other mask.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import binarize_mask, create_square_kernel, select_range, threshold_mask

EDGE_SEARCH_RADIUS_PX = 5
NEIGHBORHOOD_SIDE_PX = 7
MIN_EDGE_SLOPE = 0.12  # of the contrast, per px
MAX_UNMATCHED_STEP = 0.35  # of the contrast
MAX_EDGE_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class CopperDifferenceConfig:
    """Lengths are px of masks in which a typical trace is about 7 px wide. Errors are fractions of the contrast."""

    min_depth_px: float = 1.9  # from the reference's nearest edge
    min_error: float = 0.55
    min_area_px: int = 9
    min_peak_error: float = 0.75

    # A defect that both removes and adds edges, such as an open or a short.
    min_removed_edge_px: float = 2.5
    min_removed_edge_ratio: float = 0.25  # of the difference's length
    min_added_edge_px: float = 2.0
    # A defect that does only one of the two, such as a pin hole or a missing trace.
    min_isolated_edge_px: float = 10
    min_isolated_edge_ratio: float = 0.9
    min_isolated_peak_error: float = 0.9


class CopperDifference(NamedTuple):
    box: list[float]
    is_loss: bool  # copper is missing; otherwise there is extra copper
    touches_edge: bool  # of the reference


class ReferenceCores(NamedTuple):
    """The parts of a reference that are clear of its edges."""

    copper: Mask
    substrate: Mask


def find_reference_cores(reference: Array, config: CopperDifferenceConfig) -> ReferenceCores:
    """Split the soft copper mask `reference` (height, width) for `find_copper_differences`."""
    copper = binarize_mask(reference)
    depths = (cv2.distanceTransform(material, cv2.DIST_L2, 3) for material in (copper, ~copper))
    return ReferenceCores(*(select_range(depth, config.min_depth_px, np.inf) for depth in depths))


def find_copper_differences(
    capture: Array, reference: Array, cores: ReferenceCores, valid: Mask, config: CopperDifferenceConfig
) -> list[CopperDifference]:
    """Compare the soft copper masks `capture` and `reference` within `valid`. All are uint8 (height, width)."""
    smooth: Array = cv2.GaussianBlur(capture, (0, 0), 0.8)
    differences = []
    for is_loss, core, errors in ((True, cores.copper, ~smooth), (False, cores.substrate, smooth)):
        is_wrong: Mask = threshold_mask(errors, 255 * config.min_error) & core & valid
        _, labels, stats, _ = cv2.connectedComponentsWithStats(is_wrong)
        for label in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= config.min_area_px) + 1:
            x, y, width, height = stats[label, :4].tolist()
            margin = EDGE_SEARCH_RADIUS_PX + NEIGHBORHOOD_SIDE_PX
            window = np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
            component = labels[window] == label
            peak_error = np.percentile(errors[window][component], 75) / 255
            if peak_error < config.min_peak_error:
                continue
            nearby = cv2.dilate(component.view(np.uint8), create_square_kernel(NEIGHBORHOOD_SIDE_PX)) > 0
            gradients = (
                _compute_gradient(cv2.GaussianBlur(reference[window], (0, 0), 1)),
                _compute_gradient(smooth[window]),
            )
            is_counted = nearby & (valid[window] > 0)
            removed = _measure_unmatched_edges(*gradients, is_counted)
            added = _measure_unmatched_edges(*gradients[::-1], is_counted)
            if _is_defect(removed, added, max(width, height), float(peak_error), config):
                touches_edge = bool((nearby & (core[window] == 0)).any())
                differences.append(CopperDifference([x, y, x + width, y + height], is_loss, touches_edge))
    return differences


def _is_defect(removed: float, added: float, length: int, peak_error: float, config: CopperDifferenceConfig) -> bool:
    if (
        removed >= max(config.min_removed_edge_px, config.min_removed_edge_ratio * length)
        and added >= config.min_added_edge_px
    ):
        return True
    min_length = max(config.min_isolated_edge_px, config.min_isolated_edge_ratio * length)
    return max(removed, added) >= min_length and peak_error >= config.min_isolated_peak_error


def _compute_gradient(fraction: Array) -> Array:
    """The slope (height, width, 2) in contrasts per px."""
    return cv2.merge(cv2.spatialGradient(fraction)) / np.float32(8 * 255)


def _measure_unmatched_edges(gradient: Array, other_gradient: Array, is_counted: Array) -> float:
    """The px of edge in `gradient` across which `other_gradient` has no step of the same sign nearby."""
    slopes = np.hypot(gradient[..., 0], gradient[..., 1])
    y, x = np.nonzero(is_counted & (slopes > MIN_EDGE_SLOPE))
    if not len(x):
        return 0
    stride = len(x) // MAX_EDGE_SAMPLE_COUNT + 1
    y, x = y[::stride], x[::stride]
    normals = gradient[y, x] / slopes[y, x, None]
    offsets = np.arange(-EDGE_SEARCH_RADIUS_PX, EDGE_SEARCH_RADIUS_PX + 1)[:, None]
    points = (np.column_stack([x, y])[:, None] + normals[:, None] * offsets).astype(np.float32)
    other_slopes = np.einsum("ijk,ik->ij", cv2.remap(other_gradient, points, None, cv2.INTER_LINEAR), normals)
    is_unmatched = other_slopes.clip(0).sum(axis=1) < MAX_UNMATCHED_STEP
    return float(stride * slopes[y, x][is_unmatched].sum())

"""Thresholds of the segmentation stage. "Contrast" is the color distance between copper and substrate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SegmentationConfig:
    # Print tolerances of a finished board.
    legend_tolerance_mm: float = 0.2
    max_legend_offset_mm: float = 0.5  # ink this close to the design's legend belongs to it
    glint_distance_mm: float = 0.2  # a third color this close to a copper edge is a reflection on its slope
    mask_tolerance_mm: float = 0.1
    mask_edge_uncertainty_mm: float = 0.04  # the mask's meniscus moves the apparent edge of covered copper

    # A board is finished if its pads differ from its covered copper by this much.
    min_finish_difference_levels: float = 20
    min_finish_difference_contrasts: float = 0.3
    # Without a mask layer, it is finished if this fraction of its copper has a third color.
    min_exposed_copper_fraction: float = 0.06

    # Noise is the standard deviation of the copper fraction, from 0 to 1.
    max_noise: float = 0.4
    min_contrast_levels: float = 5

    # A pixel is a third material if its distance from every mixture of copper and substrate exceeds all of these.
    min_foreign_distance_levels: float = 28
    min_foreign_distance_contrasts: float = 1.0

    background_margin_mm: float = 0.5  # in a reference photo, the board's edge blends with the background
    # Without an outline, extra copper along this fraction of the frame's border is background.
    min_background_border_fraction: float = 0.3

    scan_edge_uncertainty_px: float = 0.25
    photo_edge_uncertainty_px: float = 0.35

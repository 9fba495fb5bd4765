"""Interprets a reference that was segmented from a capture of a golden board."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, Hole
from pcbscope.rules.profiles import EDGE_LEVEL, CrossSections, convert_to_material, sample_lines

_MAX_SPECK_AREA_PX = 30
_MAX_SPECK_SIDE_PX = 10
_MIN_HOLE_AREA_PX = 80
_MIN_HOLE_ROUNDNESS = 0.82  # the fraction of its enclosing circle that an opening fills; a square fills 0.64
_MIN_DISTINCT_LEVEL = 190  # of a feature's own material, on its centerline
_MAX_DISTINCT_FLANK_LEVEL = 80  # of that material, beyond both edges
_FLANK_PX = 2.5


class GoldenFeatures(NamedTuple):
    """The parts of a golden board that are neither conductors nor gaps."""

    specks: list[tuple[slice, slice]]  # the windows of dust and noise, of either material
    holes: list[Hole]  # the round openings in the copper


def find_golden_features(copper: Array) -> GoldenFeatures:
    """Classify the small and the round outlines in the copper fraction `copper`."""
    is_copper = cv2.threshold(copper, EDGE_LEVEL, 1, cv2.THRESH_BINARY)[1]
    contours, hierarchy = cv2.findContours(is_copper, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    features = GoldenFeatures([], [])
    for index, contour in enumerate(contours):
        area = cv2.contourArea(contour)
        if area <= _MAX_SPECK_AREA_PX:
            x, y, width, height = cv2.boundingRect(contour)
            if max(width, height) <= _MAX_SPECK_SIDE_PX:
                features.specks.append((slice(y, y + height), slice(x, x + width)))
        elif area >= _MIN_HOLE_AREA_PX and hierarchy[0, index, 3] >= 0:
            (center_x, center_y), radius = cv2.minEnclosingCircle(contour)
            # The clearance around a pad is round too, but it is not empty.
            if area >= _MIN_HOLE_ROUNDNESS * math.pi * radius**2 and _is_empty(is_copper, center_x, center_y, radius):
                # The outline runs through the copper pixels around the opening, half a pixel outside its edge.
                diameter = 2 * math.sqrt(area / math.pi) - 1
                features.holes.append(Hole(center_x + 0.5, center_y + 0.5, diameter, center_x + 0.5, center_y + 0.5))
    return features


def is_distinct(copper: Array, sections: CrossSections) -> Array:
    """Whether each section has a solid center and two sharp edges in the copper fraction `copper`.

    A shadow or a gradient that happens to cross the edge level has neither, and its width follows the illumination.
    """
    vectors = sections.normals * (sections.widths[:, None] / 2 + _FLANK_PX)
    samples = sample_lines(copper, sections.centers, vectors, np.array([-1, 0, 1]))
    before, center, after = convert_to_material(samples, sections.materials).T
    return np.asarray((center >= _MIN_DISTINCT_LEVEL) & (np.maximum(before, after) <= _MAX_DISTINCT_FLANK_LEVEL))


def _is_empty(is_copper: Array, center_x: float, center_y: float, radius: float) -> bool:
    half_side = 0.55 * radius
    rows = slice(round(center_y - half_side), round(center_y + half_side) + 1)
    return not is_copper[rows, round(center_x - half_side) : round(center_x + half_side) + 1].any()

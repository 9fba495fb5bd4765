"""A second check of a photo's copper, at a resolution where its texture does not matter."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pcbscope.comparison.copper_differences import CopperDifference, find_copper_differences, find_reference_cores
from pcbscope.core.boxes import expand_boxes, group_nearby_boxes
from pcbscope.core.types import Mask
from pcbscope.imaging.morphology import binarize_mask, dilate_mask, threshold_mask
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.reference.scaled import resize_layer
from pcbscope.rules.detections import measure_detection
from pcbscope.rules.findings import MATERIAL_NAMES, Finding, Material, merge_findings
from pcbscope.rules.severity import assign_severity
from pcbscope.segmentation.materials import MaterialMap
from pcbscope.segmentation.result import Segmentation

MEASUREMENT_MARGIN_PX = 4
FULLY_VALID_LEVEL = 250
MIN_CENTER_DEPTH_RATIO = 0.75  # of the deepest point nearby, for a point to be a pad's center


@dataclass(frozen=True, eq=False)
class CoarseCheck:
    """Compares the photo's `segmentation` with `prepared`. Boxes are in the aligned frame."""

    prepared: PreparedReference
    materials: MaterialMap
    segmentation: Segmentation

    @cached_property
    def scale(self) -> float:
        """From the aligned frame to that of the comparison."""
        config = self.prepared.config.screening
        feature_width = min(self.prepared.feature_width_px, config.max_feature_mm * self.prepared.layers.pixels_per_mm)
        return min(config.coarse_feature_width_px / feature_width, 1)

    def find_differences(self) -> list[CopperDifference]:
        prepared = self.prepared
        config = prepared.config.copper_differences
        copper = self.segmentation.copper
        size = (round(copper.valid.shape[1] * self.scale), round(copper.valid.shape[0] * self.scale))
        reference = prepared.get_resized("geometry", prepared.geometry.copper, size)
        cores = prepared.get_cached(("cores", size), lambda: find_reference_cores(reference, config))
        valid = copper.valid & ~self.materials.drilled
        if self.segmentation.noise is not None and self.materials.is_finished:
            # A solder-coated pad is a mirror, which shows dark and bright shapes with sharp edges.
            is_uneven = threshold_mask(self.segmentation.noise, 255 * prepared.config.screening.max_pad_noise)
            valid &= ~(self.materials.exposed & is_uneven)
        valid = threshold_mask(resize_layer(valid, size), FULLY_VALID_LEVEL)
        valid &= prepared.get_cached(("inner area", size), lambda: self._find_inner_area(size))
        differences = find_copper_differences(resize_layer(copper.fraction, size), reference, cores, valid, config)
        return [
            difference._replace(box=(expand_boxes(np.array(difference.box), config.min_depth_px) / self.scale).tolist())
            for difference in differences
        ]

    def find_unlisted_holes(self, differences: list[CopperDifference]) -> list[CopperDifference]:
        """Return those of `differences` that are the holes of a drilled board, if its Gerbers have no drill file."""
        if self.prepared.reference.artwork is None or self.prepared.layers.holes is not None:
            return []
        holes = [difference for difference in differences if difference.is_loss and self._is_pad_center(difference.box)]
        return holes if len(holes) >= self.prepared.config.screening.min_unlisted_hole_count else []

    def describe_differences(self, differences: list[CopperDifference]) -> list[Finding]:
        """Name and measure `differences`. Those of one class that lie close together are one site to look at."""
        findings = list(map(self._describe_difference, differences))
        gap = self.prepared.config.screening.max_site_gap_mm * self.prepared.layers.pixels_per_mm
        sites = []
        for class_name in dict.fromkeys(finding.class_name for finding in findings):
            members = [finding for finding in findings if finding.class_name == class_name]
            groups = group_nearby_boxes(np.array([finding.box for finding in members]), gap)
            sites += [merge_findings([members[index] for index in group]) for group in groups]
        return sites

    def _find_inner_area(self, size: tuple[int, int]) -> Mask:
        layers = self.prepared.layers
        outside = np.pad(~binarize_mask(resize_layer(layers.board, size)), 1, constant_values=255)
        band = self.prepared.config.screening.board_edge_band_mm * layers.pixels_per_mm * self.scale
        return np.asarray(~dilate_mask(outside, band)[1:-1, 1:-1])

    def _describe_difference(self, difference: CopperDifference) -> Finding:
        geometry = self.prepared.geometry
        names = MATERIAL_NAMES[Material.COPPER if difference.is_loss else Material.GAP]
        box = expand_boxes(np.array(difference.box), MEASUREMENT_MARGIN_PX).tolist()
        measurement = measure_detection(names.severed, box, self.segmentation.copper, geometry)
        if measurement.confirmed:
            return Finding(names.severed, difference.box, "critical", measurement)
        measurement = measurement._replace(confirmed=None)
        class_name = names.at_edge if difference.touches_edge else names.interior
        if measurement.remaining_px is None:
            return Finding(class_name, difference.box, "unsure", measurement)
        return Finding(
            class_name, difference.box, assign_severity(measurement, self.prepared.limits, geometry), measurement
        )

    def _is_pad_center(self, box: list[float]) -> bool:
        layers = self.prepared.layers
        diameter = max(box[2] - box[0], box[3] - box[1])
        if diameter < self.prepared.config.screening.min_unlisted_hole_mm * layers.pixels_per_mm:
            return False
        x, y = np.reshape(box, (2, 2)).mean(axis=0).astype(int)
        radius = round(3 * diameter)
        left, top = max(x - radius, 0), max(y - radius, 0)
        copper = binarize_mask(layers.copper[top : y + radius + 1, left : x + radius + 1])
        depths = cv2.distanceTransform(copper, cv2.DIST_L2, 3)
        depth = depths[min(y - top, len(depths) - 1), min(x - left, depths.shape[1] - 1)]
        nearby = cv2.getRectSubPix(depths, (round(diameter) + 1,) * 2, (float(x - left), float(y - top)))
        return bool(diameter / 2 < depth < radius and depth >= MIN_CENTER_DEPTH_RATIO * nearby.max())

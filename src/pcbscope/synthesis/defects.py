"""Injects etching defects and missing holes into a layout."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from pcbscope.core.boxes import compute_intersections
from pcbscope.core.detections import Detections
from pcbscope.core.types import Mask
from pcbscope.synthesis.etch_shapes import CONTACT_COUNTS, EtchShapeSampler, get_contact_count, has_contact_count
from pcbscope.synthesis.layout import Layout
from pcbscope.synthesis.sampling import sample_flag

# Lengths are in units: px at a model's working resolution.
BOX_MARGIN = 10  # as in DeepPCB and HRIPCB, a box extends this far beyond its defect on each side
_MIN_AREA_SQUARE_UNITS = 18
_MAX_ATTEMPTS = 40


def inject_defects(
    layout: Layout,
    class_names: Sequence[str],
    unit_px: float,
    size_factor: float,
    rng: np.random.Generator,
    *,
    has_center_marks: bool,
    is_dense: bool = False,
) -> tuple[Layout, Detections]:
    """Add a defect for each of `class_names` for which `layout` has space. Return the new layout and its labels.

    `unit_px` is the px of `layout` per px at the working resolution, and `size_factor` scales the defects.
    An undrilled pad shows its etched center if `has_center_marks`, and is solid otherwise.
    If the layout `is_dense`, most defects lie along an edge or a gap, and shorts may touch pads.
    """
    injector = _DefectInjector(layout, EtchShapeSampler(unit_px * size_factor, is_dense, rng), BOX_MARGIN * unit_px)
    for class_name in class_names:
        is_sliver = is_dense and class_name == "spurious_copper" and sample_flag(0.7, rng)
        for _ in range(_MAX_ATTEMPTS):
            if (
                injector.remove_hole()
                if class_name == "missing_hole"
                else injector.add_etch_defect(class_name, is_sliver)
            ):
                break
    marks = tuple(hole for hole in layout.holes if hole not in injector.holes) if has_center_marks else ()
    defective = replace(layout, copper=injector.copper, holes=tuple(injector.holes), marks=marks)
    return defective, Detections.from_labels(injector.labels)


class _DefectInjector:
    """Each method makes one attempt, and returns whether it added a defect."""

    def __init__(self, layout: Layout, shapes: EtchShapeSampler, box_margin_px: float):
        self.shapes = shapes
        self.rng = shapes.rng
        self.box_margin_px = box_margin_px
        self.copper = layout.copper.copy()
        self.holes = list(layout.holes)
        self.labels: list[tuple[str, list[float]]] = []
        self.hidden = layout.silkscreen.copy()
        self.pads = np.zeros_like(layout.copper)
        for hole in layout.holes:
            cv2.circle(self.hidden, hole[:2], round(hole.radius + 4 * shapes.unit_px), 255, -1)
            cv2.circle(self.pads, hole[:2], round(1.4 * hole.pad_radius + 4), 255, -1)

    def remove_hole(self) -> bool:
        if not self.holes:
            return False
        hole = self.holes[self.rng.integers(len(self.holes))]
        half_side = hole.pad_radius + 0.4 * self.box_margin_px
        box = [hole.x - half_side, hole.y - half_side, hole.x + half_side, hole.y + half_side]
        if not self._add_label("missing_hole", box):
            return False
        self.holes.remove(hole)
        return True

    def add_etch_defect(self, class_name: str, is_sliver: bool) -> bool:
        shapes = self.shapes
        contact_count = get_contact_count(class_name)
        height, width = self.copper.shape
        side = min(4 * shapes.max_length_px, height, width)
        left, top = (int(self.rng.integers(extent - side + 1)) for extent in (width, height))
        window = np.s_[top : top + side, left : left + side]
        material = self.copper[window] if class_name in CONTACT_COUNTS else ~self.copper[window]
        sample_isolated = shapes.sample_sliver if is_sliver else shapes.sample_island
        shape = (sample_isolated, shapes.sample_protrusion, shapes.sample_bridge)[contact_count](material)
        if shape is None:
            return False
        added: Mask = shapes.roughen_shape(shape) & ~material
        hidden = self.hidden[window]
        if shapes.is_dense and class_name == "short":
            hidden = hidden & ~self.pads[window]
        if (added & hidden).any() or cv2.countNonZero(added) < _MIN_AREA_SQUARE_UNITS * shapes.unit_px**2:
            return False
        if not has_contact_count(added, material, contact_count, shapes.unit_px):
            return False
        x, y, box_width, box_height = cv2.boundingRect(added)
        margin = self.box_margin_px
        box = [left + x - margin, top + y - margin, left + x + box_width + margin, top + y + box_height + margin]
        if not self._add_label(class_name, box):
            return False
        self.copper[window] ^= added
        return True

    def _add_label(self, class_name: str, box: list[float]) -> bool:
        """Record a defect, unless `box` leaves the image or overlaps another label."""
        height, width = self.copper.shape
        is_inside = min(box) >= 0 and box[2] <= width and box[3] <= height
        if not is_inside or compute_intersections(np.array([box]), Detections.from_labels(self.labels).boxes).any():
            return False
        self.labels.append((class_name, box))
        return True

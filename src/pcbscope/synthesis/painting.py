"""Paints defects onto the photo, scan or artwork of one clean board."""

import math
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from pcbscope.core.boxes import clip_boxes
from pcbscope.core.detections import CLASSES, OPPOSITES, Detections
from pcbscope.core.types import Array, Boxes, ImageArray, Mask, Modality
from pcbscope.imaging.channels import extract_copper_or_rgb
from pcbscope.imaging.morphology import create_disk_kernel
from pcbscope.imaging.quality import QualityConfig, assess_photo_quality, check_scan_quality
from pcbscope.inference.detector import Detector
from pcbscope.inference.scale_selection import select_working_scale
from pcbscope.reference.reference import Reference
from pcbscope.synthesis.defects import inject_defects
from pcbscope.synthesis.layout import Hole, Layout
from pcbscope.synthesis.rendering import render_scan
from pcbscope.synthesis.surfaces import Surface

CopperShade = Literal["light", "dark"]
type _Window = tuple[slice, slice]  # at the working resolution

_AREA_PER_DEFECT_PX = 110**2  # at the working resolution
_MAX_DEFECTS_PER_IMAGE = 200
# Working px that are added to the margin of a box in a photo. In HRIPCB, a short's box includes both conductors.
_EXTRA_MARGINS_PX = {"short": 4, "missing_hole": 1}
_DEFAULT_EXTRA_MARGIN_PX = -1.5
_MIN_SCAN_COVERAGE = 0.5


class BoardPainter:
    """Places defects at the shipped model's working resolution, and paints them at the board's own.

    `copper_shade` says whether copper is lighter or darker than the substrate. It defaults to light in a photo and
    dark in a scan.
    """

    def __init__(self, reference: Reference, copper_shade: CopperShade | None):
        image = reference.image
        metadata = Detector.load(reference.modality).metadata
        self._scale = select_working_scale(image, metadata, reference.dpi, reference.modality)
        self._is_artwork = reference.artwork is not None
        self._surface: Surface | None = None
        if reference.modality is Modality.PHOTO:
            photo = extract_copper_or_rgb(image.pixels(self._scale), Modality.PHOTO)
            assess_photo_quality(photo, QualityConfig())
            self._is_copper_light = copper_shade != "dark"
            self._surface = Surface.from_photo(photo, self._is_copper_light)
            self._layout = self._surface.layout
            self.clean_image = extract_copper_or_rgb(image.pixels(), Modality.PHOTO)
        else:
            black = image.get_channels(Modality.SCAN, self._scale)[..., 0]
            check_scan_quality(black)
            self._is_copper_light = copper_shade == "light" and not self._is_artwork
            empty = np.zeros_like(black)
            self._layout = Layout(~black if self._is_copper_light else black, empty, empty, ())
            self.clean_image = ~image.get_channels(Modality.SCAN, 1)[..., 0]
        # In a scan, an undrilled pad looks like any solid one.
        self.class_names = [name for name in CLASSES if name in OPPOSITES or self._layout.holes]
        self.max_defect_count = min(max(self._layout.copper.size // _AREA_PER_DEFECT_PX, 1), _MAX_DEFECTS_PER_IMAGE)

    def paint_defects(
        self, defect_count: int, size_factor: float, rng: np.random.Generator
    ) -> tuple[ImageArray, Detections]:
        """Return a copy of `clean_image` with up to `defect_count` defects, scaled by `size_factor`, and its labels."""
        class_names = np.resize(rng.permutation(self.class_names), defect_count).tolist()
        defective, labels = inject_defects(
            self._layout, class_names, 1, size_factor, rng, has_center_marks=True, is_dense=True
        )
        image = self.clean_image.copy()
        for class_name, _, box in labels:
            window = np.s_[max(int(box[1]), 0) : math.ceil(box[3]), max(int(box[0]), 0) : math.ceil(box[2])]
            if class_name == "missing_hole":
                self._paint_center_mark(image, window, _find_nearest_hole(defective.marks, box), rng)
            else:
                self._paint_copper_change(image, window, defective.copper[window], rng)
        if self._is_artwork:
            empty = np.zeros_like(image)
            image = render_scan(Layout(~image, empty, empty, ()), rng)
        boxes = self._adjust_margins(labels) if self._surface else labels.boxes
        return image, labels.replace_boxes(boxes / self._scale)

    def _adjust_margins(self, labels: Detections) -> Boxes:
        margins = np.array([_EXTRA_MARGINS_PX.get(name, _DEFAULT_EXTRA_MARGIN_PX) for name in labels.class_names])
        return clip_boxes(labels.boxes + np.outer(margins, (-1, -1, 1, 1)), *self._layout.copper.shape[::-1])

    def _get_color(self, window: _Window, is_copper: bool) -> Array:
        if self._surface is None:
            return np.array(255.0 * (is_copper == self._is_copper_light))
        colors = (self._surface.copper if is_copper else self._surface.substrate)[window]
        return np.asarray(np.median(colors.reshape(-1, 3), axis=0))

    def _paint_copper_change(self, image: ImageArray, window: _Window, copper: Mask, rng: np.random.Generator) -> None:
        clean_copper = self._layout.copper[window]
        adds_copper = bool((copper > clean_copper).any())
        # The paint extends into the material that it adds, so that no blurred edge remains across the defect.
        extended = cv2.dilate(cv2.absdiff(clean_copper, copper), create_disk_kernel(2))
        shape = extended & (copper if adds_copper else ~copper)
        self._fill_shape(image, window, shape, self._get_color(window, adds_copper), rng)

    def _paint_center_mark(self, image: ImageArray, window: _Window, hole: Hole, rng: np.random.Generator) -> None:
        """An undrilled pad shows the mark that was etched to center the drill."""
        center = (hole.x - window[1].start, hole.y - window[0].start)
        radius = max(round(hole.radius * rng.uniform(0.7, 1.3)), 2)
        mark = cv2.circle(np.zeros_like(self._layout.copper[window]), center, radius, 255, -1)
        copper_fraction = rng.random()
        color = copper_fraction * self._get_color(window, True) + (1 - copper_fraction) * self._get_color(window, False)
        self._fill_shape(image, window, mark, color, rng)

    def _fill_shape(
        self, image: ImageArray, window: _Window, shape: Mask, color: Array, rng: np.random.Generator
    ) -> None:
        patch = image[tuple(slice(round(axis.start / self._scale), round(axis.stop / self._scale)) for axis in window)]
        coverage = cv2.resize(shape.astype(np.float32) / 255, patch.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        if self._surface is None:
            patch[coverage > _MIN_SCAN_COVERAGE] = color
            return
        coverage = cv2.GaussianBlur(coverage, (0, 0), rng.uniform(0.15, 0.7) / self._scale)[..., None]
        noise_level = np.median(np.abs(patch - cv2.blur(patch, (3, 3)).astype(float))) * rng.uniform(0, 2)
        paint = color * rng.uniform(0.92, 1.08) + rng.normal(0, noise_level, coverage.shape)
        patch[:] = (patch + coverage * (paint - patch)).round().clip(0, 255)


def _find_nearest_hole(holes: Sequence[Hole], box: list[float]) -> Hole:
    return min(holes, key=lambda hole: abs(2 * hole.x - box[0] - box[2]) + abs(2 * hole.y - box[1] - box[3]))

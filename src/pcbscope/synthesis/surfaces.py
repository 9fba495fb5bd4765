"""Derives a layout and local colors from the photo of a clean board, so that defects can be painted onto it."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import ImageArray, Mask
from pcbscope.imaging.morphology import create_disk_kernel, create_square_kernel
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.labeling import label_materials
from pcbscope.synthesis.layout import Hole, Layout

# Lengths and areas are in px at the working resolution.
_COLOR_WINDOW_PX = 21
_MAX_SPECK_AREA_PX = 40
_MIN_PAD_RADIUS_PX = 5
_MAX_PAD_RADIUS_PX = 45
_MIN_PAD_FILL = 0.68  # of its bounding rectangle; a circle fills 0.79
_MAX_PAD_ASPECT_RATIO = 1.84
_HOLE_TO_PAD_RATIO = 0.45
_GLOBAL_COLOR_WEIGHT = 0.005  # against the fraction of the window that shows the material


@dataclass(frozen=True, eq=False)
class Surface:
    """A clean photo at the working resolution. The layout's `silkscreen` is all that must not be painted on."""

    layout: Layout
    substrate: ImageArray  # at each pixel, the RGB of the nearby substrate
    copper: ImageArray

    @classmethod
    def from_photo(cls, photo: ImageArray, is_copper_bright: bool) -> Self:
        """Segment the RGB `photo`. Raises `PcbscopeError` if it shows no conductors."""
        labels = label_materials(photo, SegmentationConfig())
        if labels is None:
            raise PcbscopeError("cannot segment the copper: the photo shows no edges")
        bright: Mask = cv2.threshold(labels.bright_fraction, 127, 255, cv2.THRESH_BINARY)[1]
        copper: Mask = cv2.medianBlur(bright if is_copper_bright else ~bright, 3)
        unlabeled: Mask = cv2.morphologyEx(labels.unlabeled, cv2.MORPH_OPEN, create_square_kernel(3))
        hidden: Mask = cv2.dilate(unlabeled, create_disk_kernel(3)) | _find_speckled_areas(copper, unlabeled)
        return cls(
            Layout(copper | unlabeled, unlabeled, hidden, _find_round_pads(unlabeled)),
            substrate=_interpolate_color(photo, ~copper & ~hidden),
            copper=_interpolate_color(photo, copper & ~hidden),
        )


def _find_speckled_areas(copper: Mask, unlabeled: Mask) -> Mask:
    """Find hatched pours and noise, where a change fits no class."""
    specks: Mask = np.zeros_like(copper)
    for material in (copper, ~copper):
        _, components, statistics, _ = cv2.connectedComponentsWithStats(material)
        specks[(statistics[:, cv2.CC_STAT_AREA] < _MAX_SPECK_AREA_PX)[components.astype(int)]] = 255
    return cv2.dilate(cv2.subtract(specks, unlabeled), create_disk_kernel(6))


def _interpolate_color(photo: ImageArray, material: Mask) -> ImageArray:
    """Return the local mean color of `material`, and its overall mean where it is absent."""
    interior = cv2.erode(material, create_square_kernel(3))
    weights = interior * np.float32(1 / 255)
    sums, weight_sums = (cv2.blur(values, (_COLOR_WINDOW_PX,) * 2) for values in (photo * weights[..., None], weights))
    global_color = np.array(cv2.mean(photo, interior)[:3], np.float32)
    colors = (sums + _GLOBAL_COLOR_WEIGHT * global_color) / (weight_sums[..., None] + _GLOBAL_COLOR_WEIGHT)
    return np.asarray(colors.round().clip(0, 255), np.uint8)


def _find_round_pads(unlabeled: Mask) -> tuple[Hole, ...]:
    pads = []
    for contour in cv2.findContours(unlabeled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)[0]:
        (x, y), sides, _ = cv2.minAreaRect(contour)
        radius = min(sides) / 2
        area = -cv2.contourArea(contour, oriented=True)  # negative for an inner contour
        is_round = area > _MIN_PAD_FILL * sides[0] * sides[1] and max(sides) <= _MAX_PAD_ASPECT_RATIO * min(sides)
        if is_round and _MIN_PAD_RADIUS_PX <= radius <= _MAX_PAD_RADIUS_PX:
            pads.append(Hole(round(x), round(y), round(_HOLE_TO_PAD_RATIO * radius), round(sum(sides) / 4)))
    return tuple(pads)

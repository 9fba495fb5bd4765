"""Boards of parallel traces whose defects have known sizes, for checking measurements."""

import cv2
import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.types import Array, Modality
from pcbscope.datasets.dataset import Sample
from pcbscope.synthesis.defects import BOX_MARGIN
from pcbscope.synthesis.generator import UNIT_PX
from pcbscope.synthesis.layout import Layout
from pcbscope.synthesis.rendering import Finish, render_photo, render_scan

MEASURED_CLASSES = ("mouse_bite", "pin_hole", "spur", "spurious_copper")
_SIDE_UNITS = 384
_WIDTH_RANGES_PX = {Modality.SCAN: (16, 40), Modality.PHOTO: (24, 36)}


def generate_measurement_target(seed: int, modality: Modality, reduction: float | None = None) -> tuple[Sample, Array]:
    """Return a board with one defect of each of `MEASURED_CLASSES`, and the px of conductor or gap that each leaves.

    `reduction` is the fraction of the width that every defect removes; by default it is random for each.
    """
    rng = np.random.default_rng(seed)
    unit_px = int(UNIT_PX[modality])
    width, gap = rng.uniform(*_WIDTH_RANGES_PX[modality], 2) * (1 if reduction is None else 0.25 / reduction)
    angle = rng.uniform(0, np.pi)
    side = _SIDE_UNITS * unit_px
    x, y = np.meshgrid(*[np.arange(side) + 0.5 - side / 2] * 2)
    across = x * np.cos(angle) + y * np.sin(angle)
    along = y * np.cos(angle) - x * np.sin(angle)
    # The traces end inside the image, so that registration can determine their lengthwise position.
    clean = (across % (width + gap) < width) & (np.abs(along) < 0.4 * side)
    defective = clean.copy()
    labels = []
    remaining_widths = []
    positions = rng.permutation([-0.27, -0.09, 0.09, 0.27]) * side
    for class_name, position in zip(MEASURED_CLASSES, positions, strict=True):
        is_in_copper = class_name in ("mouse_bite", "pin_hole")
        is_on_edge = class_name in ("mouse_bite", "spur")
        nominal_width = width if is_in_copper else gap
        depth = nominal_width * (reduction or rng.uniform(0.3, 0.55))
        edge = (width + gap) * rng.integers(-1, 1) + (0 if is_in_copper else width)
        center = edge if is_on_edge else edge + nominal_width / 2
        radius = depth if is_on_edge else depth / 2
        distance = np.hypot(across - center, (along - position) * (1.2 if is_on_edge else 0.8))
        shape = (distance < radius) & (clean == is_in_copper)
        defective ^= shape
        left, top, box_width, box_height = cv2.boundingRect(shape.view(np.uint8))
        margins = np.array([-1, -1, 1, 1]) * BOX_MARGIN * unit_px
        labels.append((class_name, np.array([left, top, left + box_width, top + box_height]) + margins))
        remaining_widths.append(nominal_width - depth)
    empty = np.zeros((side, side), np.uint8)
    finish = Finish.random("green", rng)
    layouts = (Layout(copper.view(np.uint8) * 255, empty, empty, ()) for copper in (defective, clean))
    image, reference = (
        render_scan(layout, rng) if modality == Modality.SCAN else render_photo(layout, finish, unit_px, rng)
        for layout in layouts
    )
    return Sample(image, Detections.from_labels(labels), f"gauge-{seed}", reference), np.array(remaining_widths)

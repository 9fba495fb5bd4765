"""The labels of one tile."""

import cv2
import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.types import Mask

# Px around a defect, as in HRIPCB at the working resolution. Its shorts are boxed with both conductors.
_BOX_MARGINS_PX = {"short": 12, "missing_hole": 5, "hole_breakout": 5, "scratch": 6, "foreign_material": 7}
_DEFAULT_BOX_MARGIN_PX = 8.5


class TileLabels:
    """Collects labels whose boxes lie inside a tile of `side` px and do not overlap."""

    def __init__(self, side: int):
        self.side = side
        self._labels: list[tuple[str, list[float]]] = []

    def add_shape(self, class_name: str, shape: Mask, left: int = 0, top: int = 0) -> bool:
        """Label the nonzero pixels of `shape`, whose corner is at (`left`, `top`). Return whether they fit."""
        x, y, width, height = cv2.boundingRect(shape)
        return width > 0 and self.add_box(class_name, (left + x, top + y, left + x + width, top + y + height))

    def add_box(self, class_name: str, extent: tuple[float, float, float, float]) -> bool:
        """Label a defect whose tight box is `extent` (x1, y1, x2, y2). Return whether it fits."""
        margin = _BOX_MARGINS_PX.get(class_name, _DEFAULT_BOX_MARGIN_PX)
        box = np.add(extent, (-margin, -margin, margin, margin)).tolist()
        if min(box) < 0 or max(box) > self.side:
            return False
        for _, other in self._labels:
            if box[0] < other[2] and other[0] < box[2] and box[1] < other[3] and other[1] < box[3]:
                return False
        self._labels.append((class_name, box))
        return True

    def to_detections(self) -> Detections:
        return Detections.from_labels(self._labels)

"""The inputs that the checks of conductors and gaps share."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from pcbscope.core.types import Array, CopperMask, Mask
from pcbscope.rules.calibration import Calibration
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.findings import find_pixel_bounds
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.limits import Limits


class ImagePair(NamedTuple):
    """The copper fractions of the capture and of the reference, in the same window of the aligned frame."""

    capture: Array
    reference: Array
    origin: Array  # (x, y) of the window's first pixel

    def crop(self, points: Array, margin: int) -> Self:
        """Return the part within `margin` px of the box of `points` (count, 2), which are in the aligned frame."""
        x, y, width, height = find_pixel_bounds(points)
        origin_x, origin_y = self.origin.tolist()
        left = max(x - origin_x - margin, 0)
        top = max(y - origin_y - margin, 0)
        window = np.s_[top : max(y + height - origin_y + margin, 0), left : max(x + width - origin_x + margin, 0)]
        return type(self)(self.capture[window], self.reference[window], self.origin + np.array([left, top]))

    def fill_invalid(self, valid: Mask) -> Self:
        """Copy the reference into the capture outside `valid`, so that copper continues under legend and glare."""
        if cv2.countNonZero(valid) == valid.size:
            return self._replace(capture=np.ascontiguousarray(self.capture))
        return self._replace(capture=cv2.copyTo(self.capture, valid, self.reference.copy()))


@dataclass(frozen=True, eq=False)
class CheckContext:
    """One capture, ready to be checked."""

    mask: CopperMask  # `valid` excludes the holes, and `fraction` equals the reference outside `valid`
    geometry: ReferenceGeometry
    calibration: Calibration
    limits: Limits
    config: RuleConfig

    @property
    def pair(self) -> ImagePair:
        return ImagePair(self.mask.fraction, self.geometry.copper, np.zeros(2, int))

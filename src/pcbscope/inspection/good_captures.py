"""Dismisses the false calls that a reference's further good boards share, such as glints and exposure differences.

An open, a short, a hole defect and anything that fails a board are neither learned nor dismissed.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pcbscope.comparison.differencing import compute_difference_mask
from pcbscope.core.boxes import compute_areas, compute_intersections
from pcbscope.core.detections import OTHER
from pcbscope.core.types import Array, ImageArray, Mask, Modality
from pcbscope.imaging.channels import RGB_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.illumination import match_illumination
from pcbscope.inspection.analysis import Defect
from pcbscope.inspection.fusion import CONNECTIVITY_CLASSES, HOLE_CLASSES
from pcbscope.inspection.preparation import PreparedReference
from pcbscope.inspection.verdict import FAILING_SEVERITIES
from pcbscope.reference.good_capture import FalseCall, GoodCapture
from pcbscope.reference.scaled import resize_layer


def is_dismissible(defect: Defect) -> bool:
    """Return whether good boards may excuse `defect`."""
    changes_connectivity = defect.class_name in CONNECTIVITY_CLASSES or bool(defect.measurement.confirmed)
    return not (changes_connectivity or defect.class_name in HOLE_CLASSES or defect.severity in FAILING_SEVERITIES)


@dataclass(frozen=True, eq=False)
class CaptureComparison:
    """Compares one board with the good captures of `prepared`, at `size` (width, height).

    `aligned_pixels` and `in_view` are in the aligned frame, as are the boxes of all defects.
    """

    prepared: PreparedReference
    aligned_pixels: ImageArray
    in_view: Mask
    modality: Modality
    is_inverted: bool
    size: tuple[int, int]
    contrast_levels: float = 255  # the step across a faint copper edge

    def create_capture(self, name: str, defects: list[Defect]) -> GoodCapture:
        """Return this board as a good capture, with those of its listed `defects` that may be learned."""
        scale = self.prepared.scaled.scale
        valid = self._valid.copy()
        false_calls = []
        for defect in defects:
            if is_dismissible(defect):
                x1, y1, x2, y2 = (float(corner) / scale for corner in defect.box)
                remaining = defect.measurement.remaining_px
                false_calls.append(FalseCall(defect.class_name, (x1, y1, x2, y2), remaining and remaining / scale))
            else:
                valid[self._get_window(defect.box)] = 0
        return GoodCapture(name, self.modality, self._pixels.copy(), valid, tuple(false_calls))

    def dismiss_false_calls(self, defects: list[Defect], min_score: float) -> list[Defect]:
        """Return `defects` without those from `min_score` up that one of the good captures explains."""
        for capture in self.prepared.reference.captures:
            is_candidate = [
                defect.score >= min_score and is_dismissible(defect) and self._has_precedent(defect, capture)
                for defect in defects
            ]
            if capture.modality is self.modality and any(is_candidate):
                differences, valid = self._compare_capture(capture)
                defects = [
                    defect
                    for defect, may_dismiss in zip(defects, is_candidate, strict=True)
                    if not (may_dismiss and self._is_patch_equal(defect, differences, valid))
                ]
        return defects

    @cached_property
    def _pixels(self) -> ImageArray:
        pixels = convert_channels(resize_layer(self.aligned_pixels, self.size), RGB_CHANNEL_COUNT)
        return np.ascontiguousarray(~pixels if self.is_inverted else pixels)

    @cached_property
    def _valid(self) -> Mask:
        return cv2.resize(self.in_view, self.size, interpolation=cv2.INTER_NEAREST_EXACT)

    def _get_window(self, box: list[float]) -> tuple[slice, slice]:
        x1, y1, x2, y2 = (np.tile(np.divide(self.size, self.prepared.scaled.size), 2) * box).clip(0)
        return np.s_[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]

    def _has_precedent(self, defect: Defect, capture: GoodCapture) -> bool:
        """The rules and the network resolve finer defects than a comparison of patches does.

        So their defects need a false call of the same class and extent on the good board, which measured no better.
        """
        if defect.class_name == OTHER and self.prepared.is_photo:
            return True
        config = self.prepared.config.good_captures
        scale = self.prepared.scaled.scale
        box = np.array([defect.box])
        remaining = defect.measurement.remaining_px
        for call in capture.false_calls:
            if call.class_name == defect.class_name:
                overlap = compute_intersections(box, np.array([call.box]) * scale)[0, 0]
                is_worse = remaining is not None and (
                    call.remaining_px is None or remaining < call.remaining_px * scale - config.measurement_tolerance_px
                )
                if overlap >= config.min_overlap * compute_areas(box)[0] and not is_worse:
                    return True
        return False

    def _compare_capture(self, capture: GoodCapture) -> tuple[Array, Mask]:
        """Return the masks of where this board differs from `capture`, and of where both are valid."""
        config = self.prepared.config
        valid = self._valid & cv2.resize(capture.valid, self.size, interpolation=cv2.INTER_NEAREST_EXACT)
        expected = resize_layer(capture.pixels, self.size)
        if self.modality is Modality.PHOTO:
            expected = match_illumination(expected, self._pixels, valid)
        return compute_difference_mask(self._pixels, expected, self.contrast_levels, config.differencing), valid

    def _is_patch_equal(self, defect: Defect, differences: Array, valid: Mask) -> bool:
        window = self._get_window(defect.box)
        return bool(valid[window].size and valid[window].all() and not differences[window].any())

"""Tests how the loss of a material at some points changes the connectivity of the copper around them."""

import math

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import create_square_kernel
from pcbscope.rules.context import ImagePair
from pcbscope.rules.findings import Material
from pcbscope.rules.profiles import EDGE_LEVEL

_WINDOW_MARGIN_PX = 8  # beyond the edge tolerance
_CONTACT_MARGIN_PX = 2  # beyond the edge tolerance, within which a piece of copper adjoins the defect
_MAX_WINDOW_PIXELS = 2**24  # a larger window is subsampled
_SINGLE_PIECE_LABEL_COUNT = 2  # with the background
# Smaller pieces are debris. A piece that leaves the window continues outside it.
_MIN_CLIPPED_PIECE_AREA_PX = 10
_MIN_ENCLOSED_PIECE_AREA_PX = 60


class Neighborhood:
    """The binarized capture and reference around one defect."""

    def __init__(
        self, pair: ImagePair, points: Array, material: Material, tolerance: float, level: float = EDGE_LEVEL
    ) -> None:
        """`material` is missing at `points` (count, 2), and further up to `tolerance` px from them.

        The capture is binarized at `level`.
        """
        window = pair.crop(points, math.ceil(tolerance) + _WINDOW_MARGIN_PX)
        self._material = material
        self._origin = window.origin
        self._stride = math.ceil(math.sqrt(window.capture.size / _MAX_WINDOW_PIXELS))
        grid = np.s_[:: self._stride, :: self._stride]
        self._capture: Mask = cv2.threshold(window.capture[grid], level, 1, cv2.THRESH_BINARY)[1]
        self._reference: Mask = cv2.threshold(window.reference[grid], EDGE_LEVEL, 1, cv2.THRESH_BINARY)[1]
        defect = np.zeros(self._capture.shape, np.uint8)
        defect.put(self._compute_indices(points), 1)
        self._near: Mask = cv2.dilate(defect, create_square_kernel(2 * (math.ceil(tolerance) + _CONTACT_MARGIN_PX) + 1))

    def find_changed_pieces(self) -> Array | None:
        """Return a point (count, 2) on each piece of copper that the defect cuts off or joins, or None.

        The points lie on copper of the reference. Only the window counts: a severed trace is an open even if another
        path still connects its ends.
        """
        # Copper that touches only at a corner is neither a reliable connection nor a reliable gap.
        if self._material == Material.COPPER:
            joined, separate, connectivity = self._reference, self._capture, 4
        else:
            joined, separate, connectivity = self._capture, self._reference, 8
        piece_count, labels, stats, _ = cv2.connectedComponentsWithStats(separate, connectivity=connectivity)
        pieces = np.asarray(labels, np.int32)
        if piece_count <= _SINGLE_PIECE_LABEL_COUNT:
            return None
        indices = np.flatnonzero(self._near & joined & separate)
        indices = indices[_is_conductor(stats, pieces.shape)[pieces.take(indices)]]
        components = cv2.connectedComponents(joined, connectivity=connectivity)[1].take(indices)
        pairs, first = np.unique(components.astype(np.int64) * piece_count + pieces.take(indices), return_index=True)
        pair_components = pairs // piece_count
        changed = indices[first[np.bincount(pair_components)[pair_components] > 1]]
        if not len(changed):
            return None
        rows, columns = np.divmod(changed, pieces.shape[1])
        return np.asarray(np.column_stack([columns, rows]) * self._stride + self._origin)

    def is_at_edge(self, lost_points: Array) -> bool:
        """Whether the loss at `lost_points` opens onto the other material: a mouse bite does, a pin hole does not."""
        other_in_capture = self._get_other_material(self._capture)
        label_count, components = cv2.connectedComponents(other_in_capture)
        labels = np.asarray(components, np.int32)
        is_lost = np.zeros(label_count, bool)
        is_lost[labels.take(self._compute_indices(lost_points))] = True
        shared = other_in_capture & self._get_other_material(self._reference) & self._near
        return bool(is_lost[labels[shared.view(bool)]].any())

    def _compute_indices(self, points: Array) -> Array:
        columns, rows = (points - self._origin).astype(np.intp).T // self._stride
        return np.asarray(np.ravel_multi_index((rows, columns), self._capture.shape, mode="clip"))

    def _get_other_material(self, is_copper: Mask) -> Mask:
        return is_copper ^ 1 if self._material == Material.COPPER else is_copper


def _is_conductor(stats: Array, shape: tuple[int, ...]) -> Array:
    is_clipped = ((stats[:, :2] == 0) | (stats[:, :2] + stats[:, 2:4] == shape[::-1])).any(axis=1)
    min_areas = np.where(is_clipped, _MIN_CLIPPED_PIECE_AREA_PX, _MIN_ENCLOSED_PIECE_AREA_PX)
    return np.asarray(stats[:, cv2.CC_STAT_AREA] >= min_areas)

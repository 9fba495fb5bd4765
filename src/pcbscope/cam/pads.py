"""Tests positions from drill files and netlists against the centers of pads."""

import numpy as np
import shapely

from pcbscope.cam.drawing import create_points
from pcbscope.core.types import Array

PAD_TOLERANCE_MM = 0.1
MIN_POINT_COUNT_FOR_OFFSET = 8
MIN_MATCH_FRACTION_FOR_OFFSET = 0.8

_OFFSET_SAMPLE_COUNT = 24
_MAX_PAD_COUNT_FOR_OFFSET = 100_000


class PadIndex:
    """A spatial index of pad `centers` (count, 2), in mm."""

    def __init__(self, centers: Array):
        self._centers = np.unique(centers.round(3), axis=0)
        self._tree = shapely.STRtree(create_points(self._centers))

    def count_matches(self, points: Array) -> int:
        """Return how many distinct pads have one of `points` (count, 2) as their nearest, within the tolerance."""
        matches = self._tree.query_nearest(create_points(points), max_distance=PAD_TOLERANCE_MM, all_matches=False)
        return len(np.unique(matches[1]))

    def find_offset(self, points: Array) -> Array | None:
        """Return the translation (2,) that puts nearly all of the distinct `points` on pads, if there is one."""
        if len(points) < MIN_POINT_COUNT_FOR_OFFSET or not 0 < len(self._centers) <= _MAX_PAD_COUNT_FOR_OFFSET:
            return None
        sample = points[np.unique(np.linspace(0, len(points) - 1, _OFFSET_SAMPLE_COUNT).astype(int))]
        offsets = (self._centers - sample[:, None]).reshape(-1, 2)
        cells = np.rint(offsets / PAD_TOLERANCE_MM).astype(np.int64) @ (2**32, 1)
        _, first_indices, vote_counts = np.unique(cells, return_index=True, return_counts=True)
        offset: Array = offsets[first_indices[vote_counts.argmax()]]
        return offset if self.count_matches(points + offset) >= MIN_MATCH_FRACTION_FOR_OFFSET * len(points) else None

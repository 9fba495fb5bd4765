"""Groups the points at which a check fired into defects."""

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.imaging.morphology import create_square_kernel

_CELL_SIZE_PX = 4


def cluster_points(points: Array, link_distance: int = 8) -> list[Array]:
    """Return the indices of each cluster of `points` (count, 2). Points up to `link_distance` px apart are linked."""
    if not len(points):
        return []
    side = link_distance // _CELL_SIZE_PX
    cells = points.astype(np.intp) // _CELL_SIZE_PX
    columns, rows = (_close_gaps(cells[:, axis], side + 1) for axis in (0, 1))
    grid = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    grid[rows, columns] = 1
    labels = cv2.connectedComponents(cv2.dilate(grid, create_square_kernel(side)))[1][rows, columns]
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _close_gaps(coordinates: Array, max_gap: int) -> Array:
    """Shorten the empty ranges of `coordinates` to `max_gap`, so that a few distant points need only a small grid."""
    offsets = coordinates - coordinates.min()
    values = np.flatnonzero(np.bincount(offsets))
    compact = np.zeros(values[-1] + 1, np.intp)
    compact[values[1:]] = np.minimum(values[1:] - values[:-1], max_gap).cumsum()
    return np.asarray(compact[offsets])

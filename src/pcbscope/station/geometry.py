"""Maps points from an image's file frame to its reference."""

import numpy as np

from pcbscope.core.transforms import transform_points
from pcbscope.core.types import Array
from pcbscope.station.review import Result


def find_homography(result: Result, x: float, y: float) -> Array | None:
    """Find the 3x3 homography from the file frame to the reference frame at (`x`, `y`), in px of the file frame.

    On a panel, it is that of the nearest board instance. Returns None if `result` has no registered instance.
    """
    if not result["copies"]:
        return None

    def compute_distance(instance: Result) -> tuple[float, float]:
        x1, y1, x2, y2 = instance["box"]
        distance_to_box = max(x1 - x, x - x2, y1 - y, y - y2, 0)
        # The boxes of rotated instances overlap, and then the nearer center decides.
        return distance_to_box, abs(x1 + x2 - 2 * x) + abs(y1 + y2 - 2 * y)

    return np.array(min(result["copies"], key=compute_distance)["to_reference"], np.float64)


def compute_board_position(
    result: Result, reference_size: tuple[int, int] | None, box: tuple[float, float, float, float]
) -> tuple[float, float]:
    """Compute the center of `box` (file frame) as fractions of `reference_size`, or else of the image's size."""
    center = np.reshape(box, (2, 2)).mean(axis=0)
    size = (result["width"], result["height"])
    if reference_size and (homography := find_homography(result, *center)) is not None:
        center = transform_points(center[None], homography)[0]
        size = reference_size
    x, y = (center / size).clip(0, 1).tolist()
    return x, y

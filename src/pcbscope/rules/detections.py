"""Measures the defect inside a box that a network has detected."""

from collections.abc import Sequence

import cv2
import numpy as np

from pcbscope.core.types import Array, CopperMask, Mask
from pcbscope.imaging.morphology import create_square_kernel
from pcbscope.rules.context import ImagePair
from pcbscope.rules.findings import MATERIAL_NAMES, Material, Measurement
from pcbscope.rules.gauging import SEARCH_RADIUS_FACTOR, measure_remaining_widths
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.holes import get_rim_margin
from pcbscope.rules.profiles import EDGE_LEVEL, find_points
from pcbscope.rules.topology import Neighborhood

_MATERIALS = {
    class_name: material
    for material, names in MATERIAL_NAMES.items()
    for class_name in (names.severed, names.at_edge, names.interior, names.narrowed)
}
_EDGE_TOLERANCE_PX = 2.0
_MIN_LOSS_PX = 1.0  # a smaller loss means that the defect was not found, which must not excuse it
_HAIRLINE_CONTRAST = 0.25  # an open or short that shows at this contrast is not contradicted
_MIN_VALID_FRACTION = 0.9


def measure_detection(
    class_name: str, box: Sequence[float], mask: CopperMask, geometry: ReferenceGeometry
) -> Measurement:
    """Measure the defect of class `class_name` in `box` (x1, y1, x2, y2 in the aligned frame).

    An open or short gets `confirmed` and `nets`; another etching defect gets its remaining width. The fields are None
    for other classes, and where `mask` does not show the defect reliably.
    """
    material = _MATERIALS.get(class_name)
    corners = np.rint(np.reshape(box, (2, 2))).astype(int).clip(0, mask.fraction.shape[::-1]) - [[0], [1]]
    if material is None or (corners[1] < corners[0]).any():
        return Measurement()
    search_radius = SEARCH_RADIUS_FACTOR * geometry.wide_feature_px
    # A section may extend by a quarter of its length beyond each of its nominal ends.
    pair, valid = _crop_valid_pair(mask, geometry, corners, round(1.5 * search_radius))
    inside = pair.crop(corners, 0)
    points = _find_largest_loss(inside, material, EDGE_LEVEL)
    names = MATERIAL_NAMES[material]
    measurement = (
        Measurement() if points is None else measure_remaining_widths(pair, [(material, points)], search_radius)[0]
    )
    if (measurement.nominal_px or 0) - (measurement.remaining_px or 0) < _MIN_LOSS_PX:
        measurement = Measurement()
    if class_name != names.severed:
        return measurement

    if (pieces := _find_changed_pieces(pair, points, material, EDGE_LEVEL)) is not None:
        nets = geometry.find_net_names(pieces)
        return measurement._replace(remaining_px=0.0, confirmed=True, nets=nets, quantity=names.quantity)
    faint_level = EDGE_LEVEL + material * 255 * (0.5 - _HAIRLINE_CONTRAST)
    faint_points = _find_largest_loss(inside, material, faint_level)
    (left, top), (right, bottom) = corners - pair.origin
    is_visible = valid[top : bottom + 1, left : right + 1].mean() >= _MIN_VALID_FRACTION * 255
    if not is_visible or _find_changed_pieces(pair, faint_points, material, faint_level) is not None:
        return Measurement()
    return measurement._replace(confirmed=False)


def _crop_valid_pair(
    mask: CopperMask, geometry: ReferenceGeometry, corners: Array, margin: int
) -> tuple[ImagePair, Mask]:
    """Crop both images, with the reference in place of the capture's holes and invalid pixels."""
    pair = ImagePair(mask.fraction, geometry.copper, np.zeros(2, int)).crop(corners, margin)
    left, top = pair.origin.tolist()
    height, width = pair.capture.shape
    valid = mask.valid[top : top + height, left : left + width].copy()
    holes = geometry.drilled_holes
    distances = np.abs(holes.centers - corners.mean(axis=0)) - np.abs(holes.half_axes) - holes.radii[:, None]
    holes[(distances < (width, height)).all(axis=1)].fill_mask(valid, 0, get_rim_margin(mask), pair.origin)
    return pair.fill_invalid(valid), valid


def _find_largest_loss(pair: ImagePair, material: Material, level: float) -> Array | None:
    """Return the points (count, 2) of the largest area in which the capture, binarized at `level`, lacks `material`."""
    is_copper = pair.reference > EDGE_LEVEL
    is_lost = ((pair.capture > level) != is_copper) & (is_copper == (material == Material.COPPER))
    lost = is_lost.view(np.uint8)
    # Slivers along edges are misregistration, so the thickest parts take precedence.
    for side in (3, 2, 1):
        solid = cv2.morphologyEx(lost, cv2.MORPH_OPEN, create_square_kernel(side)) & lost
        if cv2.countNonZero(solid):
            _, labels, stats, _ = cv2.connectedComponentsWithStats(solid)
            largest = (labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).view(np.uint8)
            return np.asarray(find_points(cv2.dilate(largest, create_square_kernel(3)) & lost) + pair.origin)
    return None


def _find_changed_pieces(pair: ImagePair, points: Array | None, material: Material, level: float) -> Array | None:
    if points is None:
        return None
    return Neighborhood(pair, points, material, _EDGE_TOLERANCE_PX, level).find_changed_pieces()

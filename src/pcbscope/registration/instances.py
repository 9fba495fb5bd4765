"""Finds the other instances of a board in an image, and the positions of a panel's grid that hold none."""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from pcbscope.core.transforms import create_translation, transform_points
from pcbscope.core.types import Array, UninspectedRegion
from pcbscope.imaging.pyramid import compute_jacobian
from pcbscope.registration.matcher import ALL_ANGLES, QUARTER_TURNS, Matcher
from pcbscope.registration.pose_search import Pose
from pcbscope.registration.surroundings import Surroundings
from pcbscope.registration.transform import Registration, compute_overlap_area, get_box_corners

FOREIGN_CAUSE = "not in the reference"
EMPTY_POSITION_CAUSE = "a position in the panel holds no board of this design"

_MAX_INSTANCE_COUNT = 400
_MIN_SCORE_RATIO = 0.5  # of the best search score
_RIVAL_SCORE_RATIO = 0.8  # of the best search score at the same position
_MIN_CORRELATION_RATIO = 0.5  # of the first instance's
_MAX_OVERLAP = 0.35  # of a board's bounding box; L-shaped boards interlock
_MAX_FAILURE_COUNT = 8  # candidates in a row that are no board
_GRID_TOLERANCE = 0.04  # of the board's side; boards that are laid by hand differ by more
_MAX_GRID_ANGLE_DEGREES = 2.5
_MIN_VISIBLE_FRACTION = 0.5  # of a grid position


def find_instances(matcher: Matcher, first: Registration) -> tuple[list[Registration], list[UninspectedRegion]]:
    """Return every instance of the template in reading order, given the finished registration `first` of one.

    Also returns the regions of the file frame that hold, or should hold, a board but are none of the instances.
    """
    refiner = matcher.refiner
    instances = [first]
    surroundings = Surroundings(refiner.image, refiner.template, first, refiner.is_scan)
    if not surroundings.has_room():
        return instances, []
    _add_instances(matcher, instances, QUARTER_TURNS)
    if len(surroundings.find_foreign_boxes(instances)):
        _add_instances(matcher, instances, ALL_ANGLES)
    regions = []
    for position, is_enclosed in _list_vacant_positions(instances, refiner.frame):
        if not _add_instance(matcher, instances, [position.to_image]) and (
            is_enclosed or surroundings.has_foreground(position)
        ):
            corners = position.corners.clip(0, refiner.frame[2])
            box = np.hstack([corners.min(axis=0), corners.max(axis=0)])
            regions.append((position, UninspectedRegion(EMPTY_POSITION_CAUSE, box.tolist())))
    foreign_boxes = surroundings.find_foreign_boxes([*instances, *(position for position, _ in regions)])
    foreign = [UninspectedRegion(FOREIGN_CAUSE, box) for box in foreign_boxes.tolist()]
    return _sort_in_reading_order(instances), [*(region for _, region in regions), *foreign]


def _add_instances(matcher: Matcher, instances: list[Registration], poses: Sequence[Pose]) -> None:
    first = instances[0]
    image = matcher.refiner.image
    peak_count = min(round(2 * image.width * image.height / first.area) + 2, _MAX_INSTANCE_COUNT)
    candidates = matcher.search_at_scale(first, poses, peak_count)
    candidates = [candidate for candidate in candidates if candidate.score >= _MIN_SCORE_RATIO * candidates[0].score]
    centers = np.array([transform_points(first.center[None], matrix)[0] for _, matrix in candidates])
    is_pending = np.ones(len(candidates), bool)
    failure_count = 0
    for index, (score, matrix) in enumerate(candidates):
        if not is_pending[index]:
            continue
        is_near = is_pending & (np.linalg.norm(centers - centers[index], axis=1) < _get_short_side(first) / 3)
        if _is_occupied(transform_points(get_box_corners(first.bounds), matrix), instances):
            continue
        is_pending &= ~is_near
        rivals = [candidates[other] for other in np.flatnonzero(is_near)]
        matrices = [rival.to_scene for rival in rivals if rival.score >= _RIVAL_SCORE_RATIO * score]
        failure_count = 0 if _add_instance(matcher, instances, matrices) else failure_count + 1
        if failure_count == _MAX_FAILURE_COUNT:
            return


def _add_instance(matcher: Matcher, instances: list[Registration], homographies: list[Array]) -> bool:
    registration = matcher.refiner.refine_best(homographies, is_exhaustive=True)
    if registration is None or not matcher.refiner.is_match(registration):
        return False
    is_comparable = registration.correlation >= _MIN_CORRELATION_RATIO * instances[0].correlation
    if not is_comparable or _is_occupied(registration.corners, instances):
        return False
    instances.append(matcher.refiner.finish_registration(registration))
    return True


def _is_occupied(corners: Array, instances: list[Registration]) -> bool:
    return any(compute_overlap_area(corners, other.corners) > _MAX_OVERLAP * other.area for other in instances)


def _list_vacant_positions(instances: list[Registration], frame: Array) -> list[tuple[Registration, bool]]:
    """Return the free positions of the grid that `instances` form, and whether each is within its rows and columns.

    The others are the positions one step beyond the grid.
    """
    first = instances[0]
    extent = first.bounds[2:] - first.bounds[:2]
    to_grid = _fit_grid_frame(instances)
    if not all(_is_square(instance, to_grid) for instance in instances):
        return []
    centers = transform_points(np.array([instance.corners.mean(axis=0) for instance in instances]), to_grid)
    columns, rows = (_find_grid_lines(centers[:, axis], extent[axis]) for axis in (0, 1))
    if columns is None or rows is None:
        return []
    positions = []
    for x, y in product(_extend_lines(columns), _extend_lines(rows)):
        is_enclosed = x in columns and y in rows
        to_reference = create_translation(first.center - (x, y)) @ to_grid
        position = Registration(to_reference, first.bounds)
        is_visible = compute_overlap_area(position.corners, frame) >= _MIN_VISIBLE_FRACTION * position.area
        if is_visible and not _is_occupied(position.corners, instances):
            positions.append((position, is_enclosed))
    return positions


def _is_square(instance: Registration, to_grid: Array) -> bool:
    """Whether `instance` is rotated by a multiple of 90 degrees in the frame of `to_grid`, as on a panel."""
    jacobian = compute_jacobian(to_grid @ instance.to_image, instance.center)
    angle = math.degrees(math.atan2(jacobian[1, 0], jacobian[0, 0]))
    return abs(math.remainder(angle, 90)) <= _MAX_GRID_ANGLE_DEGREES


def _fit_grid_frame(instances: list[Registration]) -> Array:
    """Return a homography from the file frame to the first instance's reference frame that suits the whole panel.

    One board's perspective cannot be extrapolated far. But every board has the same size, and how that varies across
    the image gives the panel's perspective.
    """
    first = instances[0]
    centers = np.array([instance.map_to_image(instance.center[None])[0] for instance in instances])
    offsets = centers - centers[0]
    # Under a homography, areas shrink with the cube of the depth, which is linear in the image's coordinates.
    depths = np.array([(instance.scale / first.scale) ** (2 / 3) for instance in instances])
    own_tilt = first.to_reference[2, :2] / (first.to_reference[2] @ (*centers[0], 1))
    prior_weight = 0.1 * _get_short_side(first)
    design = np.vstack([offsets, prior_weight * np.eye(2)])
    tilt = np.linalg.lstsq(design, np.hstack([depths - 1, prior_weight * own_tilt]))[0]
    local = np.eye(3)
    local[:2, :2] = compute_jacobian(first.to_reference, centers[0])
    local[2, :2] = tilt
    return np.asarray(create_translation(first.center) @ local @ create_translation(-centers[0]))


def _find_grid_lines(coordinates: Array, side: float) -> list[float] | None:
    """Return the coordinates of the rows or columns, with those that were skipped; None if there is no grid."""
    ordered = np.sort(coordinates)
    groups = np.split(ordered, np.flatnonzero(np.diff(ordered) > side / 2) + 1)
    if any(np.ptp(group) > _GRID_TOLERANCE * side * math.sqrt(len(group) / 2) for group in groups):
        return None
    lines = [float(group.mean()) for group in groups]
    if len(lines) == 1:
        return lines
    pitch = float(np.diff(lines).min())
    filled = lines[:1]
    for start, end in pairwise(lines):
        filled += [*np.linspace(start, end, round((end - start) / pitch) + 1)[1:-1].tolist(), end]
    return filled


def _extend_lines(lines: list[float]) -> list[float]:
    if len(lines) == 1:
        return lines
    return [2 * lines[0] - lines[1], *lines, 2 * lines[-1] - lines[-2]]


def _get_short_side(registration: Registration) -> float:
    return float((registration.bounds[2:] - registration.bounds[:2]).min() * registration.scale)


def _sort_in_reading_order(instances: list[Registration]) -> list[Registration]:
    centers = np.array([instance.corners.mean(axis=0) for instance in instances])
    downward = np.argsort(centers[:, 1])
    gaps = np.diff(centers[downward, 1], prepend=centers[:, 1].min())
    rows = np.cumsum(gaps > _get_short_side(instances[0]) / 2)
    return [instances[index] for index in downward[np.lexsort((centers[downward, 0], rows))]]

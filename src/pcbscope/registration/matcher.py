"""Finds the best placement of a reference in an image, trying the cheapest and likeliest searches first."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from pcbscope.core.transforms import create_scaling, create_translation, transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.pyramid import ImagePyramid, compute_jacobian
from pcbscope.registration.pose_search import Candidate, Pose, SearchImage, rank_angles, search_poses, search_rectified
from pcbscope.registration.refinement import MIN_CORRELATION, Refiner
from pcbscope.registration.template import Template
from pcbscope.registration.transform import Registration, get_box_corners, has_moderate_depth

MIN_BOARD_SIDE_PX = 64  # the side of a square with the board's area in the image
QUARTER_TURNS = tuple(Pose(angle) for angle in range(0, 360, 90))
ALL_ANGLES = tuple(Pose(angle) for angle in range(0, 360, 6))

_SYMMETRIES = (*QUARTER_TURNS, *(pose._replace(is_mirrored=True) for pose in QUARTER_TURNS))
_CONVINCING_MARGIN = 0.1  # of correlation, over that of a match; with it, other scales and angles need no search
_TRUSTED_CORRELATION = 0.6  # above it, a guess needs no search, unless the board is nearly symmetric
_PERFECT_CORRELATION = 0.99
_MIN_SYMMETRY_SCORE_RATIO = 0.55  # of the pattern's score on itself
_PREVIOUS_CORRELATION_RATIO = 0.93  # a board that matches this much as well as the previous one lies like it
_RIVAL_SCORE_RATIO = 0.75  # of the best search score
_RIVAL_DISTANCE_FRACTION = 0.05  # of the board's mean side
_SCALE_STEP = 1.08
# The board's size relative to the largest that fits in the image.
_LARGE_RANGE = (1.3, 0.45)
_MEDIUM_RANGE = (0.44, 0.18)
_SMALL_RANGE = (0.175, 0.07)
_MAX_CLOSE_UP_RATIO = 1.2
_EARLY_SMALL_SCALE_COUNT = 5  # the others cost more than every other search
_CLOSE_UP_SCALE_COUNT = 24
_MAX_ASPECT_MISMATCH = 1.15  # between an image and a reference that are framed alike
_SAME_CAMERA_RANGE = (0.85, 1.2)  # of the image's side over the reference's


class Matcher:
    """The search for one template in one image, which is binarized if `is_scan`."""

    def __init__(self, image: ImagePyramid, template: Template, is_scan: bool):
        self.refiner = Refiner(image, template, is_scan)
        self._template = template
        self._scene = SearchImage(image, np.array([0, 0, image.width, image.height]))
        self._pattern = template.get_cached("pattern", lambda: SearchImage(template.appearances[0], template.bounds))

    def find_best(
        self, previous: Registration | None, expected_scale: float | None, max_search_count: int | None = None
    ) -> Registration | None:
        """Return the best placement, even if it is poor. `finish_registration` gives it its final accuracy.

        `previous` and `expected_scale` (file px per reference px) only decide what is tried first.
        `max_search_count` limits the global searches.
        """
        refiner = self.refiner
        best = refiner.refine_best([previous.to_image] if previous else [])
        required = _TRUSTED_CORRELATION
        if previous:
            required = min(required, max(_PREVIOUS_CORRELATION_RATIO * previous.correlation, MIN_CORRELATION))
        if best is None or best.correlation < required:
            best = refiner.select_better(best, refiner.refine_best(self._guess_placements(expected_scale)))
        if best is None or best.correlation < required:
            for candidates in islice(
                self._generate_candidates(previous.scale if previous else expected_scale), max_search_count
            ):
                matrices = (matrix for score, matrix in candidates if score >= _RIVAL_SCORE_RATIO * candidates[0].score)
                best = refiner.select_better(best, refiner.refine_best(matrices))
                if best and refiner.is_match(best, _CONVINCING_MARGIN):
                    break
        if best is None or not refiner.is_match(best) or best.correlation >= _PERFECT_CORRELATION:
            return best
        if best.correlation < required or self._template.get_cached("is symmetric", self._is_nearly_symmetric):
            best = refiner.select_better(best, refiner.refine_best(self._list_rivals(best), is_exhaustive=True))
        return best

    def search_at_scale(self, registration: Registration, poses: Sequence[Pose], peak_count: int) -> list[Candidate]:
        """Search the image as `registration` rectifies it, for up to `peak_count` candidates in each of `poses`."""
        to_reference = registration.to_reference
        if not has_moderate_depth(to_reference, self.refiner.frame):
            # One board's perspective cannot be extrapolated that far.
            to_reference = np.eye(3)
            to_reference[:2, :2] = np.linalg.inv(compute_jacobian(registration.to_image, registration.center))
        return search_rectified(self._pattern, self._scene, poses, to_reference, peak_count)

    def _guess_placements(self, expected_scale: float | None) -> list[Array]:
        """A fixture, or a careful crop, frames each board as the reference is framed."""
        ratios = self._scene.extent / self._template.size
        if ratios.max() > _MAX_ASPECT_MISMATCH * ratios.min():
            return []
        ratio = float(ratios.mean())
        scale = expected_scale or (1.0 if _SAME_CAMERA_RANGE[0] < ratio < _SAME_CAMERA_RANGE[1] else ratio)
        to_origin = create_translation(-np.array(self._template.size) / 2)
        return [create_translation(self._scene.center) @ create_scaling(scale) @ to_origin]

    def _generate_candidates(self, expected_scale: float | None) -> Iterator[list[Candidate]]:
        """Yield the results of one search after another, in order of their chance of success for their cost."""
        pattern = self._pattern
        scene = self._scene
        large, medium, small = (self._list_scales(*limits) for limits in (_LARGE_RANGE, _MEDIUM_RANGE, _SMALL_RANGE))
        likely_angles = rank_angles(pattern, scene, is_mirrored=False)
        mirrored_angles = rank_angles(pattern, scene, is_mirrored=True)
        all_angles = list(ALL_ANGLES)
        if self._template.allows_mirroring:
            likely_angles += mirrored_angles
            mirrored_angles = []
            all_angles += [pose._replace(is_mirrored=True) for pose in ALL_ANGLES]
        if expected_scale is None and large and large[-1] > 1:
            expected_scale = 1.0  # a panel from the device that made the reference
        if expected_scale and expected_scale * self._template.mean_side >= MIN_BOARD_SIDE_PX:
            yield search_poses(pattern, scene, likely_angles, [expected_scale])
        yield search_poses(pattern, scene, likely_angles, large)
        yield search_poses(pattern, scene, likely_angles, medium)
        yield search_poses(pattern, scene, likely_angles, small[:_EARLY_SMALL_SCALE_COUNT])
        yield search_poses(pattern, scene, mirrored_angles, large + medium)
        yield search_poses(pattern, scene, all_angles, large)
        yield self._search_close_up()
        directions = range(0, 360, 45)
        tilted = [pose._replace(tilt_direction_degrees=angle) for pose in likely_angles for angle in directions]
        yield search_poses(pattern, scene, tilted, large)
        yield search_poses(pattern, scene, likely_angles, small[_EARLY_SMALL_SCALE_COUNT:])
        yield search_poses(pattern, scene, all_angles, medium)

    def _list_scales(self, largest: float, smallest: float) -> list[float]:
        fractions = largest / _SCALE_STEP ** np.arange(math.ceil(math.log(largest / smallest, _SCALE_STEP)))
        scales = fractions * _compute_fitting_scale(self._pattern, self._scene)
        return list(scales[scales * self._template.mean_side >= MIN_BOARD_SIDE_PX].tolist())

    def _search_close_up(self) -> list[Candidate]:
        """Search for the image in the reference."""
        largest = _MAX_CLOSE_UP_RATIO * _compute_fitting_scale(self._scene, self._pattern)
        scales = (largest / _SCALE_STEP ** np.arange(_CLOSE_UP_SCALE_COUNT)).tolist()
        poses = rank_angles(self._scene, self._pattern, is_mirrored=False)
        if self._template.allows_mirroring:
            poses += rank_angles(self._scene, self._pattern, is_mirrored=True)
        candidates = search_poses(self._scene, self._pattern, poses, scales)
        return [Candidate(score, np.linalg.inv(matrix)) for score, matrix in candidates]

    def _is_nearly_symmetric(self) -> bool:
        candidates = search_rectified(self._pattern, self._pattern, _SYMMETRIES, np.eye(3), 1)
        return any(rival.score >= _MIN_SYMMETRY_SCORE_RATIO * candidates[0].score for rival in candidates[1:])

    def _list_rivals(self, registration: Registration) -> list[Array]:
        """Return the rotations and reflections of `registration` that match nearly as well, as rows of pads do."""
        candidates = self.search_at_scale(registration, _SYMMETRIES, 1)
        corners = get_box_corners(registration.bounds)
        tolerance = _RIVAL_DISTANCE_FRACTION * registration.area**0.5
        return [
            matrix
            for score, matrix in candidates
            if score >= _RIVAL_SCORE_RATIO * candidates[0].score
            and np.abs(transform_points(corners, matrix) - registration.corners).max() > tolerance
        ]


def _compute_fitting_scale(pattern: SearchImage, scene: SearchImage) -> float:
    """Return the largest scale at which `pattern` fits in `scene`, upright or on its side."""
    return float((np.sort(scene.extent) / np.sort(pattern.extent)).min())

"""Turns approximate placements into registrations, from coarse to fine, and tells true ones from false ones."""

import math
from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from pcbscope.core.transforms import create_translation, transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.pyramid import ImagePyramid, compute_jacobian
from pcbscope.registration.block_matching import Comparison, Level
from pcbscope.registration.edge_fitting import refine_on_edges
from pcbscope.registration.template import Template
from pcbscope.registration.transform import Registration, compute_overlap_area, get_box_corners, has_moderate_depth

MIN_CORRELATION = 0.28  # below it, the image shows another design
# Two binarized images have no glare or texture, so their true matches are better, and so are their chance matches.
_MIN_BINARY_CORRELATION = 0.46
# Artwork is judged without its drilled pads, and lacks the etch bias that two scans share.
_MIN_BINARY_ARTWORK_CORRELATION = 0.35
# A close-up, or a small part of the image, can be placed in so many ways that some match by chance.
_EXTREME_SCALE_PENALTY = 0.1
_MAX_SMALL_BOARD_FRACTION = 0.1  # of the image's area
_MIRROR_MARGIN = 0.05  # by how much a mirrored placement must be better
_MIN_COARSE_CORRELATION = 0.2
_CLEAR_COARSE_CORRELATION = 0.6
_CONVERGED_MOVEMENT_PX = 0.7  # of a level, at the corners
_COARSE_RIVAL_RATIO = 0.8  # of the best coarse correlation
_MAX_CANDIDATE_COUNT = 6
_MAX_FINALIST_COUNT = 3
_DISTINCT_FRACTION = 0.1  # of the board's mean side; placements that differ by less converge to the same one
_MAX_PERIOD_STEP_COUNT = 4
_PERIOD_RIVAL_RATIO = 0.8  # of the current correlation
_MIN_RIVAL_GAIN = 0.005
_MIN_CORNER_POINT_COUNT = 4
_MIN_SIMPLIFIED_CORRELATION = 0.4
_SIMPLIFIED_DISTANCE_RANGE = (0.012, 0.15)  # of the board's mean side; beyond it, the perspective is real
_MIN_OVERLAP = 0.3  # of the smaller of the board and the image
_MAX_CROPPED_FRACTION = 0.3  # if less of the board is in view, only that part of the template is used
_NON_COPPER_SIGMA_MM = 0.1  # the placement error of legend, holes and the outline
_MAX_ANISOTROPY = 1.7
_MAX_EDGE_CAPTURE_PX = 10  # edge fitting can follow a level whose pixels are at most this large in the image

_COARSE = Level(96, 7)
_MEDIUM = Level(192, 4)
_FINE_LEVELS = tuple(Level(side_px, 4) for side_px in (384, 768, 1536))


class Refiner:
    """Refines placements of one template in one image.

    Attributes:
        is_scan: whether the image is binarized.
        frame: the image's corners (4, 2).
        best_with_shared_features: of all placements tried, the one that correlates best if holes and the outline count.
    """

    def __init__(self, image: ImagePyramid, template: Template, is_scan: bool):
        self.image = image
        self.template = template
        self.is_scan = is_scan
        self.frame = get_box_corners(np.array([0, 0, image.width, image.height]))
        self.best_with_shared_features: Registration | None = None
        self._templates = {template.bounds.tobytes(): template}

    def refine_best(self, homographies: Iterable[Array], is_exhaustive: bool = False) -> Registration | None:
        """Refine the first few distinct `homographies` (reference frame to file frame), and return the best result.

        Unless `is_exhaustive`, those after the first clear match are skipped.
        """
        starts = self._select_distinct(map(self._create_start, homographies), _MAX_CANDIDATE_COUNT)
        ranked = []
        for refined in filter(None, (self._refine_at_level(start, _COARSE, 3) for start in starts)):
            ranked.append(refined)
            if self._compute_rank(refined) >= _CLEAR_COARSE_CORRELATION and not is_exhaustive:
                break
        ranked.sort(key=self._compute_rank, reverse=True)
        best = None
        for finalist in self._select_distinct(ranked, _MAX_FINALIST_COUNT):
            if finalist.correlation >= max(_MIN_COARSE_CORRELATION, _COARSE_RIVAL_RATIO * ranked[0].correlation):
                best = self.select_better(best, self._verify_placement(finalist))
        if best is None and ranked:
            return replace(ranked[0], correlation=0.0)
        return best

    def is_match(self, registration: Registration, margin: float = 0) -> bool:
        """Whether the correlation of `registration` exceeds what another design can reach, by at least `margin`."""
        required = MIN_CORRELATION
        if self.is_scan and self.template.is_scan:
            required = _MIN_BINARY_ARTWORK_CORRELATION if self.template.artwork else _MIN_BINARY_CORRELATION
        return registration.correlation - self._compute_scale_penalty(registration) >= required + margin

    def select_better(self, first: Registration | None, second: Registration | None) -> Registration | None:
        """Return the better of two registrations, either of which may be missing."""
        return max(filter(None, (first, second)), key=self._compute_rank, default=None)

    def finish_registration(self, registration: Registration) -> Registration:
        """Refine `registration` to the image's resolution. `is_inverted` tells whether the contrast is reversed."""
        template = self._get_template(registration.bounds)
        side_px = template.mean_side * min(registration.scale, 1)
        levels = _select_fine_levels(side_px)
        refined = registration
        anchors = None
        if template.artwork:
            first = levels[0] if levels else _MEDIUM
            comparison = Comparison(self.image, template, refined, first)
            refined = comparison.refine(with_displacement=True)
            pixels_per_mm = 1 / abs(template.artwork.to_mm[0][0])
            anchors = comparison.create_anchors(refined, _NON_COPPER_SIGMA_MM * pixels_per_mm)
            levels = [level._replace(is_copper_only=True) for level in levels or [_MEDIUM]]
        for level in levels:
            refined = Comparison(self.image, template, refined, level).refine(with_displacement=True, anchors=anchors)
        refined = refine_on_edges(self.image, template, refined, anchors)
        return replace(refined.extend_bounds(self.template.bounds), correlation=registration.correlation)

    def _get_template(self, bounds: Array) -> Template:
        if bounds.tobytes() not in self._templates:
            self._templates[bounds.tobytes()] = self.template.crop_template(bounds)
        return self._templates[bounds.tobytes()]

    def _create_start(self, to_image: Array) -> Registration:
        start = Registration(np.linalg.inv(to_image), self.template.bounds)
        visible = transform_points(self.frame, start.to_reference)
        low = np.maximum(visible.min(axis=0), start.bounds[:2])
        high = np.minimum(visible.max(axis=0), start.bounds[2:])
        is_close_up = self.image.width * self.image.height < _MAX_CROPPED_FRACTION * start.area
        return replace(start, bounds=np.hstack([low, high])) if is_close_up and (high > low + 1).all() else start

    def _refine_at_level(self, registration: Registration, level: Level, step_count: int) -> Registration | None:
        """Take up to `step_count` steps. The result's correlation is that before the last one."""
        template = self._get_template(registration.bounds)
        for index in range(step_count):
            start = registration
            registration = Comparison(self.image, template, start, level).refine(level != _COARSE)
            if not self._is_plausible(registration):
                return None
            movement_px = np.abs(registration.corners - start.corners).max() * level.side_px / start.area**0.5
            if movement_px < _CONVERGED_MOVEMENT_PX or (index and registration.correlation < _MIN_COARSE_CORRELATION):
                break
        return registration

    def _verify_placement(self, registration: Registration) -> Registration | None:
        refined = self._refine_at_level(registration, _MEDIUM, 3)
        if refined is None:
            return None
        template = self._get_template(refined.bounds)
        comparison = Comparison(self.image, template, refined, _MEDIUM)
        if simplified := self._remove_perspective(refined, comparison):
            rival = Comparison(self.image, template, simplified, _MEDIUM)
            if rival.correlation > comparison.correlation + _MIN_RIVAL_GAIN:
                refined = simplified
                comparison = rival
        for _ in range(_MAX_PERIOD_STEP_COUNT if comparison.correlation >= MIN_CORRELATION else 0):
            shifted = self._shift_by_period(refined, comparison)
            if shifted is None:
                break
            refined = shifted
            comparison = Comparison(self.image, template, refined, _MEDIUM)
        shared_correlation, correlation = comparison.compute_strict_correlations()
        shared = replace(refined, correlation=shared_correlation)
        self.best_with_shared_features = self.select_better(self.best_with_shared_features, shared)
        return replace(refined, correlation=correlation)

    def _remove_perspective(self, registration: Registration, comparison: Comparison) -> Registration | None:
        """Return the placement that results from starting again with a similarity, if that start is distinct.

        Far from any bend or pad, a homography is free to lay a straight edge on a parallel one, such as a pour's edge
        on the outline.
        """
        points = comparison.level.corner_points
        if len(points) < _MIN_CORNER_POINT_COUNT or comparison.correlation < _MIN_SIMPLIFIED_CORRELATION:
            return None
        flip = np.diag([-1.0 if registration.is_mirrored else 1.0, 1, 1])
        targets = registration.map_to_image(points)
        similarity, _ = cv2.estimateAffinePartial2D(transform_points(points, flip), targets, method=cv2.LMEDS)
        if similarity is None:
            return None
        start = Registration(np.linalg.inv(np.vstack([similarity, (0, 0, 1)]) @ flip), registration.bounds)
        distance = np.abs(start.corners - registration.corners).max() / math.sqrt(registration.area)
        if not _SIMPLIFIED_DISTANCE_RANGE[0] < distance < _SIMPLIFIED_DISTANCE_RANGE[1]:
            return None
        return self._refine_at_level(start, _MEDIUM, 4)

    def _shift_by_period(self, registration: Registration, comparison: Comparison) -> Registration | None:
        """Block matching can settle one period off on a periodic design. Return a better placement, if there is one."""
        template = self._get_template(registration.bounds)
        rivals = []
        for shift in comparison.level.periods:
            rival = replace(registration, to_reference=create_translation(shift) @ registration.to_reference)
            rivals.append(replace(rival, correlation=Comparison(self.image, template, rival, _MEDIUM).correlation))
        # Periods are known to a whole px of the level, which costs a rival some correlation until it is refined.
        best = max(rivals, key=self._compute_rank, default=None)
        if best is None or best.correlation < _PERIOD_RIVAL_RATIO * comparison.correlation:
            return None
        refined = filter(None, (self._refine_at_level(rival, _MEDIUM, 1) for rival in rivals))
        scored = [
            replace(rival, correlation=Comparison(self.image, template, rival, _MEDIUM).correlation)
            for rival in refined
        ]
        current = replace(registration, correlation=comparison.correlation + _MIN_RIVAL_GAIN)
        best = max([current, *scored], key=self._compute_rank)
        return None if best is current else best

    def _compute_rank(self, registration: Registration) -> float:
        # A periodic design also matches when it is shifted by a period, but then less of it is in view.
        overlap = self._compute_overlap(registration)
        penalty = _MIRROR_MARGIN * registration.is_mirrored + self._compute_scale_penalty(registration)
        return float(registration.correlation * overlap**0.5 - penalty)

    def _compute_scale_penalty(self, registration: Registration) -> float:
        image_fraction = (self.template.mean_side * registration.scale) ** 2 / (self.image.width * self.image.height)
        return 0.0 if _MAX_SMALL_BOARD_FRACTION < image_fraction < 1 / _MAX_CROPPED_FRACTION else _EXTREME_SCALE_PENALTY

    def _compute_overlap(self, registration: Registration) -> float:
        smaller_area = min(registration.area, self.image.width * self.image.height)
        return compute_overlap_area(registration.corners, self.frame) / max(smaller_area, 1)

    def _is_plausible(self, registration: Registration) -> bool:
        """Whether a camera could give this view, and it shows enough of the board."""
        return bool(
            has_moderate_depth(registration.to_image, get_box_corners(registration.bounds))
            and np.linalg.cond(compute_jacobian(registration.to_image, registration.center)) <= _MAX_ANISOTROPY
            and self._compute_overlap(registration) >= _MIN_OVERLAP
        )

    def _select_distinct(self, registrations: Iterable[Registration], max_count: int) -> list[Registration]:
        selected: list[Registration] = []
        for registration in registrations:
            corners = get_box_corners(registration.bounds)
            tolerance = _DISTINCT_FRACTION * registration.area**0.5
            distances = (np.abs(registration.corners - transform_points(corners, other.to_image)) for other in selected)
            if all(distance.max() > tolerance for distance in distances):
                selected.append(registration)
                if len(selected) == max_count:
                    break
        return selected


def _select_fine_levels(side_px: float) -> list[Level]:
    """Return the levels that bring a board, whose mean side has `side_px`, within the range of edge fitting."""
    levels = []
    for level in _FINE_LEVELS:
        if level.side_px <= side_px:
            levels.append(level)
        if side_px / level.side_px <= _MAX_EDGE_CAPTURE_PX:
            break
    return levels

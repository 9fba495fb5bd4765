"""Measures the center and the diameter of each drilled hole and slot."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, CopperMask
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.hole_set import HoleSet
from pcbscope.rules.profiles import EDGE_LEVEL, get_pixels, sample_lines

_COARSE_RAY_COUNT = 16
_COARSE_STEPS = np.linspace(0, 1, 20)
_COARSE_RAY_LENGTH_RADII = 2.4
_FINE_RAY_COUNT = 24
_FINE_STEPS = np.linspace(0, 1, 10)
_FINE_MARGIN_PX = 2.5  # on each side of the coarse rim, plus a fraction of the radius
_FINE_MARGIN_FRACTION = 0.08
_MIN_RIM_FRACTION = 0.3  # of the rays, for a circle to be fitted
_MIN_RIM_DEPTH_PX = 1.0  # inside the reference's copper; any other rim point is an etched edge
_MAX_RIM_RESIDUAL_PX = 1.0
_SEARCH_RADII = 2.0  # a displaced hole is searched for within this distance
_MIN_FOUND_RADIUS_PX = 1.5


class HoleFit(NamedTuple):
    """What a capture shows at each hole of the reference."""

    measured: HoleSet  # with a radius of NaN where no rim was found
    is_open: Array  # whether there is an opening at or near the nominal position
    roughness: Array  # the px by which the rim departs from its circle, on average


class HoleFitter:
    """Fits circles to the rims that a capture shows."""

    def __init__(self, mask: CopperMask, geometry: ReferenceGeometry) -> None:
        self._geometry = geometry
        # In a binarized scan a hole looks like substrate, so its rim shows only where it cuts copper.
        self._needs_copper = mask.hole_fraction is None
        # A golden board's holes are cut out of its copper, and a rim that has moved may lie inside one.
        self._needs_copper_at_rim = self._needs_copper and bool(geometry.holes)
        self._image = mask.fraction if mask.hole_fraction is None else mask.hole_fraction

    def fit_holes(self, nominal: HoleSet) -> HoleFit:
        """Find and measure each hole of `nominal`."""
        centers = nominal.centers.copy()
        is_open = self.is_opening(get_pixels(self._image, centers))
        for index in np.flatnonzero(~is_open).tolist():
            if (center := self._search_opening(centers[index], nominal.radii[index])) is not None:
                centers[index] = center
                is_open[index] = True
        ray_lengths = nominal.radii * _COARSE_RAY_LENGTH_RADII
        coarse, _ = self._fit_rims(
            replace(nominal, centers=centers), np.zeros(len(nominal)), ray_lengths, _COARSE_RAY_COUNT, _COARSE_STEPS
        )
        is_fitted = is_open & (coarse.radii < ray_lengths)
        start = HoleSet(
            np.where(is_fitted[:, None], coarse.centers, centers),
            nominal.half_axes,
            np.where(is_fitted, coarse.radii, nominal.radii),
        )
        margins = _FINE_MARGIN_PX + _FINE_MARGIN_FRACTION * nominal.radii
        fine, roughness = self._fit_rims(
            start, np.maximum(start.radii - margins, 0), 2 * margins, _FINE_RAY_COUNT, _FINE_STEPS
        )
        return HoleFit(replace(fine, radii=np.where(is_fitted, fine.radii, np.nan)), is_open, roughness)

    def is_opening(self, values: Array) -> Array:
        """Whether each of `values`, which are samples of `image`, shows a hole."""
        return np.asarray(values < EDGE_LEVEL if self._needs_copper else values > EDGE_LEVEL)

    def measure_open_fractions(self, holes: HoleSet) -> Array:
        """Return the fraction (count,) of each hole's axis that is open."""
        samples = sample_lines(self._image, holes.centers, holes.half_axes, np.linspace(-1, 1, 33))
        return np.asarray(self.is_opening(samples).mean(axis=1))

    def _search_opening(self, center: Array, radius: float) -> Array | None:
        """Return the deepest point of an opening near `center`."""
        search_radius = _SEARCH_RADII * radius
        left, top = np.maximum(center - search_radius, 0).astype(int).tolist()
        right, bottom = (center + search_radius + 2).astype(int).tolist()
        window = np.s_[top:bottom, left:right]
        is_open = self.is_opening(self._image[window])
        if self._needs_copper:
            is_open &= self._geometry.signed_distance[window] > _MIN_RIM_DEPTH_PX * DISTANCE_STEPS_PER_PX
        distance = cv2.distanceTransform(np.pad(is_open, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
        _, depth, _, (x, y) = cv2.minMaxLoc(distance)
        return np.array([left + x - 1, top + y - 1]) if depth > max(_MIN_FOUND_RADIUS_PX, radius / 4) else None

    def _fit_rims(
        self, holes: HoleSet, starts: Array, lengths: Array, ray_count: int, steps: Array
    ) -> tuple[HoleSet, Array]:
        """Find the first rim on rays that run from `starts` to `starts + lengths` px, and fit a circle to each hole.

        Returns the fitted holes and their roughness.
        """
        origins, directions = holes.compute_rays(ray_count)
        first_points = origins + directions * starts[:, None, None]
        vectors = directions * lengths[:, None, None]
        samples = sample_lines(self._image, first_points.reshape(-1, 2), vectors.reshape(-1, 2), steps)
        # A ray that starts outside the opening, or never leaves it, gives index 0.
        indices = self.is_opening(samples).argmin(axis=1)
        rows = np.arange(len(samples))
        outer = samples[rows, indices].astype(np.float32)
        inner = samples[rows, indices - 1]
        is_rim = indices > 0
        is_missed = ~is_rim.reshape(-1, ray_count)
        positions = indices - (outer - EDGE_LEVEL) / np.where(is_rim, outer - inner, np.inf)
        distances = starts[:, None] + lengths[:, None] * positions.reshape(-1, ray_count) * steps[1]
        rims = directions * distances[..., None]
        if self._needs_copper_at_rim:
            depths = get_pixels(self._geometry.signed_distance, (origins + rims).reshape(-1, 2))
            is_rim &= depths >= _MIN_RIM_DEPTH_PX * DISTANCE_STEPS_PER_PX
        is_rim = is_rim.reshape(-1, ray_count)

        offsets, radii = _fit_circles(rims, is_rim)
        # A burr or a mouse bite on the rim must not move the circle.
        residuals = np.abs(np.linalg.norm(rims - offsets[:, None], axis=2) - radii[:, None])
        mean_residuals = (residuals * is_rim).sum(axis=1) / np.maximum(is_rim.sum(axis=1), 1)
        is_rim &= residuals <= np.maximum(2 * mean_residuals, _MAX_RIM_RESIDUAL_PX)[:, None]
        offsets, radii = _fit_circles(rims, is_rim)
        is_fitted = is_rim.mean(axis=1) >= _MIN_RIM_FRACTION
        # On a ray without a rim, the rim is at least half of the ray's length off the circle.
        roughness = mean_residuals + is_missed.mean(axis=1) * lengths / 2
        return HoleSet(holes.centers + offsets, holes.half_axes, np.where(is_fitted, radii, np.nan)), roughness


def _fit_circles(points: Array, is_used: Array) -> tuple[Array, Array]:
    """Fit a circle to each row of `points` (count, rays, 2) by algebraic least squares. Returns centers and radii."""
    terms = np.concatenate([2 * points, np.ones((*points.shape[:2], 1))], axis=2) * is_used[..., None]
    transposed = terms.transpose(0, 2, 1)
    squares = np.square(points).sum(axis=2, keepdims=True)
    solutions = np.linalg.solve(transposed @ terms + 1e-6 * np.eye(3), transposed @ squares)[..., 0]
    centers = solutions[:, :2]
    return centers, np.sqrt(np.maximum(solutions[:, 2] + np.square(centers).sum(axis=1), 0))

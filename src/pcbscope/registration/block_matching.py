"""Coarse registration: matches blocks of the orientation fields, and scores the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pcbscope.core.transforms import create_scaling, create_translation, transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.morphology import EDGE_LEVEL, create_square_kernel
from pcbscope.imaging.orientation import compute_orientation_field
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.registration.least_squares import Anchors, Constraints, fit_registration
from pcbscope.registration.template import LEGEND_CHANNEL, Template
from pcbscope.registration.transform import Registration, create_point_grid

_WINDOW_PX = 32  # a block and its search radius on each side
_DFT_MATRIX = np.fft.fft(np.eye(_WINDOW_PX)).astype(np.complex64)
_MAX_BLOCK_COUNT = 200
_MIN_BLOCK_ENERGY = 0.015  # mean squared field
_MIN_MATCH_COUNT = 3
_MATCH_SIGMA_PX = 0.3
_BLOCK_STRIDE_FRACTION = 0.6
_DISTANCE_PENALTY = 0.15  # of a score at the search radius
_SHARP_PEAK_CURVATURE = 0.125  # a perfect match with it has the error `_MATCH_SIGMA_PX`
_OUTLINE_KERNEL_PX = 11
_OUTLIER_SCALE_PX = 0.8
_MIN_BLOCK_NORM = 2.0  # it keeps the noise of a flat area from matching
_PAD_TO_HOLE_RATIO = 2.2
_MIN_SIDE_SPECIFIC_FRACTION = 0.1  # of the field's energy
_DETAIL_SIGMA_PX = 2.0
_MIN_EDGE_DENSITY = 0.05  # mean length of the field
_CHANCE_CORNER_ENERGY = 10.0  # about that of two bends
_MIN_PERIODIC_CORRELATION = 0.55
_MIN_CORNER_STRENGTH = 0.2
_MAX_CORNER_POINT_COUNT = 100
_MAX_PERIOD_COUNT = 8
_BORDER_PX = 1.5  # of a level; the image's border distorts the field this far


class Level(NamedTuple):
    """The settings of one matching step."""

    side_px: int  # along the board's mean side
    radius_px: int  # of the search
    is_copper_only: bool = False  # leaves out legend and the outline, which have placement errors of their own


class Blocks(NamedTuple):
    origins: Array  # (count, 2) x, y of each search window in the padded field
    centroids: Array  # (count, 2) of each block's edges, in the reference frame
    spectra: Array  # (count, window, window), conjugated; each block has unit norm


class TemplateLevel:
    """One appearance of the template as an orientation field, padded by the search radius."""

    def __init__(self, template: Template, level: Level, appearance_index: int):
        self._template = template
        self.radius_px = level.radius_px
        self.pixel_size = template.mean_side / level.side_px  # in reference px
        size = np.maximum(np.ceil(template.extent / self.pixel_size).astype(int) + 2 * self.radius_px, _WINDOW_PX)
        self.size = (int(size[0]), int(size[1]))
        self.origin = (template.bounds[:2] + template.bounds[2:] - size * self.pixel_size) / 2
        self.to_reference = create_translation(self.origin) @ create_scaling(self.pixel_size)
        self.valid = compute_view_mask(self.to_reference, self.size, template.size)
        # A reference image is often cropped to the board. The board's edge is then a strong edge in the image alone.
        self.searchable = np.ones_like(self.valid) if template.artwork else self.valid.copy()
        if template.ignored_pyramid:
            self.valid &= template.ignored_pyramid.warp(self.to_reference, self.size) == 0
        pixels = template.appearances[appearance_index].warp(self.to_reference, self.size)
        neighborhood = create_square_kernel(5)
        if template.board_pyramid:
            board = template.board_pyramid.warp(self.to_reference, self.size)
            # A faint copper edge that is within the search radius of the outline would be matched to it.
            search_area = create_square_kernel(2 * self.radius_px + 3)
            board = cv2.erode(board, search_area) if level.is_copper_only else cv2.dilate(board, neighborhood)
            self.valid &= board > EDGE_LEVEL
        if template.artwork and level.is_copper_only:
            self.valid &= cv2.dilate(pixels[..., LEGEND_CHANNEL], neighborhood) < EDGE_LEVEL / 4
        self.field = _as_complex(compute_orientation_field(pixels)) * self.valid

    @cached_property
    def side_specific(self) -> Array:
        """The mask of what differs between the two sides of a board: all but the holes, their pads and the outline."""
        template = self._template
        if template.artwork is None:
            return self.valid
        scale = 1 / self.pixel_size
        shape = (math.ceil(template.size[1] * scale), math.ceil(template.size[0] * scale))
        holes = ImagePyramid(template.draw_holes(scale, shape, _PAD_TO_HOLE_RATIO, margin_px=2), scale)
        mask = self.valid & (holes.warp(self.to_reference, self.size) == 0)
        if template.artwork.board is not None:
            mask &= cv2.erode(self.valid.astype(np.uint8), create_square_kernel(_OUTLINE_KERNEL_PX)) > 0
        is_enough = _compute_energy(self.field * mask) >= _MIN_SIDE_SPECIFIC_FRACTION * _compute_energy(self.field)
        return np.asarray(mask if is_enough else self.valid)

    @cached_property
    def detail(self) -> Array:
        """The high-pass of `field`."""
        return np.asarray(self.field - _blur_field(self.field))

    @cached_property
    def corner_weights(self) -> Array:
        """Near 1 where edges of several directions meet, and 0 along straight edges and in flat areas."""
        density = cv2.GaussianBlur(np.abs(self.field), (0, 0), _DETAIL_SIGMA_PX)
        coherence = np.abs(self.field - self.detail) / (density + _MIN_EDGE_DENSITY / 2)
        return np.asarray((1 - coherence).clip(0) * (density > _MIN_EDGE_DENSITY))

    @cached_property
    def corner_points(self) -> Array:
        """A sample (count, 2) of the points on bends and pads, in the reference frame."""
        pixels = np.argwhere(self.corner_weights * np.abs(self.field) > _MIN_CORNER_STRENGTH)[:, ::-1]
        return transform_points(pixels[:: len(pixels) // _MAX_CORNER_POINT_COUNT + 1] + 0.5, self.to_reference)

    @cached_property
    def periods(self) -> Array:
        """The shifts (count, 2), in reference px, by which the design nearly repeats, as a prototyping board does."""
        shape = tuple(cv2.getOptimalDFTSize(side * 3 // 2) for side in self.field.shape)
        power = np.abs(np.fft.fft2(self.detail * self.corner_weights, shape)) ** 2
        autocorrelation = np.fft.fftshift(np.fft.ifft2(power).real).astype(np.float32)
        is_peak = autocorrelation >= cv2.dilate(autocorrelation, create_square_kernel(3))
        is_peak &= autocorrelation > _MIN_PERIODIC_CORRELATION * autocorrelation.max()
        shifts = (np.argwhere(is_peak) - np.array(shape) // 2)[:, ::-1]
        nearest = np.argsort(np.linalg.norm(shifts, axis=1), kind="stable")[1 : _MAX_PERIOD_COUNT + 1]
        return np.asarray(shifts[nearest] * self.pixel_size)

    @cached_property
    def blocks(self) -> Blocks:
        block_px = _WINDOW_PX - 2 * self.radius_px
        stride = max(block_px * _BLOCK_STRIDE_FRACTION, math.sqrt(math.prod(self.size) / _MAX_BLOCK_COUNT))
        spans = np.array(self.size) - _WINDOW_PX
        origins = create_point_grid(*(np.linspace(0, span, round(span / stride) + 1) for span in spans)).astype(int)
        inner = slice(self.radius_px, self.radius_px + block_px)
        blocks = _extract_windows(self.field, origins)[:, inner, inner]
        energy = np.abs(blocks) ** 2
        is_textured = energy.mean(axis=(1, 2)) >= _MIN_BLOCK_ENERGY
        origins = origins[is_textured]
        energy = energy[is_textured]
        totals = energy.sum(axis=(1, 2))
        coordinates = np.arange(block_px) + self.radius_px + 0.5
        centroids = np.column_stack([energy.sum(axis=axis) @ coordinates / totals for axis in (1, 2)])
        spectra = np.fft.fft2(blocks[is_textured] / np.sqrt(totals)[:, None, None], (_WINDOW_PX, _WINDOW_PX))
        conjugates = spectra.conj().astype(np.complex64)
        return Blocks(origins, transform_points(origins + centroids, self.to_reference), conjugates)


class Comparison:
    """An image, warped onto one level of the template by a registration."""

    def __init__(self, image: ImagePyramid, template: Template, registration: Registration, level: Level):
        self._registration = registration
        self._levels = [
            template.get_cached((level, index), lambda index=index: TemplateLevel(template, level, index))  # type: ignore[misc]
            for index in range(len(template.appearances))
        ]
        first = self._levels[0]
        to_image = registration.to_image @ first.to_reference
        pixels = image.warp(to_image, first.size)
        if registration.displacement is not None:
            pixels = _apply_displacement(pixels, registration, first)
        self._in_view = compute_view_mask(to_image, first.size, (image.width, image.height))
        self._field = _as_complex(compute_orientation_field(pixels)) * self._in_view
        correlations = [self._correlate_with(candidate) for candidate in self._levels]
        self.level: TemplateLevel = self._levels[int(np.argmax(correlations))]
        self.correlation = max(correlations)

    def compute_strict_correlations(self) -> tuple[float, float]:
        """Return correlations that chance rarely raises above 0.2: of all edges, and of the side-specific ones.

        A few long lines of a sparse design can be laid on those of any other. Their ends, bends and pads cannot, and
        neither can their exact widths. So each value is the lower of the correlations of corners and of fine detail.
        """
        level = self.level
        detail = self._field - _blur_field(self._field)
        correlations = []
        for mask in (level.valid & self._in_view, level.side_specific & self._in_view):
            weights = level.corner_weights[mask]
            corners = _correlate(level.field[mask] * weights, self._field[mask] * weights, _CHANCE_CORNER_ENERGY)
            correlations.append(min(corners, _correlate(level.detail[mask], detail[mask])))
        return correlations[0], min(correlations)

    def _correlate_with(self, level: TemplateLevel) -> float:
        mask = level.valid & self._in_view
        expected = level.field[mask]
        observed = self._field[mask]
        if not len(expected):
            return 0.0
        # Without the means, any two boards whose traces mostly run one way would correlate.
        return _correlate(expected - expected.mean(), observed - observed.mean())

    def refine(self, with_displacement: bool, anchors: Anchors | None = None) -> Registration:
        """Return the registration, corrected by the offset at which each block matches best."""
        level = self.level
        refined = self._registration
        if len(level.blocks.origins) >= _MIN_MATCH_COUNT:
            # The scale shrinks from the search radius to the accuracy of a match, in steps of about 1.6.
            scales = np.geomspace(0.7 * level.radius_px, _OUTLIER_SCALE_PX, level.radius_px - 1) * level.pixel_size
            refined, _ = fit_registration(
                refined, self._constraints, scales.tolist(), with_displacement, anchors=anchors
            )
        return replace(refined, correlation=self.correlation)

    def create_anchors(self, refined: Registration, sigma: float) -> Anchors | None:
        """Return the block matches that agree with `refined`, as anchors whose error is `sigma` reference px."""
        if len(self.level.blocks.origins) < _MIN_MATCH_COUNT:
            return None
        points, normals, offsets, weights = self._constraints
        targets = self._registration.map_to_image(points + normals * offsets[:, None])
        residuals = ((refined.map_to_reference(targets) - points) * normals).sum(axis=1) / self.level.pixel_size
        strengths = np.minimum(weights * (_MATCH_SIGMA_PX * self.level.pixel_size) ** 2, 1)
        strengths /= (1 + (residuals / (2 * _OUTLIER_SCALE_PX)) ** 2) ** 2
        return Anchors(points, normals, targets, strengths / sigma**2)

    @cached_property
    def _constraints(self) -> Constraints:
        level = self.level
        span = 2 * level.radius_px + 1
        windows = _extract_windows(self._field * level.searchable, level.blocks.origins)
        products = _transform_windows(windows, _DFT_MATRIX) * level.blocks.spectra
        scores = _transform_windows(products, _DFT_MATRIX[:span].conj() / _WINDOW_PX).real
        block_norms = np.linalg.norm(windows, axis=(1, 2)) * (1 - 2 * level.radius_px / _WINDOW_PX)
        scores /= np.maximum(block_norms, _MIN_BLOCK_NORM)[:, None, None]
        return _convert_peaks_to_constraints(scores, level.blocks.centroids, level.pixel_size)


def _convert_peaks_to_constraints(scores: Array, points: Array, pixel_size: float) -> Constraints:
    """Turn each peak of `scores` (count, span, span) into two constraints, along the axes of its curvature.

    A block of parallel traces has a ridge, not a peak, and so constrains only the direction across them.
    """
    count, span = scores.shape[:2]
    distances = np.linspace(-1, 1, span)[1:-1] ** 2
    # Of equal peaks, as on a row of pads, the nearest wins.
    preferred = scores[:, 1:-1, 1:-1] * (1 - _DISTANCE_PENALTY * (distances[:, None] + distances))
    rows, columns = np.divmod(preferred.reshape(count, -1).argmax(axis=1), span - 2)
    patches = sliding_window_view(scores, (3, 3), axis=(1, 2))[np.arange(count), rows, columns]
    peaks = patches[:, 1, 1]
    slopes = np.column_stack([patches[:, 1, 2] - patches[:, 1, 0], patches[:, 2, 1] - patches[:, 0, 1]]) / 2
    xx = 2 * peaks - patches[:, 1, 0] - patches[:, 1, 2]
    yy = 2 * peaks - patches[:, 0, 1] - patches[:, 2, 1]
    xy = (patches[:, 0, 2] + patches[:, 2, 0] - patches[:, 0, 0] - patches[:, 2, 2]) / 4
    curvatures, axes = np.linalg.eigh(np.stack([xx, xy, xy, yy], axis=1).reshape(count, 2, 2))
    normals = axes.transpose(0, 2, 1)
    curvatures = np.maximum(curvatures, 1e-6)
    shifts = np.column_stack([columns, rows]) + 1 - span // 2
    offsets = (normals @ shifts[:, :, None])[..., 0] + ((normals @ slopes[:, :, None])[..., 0] / curvatures).clip(-1, 1)
    weights = curvatures / _SHARP_PEAK_CURVATURE * peaks.clip(0)[:, None] ** 2 / (_MATCH_SIGMA_PX * pixel_size) ** 2
    return Constraints(points.repeat(2, axis=0), normals.reshape(-1, 2), offsets.ravel() * pixel_size, weights.ravel())


def compute_view_mask(
    to_source: Array, size: tuple[int, int], source_size: Sequence[float], border_px: float = _BORDER_PX
) -> Array:
    """Return which px of an image of `size` the homography `to_source` maps into a frame of `source_size`."""
    width, height = size
    x = np.arange(width, dtype=np.float32) + 0.5
    y = np.arange(height, dtype=np.float32)[:, None] + 0.5
    mask = np.ones((height, width), bool)
    horizontal, vertical, depth = to_source * np.sign(to_source[2] @ (width / 2, height / 2, 1))
    for line in (horizontal, vertical, source_size[0] * depth - horizontal, source_size[1] * depth - vertical):
        a, b, c = (line / math.hypot(line[0], line[1])).tolist()
        if min(a * width, 0) + min(b * height, 0) + c < border_px:
            mask &= a * x >= border_px - c - b * y
    return mask


def _apply_displacement(pixels: Array, registration: Registration, level: TemplateLevel) -> Array:
    node_count = 32
    x, y = ((np.arange(node_count) + 0.5) * side / node_count for side in level.size)
    displacement = registration.interpolate_displacement(transform_points(create_point_grid(x, y), level.to_reference))
    nodes = (displacement / level.pixel_size).astype(np.float32).reshape(node_count, node_count, 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(pixels, cv2.resize(nodes, level.size), None, flags, borderMode=cv2.BORDER_REPLICATE)


def _transform_windows(windows: Array, matrix: Array) -> Array:
    """Apply `matrix` along both axes of each window. At this size it is faster than an FFT."""
    rows = windows.reshape(-1, _WINDOW_PX) @ matrix.T
    return np.asarray(matrix @ rows.reshape(len(windows), _WINDOW_PX, -1))


def _extract_windows(field: Array, origins: Array) -> Array:
    return np.asarray(sliding_window_view(field, (_WINDOW_PX, _WINDOW_PX))[origins[:, 1], origins[:, 0]])


def _as_complex(field: Array) -> Array:
    return field.view(np.complex64)[..., 0]


def _blur_field(field: Array) -> Array:
    return _as_complex(cv2.GaussianBlur(field[..., None].view(np.float32), (0, 0), _DETAIL_SIGMA_PX))


def _correlate(expected: Array, observed: Array, chance_energy: float = 0) -> float:
    """The result falls toward 0 if `expected` has no more than `chance_energy`."""
    norm = math.sqrt((_compute_energy(expected) + chance_energy) * _compute_energy(observed))
    return float(np.vdot(expected, observed).real / max(norm, 1))


def _compute_energy(field: Array) -> float:
    return float(np.vdot(field, field).real)

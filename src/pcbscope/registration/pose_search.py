"""Global search: finds approximate placements of one image in another, over rotation, scale, mirroring and tilt.

Both images are reduced to a coarse grid of cells, each with the mean orientation and the density of its edges. Cells
tolerate a misplacement of about 2% of the board's size, so a few hundred poses cover every placement.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.cache import BoundedCache
from pcbscope.core.transforms import create_scaling, create_translation, transform_points
from pcbscope.core.types import Array
from pcbscope.imaging.orientation import compute_length, compute_orientation_field
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.registration.block_matching import compute_view_mask
from pcbscope.registration.transform import get_box_corners

_PATTERN_SIDE_CELLS = 36  # the side of a square with the pattern's area
_CELL_PX = 3
_MAX_PATTERN_LENGTH_CELLS = 96
_FFT_SIDES = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_MAX_SCENE_SIDE_CELLS = 900
_HISTOGRAM_SIDE_PX = 384
_HISTOGRAM_BIN_COUNT = 90  # over 180 degrees
_MAX_CACHED_PATTERNS = 512
_MAX_CACHED_SCENES = 48
_MIXTURE_WINDOW_PX = (21, 21)
_MIN_MIXTURE = 0.03
_ANGLE_PEAK_COUNT = 4
_TILT_RADIANS = math.radians(28)
_CAMERA_DISTANCE = 2.1  # in lengths of the board
_HISTOGRAM_BANDWIDTH = 14  # harmonics; it blurs the histogram by about 2 degrees
_BACKGROUND_WINDOW_CELLS = (9, 9)
_DENSITY_WEIGHT = 1.5
_ENERGY_FLOOR = 0.005  # mean squared cell value; it keeps flat areas from matching


class Pose(NamedTuple):
    """How the pattern is drawn: mirrored left to right, rotated, then tilted away from the camera."""

    angle_degrees: int
    is_mirrored: bool = False
    tilt_direction_degrees: int | None = None


class Candidate(NamedTuple):
    score: float
    to_scene: Array  # homography from the pattern's frame


class _Cells(NamedTuple):
    planes: list[Array]  # three float32 planes
    to_cells: Array  # homography from the source's frame


class SearchImage:
    """The part `bounds` (x1, y1, x2, y2) of an image, which can be the pattern or the scene of a search."""

    def __init__(self, pyramid: ImagePyramid, bounds: Array):
        self._pyramid = pyramid
        self.bounds = bounds
        self.extent = bounds[2:] - bounds[:2]
        self.center = (bounds[:2] + bounds[2:]) / 2
        self.cell_size = max(
            math.sqrt(self.extent.prod()) / _PATTERN_SIDE_CELLS, float(self.extent.max()) / _MAX_PATTERN_LENGTH_CELLS
        )
        self._patterns = BoundedCache(_MAX_CACHED_PATTERNS)
        self._scenes = BoundedCache(_MAX_CACHED_SCENES)

    @cached_property
    def orientation_histogram(self) -> Array:
        """The edge length in each direction, from 0 to 180 degrees."""
        scale = _HISTOGRAM_SIDE_PX / math.sqrt(self.extent.prod())
        field, _ = self._render_field(create_scaling(scale), 1)
        real, imaginary = cv2.split(field)
        magnitudes = compute_length(real, imaginary)
        angles = np.arctan2(imaginary, real) + np.float32(2 * np.pi)
        bins = (angles * (_HISTOGRAM_BIN_COUNT / (2 * np.pi)) + 0.5).astype(int) % _HISTOGRAM_BIN_COUNT
        # A circuit has edges of several directions close together. The long lines of a background count less.
        mean_field = cv2.blur(field, _MIXTURE_WINDOW_PX)
        mixture = cv2.blur(magnitudes, _MIXTURE_WINDOW_PX) - compute_length(mean_field[..., 0], mean_field[..., 1])
        weights = np.square(np.square(magnitudes) * (mixture + _MIN_MIXTURE))
        return np.sqrt(np.bincount(bins.ravel(), weights.ravel(), _HISTOGRAM_BIN_COUNT))

    def get_pattern(self, pose: Pose) -> _Cells:
        """Return the cells in `pose`, normalized to unit energy."""
        return self._patterns.get_or_create(pose, lambda: self._render_pattern(pose))

    def get_scene(self, cell_size: float) -> _Cells:
        """Return the upright cells, each `cell_size` px wide."""
        return self._scenes.get_or_create(cell_size, lambda: self.render_cells(create_scaling(1 / cell_size)))

    def _render_pattern(self, pose: Pose) -> _Cells:
        matrix = _create_rotation(pose.angle_degrees) @ np.diag([-1 if pose.is_mirrored else 1, 1, 1])
        if pose.tilt_direction_degrees is not None:
            stretch = math.sqrt(math.cos(_TILT_RADIANS))  # the area stays the same
            distance_cells = _CAMERA_DISTANCE * self.extent.max() / self.cell_size
            tilt = np.array([(stretch, 0, 0), (0, 1 / stretch, 0), (math.sin(_TILT_RADIANS) / distance_cells, 0, 1)])
            direction = _create_rotation(pose.tilt_direction_degrees)
            matrix = direction @ tilt @ direction.T @ matrix
        cells = self.render_cells(matrix @ create_scaling(1 / self.cell_size) @ create_translation(-self.center))
        norm = math.sqrt(sum(float(np.vdot(plane, plane)) for plane in cells.planes)) + 1e-3
        return _Cells([plane / np.float32(norm) for plane in cells.planes], cells.to_cells)

    def render_cells(self, to_cells: Array) -> _Cells:
        """Compute the cells in the frame to which the homography `to_cells` maps, shifted to start at the origin."""
        field, to_field = self._render_field(create_scaling(_CELL_PX) @ to_cells, _CELL_PX)
        size = (field.shape[1] // _CELL_PX, field.shape[0] // _CELL_PX)
        real, imaginary = cv2.split(field)
        planes = [
            cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
            for plane in (real, imaginary, _DENSITY_WEIGHT * compute_length(real, imaginary))
        ]
        to_cells = create_scaling(1 / _CELL_PX) @ to_field
        to_bounds = create_translation(-self.bounds[:2]) @ np.linalg.inv(to_cells)
        inside = compute_view_mask(to_bounds, size, self.extent.tolist(), border_px=0).astype(np.float32)
        coverage = cv2.blur(inside, _BACKGROUND_WINDOW_CELLS) + 1e-3
        # A band-pass filter: uniform texture matches nothing, and a pose between two steps still matches.
        planes = [plane * inside for plane in planes]
        planes = [(plane - cv2.blur(plane, _BACKGROUND_WINDOW_CELLS) / coverage) * inside for plane in planes]
        return _Cells([cv2.GaussianBlur(plane, (3, 3), 0.6) for plane in planes], to_cells)

    def _render_field(self, matrix: Array, size_multiple: int) -> tuple[Array, Array]:
        corners = transform_points(get_box_corners(self.bounds), matrix)
        to_field = create_translation(-corners.min(axis=0)) @ matrix
        width, height = (np.ceil(np.ptp(corners, axis=0) / size_multiple).astype(int) * size_multiple).tolist()
        return compute_orientation_field(self._pyramid.warp(np.linalg.inv(to_field), (width, height))), to_field


def rank_angles(pattern: SearchImage, scene: SearchImage, is_mirrored: bool) -> list[Pose]:
    """Return the poses that best align the edge directions: two opposite ones for each of the best few matches."""
    histogram = pattern.orientation_histogram
    spectrum = np.fft.rfft(np.roll(histogram[::-1], 1) if is_mirrored else histogram)
    smoothing = np.exp(-0.5 * (np.arange(len(spectrum)) / _HISTOGRAM_BANDWIDTH) ** 2)
    scores = np.fft.irfft(np.fft.rfft(scene.orientation_histogram) * spectrum.conj() * smoothing)
    peaks = np.flatnonzero((scores >= np.roll(scores, 1)) & (scores > np.roll(scores, -1)))
    angles = peaks[np.argsort(-scores[peaks])][:_ANGLE_PEAK_COUNT] * 180 // _HISTOGRAM_BIN_COUNT
    return [Pose(angle + half_turn, is_mirrored) for angle in angles.tolist() for half_turn in (0, 180)]


def search_poses(
    pattern: SearchImage, scene: SearchImage, poses: Sequence[Pose], scales: Iterable[float]
) -> list[Candidate]:
    """Correlate `pattern` with `scene` in each of `poses`, at each of `scales` (scene px per pattern px).

    Returns a candidate for each pose and scale, best first.
    """
    cell_sizes = [scale * pattern.cell_size for scale in scales]
    levels = [scene.get_scene(size) for size in cell_sizes if scene.extent.max() / size <= _MAX_SCENE_SIDE_CELLS]
    return _correlate_cells(pattern, levels, poses, 1)


def search_rectified(
    pattern: SearchImage, scene: SearchImage, poses: Sequence[Pose], to_pattern: Array, peak_count: int
) -> list[Candidate]:
    """Correlate `pattern` with `scene` as the homography `to_pattern` rectifies it.

    Returns up to `peak_count` candidates for each of `poses`, best first.
    """
    to_cells = create_scaling(1 / pattern.cell_size) @ to_pattern
    if np.ptp(transform_points(get_box_corners(scene.bounds), to_cells), axis=0).max() > 2 * _MAX_SCENE_SIDE_CELLS:
        return []
    return _correlate_cells(pattern, [scene.render_cells(to_cells)], poses, peak_count)


def _correlate_cells(
    pattern: SearchImage, levels: list[_Cells], poses: Sequence[Pose], peak_count: int
) -> list[Candidate]:
    side_cells = math.sqrt(pattern.extent.prod()) / pattern.cell_size
    groups: dict[tuple[int, int], list[_SceneSpectrum]] = {}
    for level in levels:
        spectrum = _SceneSpectrum(level, pattern, side_cells)
        groups.setdefault(spectrum.shape, []).append(spectrum)
    candidates = []
    for pose in poses:
        cells = pattern.get_pattern(pose)
        center = transform_points(pattern.center[None], cells.to_cells)[0].astype(int)
        for shape, scenes in groups.items():
            spectra = [_compute_spectrum(plane, shape, center) for plane in cells.planes]
            for spectrum in scenes:
                for score, position in _find_peaks(spectrum.compute_scores(spectra), peak_count, round(side_cells / 3)):
                    shift = create_translation(position - center)
                    candidates.append(Candidate(score, spectrum.from_cells @ shift @ cells.to_cells))
    return sorted(candidates, key=lambda candidate: -candidate.score)


class _SceneSpectrum:
    def __init__(self, cells: _Cells, pattern: SearchImage, side_cells: float):
        self.from_cells = np.linalg.inv(cells.to_cells)
        length_cells = math.hypot(*pattern.extent) / pattern.cell_size
        # The pattern may overhang the scene by a third of its length before the circular correlation wraps around.
        height, width = (
            next(side for side in _FFT_SIDES if side >= max(count + length_cells / 3, 1.15 * length_cells))
            for count in cells.planes[0].shape
        )
        self.shape = (height, width)
        self._spectra = [_compute_spectrum(plane, self.shape, np.zeros(2, int)) for plane in cells.planes]
        energy = np.sum([plane * plane for plane in cells.planes], axis=0)
        window = round(side_cells) | 1
        local_energy = cv2.blur(energy, (window, window))
        self._weights = 1 / (window * np.sqrt(local_energy.clip(0) + _ENERGY_FLOOR))

    def compute_scores(self, pattern_spectra: list[Array]) -> Array:
        """Return the normalized correlation with the pattern centered on each cell."""
        first, second, third = (
            cv2.mulSpectrums(scene, pattern, 0, conjB=True)
            for scene, pattern in zip(self._spectra, pattern_spectra, strict=True)
        )
        height, width = self._weights.shape
        scores = cv2.idft(first + second + third, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT, nonzeroRows=height)
        return np.asarray(scores[:height, :width] * self._weights)


def _compute_spectrum(plane: Array, shape: tuple[int, int], origin: Array) -> Array:
    padded = np.zeros(shape, np.float32)
    padded[: plane.shape[0], : plane.shape[1]] = plane[: shape[0], : shape[1]]
    return cv2.dft(np.roll(padded, -origin[::-1], axis=(0, 1)) if origin.any() else padded)


def _find_peaks(scores: Array, peak_count: int, min_distance: int) -> Iterable[tuple[float, Array]]:
    for _ in range(peak_count):
        _, score, _, position = cv2.minMaxLoc(scores)
        if score <= 0:
            return
        yield score, np.array(position)
        cv2.circle(scores, position, min_distance, 0, cv2.FILLED)


def _create_rotation(degrees: float) -> Array:
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return np.array([(cosine, -sine, 0), (sine, cosine, 0), (0, 0, 1)])

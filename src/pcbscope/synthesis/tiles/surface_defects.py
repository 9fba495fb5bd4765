"""Scratches, foreign material and burrs, which are labelled, and dust, which is not.

All are painted in place onto a float32 (3, side, side) RGB image.
"""

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.synthesis.sampling import (
    compute_direction,
    sample_flag,
    sample_log_uniform,
    sample_streaks,
    sample_texture,
)
from pcbscope.synthesis.tiles.appearance import Appearance, Process, create_color
from pcbscope.synthesis.tiles.copper_defects import create_mask, sample_blob
from pcbscope.synthesis.tiles.labels import TileLabels
from pcbscope.synthesis.tiles.layers import HALF_COVERAGE, Circle, TileLayers, draw_circles

_WINDOW_PX = 112
_MAX_ATTEMPTS = 4
_MIN_SCRATCH_LENGTH_PX = 14
_MIN_BURR_HOLE_RADIUS_PX = 6
# The least change in gray levels, and the least area of that change in px, for which a mark is labelled.
_MIN_CONTRAST = {True: 15, False: 40}  # by whether the surface is otherwise spotless
_MIN_AREA_PX = {True: 9, False: 70}


def _draw_curve(side: int, center: Array, length: float, width: int, bend: float, rng: np.random.Generator) -> Array:
    """Return the coverage of a random curve, whose direction changes by `bend` radians (one sigma) per segment."""
    initial_angle = rng.integers(2) * np.pi / 2 if sample_flag(0.3, rng) else rng.uniform(0, np.pi)
    angles = initial_angle + np.cumsum(rng.normal(rng.normal(0, bend / 2), bend, 10))
    points = np.cumsum(compute_direction(angles).T, axis=0) * length / 9
    points += center - points.mean(axis=0)
    mask = np.zeros((side, side), np.uint8)
    cv2.polylines(mask, [(points * 16).astype(np.int32)], False, 255, width, cv2.LINE_AA, 4)
    return mask * np.float32(1 / 255)


def _sample_scratch(patch: Array, copper: Array, appearance: Appearance, rng: np.random.Generator) -> Array:
    """Return the change that a scratch makes to `patch`."""
    center = np.full(2, _WINDOW_PX / 2)
    is_masked = appearance.process is Process.MASKED
    length = rng.uniform(55 if is_masked else 22, 92)  # a short line on a solder mask may be legend
    if not is_masked and sample_flag(0.3, rng):  # a scuff: a band of parallel scratches
        angle = rng.integers(2) * np.pi / 2 + rng.normal(0, 0.2)
        corners = cv2.boxPoints((tuple(center), (length, sample_log_uniform(6, 40, rng)), np.degrees(angle)))
        band = cv2.fillConvexPoly(np.zeros_like(copper), corners.astype(np.int32), 1)
        streaks = sample_streaks(copper.shape, rng.uniform(1.2, 3), angle, rng)
        coverage = cv2.blur(band, (2, 2)) * (streaks + rng.uniform(-0.2, 1.2)).clip(0, 1)
    else:
        coverage = _draw_curve(_WINDOW_PX, center, length, int(rng.integers(1, 4)) + is_masked, 0.04, rng)
        coverage *= (rng.uniform(0.7, 1.4) + 0.5 * sample_texture(copper.shape, rng.uniform(4, 14), rng)).clip(0, 1)
    if is_masked:
        exposed = create_color((215, 165, 125) if sample_flag(0.5, rng) else rng.uniform(170, 230))
        return np.asarray((exposed - patch) * coverage * rng.uniform(0.5, 1))
    amplitude = sample_log_uniform(22, 95, rng) * (1 if sample_flag(0.8, rng) else -1)
    return np.asarray(create_color((1, rng.uniform(0.85, 1.1), rng.uniform(0.7, 1.1))) * amplitude * coverage * copper)


def _sample_foreign_material(patch: Array, is_spotless: bool, rng: np.random.Generator) -> Array:
    """Return the change that a particle, a fiber or a stain makes to `patch`."""
    shape = patch.shape[1:]
    center = np.full(2, _WINDOW_PX / 2)
    radius = sample_log_uniform(2.2 if is_spotless else 5.5, 22, rng)
    if sample_flag(0.18, rng):
        width = int(rng.integers(1, 4)) + 2 * (not is_spotless)
        coverage = _draw_curve(_WINDOW_PX, center, 4 * radius + 6, width, 0.3, rng)
    else:
        coverage = sample_blob(_WINDOW_PX, center, radius, rng) * np.float32(1 / 255)
    is_stain = is_spotless and sample_flag(0.3, rng)
    coverage = cv2.GaussianBlur(coverage, (0, 0), 0.6 + radius * rng.uniform(0, 0.25 if is_stain else 0.06))
    mottling = sample_texture(shape, max(radius * rng.uniform(0.3, 0.8), 2), rng)
    coverage *= (rng.uniform(0.6, 1.1) + rng.uniform(0.1, 0.35) * mottling).clip(0, 1)
    if is_stain:
        return np.asarray(-patch * coverage * rng.uniform(0.2, 0.5) * create_color(rng.uniform((0.4, 0.9, 0.9), 1.2)))
    level = sample_log_uniform(25, 140 if is_spotless else 230, rng)
    color = create_color(level * rng.uniform(0.85, 1.15, 3)) * (1 + 0.18 * sample_texture(shape, 3, rng))
    return np.asarray((color - patch) * coverage)


def add_surface_defect(
    image: Array,
    class_name: str,
    tile: TileLayers,
    appearance: Appearance,
    labels: TileLabels,
    rng: np.random.Generator,
) -> None:
    """Paint a `scratch` or `foreign_material` that stands out from the board's texture, if there is space."""
    is_spotless = appearance.process is Process.INLINE
    for _ in range(_MAX_ATTEMPTS):
        left, top = rng.integers(labels.side - _WINDOW_PX + 1, size=2).tolist()
        window = np.s_[top : top + _WINDOW_PX, left : left + _WINDOW_PX]
        patch = image[:, *window]
        if tile.board[window][_WINDOW_PX // 2, _WINDOW_PX // 2] < HALF_COVERAGE:
            if not is_spotless:  # debris on the background is no defect
                patch += _sample_foreign_material(patch, True, rng) * (1 - tile.board[window])
            continue
        if class_name == "scratch":
            copper = tile.copper[window] * (1 - draw_circles(tile.holes, labels.side)[window])
            change = _sample_scratch(patch, copper, appearance, rng)
        else:
            change = _sample_foreign_material(patch, is_spotless, rng)
        change *= tile.board[window]
        visible = create_mask(np.abs(change).max(axis=0) * (HALF_COVERAGE / _MIN_CONTRAST[is_spotless]))
        if cv2.countNonZero(visible) < _MIN_AREA_PX[is_spotless]:
            continue
        if class_name == "scratch" and max(cv2.boundingRect(visible)[2:]) < _MIN_SCRATCH_LENGTH_PX:
            continue
        if labels.add_shape(class_name, visible, left, top):
            patch += change
            return


def add_drill_burr(
    image: Array, tile: TileLayers, appearance: Appearance, labels: TileLabels, rng: np.random.Generator
) -> None:
    """Paint a chip of copper on the wall of a random hole, as a `spur`, if a hole is large enough."""
    if not (holes := [hole for hole in tile.holes if hole.radius >= _MIN_BURR_HOLE_RADIUS_PX]):
        return
    hole = holes[rng.integers(len(holes))]
    radius = sample_log_uniform(2.2, min(0.5 * hole.radius, 9), rng)
    distance = hole.radius - radius * rng.uniform(0.3, 1.3)
    center = np.array(hole[:2]) + distance * compute_direction(rng.uniform(0, 2 * np.pi))
    coverage = cv2.blur(sample_blob(labels.side, center, radius, rng) * np.float32(1 / 255), (2, 2))
    coverage *= draw_circles([hole], labels.side)
    shape = create_mask(coverage)
    if cv2.countNonZero(shape) >= _MIN_AREA_PX[True] and labels.add_shape("spur", shape):
        color = appearance.copper * (rng.uniform(0.55, 1.1) + 0.15 * sample_texture(image.shape, 3, rng))
        image += (color - image) * coverage


def add_dust(image: Array, process: Process, rng: np.random.Generator) -> None:
    """Paint specks, lint and smudges, which are no defects."""
    if sample_flag(0.2, rng):
        return
    side = image.shape[1]
    if process is Process.INLINE:
        glints = [
            Circle(rng.uniform(0, side), rng.uniform(0, side), rng.uniform(0.6, 1.8)) for _ in range(rng.integers(12))
        ]
        image *= 1 + cv2.blur(draw_circles(glints, side), (2, 2)) * rng.uniform(-0.08, 0.2)
        return
    blemishes = [Circle(rng.uniform(0, side), rng.uniform(0, side), rng.uniform(1.5, 5)) for _ in range(rng.poisson(4))]
    shading = cv2.GaussianBlur(draw_circles(blemishes, side), (0, 0), 1.5) * sample_texture(image.shape, 8, rng)
    image += shading.clip(-1, 1) * (rng.uniform(0, 20) if process is Process.MASKED else rng.uniform(0, 12))
    max_radius = 2.4 if process is Process.MASKED else 1.3
    specks = [
        Circle(rng.uniform(0, side), rng.uniform(0, side), sample_log_uniform(0.5, max_radius, rng))
        for _ in range(int(sample_log_uniform(2, 50, rng)))
    ]
    coverage = draw_circles(specks, side)
    for _ in range(rng.poisson(1.2)):
        lint = _draw_curve(side, rng.uniform(0, side, 2), rng.uniform(5, 45), 1, rng.uniform(0.02, 0.6), rng)
        coverage += lint * rng.uniform(0.2, 0.6)
    coverage = coverage.clip(0, 1) * (0.5 + 0.25 * sample_texture(image.shape, 12, rng)).clip(0.1, 0.9)
    if process is Process.BACKLIT:
        image *= 1 - 0.5 * coverage
    else:
        image += (create_color(rng.uniform(130, 240) * rng.uniform(0.9, 1.05, 3)) - image) * coverage
    if sample_flag(0.3, rng):
        smudges = (sample_texture(image.shape, rng.uniform(18, 70), rng) - 1).clip(0)
        image *= 1 + smudges * create_color(rng.uniform(-0.16, 0.14) + rng.uniform(-0.04, 0.04, 3))

"""Decides whether a capture is good enough for a verdict, and finds the areas where it is not."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Array, ImageArray, Mask, UninspectedRegion
from pcbscope.imaging.channels import EXTREMA_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.morphology import create_square_kernel, find_regions

BLOCK_SIZE_PX = 32  # every measure is taken for each block
MIN_SIDE_PX = 64
GLARE_CAUSE = "glare"
DARKNESS_CAUSE = "too dark"
DEFOCUS_CAUSE = "out of focus"


@dataclass(frozen=True)
class QualityConfig:
    """Lengths are px of the working frame. Sharpness is the part of an edge's step that lies within 3 px."""

    dark_level: int = 14
    glare_level: int = 250
    min_edge_step_levels: int = 12
    clear_edge_step_levels: int = 22
    min_edge_block_fraction: float = 0.05
    min_clear_block_count: int = 8
    min_sharpness: float = 0.47  # a blur with a sigma of about 2 px, at which small defects fade
    min_local_sharpness: float = 0.4
    min_relative_sharpness: float = 0.7  # of the whole photo's, where there is an expected image
    defocused_relative_sharpness: float = 0.5  # below it, an area is defocused whatever its own sharpness
    min_directional_sharpness: float = 0.38
    min_relative_directional_sharpness: float = 0.8  # of the expected photo's
    min_directional_block_count: int = 20
    min_defocused_fraction: float = 0.7  # of the blocks with edges nearby
    min_region_block_count: int = 4  # a backlit mounting hole is smaller


class PhotoQuality(NamedTuple):
    sharpness: float
    uninspected_regions: list[UninspectedRegion]  # in the frame of the photo


def check_scan_quality(copper: Mask) -> None:
    """Raise `NotInspectableError` if the binarized `copper` (height, width) is too small or has one color."""
    _check_size(copper)
    copper_area = cv2.countNonZero(copper)
    if copper_area in (0, copper.size):
        raise NotInspectableError("the image is blank" + (", or too dark" if copper_area else ""))


def assess_photo_quality(
    photo: ImageArray, config: QualityConfig, board: Mask | None = None, expected: ImageArray | None = None
) -> PhotoQuality:
    """Measure the sharpness of `photo`, and find its dark, glared and defocused areas.

    `board` marks the area that matters; by default, the convex hull of the edges. An area is no fault if it looks
    the same in `expected`, the image of a good board. Raises `NotInspectableError` if no part is usable.
    """
    _check_size(photo)
    brightest, darkest = cv2.split(convert_channels(photo, EXTREMA_CHANNEL_COUNT))
    steps = cv2.morphologyEx(brightest, cv2.MORPH_GRADIENT, create_square_kernel(3))
    brightness = _compute_block_maxima(brightest)
    contrast = _compute_block_maxima(cv2.morphologyEx(brightest, cv2.MORPH_GRADIENT, create_square_kernel(11)))
    on_board = np.ones(brightness.shape, bool) if board is None else _select_blocks(board)
    if not on_board.any():
        raise NotInspectableError("the image is too small to show a board")
    if np.percentile(brightness[on_board], 90) < 2 * config.dark_level:
        raise NotInspectableError("the image is too dark")

    is_dark = brightness < config.dark_level
    is_glared = _compute_block_maxima(cv2.bitwise_not(darkest)) <= 255 - config.glare_level
    has_edge = _find_edge_blocks(steps, contrast, on_board, is_dark, config)
    steepest = _compute_block_maxima(steps)
    sharpness = float(np.median(steepest[has_edge] / contrast[has_edge]))
    if sharpness < config.min_sharpness or _has_motion_blur(brightest, expected, has_edge, config):
        raise NotInspectableError("the image is out of focus, or blurred by motion")

    if board is None:
        hull = cv2.convexHull(cv2.findNonZero(has_edge.astype(np.uint8)))
        on_board = cv2.fillConvexPoly(np.zeros_like(brightness), hull, 1) > 0
    if expected is not None and (is_dark.any() or is_glared.any()):
        expected_brightest, expected_darkest = cv2.split(convert_channels(expected, EXTREMA_CHANNEL_COUNT))
        is_dark &= _compute_block_maxima(expected_brightest) >= 2 * config.dark_level
        is_glared &= _compute_block_maxima(cv2.bitwise_not(expected_darkest)) > 2 * (255 - config.glare_level)
    is_defocused = _find_defocused_blocks(steepest, contrast, has_edge, config)
    if expected is not None:
        ratios = _compute_slope_ratios(steepest, expected, has_edge, config)
        is_defocused &= ratios < config.min_relative_sharpness
        is_defocused |= (ratios < config.defocused_relative_sharpness) & ~is_dark & ~is_glared
    regions = [
        UninspectedRegion(cause, [corner * BLOCK_SIZE_PX for corner in box])
        for cause, blocks in ((DARKNESS_CAUSE, is_dark), (GLARE_CAUSE, is_glared), (DEFOCUS_CAUSE, is_defocused))
        for _, _, box in find_regions(blocks & on_board, cause, config.min_region_block_count)
    ]
    return PhotoQuality(sharpness, regions)


def _check_size(image: Array) -> None:
    if min(image.shape[:2]) < MIN_SIDE_PX:
        raise NotInspectableError("the image is too small to show a board")


def _select_blocks(mask: Mask) -> Array:
    rows, columns = (side // BLOCK_SIZE_PX for side in mask.shape)
    first = BLOCK_SIZE_PX // 2
    return np.asarray(mask[first::BLOCK_SIZE_PX, first::BLOCK_SIZE_PX][:rows, :columns] > 0)


def _find_edge_blocks(steps: Array, contrast: Array, on_board: Array, is_dark: Array, config: QualityConfig) -> Array:
    sample = steps[::8, ::8]
    noise = np.percentile(sample[sample > 0], 20) if sample.any() else 0
    has_edge: Array = (contrast >= max(config.min_edge_step_levels, 4 * noise)) & ~is_dark & on_board
    if has_edge[on_board].mean() < config.min_edge_block_fraction:
        raise NotInspectableError("the image is blank or too noisy: it shows no copper edges")
    # The texture of a plain pour passes for a faint edge, and is never sharp.
    has_clear_edge: Array = has_edge & (contrast >= max(config.clear_edge_step_levels, 6 * noise))
    return has_clear_edge if has_clear_edge.sum() >= config.min_clear_block_count else has_edge


def _find_defocused_blocks(steepest: Array, contrast: Array, has_edge: Array, config: QualityConfig) -> Array:
    # An edge just outside a block gives it contrast and no step, so each block is judged with its neighbors.
    neighbors = create_square_kernel(3)
    sharpness = cv2.dilate(steepest, neighbors) / np.maximum(cv2.dilate(contrast, neighbors), 1)
    soft_count, edge_count = (
        cv2.boxFilter(blocks.astype(np.float32), -1, (5, 5), normalize=False)
        for blocks in (has_edge & (sharpness < config.min_local_sharpness), has_edge)
    )
    return np.asarray(soft_count / np.maximum(edge_count, 12) > config.min_defocused_fraction)


def _compute_slope_ratios(steepest: Array, expected: ImageArray, has_edge: Array, config: QualityConfig) -> Array:
    """Each block's slope over the expected one, where 1 is typical. A pad's dome, for one, is soft in any photo."""
    channel = np.ascontiguousarray(convert_channels(expected, EXTREMA_CHANNEL_COUNT)[..., 0])
    expected_steepest = _compute_block_maxima(cv2.morphologyEx(channel, cv2.MORPH_GRADIENT, create_square_kernel(3)))
    slopes, expected_slopes = (cv2.blur(steps.astype(np.float32), (3, 3)) for steps in (steepest, expected_steepest))
    ratios = slopes / (expected_slopes + 1)
    return np.where(expected_slopes >= config.min_edge_step_levels, ratios / np.median(ratios[has_edge]), 1)


def _has_motion_blur(channel: Array, expected: ImageArray | None, has_edge: Array, config: QualityConfig) -> bool:
    """Parallel traces at a shallow angle look blurred along the rows too, but then so does `expected`."""
    sharpness = _measure_directional_sharpness(channel, has_edge, config)
    if expected is None or sharpness >= config.min_directional_sharpness:
        return sharpness < config.min_directional_sharpness
    expected_channel = convert_channels(expected, EXTREMA_CHANNEL_COUNT)[..., 0]
    return sharpness < config.min_relative_directional_sharpness * _measure_directional_sharpness(
        expected_channel, has_edge, config
    )


def _measure_directional_sharpness(channel: Array, has_edge: Array, config: QualityConfig) -> float:
    """Motion leaves the edges that run along it sharp, so rows and columns are judged separately."""
    along_rows = _measure_row_sharpness(channel, has_edge, config)
    along_columns = _measure_row_sharpness(channel.T, has_edge.T, config)
    return min(along_rows, along_columns)


def _measure_row_sharpness(channel: Array, has_edge: Array, config: QualityConfig) -> float:
    rows, columns = has_edge.shape
    size = BLOCK_SIZE_PX
    lines = np.ascontiguousarray(channel[size // 2 : rows * size : size, : columns * size])
    steps, contrast = (
        cv2.morphologyEx(lines, cv2.MORPH_GRADIENT, np.ones((1, span), np.uint8)).reshape(rows, columns, -1).max(axis=2)
        for span in (3, 15)
    )
    is_crossed = has_edge & (contrast >= max(config.min_edge_step_levels, np.percentile(contrast[has_edge], 60)))
    if is_crossed.sum() < config.min_directional_block_count:
        return 1
    return float(np.percentile(steps[is_crossed] / contrast[is_crossed], 70))


def _compute_block_maxima(channel: Array) -> Array:
    size = BLOCK_SIZE_PX
    rows, columns = (side // size for side in channel.shape)
    bands = channel[: rows * size, : columns * size].reshape(rows, size, -1).max(axis=1)
    return np.asarray(bands.reshape(rows, columns, size).max(axis=2))

"""The photo segmenter: the registered reference labels the pixels, and local color models classify them."""

from dataclasses import dataclass

import cv2
import numpy as np

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Array, CopperMask, ImageArray, Mask, Stage
from pcbscope.imaging.morphology import dilate_mask, threshold_mask
from pcbscope.segmentation.background import find_background
from pcbscope.segmentation.blur import estimate_edge_blur
from pcbscope.segmentation.color_model import ColorModel, fit_color_model
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.materials import MaterialMap, Zone
from pcbscope.segmentation.result import Segmentation
from pcbscope.segmentation.sampling import ColorSamples

MIN_SAMPLE_COUNT = 3
MIN_HOLE_CONTRAST_RATIO = 0.15  # to the contrast between copper and substrate
FOREIGN_MARGIN_PX = 2  # the blurred rim of a speck is a mixture that can pass for copper
MIN_CELL_SIZE_FOR_HALVING_PX = 8


@dataclass(frozen=True, eq=False)
class BoardColors:
    """The color models of one photo. A material that the photo does not show has None."""

    conductor: ColorModel  # copper, under the mask if there is one, against substrate
    pad: ColorModel | None = None  # exposed copper against substrate
    bare_pad: ColorModel | None = None  # exposed copper against the bare laminate in the mask's openings
    hole: ColorModel | None = None  # holes against the copper around them


def is_finished_board(photo: ImageArray, in_view: Mask, finished: MaterialMap, config: SegmentationConfig) -> bool:
    """Return whether the aligned RGB `photo` shows solder mask, given the map of the `finished` board."""
    grids = (finished.conductor_grid, finished.substrate_grid, finished.pad_grid)
    conductor, substrate, pad = (grid.sample_colors(photo, in_view) for grid in grids)
    if substrate.sample_count < MIN_SAMPLE_COUNT or conductor.sample_count < MIN_SAMPLE_COUNT:
        return False
    contrast = np.linalg.norm(conductor.median - substrate.median)
    min_difference = max(config.min_finish_difference_levels, config.min_finish_difference_contrasts * contrast)
    if pad.sample_count >= MIN_SAMPLE_COUNT:
        return bool(np.linalg.norm(pad.median - conductor.median) > min_difference)
    if finished.layers.mask_openings is not None:
        return False
    model = fit_color_model(conductor, substrate)
    is_foreign = _is_foreign_color(conductor.colors, model.background, model.difference, config)
    return bool(is_foreign[conductor.weights > 0].mean() > config.min_exposed_copper_fraction)


def fit_board_colors(photo: ImageArray, in_view: Mask, materials: MaterialMap) -> BoardColors:
    """Fit the color models of the aligned RGB `photo`, from its pixels in `in_view`."""
    grids = (materials.conductor_grid, materials.substrate_grid, materials.pad_grid, materials.hole_grid)
    conductor, substrate, pad, hole = (grid.sample_colors(photo, in_view) for grid in grids)
    has_pads = pad.sample_count >= MIN_SAMPLE_COUNT
    conductor_model = _fit_if_sampled(conductor, substrate) or _fit_if_sampled(pad, substrate)
    if conductor_model is None:
        raise NotInspectableError("the image shows too little of the reference's copper and substrate to compare them")
    hole_model = _fit_if_sampled(hole, pad if has_pads else conductor, min_count=1)
    if hole_model and not materials.is_finished:
        # On an undrilled board the holes have the copper's color, and the conductor model shows them as missing.
        is_copper = np.median(hole_model.contrast) < MIN_HOLE_CONTRAST_RATIO * np.median(conductor_model.contrast)
        hole_model = None if is_copper else hole_model
    return BoardColors(
        conductor_model,
        _fit_if_sampled(pad, substrate),
        _fit_if_sampled(pad, materials.laminate_grid.sample_colors(photo, in_view)) if has_pads else None,
        hole_model,
    )


def segment_photo(
    photo: ImageArray, in_view: Mask, materials: MaterialMap, colors: BoardColors, stage: Stage
) -> Segmentation:
    """Segment the RGB `photo`, which is in the aligned frame, with the `colors` that were fitted to it."""
    config = materials.config
    model = colors.conductor
    fraction = model.compute_fraction(photo, materials.cell_size)
    cell_noise = np.where(model.contrast < config.min_contrast_levels, 1, model.noise)
    noise = _enlarge_grid(cv2.convertScaleAbs(cell_noise, alpha=255), materials)
    visible: Mask = materials.visible & in_view
    typical_noise = float(np.median(cell_noise[materials.conductor_grid.has_sample | materials.pad_grid.has_sample]))

    foreign = None
    if materials.layers.unlabeled is not None:  # third materials show as differences from the reference photo
        fraction |= materials.layers.unlabeled
    elif materials.is_finished:
        foreign = find_foreign_material(photo, model, materials.cell_size, config) & materials.foreign_zone
    else:  # bare copper reflects the lamp in any color, and solder or resist on the laminate may conduct
        fraction |= find_foreign_material(photo, model, materials.cell_size, config) & materials.two_tone
    if colors.pad:
        _segment_pads(photo, fraction, noise, materials, colors.pad, colors.bare_pad)
    hole_fraction = None
    if colors.hole and stage is not Stage.ETCHED:
        hole_fraction = _segment_holes(photo, fraction, noise, materials, colors.hole)

    if not materials.layers.has_outline:
        visible &= ~find_background(fraction if foreign is None else fraction | foreign, materials.layers, config)
    valid: Mask = visible & materials.measurable
    low_contrast: Mask = threshold_mask(noise, 255 * config.max_noise) & valid
    valid ^= low_contrast
    if foreign is not None:
        foreign &= visible
        valid &= ~dilate_mask(foreign, FOREIGN_MARGIN_PX)
    uncertainty = config.photo_edge_uncertainty_px
    if materials.is_finished:
        uncertainty += config.mask_edge_uncertainty_mm * materials.layers.pixels_per_mm
    blur = estimate_edge_blur(fraction, valid, materials.edge_profiles)
    copper = CopperMask(fraction, valid, hole_fraction, blur, min(typical_noise, config.max_noise), uncertainty)
    return Segmentation(copper, stage, visible, noise, low_contrast, materials.measurable, foreign)


def _fit_if_sampled(
    foreground: ColorSamples, background: ColorSamples, min_count: int = MIN_SAMPLE_COUNT
) -> ColorModel | None:
    return (
        fit_color_model(foreground, background)
        if min(foreground.sample_count, background.sample_count) >= min_count
        else None
    )


def _enlarge_grid(values: Array, materials: MaterialMap) -> Array:
    height, width = materials.copper.shape
    enlarged = cv2.resize(values, None, fx=materials.cell_size, fy=materials.cell_size)
    return np.ascontiguousarray(enlarged[:height, :width])


def _is_foreign_color(colors: Array, background: Array, difference: Array, config: SegmentationConfig) -> Array:
    offset = colors - background
    squared_contrast = np.einsum("...i,...i", difference, difference)
    along = np.einsum("...i,...i", offset, difference)
    mixture = (along / (squared_contrast + 1)).clip(0, 1)
    squared_distance = np.einsum("...i,...i", offset, offset) - mixture * (2 * along - mixture * squared_contrast)
    threshold = squared_contrast * config.min_foreign_distance_contrasts**2
    return np.asarray(squared_distance > np.maximum(threshold, config.min_foreign_distance_levels**2))


def find_foreign_material(photo: ImageArray, model: ColorModel, cell_size: int, config: SegmentationConfig) -> Mask:
    """Return the pixels of the RGB `photo` whose color is no mixture of the two materials of `model`."""
    height, width = photo.shape[:2]
    stride = 2 if cell_size >= MIN_CELL_SIZE_FOR_HALVING_PX else 1
    size = (width // stride, height // stride)
    reduced = cv2.resize(photo, size) if stride > 1 else photo
    background = cv2.resize(model.background.clip(0, 255).astype(np.uint8), size)
    # Most pixels are near the substrate's or the copper's color, and need no exact test.
    copper = cv2.resize((model.background + model.difference).clip(0, 255).astype(np.uint8), size)
    sums = [cv2.transform(cv2.absdiff(reduced, mean), np.ones((1, 3))) for mean in (background, copper)]
    candidates = np.flatnonzero(cv2.min(*sums) > config.min_foreign_distance_levels)
    colors, backgrounds, coppers = (
        image.reshape(-1, 3)[candidates].astype(np.float32) for image in (reduced, background, copper)
    )
    foreign = np.zeros(size[::-1], np.uint8)
    foreign.flat[candidates[_is_foreign_color(colors, backgrounds, coppers - backgrounds, config)]] = 255
    return cv2.resize(foreign, (width, height), interpolation=cv2.INTER_NEAREST)


def _classify_zone(photo: ImageArray, zone: Zone, model: ColorModel) -> tuple[Array, Array]:
    """The uint8 fraction and noise of `model` at each pixel of `zone`."""
    fraction = model.compute_fraction_at(photo.reshape(-1, 3)[zone.pixels], zone.cells)
    return fraction, cv2.convertScaleAbs(model.noise, alpha=255).ravel()[zone.cells]


def _segment_pads(
    photo: ImageArray,
    fraction: Array,
    noise: Array,
    materials: MaterialMap,
    model: ColorModel,
    bare_model: ColorModel | None,
) -> None:
    """Replace `fraction` and `noise` in and around the mask openings."""
    pixels = materials.pad_zone.pixels
    pad_fraction, pad_noise = _classify_zone(photo, materials.pad_zone, model)
    if bare_model:
        bare_fraction, bare_noise = _classify_zone(photo, materials.pad_zone, bare_model)
        is_usable = (bare_noise < 255 * materials.config.max_noise) & (materials.copper.ravel()[pixels] == 0)
        pad_fraction = np.where(is_usable, np.minimum(pad_fraction, bare_fraction), pad_fraction)
    # The mask may be misregistered, so either color counts on copper. Bare laminate can resemble covered copper.
    covered_fraction = fraction.ravel()[pixels] & materials.copper.ravel()[pixels]
    fraction.ravel()[pixels] = np.maximum(pad_fraction, covered_fraction)
    noise.ravel()[pixels] = pad_noise


def _segment_holes(
    photo: ImageArray, fraction: Array, noise: Array, materials: MaterialMap, model: ColorModel
) -> Array:
    """Return the hole fraction, and remove the holes from `fraction`. A hole shows whatever lies below the board."""
    pixels = materials.hole_zone.pixels
    zone_fraction, zone_noise = _classify_zone(photo, materials.hole_zone, model)
    hole_fraction = np.zeros_like(fraction)
    hole_fraction.ravel()[pixels] = zone_fraction
    fraction.ravel()[pixels] = np.minimum(fraction.ravel()[pixels], ~zone_fraction)
    noise.ravel()[pixels] = np.maximum(noise.ravel()[pixels], zone_noise)
    return hole_fraction

"""Resamples pixels between the file frame and the aligned frame."""

from collections.abc import Callable

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray, Mask
from pcbscope.imaging.io import BoardImage
from pcbscope.registration.transform import Registration, create_point_grid

# The mapping is exact on a grid, and interpolated in between.
_MAX_GRID_SPACING_PX = 32
_MIN_GRID_CELL_COUNT = 48  # along the long side
_BAND_PIXEL_COUNT = 2**19  # the lookup table takes 8 bytes per pixel
_MAX_UNFILTERED_REDUCTION = 1.3
_MAX_CONVERTED_BYTES = 150 * 2**20
_MAX_COORDINATE_PX = 1e6


def warp_to_reference(
    image: BoardImage, registration: Registration, scale: float, size: tuple[int, int]
) -> tuple[ImageArray, Mask]:
    """Resample `image` into the aligned frame: the reference frame times `scale`, of `size` (width, height).

    Returns the pixels, with the image's channels and polarity, and the mask of those that are in view. Beyond the
    image, its border is repeated. A binarized scan gets gray edges. The pixels may share memory with `image`.
    """
    pixels = image.pixels()
    if registration.is_identity and scale == 1 and size == (image.width, image.height):
        return pixels, np.full(pixels.shape[:2], 255, np.uint8)
    return _resample_bands(
        pixels, lambda points: registration.map_to_image(points / scale), registration.scale / scale, size
    )


def warp_to_image(
    reference_pixels: Array,
    registration: Registration,
    size: tuple[int, int],
    reference_scale: float = 1.0,
    image_scale: float = 1.0,
) -> tuple[Array, Mask]:
    """Resample `reference_pixels` into the file frame times `image_scale`, of `size` (width, height).

    `reference_pixels` is uint8 (height, width[, channels]) in the reference frame times `reference_scale`.
    Returns the pixels, which may share memory with `reference_pixels`, and the mask of those that the reference covers.
    """
    if registration.is_identity and reference_scale == image_scale and size == reference_pixels.shape[1::-1]:
        return reference_pixels, np.full(reference_pixels.shape[:2], 255, np.uint8)

    def map_to_source(points: Array) -> Array:
        return registration.map_to_reference(points / image_scale) * reference_scale

    return _resample_bands(reference_pixels, map_to_source, reference_scale / (registration.scale * image_scale), size)


def _resample_bands(
    source: Array, map_to_source: Callable[[Array], Array], reduction: float, size: tuple[int, int]
) -> tuple[Array, Mask]:
    """Resample `source` in bands. `reduction` is the number of source px per output px."""
    width, height = size
    channel_shape = source.shape[2:]
    source_scale = 1.0
    if reduction > _MAX_UNFILTERED_REDUCTION:
        source_scale = max(1 / reduction, 1 / min(source.shape[:2]))
        source = cv2.resize(source, None, fx=source_scale, fy=source_scale, interpolation=cv2.INTER_AREA)
    # OpenCV interpolates four channels more than twice as fast as three.
    has_alpha = channel_shape == (3,) and source.size <= _MAX_CONVERTED_BYTES
    if has_alpha:
        source = cv2.cvtColor(source, cv2.COLOR_RGB2RGBA)
    grid_px = min(max(size) // _MIN_GRID_CELL_COUNT + 1, _MAX_GRID_SPACING_PX)
    # The grid extends one cell past each side, because enlarging it is exact only between its nodes.
    x = (np.arange(width // grid_px + 3) - 0.5) * grid_px
    band_height = (_BAND_PIXEL_COUNT // width // grid_px + 1) * grid_px
    pixels = np.empty((height, width, *channel_shape), np.uint8)
    in_view = np.empty((height, width), np.uint8)
    for top in range(0, height, band_height):
        band = slice(top, min(top + band_height, height))
        y = top + (np.arange((band.stop - top) // grid_px + 3) - 0.5) * grid_px
        points = map_to_source(create_point_grid(x, y)) * source_scale - 0.5
        nodes = points.clip(-_MAX_COORDINATE_PX, _MAX_COORDINATE_PX).astype(np.float32).reshape(len(y), len(x), 2)
        # OpenCV has fast paths for one channel, but not for two.
        lookup_x, lookup_y = (
            cv2.resize(plane, None, fx=grid_px, fy=grid_px)[grid_px:, grid_px:][: band.stop - top, :width]
            for plane in cv2.split(nodes)
        )
        if has_alpha:
            with_alpha = cv2.remap(source, lookup_x, lookup_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            cv2.cvtColor(with_alpha, cv2.COLOR_RGBA2RGB, pixels[band])
        else:
            cv2.remap(source, lookup_x, lookup_y, cv2.INTER_LINEAR, pixels[band], cv2.BORDER_REPLICATE)
        within_width = cv2.inRange(lookup_x, -0.5, source.shape[1] - 0.5)
        within_height = cv2.inRange(lookup_y, -0.5, source.shape[0] - 0.5)
        cv2.bitwise_and(within_width, within_height, in_view[band])
    return pixels, in_view

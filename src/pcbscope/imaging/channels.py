"""Classifies an image as photo or scan, and converts pixels to the channels that later stages take."""

import cv2
import numpy as np

from pcbscope.core.types import ChannelImage, ImageArray, Modality

SCAN_CHANNEL_COUNT = 1  # copper
EXTREMA_CHANNEL_COUNT = 2  # the brightest and the darkest of red, green and blue
RGB_CHANNEL_COUNT = 3

_SAMPLE_COUNT = 2500  # pixels from which the modality is classified
_MIN_CHROMA = 32  # gray levels between a colored pixel's brightest and darkest channel
_MAX_COLORED_FRACTION = 0.02
_PEAK_RANGE = 32  # gray levels from each end of the histogram in which black and white are looked for
_PEAK_TOLERANCE = 10  # gray levels
_MAX_GRAY_FRACTION = 0.01
_EDGE_OFFSETS_PX = np.arange(-7, 8, 2)
_MIN_EDGE_CONTRAST = 100  # gray levels


def classify_modality(pixels: ImageArray) -> Modality:
    """Return `SCAN` if `pixels` are black and white, apart from JPEG or resampling artifacts next to edges."""
    pixels = np.atleast_3d(pixels)
    step = max(int(np.sqrt(pixels.shape[0] * pixels.shape[1] / _SAMPLE_COUNT)), 1)
    grid = pixels[::step, ::step]
    if grid.shape[2] > 1:
        chroma = np.ptp(np.moveaxis(grid, 2, 0).copy(), axis=0)
        if (chroma > _MIN_CHROMA).mean() > _MAX_COLORED_FRACTION:
            return Modality.PHOTO
    sample = grid[..., 0]
    histogram = np.bincount(sample.ravel(), minlength=256)
    black = histogram[:_PEAK_RANGE].argmax()
    white = 256 - _PEAK_RANGE + histogram[-_PEAK_RANGE:].argmax()
    levels = np.arange(256)
    is_gray = (np.abs(levels - black) > _PEAK_TOLERANCE) & (np.abs(levels - white) > _PEAK_TOLERANCE)
    max_gray_count = _MAX_GRAY_FRACTION * sample.size
    if histogram @ is_gray < max_gray_count:
        return Modality.SCAN
    gray_points = np.argwhere(is_gray[sample]) * step
    if len(gray_points) > sample.size / 2:
        return Modality.PHOTO
    # A photo of a black solder mask is nearly black too, but its traces are gray far from any white pixel.
    rows = (gray_points[:, :1] + _EDGE_OFFSETS_PX).clip(0, pixels.shape[0] - 1)
    columns = (gray_points[:, 1:] + _EDGE_OFFSETS_PX).clip(0, pixels.shape[1] - 1)
    contrast = np.ptp(pixels[rows[:, :, None], columns[:, None], 0], axis=(1, 2))
    return Modality.SCAN if (contrast < _MIN_EDGE_CONTRAST).sum() < max_gray_count else Modality.PHOTO


def extract_channels(pixels: ImageArray, modality: Modality) -> ChannelImage:
    """Return channels that do not depend on hue: a scan's copper, or a photo's brightest and darkest channel.

    Copper is 255 where the scan is black. In a photo, copper under the solder mask shows in the brightest channel,
    and bare metal, which has little color, in the darkest.
    """
    if modality == Modality.PHOTO:
        return convert_channels(pixels, EXTREMA_CHANNEL_COUNT)
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.shape[2:] == (RGB_CHANNEL_COUNT,) else pixels
    return cv2.threshold(gray, 127, 255, cv2.THRESH_BINARY_INV)[1][..., None]


def extract_copper_or_rgb(pixels: ImageArray, modality: Modality) -> ChannelImage:
    """Return a scan's copper (height, width, 1) or a photo's RGB (height, width, 3), which every detector accepts."""
    if modality == Modality.SCAN:
        return extract_channels(pixels, modality)
    return convert_channels(pixels, RGB_CHANNEL_COUNT)


def convert_channels(image: ImageArray | ChannelImage, channel_count: int) -> ChannelImage:
    """Return `image` as (height, width, `channel_count`): one channel is repeated, and RGB reduced to its extrema."""
    image = np.atleast_3d(image)
    if image.shape[2] == channel_count:
        return image
    if image.shape[2] == 1:
        return cv2.merge([image] * channel_count)
    if (image.shape[2], channel_count) != (RGB_CHANNEL_COUNT, EXTREMA_CHANNEL_COUNT):
        raise ValueError(f"cannot convert an image of {image.shape[2]} channels to channel_count={channel_count}")
    red, green, blue = cv2.split(image)
    return cv2.merge([cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)])


def stack_channels(image: ChannelImage, reference: ChannelImage | None, channel_count: int) -> ChannelImage:
    """Return a network's input: `image`, then any `reference`, each converted to `channel_count` channels."""
    image = convert_channels(image, channel_count)
    return image if reference is None else cv2.merge([image, convert_channels(reference, channel_count)])

"""Converts a decoded image of any mode and bit depth to opaque 8-bit gray or RGB."""

import math
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pcbscope.core.types import Array, ImageArray

_BAND_PIXELS = 2**22
_DEEP_COLOR_RAW_MODE = re.compile(r"(RGB[AX]?|LA);16")
_TIFF_WHITE_IS_ZERO = 0
_MAX_16_BIT = 2**16 - 1
# Values above a sensor's range are hot pixels while there are no more than this count plus this fraction.
_MAX_HOT_VALUES = 24
_MAX_HOT_FRACTION = 1e-4


def load_8_bit(file: ImageFile.ImageFile, path: Path) -> ImageArray:
    """Decode the current page of `file`, opened from `path`, in its EXIF orientation. Transparency becomes white."""
    is_deep_color = _DEEP_COLOR_RAW_MODE.search(str(file.tile))
    is_white_zero = getattr(file, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    ImageOps.exif_transpose(file, in_place=True)  # also decodes, and so finds any damage
    if is_deep_color:
        return _load_deep_color(file, path)
    if file.mode.startswith(("I", "F")):
        # Pillow inverts white-is-zero data of up to 8 bits only.
        return _scale_white_is_zero(np.asarray(file)) if is_white_zero else _scale_to_8_bit(np.asarray(file))
    return _convert_in_bands(file)


def _load_deep_color(file: ImageFile.ImageFile, path: Path) -> ImageArray:
    """Decode the color channels with OpenCV, since Pillow keeps only their top 8 bits."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
    _, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), flags, range=(file.tell(), file.tell() + 1))
    pixels = _scale_to_8_bit(pages[0])
    if file.mode != "RGBA":
        return pixels
    alpha = np.asarray(file.getchannel("A"))
    if alpha.min() == alpha.max():  # opaque, in whatever range
        return pixels
    alpha = cv2.convertScaleAbs(alpha, alpha=255 / (2 ** int(alpha.max()).bit_length() - 1))
    return _convert_in_bands(Image.fromarray(np.dstack([pixels, alpha])))


def _convert_in_bands(image: Image.Image) -> ImageArray:
    """Convert one band of rows at a time, since Pillow makes two more copies of what it converts."""
    band_height = max(_BAND_PIXELS // image.width, 1)
    if band_height >= image.height:
        return _remove_transparency(image)
    channel_shape = _remove_transparency(image.crop((0, 0, 1, 1))).shape[2:]
    pixels = np.empty((image.height, image.width, *channel_shape), np.uint8)
    for top in range(0, image.height, band_height):
        bottom = min(top + band_height, image.height)
        pixels[top:bottom] = _remove_transparency(image.crop((0, top, image.width, bottom)))
    return pixels


def _remove_transparency(image: Image.Image) -> ImageArray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _scale_white_is_zero(values: Array) -> ImageArray:
    """Invert `values`. A writer may have subtracted 12-bit data from 4095 or from 65535."""
    if values.dtype.kind == "u" and np.median(values) > _MAX_16_BIT / 2:
        return _scale_to_8_bit(_MAX_16_BIT - values)
    return ~_scale_to_8_bit(values)


def _scale_to_8_bit(values: Array) -> ImageArray:
    """Scale from the smallest range that holds `values`: cameras put 10, 12 or 14 bits in a 16-bit file."""
    values = np.nan_to_num(np.asarray(values, np.float32)).clip(0)
    hot_count = min(_MAX_HOT_VALUES + int(_MAX_HOT_FRACTION * values.size), values.size - 1)
    brightest = float(np.partition(values, -1 - hot_count, axis=None)[-1 - hot_count])
    full_scale = 1 if brightest <= 1 else 4 ** math.ceil(max(int(brightest).bit_length(), 8) / 2) - 1
    return cv2.convertScaleAbs(np.minimum(values, full_scale, out=values), alpha=255 / full_scale)

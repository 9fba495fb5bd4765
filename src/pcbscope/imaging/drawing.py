"""Colors, fonts and enlarged crops for annotated images."""

from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pcbscope.core.transforms import create_translation, transform_points
from pcbscope.core.types import Array, ImageArray

BACKGROUND_COLOR = "#17191d"
TEXT_COLOR = "#ffffff"
SECONDARY_TEXT_COLOR = "#b4bac4"
# None of these is the color of a solder mask.
DEFECT_COLOR = "#ff4fd2"
REVIEW_COLOR = "#ffd21f"
UNINSPECTED_COLOR = "#4fd8ff"
OUTSIDE_LEVEL = 64
MIN_CROP_EXTENT_PX = 48

Box = list[float]


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def compute_crop_transform(box: Box, side: int) -> Array:
    """Return the homography from the frame of `box` to a square of `side` px that shows it with its surroundings."""
    zoom = side / max(2 * (box[2] - box[0]), 2 * (box[3] - box[1]), MIN_CROP_EXTENT_PX)
    shift = side / 2 - np.reshape(box, (2, 2)).mean(axis=0) * zoom
    return np.array([(zoom, 0, shift[0]), (0, zoom, shift[1]), (0, 0, 1)])


def warp_crop(pixels: ImageArray, to_crop: Array, side: int) -> Image.Image:
    """Resample `pixels` into an RGB square of `side` px, by the homography `to_crop`."""
    corners = transform_points(np.array([(0, 0), (side, 0), (side, side), (0, side)]), np.linalg.inv(to_crop))
    left, top = (corners.min(axis=0) - 2).clip(0, np.array(pixels.shape[1::-1]) - 1).astype(int)
    right, bottom = np.maximum(corners.max(axis=0) + 3, (left + 1, top + 1)).astype(int)
    # OpenCV counts from pixel centers.
    matrix = create_translation(np.full(2, -0.5)) @ to_crop @ create_translation(np.array([left, top]) + 0.5)
    window = pixels[top:bottom, left:right]
    crop = cv2.warpPerspective(window, matrix, (side, side), flags=cv2.INTER_CUBIC, borderValue=(OUTSIDE_LEVEL,) * 3)
    return Image.fromarray(crop).convert("RGB")


def draw_enlarged_crop(pixels: ImageArray, box: Box, color: str, side: int) -> Image.Image:
    """Return the surroundings of `box` in `pixels` as a square of `side` px, with the box drawn in `color`."""
    to_crop = compute_crop_transform(box, side)
    crop = warp_crop(pixels, to_crop, side)
    corners = transform_points(np.reshape(box, (2, 2)), to_crop)
    ImageDraw.Draw(crop).rectangle(corners.ravel().tolist(), outline=color, width=2)
    return crop

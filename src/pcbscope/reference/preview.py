"""Draws a reference as a PNG, so that a user can check what was read and paint ignore zones over it."""

from io import BytesIO

import cv2
import numpy as np
from PIL import Image

from pcbscope.cam.artwork import HALF_COVERAGE, Artwork
from pcbscope.core.types import ImageArray, Mask

_COLORS = {
    "background": (24, 24, 24),  # and holes
    "masked substrate": (16, 72, 40),
    "masked copper": (48, 140, 76),
    "bare substrate": (104, 96, 64),
    "bare copper": (224, 168, 88),
    "legend": (240, 240, 240),
}
_IGNORED_TINT = (200, 0, 200)


def encode_preview(pixels: ImageArray, artwork: Artwork | None, ignored: Mask | None) -> bytes:
    """Return a PNG in the reference frame: `artwork` in color, or else `pixels`, with `ignored` tinted."""
    image = _draw_artwork(artwork) if artwork else Image.fromarray(pixels)
    if ignored is not None:
        image = image.convert("RGB")
        image.paste(_IGNORED_TINT, mask=Image.fromarray(ignored // 2))
    content = BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


def _draw_artwork(artwork: Artwork) -> Image.Image:
    indices = {name: index for index, name in enumerate(_COLORS)}
    is_open = True if artwork.mask_openings is None else artwork.mask_openings > HALF_COVERAGE
    colors = np.full(artwork.copper.shape, indices["masked substrate"], np.uint8)
    np.copyto(colors, indices["bare substrate"], where=is_open)
    colors += artwork.copper > HALF_COVERAGE  # each copper color follows its substrate's
    if artwork.legend is not None:
        colors[artwork.legend > HALF_COVERAGE] = indices["legend"]
    if artwork.board is not None:
        colors[artwork.board == 0] = indices["background"]
    for hole in artwork.holes:
        start, end = (int(hole.x), int(hole.y)), (int(hole.end_x), int(hole.end_y))
        for center in (start, end):
            cv2.circle(colors, center, round(hole.diameter / 2), indices["background"], cv2.FILLED)
        if start != end:
            cv2.line(colors, start, end, indices["background"], int(np.clip(hole.diameter, 1, 2**14)))
    image = Image.fromarray(colors)
    image.putpalette(np.array(list(_COLORS.values()), np.uint8).tobytes())
    return image

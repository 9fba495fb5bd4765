"""JPEG previews for a browser, which cannot show every format that is inspected, nor a whole panel at full size."""

from io import BytesIO
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.transforms import create_scaling, create_translation, get_frame_corners, transform_points
from pcbscope.core.types import Array, ImageArray
from pcbscope.imaging.io import BoardImage, resize_image
from pcbscope.station.errors import NotFoundError
from pcbscope.station.geometry import find_homography
from pcbscope.station.resource_cache import ResourceCache, create_locked_cache
from pcbscope.station.store.files import FileStore
from pcbscope.station.store.records import Record

PreviewSource = Literal["board", "reference"]

MAX_PREVIEW_SIZE_PX = 8192
MAX_OVERLAY_SIZE_PX = 4096
CROP_SIZE_PX = 480
_MAX_DECODED_BOARDS = 3  # the one in review, the next, and one for another reviewer
_BORDER_LEVEL = 48
_INTERPOLATION_MARGIN_PX = 4
_JPEG_QUALITY = 92


class PreviewRenderer:
    def __init__(self, files: FileStore, resources: ResourceCache):
        self._files = files
        self._resources = resources
        self._get_board_pixels = create_locked_cache(self._decode_board, _MAX_DECODED_BOARDS)

    def render_image(self, record: Record, source: PreviewSource, max_size_px: int) -> bytes:
        """Render the whole board image or reference, with its longer side at most `max_size_px`."""
        return encode_jpeg(self.get_pixels(record, source), max_size_px)

    def render_crop(self, record: Record, source: PreviewSource, x: float, y: float, span: float) -> bytes:
        """Render the square of side `span` around (`x`, `y`), all in px of the file frame, from `source`."""
        to_source = create_translation(np.array([x, y]) - span / 2) @ create_scaling(span / CROP_SIZE_PX)
        if source == "reference":
            if (homography := find_homography(record.review.result, x, y)) is None:
                raise NotFoundError(f"inspection {record.summary.id} was not registered to a reference")
            to_source = homography @ to_source
        crop = _warp_region(self.get_pixels(record, source), to_source, (CROP_SIZE_PX, CROP_SIZE_PX))
        return encode_jpeg(crop, CROP_SIZE_PX)

    def render_overlay(self, record: Record) -> bytes:
        """Render the board image with the registered reference drawn over each board instance."""
        instances = record.review.result["copies"]
        if not instances:
            raise NotFoundError(f"inspection {record.summary.id} was not registered to a reference")
        pixels = self.get_pixels(record, "board")
        scale = _compute_preview_scale(pixels, MAX_OVERLAY_SIZE_PX)
        overlay = Image.fromarray(resize_image(pixels, scale)).convert("RGB")
        reference = self.get_pixels(record, "reference")
        for instance in instances:
            box = (np.reshape(instance["box"], (2, 2)) * scale).round().astype(int)
            size = tuple((box[1] - box[0]).clip(1).tolist())
            to_reference = np.array(instance["to_reference"]) @ create_scaling(1 / scale) @ create_translation(box[0])
            # The boxes of rotated instances overlap, so only the reference's outline is drawn.
            outline = transform_points(get_frame_corners(reference.shape), np.linalg.inv(to_reference))
            mask = np.zeros(size[::-1], np.uint8)
            cv2.fillConvexPoly(mask, outline.round().astype(np.int32), 255)
            warped = Image.fromarray(_warp_region(reference, to_reference, size))
            overlay.paste(warped, tuple(box[0].tolist()), Image.fromarray(mask))
        return encode_jpeg(np.asarray(overlay), MAX_OVERLAY_SIZE_PX)

    def get_pixels(self, record: Record, source: PreviewSource) -> ImageArray:
        if source == "board":
            return self._get_board_pixels((record.summary.image_sha256, record.summary.page))
        if record.settings.reference is None:
            raise NotFoundError(f"inspection {record.summary.id} has no reference")
        return self._resources.get_reference_pixels(record.settings.reference, record.settings.limits)

    def _decode_board(self, key: tuple[str, int | None]) -> ImageArray:
        sha256, page = key
        try:
            return BoardImage(self._files.get_path(sha256), page).pixels()
        except NotInspectableError as error:
            raise NotFoundError(f"there is no preview: {error}") from error


def encode_jpeg(pixels: ImageArray, max_size_px: int) -> bytes:
    """Encode `pixels`, downscaled so that the longer side is at most `max_size_px`."""
    image = Image.fromarray(resize_image(pixels, _compute_preview_scale(pixels, max_size_px)))
    image.save(buffer := BytesIO(), "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def _compute_preview_scale(pixels: ImageArray, max_size_px: int) -> float:
    min_scale = 1.5 / min(pixels.shape[:2])  # a thin strip keeps one row
    return float(min(max(max_size_px / max(pixels.shape[:2]), min_scale), 1))


def _warp_region(pixels: ImageArray, to_source: Array, size: tuple[int, int]) -> ImageArray:
    """Resample `pixels` to `size` (width, height). `to_source` is the 3x3 homography from the output to `pixels`."""
    corners = transform_points(get_frame_corners(size[::-1]), to_source)
    # OpenCV warps no source of 32,767 px or more, so only the part in view is passed to it.
    source_size = np.array(pixels.shape[1::-1])
    start = (corners.min(axis=0) - _INTERPOLATION_MARGIN_PX).clip(0, source_size - 1).astype(int)
    stop = (corners.max(axis=0) + _INTERPOLATION_MARGIN_PX).clip(start + 1, source_size).astype(int)
    region = pixels[start[1] : stop[1], start[0] : stop[0]]
    # Warping alone would alias, and drop thin traces.
    reduction = max(float(np.linalg.norm(corners[1] - corners[0])) / size[0], 1)
    reduced_size = ((stop - start) / reduction).round().clip(1).astype(int)
    reduced = cv2.resize(region, reduced_size.tolist(), interpolation=cv2.INTER_AREA)
    to_reduced = np.diag([*(reduced_size / (stop - start)), 1]) @ create_translation(-start)
    # Boxes count from pixel corners, and OpenCV from pixel centers.
    half_pixel = np.full(2, 0.5)
    matrix = create_translation(-half_pixel) @ to_reduced @ to_source @ create_translation(half_pixel)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(reduced, matrix, size, flags=flags, borderValue=(_BORDER_LEVEL,) * 3)

"""Reads images in the file frame, that is, as a viewer shows them."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Array, ChannelImage, ImageArray, Modality
from pcbscope.imaging.bit_depth import load_8_bit
from pcbscope.imaging.channels import classify_modality, extract_channels
from pcbscope.imaging.jpeg import decode_jpeg

ImageSource = str | os.PathLike[str] | Array

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 2**30
MAX_PAGES = 100
_MIN_PANEL_PIXELS = 10**8
_MIN_LARGE_JPEG_PIXELS = 10**6
_HALF_SCALE = 0.5
_JPEG_REDUCTIONS = (1, 2, 4, 8)
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_OVERHEAD_BYTES = 12  # length, type and checksum
_PNG_ORIENTATION_KEYWORDS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
# For each EXIF orientation: quarter turns counterclockwise, and whether to mirror after them.
_ORIENTATIONS: dict[object, tuple[int, bool]] = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}

# Pillow's default limit, 89 megapixels, is less than one panel.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class MultiplePagesError(NotInspectableError):
    """A file holds several images, and no page was selected. `pages` lists their numbers, from 1."""

    def __init__(self, pages: list[int]):
        super().__init__(f"the file holds {len(pages)} pages; save each as a separate file")
        self.pages = pages


class Header(NamedTuple):
    """An image's size, and the transform from its stored pixels to the file frame."""

    size: tuple[int, int]  # width and height in the file frame
    quarter_turns: int  # counterclockwise
    is_mirrored: bool  # left to right, after the turns


class BoardImage:
    """An image file or a uint8 array, decoded at the scales that are requested.

    `page` selects a page of a multi-page file, from 1. With `may_reread`, a panel's pixels are released once its
    channels are extracted, and decoded again when needed. Raises `NotInspectableError` for an unreadable `source`.
    """

    def __init__(self, source: ImageSource, page: int | None = None, may_reread: bool = False):
        self.name = self.get_source_name(source)
        self._page = page
        self._may_reread = may_reread and not isinstance(source, np.ndarray)
        self._pixels_by_reduction: dict[int, ImageArray] = {}
        self._channels: dict[tuple[Modality, float], ChannelImage] = {}
        self._jpeg: _JpegFile | None = None
        if isinstance(source, np.ndarray):
            self._pixels_by_reduction[1] = _validate_array(source)
        else:
            self._read_file()
        self.width, self.height = self._jpeg.header.size if self._jpeg else self._pixels_by_reduction[1].shape[1::-1]

    @staticmethod
    def get_source_name(source: ImageSource) -> str:
        """Return the name of `source` for results and messages."""
        return "<array>" if isinstance(source, np.ndarray) else os.fspath(source)

    @cached_property
    def modality(self) -> Modality:
        # A large JPEG is most likely a photo, which a detector needs at half scale only.
        is_large_jpeg = self._jpeg is not None and self.width * self.height > _MIN_LARGE_JPEG_PIXELS
        is_decoded = 1 in self._pixels_by_reduction
        return classify_modality(self.pixels(_HALF_SCALE if is_large_jpeg and not is_decoded else 1))

    def get_channels(self, modality: Modality, scale: float) -> ChannelImage:
        """Return the cached input channels for a model of `modality`, resized by `scale`."""
        if (modality, scale) not in self._channels:
            self._channels[modality, scale] = extract_channels(self.pixels(scale), modality)
            if self._may_reread and self.width * self.height > _MIN_PANEL_PIXELS:
                self._pixels_by_reduction.clear()
        return self._channels[modality, scale]

    def pixels(self, scale: float = 1.0) -> ImageArray:
        """Return the image resized by `scale`: uint8 (height, width) if gray, or RGB (height, width, 3)."""
        if self.width * self.height * scale**2 > MAX_PIXELS:
            raise NotInspectableError(f"at scale {scale:g}, the image exceeds the limit of {MAX_PIXELS:,} pixels")
        if self._jpeg is None:
            if not self._pixels_by_reduction:
                self._read_file()
            return resize_image(self._pixels_by_reduction[1], scale)
        reduction = max((factor for factor in _JPEG_REDUCTIONS if factor * scale <= 1), default=1)
        if reduction not in self._pixels_by_reduction:
            with _convert_decoder_errors():
                self._pixels_by_reduction[reduction] = self._jpeg.decode_pixels(reduction)
        return resize_image(self._pixels_by_reduction[reduction], scale * reduction)

    def _read_file(self) -> None:
        path = Path(self.name)
        with _convert_decoder_errors():
            if not path.stat().st_size:
                raise NotInspectableError("the file is empty")
            with Image.open(path, formats=FORMATS) as image:
                is_jpeg = image.format in ("JPEG", "MPO")  # a camera's MPO holds previews, not pages
                if not is_jpeg:
                    image.seek((self._page or _find_single_page(image)) - 1)
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if is_jpeg:
                    self._jpeg = _JpegFile(path.read_bytes(), _get_header(image), image.size, image.mode == "L")
                else:
                    self._pixels_by_reduction[1] = load_8_bit(image, path)


class _JpegFile(NamedTuple):
    content: bytes
    header: Header
    stored_size: tuple[int, int]
    is_gray: bool

    def decode_pixels(self, reduction: int) -> ImageArray:
        """Decode to the file frame at 1 / `reduction` of the size, rounded up."""
        width, height = (math.ceil(side / reduction) for side in self.stored_size)
        pixels = np.rot90(decode_jpeg(self.content, self.is_gray, (width, height)), self.header.quarter_turns)
        return np.ascontiguousarray(pixels[:, ::-1] if self.header.is_mirrored else pixels)


def read_header(path: Path) -> Header:
    """Read the size and orientation of the image file `path`, without decoding it where the format allows."""
    with _convert_decoder_errors(), Image.open(path, formats=FORMATS) as image:
        if image.format == "PNG" and _has_trailing_orientation(path):
            image.load()
        return _get_header(image)


def resize_image(pixels: ImageArray, scale: float) -> ImageArray:
    """Resize `pixels` by `scale`, by area averaging when reducing and bicubic interpolation when enlarging."""
    if scale == 1:
        return pixels
    height, width = pixels.shape[:2]
    if scale == _HALF_SCALE and (height % 2 or width % 2):
        # Round up, as the JPEG decoder does, so that the file format cannot change the result.
        pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    if min(pixels.shape[:2]) * scale < 1:
        raise NotInspectableError(f"the image is too small to show a board: {width} by {height} px")
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _get_header(image: Image.Image) -> Header:
    # The PNG plugin's override of `getexif` would decode the image, to look for tags after its pixels.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    quarter_turns, is_mirrored = _ORIENTATIONS.get(orientation, (0, False))
    is_transposed = quarter_turns % 2 and image.format != "TIFF"  # Pillow gives a TIFF's size in the file frame
    return Header(image.size[::-1] if is_transposed else image.size, quarter_turns, is_mirrored)


def _has_trailing_orientation(path: Path) -> bool:
    """Return whether a chunk that can hold an orientation follows the pixel data of the PNG file `path`."""
    offset = _PNG_SIGNATURE_BYTES
    is_after_pixels = False
    with path.open("rb") as file:
        while True:
            file.seek(offset)
            length = int.from_bytes(file.read(4))
            chunk_type = file.read(4)
            if chunk_type == b"IEND" or not chunk_type.isalpha():
                return False
            if chunk_type == b"IDAT":
                is_after_pixels = True
            elif is_after_pixels and (chunk_type == b"eXIf" or file.read(80).startswith(_PNG_ORIENTATION_KEYWORDS)):
                return True
            offset += length + _PNG_CHUNK_OVERHEAD_BYTES


def _find_single_page(image: Image.Image) -> int:
    """Return the number of the only page that is not marked as a preview, which scanners add to a TIFF."""
    if not getattr(image, "is_animated", False):
        return 1
    pages = []
    for number, frame in enumerate(ImageSequence.Iterator(image), 1):
        if number > MAX_PAGES:
            raise NotInspectableError(f"the file has more than the limit of {MAX_PAGES} pages")
        if not frame.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
            pages.append(number)
    if len(pages) > 1:
        raise MultiplePagesError(pages)
    return pages[0] if pages else 1


@contextmanager
def _convert_decoder_errors() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise NotInspectableError("not a JPEG, PNG, BMP, TIFF or WebP image, or a damaged one") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise NotInspectableError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from error
    except NotInspectableError:
        raise
    except Exception as error:  # on a damaged file, decoders raise errors of nearly every class
        raise NotInspectableError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from error


def _validate_array(array: Array) -> ImageArray:
    is_gray_or_rgb = array.ndim > 1 and array.shape[2:] in ((), (3,))
    if array.dtype != np.uint8 or not is_gray_or_rgb or not array.size:
        raise NotInspectableError(f"an array must be uint8, gray or RGB, not {array.dtype} of shape {array.shape}")
    return np.ascontiguousarray(array)

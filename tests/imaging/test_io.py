import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from pcbscope.core.errors import NotInspectableError
from pcbscope.imaging.channels import extract_channels
from pcbscope.imaging.io import BoardImage, read_header

INVERSE_TRANSPOSES = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
INVERSE_TRANSPOSES |= {7: "TRANSVERSE", 8: "ROTATE_270"}


@pytest.fixture
def crop(photo):
    return photo.image[:301, :403]


def compute_mean_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.BMP", "RGB", {}, 0),
        ("плата 基板.png", "RGBA", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.tiff", "CMYK", {}, 0),
        ("a.JPG", "RGB", {"quality": 98, "progressive": True}, 2),
        ("a.jpg", "CMYK", {"quality": 98}, 2),
        ("really a png.jpg", "RGB", {"format": "PNG"}, 0),
    ],
)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_pixels_are_equal_for_every_format(crop, save, name, mode, options, tolerance, scale):
    path = save(Image.fromarray(crop).convert(mode), name, **options)
    assert compute_mean_difference(BoardImage(path).pixels(scale), BoardImage(crop).pixels(scale)) <= tolerance


@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSES)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_pixels_apply_exif_orientation_once(crop, save, orientation, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(crop).transpose(Image.Transpose[INVERSE_TRANSPOSES[orientation]])
    image = BoardImage(save(stored, name, exif=exif, **({} if name == "a.tif" else {"quality": 98})))
    assert (image.width, image.height) == (403, 301)
    assert compute_mean_difference(image.pixels(), crop) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("is_color", [False, True])
def test_pixels_scale_16_bit_file_from_its_used_range(crop, tmp_path, bits, suffix, is_color):
    pixels = crop if is_color else crop[..., 1]
    deep = (pixels * ((2**bits - 1) / 255)).round().astype(np.uint16)
    cv2.imwrite(str(path := tmp_path / f"deep{suffix}"), deep[..., ::-1] if is_color else deep)
    assert compute_mean_difference(BoardImage(path).pixels(), pixels) < 0.6


@pytest.mark.parametrize(("name", "mode"), [("a.tif", "1"), ("a.png", "P"), ("a.jpg", "RGB"), ("a.png", "LA")])
def test_modality_is_scan_for_every_file_mode(scan, save, name, mode):
    image = BoardImage(save(Image.fromarray(scan.image).convert(mode), name))
    assert image.modality == "scan"
    assert compute_mean_difference(image.get_channels("scan", 1), extract_channels(scan.image, "scan")) == 0


def test_get_channels_reads_transparent_background_as_substrate(scan, save):
    image = BoardImage(save(np.dstack([np.zeros_like(scan.image), ~scan.image])))
    assert compute_mean_difference(image.get_channels("scan", 1), extract_channels(scan.image, "scan")) == 0


def test_modality_is_photo_for_color_and_gray_photo(photo):
    assert BoardImage(photo.image).modality == BoardImage(photo.image[..., 1]).modality == "photo"


def test_extract_channels_is_invariant_to_hue(crop):
    assert np.array_equal(extract_channels(crop, "photo"), extract_channels(crop[..., [1, 2, 0]].copy(), "photo"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.webp"])
def test_pixels_reject_truncated_file(crop, save, name):
    path = save(crop, name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(NotInspectableError):
        BoardImage(path).pixels()


@pytest.mark.parametrize("fill", [b"\0" * 3000, b"\xff\xd9"], ids=["zeroed", "closed early"])
def test_pixels_reject_jpeg_with_lost_data(crop, save, fill):
    path = save(crop, "a.jpg", quality=95)
    content = path.read_bytes()
    offset = len(content) * 3 // 4
    path.write_bytes(content[:offset] + fill + (content[offset + len(fill) :] if len(fill) > 2 else b""))
    with pytest.raises(NotInspectableError, match="cannot read"):
        BoardImage(path).pixels()


def test_board_image_rejects_multi_page_file_without_page(crop, save):
    with pytest.raises(NotInspectableError, match="2 pages"):
        BoardImage(save(crop, "a.tif", save_all=True, append_images=[Image.fromarray(crop)]))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [33_000, 100_000])
def test_board_image_rejects_oversized_image_from_header(crop, save, side):
    content = bytearray((path := save(crop)).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(NotInspectableError, match="limit"):
        BoardImage(path)


@pytest.mark.parametrize("array", [np.zeros((99, 99, 3)), np.zeros((3, 99, 99), np.uint8), np.zeros(9, np.uint8)])
def test_board_image_rejects_array_of_wrong_dtype_or_shape(array):
    with pytest.raises(NotInspectableError, match="uint8"):
        BoardImage(array)


@pytest.fixture
def block():
    """RGB, dark with a bright block at the top left."""
    pixels = np.full((60, 100, 3), (30, 15, 10), np.uint8)
    pixels[:20, :30] = (220, 110, 73)
    return pixels


def append_png_orientation(path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    content = path.read_bytes()
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:-12] + chunk + content[-12:])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_header_finds_png_orientation_after_pixel_data(block, tmp_path, dtype):
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), block[..., ::-1].astype(dtype))
    append_png_orientation(path, 6)
    assert read_header(path) == ((60, 100), 3, False)
    assert np.array_equal(BoardImage(path).pixels(), np.rot90(block, -1))


@pytest.mark.parametrize(("white", "full_scale"), [(65535, 65535), (4095, 4095), (65535, 4095)])
def test_pixels_invert_white_is_zero_16_bit_tiff(block, save, white, full_scale):
    gray = block[..., 0]
    path = save((white - gray * (full_scale / 255)).round().astype(np.uint16), "a.tif")
    photometric_tag = struct.pack("<HHI", ExifTags.Base.PhotometricInterpretation, 3, 1)
    path.write_bytes(path.read_bytes().replace(photometric_tag + b"\1", photometric_tag + b"\0"))
    assert np.array_equal(BoardImage(path).pixels(), gray)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("opaque", [65535, 4095])
def test_pixels_scale_12_bit_color_independently_of_alpha(block, tmp_path, suffix, opaque):
    path = tmp_path / f"a{suffix}"
    color = (block[..., ::-1] * (4095 / 255)).round().astype(np.uint16)
    alpha = np.full(block.shape[:2], opaque, np.uint16)
    cv2.imwrite(str(path), np.dstack([color, alpha]))
    assert np.array_equal(BoardImage(path).pixels(), block)
    alpha[-1] = 0
    block[-1] = 255
    cv2.imwrite(str(path), np.dstack([color, alpha]))
    assert np.array_equal(BoardImage(path).pixels(), block)


def test_pixels_scale_12_bit_data_despite_hot_pixels(block, save):
    gray = block[..., 0]
    deep = (gray * (4095 / 255)).round().astype(np.uint16)
    deep[40, 10:60:10] = 65535
    gray[40, 10:60:10] = 255
    assert np.array_equal(BoardImage(save(deep, "a.tif")).pixels(), gray)

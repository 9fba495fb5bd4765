import re
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from pcbscope.imaging.jpeg import decode_jpeg

SIZE = (200, 150)
ENCODINGS = {"baseline": {}, "restarts": {"restart_marker_rows": 1}, "progressive": {"progressive": True}}


def encode_texture(**options):
    noise = np.random.default_rng(0).integers(0, 255, (*SIZE[::-1], 3), np.uint8)
    Image.fromarray(cv2.GaussianBlur(noise, (0, 0), 1)).save(file := BytesIO(), "JPEG", quality=95, **options)
    return file.getvalue()


def pad_end(content):
    return content[:-2] + bytes(40) + content[-2:]


def pad_header(content):
    return content.replace(b"\xff\xdb", b"\x17\0\xff\xdb", 1)


def pad_restart_intervals(content):
    return re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(12), content)


def clear_scan_parameters(content):
    return content.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1)


def set_unknown_jfif_version(content):
    return content.replace(b"JFIF\0\1", b"JFIF\0\2", 1)


def apply_all_deviations(content):
    return pad_end(pad_header(pad_restart_intervals(clear_scan_parameters(content))))


DEVIATIONS = [pad_end, pad_header, pad_restart_intervals, clear_scan_parameters, set_unknown_jfif_version]
DEVIATIONS.append(apply_all_deviations)
DAMAGES = {
    "truncated": lambda content, offset: content[:offset],
    "closed early": lambda content, offset: content[:offset] + content[-2:],
    "zeroed tail": lambda content, offset: content[:offset].ljust(len(content) - 2, b"\0") + content[-2:],
    "zeroed block": lambda content, offset: content[:offset] + bytes(512) + content[offset + 512 :],
    "lost block": lambda content, offset: content[:offset] + content[offset + 3000 :],
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("deviation", DEVIATIONS)
def test_decode_jpeg_gives_equal_pixels_despite_harmless_deviation(encoding, deviation):
    content = encode_texture(**ENCODINGS[encoding])
    assert np.array_equal(decode_jpeg(deviation(content), False, SIZE), decode_jpeg(content, False, SIZE))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("deviation", [bytes, pad_end, apply_all_deviations])
def test_decode_jpeg_rejects_lost_data_behind_harmless_deviation(encoding, damage, deviation):
    content = deviation(encode_texture(**ENCODINGS[encoding]))
    with pytest.raises(ValueError, match="JPEG"):
        decode_jpeg(DAMAGES[damage](content, len(content) * 2 // 3), False, SIZE)

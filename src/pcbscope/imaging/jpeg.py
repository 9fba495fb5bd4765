"""Decodes JPEG data, and refuses a file that has lost any.

Pillow and OpenCV replace lost data with gray and report nothing. libjpeg-turbo warns, but also about harmless
deviations that webcams and phones write, and its first warning hides all later ones. So a file with a warning is
rewritten without those deviations and checked again.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import simplejpeg

from pcbscope.core.types import ImageArray

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_JFIF_SEGMENT = 0xE0
_JFIF_VERSION_1 = b"JFIF\0\1"
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SEQUENTIAL_SCAN_PARAMETERS = bytes([0, 63, 0])  # first coefficient, last coefficient, successive approximation
_RESTART_MARKERS = range(0xD0, 0xD8)
_MARKER = re.compile(rb"\xff([\xc0-\xfe])")
_EXTRANEOUS_BYTES = re.compile(r"(\d+) extraneous bytes")
_LONG_ZERO_RUN = re.compile(rb"\0{64,}")
_MAX_ARBITRARY_BYTES = 4  # of any value before a marker; the decoder itself reads up to 7 bytes ahead without a warning
_MAX_DATA_BYTES_IN_PADDING = 2  # coded data can end with the same value as the padding after it
_PROBE_BYTES = b"\xa5\x5a\x96\x69" * 4


class _Segment(NamedTuple):
    marker: int
    header: bytes  # the length field and the parameters
    coded_data: bytes  # follows a start of scan or a restart marker


def decode_jpeg(content: bytes, is_gray: bool, min_size: tuple[int, int]) -> ImageArray:
    """Decode `content` to (height, width) if `is_gray`, or else to RGB (height, width, 3), ignoring EXIF.

    The decoder reduces the image by up to 8 while it stays at least `min_size` (width, height) in px, which is much
    faster than resizing. Raises ValueError if the file is damaged.
    """

    def decode_stream(stream: bytes, strict: bool) -> ImageArray:
        pixels: ImageArray = simplejpeg.decode_jpeg(
            stream, "GRAY" if is_gray else "RGB", min_width=min_size[0], min_height=min_size[1], strict=strict
        )
        return pixels[..., 0] if is_gray else pixels

    try:
        return decode_stream(content, True)
    except ValueError:
        return _decode_nonconforming(_normalize_headers(_parse_segments(content)), decode_stream)


def _decode_nonconforming(segments: list[_Segment], decode_stream: Callable[[bytes, bool], ImageArray]) -> ImageArray:
    """Decode `segments` if the only remaining deviation is padding between coded data and the next marker."""
    stream = _join_segments(segments)
    try:
        return decode_stream(stream, True)
    except ValueError as error:
        extraneous = _EXTRANEOUS_BYTES.search(str(error))
        # A decoder that damage has put out of step also ends early, but it leaves coded data over, not padding.
        max_padding = max(_count_padding_bytes(segment.coded_data) for segment in segments)
        if not extraneous or int(extraneous[1]) > max_padding + _MAX_ARBITRARY_BYTES or _has_restart_gap(segments):
            raise
        pixels = decode_stream(stream, False)
        # If other padding gives other pixels, the decoder read the padding in place of lost data.
        if not np.array_equal(pixels, decode_stream(_join_segments(_replace_padding(segments)), False)):
            raise ValueError("Corrupt JPEG data: part of the image is missing") from error
        return pixels


def _parse_segments(content: bytes) -> list[_Segment]:
    """Split `content` at its markers, and drop any bytes between two header segments."""
    segments = []
    match = _MARKER.search(content, len(_START_OF_IMAGE))
    while match and (marker := match[1][0]) != _END_OF_IMAGE:
        start = match.end()
        header_end = start if marker in _RESTART_MARKERS else start + int.from_bytes(content[start : start + 2])
        match = _MARKER.search(content, header_end)
        coded_data = b""
        if match and (marker == _START_OF_SCAN or marker in _RESTART_MARKERS):
            coded_data = content[header_end : match.start()].rstrip(b"\xff")  # 0xFF before a marker is legal fill
        segments.append(_Segment(marker, content[start:header_end], coded_data))
    if not match:
        raise ValueError("Premature end of JPEG file")
    return segments


def _normalize_headers(segments: list[_Segment]) -> list[_Segment]:
    """Set the header fields that the decoder checks but does not use to their standard values."""
    is_sequential = any(segment.marker in _SEQUENTIAL_FRAMES for segment in segments)
    normalized = []
    for marker, header, coded_data in segments:
        if marker == _START_OF_SCAN and is_sequential:
            header = header[: -len(_SEQUENTIAL_SCAN_PARAMETERS)] + _SEQUENTIAL_SCAN_PARAMETERS
        elif marker == _JFIF_SEGMENT and header[2:].startswith(_JFIF_VERSION_1[:-1]):
            header = header[:2] + _JFIF_VERSION_1 + header[2 + len(_JFIF_VERSION_1) :]
        normalized.append(_Segment(marker, header, coded_data))
    return normalized


def _join_segments(segments: list[_Segment]) -> bytes:
    body = b"".join(bytes([0xFF, marker]) + header + coded_data for marker, header, coded_data in segments)
    return _START_OF_IMAGE + body + bytes([0xFF, _END_OF_IMAGE])


def _count_padding_bytes(coded_data: bytes) -> int:
    """Return the length of the run of equal bytes that ends `coded_data`."""
    return len(coded_data) - len(coded_data.rstrip(coded_data[-1:]))


def _has_restart_gap(segments: list[_Segment]) -> bool:
    """Return whether the cycle of restart markers skips one, as after a lost USB packet."""
    restart_count = 0
    for segment in segments:
        if segment.marker == _START_OF_SCAN:
            restart_count = 0
        elif segment.marker in _RESTART_MARKERS:
            if segment.marker != _RESTART_MARKERS[restart_count % len(_RESTART_MARKERS)]:
                return True
            restart_count += 1
    return False


def _replace_padding(segments: list[_Segment]) -> list[_Segment]:
    """Return `segments` with other bytes wherever an intact file's decoder does not read."""
    has_restarts = any(segment.marker in _RESTART_MARKERS for segment in segments)
    replaced = []
    for segment in segments:
        coded_data = segment.coded_data
        if segment.marker == _START_OF_SCAN or segment.marker in _RESTART_MARKERS:
            removed_count = max(_count_padding_bytes(coded_data) - _MAX_DATA_BYTES_IN_PADDING, 0)
            coded_data = coded_data[: len(coded_data) - removed_count] + _PROBE_BYTES
        if has_restarts:  # the warning covers one interval only, so a zeroed block in another must show here
            coded_data = _LONG_ZERO_RUN.sub(_PROBE_BYTES, coded_data)
        replaced.append(segment._replace(coded_data=coded_data))
    return replaced

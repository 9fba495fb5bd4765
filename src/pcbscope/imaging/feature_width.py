"""Estimates the width of traces and gaps in an image."""

import math

import cv2
import numpy as np

from pcbscope.core.types import Array, ChannelImage

MIN_WIDTH_COUNT = 200
_LINE_COUNT = 32  # rows, and columns, along which widths are measured
_MIN_LINE_LENGTH_PX = 5
_CONTRAST_KERNEL = np.ones((1, 33), np.uint8)
_MIN_CONTRAST = 12  # gray levels
_MIN_EDGE_FRACTION = 0.4  # of the median contrast; texture and noise stay below it


def estimate_feature_width(channels: ChannelImage, min_count: int = MIN_WIDTH_COUNT) -> float | None:
    """Return the typical width in px of traces and gaps in the first of `channels` (height, width, count).

    Returns None if fewer than `min_count` widths can be measured. The noise level is the median gradient, so
    most of the image must lie off edges.
    """
    channel = channels[..., 0]
    widths = np.concatenate([_measure_row_widths(channel), _measure_row_widths(channel.T)])
    if len(widths) < min_count:
        return None
    # The narrowest are glints on edges, and the widest are pads and pours.
    return float(np.sort(widths)[len(widths) * 3 // 10 : len(widths) * 6 // 10].mean())


def _measure_row_widths(channel: Array) -> Array:
    """Return the distance in px from each edge to the next edge of the opposite sign, along a few rows."""
    lines = np.ascontiguousarray(channel[:: max(len(channel) // _LINE_COUNT, 1)])
    if lines.shape[1] < _MIN_LINE_LENGTH_PX:
        return np.empty(0, int)
    slopes = cv2.subtract(lines[:, 3:], lines[:, :-3], dtype=cv2.CV_16S)
    noise_level = _compute_median(np.abs(slopes[:, ::16]))
    contrasts = cv2.morphologyEx(lines, cv2.MORPH_GRADIENT, _CONTRAST_KERNEL)[:, ::16]
    contrasts = contrasts[contrasts > max(_MIN_CONTRAST, 4 + 8 * noise_level)]
    if not len(contrasts):
        return np.empty(0, int)
    min_slope = math.ceil(_MIN_EDGE_FRACTION * _compute_median(contrasts))
    signs = (slopes >= min_slope).view(np.int8) - (slopes <= -min_slope).view(np.int8)
    is_edge_start = (signs[:, 1:] != signs[:, :-1]) & (signs[:, 1:] != 0)
    rows, columns = np.divmod(np.flatnonzero(is_edge_start), is_edge_start.shape[1])
    is_rising = signs[rows, columns + 1] > 0
    is_pair = (rows[1:] == rows[:-1]) & (is_rising[1:] != is_rising[:-1])
    return np.asarray(np.diff(columns)[is_pair])


def _compute_median(values: Array) -> float:
    """`np.median` takes ten times as long on a few thousand small integers."""
    ordered = np.sort(values, axis=None, kind="stable")
    return (int(ordered[len(ordered) // 2]) + int(ordered[(len(ordered) - 1) // 2])) / 2

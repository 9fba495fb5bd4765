"""Cuts a large image into overlapping tiles, so that every pixel belongs to exactly one."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from pcbscope.core.types import Array

MAX_TILE_SIZE_PX = 1792  # bounds the engine's memory
HALO_PX = 128  # context around a tile; exceeds the fast network's receptive radius, so seams have no effect


class Span(NamedTuple):
    """Along one axis: the pixels that a tile contains, and those whose detections it owns."""

    shown: slice
    owned: range


def generate_tiles(
    height: int, width: int, alignment: int, max_tile_size: int, halo_px: int = HALO_PX
) -> Iterator[tuple[Span, Span]]:
    """Yield (rows, columns) of each tile. All tiles have one size, and start at multiples of `alignment`."""
    return product(
        _compute_spans(height, alignment, max_tile_size, halo_px),
        _compute_spans(width, alignment, max_tile_size, halo_px),
    )


def is_owned_by_tile(rows: Span, columns: Span, points: Array) -> Array:
    """Whether a tile owns each of (count, 2) points, x and y."""
    low, high = (columns.owned.start, rows.owned.start), (columns.owned.stop, rows.owned.stop)
    return np.asarray(((points >= low) & (points < high)).all(axis=1))


def _compute_spans(length: int, alignment: int, max_tile_size: int, halo_px: int) -> list[Span]:
    def round_up(value: float) -> int:
        return math.ceil(value / alignment) * alignment

    length = round_up(length)
    if length <= max_tile_size:
        return [Span(slice(0, length), range(length))]
    halo_px = round_up(halo_px)
    owned_size = round_up(length / math.ceil(length / (max_tile_size - 2 * halo_px)))
    size = owned_size + 2 * halo_px
    spans = []
    for first in range(0, length, owned_size):
        start = min(max(first - halo_px, 0), length - size)
        spans.append(Span(slice(start, start + size), range(first, min(first + owned_size, length))))
    return spans

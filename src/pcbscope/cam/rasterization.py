"""Scan conversion of a drawing.

Objects are combined as horizontal spans on subpixel rows, before antialiasing. A general-purpose renderer blends each
object separately, which leaves seams where a pour is made of abutting pieces and widens edges that are drawn twice.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcbscope.cam.drawing import Drawing
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array

SUBPIXEL_ROW_COUNT = 8
SUBPIXEL_COLUMN_COUNT = 32
MAX_WIDTH_PX = 2**20  # keeps the positions of a band within int32
MAX_OPERATION_COUNT = 10**9  # edges plus their intersections with subpixel rows, in one layer

# These three bound the temporary memory.
_BAND_PIXEL_COUNT = 2**21
_BATCH_EDGE_COUNT = 2**18
_BATCH_CROSSING_COUNT = 2**21

_POSITION_BITS = 32  # of a sort key; the higher bits are the object's index in its batch


class _Spans(NamedTuple):
    """Half-open intervals of positions. A position numbers the subpixels of a band, row by row."""

    starts: Array
    ends: Array


class _Paint(NamedTuple):
    """The effect of consecutive objects: erase `clear`, then fill `dark`."""

    dark: _Spans
    clear: _Spans


_NO_SPANS = _Spans(np.empty(0, np.int32), np.empty(0, np.int32))


def rasterize_drawing(drawing: Drawing, to_pixels: Array, size: tuple[int, int]) -> Array:
    """Return the fraction of each pixel that `drawing` covers, as uint8 (height, width) from 0 to 255.

    `to_pixels` is a 2x3 matrix from mm to px without rotation; `size` is (width, height). `is_negative` is not applied.
    """
    width, height = size
    if width > MAX_WIDTH_PX:
        raise PcbscopeError(f"a width of {width:,} px exceeds the limit of {MAX_WIDTH_PX:,}; lower --dpi")
    coverage = np.zeros((height, width), np.uint8)
    if not len(drawing):
        return coverage
    converter = _ScanConverter(drawing, to_pixels, size)
    band_height = max(_BAND_PIXEL_COUNT // width, 1)
    for top in range(0, height, band_height):
        band = coverage[top : top + band_height]
        spans = converter.compute_spans(top * SUBPIXEL_ROW_COUNT, (top + len(band)) * SUBPIXEL_ROW_COUNT)
        if len(spans.starts):
            band[:] = _compute_coverage(spans, len(band), width)
    return coverage


class _ScanConverter:
    """Holds a drawing in subpixel units, with integer y at the centers of the subpixel rows."""

    def __init__(self, drawing: Drawing, to_pixels: Array, size: tuple[int, int]):
        subpixel_counts = np.array([SUBPIXEL_COLUMN_COUNT, SUBPIXEL_ROW_COUNT])
        scale = np.tile(np.diag(to_pixels) * subpixel_counts, 2)
        shift = np.tile(to_pixels[:, 2] * subpixel_counts - (0, 0.5), 2)
        edges, offsets = drawing.edge_table
        self._edges = edges * scale
        self._segments = drawing.segments * scale + shift
        self._is_dark = drawing.is_dark
        self._first_edges = offsets[drawing.shape_indices]
        self._edge_counts = np.diff(offsets)[drawing.shape_indices]
        self._row_ranges = np.sort((drawing.boxes * scale + shift)[:, 1::2], axis=1)
        self._max_column = size[0] * SUBPIXEL_COLUMN_COUNT

        x1, y1, x2, y2 = self._edges.T
        self._orientations = np.sign(np.add.reduceat(x1 * y2 - x2 * y1, offsets[:-1]))[drawing.shape_indices]
        row_count = size[1] * SUBPIXEL_ROW_COUNT
        shape_crossings = np.add.reduceat(np.minimum(np.abs(y2 - y1), row_count), offsets[:-1])
        sweep_crossings = 2 * np.minimum(np.abs(self._segments[:, 3] - self._segments[:, 1]), row_count)
        operation_count = (self._edge_counts + shape_crossings[drawing.shape_indices] + sweep_crossings).sum()
        if not operation_count <= MAX_OPERATION_COUNT:
            raise PcbscopeError(
                f"rendering it takes {operation_count:,.0f} steps, over the limit of {MAX_OPERATION_COUNT:,}; "
                "lower --dpi"
            )

    def compute_spans(self, first_row: int, end_row: int) -> _Spans:
        """Return the dark spans of the subpixel rows from `first_row` up to `end_row`."""
        objects = np.flatnonzero((self._row_ranges[:, 0] < end_row) & (self._row_ranges[:, 1] >= first_row))
        batch_numbers = np.cumsum(self._edge_counts[objects]) // _BATCH_EDGE_COUNT
        paint = _Paint(_NO_SPANS, _NO_SPANS)
        for batch in np.split(objects, np.flatnonzero(np.diff(batch_numbers)) + 1):
            edges, owners = self._create_edges(batch)
            batch_paint = self._scan_edges(edges, owners, self._is_dark[batch], range(first_row, end_row), first_row)
            paint = _compose_paints([paint, batch_paint])
        return paint.dark

    def _create_edges(self, objects: Array) -> tuple[Array, Array]:
        """Return the boundary edges (count, 4) of `objects`, and for each its index into `objects`."""
        edge_counts = self._edge_counts[objects]
        owners = np.repeat(np.arange(len(objects)), edge_counts)
        edges = self._edges.take(_concatenate_ranges(self._first_edges[objects], edge_counts), axis=0)
        segments = self._segments[objects]
        directions = (segments[:, 2:] - segments[:, :2]) * self._orientations[objects, None]

        # A convex pen's leading edges lie at the end of the stroke, and its trailing edges at the start.
        direction_x, direction_y = np.repeat(directions, edge_counts, axis=0).T
        is_leading = (edges[:, 3] - edges[:, 1]) * direction_x > (edges[:, 2] - edges[:, 0]) * direction_y
        positions = segments.reshape(-1, 2).take(2 * owners + is_leading, axis=0)
        follows_leading = np.roll(is_leading, 1)
        end_indices = np.cumsum(edge_counts)
        follows_leading[end_indices - edge_counts] = is_leading[end_indices - 1]
        corners = np.flatnonzero(is_leading != follows_leading)
        sides = np.tile(edges[corners, :2], 2) + segments[owners[corners]]
        return np.concatenate([edges + np.tile(positions, 2), sides]), np.concatenate([owners, owners[corners]])

    def _scan_edges(self, edges: Array, owners: Array, is_dark: Array, rows: range, band_row: int) -> _Paint:
        end_rows = np.ceil(edges[:, 1::2]).clip(rows.start, rows.stop).astype(np.int64)
        crossing_counts = np.abs(end_rows[:, 1] - end_rows[:, 0])
        visible = np.flatnonzero(crossing_counts)
        if not len(visible):
            return _Paint(_NO_SPANS, _NO_SPANS)
        edges = edges.take(visible, axis=0)
        owners = owners[visible]
        if crossing_counts.sum() > _BATCH_CROSSING_COUNT and len(rows) > 1:
            halves = (rows[: len(rows) // 2], rows[len(rows) // 2 :])
            return _compose_paints([self._scan_edges(edges, owners, is_dark, half, band_row) for half in halves])

        crossing_counts = crossing_counts[visible]
        crossing_rows = _concatenate_ranges(np.minimum(end_rows[visible, 0], end_rows[visible, 1]), crossing_counts)
        x1, y1, x2, y2 = edges.T
        slopes = (x2 - x1) / (y2 - y1)
        columns = np.repeat(x1 - y1 * slopes, crossing_counts) + np.repeat(slopes, crossing_counts) * crossing_rows
        keys = np.rint(columns).clip(0, self._max_column).astype(np.int64)
        keys += (crossing_rows - band_row) * (self._max_column + SUBPIXEL_COLUMN_COUNT)
        keys += np.repeat(owners << _POSITION_BITS, crossing_counts)
        keys.sort()  # by object, row and column; by the even-odd rule, each pair is then a span

        polarity_changes = np.searchsorted(keys, (np.flatnonzero(np.diff(is_dark)) + 1) << _POSITION_BITS)
        positions = keys.astype(np.int32)  # the low bits
        paints = []
        for first, end in pairwise([0, *polarity_changes, len(keys)]):
            if first < end:
                spans = _merge_spans(_Spans(positions[first:end:2], positions[first + 1 : end : 2]))
                is_dark_run = is_dark[keys[first] >> _POSITION_BITS]
                paints.append(_Paint(spans, _NO_SPANS) if is_dark_run else _Paint(_NO_SPANS, spans))
        return _compose_paints(paints)


def _concatenate_ranges(starts: Array, lengths: Array) -> Array:
    return np.asarray(np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()))


def _merge_spans(spans: _Spans) -> _Spans:
    """Return the union of the non-empty list `spans`, sorted and disjoint."""
    starts = np.sort(spans.starts)
    ends = np.sort(spans.ends)
    is_gap = starts[1:] > ends[:-1]
    return _Spans(starts[np.r_[True, is_gap]], ends[np.r_[is_gap, True]])


def _unite_spans(first: _Spans, second: _Spans) -> _Spans:
    if not len(first.starts) or not len(second.starts):
        return first if len(first.starts) else second
    return _merge_spans(_Spans(np.r_[first.starts, second.starts], np.r_[first.ends, second.ends]))


def _subtract_spans(spans: _Spans, removed: _Spans) -> _Spans:
    if not len(spans.starts) or not len(removed.starts):
        return spans
    gaps = _unite_spans(_Spans(np.r_[-1, spans.ends], np.r_[spans.starts, np.iinfo(np.int32).max]), removed)
    return _Spans(gaps.ends[:-1], gaps.starts[1:])


def _compose_paints(paints: list[_Paint]) -> _Paint:
    """Combine `paints` in order, by halves, so that thousands of polarity changes do not take quadratic time."""
    if len(paints) == 1:
        return paints[0]
    lower = _compose_paints(paints[: len(paints) // 2])
    upper = _compose_paints(paints[len(paints) // 2 :])
    dark = _unite_spans(_subtract_spans(lower.dark, upper.clear), upper.dark)
    return _Paint(dark, _unite_spans(lower.clear, upper.clear))


def _compute_coverage(spans: _Spans, height: int, width: int) -> Array:
    row_length = width + 1  # a span may end at the right border
    changes = np.zeros(height * row_length + 1, np.int16)
    for positions, sign in ((spans.starts, 1), (spans.ends, -1)):
        subpixel_rows, subpixel_columns = np.divmod(positions, row_length * SUBPIXEL_COLUMN_COUNT)
        indices = subpixel_rows // SUBPIXEL_ROW_COUNT * row_length + subpixel_columns // SUBPIXEL_COLUMN_COUNT
        remainders = (subpixel_columns % SUBPIXEL_COLUMN_COUNT).astype(np.int16)
        np.add.at(changes, indices, sign * (SUBPIXEL_COLUMN_COUNT - remainders))
        np.add.at(changes, indices + 1, sign * remainders)
    # Coverage changes at few pixels, so run-length decoding is several times faster than a full cumulative sum.
    run_starts = np.r_[0, np.flatnonzero(changes[1:-1] != 0) + 1]
    values = np.rint(np.cumsum(changes[run_starts]) * (255 / (SUBPIXEL_ROW_COUNT * SUBPIXEL_COLUMN_COUNT)))
    coverage = np.repeat(values.astype(np.uint8), np.diff(run_starts, append=height * row_length))
    return coverage.reshape(height, row_length)[:, :width]

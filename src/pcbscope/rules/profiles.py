"""Cross sections of conductors and gaps, and their sub-pixel widths.

Inside this package, points are pixel indices: the center of the first pixel is (0, 0).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.findings import Segment, create_segment

EDGE_LEVEL = 127.5
MIN_MATERIAL_LEVEL = 128  # the same for comparisons of uint8 arrays, which a float would convert
_MAX_REMAP_COLUMNS = 32_704  # cv2.remap takes fewer than 32,767
_BATCH_SIZE = 1024  # sections; keeps the temporary arrays in the cache
_SEARCH_MARGIN_PX = 4.0  # a profile extends this far beyond each nominal edge, plus a fraction of the width
_SEARCH_MARGIN_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class CrossSections:
    """Parallel arrays, with one row for each line across a conductor or a gap of the reference."""

    centers: Array  # float32 (count, 2)
    normals: Array  # float32 (count, 2), unit vectors across the feature
    widths: Array  # float32 (count,), px
    materials: Array  # int8 (count,), values of `Material`
    tapers: Array  # float32 (count,), px of half width gained for each px along the feature

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join at least one part."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, index: Array | slice) -> Self:
        if isinstance(index, slice):
            return type(self)(*(column[index] for column in vars(self).values()))
        indices = np.flatnonzero(index) if index.dtype == bool else index
        return type(self)(*(column.take(indices, axis=0) for column in vars(self).values()))

    @property
    def tangents(self) -> Array:
        """Unit vectors (count, 2) along the feature."""
        return np.asarray(self.normals[:, ::-1] * np.array([-1, 1], np.float32))

    def translate(self, offsets: Array) -> Self:
        """Move the centers by `offsets`, which is (2,) or (count, 2)."""
        return replace(self, centers=(self.centers + offsets).astype(np.float32))

    def repeat_along(self, distances: Array) -> Self:
        """Repeat each section at `distances` (k,) px along the feature. The copies of a section are consecutive."""
        copies = self[np.repeat(np.arange(len(self)), len(distances))]
        return copies.translate(copies.tangents * np.tile(distances, len(self))[:, None])

    def get_segment(self, index: int) -> Segment:
        """Return the line from one nominal edge of section `index` to the other."""
        half = self.normals[index] * self.widths[index] / 2
        return create_segment(self.centers[index] - half, self.centers[index] + half)


def sample_image(image: Array, x: Array, y: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Sample `image` at the coordinates `x` and `y`, both (rows, columns). Its border is replicated."""
    # cv2.remap is several times faster on one long row than on many short ones.
    columns = np.asarray(x, np.float32).reshape(1, -1)
    rows = np.asarray(y, np.float32).reshape(1, -1)
    samples = np.empty(columns.shape, image.dtype)
    for start in range(0, x.size, _MAX_REMAP_COLUMNS):
        part = np.s_[:, start : start + _MAX_REMAP_COLUMNS]
        cv2.remap(image, columns[part], rows[part], interpolation, samples[part], cv2.BORDER_REPLICATE)
    return samples.reshape(x.shape)


def sample_lines(
    image: Array, centers: Array, vectors: Array, steps: Array, interpolation: int = cv2.INTER_LINEAR
) -> Array:
    """Sample `image` at `centers + step * vectors`, both (count, 2), for each of `steps`. Returns (count, steps)."""
    basis = np.ones((2, len(steps)), np.float32)
    basis[1] = steps
    lines = np.empty((2, len(centers), 2), np.float32)
    lines[..., 0] = centers.T
    lines[..., 1] = vectors.T
    return sample_image(image, lines[0] @ basis, lines[1] @ basis, interpolation)


def find_points(mask: Array) -> Array:
    """Return the (x, y) indices (count, 2) of the pixels that are not zero in `mask`, which is bool or uint8."""
    rows, columns = np.divmod(np.flatnonzero(mask.view(bool)), mask.shape[1])
    return np.column_stack([columns, rows])


def get_pixels(image: Array, points: Array) -> Array:
    """Return the pixels of `image` nearest to `points` (count, 2), clamped to the image."""
    columns, rows = (points.T + 0.5).astype(np.intp)
    return np.asarray(image.take(np.ravel_multi_index((rows, columns), image.shape, mode="clip")))


def convert_to_material(values: Array, materials: Array) -> Array:
    """Invert the rows of the uint8 copper fractions `values` whose material is a gap, so that 255 is the material."""
    inversion = (materials >> 1).view(np.uint8)  # 0 for copper, 255 for a gap
    return np.asarray(values ^ inversion.reshape(-1, *[1] * (values.ndim - 1)))


def is_fully_valid(sections: CrossSections, valid: Array, margin: float) -> Array:
    """Whether each section, extended by `margin` px beyond both edges, lies inside the image and the mask `valid`."""
    vectors = sections.normals * (sections.widths[:, None] / 2 + margin)
    extent = np.abs(vectors)
    is_inside = ((sections.centers >= extent) & (sections.centers + extent + 1 <= valid.shape[::-1])).all(axis=1)
    samples = sample_lines(valid, sections.centers, vectors, np.linspace(-1, 1, 13), cv2.INTER_NEAREST)
    return np.asarray(is_inside & samples.all(axis=1))


def measure_extents(image: Array, sections: CrossSections) -> Array:
    """Measure the px of each section's material in the copper fraction `image`, before and after its center.

    Returns (count, 2); the sum is the width. Material counts if it lies between the nominal edges, or continues a run
    that does. Misregistration therefore moves a width between the two columns, and does not change it.
    """
    extents = np.empty((len(sections), 2), np.float32)
    for start in range(0, len(sections), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        extents[batch] = _measure_batch(image, sections[batch])
    return extents


def measure_widths(image: Array, sections: CrossSections) -> Array:
    """Measure the px (count,) of each section's material in the copper fraction `image`."""
    extents = measure_extents(image, sections)
    return np.asarray(extents[:, 0] + extents[:, 1])


def _measure_batch(image: Array, sections: CrossSections) -> Array:
    """Sample both halves of each section outward, in steps of 1 px. The profiles lie end to end in one flat array."""
    half_widths = np.repeat(sections.widths / 2, 2)
    counts = (half_widths * (1 + 2 * _SEARCH_MARGIN_FRACTION) + _SEARCH_MARGIN_PX).astype(np.intp) + 2
    ends = np.cumsum(counts)
    starts = ends - counts
    steps = np.arange(ends[-1], dtype=np.float32) - np.repeat(starts.astype(np.float32), counts)
    centers = np.repeat(sections.centers.T.astype(np.float32), 2, axis=1)
    directions = np.repeat(sections.normals.T.astype(np.float32), 2, axis=1)
    directions[:, ::2] *= -1
    x, y = np.repeat(centers, counts, axis=1) + np.repeat(directions, counts, axis=1) * steps
    samples = convert_to_material(sample_image(image, x, y), np.repeat(sections.materials, counts[::2] * 2))

    # The part of each step that lies above the edge level, by linear interpolation.
    high = np.maximum(samples[:-1], samples[1:])
    rise = high - np.minimum(samples[:-1], samples[1:])
    covered = np.zeros(len(samples), np.float32)
    np.clip((high - np.float32(EDGE_LEVEL)) / (rise + np.float32(1e-3)), 0, 1, out=covered[:-1])

    # A profile ends at the first sample from the nominal edge outward that is not of the material.
    is_end = samples < MIN_MATERIAL_LEVEL
    is_end[ends - 1] = True
    candidates = np.flatnonzero(is_end)
    run_ends = candidates[candidates.searchsorted(starts + np.ceil(half_widths - 0.5).astype(np.intp))]
    sums = np.add.reduceat(covered, np.column_stack([starts, run_ends]).ravel())[::2]
    return np.asarray((sums * (run_ends > starts)).reshape(-1, 2))

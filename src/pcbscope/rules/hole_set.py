"""Holes and slots as parallel arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pcbscope.core.types import Array, Hole, Mask
from pcbscope.rules.profiles import sample_image

_DRAWING_SHIFT = 4  # fractional bits of OpenCV's drawing coordinates


@dataclass(frozen=True, eq=False)
class HoleSet:
    """Parallel arrays of holes, in pixel indices. A slot is a circle swept along its axis."""

    centers: Array  # (count, 2)
    half_axes: Array  # (count, 2) from the center to the center of one end; zero for a round hole
    radii: Array  # (count,); NaN for a hole that could not be measured

    @classmethod
    def from_holes(cls, holes: Sequence[Hole]) -> Self:
        """Convert `holes`, which count from pixel corners."""
        table = np.array([hole[:5] for hole in holes], float).reshape(-1, 5)
        return cls((table[:, :2] + table[:, 3:]) / 2 - 0.5, (table[:, 3:] - table[:, :2]) / 2, table[:, 2] / 2)

    def __len__(self) -> int:
        return len(self.radii)

    def __getitem__(self, index: Array) -> Self:
        return type(self)(self.centers[index], self.half_axes[index], self.radii[index])

    def compute_rays(self, ray_count: int) -> tuple[Array, Array]:
        """Return the origins (count, ray_count, 2) and the directions (ray_count, 2) of rays towards each rim."""
        angles = (np.arange(ray_count) + 0.25) * 2 * np.pi / ray_count
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        ends = np.sign(self.half_axes @ directions.T)
        return self.centers[:, None] + ends[..., None] * self.half_axes[:, None], directions

    def sample_rims(self, image: Array, ray_count: int, offsets: Array | float = 0.0) -> Array:
        """Return the pixels (count, ray_count) of `image` that lie `offsets` px outside each rim."""
        origins, directions = self.compute_rays(ray_count)
        distances = self.radii[:, None] + offsets
        x, y = (origins[..., axis] + directions[:, axis] * distances for axis in (0, 1))
        return sample_image(image, x, y, cv2.INTER_NEAREST)

    def compute_rim_distance(self, point: Array) -> float:
        """Return the px from `point` (x, y) to the nearest rim. It is negative inside a hole."""
        offsets = point - self.centers
        lengths = np.maximum(np.square(self.half_axes).sum(axis=1), 1e-9)
        positions = ((offsets * self.half_axes).sum(axis=1) / lengths).clip(-1, 1)
        distances = np.linalg.norm(offsets - positions[:, None] * self.half_axes, axis=1) - self.radii
        return float(distances.min(initial=np.inf))

    def find_overlapping(self) -> Array:
        """Return for each hole whether it touches another."""
        bounding_radii = np.linalg.norm(self.half_axes, axis=1) + self.radii
        order = np.argsort(self.centers[:, 0] - bounding_radii)
        holes = self[order]
        bounding_radii = bounding_radii[order]
        ends = (holes.centers[:, 0] - bounding_radii).searchsorted(holes.centers[:, 0] + bounding_radii)
        is_overlapping = np.zeros(len(self), bool)
        for index, end in enumerate(ends.tolist()):
            # The later holes that overlap this one in x, and are near enough in y.
            others = np.arange(index + 1, end)
            others = others[
                np.abs(holes.centers[others, 1] - holes.centers[index, 1])
                < bounding_radii[others] + bounding_radii[index]
            ]
            if len(others):
                touching = others[
                    holes._compute_axis_distances(index, others) < holes.radii[others] + holes.radii[index]
                ]
                # A hole that the drill file lists twice is still one round hole.
                touching = touching[(holes.centers[touching] != holes.centers[index]).any(axis=1)]
                is_overlapping[order[touching]] = True
                is_overlapping[order[index]] |= len(touching) > 0
        return is_overlapping

    def _compute_axis_distances(self, index: int, others: Array) -> Array:
        """Return the approximate px between the axis of hole `index` and the axis of each of `others`."""
        points = self.centers[others, None] + np.linspace(-1, 1, 17)[:, None] * self.half_axes[others, None]
        offsets = points - self.centers[index]
        axis = self.half_axes[index]
        positions = (offsets @ axis / max(axis @ axis, 1e-9)).clip(-1, 1)
        return np.asarray(np.linalg.norm(offsets - positions[..., None] * axis, axis=2).min(axis=1))

    def fill_mask(self, mask: Mask, value: int, margin: float, origin: Array | tuple[int, int] = (0, 0)) -> None:
        """Fill the holes, grown by `margin` px, with `value` in `mask`, whose first pixel lies at `origin`."""
        ends = np.stack([self.centers - self.half_axes, self.centers + self.half_axes], axis=1) - origin
        fixed_ends = np.rint(ends * 2**_DRAWING_SHIFT).astype(int).tolist()
        for (start, end), radius in zip(fixed_ends, np.maximum(self.radii + margin, 0.5).tolist(), strict=True):
            if start == end:
                cv2.circle(mask, start, round(radius * 2**_DRAWING_SHIFT), (value,), cv2.FILLED, shift=_DRAWING_SHIFT)
            else:
                cv2.line(mask, start, end, (value,), round(2 * radius), shift=_DRAWING_SHIFT)

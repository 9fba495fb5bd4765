"""Which material the reference predicts at each pixel of the aligned frame, at each production stage."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask
from pcbscope.imaging.morphology import binarize_mask, create_square_kernel, dilate_mask, keep_border_components
from pcbscope.segmentation.blur import select_edge_profiles
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.sampling import SampleGrid, select_cell_size

PAD_SLOPE_MM = 0.07
SEAM_WIDTH_PX = 2
MIN_PAD_SLOPE_PX = 3
HOLE_ZONE_MARGIN_MM = 0.2  # how far from its nominal position a hole is looked for


@dataclass(frozen=True, eq=False)
class MaterialLayers:
    """The reference in the aligned frame. All arrays are uint8 (height, width), with 255 for the material."""

    copper: Array  # antialiased, without the holes cut out
    board: Mask  # the area to inspect
    interior: Mask  # the part of `board` that cannot be background: all of it, if the outline is known
    pixels_per_mm: float  # for a reference without a scale, an estimate from its trace width
    holes: Array | None = None
    mask_openings: Array | None = None
    legend: Array | None = None
    unlabeled: Mask | None = None  # in a reference photo, whatever is neither of its two main materials

    @property
    def has_outline(self) -> bool:
        return self.interior is self.board


class Zone(NamedTuple):
    """A set of pixels, as flat indices into the image and into the sample grid."""

    pixels: Array
    cells: Array


@dataclass(frozen=True, eq=False)
class MaterialMap:
    """The masks and sample grids of `layers`, each computed on first use."""

    layers: MaterialLayers
    is_finished: bool
    config: SegmentationConfig

    @property
    def cell_size(self) -> int:
        return select_cell_size(self.layers.copper.shape)

    @cached_property
    def copper(self) -> Mask:
        return binarize_mask(self.layers.copper)

    @cached_property
    def holes(self) -> Mask:
        return self._binarize_layer(self.layers.holes)

    @cached_property
    def openings(self) -> Mask:
        return self._binarize_layer(self.layers.mask_openings if self.is_finished else None)

    @cached_property
    def legend(self) -> Mask:
        """Fabs remove the ink from pads."""
        return self._binarize_layer(self.layers.legend if self.is_finished else None) & ~self.openings

    @cached_property
    def visible(self) -> Mask:
        return np.asarray(self.layers.board & ~self.hidden)

    @cached_property
    def hidden(self) -> Mask:
        """What the design's own legend hides, and the vias that its mask covers."""
        hidden = self._dilate(self.legend, self.config.legend_tolerance_mm) & ~self.openings
        if self.is_finished and self.layers.mask_openings is not None:
            hidden |= self._dilate(self.holes & ~self.openings, self.config.mask_tolerance_mm)
        return np.asarray(hidden)

    @cached_property
    def measurable(self) -> Mask:
        """`visible`, except around a reference photo's background, and where a pad's slope shades its trace."""
        unlabeled = self.layers.unlabeled
        if unlabeled is None:
            return self.visible
        background = np.pad(keep_border_components(unlabeled), 1, constant_values=255)
        margin = self._dilate(background, self.config.background_margin_mm)[1:-1, 1:-1]
        slope_px = max(PAD_SLOPE_MM * self.layers.pixels_per_mm, MIN_PAD_SLOPE_PX)
        conductors = self.copper & ~unlabeled
        # Between copper and a dark hole, the blur passes through the substrate's color.
        seam = dilate_mask(unlabeled, SEAM_WIDTH_PX) & dilate_mask(conductors, SEAM_WIDTH_PX) & ~unlabeled
        pad_slope = dilate_mask(unlabeled, slope_px) & conductors
        return np.asarray(self.visible & ~(margin | seam | pad_slope))

    @cached_property
    def exposed(self) -> Mask:
        return self._dilate(self.openings, self.config.mask_tolerance_mm)

    @cached_property
    def drilled(self) -> Mask:
        return self._dilate(self.holes, HOLE_ZONE_MARGIN_MM)

    @cached_property
    def two_tone(self) -> Mask:
        """Where only two colors are expected: those of substrate and of conductors."""
        area = self.visible & ~self.exposed & ~self._dilate(self.holes, self.config.mask_tolerance_mm)
        return np.asarray(area if self.layers.unlabeled is None else area & ~self.layers.unlabeled & self.measurable)

    @cached_property
    def copper_edges(self) -> Mask:
        return np.asarray(
            self.copper & cv2.bitwise_not(cv2.erode(self.copper, create_square_kernel(3))) & self.layers.board
        )

    @cached_property
    def foreign_zone(self) -> Mask:
        """Where a third color is a third material. On the slope of a copper edge, it is a reflection."""
        glint_zone = self._dilate(self.copper_edges, self.config.glint_distance_mm)
        return np.asarray(self.two_tone & (~glint_zone | self.near_legend))

    @cached_property
    def substrate_grid(self) -> SampleGrid:
        return SampleGrid.from_mask(~self.copper, self.two_tone & self.layers.interior)

    @cached_property
    def conductor_grid(self) -> SampleGrid:
        return SampleGrid.from_mask(self.copper, self.two_tone)

    @cached_property
    def pad_grid(self) -> SampleGrid:
        return SampleGrid.from_mask(self.copper & self.openings & ~self.holes, self.layers.board)

    @cached_property
    def laminate_grid(self) -> SampleGrid:
        return SampleGrid.from_mask(self.openings & ~self.copper & ~self.holes, self.layers.board & ~self.drilled)

    @cached_property
    def hole_grid(self) -> SampleGrid:
        return SampleGrid.from_mask(self.holes, self.visible)

    @cached_property
    def near_legend(self) -> Mask:
        return self._dilate(self.legend, self.config.max_legend_offset_mm)

    @cached_property
    def edge_profiles(self) -> Array:
        return select_edge_profiles(self.copper & self.layers.board)

    @cached_property
    def pad_zone(self) -> Zone:
        return self._index_zone(self.exposed & self.visible)

    @cached_property
    def hole_zone(self) -> Zone:
        return self._index_zone(self.drilled & self.visible)

    def _binarize_layer(self, layer: Array | None) -> Mask:
        return np.zeros_like(self.layers.copper) if layer is None else binarize_mask(layer)

    def _dilate(self, mask: Mask, distance_mm: float) -> Mask:
        return dilate_mask(mask, distance_mm * self.layers.pixels_per_mm) if cv2.hasNonZero(mask) else mask

    def _index_zone(self, mask: Mask) -> Zone:
        pixels = np.flatnonzero(mask)
        y, x = np.divmod(pixels, mask.shape[1])
        grid_columns = self.substrate_grid.x.shape[1]
        return Zone(pixels, y // self.cell_size * grid_columns + x // self.cell_size)

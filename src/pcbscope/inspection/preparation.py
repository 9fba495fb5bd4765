"""Everything that an inspection derives from the reference alone. It is computed once and cached with the reference."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from pcbscope.comparison.expected_photo import LayerWeights
from pcbscope.core.cache import BoundedCache
from pcbscope.core.errors import NotInspectableError, add_error_context
from pcbscope.core.types import MM_PER_INCH, Array, ImageArray, Mask, Modality, Polarity
from pcbscope.imaging.channels import RGB_CHANNEL_COUNT, convert_channels
from pcbscope.imaging.io import BoardImage
from pcbscope.imaging.morphology import binarize_mask, dilate_mask
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.inference.scale_selection import select_working_scale
from pcbscope.inspection.config import InspectionConfig
from pcbscope.inspection.reference_copper import DEFAULT_FEATURE_WIDTH_PX, MAX_ENLARGEMENT, ReferenceCopper
from pcbscope.reference.reference import Reference
from pcbscope.reference.scaled import ScaledReference, resize_layer
from pcbscope.rules.geometry import ReferenceGeometry
from pcbscope.rules.limits import Limits
from pcbscope.segmentation.labeling import segment_reference_photo
from pcbscope.segmentation.materials import MaterialLayers, MaterialMap

HULL_MARGIN_PX = 4
MIN_REDUCTION = 0.4  # without a scale in mm, a capture is never reduced further for the network


def prepare_reference(
    reference: Reference, copper: ReferenceCopper, capture_scale: float, config: InspectionConfig
) -> PreparedReference:
    """Return `reference` in the aligned frame of a capture that has `capture_scale` px for each of its px."""
    capture_width = copper.feature_width_px * capture_scale
    if capture_width < config.preparation.min_feature_width_px:
        raise NotInspectableError(
            f"too few pixels across a trace: {capture_width:.1f}; capture the board at a higher resolution"
        )
    steps = config.preparation.scale_steps_per_octave
    scale = 2 ** (round(math.log2(capture_scale) * steps) / steps)
    return reference.get_cached(
        ("prepared", scale, config), lambda: PreparedReference(ScaledReference(reference, scale), copper, config)
    )


@dataclass(frozen=True, eq=False)
class PreparedReference:
    """A reference in one aligned frame. Each part is computed on first use."""

    scaled: ScaledReference
    source_copper: ReferenceCopper
    config: InspectionConfig
    _cache: BoundedCache = field(default_factory=lambda: BoundedCache(12))

    @property
    def reference(self) -> Reference:
        return self.scaled.reference

    @property
    def is_photo(self) -> bool:
        return self.reference.modality is Modality.PHOTO

    @property
    def feature_width_px(self) -> float:
        return self.source_copper.feature_width_px * self.scaled.scale

    @property
    def pixels_per_mm(self) -> float | None:
        return self.reference.dpi and self.reference.dpi / MM_PER_INCH * self.scaled.scale

    @property
    def limits(self) -> Limits:
        """If the polarity is unknown, a width may be a spacing, so the stricter limit holds for both."""
        limits = self.reference.limits
        if self.source_copper.polarity is not Polarity.UNKNOWN:
            return limits
        strictest = min(limits.width_reduction, limits.spacing_reduction)
        return limits.model_copy(update={"width_reduction": strictest, "spacing_reduction": strictest})

    @cached_property
    def layers(self) -> MaterialLayers:
        scaled = self.scaled
        artwork = self.reference.artwork
        copper = scaled.resize(self.source_copper.fraction)
        pixels_per_mm = self.pixels_per_mm or self.feature_width_px / self.config.preparation.typical_feature_width_mm
        board = np.full_like(copper, 255)
        if artwork and artwork.board is not None:
            outside = np.pad(~binarize_mask(scaled.resize(artwork.board)), 1, constant_values=255)
            board = ~dilate_mask(outside, self.config.preparation.outline_tolerance_mm * pixels_per_mm)[1:-1, 1:-1]
        if self.reference.ignored is not None:
            board &= ~binarize_mask(scaled.resize(self.reference.ignored))
        has_outline = self.is_photo or (artwork is not None and artwork.board is not None)
        unlabeled = self.source_copper.unlabeled
        return MaterialLayers(
            copper,
            board,
            interior=board if has_outline else board & _fill_hull(copper),
            pixels_per_mm=pixels_per_mm,
            holes=scaled.draw_holes(),
            mask_openings=scaled.resize(artwork.mask_openings)
            if artwork and artwork.mask_openings is not None
            else None,
            legend=scaled.resize(artwork.legend) if artwork and artwork.legend is not None else None,
            unlabeled=None if unlabeled is None else binarize_mask(scaled.resize(unlabeled)),
        )

    @cached_property
    def bare_materials(self) -> MaterialMap:
        return MaterialMap(self.layers, is_finished=False, config=self.config.segmentation)

    @cached_property
    def finished_materials(self) -> MaterialMap:
        return MaterialMap(self.layers, is_finished=True, config=self.config.segmentation)

    @cached_property
    def photo(self) -> ImageArray:
        """The reference photo, as RGB."""
        return convert_channels(self.scaled.resize(self.reference.pixels()), RGB_CHANNEL_COUNT)

    @cached_property
    def geometry(self) -> ReferenceGeometry:
        copper = segment_reference_photo(self.photo, self.bare_materials) if self.is_photo else self.layers.copper
        is_ideal = self.reference.artwork is not None
        scaled = self.scaled
        return ReferenceGeometry(
            copper, self.layers.board, scaled.holes, scaled.net_points, self.pixels_per_mm, is_ideal
        )

    @property
    def copper_edges(self) -> Mask:
        return self.bare_materials.copper_edges

    def get_cached[Value](self, key: Hashable, factory: Callable[[], Value]) -> Value:
        """Return what `factory` derives from this frame, computing it once for each `key`."""
        return self._cache.get_or_create(key, factory)

    def get_resized(self, name: str, layer: Array, size: tuple[int, int]) -> Array:
        """Return `layer`, which is cached as `name`, resized to `size` (width, height)."""
        return self._cache.get_or_create((name, size), lambda: resize_layer(layer, size))

    def get_layer_weights(self, materials: MaterialMap, size: tuple[int, int]) -> LayerWeights:
        """Return the layers of `materials` at `size` (width, height), for rendering."""
        key = ("weights", materials.is_finished, size)
        return self._cache.get_or_create(key, lambda: LayerWeights.from_materials(materials, size))

    def select_working_scale(self, metadata: ModelMetadata, dpi: float | None) -> float:
        """Return the scale from the aligned frame to the input of a model. `dpi` is that of the reference frame."""
        if metadata.kind is Modality.PHOTO and not self.is_photo:
            return self._select_artwork_scale(metadata)

        # A reference photo is judged at the capture's resolution, so that its own resolution makes no difference.
        frame_scale = self.scaled.scale if self.is_photo else 1

        def select_reference_scale() -> float:
            image = BoardImage(self.photo) if self.is_photo else self.reference.image
            with add_error_context(
                f"the reference {self.reference.name}, at this image's resolution", NotInspectableError
            ):
                return select_working_scale(image, metadata, dpi and dpi * frame_scale, self.reference.modality)

        resolution = (metadata.scale, metadata.fit, metadata.dpi, metadata.feature_widths, metadata.usual_board)
        key = ("working scale", frame_scale, resolution, dpi and metadata.dpi and round(math.log2(dpi) * 16))
        return self.reference.get_cached(key, select_reference_scale) * frame_scale / self.scaled.scale

    def _select_artwork_scale(self, metadata: ModelMetadata) -> float:
        trained_width = metadata.usual_board[0] if metadata.usual_board else DEFAULT_FEATURE_WIDTH_PX
        scale = trained_width / self.feature_width_px
        if not self.pixels_per_mm:
            return float(np.clip(scale, MIN_REDUCTION, MAX_ENLARGEMENT))
        bounds = (self.config.preparation.min_working_px_per_mm, self.config.preparation.max_working_px_per_mm)
        return min(float(np.clip(scale * self.pixels_per_mm, *bounds)) / self.pixels_per_mm, MAX_ENLARGEMENT)


def _fill_hull(copper: Array) -> Mask:
    hull = np.zeros_like(copper)
    contours = cv2.findContours(binarize_mask(copper), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if contours:
        corners = cv2.convexHull(np.concatenate(contours))
        cv2.fillConvexPoly(hull, corners, 255)
        cv2.polylines(hull, [corners], True, 255, 2 * HULL_MARGIN_PX)
    return hull

"""Renders what a defect-free board would look like in a photo's own light, for the network to compare it with."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray
from pcbscope.segmentation.color_model import ColorModel
from pcbscope.segmentation.materials import MaterialMap
from pcbscope.segmentation.photo import BoardColors

EDGE_SIGMA_PX = 0.6


class LayerWeights(NamedTuple):
    """The area that each material covers in each pixel, as float32 (height, width) from 0 to 1."""

    copper: Array
    pads: Array
    holes: Array

    @classmethod
    def from_materials(cls, materials: MaterialMap, size: tuple[int, int]) -> Self:
        """Resample `materials` to `size`, which is (width, height)."""
        copper = materials.layers.copper
        layers: tuple[Array, ...] = (copper, copper & materials.openings, materials.holes)
        resized = (cv2.resize(layer, size, interpolation=cv2.INTER_AREA) for layer in layers)
        return cls(*(cv2.GaussianBlur(layer / np.float32(255), (0, 0), EDGE_SIGMA_PX) for layer in resized))


def render_expected_photo(weights: LayerWeights, colors: BoardColors, shows_holes: bool) -> ImageArray:
    """Paint each layer of `weights` in its local color from `colors`. Returns RGB of the size of `weights`."""
    size = weights.copper.shape[::-1]

    def enlarge_colors(field: Array) -> ImageArray:
        return cv2.resize(field.clip(0, 255).round().astype(np.uint8), size)

    expected = enlarge_colors(colors.conductor.background)
    layers: list[tuple[Array, ColorModel | None]] = [
        (weights.copper, colors.conductor),
        (weights.pads, colors.pad),
        (weights.holes, colors.hole if shows_holes else None),
    ]
    for weight, model in layers:
        if model:
            expected = cv2.blendLinear(
                enlarge_colors(model.background + model.difference), expected, weight, 1 - weight
            )
    return expected

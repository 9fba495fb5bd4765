"""What registration derives from a reference alone. Each part is computed once, when it is first needed."""

import copy
import math
from collections.abc import Callable, Hashable
from functools import cached_property

import cv2
import numpy as np

from pcbscope.core.cache import BoundedCache
from pcbscope.core.types import Array, Mask, Modality
from pcbscope.imaging.io import resize_image
from pcbscope.imaging.morphology import create_square_kernel
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.reference.reference import Reference

LEGEND_CHANNEL = 1  # in the appearances of artwork; the others hold the metal and the laminate

_MAX_RENDERED_PIXEL_COUNT = 2048**2
_MAX_CACHE_ENTRIES = 2048
_BOUNDS_THUMBNAIL_PX = 256
_BOUNDS_MARGIN = 0.02  # of the long side
_MIN_BOUNDS_FRACTION = 0.15  # of the reference's long side; a lone pad defines no frame of its own
_MIN_EDGE_STEP = 12  # gray levels
_COVERED_COPPER_CONTRAST = 0.35  # relative to exposed pads and legend


class Template:
    """A reference, prepared for registration. All coordinates are in the reference frame."""

    def __init__(self, reference: Reference):
        self.artwork = reference.artwork
        self.ignored: Mask | None = reference.ignored
        self.is_scan = reference.modality == Modality.SCAN
        self.size = (reference.width, reference.height)
        self.pixels = reference.pixels()
        self.pyramid = ImagePyramid(self.pixels)
        board = self.artwork.board if self.artwork else None
        self.board_pyramid = None if board is None else ImagePyramid(board)
        self.ignored_pyramid = None if self.ignored is None else ImagePyramid(self.ignored)
        self.allows_mirroring = bool(self.artwork and self.artwork.seen_from == "either side")
        self._cache = BoundedCache(_MAX_CACHE_ENTRIES)

    def get_cached[Value](self, key: Hashable, factory: Callable[[], Value]) -> Value:
        """Return the value stored under `key`, calling `factory` the first time."""
        return self._cache.get_or_create(key, factory)

    def crop_template(self, bounds: Array) -> Template:
        """Return a template of the part `bounds` (x1, y1, x2, y2), which shares the images of this one."""
        part = copy.copy(self)
        part.bounds = bounds
        part._cache = BoundedCache(_MAX_CACHE_ENTRIES)
        return part

    @cached_property
    def bounds(self) -> Array:
        """x1, y1, x2, y2 around the board's outline or, without one, around the reference's edges."""
        scale = min(_BOUNDS_THUMBNAIL_PX / max(self.size), 1)
        thumbnail_size = (math.ceil(self.size[0] * scale), math.ceil(self.size[1] * scale))
        thumbnail = self.appearances[0].warp(np.diag([1 / scale, 1 / scale, 1]), thumbnail_size)
        steps = np.atleast_3d(cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, create_square_kernel(3))).max(axis=2)
        x, y, width, height = cv2.boundingRect((steps >= _MIN_EDGE_STEP).astype(np.uint8))
        if not width:
            return np.array([0, 0, *self.size], np.float64)
        extent = np.array([width, height]) / scale
        center = np.array([x, y]) / scale + extent / 2
        half_extent = np.maximum(extent, _MIN_BOUNDS_FRACTION * max(self.size)) / 2 + _BOUNDS_MARGIN * extent.max()
        return np.hstack([np.maximum(center - half_extent, 0), np.minimum(center + half_extent, self.size)])

    @property
    def extent(self) -> Array:
        """The width and height of `bounds`."""
        return np.asarray(self.bounds[2:] - self.bounds[:2])

    @property
    def mean_side(self) -> float:
        """The side of a square with the area of `bounds`."""
        return math.sqrt(self.extent.prod())

    @cached_property
    def appearances(self) -> list[ImagePyramid]:
        """Images with an edge wherever a capture has one: the finished board, then bare copper if that differs."""
        artwork = self.artwork
        if artwork is None:
            return [self.pyramid]
        scale = 2.0 ** -max(math.ceil(math.log2(math.prod(self.size) / _MAX_RENDERED_PIXEL_COUNT) / 2), 0)
        copper = resize_image(artwork.copper, scale)
        material = np.full_like(copper, 255) if artwork.board is None else resize_image(artwork.board, scale).copy()
        material &= ~self.draw_holes(scale, copper.shape)
        copper = _multiply_masks(copper, material)
        empty = np.zeros_like(copper)
        bare = ImagePyramid(cv2.merge([copper, empty, material // 2]), scale)
        if artwork.mask_openings is None and artwork.legend is None:
            return [bare]
        openings = empty if artwork.mask_openings is None else resize_image(artwork.mask_openings, scale)
        legend = empty if artwork.legend is None else _multiply_masks(resize_image(artwork.legend, scale), material)
        legend = _multiply_masks(legend, ~openings)
        metal = cv2.addWeighted(
            _multiply_masks(copper, ~legend),
            _COVERED_COPPER_CONTRAST,
            _multiply_masks(copper, openings),
            1 - _COVERED_COPPER_CONTRAST,
            0,
        )
        return [ImagePyramid(cv2.merge([metal, legend, material]), scale), bare]

    def draw_holes(self, scale: float, shape: tuple[int, ...], growth: float = 1, margin_px: float = 0) -> Mask:
        """Draw the holes into a mask of `shape` at `scale`, with each radius times `growth`, plus `margin_px`."""
        mask = np.zeros(shape[:2], np.uint8)
        fraction_bits = 4
        for hole in self.artwork.holes if self.artwork else ():
            ends = (np.array([(hole.x, hole.y), (hole.end_x, hole.end_y)]) * scale - 0.5) * 2**fraction_bits
            start, end = ends.round().astype(int).tolist()
            radius = hole.diameter * growth * scale / 2 + margin_px
            cv2.circle(mask, start, round(radius * 2**fraction_bits), 255, cv2.FILLED, cv2.LINE_8, fraction_bits)
            if start != end:
                cv2.line(mask, start, end, 255, max(round(2 * radius), 1), cv2.LINE_8, fraction_bits)
        return mask


def get_template(reference: Reference) -> Template:
    """Return the template of `reference`, which is built on the first call."""
    return reference.get_cached("registration template", lambda: Template(reference))


def _multiply_masks(first: Array, second: Array) -> Array:
    return cv2.multiply(first, second, scale=1 / 255)

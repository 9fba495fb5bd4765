"""Tells what else in an image looks like a board, apart from the registered instances."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from pcbscope.core.transforms import create_scaling
from pcbscope.core.types import Array, Boxes, Mask
from pcbscope.imaging.morphology import create_square_kernel, find_regions
from pcbscope.imaging.orientation import compute_length, compute_orientation_field
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.registration.template import Template
from pcbscope.registration.transform import Registration, get_box_corners

_BOARD_SIDE_CELLS = 32
_MAX_IMAGE_SIDE_CELLS = 384
_CELL_PX = 8  # in the thumbnail
_MIN_WIDTH_CELLS = 5  # a lone edge, a tooling hole or a fiducial is narrower
_MIN_AREA_CELLS = 36
_MIN_EDGE_STEP = 12  # gray levels
_EDGE_STEP_RATIO = 0.3  # of the strong edges on the board
_COLOR_TOLERANCE = 36  # gray levels, in any channel
_MIN_MASK_CHROMA = 50  # gray levels; solder mask of any color but black or white has more
_MIN_COLOR_FRACTION = 0.15  # of a set of cells, for a color to be typical of them
_MIN_SLAB_FILL = 0.8  # of its bounding rectangle
_SLAB_SIZE_TOLERANCE = 0.25  # of each side of the board
_MIN_GRAIN_COHERENCE = 0.6  # 1 if all edges are parallel
_MIN_DIFFERENT_FRACTION = 0.3  # of a grid position


class Surroundings:
    """An image as a grid of cells, whose size follows from the registered board `first`."""

    def __init__(self, image: ImagePyramid, template: Template, first: Registration, is_scan: bool):
        self._image = image
        self._first = first
        self._is_scan = is_scan
        self._reference_corners = get_box_corners(np.array([0, 0, *template.size]))
        max_side = max(image.width, image.height)
        self._cell_size = max(math.sqrt(first.area) / _BOARD_SIDE_CELLS, max_side / _MAX_IMAGE_SIDE_CELLS)
        self._size = (math.ceil(image.width / self._cell_size), math.ceil(image.height / self._cell_size))

    def has_room(self) -> bool:
        """Whether there is enough space beside the reference for a noticeable part of another."""
        return bool(
            _remove_narrow_parts(~self._draw_polygons([self._first.map_to_image(self._reference_corners)])).any()
        )

    def find_foreign_boxes(self, instances: Sequence[Registration]) -> Boxes:
        """Return the boxes, in the file frame, of what looks like a board outside `instances`."""
        frames = [instance.map_to_image(self._reference_corners) for instance in instances]
        known: Mask = cv2.dilate(self._draw_polygons(frames), create_square_kernel(3))
        on_board = cv2.erode(self._draw_polygons([self._first.corners]), create_square_kernel(3)) > 0
        if not on_board.any() or not _remove_narrow_parts(~known).any():
            return np.empty((0, 4))
        is_background = self._match_background(known)
        foreign = self._find_circuits(known, on_board, is_background) | self._find_slabs(known, is_background)
        cell_boxes = find_regions(foreign, "", _MIN_AREA_CELLS, gap=_MIN_WIDTH_CELLS).boxes
        return np.minimum(cell_boxes * self._cell_size, [self._image.width, self._image.height] * 2)

    def has_foreground(self, position: Registration) -> bool:
        """Whether something, such as an unetched or a blank board, lies at `position`."""
        inside = self._draw_polygons([position.corners])
        if not inside.any():
            return False
        return bool((~self._match_background(inside))[inside > 0].mean() >= _MIN_DIFFERENT_FRACTION)

    @cached_property
    def _thumbnail(self) -> Array:
        size = (self._size[0] * _CELL_PX, self._size[1] * _CELL_PX)
        return self._image.warp(create_scaling(self._cell_size / _CELL_PX), size)

    @cached_property
    def _colors(self) -> Array:
        return np.atleast_3d(cv2.resize(self._thumbnail, self._size, interpolation=cv2.INTER_AREA)).astype(np.int16)

    @cached_property
    def _edge_steps(self) -> Array:
        """The largest step between neighboring pixels in each cell, in gray levels."""
        steps = cv2.morphologyEx(self._thumbnail, cv2.MORPH_GRADIENT, create_square_kernel(3))
        bands = steps.reshape(self._size[1], _CELL_PX, -1).max(axis=1)
        return np.asarray(bands.reshape(self._size[1], self._size[0], -1).max(axis=2))

    def _find_circuits(self, known: Mask, on_board: Array, is_background: Array) -> Mask:
        """Return the cells outside `known` that are as dense with edges as a board."""
        threshold = max(_MIN_EDGE_STEP, _EDGE_STEP_RATIO * np.percentile(self._edge_steps[on_board], 80))
        is_busy = (self._edge_steps >= threshold) & (known == 0)
        if not self._is_scan:
            # A patterned background of another color, such as graph paper, is no board.
            has_mask_color = (np.ptp(self._colors, axis=2) >= _MIN_MASK_CHROMA) & ~is_background
            is_plausible = (self._match_colors(on_board) | has_mask_color).astype(np.float32)
            is_busy &= cv2.blur(is_plausible, (_MIN_WIDTH_CELLS, _MIN_WIDTH_CELLS)) > _MIN_DIFFERENT_FRACTION
        busy = cv2.morphologyEx(is_busy * np.uint8(255), cv2.MORPH_CLOSE, create_square_kernel(3))
        circuits = _remove_narrow_parts(busy & ~known)
        if self._is_scan or not circuits.any():
            return circuits
        count, components = cv2.connectedComponents(circuits)
        labels = components.astype(np.intp)
        # The edges of wood or brushed metal run one way.
        sums = [np.bincount(labels.ravel(), part.ravel(), count) for part in cv2.split(self._orientations)]
        is_grain = np.hypot(*sums[:2]) > _MIN_GRAIN_COHERENCE * sums[2]
        return np.asarray(circuits * ~is_grain[labels])

    def _find_slabs(self, known: Mask, is_background: Array) -> Mask:
        """Return the cells of the rectangles outside `known` that have the board's size, such as an unetched board."""
        objects = _remove_narrow_parts(~is_background * np.uint8(255) & ~known)
        expected = np.sort(self._first.bounds[2:] - self._first.bounds[:2]) * self._first.scale / self._cell_size
        slabs = np.zeros_like(known)
        for contour in cv2.findContours(objects, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            sides = np.sort(cv2.minAreaRect(contour)[1])
            is_rectangle = cv2.contourArea(contour) >= _MIN_SLAB_FILL * sides.prod()
            if is_rectangle and (np.abs(sides / expected - 1) <= _SLAB_SIZE_TOLERANCE).all():
                cv2.fillPoly(slabs, [contour], 255)
        return slabs

    @cached_property
    def _orientations(self) -> Array:
        """The mean of the orientation field in each cell, and the mean of its length."""
        real, imaginary = cv2.split(compute_orientation_field(self._thumbnail))
        planes = cv2.merge([real, imaginary, compute_length(real, imaginary)])
        return cv2.resize(planes, self._size, interpolation=cv2.INTER_AREA)

    def _match_background(self, excluded: Mask) -> Array:
        """Return which cells have a color that is typical of the image's border, leaving out `excluded`."""
        border = excluded == 0
        border[1:-1, 1:-1] = False
        return self._match_colors(border)

    def _match_colors(self, selection: Array) -> Array:
        """Return which cells have a color that is typical of those in the boolean `selection`."""
        colors = self._colors[selection]
        samples = colors[:: len(colors) // 24 + 1]
        matches = np.zeros(selection.shape, bool)
        for sample in samples:
            is_similar = (
                cv2.inRange(self._colors, sample - float(_COLOR_TOLERANCE), sample + float(_COLOR_TOLERANCE)) > 0
            )
            if is_similar[selection].mean() >= _MIN_COLOR_FRACTION:
                matches |= is_similar
        return matches

    def _draw_polygons(self, polygons: Sequence[Array]) -> Mask:
        mask = np.zeros(self._size[::-1], np.uint8)
        for polygon in polygons:
            cv2.fillConvexPoly(mask, (polygon / self._cell_size - 0.5).clip(-1e4, 1e4).round().astype(np.int32), 255)
        return mask


def _remove_narrow_parts(mask: Mask) -> Mask:
    # Beyond the image counts as empty, or any edge near its border would seem to be a wide area.
    kernel = create_square_kernel(_MIN_WIDTH_CELLS)
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0)

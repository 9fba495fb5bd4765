"""Finds the two main materials of a photo that has no artwork, such as a reference photo."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray, Mask, Stage
from pcbscope.imaging.morphology import create_disk_kernel, keep_border_components, select_range
from pcbscope.segmentation.color_model import fit_color_model
from pcbscope.segmentation.config import SegmentationConfig
from pcbscope.segmentation.edge_sampling import sample_edges
from pcbscope.segmentation.materials import MaterialLayers, MaterialMap
from pcbscope.segmentation.photo import find_foreign_material, fit_board_colors, segment_photo
from pcbscope.segmentation.sampling import ColorSamples, select_cell_size

MIN_STEP_FRACTION = 0.25  # of the selected edges, for the ripples among them to be left out
CLIPPED_LEVEL = 245
FLOOD_STRIDE_PX = 2
UNLABELED_CLOSING_PX = 3
MAX_PAD_HOLE_PX = 56


class MaterialLabels(NamedTuple):
    """The arrays are uint8 (height, width)."""

    bright_fraction: Array  # from 0 for the darker material to 255 for the brighter one
    unlabeled: Mask  # pads, legend, holes and background that have neither color


def label_materials(photo: ImageArray, config: SegmentationConfig) -> MaterialLabels | None:
    """Segment the RGB `photo` into the two materials that meet at its conductors' edges. None if it has no edges."""
    everywhere = np.full(photo.shape[:2], 255, np.uint8)
    edges = sample_edges(photo)
    if edges is None:
        return None
    selected = edges.select_conductor_edges()
    if np.count_nonzero(selected & edges.is_step) >= MIN_STEP_FRACTION * np.count_nonzero(selected):
        selected &= edges.is_step
    points = (edges.bright_points[selected] + edges.dark_points[selected]) / 2
    samples = (
        _scatter_to_grid(points, colors[selected], photo.shape) for colors in (edges.bright_colors, edges.dark_colors)
    )
    cell_size = select_cell_size(photo.shape)
    model = fit_color_model(*samples)
    smooth = cv2.GaussianBlur(photo, (3, 3), 0)
    fraction = _flood_from_edges(smooth, edges.bright_points[selected], edges.dark_points[selected])
    unlabeled = _close_mask(find_foreign_material(smooth, model, cell_size, config))
    # The colors beside edges are only a start. The labels that they give lead to the colors of whole shapes.
    layers = MaterialLayers(fraction, everywhere, everywhere, pixels_per_mm=1, unlabeled=unlabeled)
    materials = MaterialMap(layers, is_finished=False, config=config)
    model = fit_board_colors(photo, everywhere, materials).conductor
    unlabeled = _close_mask(find_foreign_material(smooth, model, cell_size, config))
    if (
        np.median(edges.bright_colors[selected], axis=0).min() < CLIPPED_LEVEL
    ):  # white is a backlight or a sheet of paper
        unlabeled |= keep_border_components(cv2.inRange(smooth, np.full(3, CLIPPED_LEVEL), np.full(3, 255)))
    fraction = model.compute_fraction(smooth, cell_size)
    return MaterialLabels(fraction, unlabeled)


def segment_reference_photo(photo: ImageArray, materials: MaterialMap) -> Array:
    """Return the copper fraction of a reference `photo`, computed exactly as that of the boards compared with it."""
    everywhere = np.full(photo.shape[:2], 255, np.uint8)
    colors = fit_board_colors(photo, everywhere, materials)
    return segment_photo(photo, everywhere, materials, colors, Stage.DRILLED).copper.fraction


def _flood_from_edges(photo: ImageArray, bright_points: Array, dark_points: Array) -> Mask:
    """The brighter material. A large area takes the label of its edges, however its illumination changes."""
    reduced = cv2.resize(photo, None, fx=1 / FLOOD_STRIDE_PX, fy=1 / FLOOD_STRIDE_PX, interpolation=cv2.INTER_AREA)
    markers = np.zeros(reduced.shape[:2], np.int32)
    for label, points in enumerate((bright_points, dark_points), 1):
        x, y = (points // FLOOD_STRIDE_PX).astype(int).clip(0, np.array(reduced.shape[1::-1]) - 1).T
        markers[y, x] = label
    is_bright = select_range(cv2.watershed(reduced, markers), 1, 1)
    return cv2.resize(is_bright, photo.shape[1::-1])


def _close_mask(mask: Mask) -> Mask:
    """A metal pad reflects every color somewhere, and its hole shows any color."""
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, create_disk_kernel(UNLABELED_CLOSING_PX))
    contours, hierarchy = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for index, contour in enumerate(contours):
        is_inner = hierarchy[0, index, 3] >= 0
        if is_inner and max(cv2.boundingRect(contour)[2:]) <= MAX_PAD_HOLE_PX:
            cv2.fillPoly(closed, [contour], 255)
    return closed


def _scatter_to_grid(points: Array, colors: Array, shape: tuple[int, ...]) -> ColorSamples:
    cell_size = select_cell_size(shape)
    grid_shape = (math.ceil(shape[0] / cell_size), math.ceil(shape[1] / cell_size))
    samples = ColorSamples(np.zeros((*grid_shape, 3), np.float32), np.zeros(grid_shape, np.float32))
    columns, rows = (points // cell_size).astype(int).clip(0, np.array(grid_shape[::-1]) - 1).T
    samples.colors[rows, columns] = colors
    samples.weights[rows, columns] = 1
    return samples

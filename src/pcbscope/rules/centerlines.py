"""Finds the centerlines of the reference's conductors and gaps, as ridges of its signed distance."""

from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from pcbscope.core.types import Array, Mask
from pcbscope.rules.profiles import EDGE_LEVEL, CrossSections, find_points, measure_extents, sample_image

DISTANCE_STEPS_PER_PX = 4  # the signed distance is stored as int8
MAX_SECTION_SPACING_PX = 8
_TILE_SIZE_PX = 2048
_TILE_OVERLAP_PX = 128  # also the largest half width that has a centerline
_MIN_CREASE_PX = 0.5  # by which a ridge exceeds the mean of its 5x5 neighborhood; 1.2 for an ideal one
_MAX_CENTERLINE_TAPER = 0.45  # the bisector of a right angle has 0.71
_MAX_SECTION_TAPER = 0.2
_SECTIONS_PER_WIDTH = 3
_RING_RADIUS_PX = 2.5
_RING_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False, dtype=np.float32)
_RING_HARMONICS = np.array([wave(order * _RING_ANGLES) for order in (1, 2) for wave in (np.cos, np.sin)]).T / 6
_MIN_RIDGE_AMPLITUDE_PX = 0.45  # of the ring's second harmonic; 1.06 on an ideal ridge and 0 at a junction


def extract_centerlines(copper: Array) -> tuple[Array, CrossSections]:
    """Compute the signed distance and the centerlines of the copper fraction `copper`, uint8 (height, width).

    Returns the distance to the nearest copper edge (int8, in 1 / `DISTANCE_STEPS_PER_PX` px, positive in copper), and
    a cross section at every centerline pixel, with a width that is accurate to about 1 px.
    """
    height, width = copper.shape
    signed_distance = np.empty(copper.shape, np.int8)
    parts = []
    for top, left in product(range(0, height, _TILE_SIZE_PX), range(0, width, _TILE_SIZE_PX)):
        padded_top = max(top - _TILE_OVERLAP_PX, 0)
        padded_left = max(left - _TILE_OVERLAP_PX, 0)
        padded_size = _TILE_SIZE_PX + _TILE_OVERLAP_PX
        distance = _compute_signed_distance(copper[padded_top : top + padded_size, padded_left : left + padded_size])
        offset = np.array([left - padded_left, top - padded_top])
        owned = np.s_[offset[1] : offset[1] + _TILE_SIZE_PX, offset[0] : offset[0] + _TILE_SIZE_PX]
        signed_distance[top : top + _TILE_SIZE_PX, left : left + _TILE_SIZE_PX] = cv2.addWeighted(
            distance[owned], DISTANCE_STEPS_PER_PX, distance[owned], 0, 0, dtype=cv2.CV_8S
        )
        points = find_points(_find_ridges(distance)[owned]) + offset
        parts.append(_describe_ridges(distance, points).translate(np.array([padded_left, padded_top])))
    return signed_distance, CrossSections.concatenate(parts)


def select_sections(copper: Array, centerlines: CrossSections, max_width: float) -> CrossSections:
    """Thin `centerlines` to a few sections for each width of length, centered and measured on `copper`.

    Only features with nearly parallel edges, up to `max_width` px apart, have a width.
    """
    sections = centerlines[(centerlines.tapers <= _MAX_SECTION_TAPER) & (centerlines.widths <= max_width)]
    spacings = (sections.widths / _SECTIONS_PER_WIDTH).clip(2, MAX_SECTION_SPACING_PX)
    exponents = np.log2(spacings).astype(np.int64)
    cells = sections.centers.astype(np.int64) >> exponents[:, None]
    keys = cells[:, 1] << 32 | cells[:, 0] << 8 | exponents << 1 | (sections.materials > 0)
    sections = sections[np.unique(keys, return_index=True)[1]]
    extents = measure_extents(copper, replace(sections, widths=sections.widths - 1))
    sections = sections.translate(sections.normals * np.diff(extents) / 2)
    measured = replace(sections, widths=extents.sum(axis=1))
    # A section that is much longer than the inscribed circle leaves through a junction.
    return measured[np.abs(measured.widths - sections.widths) <= 1.5 + 0.05 * sections.widths]


def _compute_signed_distance(copper: Array) -> Array:
    is_copper = cv2.threshold(copper, EDGE_LEVEL, 1, cv2.THRESH_BINARY)[1]
    is_edge: Mask = cv2.morphologyEx(is_copper, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    distance = cv2.distanceTransform(is_edge ^ 1, cv2.DIST_L2, cv2.DIST_MASK_5)
    # The pixels on both sides of an edge have their centers half a pixel from it.
    distance = np.minimum(distance + np.float32(0.5), np.float32(_TILE_OVERLAP_PX))
    return np.asarray(distance * (is_copper.view(np.int8) * np.int8(2) - np.int8(1)))


def _find_ridges(distance: Array) -> Mask:
    crease = distance - cv2.blur(distance, (5, 5))
    return np.asarray(((crease > _MIN_CREASE_PX) & (distance > 0)) | ((crease < -_MIN_CREASE_PX) & (distance < 0)))


def _describe_ridges(distance: Array, points: Array) -> CrossSections:
    """Fit the harmonics of the distance on a ring around each point: the second gives the ridge's direction."""
    peaks = distance[points[:, 1], points[:, 0]]
    signs = np.sign(peaks)
    centers = points.astype(np.float32)
    ring = sample_image(
        distance,
        centers[:, :1] + _RING_RADIUS_PX * np.cos(_RING_ANGLES),
        centers[:, 1:] + _RING_RADIUS_PX * np.sin(_RING_ANGLES),
    )
    slope_x, slope_y, cosine, sine = (ring @ _RING_HARMONICS).T * signs
    angles = np.arctan2(sine, cosine) / 2
    normals = np.column_stack([-np.sin(angles), np.cos(angles)])
    tapers = np.abs(slope_x * normals[:, 1] - slope_y * normals[:, 0]) / _RING_RADIUS_PX
    sections = CrossSections(centers, normals, 2 * np.abs(peaks) + 0.5, signs.astype(np.int8), tapers)
    return sections[(tapers <= _MAX_CENTERLINE_TAPER) & (np.hypot(cosine, sine) >= _MIN_RIDGE_AMPLITUDE_PX)]

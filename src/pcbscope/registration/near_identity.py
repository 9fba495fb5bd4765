"""The fast path for an image that has the reference's size and is within a few pixels of it, as in a template pair."""

import math
from dataclasses import replace

import cv2
import numpy as np

from pcbscope.core.transforms import create_scaling
from pcbscope.core.types import Array
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.registration.block_matching import compute_view_mask
from pcbscope.registration.edge_fitting import correct_small_offset, refine_on_edges
from pcbscope.registration.template import Template
from pcbscope.registration.transform import Registration

CERTAIN_CORRELATION = 0.9  # above it, no other placement can be better
MIN_SCAN_CORRELATION = 0.6  # binarized scans that reach it show one design, even if their edges do not match

_MIN_START_CORRELATION = 0.3
_REDUCTION = 4
_BACKGROUND_WINDOW_PX = 9  # after the reduction
# About the energy of ten large defects in a binarized scan, which must not decide whether two sparse tiles match.
_DEFECT_ENERGY = 2e6
_MAX_DEFECT_ENERGY_PER_PX = 80.0  # or any two thumbnails would match
_MIN_NEGATIVE_CORRELATION = 0.5
# Root mean square offsets below which the image is not resampled. A binarized edge is itself uncertain by 0.5 px.
_MAX_SCAN_OFFSET_PX = 0.6
_MAX_PHOTO_OFFSET_PX = 0.15
_CONVERGED_OFFSET_PX = 1.0
_MAX_STEP_COUNT = 4
_MAX_RIGID_SIDE_PX = 1024  # a larger image may be bowed


def register_near_identity(image: ImagePyramid, template: Template) -> Registration:
    """Return the identity or a small correction of it, whose `correlation` is that of `correlate_intensities`."""
    bounds = np.array([0, 0, *template.size], np.float64)
    identity = correlate_intensities(image, template, Registration(np.eye(3), bounds, is_identity=True))
    if identity.correlation < _MIN_START_CORRELATION:
        return identity
    is_close = identity.correlation >= CERTAIN_CORRELATION
    corrected, offset_px = correct_small_offset(image, template, identity, 1 if is_close else 2)
    if is_close and offset_px <= (_MAX_SCAN_OFFSET_PX if template.is_scan else _MAX_PHOTO_OFFSET_PX):
        return identity
    for _ in range(_MAX_STEP_COUNT):
        if is_close and offset_px <= _CONVERGED_OFFSET_PX:
            break
        corrected, offset_px = correct_small_offset(image, template, corrected, 1)
        is_close = True
    corrected = correlate_intensities(image, template, corrected)
    if corrected.correlation < identity.correlation:
        return identity
    if max(template.size) > _MAX_RIGID_SIDE_PX:
        return replace(refine_on_edges(image, template, corrected), is_inverted=corrected.is_inverted)
    return corrected


def correlate_intensities(image: ImagePyramid, template: Template, registration: Registration) -> Registration:
    """Return `registration` with the correlation of band-passed intensities, and the polarity that it implies.

    Unlike that of edge orientations, this correlation tolerates empty tiles, and traces etched to another width.
    """
    expected = template.get_cached("band-pass", lambda: _compute_band_pass(template.pyramid.get_level(_REDUCTION)[0]))
    if registration.is_identity:
        observed = _compute_band_pass(image.get_level(_REDUCTION)[0])
    else:
        to_image = registration.to_image @ create_scaling(_REDUCTION)
        size = (expected.shape[1], expected.shape[0])
        in_view = compute_view_mask(to_image, size, (image.width, image.height), border_px=0)
        observed = _compute_band_pass(image.warp(to_image, size)) * in_view
    covariance = float(np.vdot(expected, observed))
    expected_energy = float(np.vdot(expected, expected))
    observed_energy = float(np.vdot(observed, observed))
    norm = math.sqrt(expected_energy * observed_energy)
    is_inverted = template.is_scan and covariance < -_MIN_NEGATIVE_CORRELATION * norm
    allowance = min(_DEFECT_ENERGY, _MAX_DEFECT_ENERGY_PER_PX * expected.size) if template.is_scan else 0.0
    covariance = (-covariance if is_inverted else covariance) + allowance
    correlation = covariance / max(math.sqrt((expected_energy + allowance) * (observed_energy + allowance)), 1)
    return replace(registration, correlation=min(correlation, 1), is_inverted=is_inverted)


def _compute_band_pass(pixels: Array) -> Array:
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.shape[2:] else pixels
    background = cv2.blur(gray, (_BACKGROUND_WINDOW_PX, _BACKGROUND_WINDOW_PX))
    return cv2.subtract(cv2.GaussianBlur(gray, (3, 3), 0), background, dtype=cv2.CV_32F)

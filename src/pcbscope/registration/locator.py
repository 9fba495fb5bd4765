"""The entry point of registration, for photos, scans, artwork bitmaps and Gerbers alike."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pcbscope.core.errors import NotInspectableError
from pcbscope.core.types import Array, Modality, UninspectedRegion
from pcbscope.imaging.io import BoardImage
from pcbscope.imaging.morphology import create_square_kernel
from pcbscope.imaging.pyramid import ImagePyramid
from pcbscope.reference.reference import Reference
from pcbscope.registration.instances import find_instances
from pcbscope.registration.matcher import MIN_BOARD_SIDE_PX, Matcher
from pcbscope.registration.near_identity import (
    CERTAIN_CORRELATION,
    MIN_SCAN_CORRELATION,
    correlate_intensities,
    register_near_identity,
)
from pcbscope.registration.refinement import Refiner
from pcbscope.registration.template import get_template
from pcbscope.registration.transform import Registration, get_box_corners

MAX_SIDE_PX = 32_000  # OpenCV resamples nothing larger
_MIN_GAIN_FOR_SMALL_SHIFT = 0.05  # in the correlation of intensities
_MIN_GAIN_FOR_LARGE_SHIFT = 0.1
_MAX_SMALL_SHIFT_PX = 16
_OTHER_SIDE_MARGIN = 0.07  # of correlation, over that of a match
_THUMBNAIL_SIDE_PX = 320
_MIN_EDGE_STEP = 6  # gray levels
_MIN_BRIGHTNESS = 28  # gray levels


@dataclass(frozen=True)
class BoardLocations:
    """The boards in one image.

    Attributes:
        instances: a registration for each instance of the reference, in reading order. There is at least one.
        unmatched_regions: in the file frame, other boards and the positions of a panel's grid without an instance.
    """

    instances: list[Registration]
    unmatched_regions: list[UninspectedRegion]


class RegistrationError(NotInspectableError):
    """The image cannot be registered to the reference. `best` is the best placement found, if there is any."""

    def __init__(self, message: str, best: Registration | None = None):
        super().__init__(message)
        self.best = best


def locate_boards(
    image: BoardImage, reference: Reference, dpi: float | None = None, previous: Registration | None = None
) -> BoardLocations:
    """Register every instance of `reference` in `image`, at any rotation, scale and contrast.

    `dpi` is the image's resolution, and `previous` is the registration of an earlier image to the same reference. Both
    only decide what is tried first, so a wrong value costs time but does not change the result.
    Raises `RegistrationError`, which names the cause, if the image does not show the reference.
    """
    _check_size("image", image.width, image.height)
    _check_size(f"reference {reference.name}", reference.width, reference.height)
    template = get_template(reference)
    pyramid = ImagePyramid(image.pixels())
    is_scan = image.modality == Modality.SCAN
    near_identity = None
    if (image.width, image.height) == template.size and image.modality == reference.modality:
        near_identity = register_near_identity(pyramid, template)
        if near_identity.correlation >= CERTAIN_CORRELATION:
            return BoardLocations([near_identity], [])

    matcher = Matcher(pyramid, template, is_scan)
    if near_identity and is_scan and near_identity.correlation >= MIN_SCAN_CORRELATION:
        best = _find_better_placement(matcher, near_identity)
        if best is None:
            return BoardLocations([near_identity], [])
    else:
        _check_edges("image", pyramid)
        template.get_cached("has edges", lambda: _check_edges(f"reference {reference.name}", template.pyramid))
        best = matcher.find_best(previous, dpi / reference.dpi if dpi and reference.dpi else None)
        if best is None or not matcher.refiner.is_match(best):
            raise _explain_mismatch(matcher.refiner, reference.name, best)
    if best.is_mirrored and not template.allows_mirroring:
        hint = ": it was flipped, or it shows the other side" if reference.artwork else ""
        raise RegistrationError(f"the image is the mirror image of the reference {reference.name}{hint}", best)
    instances, unmatched_regions = find_instances(matcher, matcher.refiner.finish_registration(best))
    if not (is_scan and template.is_scan):
        instances = [replace(instance, is_inverted=False) for instance in instances]
    return BoardLocations(instances, unmatched_regions)


def _find_better_placement(matcher: Matcher, near_identity: Registration) -> Registration | None:
    """Return a placement of a scan that is clearly better than `near_identity`, if a brief search finds one."""
    best = matcher.find_best(None, 1.0, max_search_count=1)
    if best is None:
        return None
    shift_px = np.abs(best.corners - get_box_corners(best.bounds)).max()
    is_small_shift = shift_px <= _MAX_SMALL_SHIFT_PX
    if not (is_small_shift or matcher.refiner.is_match(best)):
        return None
    best = correlate_intensities(matcher.refiner.image, matcher.refiner.template, best)
    # Sliding along a bus may gain a little, by leaving the defects out of view.
    min_gain = _MIN_GAIN_FOR_SMALL_SHIFT if is_small_shift else _MIN_GAIN_FOR_LARGE_SHIFT
    return best if best.correlation >= near_identity.correlation + min_gain else None


def _check_size(subject: str, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE_PX:
        raise RegistrationError(
            f"the {subject} is {width:,} by {height:,} px; with a reference, the limit is {MAX_SIDE_PX:,} px a side"
        )
    if min(width, height) < MIN_BOARD_SIDE_PX:
        raise RegistrationError(f"the {subject} is too small to show a board: {width} by {height} px")


def _explain_mismatch(refiner: Refiner, reference_name: str, best: Registration | None) -> RegistrationError:
    if np.percentile(_get_thumbnail(refiner.image), 99.5) < _MIN_BRIGHTNESS:
        return RegistrationError("the image is too dark")
    shared = refiner.best_with_shared_features
    if refiner.template.artwork and shared and refiner.is_match(shared, _OTHER_SIDE_MARGIN):
        return RegistrationError(
            f"the image does not match the reference {reference_name}: only the holes and the outline do, "
            "so it shows the other side of the board, or another revision",
            shared,
        )
    return RegistrationError(
        f"the image does not match the reference {reference_name}: another design, or too little of it in view", best
    )


def _check_edges(subject: str, image: ImagePyramid) -> None:
    pixels = cv2.GaussianBlur(_get_thumbnail(image), (3, 3), 0)
    if cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, create_square_kernel(3)).max() < _MIN_EDGE_STEP:
        cause = "too dark" if pixels.max() < _MIN_BRIGHTNESS else "out of focus"
        raise RegistrationError(f"the {subject} is blank, or {cause}: it shows no edges")


def _get_thumbnail(image: ImagePyramid) -> Array:
    return image.get_level(max(image.width, image.height) / _THUMBNAIL_SIDE_PX)[0]

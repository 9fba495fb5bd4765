"""Selects the scale at which a model sees an image that has no reference."""

import math
from statistics import median

import cv2

from pcbscope.core.errors import NotInspectableError, PcbscopeError
from pcbscope.core.types import ImageArray, Modality
from pcbscope.imaging.channels import extract_channels
from pcbscope.imaging.feature_width import estimate_feature_width
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.metadata import ModelMetadata

MIN_FEATURE_WIDTH_PX = 4.2  # in the file
MAX_SCALE = 4.2  # enough for a 300 dpi scan; beyond it, a defect measures less than two px
# A photo is not shrunk below this geometric mean of its sides. Its defects may measure a few px, whatever the width of
# its traces, and shrinking it would save only milliseconds.
MIN_PHOTO_SIDE_PX = 800
_MAX_THUMBNAIL_SIDE_PX = 400
_ZOOM_TOLERANCE = 1.25  # training zooms by more than this factor, each way
_DPI_TOLERANCE = 0.05


def check_dpi(dpi: float | None) -> None:
    """Raise `PcbscopeError` unless `dpi` is None or a positive, finite number."""
    if dpi is not None and not (math.isfinite(dpi) and dpi > 0):
        raise PcbscopeError(f"the resolution must be a positive number of dots per inch, not {dpi}")


def _check_resolution(scale: float, feature_width: float | None = None) -> None:
    """Raise `NotInspectableError` if an image is too coarse. `feature_width` is in px after resizing by `scale`."""
    if scale > MAX_SCALE or (feature_width and feature_width / scale < MIN_FEATURE_WIDTH_PX):
        raise NotInspectableError("too few pixels across a trace; capture the board at a higher resolution")


def select_working_scale(
    image: BoardImage, metadata: ModelMetadata, dpi: float | None, modality: Modality | None = None
) -> float:
    """Return the factor by which to resize `image` for the model `metadata`.

    It follows from `dpi` if that and the model's are known. Otherwise it is the model's own scale, unless the board
    appears finer or coarser than the training boards. `modality` overrides the image's.
    Raises `NotInspectableError` if the image is too coarse.
    """
    modality = modality or image.modality
    if metadata.fit:  # a panel must not be shrunk until its defects vanish
        scale = max(metadata.fit / max(image.width, image.height), metadata.scale / _ZOOM_TOLERANCE**2)
        _check_resolution(scale, _measure_width(image, modality, scale))
        return scale
    scale = metadata.scale
    if dpi and metadata.dpi and abs(metadata.dpi / dpi / scale - 1) > _DPI_TOLERANCE:
        scale = metadata.dpi / dpi
    side = math.sqrt(image.width * image.height)
    min_scale, max_scale = _compute_scale_range(side, metadata)
    scale = max(scale, min_scale)
    width = _measure_width(image, modality, scale)
    if not (dpi and metadata.dpi) and width and (zoom := _estimate_zoom(width, side * scale, metadata)) != 1:
        # Widths near the size of a pixel are overestimated, so the first correction is measured again.
        scale = max(min(scale / zoom, max_scale, MAX_SCALE), min_scale)
        if width := _measure_width(image, modality, scale):
            corrected_scale = max(min(scale / _estimate_zoom(width, side * scale, metadata), max_scale), min_scale)
            width *= corrected_scale / scale
            scale = corrected_scale
    _check_resolution(scale, width)
    return scale


def _compute_scale_range(side: float, metadata: ModelMetadata) -> tuple[float, float]:
    """Return the least and the greatest scale for an image whose sides have the geometric mean `side` px."""
    if metadata.kind != Modality.PHOTO or metadata.usual_board is None:
        return 0, math.inf
    # A model that was trained on small images keeps its own scale for images of that size.
    min_side = min(MIN_PHOTO_SIDE_PX, metadata.usual_board[1] / _ZOOM_TOLERANCE)
    # Enlarging a photo that is already large would only magnify the texture that was taken for fine traces.
    return min(min_side / side, 1), max(metadata.usual_board[1] / side, metadata.scale, 1)


def _measure_width(image: BoardImage, modality: Modality, scale: float) -> float | None:
    """Return the feature width in px of `image` resized by `scale`, or None if it has too few features."""
    _check_resolution(scale)
    if modality == Modality.PHOTO:
        width = _measure_photo_width(image.pixels(scale))
    else:
        width = estimate_feature_width(image.get_channels(modality, scale))
    if width is None and scale < 1 and max(image.width, image.height) <= _MAX_THUMBNAIL_SIDE_PX:
        # Shrinking erases a thumbnail's traces, and it would be taken for a board that has none.
        full_size_width = _measure_width(image, modality, 1)
        _check_resolution(1, full_size_width)
        return full_size_width and full_size_width * scale
    return width


def _measure_photo_width(pixels: ImageArray) -> float | None:
    """Prefer the center, because the grain of a table or a cloth around the board resembles fine traces."""
    rows, columns = (slice(side // 5, side - side // 5) for side in pixels.shape[:2])
    for region in (pixels[rows, columns], pixels):
        brightest = cv2.extractChannel(extract_channels(region, Modality.PHOTO), 0)
        # The median filter removes glints along edges, and the copper's own grain.
        if width := estimate_feature_width(cv2.medianBlur(brightest, 3)[..., None]):
            return width
    return None


def _estimate_zoom(width: float, side: float, metadata: ModelMetadata) -> float:
    """Return how much larger than the training boards a board appears, or 1 if that is within the tolerance.

    `width` is its feature width, and `side` the geometric mean of its sides, both in px.
    """
    if metadata.feature_widths is None or metadata.usual_board is None:
        return 1
    min_width, max_width = metadata.feature_widths
    usual_width, usual_side = metadata.usual_board
    is_scan = metadata.kind == Modality.SCAN
    # Wide traces alone may be the design, and many pixels alone a large board. A closer camera gives both.
    zoom = median((width / usual_width, side / usual_side, 1))
    # Scan models are trained on small tiles, whose widths vary more, and which are smaller than any board.
    tolerance = _ZOOM_TOLERANCE**2 if is_scan else _ZOOM_TOLERANCE
    if 1 / tolerance < zoom < tolerance or (is_scan and zoom > 1):
        zoom = 1
    if width / zoom < min_width / tolerance:
        return width / min(usual_width, 1.5 * min_width)
    if width / zoom > max_width * tolerance:  # shrinking hides small defects, so a small image keeps its size
        return max(min(width / usual_width, side / usual_side), 1)
    return zoom

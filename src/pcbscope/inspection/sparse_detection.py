"""Runs the network only where a photo differs from its reference photo, which on a good board is nowhere."""

import numpy as np

from pcbscope.core.boxes import compute_areas, compute_centers, compute_enclosing_box, expand_boxes, group_nearby_boxes
from pcbscope.core.detections import Detections
from pcbscope.core.types import Boxes, ImageArray
from pcbscope.inference.detector import Detector

CONTEXT_PX = 64  # around a difference; about half of the fast network's receptive field
OWNED_MARGIN_PX = 24
GRID_PX = 64  # windows start and end on this grid, so that few input shapes occur
MAX_WINDOW_COUNT = 30
MAX_AREA_FRACTION = 0.5


def detect_near_boxes(
    detector: Detector, photo: ImageArray, reference: ImageArray, boxes: Boxes, min_score: float
) -> Detections:
    """Return the detections of `detector` around `boxes`, by descending score. All are in the working frame."""
    # A network with global context, or one that takes no reference, has to see everything.
    if detector.metadata.tile or not detector.metadata.uses_reference or len(boxes) > 10 * MAX_WINDOW_COUNT:
        return detector.detect(photo, reference, min_score).detections
    if not len(boxes):
        return Detections.empty()
    owned = expand_boxes(boxes, OWNED_MARGIN_PX)
    while len(groups := group_nearby_boxes(owned, 1)) < len(owned):
        owned = np.array([compute_enclosing_box(owned[group]) for group in groups])
    windows = expand_boxes(owned, CONTEXT_PX - OWNED_MARGIN_PX).clip(0) / GRID_PX
    windows = np.hstack([np.floor(windows[:, :2]), np.ceil(windows[:, 2:])]).astype(int) * GRID_PX
    if len(windows) > MAX_WINDOW_COUNT or compute_areas(windows).sum() > MAX_AREA_FRACTION * photo[..., 0].size:
        return detector.detect(photo, reference, min_score).detections
    parts = []
    for (x1, y1, x2, y2), box in zip(windows.tolist(), owned, strict=True):
        detections = detector.detect(photo[y1:y2, x1:x2], reference[y1:y2, x1:x2], min_score).detections
        detections = detections.replace_boxes(detections.boxes + np.array([x1, y1, x1, y1]))
        centers = compute_centers(detections.boxes)
        parts.append(detections[((centers >= box[:2]) & (centers < box[2:])).all(axis=1)])
    return Detections.concatenate(parts).sort_by_score()

"""COCO's average precisions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from pcbscope.core.detections import Detections
from pcbscope.core.types import Array

Scores = dict[str, float | None]

# Indices among COCO's ten IoU thresholds.
_IOU_50_INDEX = 0
_IOU_75_INDEX = 5
_DEFAULT_MAX_DETECTIONS = 100


def build_coco_dataset(
    detections: Sequence[Detections], class_names: Sequence[str], ignore_regions: Sequence[Detections] = ()
) -> dict[str, Any]:
    """Return each image's `detections` and `ignore_regions` in COCO's layout, limited to `class_names`."""
    annotations: list[dict[str, Any]] = []
    for is_crowd, images in enumerate((detections, ignore_regions)):
        for image_id, labels in enumerate(images, 1):
            for class_name, score, (x1, y1, x2, y2) in labels[np.isin(labels.class_names, class_names)]:
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": class_names.index(class_name) + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": is_crowd,
                    "score": score,
                }
                annotations.append(annotation)
    return {
        "images": [{"id": index + 1, "width": 0, "height": 0} for index in range(len(detections))],
        "categories": [{"id": number, "name": class_name} for number, class_name in enumerate(class_names, 1)],
        "annotations": annotations,
    }


def compute_average_precisions(
    detections: Sequence[Detections], ground_truths: Sequence[Detections], ignore_regions: Sequence[Detections] = ()
) -> tuple[Scores, dict[str, Scores]]:
    """Return the APs from 0 to 1, overall and for each labelled class. A size that no label has gets None.

    Each argument has one element for each image.
    """
    class_names = np.unique(Detections.concatenate(ground_truths).class_names).tolist()
    labels = COCO(build_coco_dataset(ground_truths, class_names, ignore_regions))
    evaluation = COCOeval(labels, COCO(build_coco_dataset(detections, class_names)), "bbox")
    # A panel can have more defects than COCO's limit for one image.
    evaluation.params.max_dets = [max(_DEFAULT_MAX_DETECTIONS, *map(len, detections))]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # IoU, recall, class, size
    sizes = enumerate(("small", "medium", "large"), 1)
    by_size = {f"ap_{size}": _compute_mean(precision[..., index]) for index, size in sizes}
    by_class = {name: _summarize_precision(precision[:, :, index, 0]) for index, name in enumerate(class_names)}
    return _summarize_precision(precision[..., 0]) | by_size, by_class


def _summarize_precision(precision: Array) -> Scores:
    return {
        "ap50": _compute_mean(precision[_IOU_50_INDEX]),
        "ap75": _compute_mean(precision[_IOU_75_INDEX]),
        "ap50_95": _compute_mean(precision),
    }


def _compute_mean(precision: Array) -> float | None:
    measured = precision[precision >= 0]
    return float(measured.mean()) if measured.size else None

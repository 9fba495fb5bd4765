import numpy as np
from pycocotools.cocoeval import COCOeval

from pcbscope.core.detections import Detections


def build_detections(*rows):
    """Return 10 px squares from `rows` of (class name, score, x)."""
    labels = Detections.from_labels((class_name, (x, 0, x + 10, 10)) for class_name, _, x in rows)
    return Detections(labels.boxes, labels.class_names, np.array([score for _, score, _ in rows]))


def run_pycocotools(labels, results):
    evaluation = COCOeval(labels, labels.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation

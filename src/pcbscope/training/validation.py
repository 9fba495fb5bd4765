"""Scores a detector on preprocessed samples, without the rest of the inspection pipeline."""

from collections.abc import Sequence

from pcbscope.evaluation.coco import compute_average_precisions
from pcbscope.evaluation.matching import Matches
from pcbscope.inference.detector import Detector
from pcbscope.training.data.loading import PreprocessedSample


def validate_detector(detector: Detector, samples: Sequence[PreprocessedSample]) -> tuple[dict[str, float], Matches]:
    """Return AP50 and AP50:95 on `samples`, from 0 to 1, and the matches from which thresholds are fitted."""
    detections = [detector.detect(sample.image, sample.reference).detections for sample in samples]
    ground_truth = [sample.ground_truth for sample in samples]
    overall, _ = compute_average_precisions(detections, ground_truth)
    metrics = {name: round(overall[name] or 0, 5) for name in ("ap50", "ap50_95")}
    return metrics, Matches.from_detections(detections, ground_truth)

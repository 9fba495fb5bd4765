"""Matches detections to labels at one IoU, as DeepPCB's authors do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pcbscope.core.boxes import compute_areas, compute_intersections, compute_iou
from pcbscope.core.detections import Detections
from pcbscope.core.types import Array

MATCH_IOU = 0.33
PAPERS_IOU = 0.5  # of their F1 and their curves
_MIN_IGNORED_AREA_FRACTION = 0.5


class Curves(NamedTuple):
    """One value for a threshold at each detection's score, in descending order of score."""

    precision: Array
    recall: Array
    f1: Array


@dataclass(frozen=True, eq=False)
class Matches:
    """All detections on a set of images, by descending score, and whether each matches a label of its class."""

    detections: Detections
    is_correct: Array
    label_class_names: Array

    @classmethod
    def from_detections(
        cls, detections: Sequence[Detections], ground_truths: Sequence[Detections], iou: float = MATCH_IOU
    ) -> Self:
        """Match each image's `detections` to its `ground_truths`, with an overlap of at least `iou`."""
        ranked = list(map(Detections.sort_by_score, detections))
        is_correct = np.concatenate([_match_by_class(*pair, iou) for pair in zip(ranked, ground_truths, strict=True)])
        pooled = Detections.concatenate(ranked)
        order = np.argsort(-pooled.scores, kind="stable")
        return cls(pooled[order], is_correct[order], Detections.concatenate(ground_truths).class_names)

    @property
    def label_count(self) -> int:
        return len(self.label_class_names)

    def filter_by_class(self, class_name: str) -> Self:
        selected = self.detections.class_names == class_name
        labels = self.label_class_names[self.label_class_names == class_name]
        return type(self)(self.detections[selected], self.is_correct[selected], labels)

    def compute_curves(self) -> Curves:
        true_positives = self.is_correct.cumsum()
        detection_counts = np.arange(1, len(self.is_correct) + 1)
        return Curves(
            precision=true_positives / detection_counts,
            recall=true_positives / max(self.label_count, 1),
            f1=2 * true_positives / (detection_counts + self.label_count),
        )

    def compute_precision_recall(self, threshold: float) -> tuple[float, float]:
        """Count the detections with a score of at least `threshold`."""
        is_correct = self.is_correct[self.detections.scores >= threshold]
        true_positives = int(is_correct.sum())
        return true_positives / max(len(is_correct), 1), true_positives / max(self.label_count, 1)

    def compute_f_score(self, threshold: float, beta: float = 1) -> float:
        """Return the F score at `threshold`, in which recall counts `beta` times as much as precision."""
        precision, recall = self.compute_precision_recall(threshold)
        return (1 + beta**2) * precision * recall / max(beta**2 * precision + recall, 1e-12)

    def compute_mean_average_precision(self) -> float:
        """Average the area under each class's interpolated precision-recall curve, as Pascal VOC does from 2010."""
        areas = []
        for matches in map(self.filter_by_class, np.unique(self.label_class_names)):
            precision = interpolate_precision(matches.compute_curves().precision)
            areas.append(precision[matches.is_correct].sum() / matches.label_count)
        return float(np.mean(areas))


def interpolate_precision(precision: Array) -> Array:
    """Replace each value of `precision` with the maximum at that or any higher recall."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def remove_ignored(detections: Detections, ground_truth: Detections, ignore_regions: Detections) -> Detections:
    """Remove the `detections` that match no label and lie mostly in one of `ignore_regions` of their class."""
    if not len(ignore_regions):
        return detections
    ranked = detections.sort_by_score()
    intersections = compute_intersections(ranked.boxes, ignore_regions.boxes)
    intersections *= ranked.class_names[:, None] == ignore_regions.class_names
    is_inside = intersections.max(axis=1) >= _MIN_IGNORED_AREA_FRACTION * compute_areas(ranked.boxes)
    return ranked[~is_inside | _match_by_class(ranked, ground_truth, MATCH_IOU)]


def count_confusions(
    detections: Sequence[Detections], ground_truths: Sequence[Detections]
) -> Counter[tuple[str | None, str | None]]:
    """Count (labelled class, detected class) pairs, matched by overlap alone. None is no label, or a miss."""
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for ranked, ground_truth in zip(map(Detections.sort_by_score, detections), ground_truths, strict=True):
        label_indices = _match_greedily(compute_iou(ranked.boxes, ground_truth.boxes), MATCH_IOU)
        label_names = [*ground_truth.class_names.tolist(), None]
        counts.update(zip((label_names[index] for index in label_indices), ranked.class_names.tolist(), strict=True))
        counts.update((label_names[index], None) for index in set(range(len(ground_truth))).difference(label_indices))
    return counts


def _match_by_class(ranked: Detections, ground_truth: Detections, min_iou: float) -> Array:
    is_same_class = ranked.class_names[:, None] == ground_truth.class_names
    return _match_greedily(compute_iou(ranked.boxes, ground_truth.boxes) * is_same_class, min_iou) >= 0


def _match_greedily(iou: Array, min_iou: float) -> Array:
    """Give each row of `iou` (detections, labels) in turn the index of its best unmatched label, or -1."""
    label_indices = np.full(len(iou), -1)
    for row in np.flatnonzero((iou >= min_iou).any(axis=1)):
        best = iou[row].argmax()
        if iou[row, best] >= min_iou:
            label_indices[row] = best
            iou[:, best] = 0
    return label_indices

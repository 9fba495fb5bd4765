"""Scores a model on labelled images, through the same `Inspector` that users run."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array
from pcbscope.datasets.dataset import Sample, collect_class_names, list_clean_references, sort_class_names
from pcbscope.datasets.formats.parsing import find_class_abbreviations, normalize_class_name
from pcbscope.evaluation.coco import Scores, compute_average_precisions
from pcbscope.evaluation.matching import PAPERS_IOU, Matches, remove_ignored
from pcbscope.inference.detector import Detector
from pcbscope.inspection.inspector import Inspector
from pcbscope.inspection.result import Verdict
from pcbscope.reference.reference import Reference

ModelSource = str | os.PathLike[str] | Detector | None

_CACHED_REFERENCE_COUNT = 4


class Report(BaseModel):
    """The field names are the keys of `evaluate --json`. Scores run from 0 to 1, and are None if undefined."""

    models: list[str]
    with_reference: bool
    images: int
    trained_on_images: int | None  # of these, whole or in part; None if the model does not record them
    defects: int
    not_inspected: int  # their defects count as missed
    # Of the detections that `inspect` lists, matched by class at IoU 0.33. This `f1` is DeepPCB's F.
    precision: float
    recall: float
    f1: float
    missed_defects: int
    false_calls: int
    escapes: int  # inspected defective images with no listed detection of any class
    clean_images: int
    false_calls_per_clean_image: float | None
    # Listed detections of classes that the data set does not label, which no score counts.
    other_findings: dict[str, int] = {}
    other_findings_per_clean_image: float | None = None
    unknown_classes: list[str] = []  # labelled, but not among the model's
    # Of all detections, ranked by score.
    deeppcb_map: float
    best_f1: float  # the peak of the F1 curve at IoU 0.5, which papers report
    ap50: float | None
    ap75: float | None
    ap50_95: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    per_class: dict[str, Scores]


class ImagePredictions(NamedTuple):
    """A model's output for one image, in the file frame."""

    ranked: Detections  # at any score
    listed: Detections  # at or above the review threshold
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions with their labels. Scores count the classes labelled in `samples`, and `dataset_classes`."""

    models: list[str]
    samples: Sequence[Sample]
    predictions: Sequence[ImagePredictions]  # one for each sample, then any for their references as clean images
    with_reference: bool = False
    trained_on_images: int | None = None
    dataset_classes: Collection[str] = ()
    model_classes: Collection[str] | None = None  # None if unknown

    @property
    def ground_truths(self) -> list[Detections]:
        return [sample.ground_truth for sample in self.samples]

    @cached_property
    def ranked(self) -> list[Detections]:
        """Each sample's scored detections at any score."""
        return self._select_scored(prediction.ranked for prediction in self.predictions)

    @cached_property
    def listed(self) -> list[Detections]:
        """Each sample's scored detections that `inspect` lists."""
        return self._select_scored(prediction.listed for prediction in self.predictions)

    @cached_property
    def report(self) -> Report:
        sample_predictions = list(zip(self.samples, self.predictions, strict=False))
        inspected = [pair for pair in sample_predictions if pair[1].verdict != "not_inspected"]
        clean = [prediction.listed for sample, prediction in inspected if sample.is_clean]
        references = self.predictions[len(self.samples) :]
        clean += [prediction.listed for prediction in references if prediction.verdict != "not_inspected"]
        is_scored_on_clean = list(map(self._is_scored, clean))

        all_listed = Detections.concatenate(prediction.listed for _, prediction in sample_predictions)
        other_findings = Counter(all_listed.class_names[~self._is_scored(all_listed)].tolist())
        matches = Matches.from_detections(self.listed, self.ground_truths)
        true_positives = int(matches.is_correct.sum())
        precision, recall = matches.compute_precision_recall(0)
        papers_curves = Matches.from_detections(self.ranked, self.ground_truths, PAPERS_IOU).compute_curves()
        overall, per_class = compute_average_precisions(
            [prediction.ranked for _, prediction in sample_predictions],
            self.ground_truths,
            [sample.ignore_regions for sample in self.samples],
        )
        return Report(
            models=self.models,
            with_reference=self.with_reference,
            images=len(self.samples),
            trained_on_images=self.trained_on_images,
            defects=matches.label_count,
            not_inspected=len(self.samples) - len(inspected),
            precision=precision,
            recall=recall,
            f1=matches.compute_f_score(0),
            missed_defects=matches.label_count - true_positives,
            false_calls=len(matches.detections) - true_positives,
            escapes=sum(1 for sample, prediction in inspected if len(sample.ground_truth) and not prediction.listed),
            clean_images=len(clean),
            false_calls_per_clean_image=fmean(mask.sum() for mask in is_scored_on_clean) if clean else None,
            other_findings=dict(other_findings.most_common()),
            other_findings_per_clean_image=fmean((~mask).sum() for mask in is_scored_on_clean) if clean else None,
            unknown_classes=self._find_unknown_classes(),
            deeppcb_map=Matches.from_detections(self.ranked, self.ground_truths).compute_mean_average_precision(),
            best_f1=float(papers_curves.f1.max(initial=0)),
            per_class=per_class,
            **overall,
        )

    @cached_property
    def _scored_classes(self) -> list[str]:
        return list(collect_class_names(self.samples).union(self.dataset_classes))

    def _is_scored(self, detections: Detections) -> Array:
        return np.isin(detections.class_names, self._scored_classes)

    def _select_scored(self, images: Iterable[Detections]) -> list[Detections]:
        return [
            remove_ignored(detections[self._is_scored(detections)], sample.ground_truth, sample.ignore_regions)
            for sample, detections in zip(self.samples, images, strict=False)
        ]

    def _find_unknown_classes(self) -> list[str]:
        if self.model_classes is None:
            return []
        detected = Detections.concatenate(self.ranked).class_names.tolist()  # rules name classes too
        return list(sort_class_names(collect_class_names(self.samples).difference(self.model_classes, detected)))


def require_labels(samples: Sequence[Sample]) -> None:
    """Raise `PcbscopeError` if `samples` have no defect."""
    if not any(len(sample.ground_truth) for sample in samples):
        raise PcbscopeError("there is no labelled defect to score against")


def evaluate(samples: Sequence[Sample], model: ModelSource = None, with_reference: bool = False) -> Report:
    """Return the report of `inspect_samples`."""
    return inspect_samples(samples, model, with_reference).report


def inspect_samples(
    samples: Sequence[Sample],
    model: ModelSource = None,
    with_reference: bool = False,
    track_progress: Callable[[Sequence[Sample]], Iterable[Sample]] = iter,
) -> Evaluation:
    """Inspect `samples` with `model`; by default, with the shipped one that suits each image.

    Without `with_reference`, the samples' references serve as clean images. `track_progress` wraps the iteration.
    """
    require_labels(samples)
    if with_reference and (unreferenced := [sample.name for sample in samples if sample.reference is None]):
        raise PcbscopeError(f"{unreferenced[0]}: it has no reference")
    inspector = Inspector(model, min_score=0)
    load_reference = lru_cache(maxsize=_CACHED_REFERENCE_COUNT)(Reference)
    clean_samples = [] if with_reference else list_clean_references(samples)
    outputs = []
    for sample in track_progress([*samples, *clean_samples]):
        source = sample.reference if with_reference else None
        result = inspector.inspect(sample.image, load_reference(source) if isinstance(source, Path) else source)
        outputs.append((result.defects, result.thresholds.review if result.thresholds else 0, result.verdict))

    models = [detector.metadata for detector in inspector.loaded_models]
    class_names = _normalize_model_classes({class_name for metadata in models for class_name in metadata.classes})
    predictions = []
    for detections, review_threshold, verdict in outputs:
        normalized = [class_names.get(name, name) for name in detections.class_names.tolist()]
        ranked = replace(detections, class_names=np.array(normalized, str))
        predictions.append(ImagePredictions(ranked, ranked.filter_by_score(review_threshold), verdict))
    fingerprints = {fingerprint for metadata in models for fingerprint in metadata.trained_images.split()}
    return Evaluation(
        sorted(metadata.name for metadata in models),
        samples,
        predictions,
        with_reference,
        sum(_has_fingerprint(sample, fingerprints) for sample in samples) if fingerprints else None,
        model_classes=set(class_names.values()) or None,
    )


def _normalize_model_classes(class_names: set[str]) -> dict[str, str]:
    """Map a model's `class_names` to those that the readers give, since it may predate one of their aliases."""
    return {name: normalize_class_name(name) for name in class_names} | find_class_abbreviations(class_names)


def _has_fingerprint(sample: Sample, fingerprints: set[str]) -> bool:
    try:
        return sample.compute_fingerprint() in fingerprints
    except OSError:  # the image was not inspected either
        return False

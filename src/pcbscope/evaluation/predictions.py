"""Reads another detector's output from a COCO results file, and maps its ids to images and classes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.datasets.dataset import Dataset, Sample, collect_class_names
from pcbscope.datasets.formats.file_index import normalize_file_name, split_path
from pcbscope.datasets.formats.parsing import (
    format_validation_error,
    normalize_class_name,
    read_json,
)
from pcbscope.evaluation.evaluator import Evaluation, ImagePredictions, require_labels
from pcbscope.evaluation.matching import Matches

LISTING_THRESHOLD = 0.25  # a results file has no threshold, and this is most detectors' default
_ADVICE = "give each prediction a file_name and a category_name"


class _Prediction(BaseModel, coerce_numbers_to_str=True):
    image_id: str = ""
    category_id: str = ""
    file_name: str | None = None
    category_name: str | None = None
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    score: float = Field(ge=0, le=1)


class _Interpretation[Value](NamedTuple):
    """One meaning of the image ids or the category ids."""

    description: str
    values: list[Value]  # one for each prediction


def read_predictions(path: Path, samples: Sequence[Sample], dataset: Dataset) -> Evaluation:
    """Read the results file `path` for `samples`, a split of `dataset`.

    `file_name` and `category_name` take precedence over ids. Ids are the data set's own, or names. Tools number
    images and classes in several ways, so ids are refused if another numbering matches more labels.
    """
    require_labels(samples)
    content = read_json(path)
    with add_error_context(path):
        predictions = _parse_predictions(content)
        image_interpretations = _interpret_image_ids(predictions, samples)
        class_interpretations = _interpret_category_ids(predictions, image_interpretations[0].values, dataset)
        default, *alternatives = product(image_interpretations, class_interpretations)
        outputs = _group_predictions(predictions, samples, default[0].values, default[1].values)
        match_count = _count_matches(outputs, samples) if alternatives else 0
        for images, classes in alternatives:
            alternative = _group_predictions(predictions, samples, images.values, classes.values)
            if _count_matches(alternative, samples) > match_count:
                raise PcbscopeError(
                    f"more predictions match a label if image ids are {images.description} and category ids are "
                    f"{classes.description}, which is not how the data set numbers them; {_ADVICE}"
                )
    return Evaluation([path.stem], samples, outputs)


def create_image_predictions(detections: Sequence[tuple[str, list[float], float]]) -> ImagePredictions:
    """Convert one image's `detections`, each a class name, a box (x1, y1, x2, y2 in px) and a score."""
    labels = Detections.from_labels((class_name, box) for class_name, box, _ in detections)
    ranked = Detections(labels.boxes, labels.class_names, np.array([score for *_, score in detections], np.float32))
    listed = ranked.filter_by_score(LISTING_THRESHOLD)
    return ImagePredictions(ranked, listed, "fail" if len(listed) else "pass")


def _parse_predictions(content: object) -> list[_Prediction]:
    try:
        predictions = TypeAdapter(list[_Prediction]).validate_python(content)
    except ValidationError as error:
        raise PcbscopeError(f"not a COCO results file: {format_validation_error(error)}") from error
    for index, prediction in enumerate(predictions):
        if not (prediction.image_id or prediction.file_name) or not (
            prediction.category_id or prediction.category_name
        ):
            raise PcbscopeError(f"not a COCO results file: prediction {index} needs an image_id and a category_id")
    return predictions


def _interpret_image_ids(predictions: list[_Prediction], samples: Sequence[Sample]) -> list[_Interpretation[Sample]]:
    """Return the data set's interpretation, then any other in which each id denotes one of `samples`."""
    by_name = _index_by_path(samples)
    by_id = defaultdict(list)
    for sample in samples:
        if sample.coco_ids:
            by_id[sample.coco_ids.image_id].append(sample)
    image_ids = {prediction.image_id for prediction in predictions if not prediction.file_name}
    named = {name: _find_by_path(name, by_name) for prediction in predictions if (name := prediction.file_name)}
    lookups = {
        "those of the COCO file": {key: by_id[key] for key in image_ids},
        "file names": {key: _find_by_path(key, by_name) for key in image_ids},
    }
    default = max(lookups, key=lambda description: sum(map(bool, lookups[description].values())))
    for key, candidates in sorted((lookups[default] | named).items()):
        if len(candidates) != 1:
            cause = "may mean several images" if candidates else "is no image of this split"
            raise PcbscopeError(f"image {key} {cause}; check --split, or {_ADVICE}")
    for start in (0, 1):
        by_position = {str(position): [sample] for position, sample in enumerate(samples, start)}
        lookups[f"positions from {start}"] = {key: by_position.get(key, []) for key in image_ids}

    interpretations = []
    for description, lookup in ({default: lookups[default]} | lookups).items():
        if all(len(candidates) == 1 for candidates in lookup.values()):
            matches = (named[item.file_name] if item.file_name else lookup[item.image_id] for item in predictions)
            interpretations.append(_Interpretation(description, [candidates[0] for candidates in matches]))
    return _remove_duplicates(interpretations)


def _index_by_path(samples: Sequence[Sample]) -> dict[tuple[str, ...], list[Sample]]:
    """Index `samples` by each ending of their paths, with the name, the stem, and a numeric stem's value."""
    index = defaultdict(list)
    for sample in samples:
        path = Path(normalize_file_name(sample.name))
        for name in {path.name, path.stem, (path.stem.lstrip("0") or "0") if path.stem.isdecimal() else path.stem}:
            for start in range(len(path.parts)):
                index[*path.parts[start:-1], name].append(sample)
    return index


def _find_by_path(written_path: str, index: dict[tuple[str, ...], list[Sample]]) -> list[Sample]:
    parts = split_path(normalize_file_name(written_path))
    return next((index[parts[start:]] for start in range(len(parts)) if parts[start:] in index), [])


def _interpret_category_ids(
    predictions: list[_Prediction], images: list[Sample], dataset: Dataset
) -> list[_Interpretation[str]]:
    """Return the data set's interpretation, then any other. `images` has each prediction's sample."""
    names = [_resolve_class_name(*pair, dataset) for pair in zip(predictions, images, strict=True)]
    numeric_ids = {prediction.category_id for prediction, name in zip(predictions, names, strict=True) if not name}

    def map_ids(description: str, lookups: Iterable[dict[str, str]]) -> _Interpretation[str]:
        rows = zip(predictions, names, lookups, strict=False)
        return _Interpretation(description, [name or lookup[item.category_id] for item, name, lookup in rows])

    if not numeric_ids or (dataset.format == "CSV" and numeric_ids <= collect_class_names(dataset.samples)):
        return [map_ids("names", repeat({key: key for key in numeric_ids}))]
    interpretations = []
    class_numbers = dataset.class_numbers
    if coco_lookups := [sample.coco_ids.class_names for sample in images if sample.coco_ids]:
        try:
            interpretations.append(map_ids("those of the COCO file", coco_lookups))
        except KeyError as error:
            raise PcbscopeError(f"the data set has no category {error.args[0]}; {_ADVICE}") from error
        class_numbers = dict(enumerate(coco_lookups[0].values()))

    first_number = min(class_numbers, default=0)
    for start in dict.fromkeys((first_number, 0, 1, first_number + 1)):
        lookup = {str(number - first_number + start): name for number, name in class_numbers.items()}
        if numeric_ids <= lookup.keys():
            interpretations.append(map_ids(f"counted from {start}", repeat(lookup)))
    # Without COCO ids, the start shows only if the first or the last class is predicted.
    if not coco_lookups and len(_remove_duplicates(interpretations)) != 1:
        raise PcbscopeError(f"its category numbers cannot be matched to classes; {_ADVICE}")
    return _remove_duplicates(interpretations)


def _resolve_class_name(prediction: _Prediction, sample: Sample, dataset: Dataset) -> str | None:
    """Return None if `prediction` has only a category number."""
    if not prediction.category_name:
        if prediction.category_id.lstrip("-").isdecimal():
            return None
        if sample.coco_ids and prediction.category_id in sample.coco_ids.class_names:
            return sample.coco_ids.class_names[prediction.category_id]
    name = normalize_class_name(prediction.category_name or prediction.category_id)
    return dataset.class_aliases.get(name, name)


def _remove_duplicates[Value](interpretations: list[_Interpretation[Value]]) -> list[_Interpretation[Value]]:
    unique: dict[tuple[Value, ...], _Interpretation[Value]] = {}
    for interpretation in interpretations:
        unique.setdefault(tuple(interpretation.values), interpretation)
    return list(unique.values())


def _group_predictions(
    predictions: list[_Prediction], samples: Sequence[Sample], images: list[Sample], class_names: list[str]
) -> list[ImagePredictions]:
    detections = defaultdict(list)
    for prediction, sample, class_name in zip(predictions, images, class_names, strict=True):
        x, y, width, height = prediction.bbox
        detections[sample].append((class_name, [x, y, x + width, y + height], prediction.score))
    return [create_image_predictions(detections[sample]) for sample in samples]


def _count_matches(outputs: list[ImagePredictions], samples: Sequence[Sample]) -> int:
    matches = Matches.from_detections(
        [output.ranked for output in outputs], [sample.ground_truth for sample in samples]
    )
    return int(matches.is_correct.sum())

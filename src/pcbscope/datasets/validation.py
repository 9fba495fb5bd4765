"""Checks every image and label of a data set for problems that would mislead training or scoring."""

from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pcbscope.core.boxes import compute_areas
from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import Array
from pcbscope.datasets.board_grouping import (
    DECODER_THREADS,
    assign_boards_by_cluster,
    cluster_descriptors,
    compute_descriptor,
)
from pcbscope.datasets.dataset import (
    REVIEWED_DATASET_NAME,
    SPLITS,
    SYNTHETIC_DATASET_NAME,
    Dataset,
    Sample,
    Split,
    sort_class_names,
)
from pcbscope.datasets.formats.boxes import COORDINATE_TOLERANCE_PX
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.datasets.splitting import SplitLeakage, find_split_leakage
from pcbscope.imaging.io import BoardImage


class SplitCounts(BaseModel):
    images: int
    clean_images: int
    with_reference: int
    boards: int
    defects: int


class ClassCounts(BaseModel):
    defects: dict[str, int]  # by split
    sides: tuple[float, float, float]  # minimum, median and maximum of the square root of the box area, in px


class CheckReport(BaseModel):
    """The field names are the keys of `data check --json`."""

    format: str
    splits: dict[str, SplitCounts]
    classes: dict[str, ClassCounts]
    problems: list[str]
    notes: list[str]
    contact_sheet: str | None = None


class DatasetCheck(NamedTuple):
    report: CheckReport
    readable: Dataset  # the samples that can be read, with similar images under one board name
    leakage: SplitLeakage


class _ImageSummary(NamedTuple):
    size: tuple[int, int]
    descriptor: Array


def check_dataset(path: Path) -> DatasetCheck:
    """Read and decode the data set `path`, and list all its problems."""
    problems: list[str] = []
    source = read_dataset(path, problems)
    notes = list(source.notes)
    summaries = _summarize_images(source.samples, problems)
    readable_samples = [(partition, sample) for partition, sample in source.partitioned_samples if sample in summaries]
    dataset = Dataset.from_partitions(source.name, readable_samples)
    clusters = cluster_descriptors([summary.descriptor for summary in summaries.values()])
    for sample, summary in summaries.items():
        problems += _find_box_problems(sample, summary.size)
    problems += _find_duplicates(summaries, clusters)

    leakage = find_split_leakage(dataset, clusters)
    dataset = assign_boards_by_cluster(dataset, clusters)
    # A model for specific products is validated on those products by design.
    is_product_specific = source.name in (SYNTHETIC_DATASET_NAME, REVIEWED_DATASET_NAME)
    if is_product_specific or len({sample.board for sample in dataset.samples}) == 1:
        notes += leakage._replace(image_count=0, defect_count=0).format_messages()
        problems += leakage._replace(boards=[]).format_messages()
    else:
        problems += leakage.format_messages()

    splits = {split: dataset.get_split(split) for split in SPLITS}
    labels = {split: Detections.concatenate(sample.ground_truth for sample in splits[split]) for split in SPLITS}
    class_names = sort_class_names(set(Detections.concatenate(labels.values()).class_names.tolist()))
    if dataset.train:
        untrained = set(class_names).difference(dataset.classes)
        problems += [f"{name} is scored, but no training image has it" for name in class_names if name in untrained]
    if not problems and all(sample.is_clean for sample in dataset.samples):
        message = "No image has a labelled defect; if the boards have any, the export lost the labels"
        (problems if source.declared_classes else notes).append(message)
    if region_count := sum(len(sample.ignore_regions) for sample in dataset.samples):
        notes.append(f"Ignore regions (iscrowd), which are neither defects nor clean: {region_count}")
    report = CheckReport(
        format=source.format,
        splits={split: _count_samples(samples) for split, samples in splits.items() if samples},
        classes={class_name: _count_labels(class_name, labels) for class_name in class_names},
        problems=problems,
        notes=notes,
    )
    return DatasetCheck(report, dataset, leakage)


def _summarize_images(samples: Sequence[Sample], problems: list[str]) -> dict[Sample, _ImageSummary]:
    """Return a summary of each of `samples` that decodes, and append the others' errors to `problems`."""

    def summarize_image(sample: Sample) -> _ImageSummary:
        image = BoardImage(sample.image)
        return _ImageSummary((image.width, image.height), compute_descriptor(image))

    summaries = {}
    with ThreadPoolExecutor(DECODER_THREADS) as executor:
        for sample, future in [(sample, executor.submit(summarize_image, sample)) for sample in samples]:
            try:
                summaries[sample] = future.result()
            except PcbscopeError as error:
                problems.append(f"{sample.name}: {error}")
    return summaries


def _find_box_problems(sample: Sample, size: tuple[int, int]) -> list[str]:
    width, height = size
    problems = []
    earlier_boxes = set()
    for class_name, _, box in sample.ground_truth:
        subject = f"{sample.name}: the {class_name} at {[round(corner, 1) for corner in box]}"
        if max(-min(box), box[2] - width, box[3] - height) > COORDINATE_TOLERANCE_PX:
            problems.append(f"{subject} reaches outside the image, which is {width} by {height} px")
        if tuple(box) in earlier_boxes:
            problems.append(f"{subject} is a duplicate of an earlier box")
        earlier_boxes.add(tuple(box))
    return problems


def _find_duplicates(summaries: dict[Sample, _ImageSummary], clusters: Sequence[int]) -> list[str]:
    """Find copies of a file, and similar images with the same defects, such as a resized copy."""
    originals: dict[Hashable, Sample] = {}
    problems = []
    for (sample, summary), cluster in zip(summaries.items(), clusters, strict=True):
        keys: list[Hashable] = [(sample.compute_fingerprint(), sample.crop_origin)]
        if len(sample.ground_truth):
            normalized_boxes = np.sort(sample.ground_truth.boxes / np.tile(summary.size, 2), axis=0).round(3)
            keys.append((cluster, normalized_boxes.tobytes()))
        if original := next((originals[key] for key in keys if key in originals), None):
            problems.append(f"{sample.name} is a duplicate of {original.name}")
        for key in keys:
            originals.setdefault(key, sample)
    return problems


def _count_samples(samples: Sequence[Sample]) -> SplitCounts:
    return SplitCounts(
        images=len(samples),
        clean_images=sum(sample.is_clean for sample in samples),
        with_reference=sum(sample.reference is not None for sample in samples),
        boards=len({sample.board for sample in samples}),
        defects=sum(len(sample.ground_truth) for sample in samples),
    )


def _count_labels(class_name: str, labels_by_split: dict[Split, Detections]) -> ClassCounts:
    boxes = {split: labels.boxes[labels.class_names == class_name] for split, labels in labels_by_split.items()}
    sides = np.percentile(np.sqrt(compute_areas(np.vstack(list(boxes.values())))), (0, 50, 100)).astype(float).round(1)
    return ClassCounts(defects={split: len(boxes[split]) for split in boxes}, sides=tuple(sides))

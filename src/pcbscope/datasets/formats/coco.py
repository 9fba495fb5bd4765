"""COCO detection files, one for each split or one for all.

An image may have fields beyond COCO's: "board", "reference" (a path), "rejected", "train_only" and "cut" (the crop
origin), as in `Sample`. An image without annotations is clean.
"""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import CocoIds, CropOrigin, Dataset, LabelEntry, Partition, Sample
from pcbscope.datasets.formats.boxes import (
    Box,
    Label,
    compute_outline_box,
    compute_rotated_box,
    convert_to_file_frame,
    convert_xywh,
    read_image_header,
    round_coordinate,
    validate_box,
)
from pcbscope.datasets.formats.file_index import DatasetFileIndex
from pcbscope.datasets.formats.parsing import NumberParser, format_validation_error, normalize_class_name
from pcbscope.datasets.formats.partitions import assign_sample_partitions, select_label_files

_BBOX_LENGTH = 4


class _Info(BaseModel):
    description: str | None = None
    pcbscope_format: Literal[1] = 1
    dpi: float | None = Field(None, gt=0, allow_inf_nan=False)


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: str
    name: str


class _Label(BaseModel, coerce_numbers_to_str=True):
    category_id: str
    bbox: list[float] | None = None  # x, y, width, height
    segmentation: Any = None  # polygons or a run-length encoded mask
    attributes: Any = None  # CVAT's, with the `rotation` of `bbox` about its center, in degrees


class _Annotation(_Label):
    image_id: str
    iscrowd: bool | None = None
    ignore: bool | None = None


class _Image(BaseModel, coerce_numbers_to_str=True):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    board: str | None = None
    reference: str | None = None
    rejected: list[_Label] = Field(default_factory=list)
    train_only: bool = False
    crop_origin: CropOrigin | None = Field(None, alias="cut")


class CocoDocument(BaseModel):
    info: _Info = _Info()
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]

    @field_validator("info", mode="before")
    @classmethod
    def _normalize_info(cls, info: object) -> object:
        return info if isinstance(info, dict) else {}  # tools write null, a list or a sentence


def parse_coco_document(content: object, path: Path) -> CocoDocument | None:
    """Validate `content`, the JSON of the file `path`. Return None for JSON of another kind."""
    if not (isinstance(content, dict) and {"images", "annotations"} & set(content)):
        return None
    try:
        return CocoDocument.model_validate(content)
    except ValidationError as error:
        if "pcbscope_format" in error.errors()[0]["loc"]:
            raise PcbscopeError(f"{path}: made by a newer pcbscope; upgrade to use it") from error
        raise PcbscopeError(f"{path}: not a COCO file: {format_validation_error(error)}") from error


def read_coco(index: DatasetFileIndex, contents: Mapping[Path, object]) -> Dataset | None:
    """Read the COCO files among `contents`, the JSON by path. Classes are matched by name, not by category id."""
    documents = {path: document for path in contents if (document := parse_coco_document(contents[path], path))}
    if not documents:
        return None
    partitions = select_label_files(documents, index)
    samples: list[tuple[Partition, Sample]] = []
    unassigned: list[Sample] = []
    for path, partition in partitions.items():
        for sample in read_coco_samples(documents[path], path, index):
            if partition:
                samples.append((partition, sample))
            else:
                unassigned.append(sample)
    info = documents[next(iter(partitions))].info
    categories = (category for path in partitions for category in documents[path].categories)
    return Dataset.from_partitions(
        info.description or "",
        [*samples, *assign_sample_partitions(unassigned, index)],
        dpi=info.dpi,
        declared_classes=tuple(normalize_class_name(category.name) for category in categories),
        format="COCO",
    )


def read_coco_samples(document: CocoDocument, path: Path, index: DatasetFileIndex) -> list[Sample]:
    """Return a sample for each image of `document`, which was read from `path`."""
    class_names = {category.id: normalize_class_name(category.name) for category in document.categories}
    annotations: dict[str, list[_Annotation]] = {image.id: [] for image in document.images}
    if len(annotations) < len(document.images) or len(class_names) < len(document.categories):
        raise PcbscopeError(f"{path}: two images or two categories have the same id")
    for annotation in document.annotations:
        if annotation.image_id in annotations:
            annotations[annotation.image_id].append(annotation)
        else:
            index.report_problem(f"{path}: an annotation is on image {annotation.image_id}, which is not listed")

    def parse_labels(coco_labels: Sequence[_Label], context: str) -> list[Label]:
        labels = []
        for label in coco_labels:
            with index.collect_errors(context):
                if not class_names.get(label.category_id):
                    raise PcbscopeError(f"category {label.category_id} has no name")
                labels.append((class_names[label.category_id], _parse_box(label)))
        return labels

    samples = []
    for image in document.images:
        context = f"{path}, {image.file_name}"
        defects = parse_labels([label for label in annotations[image.id] if not _is_ignored(label)], context)
        ignore_regions = parse_labels([label for label in annotations[image.id] if _is_ignored(label)], context)
        rejected = parse_labels(image.rejected, context)
        with index.collect_errors(context):
            file = index.resolve_image(image.file_name, path)
            declared_size = (image.width or 0, image.height or 0)
            labels = convert_to_file_frame([*defects, *ignore_regions], file, read_image_header(file), declared_size)
            sample = Sample(
                file,
                labels[: len(defects)],
                image.board or "",
                index.resolve_image(image.reference, path) if image.reference else None,
                rejected=Detections.from_labels(rejected),
                train_only=image.train_only,
                crop_origin=image.crop_origin,
                coco_ids=CocoIds(image.id, class_names),
                ignore_regions=labels[len(defects) :],
            )
            samples.append(sample)
    return samples


def _is_ignored(annotation: _Annotation) -> bool:
    return bool(annotation.iscrowd or annotation.ignore)


def _parse_box(label: _Label) -> Box:
    bbox = label.bbox or []
    if label.segmentation and (len(bbox) != _BBOX_LENGTH or not any(bbox[2:])):
        return _parse_segmentation(label.segmentation)
    if len(bbox) != _BBOX_LENGTH:
        # Tools that append an angle disagree on its unit, and on whether x and y are a corner or the center.
        raise PcbscopeError(f"an annotation needs a segmentation or a bbox of x, y, width and height, not {bbox}")
    box = convert_xywh(*bbox)
    if isinstance(label.attributes, dict) and (degrees := label.attributes.get("rotation")):
        return compute_rotated_box(box, math.radians(NumberParser().parse_number(str(degrees))))
    return box


def _parse_segmentation(segmentation: Any) -> Box:
    try:
        if isinstance(segmentation, dict):
            from hotcoco import mask

            return convert_xywh(*mask.to_bbox(mask.fr_py_objects(segmentation, *segmentation["size"])).tolist())
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        return validate_box(compute_outline_box([float(value) for polygon in polygons for value in polygon]))
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise PcbscopeError(f"an annotation has no bbox, and its segmentation cannot be read: {error}") from error


def format_coco_files(entries: Sequence[LabelEntry], metadata: Dataset) -> dict[str, str]:
    """Return the text of each partition's file, by file name."""
    files = {}
    for partition in {"train", *(entry.partition for entry in entries)}:
        partition_entries = [entry for entry in entries if entry.partition == partition]
        files[f"{partition}.json"] = format_coco_file(partition_entries, metadata)
    return files


def format_coco_file(entries: Sequence[LabelEntry], metadata: Dataset, with_ground_truth: bool = True) -> str:
    """Return `entries` as COCO JSON. `metadata` gives the name, the resolution and the declared classes."""
    category_ids = {class_name: number for number, class_name in enumerate(metadata.declared_classes, 1)}

    def format_labels(labels: Detections) -> list[dict[str, Any]]:
        boxes = [list(map(round_coordinate, (x1, y1, x2 - x1, y2 - y1))) for _, _, (x1, y1, x2, y2) in labels]
        return [
            {"category_id": category_ids[class_name], "bbox": box, "area": box[2] * box[3]}
            for class_name, box in zip(labels.class_names.tolist(), boxes, strict=True)
        ]

    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, (_, (width, height), sample) in enumerate(entries, 1):
        image = {
            "id": image_id,
            "file_name": Path(sample.name).as_posix(),
            "width": width,
            "height": height,
            "board": sample.board,
            "reference": sample.reference.as_posix() if isinstance(sample.reference, Path) else None,
            "rejected": format_labels(sample.rejected),
            "train_only": sample.train_only,
            "cut": sample.crop_origin,
        }
        images.append(image)
        ground_truth = sample.ground_truth if with_ground_truth else Detections.empty()
        for is_crowd, labels in enumerate((ground_truth, sample.ignore_regions)):
            for label in format_labels(labels):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, "iscrowd": is_crowd, **label})
    info = _Info(description=metadata.name, dpi=metadata.dpi).model_dump()
    categories = [{"id": number, "name": class_name} for class_name, number in category_ids.items()]
    return json.dumps({"info": info, "images": images, "annotations": annotations, "categories": categories})

"""Detects a data set's format and reads it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import iterate_files
from pcbscope.datasets.board_names import assign_boards_by_name
from pcbscope.datasets.dataset import CocoIds, Dataset, Sample, declare_all_classes
from pcbscope.datasets.formats.coco import parse_coco_document, read_coco, read_coco_samples
from pcbscope.datasets.formats.csv import REQUIRED_COLUMNS, read_csv
from pcbscope.datasets.formats.deeppcb import read_deeppcb
from pcbscope.datasets.formats.file_index import DatasetFileIndex, infer_partition
from pcbscope.datasets.formats.hripcb import read_hripcb
from pcbscope.datasets.formats.labelme import read_labelme
from pcbscope.datasets.formats.parsing import find_class_abbreviations, normalize_class_name, read_json
from pcbscope.datasets.formats.voc import read_voc
from pcbscope.datasets.formats.yolo import read_bare_yolo, read_yolo
from pcbscope.imaging.io import SUFFIXES

SIDECAR_FILE_NAME = "pcbscope.json"  # the fields that YOLO and VOC lack, as a COCO file without defects
_YAML_SUFFIXES = (".yaml", ".yml")
_CSV_SUFFIXES = (".csv", ".tsv")
_IMAGE_DIRECTORY = re.compile(r"(jpeg)?im(age|g)s?", re.IGNORECASE)
_SUPPORTED_FORMATS = (
    "A data set is DeepPCB, HRIPCB, or images with YOLO's data.yaml or classes.txt, Pascal VOC's XML files, "
    f"COCO's or LabelMe's JSON, or a CSV file with {REQUIRED_COLUMNS}"
)


def read_dataset(path: Path, problems: list[str] | None = None) -> Dataset:
    """Read the directory, or the YAML, JSON or CSV file, `path`.

    If `problems` is a list, errors in single labels and images are appended to it instead of being raised.
    """
    if path.is_dir():
        index = DatasetFileIndex(_find_inner_directory(path), problems)
        dataset = read_deeppcb(index) or read_hripcb(index) or _read_directory(index)
    elif path.is_file():
        index = DatasetFileIndex(_find_root(path), problems)
        dataset = _read_file(path, index)
    else:
        raise PcbscopeError(f"{path}: no such directory or file")
    if dataset is None:
        causes = [*index.notes, *(problems or ())][:1]
        raise PcbscopeError(". ".join([f"{path}: no labels found", *causes, _SUPPORTED_FORMATS]))
    if not dataset.samples and not problems:
        raise PcbscopeError(f"{path}: its {dataset.format} files list no images")
    dataset = _expand_abbreviations(dataset, index)
    return replace(
        dataset,
        name=dataset.name or index.root.resolve().name,
        declared_classes=tuple(dict.fromkeys(dataset.declared_classes)),
        directory=path.resolve(),
        notes=tuple(index.notes),
    )


def _find_inner_directory(path: Path) -> Path:
    """Descend through the wrapper directories that unpacking leaves, or into a public data set beside other files."""
    children = [child for child in path.iterdir() if not child.name.startswith((".", "__MACOSX"))]
    public_datasets = [child for child in children if child.name in ("PCBData", "PCB_DATASET")]
    if len(public_datasets) > 1:
        raise PcbscopeError(f"{path}: holds both PCBData and PCB_DATASET; name one of them")
    match public_datasets or children:
        case [child] if child.is_dir() and not child.is_symlink():
            return _find_inner_directory(child)
    return path


def _find_root(label_file: Path) -> Path:
    """Return the directory of `label_file`, or its parent if the labels are kept beside the image directories."""
    directory = label_file.absolute().parent
    if directory.name.lower() in ("annotations", "labels"):
        return directory.parent
    if any(path.suffix.lower() in SUFFIXES for path in iterate_files(directory)):
        return label_file.parent
    siblings = [path.name for path in directory.parent.iterdir() if path.is_dir()]
    has_images = any(_IMAGE_DIRECTORY.fullmatch(name) or infer_partition(name) for name in siblings)
    is_label_directory = re.search("annot|label", directory.name, re.IGNORECASE)
    return directory.parent if has_images or is_label_directory else label_file.parent


def _read_directory(index: DatasetFileIndex) -> Dataset | None:
    dataset = (
        read_yolo(index, index.find_files(*_YAML_SUFFIXES))
        or read_voc(index)
        or read_coco(index, json_contents := _read_json_files(index))
        or read_csv(index, index.find_files(*_CSV_SUFFIXES))
        or read_bare_yolo(index)
        or read_labelme(index, json_contents)
    )
    if dataset is None:
        return None
    dataset = assign_boards_by_name(_merge_sidecar(dataset, index), index)
    if not index.problems:
        used = {
            path for sample in dataset.samples for path in (sample.image, sample.reference) if isinstance(path, Path)
        }
        index.report_skipped([path for path in index.images if path not in used], "since it is unlisted or unlabelled")
    return dataset


def _read_json_files(index: DatasetFileIndex) -> dict[Path, object]:
    contents = {}
    for path in index.find_files(".json"):
        if path.name == SIDECAR_FILE_NAME:
            continue
        with index.collect_errors():
            contents[path] = content = read_json(path)
            if isinstance(content, dict):
                content.pop("imageData", None)  # LabelMe embeds a copy of each image
    return contents


def _read_file(path: Path, index: DatasetFileIndex) -> Dataset | None:
    suffix = path.suffix.lower()
    if suffix in _YAML_SUFFIXES:
        dataset = read_yolo(index, [path])
    elif suffix in _CSV_SUFFIXES:
        dataset = read_csv(index, [path])
    elif suffix == ".json":
        contents = {path: read_json(path)}
        dataset = read_coco(index, contents) or read_labelme(index, contents)
    else:
        raise PcbscopeError(f"{path}: a data set is a directory or its YAML, JSON or CSV file; unpack an archive first")
    return dataset and assign_boards_by_name(_merge_sidecar(dataset, index), index)


def _merge_sidecar(dataset: Dataset, index: DatasetFileIndex) -> Dataset:
    path = index.root / SIDECAR_FILE_NAME
    if not (path.is_file() and (document := parse_coco_document(read_json(path), path))):
        return dataset
    # Images may have been removed or relabelled since it was written, so its problems do not count.
    stored = {sample.name: sample for sample in read_coco_samples(document, path, DatasetFileIndex(index.root, []))}

    def restore_fields(sample: Sample) -> Sample:
        return replace(stored.get(sample.name, sample), ground_truth=sample.ground_truth, coco_ids=None)

    stored_classes = tuple(normalize_class_name(category.name) for category in document.categories)
    return replace(
        dataset.map_samples(restore_fields),
        name=document.info.description or "",
        dpi=document.info.dpi,
        declared_classes=dataset.declared_classes or stored_classes,
        class_numbers=dataset.class_numbers or dict(enumerate(stored_classes, 1)),
    )


def _expand_abbreviations(dataset: Dataset, index: DatasetFileIndex) -> Dataset:
    expansions = find_class_abbreviations(declare_all_classes(dataset, dataset.samples).declared_classes)
    if not expansions:
        return dataset
    pairs = ", ".join(f"{abbreviation.upper()} as {class_name}" for abbreviation, class_name in expansions.items())
    index.notes.append(f"Read DsPCBSD+'s class abbreviations: {pairs}")

    def rename_classes[Key](class_names: dict[Key, str]) -> dict[Key, str]:
        return {key: expansions.get(name, name) for key, name in class_names.items()}

    def rename_labels(labels: Detections) -> Detections:
        class_names = [expansions.get(name, name) for name in labels.class_names.tolist()]
        return replace(labels, class_names=np.array(class_names, str))

    def rename_sample_classes(sample: Sample) -> Sample:
        return replace(
            sample,
            ground_truth=rename_labels(sample.ground_truth),
            rejected=rename_labels(sample.rejected),
            ignore_regions=rename_labels(sample.ignore_regions),
            coco_ids=sample.coco_ids and CocoIds(sample.coco_ids.image_id, rename_classes(sample.coco_ids.class_names)),
        )

    return replace(
        dataset.map_samples(rename_sample_classes),
        declared_classes=tuple(expansions.get(name, name) for name in dataset.declared_classes),
        class_numbers=rename_classes(dataset.class_numbers),
        class_aliases=expansions,
    )

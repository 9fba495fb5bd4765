"""YOLO: one text file for each image, with a class number and a box in fractions of the image's sides on each line."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.filesystem import iterate_files
from pcbscope.datasets.dataset import Dataset, LabelEntry, Partition, Sample
from pcbscope.datasets.formats.boxes import Label, compute_outline_box, read_image_header, validate_box
from pcbscope.datasets.formats.file_index import (
    REFERENCES_DIRECTORY,
    DatasetFileIndex,
    filter_images,
    infer_partition,
    list_project_roots,
    normalize_file_name,
    split_path,
)
from pcbscope.datasets.formats.label_files import UnpairedLabelFiles
from pcbscope.datasets.formats.parsing import NumberParser, normalize_class_name, read_numbered_lines, read_text
from pcbscope.datasets.formats.partitions import assign_partitions, is_split_list, parse_list_line

MAX_YAML_BYTES = 2**20
_CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_FRACTION_PARSER = NumberParser(["0,5", "0.5"])  # a fraction has no thousands mark
_BOX_VALUE_COUNT = 4
_FRACTION_TOLERANCE = 0.01
_MAX_SIDE_FRACTION = 2


def read_yolo(index: DatasetFileIndex, paths: Sequence[Path]) -> Dataset | None:
    """Read the data set that the YAML file with `names` among `paths` describes. Return None if there is none."""
    configs = {path: config for path in paths if "names" in (config := _read_yaml_mapping(path))}
    if not configs:
        return None
    path, *other_paths = [path for path in configs if path.stem == "data"] or configs
    if other_paths:
        raise PcbscopeError(f"both {path} and {other_paths[0]} describe a data set; name the one to use")
    config = configs[path]
    with add_error_context(path):
        class_numbers = _parse_class_numbers(config)
    images: list[tuple[Partition, Path]] = []
    for key, value in config.items():
        if (partition := infer_partition(key)) and key.isalpha() and value not in ("", "null", "~"):
            for entry in value if isinstance(value, list) else [value]:
                entry_images = _list_entry_images(entry, partition, config.get("path", ""), path, index)
                images += [(partition, image) for image in entry_images]
    return _read_labels(images or _list_all_images(index), class_numbers, index)


def read_bare_yolo(index: DatasetFileIndex) -> Dataset | None:
    """Read a data set with a list of class names and no YAML file, as LabelImg, Label Studio and CVAT save it."""
    class_lists = {
        path: [normalize_class_name(line) for _, line in read_numbered_lines(path)]
        for path in index.files
        if path.name in _CLASS_LIST_NAMES
    }
    if not class_lists:
        return None
    first_path = next(iter(class_lists))
    for path, class_names in class_lists.items():
        if class_names != class_lists[first_path]:
            raise PcbscopeError(f"{first_path} and {path} list different classes; keep the one that the labels follow")
    return _read_labels(_list_all_images(index), dict(enumerate(class_lists[first_path])), index)


def _read_yaml_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise PcbscopeError(f"{path}: larger than the limit of {MAX_YAML_BYTES:,} bytes")
    try:
        # This loader builds only strings, lists and maps, so a class may be named `no` or `01`.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise PcbscopeError(f"{path}: cannot be read as YAML: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}


def _parse_class_numbers(config: dict[str, Any]) -> dict[int, str]:
    names = config["names"]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(key.isdecimal() and isinstance(names[key], str) for key in names):
        raise PcbscopeError("`names` must be a list of names, or a map from numbers to names")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise PcbscopeError(f"`nc` is not the number of `names`, {len(names)}")
    return {int(key): normalize_class_name(names[key]) for key in sorted(names, key=int)}


def _list_all_images(index: DatasetFileIndex) -> list[tuple[Partition, Path]]:
    return [(partition, image) for image, partition in assign_partitions(index.images, index).items()]


def _list_entry_images(
    entry: object, partition: Partition, base: object, yaml_file: Path, index: DatasetFileIndex
) -> list[Path]:
    """Return the images of `entry`, a directory or a list file, where `base` is the YAML file's `path`."""
    if not (isinstance(entry, str) and isinstance(base, str)):
        raise PcbscopeError(f"{yaml_file}: `path` and each split must be a path, or for a split a list of paths")
    path = _resolve_entry(entry, base, yaml_file, index)
    if path is None:
        if partition == "train":
            raise PcbscopeError(f"{yaml_file}: {entry} does not exist under {yaml_file.parent} or a directory above")
        index.notes.append(f"{yaml_file} names {entry} for the {partition} split, which does not exist")
        return []
    if path.is_dir():
        images = filter_images(iterate_files(path))
        return [image for image in images if REFERENCES_DIRECTORY not in image.relative_to(path).parts]
    if ".." in index.get_directories(path):
        index = DatasetFileIndex(path.parent, index.problems)
    images = []
    for number, line in read_numbered_lines(path):
        with index.collect_errors(f"{path}, line {number}"):
            images.append(index.resolve_image(parse_list_line(line, index), path))
    return images


def _resolve_entry(entry: str, base: str, yaml_file: Path, index: DatasetFileIndex) -> Path | None:
    """Look beside `yaml_file` first, since data sets get moved, and then from each possible project root."""
    parts = [part for part in (*split_path(base), *split_path(entry)) if part != ".."]
    # Without its split's name, an ending such as `images` would match every split.
    partition = infer_partition(entry)
    endings = [parts[start:] for start in range(len(parts)) if infer_partition(*parts[start:]) == partition]
    if infer_partition(base):
        endings.append(list(split_path(entry)))
    literal_path = Path(base.replace("\\", "/"), entry.replace("\\", "/"))
    candidates = [directory.joinpath(*ending) for directory in (yaml_file.parent, index.root) for ending in endings]
    candidates += [directory / literal_path for directory in (yaml_file.parent, *list_project_roots(yaml_file))]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _read_labels(
    images: list[tuple[Partition, Path]], class_numbers: dict[int, str], index: DatasetFileIndex
) -> Dataset:
    label_files = {image: _find_label_file(image, index) for _, image in images}
    unpaired = _list_unpaired_files(label_files, index)
    candidates = UnpairedLabelFiles(unpaired)
    samples = []
    for partition, image in dict.fromkeys(images):
        with index.collect_errors():
            label_file = label_files[image]
            if not label_file.is_file():
                advice = candidates.format_advice(image)
                raise PcbscopeError(f"{image}: its label file {label_file} is missing; {advice}")
            width, height = read_image_header(image).size
            labels = []
            for number, line in read_numbered_lines(label_file):
                with index.collect_errors(f"{label_file}, line {number}"):
                    class_name, (x1, y1, x2, y2) = _parse_label(line, class_numbers)
                    labels.append((class_name, validate_box((x1 * width, y1 * height, x2 * width, y2 * height))))
            samples.append((partition, Sample(image, Detections.from_labels(labels), "")))
    index.report_skipped(unpaired, "since no listed image has its name")
    declared_classes = tuple(class_numbers.values())
    return Dataset.from_partitions(
        "", samples, declared_classes=declared_classes, class_numbers=class_numbers, format="YOLO"
    )


def _find_label_file(image: Path, index: DatasetFileIndex) -> Path:
    """Return the label file of `image`, or the path that it should have."""
    parts = image.with_suffix(".txt").parts
    candidates = [Path(*parts)]
    for position, part in enumerate(parts[:-1]):
        if normalize_file_name(part) in ("images", "jpegimages"):
            candidates[:0] = [Path(*parts[:position], name, *parts[position + 1 :]) for name in ("labels", "Labels")]
    if label_file := next(filter(Path.is_file, candidates), None):
        return label_file
    flat_path = index.root / "labels" / parts[-1]
    is_unique = flat_path.is_file() and len(index.images_by_name.get(normalize_file_name(image.stem), ())) == 1
    return flat_path if is_unique else candidates[0]


def _list_unpaired_files(label_files: dict[Path, Path], index: DatasetFileIndex) -> list[Path]:
    """Return the files that may hold labels and that `label_files`, the label file of each image, does not use."""
    used = set(label_files.values())
    missing = {path for path in used if not path.is_file()}
    # A text file in the root is more likely a README than a label file, unless one is missing.
    directories = {path.parent for path in used} - (set() if missing else {index.root})
    paths = {path for directory in directories for path in directory.glob("[!.]*.txt")}
    if missing:
        missing_stems = {normalize_file_name(path.stem) for path in missing}
        paths |= {path for path in index.find_files(".txt") if path.parent != index.root}
        paths |= {path for path in index.find_files(".txt", ".xml", ".json") if path.stem.casefold() in missing_stems}
    return sorted(
        path for path in paths - used if path.name not in _CLASS_LIST_NAMES and not is_split_list(path, index)
    )


def _parse_label(line: str, class_numbers: dict[int, str]) -> Label:
    """Return the class and x1, y1, x2, y2 as fractions. An outline or an oriented box gives the box around it."""
    fields = [field.strip(",") for field in re.split(r"[;\s]+" if re.search(r"[;\s]", line) else ",", line)]
    number, *values = map(_FRACTION_PARSER.parse_number, filter(None, fields)) if any(fields) else [0]
    if len(values) < _BOX_VALUE_COUNT:
        raise PcbscopeError(f"expected a class number, then x, y, width and height, not {line[:80]!r}")
    if len(values) % 2 and not 0 <= (score := values.pop()) <= 1:  # labelling with a model leaves a score
        raise PcbscopeError(f"the last number, {score:g}, is no score from 0 to 1; write a rotated box as its corners")
    if number % 1 or not (class_name := class_numbers.get(int(number))):
        raise PcbscopeError(f"class {number:g} has no name; the names run from {min(class_numbers, default=0)}")
    is_box = len(values) == _BOX_VALUE_COUNT
    positions = values[:2] if is_box else values
    is_inside = all(-_FRACTION_TOLERANCE <= position <= 1 + _FRACTION_TOLERANCE for position in positions)
    if not is_inside or max(values) > _MAX_SIDE_FRACTION:
        raise PcbscopeError("the box is outside the image; its numbers are fractions of the sides, from 0 to 1")
    if not is_box:
        return class_name, compute_outline_box(values)
    x, y, width, height = values
    return class_name, [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def format_yolo_files(entries: Sequence[LabelEntry], metadata: Dataset) -> dict[str, str]:
    """Return the text of the label files and the YAML file for `entries`, by path."""
    files = {}
    config: dict[str, Any] = {"train": "images/train"}
    for partition, (width, height), sample in entries:
        image = Path(sample.name)
        lines = []
        for class_name, _, (x1, y1, x2, y2) in sample.ground_truth:
            fractions = ((x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
            box = " ".join(f"{fraction:.9f}" for fraction in fractions)
            lines.append(f"{metadata.declared_classes.index(class_name)} {box}\n")
        files[f"labels/{image.parent.name}/{image.stem}.txt"] = "".join(lines)
        config["val" if partition == "validation" else partition] = image.parent.as_posix()
    config["names"] = dict(enumerate(metadata.declared_classes))
    return files | {"data.yaml": yaml.safe_dump(config, allow_unicode=True, sort_keys=False)}

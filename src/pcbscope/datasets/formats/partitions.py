"""Assigns label files and images to partitions, from their paths and from split lists."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import PARTITIONS, Partition, Sample
from pcbscope.datasets.formats.file_index import PARTITION_NAMES, DatasetFileIndex, infer_partition, split_path
from pcbscope.datasets.formats.parsing import read_numbered_lines
from pcbscope.imaging.io import SUFFIXES

_VOC_LIST_DIRECTORIES = ("Main", "ImageSets")
# Such as train, val_list, test2017 and 2007_train; not VOC's lists for one class, such as spur_train.
_LIST_STEM = re.compile(rf"(?:20\d\d_)?({'|'.join(PARTITION_NAMES)})(?:[_-]?(?:list|files|images|set|split|20\d\d))?")
_LEADING_IMAGE_PATH = re.compile(rf".+?({'|'.join(map(re.escape, SUFFIXES))})(?=[\s,;]|$)", re.IGNORECASE)


def select_label_files(paths: Iterable[Path], index: DatasetFileIndex) -> dict[Path, Partition | None]:
    """Return the partition that each of `paths` is named for. Beside such files, an unnamed one likely repeats them."""
    partitions = {path: infer_partition(*index.get_directories(path), path.stem) for path in paths}
    if not any(partitions.values()):
        return partitions
    index.report_skipped([path for path in partitions if not partitions[path]], "since its name gives no split")
    return {path: partition for partition in PARTITIONS for path in partitions if partitions[path] == partition}


def is_split_list(path: Path, index: DatasetFileIndex) -> bool:
    """Return whether the text file `path` is named like a split list, and is no image's label file."""
    return bool(_LIST_STEM.fullmatch(path.stem.lower())) and not index.has_image(path.stem)


def assign_partitions(images: Iterable[Path], index: DatasetFileIndex) -> dict[Path, Partition]:
    """Return the partition of each of `images`: from the split lists, or else its directories, or else training.

    If there is a training list, an image that would be trained on without being listed is omitted.
    """
    listed = _read_split_lists(index)
    has_training_list = "train" in listed.values()
    partitions = {}
    for image in images:
        partition = listed.get(image) or infer_partition(*index.get_directories(image)) or "train"
        if image in listed or partition != "train" or not has_training_list:
            partitions[image] = partition
    return partitions


def assign_sample_partitions(samples: Sequence[Sample], index: DatasetFileIndex) -> list[tuple[Partition, Sample]]:
    """Apply `assign_partitions` to `samples`."""
    if not samples:
        return []
    partitions = assign_partitions((Path(sample.name) for sample in samples), index)
    return [(partitions[image], sample) for sample in samples if (image := Path(sample.name)) in partitions]


def _read_split_lists(index: DatasetFileIndex) -> dict[Path, Partition]:
    lists_by_name = _find_split_lists(index)
    partitions: dict[Path, Partition] = {}
    for name, partition in PARTITION_NAMES.items():
        for image, list_file in _merge_lists(lists_by_name.get(name, []), index).items():
            if partitions.get(image) == "train" != partition and "trainval" not in lists_by_name:
                index.notes.append(f"{image} is listed for training and in {list_file.name}, and is not trained on")
            partitions[image] = partition
    return partitions


def _find_split_lists(index: DatasetFileIndex) -> dict[str, list[Path]]:
    """Return the list files by the partition name in theirs. VOC's detection lists take precedence over any others."""
    paths = [path for path in index.find_files(".txt") if is_split_list(path, index)]
    lists_by_name = defaultdict(list)
    for path in [path for path in paths if path.parent.name in _VOC_LIST_DIRECTORIES] or paths:
        lists_by_name[_LIST_STEM.sub(r"\1", path.stem.lower())].append(path)
    return lists_by_name


def _merge_lists(list_files: Sequence[Path], index: DatasetFileIndex) -> dict[Path, Path]:
    """Map each image to its file among `list_files`, which are for one partition: copies, or parts, but not folds."""
    sources: dict[Path, Path] = {}
    for list_file in list_files:
        images = _read_split_list(list_file, index)
        shared_image = next((image for image in images if image in sources), None)
        if shared_image and set(images) != sources.keys():
            raise PcbscopeError(f"{sources[shared_image]} and {list_file} give different splits; keep one set of lists")
        sources |= dict.fromkeys(images, list_file)
    return sources


def _read_split_list(list_file: Path, index: DatasetFileIndex) -> list[Path]:
    lines = [(number, parse_list_line(line, index)) for number, line in read_numbered_lines(list_file)]
    is_related = any(index.has_image(name) for _, written_path in lines for name in split_path(written_path)[-1:])
    if not is_related and not (lines and list_file.parent.name in _VOC_LIST_DIRECTORIES):
        index.report_skipped([list_file], "since it lists none of the images")
        return []
    images = []
    for number, written_path in lines:
        with index.collect_errors(f"{list_file}, line {number}"):
            images.append(_resolve_listed_image(written_path, list_file, index))
    return images


def _resolve_listed_image(written_path: str, list_file: Path, index: DatasetFileIndex) -> Path:
    *directories, name = split_path(written_path) or [""]
    # A list may name the label file, or an image from before a conversion to another format.
    if not index.has_image(name) and Path(name).suffix.lower() in (*SUFFIXES, ".xml", ".txt", ".json"):
        name = Path(name).stem
    if index.has_image(name):
        return index.select_image(name, list_file, directories)
    return index.resolve_image(written_path, list_file)


def parse_list_line(line: str, index: DatasetFileIndex) -> str:
    """Return the image's path or stem from `line`, which may continue with a label file or a flag."""
    if match := _LEADING_IMAGE_PATH.match(line):
        return match[0]
    return line if any(map(index.has_image, split_path(line)[-1:])) else line.split()[0]

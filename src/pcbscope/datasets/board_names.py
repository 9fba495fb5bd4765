"""Infers each image's board and reference from file and directory names."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pcbscope.core.detections import CLASSES
from pcbscope.datasets.dataset import Dataset, Sample, collect_class_names
from pcbscope.datasets.formats.file_index import (
    REFERENCES_DIRECTORY,
    DatasetFileIndex,
    filter_images,
    infer_partition,
    normalize_file_name,
)
from pcbscope.datasets.formats.parsing import normalize_class_name

_MIN_CLASS_PREFIX_LENGTH = 3
# Words that name a directory or start a file name, but never a board.
_GENERIC_WORD = re.compile(
    r"(jpeg)?im(age|g)s?|data(set)?|obj_.*_data|dscn?f?|pxl|photos?|scans?|pic(ture)?s?|frames?|boards?|pcbs?|samples?"
    r"|clean|good|ok|bad|ng|defect(s|ive)?|neg(ative)?|pos(itive)?|background|empty|original|augmented|\.\."
)
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp))?\.rf\..*")  # of the augmented copies of one image
# As in l_light_01_spur_1 or rotation_90_01_spur_1, where a board and an image number follow.
_AUGMENTATION_PREFIX = re.compile(
    r"^((l_light|light|dim|dark|bright|[hv]?flip(ped)?|mirror(ed)?|blur(red)?|nois[ey]|aug(mented)?"
    r"|rot(at(ion|ed?))?([_-]?(90|180|270))?)[_-])+(?=[^_-]+[_-])",
    re.IGNORECASE,
)


def assign_boards_by_name(dataset: Dataset, index: DatasetFileIndex) -> Dataset:
    """Give each sample of `dataset` that lacks one a board and a reference.

    The board is the name of its reference, or else its directory, or else its name's prefix, if that groups the
    images. Otherwise each image is a separate board.
    """
    boards = _infer_board_names(dataset, index)
    references = _match_references(dataset.samples, boards, index)

    def fill_fields(sample: Sample) -> Sample:
        image = Path(sample.name)
        reference = sample.reference or references[sample]
        board = boards[image]
        if isinstance(reference, Path) and normalize_file_name(reference.stem) != normalize_file_name(image.stem):
            board = reference.stem
        return replace(sample, board=sample.board or board, reference=reference)

    return dataset.map_samples(fill_fields)


def _infer_board_names(dataset: Dataset, index: DatasetFileIndex) -> dict[Path, str]:
    class_names = {*CLASSES, *dataset.declared_classes, *collect_class_names(dataset.samples)}
    images = [Path(sample.name) for sample in dataset.samples]

    def is_board_name(word: str) -> bool:
        prefix = normalize_class_name(word)
        is_class = len(word) >= _MIN_CLASS_PREFIX_LENGTH and any(name.startswith(prefix) for name in class_names)
        return bool(word) and not (is_class or infer_partition(word) or _GENERIC_WORD.fullmatch(word.lower()))

    directory_names = ["".join(index.get_directories(image)[-1:]) for image in images]
    for names in (directory_names, list(map(_get_name_prefix, images))):
        if 1 < len(set(names)) < len(set(images)) and all(map(is_board_name, set(names))):
            return dict(zip(images, names, strict=True))
    return {image: _ROBOFLOW_SUFFIX.sub("", "/".join([*index.get_directories(image), image.stem])) for image in images}


def _get_name_prefix(image: Path) -> str:
    """Return the first word of the stem, or two after `board` or `pcb`. Empty if nothing follows."""
    words = re.split(r"[_\-\s]+", _AUGMENTATION_PREFIX.sub("", _ROBOFLOW_SUFFIX.sub("", image.stem)))
    word_count = 2 if words[0].lower() in ("board", "pcb") else 1
    return "_".join(words[:word_count]) if len(words) > word_count else ""


def _match_references(
    samples: list[Sample], boards: dict[Path, str], index: DatasetFileIndex
) -> dict[Sample, Path | None]:
    directory = index.root / REFERENCES_DIRECTORY
    paths = filter_images(directory.iterdir()) if directory.is_dir() else []
    references = {normalize_file_name(path.stem): path for path in paths}
    matches = {}
    for sample in samples:
        image = Path(sample.name)
        names = map(normalize_file_name, (sample.board, *_iterate_prefixes(image.stem), image.parent.name))
        matches[sample] = next((references[name] for name in names if name in references), None)
    has_named_boards = len(set(boards.values())) < len(boards) or any(sample.board for sample in samples)
    if len(references) == 1 and not has_named_boards and not any(matches.values()):
        return dict.fromkeys(samples, paths[-1])
    return matches


def _iterate_prefixes(stem: str) -> Iterator[str]:
    """Yield `stem`, then each shorter prefix that ends at a word boundary."""
    yield stem
    for separator in reversed(list(re.finditer(r"[_\-\s.]", stem))):
        yield stem[: separator.start()]

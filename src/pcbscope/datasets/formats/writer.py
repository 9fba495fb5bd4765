"""Writes a data set into a new directory, as YOLO, Pascal VOC or COCO."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from PIL import Image

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import ImageArray
from pcbscope.datasets.dataset import Dataset, LabelEntry, Partition, Sample, declare_all_classes
from pcbscope.datasets.formats.boxes import read_image_header
from pcbscope.datasets.formats.coco import format_coco_file, format_coco_files
from pcbscope.datasets.formats.file_index import REFERENCES_DIRECTORY, normalize_file_name
from pcbscope.datasets.formats.reader import SIDECAR_FILE_NAME
from pcbscope.datasets.formats.voc import format_voc_files
from pcbscope.datasets.formats.yolo import format_yolo_files

Format = Literal["yolo", "voc", "coco"]
NamedSample = tuple[Partition, str, Sample]  # with the stem of its image file

_FORMATTERS = {"yolo": format_yolo_files, "voc": format_voc_files, "coco": format_coco_files}


def list_named_samples(dataset: Dataset) -> list[NamedSample]:
    """Return the samples of `dataset` for `write_dataset`, under their current stems."""
    return [(partition, Path(sample.name).stem, sample) for partition, sample in dataset.partitioned_samples]


def write_dataset(
    samples: Iterable[NamedSample], metadata: Dataset, output_directory: Path, label_format: Format
) -> list[LabelEntry]:
    """Write `samples` into the new or empty `output_directory`, completely or not at all, and return what was written.

    Image files are copied unchanged. `metadata` gives the name, the resolution and the declared classes.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        raise PcbscopeError(f"{output_directory} is not empty; use a new directory")
    if metadata.directory and output_directory.resolve().is_relative_to(metadata.directory):
        raise PcbscopeError(f"{output_directory} is inside the data set, which would then hold two; use one beside it")
    parent = output_directory if output_directory.exists() else output_directory.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as staging_directory:
        root = Path(staging_directory)
        entries = _write_images(samples, root, label_format)
        if not entries:
            raise PcbscopeError(f"{metadata.directory or metadata.name}: it gave no images to write")
        _write_label_files(entries, metadata, root, label_format)
        output_directory.mkdir(exist_ok=True)
        for path in list(root.iterdir()):
            path.rename(output_directory / path.name)
    return entries


def _write_images(samples: Iterable[NamedSample], root: Path, label_format: Format) -> list[LabelEntry]:
    image_writer = _ImageWriter(root)
    reference_writer = _ImageWriter(root)
    references: dict[Path | str, Path] = {}  # by source file, or by board for arrays
    entries = []
    for partition, stem, sample in samples:
        split_name = "val" if partition == "validation" else partition
        image = image_writer.save(sample.image, "JPEGImages" if label_format == "voc" else f"images/{split_name}", stem)
        reference = None
        if sample.reference is not None:
            key = sample.reference if isinstance(sample.reference, Path) else sample.board
            if key not in references:
                reference_stem = key.stem if isinstance(key, Path) else key
                references[key] = reference_writer.save(sample.reference, REFERENCES_DIRECTORY, reference_stem)
            reference = references[key]
        size = read_image_header(sample.image if isinstance(sample.image, Path) else root / image).size
        entries.append(LabelEntry(partition, size, replace(sample, image=image, reference=reference)))
    return entries


def _write_label_files(entries: list[LabelEntry], metadata: Dataset, root: Path, label_format: Format) -> None:
    metadata = declare_all_classes(metadata, [entry.sample for entry in entries])
    files = _FORMATTERS[label_format](entries, metadata)
    if label_format != "coco":
        files[SIDECAR_FILE_NAME] = format_coco_file(entries, metadata, with_ground_truth=False)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


class _ImageWriter:
    """Saves images under `root` with unique stems, since label files are matched by stem."""

    def __init__(self, root: Path):
        self._root = root
        self._stem_counts = Counter[str]()

    def save(self, image: Path | ImageArray, directory: str, stem: str) -> Path:
        """Copy a file or encode an array as PNG. Return the path relative to the root."""
        # Line breaks and leading dots would hide a file from list files and from readers.
        base_stem = " ".join(stem.replace("/", "_").replace("\\", "_").split()).lstrip(".") or "image"
        stem = base_stem
        while self._stem_counts[normalize_file_name(stem)]:
            self._stem_counts[normalize_file_name(base_stem)] += 1
            stem = f"{base_stem}-{self._stem_counts[normalize_file_name(base_stem)]}"
        self._stem_counts[normalize_file_name(stem)] = 1
        (self._root / directory).mkdir(parents=True, exist_ok=True)
        path = Path(directory, stem + (image.suffix if isinstance(image, Path) else ".png"))
        if isinstance(image, Path):
            shutil.copyfile(image, self._root / path)
        else:
            Image.fromarray(image).save(self._root / path, compress_level=1)
        return path

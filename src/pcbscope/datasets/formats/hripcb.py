"""HRIPCB, also called PKU-Market-PCB (Huang and Wei, Peking University), in its usual layout."""

import re
from pathlib import Path

from pcbscope.core.detections import CLASSES
from pcbscope.datasets.dataset import Dataset, Partition, Sample
from pcbscope.datasets.formats.boxes import convert_to_file_frame, read_image_header
from pcbscope.datasets.formats.file_index import DatasetFileIndex, filter_images
from pcbscope.datasets.formats.parsing import normalize_class_name
from pcbscope.datasets.formats.partitions import assign_sample_partitions, is_split_list
from pcbscope.datasets.formats.voc import read_voc_file

DPI = 650  # estimated: header pins, 0.1 inch apart, are about 65 px apart

# Each board is one photograph with synthesized defects, so only a split by board avoids leakage.
_HELD_OUT_BOARDS: dict[str, Partition] = {"05": "test", "07": "test", "10": "validation"}


def read_hripcb(index: DatasetFileIndex) -> Dataset | None:
    """Read with a split by board, unless the user has added split lists. Return None for another layout."""
    images = _find_images(index.root, "images/*/*")
    if not (images and all(map(_is_hripcb_image, images)) and (index.root / "Annotations").is_dir()):
        return None
    references = {path.stem: path for path in _find_images(index.root, "PCB_USED/*")}
    samples = []
    for image in images:
        board = image.stem.partition("_")[0]
        label_file = index.root / "Annotations" / image.parent.name / f"{image.stem}.xml"
        with index.collect_errors():
            labels, size, _ = read_voc_file(label_file, index)
            with index.collect_errors(label_file):
                ground_truth = convert_to_file_frame(labels, image, read_image_header(image), size)
                samples.append(Sample(image, ground_truth, board, references.get(board)))
    if any(is_split_list(path, index) for path in index.find_files(".txt")):
        partitioned = assign_sample_partitions(samples, index)
    else:
        partitioned = [(_HELD_OUT_BOARDS.get(sample.board, "train"), sample) for sample in samples]
    return Dataset.from_partitions("HRIPCB", partitioned, dpi=DPI, format="HRIPCB")


def _is_hripcb_image(path: Path) -> bool:
    return normalize_class_name(path.parent.name) in CLASSES and bool(re.match(r"\d\d_", path.name))


def _find_images(root: Path, pattern: str) -> list[Path]:
    return filter_images(path for path in root.glob(pattern) if not path.name.startswith("."))

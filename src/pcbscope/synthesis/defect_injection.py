"""Synthesizes a labelled data set from clean boards alone: their photos, scans or Gerbers."""

import math
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from pcbscope.cam.layers import Side, is_fabrication
from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.filesystem import iterate_files
from pcbscope.core.types import ImageArray
from pcbscope.datasets.dataset import Partition, Sample
from pcbscope.datasets.formats.writer import NamedSample
from pcbscope.imaging.discovery import find_image_paths
from pcbscope.imaging.io import SUFFIXES
from pcbscope.reference.reference import Reference
from pcbscope.synthesis.painting import BoardPainter, CopperShade

VALIDATION_INTERVAL = 8  # images
_SIZE_FACTORS = (1, 0.8, 1.3, 1, 1.6)  # of the defects, for each image in turn


def find_clean_sources(paths: Sequence[Path]) -> list[Path]:
    """Return one path for each board. A directory with Gerbers is one board; any other stands for its images."""
    return [source for path in paths for source in ([path] if _has_gerbers(path) else find_image_paths([path]))]


def synthesize_samples(
    sources: Sequence[Path],
    defect_count: int,
    seed: int,
    copper_shade: CopperShade | None,
    side: Side | None,
    dpi: float | None,
) -> Iterator[NamedSample]:
    """Yield images of `sources` with about `defect_count` defects in all, each with its partition and file name.

    Validation images show the same boards with other defects. `side` and `dpi` are passed to `Reference`,
    and `copper_shade` to `BoardPainter`.
    """
    partitions: Iterator[Partition] = (
        "validation" if index % VALIDATION_INTERVAL == 1 else "train" for index in count()
    )
    stem_counts = Counter(source.resolve().stem for source in sources)
    for source_index, source in enumerate(sources):
        stem = source.resolve().stem
        name = f"{stem}-{source_index}" if stem_counts[stem] > 1 else stem
        clean = Reference(source, side=side, dpi=dpi)
        with add_error_context(source):
            painter = BoardPainter(clean, copper_shade)
            reference = source if source.suffix.lower() in SUFFIXES else painter.clean_image
            # The limit for one image leaves enough images for a validation split.
            images = _paint_images(
                painter, defect_count / len(sources), defect_count / VALIDATION_INTERVAL, (seed, source_index)
            )
            for index, (image, ground_truth) in enumerate(images):
                yield next(partitions), f"{name}_{index}", Sample(image, ground_truth, name, reference)


def _has_gerbers(path: Path) -> bool:
    files = iterate_files(path) if path.is_dir() else ()
    return any(
        file.suffix.lower() not in SUFFIXES and not zipfile.is_zipfile(file) and is_fabrication(file) for file in files
    )


def _paint_images(
    painter: BoardPainter, defect_count: float, max_per_image: float, seed: tuple[int, int]
) -> Iterator[tuple[ImageArray, Detections]]:
    count_per_image = min(painter.max_defect_count, math.ceil(min(defect_count, max_per_image)))
    remaining_count = defect_count
    index = 0
    while remaining_count > 0:
        rng = np.random.default_rng([*seed, index])
        image, ground_truth = painter.paint_defects(count_per_image, _SIZE_FACTORS[index % len(_SIZE_FACTORS)], rng)
        if not len(ground_truth) and not index and count_per_image >= len(painter.class_names):
            raise PcbscopeError(f"none of {count_per_image} defects fits on it; is it a sharp image of a bare board?")
        yield image, ground_truth
        # A crowded board takes few defects, and must not produce images without end.
        remaining_count -= max(len(ground_truth), count_per_image / 4)
        index += 1

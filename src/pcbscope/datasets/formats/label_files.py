"""Pairs images with label files, for the formats that have one file for each image."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.formats.file_index import DatasetFileIndex, normalize_file_name, split_path


def pair_with_image(label_file: Path, written_path: str, pairs: dict[Path, Path], index: DatasetFileIndex) -> Path:
    """Return the image of `label_file`, and add it to `pairs`, which maps images to their label files.

    The label file's own stem counts first, since `written_path`, the name inside it, goes stale when files are renamed.
    """
    written_name = "".join(split_path(written_path)[-1:])
    if Path(written_name).stem == label_file.stem and index.has_image(written_name):
        image = index.select_image(written_name, label_file)
    elif index.has_image(label_file.stem):
        image = index.select_image(label_file.stem, label_file)
    else:
        image = index.resolve_image(written_path or label_file.stem, label_file)
    if pairs.setdefault(image, label_file) != label_file:
        raise PcbscopeError(f"{pairs[image]} labels {image} too")
    return image


class UnpairedLabelFiles:
    """The label files among `paths` have no image, so each may belong to an image that has no labels."""

    def __init__(self, paths: Iterable[Path]):
        self._files = sorted((normalize_file_name(path.stem), path) for path in paths)

    def format_advice(self, image: Path) -> str:
        """Name the file whose stem is closest to that of `image`. Mention empty files only if there is no such file."""
        if not self._files:
            return "restore it, or label the image; only an image without any defect has a file without labels"
        stem = normalize_file_name(image.stem)
        position = bisect_left(self._files, stem, key=lambda file: file[0])
        neighbors = self._files[max(position - 1, 0) : position + 1]
        _, path = max(neighbors, key=lambda file: (file[0] == stem, len(os.path.commonprefix([file[0], stem]))))  # noqa: RUF071
        return f"{path} is paired with no image, and may hold its labels"

"""Indexes a data set's files, resolves paths that another machine wrote, and collects problems."""

import heapq
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PureWindowsPath

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import iterate_files
from pcbscope.datasets.dataset import Partition
from pcbscope.imaging.io import SUFFIXES

REFERENCES_DIRECTORY = "references"
MAX_PROJECT_DEPTH = 3  # directory levels between a label file and a project root at which its paths start
_NON_SAMPLE_DIRECTORIES = {REFERENCES_DIRECTORY, "segmentationclass", "segmentationobject"}
# In the order in which split lists apply: `val` overrides `trainval`.
PARTITION_NAMES: dict[str, Partition] = {
    **dict.fromkeys(("trainval", "train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    "spare": "spare",
}


def infer_partition(*names: str) -> Partition | None:
    """Return the partition that the last such word in `names` denotes, as in `images/val` or `instances_train2017`."""
    words = re.findall(r"[a-z]+", " ".join(names).lower())
    return next((PARTITION_NAMES[word] for word in reversed(words) if word in PARTITION_NAMES), None)


def split_path(written_path: str) -> tuple[str, ...]:
    """Return the directories and the file name of a POSIX or Windows path, without its root."""
    path = PureWindowsPath(written_path.strip())
    return path.parts[1:] if path.anchor else path.parts


def normalize_file_name(name: str) -> str:
    """Return a lookup key: Windows and macOS ignore case and Unicode composition."""
    return unicodedata.normalize("NFC", name).casefold()


def filter_images(paths: Iterable[Path]) -> list[Path]:
    """Return the sorted `paths` that have an image suffix."""
    return sorted(path for path in paths if path.suffix.lower() in SUFFIXES)


def list_project_roots(label_file: Path) -> Sequence[Path]:
    """Return the directories above that of `label_file` at which its relative paths may start, nearest first."""
    return Path(os.path.normpath(label_file.absolute())).parents[1 : 1 + MAX_PROJECT_DEPTH]


class DatasetFileIndex:
    """The files under `root`. If `problems` is a list, errors are appended to it and reading continues."""

    def __init__(self, root: Path, problems: list[str] | None = None):
        self.root = root
        self.problems = problems
        self.notes: list[str] = []
        self._directories: dict[Path, tuple[str, ...]] = {}
        self._inverted_indexes: dict[tuple[str, bool], dict[Hashable, set[Path]]] = {}

    @contextmanager
    def collect_errors(self, context: object = None) -> Iterator[None]:
        """Report an error in one label or image, with `context` at the start of its message."""
        try:
            yield
        except PcbscopeError as error:
            self.report_problem(f"{context}: {error}" if context else str(error))

    def report_problem(self, message: str) -> None:
        if self.problems is None:
            raise PcbscopeError(message)
        self.problems.append(message)

    def report_skipped(self, paths: Sequence[Path], reason: str) -> None:
        if paths:
            remainder = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            self.notes.append(f"Skipped, {reason}: {paths[0]}{remainder}")

    @cached_property
    def files(self) -> list[Path]:
        """All files, except those of training runs, whose plots are no samples."""
        files = sorted(iterate_files(self.root))
        run_directories = {path.parent for path in files if path.suffix == ".safetensors"} - {self.root}
        return [path for path in files if path.parent not in run_directories]

    @cached_property
    def images(self) -> list[Path]:
        """The images that may be samples."""
        return list(filter(self._is_sample, filter_images(self.files)))

    @cached_property
    def images_by_name(self) -> dict[str, list[Path]]:
        """All images, by normalized name and by normalized stem."""
        images = defaultdict(list)
        for path in filter_images(self.files):
            for name in (path.name, path.stem):
                images[normalize_file_name(name)].append(path)
        return dict(images)

    def has_image(self, name: str) -> bool:
        """Return whether an image has the name or stem `name`."""
        return normalize_file_name(name) in self.images_by_name

    def find_files(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def get_directories(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories from `root` down to `path`."""
        if path.parent not in self._directories:
            self._directories[path.parent] = Path(os.path.relpath(path.parent, self.root)).parts
        return self._directories[path.parent]

    def resolve_image(self, written_path: str, label_file: Path) -> Path:
        """Return the image that `label_file` means by `written_path`, which may be another machine's, or a stem."""
        *directories, name = split_path(written_path) or [""]
        literal_path = written_path.strip().replace("\\", "/")
        # A copied data set may still name its original by an absolute path, and the copy is what is meant.
        is_relative = not PureWindowsPath(literal_path).anchor
        if is_relative and (image := _find_file(literal_path, (label_file.parent, self.root))):
            return image
        if self.has_image(name):
            return self.select_image(name, label_file, directories)
        if image := _find_file(literal_path, (label_file.parent, *list_project_roots(label_file))):
            return image
        raise PcbscopeError(f"{written_path} does not exist, and no image under {self.root} has that name")

    def select_image(self, name: str, label_file: Path, written_directories: Sequence[str] = ()) -> Path:
        """Select among the images called `name`: by the end of `written_directories`, then by `label_file`'s path."""
        name = normalize_file_name(name)
        if len(self.images_by_name[name]) == 1:
            return self.images_by_name[name][0]
        written = tuple(map(normalize_file_name, written_directories))
        inverted_index = self._get_inverted_index(name, REFERENCES_DIRECTORY in written)
        endings = (written[start:] for start in range(len(written) + 1))
        candidates = next(inverted_index[ending] for ending in endings if ending in inverted_index)
        keys = [*self._list_directory_keys(label_file), infer_partition(label_file.stem)]
        # The rarest key comes first, so that each intersection is small.
        for matches in sorted((inverted_index[key] for key in keys if key and key in inverted_index), key=len):
            if len(candidates) > 1:
                candidates = candidates & matches or candidates
        if len(candidates) > 1:
            first, second = heapq.nsmallest(2, map(str, candidates))
            raise PcbscopeError(f"it may mean {first} or {second}; rename one, or give its directory")
        return next(iter(candidates))

    def _get_inverted_index(self, name: str, with_references: bool) -> dict[Hashable, set[Path]]:
        """Map each directory key, and each ending of a directory path, to the images called `name` that have it."""
        if (name, with_references) not in self._inverted_indexes:
            images = self.images_by_name[name]
            inverted_index = defaultdict[Hashable, set[Path]](set)
            for image in [image for image in images if with_references or self._is_sample(image)] or images:
                directories = tuple(map(normalize_file_name, self.get_directories(image)))
                endings = [directories[start:] for start in range(len(directories) + 1)]
                for key in (*endings, *self._list_directory_keys(image)):
                    inverted_index[key].add(image)
            self._inverted_indexes[name, with_references] = dict(inverted_index)
        return self._inverted_indexes[name, with_references]

    def _list_directory_keys(self, path: Path) -> list[Hashable]:
        """Return the directory of `path`, the name of each directory above it, and the partition that they denote."""
        directories = self.get_directories(path)
        return [path.parent, *map(normalize_file_name, directories), infer_partition(*directories)]

    def _is_sample(self, image: Path) -> bool:
        return _NON_SAMPLE_DIRECTORIES.isdisjoint(map(normalize_file_name, self.get_directories(image)))


def _find_file(path: str, base_directories: Iterable[Path]) -> Path | None:
    candidates = (directory / path for directory in base_directories)
    return next((Path(os.path.normpath(candidate)) for candidate in candidates if candidate.is_file()), None)

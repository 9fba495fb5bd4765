"""A labelled data set, independent of its file format."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from pcbscope.core.detections import APPEARANCE_CLASSES, CLASSES, Detections
from pcbscope.core.types import ImageArray, Polarity

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Partition = Literal["train", "validation", "test", "spare"]
PARTITIONS: tuple[Partition, ...] = get_args(Partition)
# Stored names of the data sets that `data synth` and the station write.
SYNTHETIC_DATASET_NAME = "painted defects"
REVIEWED_DATASET_NAME = "reviewed boards"


class CropOrigin(NamedTuple):
    """The image that a crop was taken from, and the crop's top left corner in it, in px."""

    source: str  # the source image's fingerprint
    x: int
    y: int


class CocoIds(NamedTuple):
    """The ids that a sample's COCO file uses."""

    image_id: str
    class_names: dict[str, str]  # by category id


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled image. Boxes are in px of the file frame."""

    image: Path | ImageArray
    ground_truth: Detections
    board: str  # samples of one design share this name
    reference: Path | ImageArray | None = None
    rejected: Detections = field(default_factory=Detections.empty)  # false calls, according to a reviewer
    train_only: bool = False  # never scored
    crop_origin: CropOrigin | None = None
    coco_ids: CocoIds | None = None
    ignore_regions: Detections = field(default_factory=Detections.empty)  # COCO's `iscrowd`: no defect, no background
    is_rendered: bool = False  # generated at the model's working resolution, with any reference already aligned
    polarity: Polarity = Polarity.UNKNOWN  # of a photo; where it is known, a model learns to predict it

    @property
    def name(self) -> str:
        return str(self.image) if isinstance(self.image, Path) else self.board

    @property
    def is_clean(self) -> bool:
        return not len(self.ground_truth) and not len(self.ignore_regions)

    def compute_fingerprint(self) -> str:
        """Return a hash that is equal for every copy of the image file, and for the crops of `data crop`."""
        if self.crop_origin:
            return self.crop_origin.source
        content = self.image.read_bytes() if isinstance(self.image, Path) else self.image.tobytes()
        return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Sequence[Sample]
    validation: Sequence[Sample]
    test: Sequence[Sample] = ()
    dpi: float | None = None
    directory: Path | None = None  # or the label file, if it was read from one
    spare: Sequence[Sample] = ()  # in no split: `train_only` images of held-out boards
    declared_classes: tuple[str, ...] = ()  # as its files list them, also those without a label
    class_numbers: dict[int, str] = field(default_factory=dict)  # as its labels use them; two may share a name
    class_aliases: dict[str, str] = field(default_factory=dict)  # abbreviations in its files, and their classes
    format: str = ""
    notes: tuple[str, ...] = ()  # for the user: what the reader skipped or renamed

    @classmethod
    def from_partitions(cls, name: str, samples: Iterable[tuple[Partition, Sample]], **fields: Any) -> Self:
        """Build from `samples`, which are (partition, sample) pairs, and any other `fields`."""
        partitions: dict[str, Any] = {partition: [] for partition in PARTITIONS}
        for partition, sample in samples:
            partitions[partition].append(sample)
        return cls(name, **partitions, **fields)

    @property
    def partitioned_samples(self) -> list[tuple[Partition, Sample]]:
        return [(partition, sample) for partition in PARTITIONS for sample in getattr(self, partition)]

    @property
    def samples(self) -> list[Sample]:
        return [sample for _, sample in self.partitioned_samples]

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that have a label in the training split."""
        return sort_class_names(collect_class_names(self.train))

    def get_split(self, name: Split) -> Sequence[Sample]:
        return {"train": self.train, "validation": self.validation, "test": self.test}[name]

    def map_samples(self, transform: Callable[[Sample], Sample]) -> Self:
        """Return a copy with `transform` applied to every sample, in the order of `samples`."""
        partitions: dict[str, Any] = {name: list(map(transform, getattr(self, name))) for name in PARTITIONS}
        return replace(self, **partitions)


class LabelEntry(NamedTuple):
    """A sample to write into label files. Its paths are relative to the data set's directory."""

    partition: Partition
    size: tuple[int, int]  # width and height in px
    sample: Sample


def list_clean_references(samples: Sequence[Sample]) -> list[Sample]:
    """Return each reference file of `samples` once, as a clean sample without a reference."""
    boards = {sample.reference: sample.board for sample in samples if isinstance(sample.reference, Path)}
    return [Sample(path, Detections.empty(), board) for path, board in boards.items()]


def collect_class_names(samples: Iterable[Sample]) -> set[str]:
    """Return the classes that have a label in `samples`."""
    return {class_name for sample in samples for class_name in sample.ground_truth.class_names.tolist()}


def declare_all_classes(metadata: Dataset, samples: Sequence[Sample]) -> Dataset:
    """Return `metadata` with every class that `samples` use appended to its declared classes."""
    labels = (labels for sample in samples for labels in (sample.ground_truth, sample.rejected, sample.ignore_regions))
    class_names = sort_class_names(set(Detections.concatenate(labels).class_names.tolist()))
    return replace(metadata, declared_classes=tuple(dict.fromkeys([*metadata.declared_classes, *class_names])))


def sort_class_names(class_names: set[str]) -> tuple[str, ...]:
    """Sort pcbscope's classes first, in their standard order, and any others alphabetically."""
    standard = (*CLASSES, *APPEARANCE_CLASSES)
    return (*(name for name in standard if name in class_names), *sorted(class_names.difference(standard)))

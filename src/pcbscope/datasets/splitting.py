"""Splits a data set into training, validation and test images, and finds leakage between the splits."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcbscope.core.boxes import compute_centers
from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.board_grouping import (
    assign_boards_by_cluster,
    cluster_samples,
    has_known_boards,
    list_board_groupings,
)
from pcbscope.datasets.dataset import SPLITS, Dataset, Sample, collect_class_names

VALIDATION_FRACTION = 0.2  # of the training images, if a data set has no validation split
IMPLICIT_VALIDATION_FRACTION = 0.05  # of all images, if a ratio names only training and test
# Training compares image descriptors only for a data set that decodes in a few seconds.
_MAX_CLUSTERED_BYTES = 300 * 10**6
_MAX_CLUSTERED_IMAGES = 3000
_MAX_LISTED_BOARDS = 8

Group = list[Sample]


class TooFewGroupsError(PcbscopeError):
    """A split would have no defect."""


class GroupSplitter:
    """Takes whole `groups` out of training, in their order, but never the last group that has some class."""

    def __init__(self, groups: list[Group]):
        self._available = [group for group in groups if not all(sample.train_only for sample in group)]
        self._group_counts = Counter(class_name for group in groups for class_name in collect_class_names(group))

    def select_groups(self, should_select: Callable[[Group, int], bool]) -> list[Sample]:
        """Take the first group with a defect, and each one for which `should_select(group, selected_count)` holds.

        `selected_count` counts images. Returns no samples if training needs every group with a defect.
        """
        defective = (group for group in self._available if collect_class_names(group))
        first = next(filter(self._can_remove, defective), None)
        if first is None:
            return []
        candidates = [first, *(group for group in self._available if group is not first)]
        self._available = []
        selected: list[Sample] = []
        for group in candidates:
            if group is first or (should_select(group, len(selected)) and self._can_remove(group)):
                selected += group
                self._group_counts.subtract(collect_class_names(group))
            else:
                self._available.append(group)
        return selected

    def select_images(self, image_count: float) -> list[Sample]:
        """Take groups with about `image_count` images in total."""
        if not image_count:
            return []
        return self.select_groups(lambda group, selected_count: selected_count + len(group) / 2 < image_count)

    def _can_remove(self, group: Group) -> bool:
        return all(self._group_counts[class_name] > 1 for class_name in collect_class_names(group))


def parse_ratio(text: str) -> tuple[float, float, float]:
    """Return the training, validation and test fractions for `text`: `9:1` (training, test) or `7:2:1`."""
    try:
        weights = [float(weight) for weight in text.split(":")]
    except ValueError:
        weights = []
    if weights and weights[0] and all(0 <= weight < math.inf for weight in weights):
        match [weight / sum(weights) for weight in weights]:
            case [train, validation, test]:
                return train, validation, test
            case [train, test]:
                validation = min(IMPLICIT_VALIDATION_FRACTION, train / 2)
                return train - validation, validation, test
    raise PcbscopeError(f"a ratio looks like 9:1 (training, test) or 7:2:1 (with validation between), not {text!r}")


def split_dataset(dataset: Dataset, fractions: Sequence[float], by_board: bool, seed: int = 0) -> Dataset:
    """Pool the samples and split them by `fractions` (training, validation, test), by board name or by image.

    `train_only` samples never reach validation or test. Raises `TooFewGroupsError` if a split would have no defect.
    """
    keys = [sample.board for sample in dataset.samples] if by_board else range(len(dataset.samples))
    return _split_by_keys(dataset, fractions, keys, seed, "boards" if by_board else "images")


def split_by_design(dataset: Dataset, fractions: Sequence[float], clusters: Sequence[int], seed: int = 0) -> Dataset:
    """Like `split_dataset` by board, but keeps each of `clusters`, the result of `cluster_samples`, together too."""
    *strict_groupings, last_grouping = list_board_groupings(dataset.samples, clusters)
    for keys in strict_groupings:
        with suppress(TooFewGroupsError):
            return _split_by_keys(dataset, fractions, keys, seed, "boards")
    return _split_by_keys(dataset, fractions, last_grouping, seed, "boards; split by image with --ratio")


def ensure_validation_split(dataset: Dataset) -> Dataset:
    """Move a fifth of the training images to validation, by board, unless that split has a defect already.

    Too few boards are split by image, and too few images serve for both.
    """
    training_files = {sample.name for sample in dataset.train if isinstance(sample.image, Path)}
    validation = [sample for sample in dataset.validation if sample.name not in training_files]
    if collect_class_names(validation):
        return replace(dataset, validation=validation)
    pool = replace(dataset, validation=[], test=[], spare=[])
    if not has_known_boards(pool.train) and _is_small(pool.train):
        pool = assign_boards_by_cluster(pool, cluster_samples(pool.train))
    for by_board in (True, False):
        with suppress(TooFewGroupsError):
            split = split_dataset(pool, (1 - VALIDATION_FRACTION, VALIDATION_FRACTION, 0), by_board)
            if len(split.train) >= len(split.validation):
                return replace(dataset, train=split.train, validation=[*validation, *split.validation])
    return replace(dataset, validation=[*validation, *dataset.train])


def select_validation_boards(samples: Sequence[Sample]) -> set[str]:
    """Select a fifth of the boards by a hash of their names, so that a board keeps its split as `samples` grows."""

    def compute_rank(group: Group) -> float:
        return float(int.from_bytes(hashlib.sha256(group[0].board.encode()).digest()) / 2**256)

    groups = sorted(_group_samples(samples, [sample.board for sample in samples]), key=compute_rank)
    selected = GroupSplitter(groups).select_groups(lambda group, _: compute_rank(group) < VALIDATION_FRACTION)
    return {sample.board for sample in selected}


def _split_by_keys(
    dataset: Dataset, fractions: Sequence[float], keys: Sequence[Hashable], seed: int, group_noun: str
) -> Dataset:
    samples = dataset.samples
    groups = _group_samples(samples, keys)
    splitter = GroupSplitter([groups[index] for index in np.random.default_rng(seed).permutation(len(groups))])
    selections = []
    for fraction in fractions[1:]:
        selections.append(set(splitter.select_images(fraction * len(samples))))
        if fraction and not selections[-1]:
            source = dataset.directory or dataset.name
            raise TooFewGroupsError(f"{source}: each split needs defects, and there are too few {group_noun}")
    validation, test = selections
    held_out = validation | test
    return replace(
        dataset,
        train=[sample for sample in samples if sample not in held_out],
        validation=[sample for sample in samples if sample in validation and not sample.train_only],
        test=[sample for sample in samples if sample in test and not sample.train_only],
        spare=[sample for sample in samples if sample in held_out and sample.train_only],
    )


def _group_samples(samples: Sequence[Sample], keys: Sequence[Hashable]) -> list[Group]:
    groups = defaultdict(list)
    for sample, key in zip(samples, keys, strict=True):
        groups[key].append(sample)
    return list(groups.values())


def _is_small(samples: Sequence[Sample]) -> bool:
    file_sizes = (sample.image.stat().st_size for sample in samples if isinstance(sample.image, Path))
    return len(samples) <= _MAX_CLUSTERED_IMAGES and sum(file_sizes) <= _MAX_CLUSTERED_BYTES


class SplitLeakage(NamedTuple):
    """What occurs in more than one split."""

    boards: list[str]
    image_count: int  # files that are listed twice, or whose crops are in two splits
    defect_count: int

    def format_messages(self) -> list[str]:
        names = ", ".join(self.boards[:_MAX_LISTED_BOARDS]) + (", ..." if len(self.boards) > _MAX_LISTED_BOARDS else "")
        counts = {
            "Boards": self.boards and f"{len(self.boards)} ({names})",
            "Images": self.image_count,
            "Defects": self.defect_count,
        }
        return [f"{noun} on both sides of the split: {count}" for noun, count in counts.items() if count]


def find_split_leakage(dataset: Dataset, clusters: Sequence[int] | None = None) -> SplitLeakage:
    """Compare the splits of `dataset`. A board is shared by name, or through one of `clusters` of its samples."""
    samples = dataset.samples
    fingerprints = {sample: sample.compute_fingerprint() for sample in samples}

    def find_shared_keys(list_keys: Callable[[Sample], Iterable[Any]]) -> set[Any]:
        train, validation, test = (
            {key for sample in dataset.get_split(split) for key in list_keys(sample)} for split in SPLITS
        )
        return train & (validation | test) | validation & test

    def list_defect_keys(sample: Sample) -> list[tuple[str, int, int]]:
        centers = compute_centers(sample.ground_truth.boxes) + (sample.crop_origin[1:] if sample.crop_origin else 0)
        return [(fingerprints[sample], round(2 * x), round(2 * y)) for x, y in centers.tolist()]

    boards = find_shared_keys(lambda sample: [sample.board])
    if clusters:
        sample_clusters = dict(zip(samples, clusters, strict=True))
        boards |= {samples[cluster].board for cluster in find_shared_keys(lambda sample: [sample_clusters[sample]])}
    images = find_shared_keys(lambda sample: [fingerprints[sample]])
    return SplitLeakage(sorted(boards), len(images), len(find_shared_keys(list_defect_keys)))

"""Groups the images that show the same board, by comparing image descriptors."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np

from pcbscope.core.errors import add_error_context
from pcbscope.core.types import Array
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.imaging.io import BoardImage

MIN_SAME_BOARD_CORRELATION = 0.85
DECODER_THREADS = 4
_DESCRIPTOR_SIDE_PX = 32
_BACKGROUND_SIGMA_PX = 3
_DECODER_REDUCTION = 8
_MAX_COMPARED_CLUSTERS = 2000  # the most recent ones, so that the time is linear in the number of images


def has_known_boards(samples: Sequence[Sample]) -> bool:
    """Return whether the board names of `samples` group them."""
    return 1 < len({sample.board for sample in samples}) < len(samples)


def compute_descriptor(image: BoardImage) -> Array:
    """Return a (32, 32) array of unit norm: the layout's coarse pattern, which lighting and defects barely change."""
    is_large = min(image.width, image.height) >= _DECODER_REDUCTION * _DESCRIPTOR_SIDE_PX
    brightness = np.atleast_3d(image.pixels(1 / _DECODER_REDUCTION if is_large else 1)).max(axis=2).astype(np.float32)
    thumbnail = cv2.resize(brightness, (_DESCRIPTOR_SIDE_PX, _DESCRIPTOR_SIDE_PX), interpolation=cv2.INTER_AREA)
    pattern = thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), _BACKGROUND_SIGMA_PX)
    return np.asarray(pattern / max(float(np.linalg.norm(pattern)), 1))


def cluster_descriptors(descriptors: Sequence[Array]) -> list[int]:
    """Return for each of `descriptors` the index of its cluster's first member. Flips and quarter turns match too."""
    leaders = np.zeros((min(len(descriptors), _MAX_COMPARED_CLUSTERS), _DESCRIPTOR_SIDE_PX**2), np.float32)
    leader_indices = [0] * len(leaders)
    cluster_count = 0
    clusters = []
    for index, descriptor in enumerate(descriptors):
        variants = [np.rot90(pattern, turns).ravel() for pattern in (descriptor, descriptor.T) for turns in range(4)]
        correlations = (leaders[: cluster_count + 1] @ np.transpose(variants)).max(axis=1)
        if correlations.max() >= MIN_SAME_BOARD_CORRELATION:
            clusters.append(leader_indices[correlations.argmax()])
        else:
            leaders[cluster_count % len(leaders)] = descriptor.ravel()
            leader_indices[cluster_count % len(leaders)] = index
            clusters.append(index)
            cluster_count += 1
    return clusters


def cluster_samples(samples: Sequence[Sample]) -> list[int]:
    """Decode `samples`, and apply `cluster_descriptors`."""

    def compute_sample_descriptor(sample: Sample) -> Array:
        with add_error_context(sample.name):
            return compute_descriptor(BoardImage(sample.image))

    with ThreadPoolExecutor(DECODER_THREADS) as executor:
        return cluster_descriptors(list(executor.map(compute_sample_descriptor, samples)))


def assign_boards_by_cluster(dataset: Dataset, clusters: Sequence[int]) -> Dataset:
    """Give each sample the board of its cluster's first member. `clusters` are those of `dataset.samples`."""
    samples = dataset.samples
    boards = {sample: samples[cluster].board for sample, cluster in zip(samples, clusters, strict=True)}
    return dataset.map_samples(lambda sample: replace(sample, board=boards[sample]))


def list_board_groupings(samples: Sequence[Sample], clusters: Sequence[int]) -> list[Sequence[Hashable]]:
    """Return the ways to group `samples` by board, as one key for each sample, strictest first.

    The first joins images that share a name or one of `clusters`. That can leave too few groups, so where the names
    group the images, the clusters alone may follow, and then the names alone.
    """
    boards = [sample.board for sample in samples]
    groupings: list[Sequence[Hashable]] = [_join_groups(boards, clusters)]
    if not has_known_boards(samples):
        return groupings
    boards_by_cluster = defaultdict(set)
    for board, cluster in zip(boards, clusters, strict=True):
        boards_by_cluster[cluster].add(board)
    # If most images have a look-alike under another name, the names denote something else, such as the lighting.
    if sum(len(boards_by_cluster[cluster]) > 1 for cluster in clusters) > len(samples) / 2:
        groupings.append(clusters)
    return [*groupings, boards]


def _join_groups(boards: Sequence[str], clusters: Sequence[int]) -> list[str]:
    """Return each image's connected component under equal `boards` or equal `clusters`, by union-find."""
    parents = {board: board for board in boards}

    def find_root(board: str) -> str:
        while parents[board] != board:
            parents[board] = parents[parents[board]]
            board = parents[board]
        return board

    for board, cluster in zip(boards, clusters, strict=True):
        parents[find_root(board)] = find_root(boards[cluster])
    return list(map(find_root, boards))

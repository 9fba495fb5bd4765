"""The `BatchSource` of a data set: joins the image cache, the sampler and the crop renderer."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import count

import numpy as np
import torch

from pcbscope.core.boxes import compute_centers
from pcbscope.core.types import Polarity
from pcbscope.datasets.dataset import Sample
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.training.config import Settings
from pcbscope.training.data.batch import UNKNOWN_POLARITY, Batch, BatchShape, BatchSource, Feedback
from pcbscope.training.data.crops import Crop, render_crop
from pcbscope.training.data.image_cache import ImageCache
from pcbscope.training.data.loading import shuffle_samples
from pcbscope.training.data.replay import generate_replay_samples
from pcbscope.training.data.sampler import CropPlacement, CropSampler
from pcbscope.training.data.workers import WorkerBatchSource
from pcbscope.training.losses.detection import IGNORED

MIN_HARD_NEGATIVE_SCORE = 0.15
MAX_HARD_POSITIVE_SCORE = 0.35
MIN_IMAGES_PER_SHARD = 64  # a batch comes from one shard, which must represent the data set
_POLARITY_TARGETS = {Polarity.NORMAL: 0, Polarity.INVERTED: 1, Polarity.UNKNOWN: UNKNOWN_POLARITY}


def create_batch_source(
    samples: Sequence[Sample],
    metadata: ModelMetadata,
    settings: Settings,
    seed: Sequence[int],
    worker_count: int = 0,
    pin_memory: bool = False,
) -> BatchSource:
    """Return batches from `samples` for the model `metadata`, drawn by `worker_count` processes, or here if it is 0.

    The batches depend on `seed` and `worker_count`. `pin_memory` lets a GPU copy the workers' batches asynchronously.
    """
    create_source = partial(CropBatchSource, samples, metadata, settings, seed)
    return WorkerBatchSource(create_source, worker_count, pin_memory) if worker_count else create_source()


class CropBatchSource:
    """Draws batches in the calling process, which is worker `worker_index` of `worker_count`.

    Each worker caches its own shard of `samples`. A batch's ID modulo `worker_count` is `worker_index`.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        metadata: ModelMetadata,
        settings: Settings,
        seed: Sequence[int],
        worker_index: int = 0,
        worker_count: int = 1,
    ):
        self._metadata = metadata
        self._settings = settings
        self._rng = np.random.default_rng([*seed, worker_index + 1])
        self._batch_ids = count(worker_index, worker_count)
        self._awaiting_feedback: dict[int, list[tuple[CropPlacement, Crop]]] = {}
        labelled_classes = {name for sample in samples for name in sample.ground_truth.class_names.tolist()}
        self._sampler = CropSampler(settings, self._rng, generate_replay_samples(metadata, labelled_classes))
        shuffled = shuffle_samples(samples, metadata, np.random.default_rng(seed))
        shard = _select_shard(shuffled, worker_index, worker_count)
        self._cache = ImageCache(shard, metadata, self._sampler, settings.cache_gigabytes * 10**9 / worker_count)

    def draw_batch(self, shape: BatchShape) -> Batch:
        """Return the next batch, which has `shape`."""
        placements = [self._sampler.draw_placement(shape.crop_size) for _ in range(shape.crop_count)]
        crops = [
            render_crop(placement, shape.crop_size, self._metadata, self._settings, self._rng)
            for placement in placements
        ]
        batch = _collate_crops(next(self._batch_ids), crops)
        self._awaiting_feedback[batch.batch_id] = list(zip(placements, crops, strict=True))
        self._cache.refill(batch.images.nbytes)
        return batch

    def record_feedback(self, feedback: Feedback) -> None:
        """Queue the false calls and the missed defects of an earlier batch for further crops."""
        for index, (placement, crop) in enumerate(self._awaiting_feedback.pop(feedback.batch_id)):
            if feedback.background_scores[index] > MIN_HARD_NEGATIVE_SCORE:
                self._sampler.record_hard_negative(placement.map_to_sample(feedback.background_points[index]))
            if self._settings.missed_share:
                is_missed = feedback.label_scores[index, : len(crop.classes)] < MAX_HARD_POSITIVE_SCORE
                missed_boxes = crop.boxes[is_missed & (crop.classes != IGNORED)]
                for point in compute_centers(missed_boxes):
                    self._sampler.record_hard_positive(placement.map_to_sample(point))

    def close(self) -> None:
        """Stop the loading threads."""
        self._cache.close()


def _select_shard(samples: list[Sample], worker_index: int, worker_count: int) -> list[Sample]:
    """Return a worker's part of `samples`, in their order. Workers share the parts of a small set equally."""
    strata = defaultdict(list)
    for sample in samples:
        strata[sample.is_rendered, bool(len(sample.ground_truth))].append(sample)
    members = set()
    for stratum in strata.values():
        max_shard_count = max(len(stratum) // MIN_IMAGES_PER_SHARD, 1)
        shard_count = next(divisor for divisor in range(max_shard_count, 0, -1) if worker_count % divisor == 0)
        members.update(stratum[worker_index % shard_count :: shard_count])
    return [sample for sample in samples if sample in members]


def _collate_crops(batch_id: int, crops: list[Crop]) -> Batch:
    label_count = max(1, *(len(crop.classes) for crop in crops))
    classes = np.zeros((len(crops), label_count), np.int64)
    boxes = np.zeros((len(crops), label_count, 4), np.float32)
    for index, crop in enumerate(crops):
        classes[index, : len(crop.classes)] = crop.classes
        boxes[index, : len(crop.classes)] = crop.boxes
    images = np.stack([crop.image for crop in crops])
    polarities = np.array([_POLARITY_TARGETS[crop.polarity] for crop in crops], np.float32)
    return Batch(batch_id, *map(torch.from_numpy, (images, classes, boxes, polarities)))

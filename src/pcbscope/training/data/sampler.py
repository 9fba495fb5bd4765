"""Selects the positions of crops: around defects, on clean copper, and on the network's recent errors."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from pcbscope.core.boxes import compute_centers
from pcbscope.core.types import Array, Modality
from pcbscope.training.config import Settings
from pcbscope.training.data.loading import PreprocessedSample

# Fractions of the crops. The rest lie on random copper edges.
DEFECT_FRACTION = 0.65
HARD_NEGATIVE_FRACTION = 0.2
REPLAY_FRACTION = 0.1  # taken before the others, if there are replay samples
MAX_HARD_NEGATIVES = 2000
MAX_HARD_POSITIVES = 1000

ZOOM_PROBABILITY = 0.6
ZOOM_RANGES = {Modality.SCAN: (0.65, 1.5), Modality.PHOTO: (0.55, 1.8)}
MILD_ZOOM_RANGE = (0.85, 1.2)
TILT_PROBABILITY = 0.15  # of a small rotation, and again of an arbitrary one
MAX_TILT_RADIANS = 0.08
BORDER_MARGIN_PX = 22  # the minimum distance from a crop's point of interest to its border


class CropCenter(NamedTuple):
    """A point of interest that a crop must contain."""

    sample: PreprocessedSample
    point: Array  # x, y in px of the sample


class CropPlacement(NamedTuple):
    """The position of one crop."""

    sample: PreprocessedSample
    to_crop: Array  # 2x3, from px of the sample to px of the crop

    def map_to_sample(self, point: Array) -> CropCenter:
        """Return the point of the sample that shows at `point` (x, y) of the crop."""
        return CropCenter(self.sample, np.linalg.solve(self.to_crop[:, :2], point - self.to_crop[:, 2]))


@dataclass
class SamplePool:
    """Captured or rendered samples of one modality, and their points of interest, oldest first."""

    samples: list[PreprocessedSample] = field(default_factory=list)
    defects: list[CropCenter] = field(default_factory=list)
    rejected: list[CropCenter] = field(default_factory=list)
    hard_negatives: deque[CropCenter] = field(default_factory=lambda: deque(maxlen=MAX_HARD_NEGATIVES))
    hard_positives: deque[CropCenter] = field(default_factory=lambda: deque(maxlen=MAX_HARD_POSITIVES))


class CropSampler:
    """Draws crop positions with `rng`. Photos and scans each get half of them, if there are both.

    The defects of `replay_samples` get a fixed fraction, however many other samples there are.
    """

    def __init__(self, settings: Settings, rng: np.random.Generator, replay_samples: Iterable[PreprocessedSample] = ()):
        self._settings = settings
        self._rng = rng
        self._pools = {(modality, is_rendered): SamplePool() for modality in Modality for is_rendered in (False, True)}
        self._replay_defects = [center for sample in replay_samples for center in _list_defects(sample)]
        self._removed = WeakSet[PreprocessedSample]()  # feedback on a crop can arrive after its sample was removed

    def add_sample(self, sample: PreprocessedSample) -> None:
        """Make `sample` available for crops."""
        pool = self._get_pool(sample)
        pool.samples.append(sample)
        pool.defects += _list_defects(sample)
        pool.rejected += [CropCenter(sample, point) for point in sample.rejected_points]

    def remove_oldest_sample(self, sample: PreprocessedSample) -> None:
        """Release `sample`, which must be the earliest one that was added and not yet removed."""
        self._removed.add(sample)
        pool = self._get_pool(sample)
        del pool.samples[0]
        del pool.defects[: len(sample.ground_truth)]
        del pool.rejected[: len(sample.rejected_points)]
        for queue in (pool.hard_negatives, pool.hard_positives):
            remaining = [center for center in queue if center.sample is not sample]
            queue.clear()
            queue.extend(remaining)

    def record_hard_negative(self, center: CropCenter) -> None:
        """Queue a false call. Clean copper that resembles a defect is too rare to be met again by chance."""
        if center.sample not in self._removed:
            self._get_pool(center.sample).hard_negatives.append(center)

    def record_hard_positive(self, center: CropCenter) -> None:
        """Queue a missed defect. Most defects are learned early, and a short run seldom meets the rest again."""
        if center.sample not in self._removed:
            self._get_pool(center.sample).hard_positives.append(center)

    def draw_placement(self, crop_size: int) -> CropPlacement:
        """Return a random position, rotation, reflection and zoom for a crop of `crop_size` px."""
        rng = self._rng
        sample, point = self._draw_center()
        # Rendered samples vary in size and angle already, and resampling would blur their smallest defects.
        is_mild = sample.is_rendered or self._settings.augmentation == "mild"
        zoom = self._draw_zoom(*(MILD_ZOOM_RANGE if is_mild else ZOOM_RANGES[sample.modality]))
        angle = (0 if is_mild else self._draw_tilt()) + rng.integers(4) * math.pi / 2
        reflection = 1 - 2 * rng.integers(2)
        cos = math.cos(angle) * zoom
        sin = math.sin(angle) * zoom
        linear = np.array([[cos * reflection, -sin], [sin * reflection, cos]])
        center = point + rng.uniform(-1, 1, 2) * (crop_size / 2 - BORDER_MARGIN_PX) / zoom
        half_size = np.minimum(crop_size / 2 / zoom, sample.size / 2)
        center = center.clip(half_size, sample.size - half_size).round()
        return CropPlacement(sample, np.column_stack([linear, crop_size / 2 - linear @ center]))

    def _get_pool(self, sample: PreprocessedSample) -> SamplePool:
        return self._pools[sample.modality, sample.is_rendered]

    def _draw_center(self) -> CropCenter:
        rng = self._rng
        if self._replay_defects and rng.random() < REPLAY_FRACTION:
            return self._replay_defects[rng.integers(len(self._replay_defects))]
        pools = [pool for pool in self._pools.values() if pool.samples]
        is_rendered = rng.random() < self._settings.rendered_fraction
        pools = [pool for pool in pools if pool.samples[0].is_rendered == is_rendered] or pools
        pool = pools[rng.integers(len(pools))]
        sample = pool.samples[rng.integers(len(pool.samples))]
        if self._settings.whole_images:
            return CropCenter(sample, sample.size / 2)
        quantile = rng.random()
        # An empty queue passes its fraction on to the next one.
        for centers, cumulative_fraction in (
            (pool.hard_positives, DEFECT_FRACTION * self._settings.missed_share),
            (pool.defects, DEFECT_FRACTION),
            (pool.rejected, DEFECT_FRACTION + HARD_NEGATIVE_FRACTION / 2),
            (pool.hard_negatives, DEFECT_FRACTION + HARD_NEGATIVE_FRACTION),
        ):
            if quantile < cumulative_fraction and centers:
                return centers[rng.integers(len(centers))]
        return CropCenter(sample, max(rng.integers(0, sample.size, (2, 2)), key=sample.measure_contrast))

    def _draw_zoom(self, low: float, high: float) -> float:
        if self._rng.random() >= ZOOM_PROBABILITY:
            return 1
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))

    def _draw_tilt(self) -> float:
        quantile = self._rng.random()
        if quantile >= 2 * TILT_PROBABILITY:
            return 0
        if quantile < TILT_PROBABILITY:
            return self._rng.uniform(-MAX_TILT_RADIANS, MAX_TILT_RADIANS)
        return self._rng.uniform(0, math.pi / 2)


def _list_defects(sample: PreprocessedSample) -> list[CropCenter]:
    return [CropCenter(sample, point) for point in compute_centers(sample.ground_truth.boxes)]

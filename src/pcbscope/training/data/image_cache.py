"""Keeps a sampler supplied with decoded images from a data set of any size, in bounded memory."""

from collections import deque
from collections.abc import Sequence
from itertools import cycle

from pcbscope.datasets.dataset import Sample
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.training.data.loading import PreprocessedSample, stream_samples
from pcbscope.training.data.sampler import CropSampler

INITIAL_FILL_FRACTION = 0.25  # of the cache, loaded before the first batch
REFILL_RATIO = 0.5  # bytes loaded for each byte of crops drawn; loading then takes about a tenth of a CPU run
MIN_LOAD_COST_BYTES = 400_000  # a smaller image counts as this much, because opening and registering it takes time


class ImageCache:
    """Loads `samples` into `sampler` in order, for the model `metadata`, and holds at most `max_bytes`.

    A set that fits is loaded once. In a larger one, each new image replaces the oldest. The content depends on the
    crops drawn and never on the clock, so that a seed reproduces a run.
    """

    def __init__(self, samples: Sequence[Sample], metadata: ModelMetadata, sampler: CropSampler, max_bytes: float):
        self._sampler = sampler
        self._sample_count = len(samples)
        self._max_bytes = max_bytes
        self._stream = stream_samples(cycle(samples), metadata)
        self._cached: deque[PreprocessedSample] = deque()
        self._cached_bytes = 0
        self._budget_bytes = INITIAL_FILL_FRACTION * max_bytes
        self.refill(0)

    def refill(self, drawn_bytes: int) -> None:
        """Load images in proportion to `drawn_bytes`, the size of the crops that were drawn since the last call."""
        self._budget_bytes += REFILL_RATIO * drawn_bytes
        while self._budget_bytes > 0 and len(self._cached) < self._sample_count:
            sample = next(self._stream)
            self._budget_bytes -= max(sample.nbytes, MIN_LOAD_COST_BYTES)
            self._cached.append(sample)
            self._cached_bytes += sample.nbytes
            self._sampler.add_sample(sample)
            while self._cached_bytes > self._max_bytes and len(self._cached) > 1:
                oldest = self._cached.popleft()
                self._cached_bytes -= oldest.nbytes
                self._sampler.remove_oldest_sample(oldest)

    def close(self) -> None:
        """Stop the loading threads."""
        self._stream.close()

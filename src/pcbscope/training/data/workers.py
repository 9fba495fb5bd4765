"""Runs batch sources in worker processes, on PyTorch's `DataLoader`."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

import cv2
from torch.utils.data import DataLoader, Dataset

from pcbscope.core.errors import PcbscopeError
from pcbscope.training.data.batch import Batch, BatchShape, BatchSource, Feedback

SourceFactory = Callable[[int, int], BatchSource]  # takes the worker's index and the worker count


class _Request(NamedTuple):
    worker_index: int
    shape: BatchShape
    feedback: list[Feedback]  # on earlier batches of that worker


class _WorkerDataset(Dataset[Batch | PcbscopeError]):
    """Answers requests in a worker process, which has its own copy of this object."""

    def __init__(self, create_source: SourceFactory, worker_count: int):
        self._create_source = create_source
        self._worker_count = worker_count
        self._source: BatchSource | None = None

    def __getitem__(self, request: _Request) -> Batch | PcbscopeError:
        try:
            if self._source is None:
                cv2.setNumThreads(0)
                self._source = self._create_source(request.worker_index, self._worker_count)
            for feedback in request.feedback:
                self._source.record_feedback(feedback)
            return self._source.draw_batch(request.shape)
        except PcbscopeError as error:  # if it were raised, the loader would put a traceback into its message
            return PcbscopeError(str(error))


class WorkerBatchSource:
    """Draws batches ahead from `worker_count` processes in turn, so their order does not depend on timing.

    `create_source` must be picklable, and give batch IDs that equal the worker's index modulo `worker_count`.
    """

    def __init__(self, create_source: SourceFactory, worker_count: int, pin_memory: bool):
        self._dataset = _WorkerDataset(create_source, worker_count)
        self._pin_memory = pin_memory
        self._pending_feedback: list[list[Feedback]] = [[] for _ in range(worker_count)]
        self._shape = BatchShape(0, 0)
        self._batches: Iterator[Batch | PcbscopeError] | None = None

    def draw_batch(self, shape: BatchShape) -> Batch:
        """Return the next batch, which has `shape`. Batches that were drawn ahead with another are discarded."""
        self._shape = shape
        if self._batches is None:
            loader = DataLoader(
                self._dataset,
                batch_size=None,
                sampler=self._generate_requests(),
                num_workers=len(self._pending_feedback),
                pin_memory=self._pin_memory,
            )
            self._batches = iter(loader)
        while True:
            batch = next(self._batches)
            if isinstance(batch, PcbscopeError):
                raise batch
            if batch.shape == shape:
                return batch

    def record_feedback(self, feedback: Feedback) -> None:
        """Send `feedback` with the next request to the worker that drew its batch."""
        self._pending_feedback[feedback.batch_id % len(self._pending_feedback)].append(feedback)

    def close(self) -> None:
        """Stop the workers, which the loader does when its iterator is released."""
        self._batches = None

    def _generate_requests(self) -> Iterator[_Request]:
        """The loader passes successive requests to its workers in turn."""
        for worker_index in cycle(range(len(self._pending_feedback))):
            feedback = self._pending_feedback[worker_index]
            self._pending_feedback[worker_index] = []
            yield _Request(worker_index, self._shape, feedback)

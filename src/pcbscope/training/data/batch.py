"""The trainer's only interface to its data."""

from typing import NamedTuple, Protocol

from torch import Tensor

from pcbscope.core.types import Array

UNKNOWN_POLARITY = -1


class BatchShape(NamedTuple):
    """The requested size of a batch."""

    crop_count: int
    crop_size: int  # width and height in px


class Batch(NamedTuple):
    """Augmented crops and their labels, on the CPU."""

    batch_id: int  # unique within its source
    images: Tensor  # uint8 (crops, size, size, channels)
    classes: Tensor  # int64 (crops, labels): class indices or `IGNORED`, padded with 0
    boxes: Tensor  # float32 (crops, labels, 4) in px of the crop, padded with empty boxes
    polarities: Tensor  # float32 (crops,): 1 for inverted, 0 for normal, or `UNKNOWN_POLARITY`

    @property
    def shape(self) -> BatchShape:
        return BatchShape(*self.images.shape[:2])

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.images, self.classes, self.boxes, self.polarities


class Feedback(NamedTuple):
    """The network's scores on one batch, from which its source mines hard examples."""

    batch_id: int
    background_scores: Array  # (crops,): the highest score outside every label
    background_points: Array  # (crops, 2): its position as x, y in px of the crop
    label_scores: Array  # (crops, labels or more): the highest score of each label's class inside its box


class BatchSource(Protocol):
    """An endless stream of batches. The same sequence of calls gives the same batches."""

    def draw_batch(self, shape: BatchShape) -> Batch:
        """Return the next batch, which has `shape`."""

    def record_feedback(self, feedback: Feedback) -> None:
        """Take the scores on an earlier batch, at most once for each."""

    def close(self) -> None:
        """Stop any threads and processes."""

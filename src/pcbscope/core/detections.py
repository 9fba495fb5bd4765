"""The container for detections and labels, and the defect class names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcbscope.core.types import Array, Boxes

CLASSES = ("open", "short", "mouse_bite", "spur", "spurious_copper", "pin_hole", "missing_hole")
APPEARANCE_CLASSES = ("scratch", "foreign_material", "hole_breakout")  # only color photos show these
RULE_CLASSES = ("width_violation", "spacing_violation", "drill_violation")  # rule findings with no more specific class
OTHER = "other"  # a difference from the reference that fits no class

# The class of each etching defect after copper and substrate are swapped.
_MISSING_TO_EXTRA = {"open": "short", "mouse_bite": "spur", "pin_hole": "spurious_copper"}
OPPOSITES = _MISSING_TO_EXTRA | {extra: missing for missing, extra in _MISSING_TO_EXTRA.items()}


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays. Classes are stored by name, so that two class lists cannot be confused."""

    boxes: Boxes
    class_names: Array
    scores: Array

    @classmethod
    def empty(cls) -> Self:
        return cls.from_labels(())

    @classmethod
    def from_labels(cls, labels: Iterable[tuple[str, Sequence[float]]]) -> Self:
        """Build from `labels`, which are (class name, box) pairs. Every score is 1."""
        pairs = list(labels)
        boxes = np.array([box for _, box in pairs], np.float32).reshape(-1, 4)
        class_names = np.array([class_name for class_name, _ in pairs], str)
        return cls(boxes, class_names, np.ones(len(pairs), np.float32))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join `parts` in their order."""
        non_empty = [part for part in parts if len(part)]
        if len(non_empty) <= 1:
            return non_empty[0] if non_empty else cls.empty()
        columns = zip(*((part.boxes, part.class_names, part.scores) for part in non_empty), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[str, float, list[float]]]:
        """Yield (class name, score, box) in plain Python types."""
        return zip(self.class_names.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(self.boxes[index], self.class_names[index], self.scores[index])

    def replace_boxes(self, boxes: Boxes) -> Self:
        """Return a copy with the same classes and scores, and `boxes` (count, 4)."""
        return replace(self, boxes=boxes.astype(np.float32))

    def filter_by_score(self, min_score: float) -> Self:
        """Keep the detections whose score is at least `min_score`."""
        return self[self.scores >= min_score]

    def sort_by_score(self) -> Self:
        """Sort by descending score. Equal scores keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

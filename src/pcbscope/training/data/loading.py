"""Decodes samples at a model's working resolution, and registers their references."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from pcbscope.core.boxes import compute_centers
from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import Array, Boxes, ChannelImage, Modality, Polarity
from pcbscope.datasets.dataset import Sample, list_clean_references
from pcbscope.imaging.channels import extract_copper_or_rgb
from pcbscope.imaging.illumination import match_illumination
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.reference.reference import Reference
from pcbscope.registration.locator import locate_boards
from pcbscope.registration.resampling import warp_to_image

DEFAULT_SCALES = {Modality.SCAN: 1.0, Modality.PHOTO: 0.5}
_THREAD_COUNT = 4
_CACHED_REFERENCE_COUNT = 8  # many samples share one reference file
_CONTRAST_WINDOW_PX = 64


@dataclass(frozen=True, eq=False)
class PreprocessedSample:
    """A sample at the working resolution. Coordinates are in px of `image`."""

    image: ChannelImage  # a scan's copper, or a photo's RGB
    ground_truth: Detections
    reference: ChannelImage | None  # registered to `image`
    rejected_points: Array = field(default_factory=lambda: np.empty((0, 2)))  # detections that a reviewer rejected
    ignored_boxes: Boxes = field(default_factory=lambda: np.empty((0, 4)))  # neither defect nor background
    is_rendered: bool = False
    polarity: Polarity = Polarity.UNKNOWN  # of a photo

    @property
    def modality(self) -> Modality:
        return Modality.SCAN if self.image.shape[2] == 1 else Modality.PHOTO

    @property
    def size(self) -> Array:
        """Width and height."""
        return np.array(self.image.shape[1::-1])

    @property
    def nbytes(self) -> int:
        return self.image.nbytes * (1 if self.reference is None else 2)

    def measure_contrast(self, point: Array) -> float:
        """Return the largest standard deviation of a channel in the window whose top left corner is `point` (x, y)."""
        x, y = point
        window = self.image[y : y + _CONTRAST_WINDOW_PX : 4, x : x + _CONTRAST_WINDOW_PX : 4]
        return float(window.std(axis=(0, 1)).max())


def load_samples(
    samples: Sequence[Sample], metadata: ModelMetadata, max_bytes: float = math.inf
) -> list[PreprocessedSample]:
    """Preprocess `samples` for the model `metadata`, or a fixed random subset of about `max_bytes`."""
    loaded = []
    byte_count = 0
    with closing(stream_samples(shuffle_samples(samples, metadata, np.random.default_rng(0)), metadata)) as stream:
        for sample in stream:
            loaded.append(sample)
            byte_count += sample.nbytes
            if byte_count > max_bytes:
                break
    return loaded


def shuffle_samples(samples: Sequence[Sample], metadata: ModelMetadata, rng: np.random.Generator) -> list[Sample]:
    """Shuffle `samples`, with a defective one first. For a model without a reference, add those as clean images."""
    samples = [*samples, *([] if metadata.uses_reference else list_clean_references(samples))]
    shuffled = [samples[index] for index in rng.permutation(len(samples))]
    first_defective = next((index for index, sample in enumerate(shuffled) if len(sample.ground_truth)), 0)
    return shuffled[first_defective:] + shuffled[:first_defective]


def stream_samples(samples: Iterable[Sample], metadata: ModelMetadata) -> Generator[PreprocessedSample]:
    """Preprocess `samples` for the model `metadata`, in order and a few ahead."""
    load_reference = lru_cache(maxsize=_CACHED_REFERENCE_COUNT)(Reference)

    def load_sample(sample: Sample) -> PreprocessedSample:
        with add_error_context(sample.name):
            return _preprocess_sample(sample, metadata, load_reference)

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        yield from pool.map(load_sample, samples, buffersize=_THREAD_COUNT)


def _preprocess_sample(
    sample: Sample, metadata: ModelMetadata, load_reference: Callable[[Path], Reference]
) -> PreprocessedSample:
    board = BoardImage(sample.image)
    if metadata.scans:
        metadata = metadata.resolve_modality(board.modality)
    scale = metadata.fit / max(board.width, board.height) if metadata.fit else metadata.scale
    if sample.is_rendered:
        scale = 1
    image = extract_copper_or_rgb(board.pixels(scale), metadata.kind)
    aligned = None
    if metadata.uses_reference:
        if sample.reference is None:
            raise PcbscopeError("the image has no reference")
        if sample.is_rendered:
            aligned = extract_copper_or_rgb(BoardImage(sample.reference).pixels(scale), metadata.kind)
        else:
            source = sample.reference
            reference = load_reference(source) if isinstance(source, Path) else Reference(source)
            if not reference.modality == board.modality == metadata.kind:
                raise PcbscopeError(f"the image and its reference must both be a {metadata.kind}")
            aligned = _register_reference(board, image, reference, scale)
    ground_truth = sample.ground_truth.replace_boxes(sample.ground_truth.boxes * scale)
    return PreprocessedSample(
        image,
        ground_truth,
        aligned,
        rejected_points=compute_centers(sample.rejected.boxes) * scale,
        ignored_boxes=sample.ignore_regions.boxes * scale,
        is_rendered=sample.is_rendered,
        polarity=sample.polarity,
    )


def _register_reference(board: BoardImage, image: ChannelImage, reference: Reference, scale: float) -> ChannelImage:
    """Return `reference` in the frame and illumination of `image`, which is `board` resized by `scale`."""
    registration = locate_boards(board, reference).instances[0]
    if registration.is_inverted or registration.is_mirrored:
        raise PcbscopeError("the reference is a negative or a mirror image of the image")
    pixels, is_covered = warp_to_image(reference.pixels(), registration, image.shape[1::-1], image_scale=scale)
    aligned = extract_copper_or_rgb(pixels, reference.modality)
    if reference.modality is Modality.PHOTO:
        aligned = match_illumination(aligned, image, is_covered)
    return np.where(is_covered[..., None], aligned, image)

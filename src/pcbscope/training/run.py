"""Runs one training, from a data set to a checkpoint, and resumes it after an interruption."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from statistics import median

import numpy as np

from pcbscope.core.detections import APPEARANCE_CLASSES, OPPOSITES, Detections
from pcbscope.core.errors import PcbscopeError, add_error_context
from pcbscope.core.types import Modality, Polarity
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, get_default_model_name
from pcbscope.inference.metadata import ModelMetadata, Resolution
from pcbscope.networks.variants import get_variant
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, RunState, read_state
from pcbscope.training.config import Settings
from pcbscope.training.data.loading import DEFAULT_SCALES, load_samples
from pcbscope.training.data.source import create_batch_source
from pcbscope.training.devices import select_worker_count
from pcbscope.training.export.onnx import MODEL_FILE_NAME
from pcbscope.training.pretrained import read_source_metadata
from pcbscope.training.trainer import ProgressCallback, Trainer

MAX_CURVE_BYTES = 100 * 10**6  # of validation images for the learning curve
MIN_TILE_SIZE_PX = 128
_PROBED_IMAGE_COUNT = 16  # from which a data set's modality and image size are estimated
_LEARNING_RATE_SUM_PER_LABEL = 0.005
_NEW_CLASS_FACTOR = 10
# Limits of a label's longer side at the working resolution.
_MIN_BOX_SIZE_PX = 16
_MAX_BOX_SIZE_PX = 112
_MAX_SCALE = 2


def train_model(
    dataset: Dataset,
    output_directory: Path,
    settings: Settings,
    initial_weights: Path | None = None,
    on_progress: ProgressCallback = lambda *_: None,
    worker_count: int | None = None,
) -> RunState:
    """Train on `dataset` into `output_directory`, or resume the checkpoint there. Return the final state.

    `initial_weights` is a checkpoint or a stock state dict. `worker_count` processes sample crops; with 0 this process
    does, and None selects a count for the device.
    """
    state = _create_or_resume_state(dataset, output_directory, settings, initial_weights)
    output_directory.mkdir(parents=True, exist_ok=True)
    epoch_size = len(dataset.train) if settings.whole_images else _count_labels(dataset)
    trainer = Trainer(output_directory / CHECKPOINT_FILE_NAME, state, epoch_size, initial_weights)
    if trainer.progress >= 1:
        return state
    curve_samples = dataset.validation[:: math.ceil(len(dataset.validation) / settings.curve_images)]
    validation = load_samples(curve_samples, state.info, MAX_CURVE_BYTES)
    device = trainer.accelerator.device
    source = create_batch_source(
        dataset.train,
        state.info,
        settings,
        seed=(settings.seed, state.step, trainer.accelerator.process_index),
        worker_count=select_worker_count(device) if worker_count is None else worker_count,
        pin_memory=device.type == "cuda",
    )
    with closing(source):
        trainer.run(source, validation, on_progress)
    return state


def select_shipped_weights(dataset: Dataset, settings: Settings) -> Path | None:
    """Return the shipped weights for the modality of `dataset`, or None if they are of another variant."""
    metadata = create_metadata(dataset, settings)
    path = SHIPPED_MODELS_DIRECTORY / f"{get_default_model_name(metadata.kind, metadata.uses_reference)}.safetensors"
    return path if read_state(path).info.variant == metadata.variant else None


def create_metadata(dataset: Dataset, settings: Settings, source: ModelMetadata | None = None) -> ModelMetadata:
    """Return the metadata of the model that `settings` train on `dataset`, starting from the model `source`."""
    classes = dataset.classes
    if not classes:
        raise PcbscopeError(f"{dataset.directory or dataset.name}: the train split has no labelled defect")
    # A few boards seldom show every class, and a model that lost one would pass that defect from then on.
    # A class list that is disjoint from the source's is another task.
    if source and set(classes) & set(source.classes):
        classes = tuple(dict.fromkeys([*source.classes, *classes]))
    variant = get_variant(settings.variant)
    captured = [sample for sample in dataset.train if not sample.is_rendered] or dataset.train
    probed_samples = captured[:: len(captured) // _PROBED_IMAGE_COUNT + 1]
    modalities, sizes = zip(*map(_probe_image, probed_samples), strict=True)
    modality = Modality.PHOTO if Modality.PHOTO in modalities else Modality.SCAN
    scale = settings.fit / median(sizes) if settings.fit else settings.scale or _select_scale(captured, modality)
    if modality == Modality.SCAN:
        judges_polarity = settings.augmentation == "wide" and _is_invertible(classes)
    else:
        judges_polarity = any(sample.polarity == Polarity.INVERTED for sample in dataset.train)
    return ModelMetadata(
        name=settings.name,
        variant=variant.name,
        classes=classes,
        kind=modality,
        uses_reference=settings.with_reference,
        photo_channels="rgb",
        judges_polarity=judges_polarity,
        scale=scale,
        dpi=dataset.dpi and dataset.dpi * scale,
        scans=Resolution(scale=settings.scale or 1) if len(set(modalities)) > 1 else None,
        fit=settings.fit,
        tile=max(settings.last_crop, MIN_TILE_SIZE_PX) if variant.has_global_context else None,
        strides=variant.head_strides,
        alignment=variant.stage_strides[-1],
        trained_on=dataset.name,
        trained_images=source.trained_images if source else "",
    )


def _create_or_resume_state(
    dataset: Dataset, output_directory: Path, settings: Settings, initial_weights: Path | None
) -> RunState:
    digest = compute_data_digest(dataset)
    if (output_directory / CHECKPOINT_FILE_NAME).exists():
        state = read_state(output_directory / CHECKPOINT_FILE_NAME)
        if (state.settings, state.data_digest) != (settings, digest):
            raise PcbscopeError(
                f"{output_directory} holds a run with other settings or data; "
                "repeat its command, or use a new directory"
            )
        return state
    if (output_directory / MODEL_FILE_NAME).exists():
        raise PcbscopeError(f"{output_directory} already holds a {MODEL_FILE_NAME}; use a new directory")
    source = read_source_metadata(initial_weights) if initial_weights else None
    metadata = create_metadata(dataset, settings, source)
    state = RunState(settings=settings, info=metadata, data_folder=dataset.directory, data_digest=digest)
    if source and "learning_rate" not in settings.model_fields_set:
        state.rate_sum = _compute_max_learning_rate_sum(dataset, source)
    return state


def _compute_max_learning_rate_sum(dataset: Dataset, source: ModelMetadata) -> float:
    """Limit how far fine-tuning moves the weights, against overfitting a few labels and catastrophic forgetting."""
    factor = 1 if set(dataset.classes) <= set(source.classes) else _NEW_CLASS_FACTOR
    return _LEARNING_RATE_SUM_PER_LABEL * factor * _count_labels(dataset)


def _count_labels(dataset: Dataset) -> int:
    return sum(len(sample.ground_truth) for sample in dataset.train)


def _is_invertible(classes: tuple[str, ...]) -> bool:
    """Whether every etching defect in `classes` is in `classes` too after copper and substrate are swapped."""
    etching_classes = set(classes) - {"missing_hole", *APPEARANCE_CLASSES}
    return bool(etching_classes) and all(OPPOSITES.get(name) in etching_classes for name in etching_classes)


def _select_scale(samples: Sequence[Sample], modality: Modality) -> float:
    """Return the default scale, unless labels would then be too large for a crop or too small for the head."""
    boxes = Detections.concatenate(sample.ground_truth for sample in samples).boxes
    scale = DEFAULT_SCALES[modality]
    if not len(boxes):
        return scale
    median_size, large_size = map(float, np.percentile((boxes[:, 2:] - boxes[:, :2]).max(axis=1), (50, 90)))
    if median_size * scale < _MIN_BOX_SIZE_PX:
        return round(min(1.5 * _MIN_BOX_SIZE_PX / median_size, _MAX_SCALE), 3)
    if large_size * scale > _MAX_BOX_SIZE_PX:
        return round(max(0.75 * _MAX_BOX_SIZE_PX / large_size, _MIN_BOX_SIZE_PX / median_size), 3)
    return scale


@lru_cache(maxsize=_PROBED_IMAGE_COUNT)  # `select_shipped_weights` probes the same images
def _probe_image(sample: Sample) -> tuple[Modality, int]:
    """Return the modality and the longer side in px."""
    with add_error_context(sample.name):
        image = BoardImage(sample.image)
        return image.modality, max(image.width, image.height)


def compute_data_digest(dataset: Dataset) -> str:
    """Return a hash of the train split's labels. Checkpoints store it, so a change would keep them from resuming."""
    labels = [(sample.board, list(sample.ground_truth)) for sample in dataset.train]
    return hashlib.sha256(repr(labels).encode()).hexdigest()

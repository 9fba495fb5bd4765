"""Exports a checkpoint as an INT8 ONNX file with its metadata."""

import math
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch.export import Dim

from pcbscope.core.filesystem import write_atomically
from pcbscope.core.types import Array, Modality
from pcbscope.datasets.dataset import Dataset
from pcbscope.evaluation.thresholds import fit_thresholds
from pcbscope.imaging.channels import extract_channels
from pcbscope.imaging.feature_width import estimate_feature_width
from pcbscope.inference.backends import select_cpu_backend
from pcbscope.inference.detector import Detector
from pcbscope.inference.metadata import FORMAT_VERSION, METADATA_KEY, ModelMetadata, Thresholds
from pcbscope.networks.complexity import compute_complexity
from pcbscope.networks.variants import get_variant
from pcbscope.networks.yolo import Yolo
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, RunState, load_network, read_state
from pcbscope.training.config import Settings
from pcbscope.training.data.crops import render_crop
from pcbscope.training.data.loading import PreprocessedSample, load_samples
from pcbscope.training.data.sampler import CropSampler
from pcbscope.training.export.quantization import quantize_model, suppress_library_output
from pcbscope.training.export.wrapper import ExportWrapper
from pcbscope.training.validation import validate_detector

MODEL_FILE_NAME = "model.onnx"
FLOAT_MODEL_FILE_NAME = "model-float.onnx"
MAX_VALIDATION_BYTES = 300 * 10**6  # of images; a larger validation split is subsampled

_MAX_CALIBRATION_IMAGES = 100
_MAX_CALIBRATION_BYTES = 200 * 10**6
_CALIBRATION_CROP_SIZE_PX = 192
_CALIBRATION_PIXELS = 96 * _CALIBRATION_CROP_SIZE_PX**2
_MIN_CALIBRATION_CROPS = 8
_CLIPPING_PERCENTILE = 99.999
# Percentile calibration holds every activation, so a larger network gets proportionally fewer crops.
_MAX_GFLOPS_FOR_ALL_CROPS = 10


class _Candidate(NamedTuple):
    """An exported model and its results on the validation split."""

    model: onnx.ModelProto
    metrics: dict[str, float]
    thresholds: Thresholds


def export_run(run_directory: Path, dataset: Dataset) -> ModelMetadata:
    """Write the INT8 and the float model into `run_directory`, from its checkpoint. Return the INT8 metadata.

    The train split of `dataset` calibrates the quantization, and its validation split fits the thresholds.
    """
    state = read_state(run_directory / CHECKPOINT_FILE_NAME)
    captured = _load_calibration_samples(dataset, state.info, is_rendered=False)
    rendered = _load_calibration_samples(dataset, state.info, is_rendered=True)
    metadata = _complete_metadata(state, dataset, captured or rendered)
    validation = load_samples(dataset.validation, metadata, MAX_VALIDATION_BYTES)

    def validate_model(model: onnx.ModelProto) -> _Candidate:
        detector = Detector(metadata, select_cpu_backend()(model.SerializeToString()))
        metrics, matches = validate_detector(detector, validation)
        return _Candidate(model, metrics, fit_thresholds(matches))

    float32 = validate_model(convert_to_onnx(load_network(run_directory / CHECKPOINT_FILE_NAME), metadata))
    crops = _render_calibration_crops(captured + rendered, metadata, state.settings)
    clipping_crops = crops[: math.ceil(len(crops) * _MAX_GFLOPS_FOR_ALL_CROPS / metadata.gflops)]
    # Clipping rare large activations usually helps and sometimes hurts, so validation decides.
    int8 = max(
        validate_model(quantize_model(float32.model, crops, None)),
        validate_model(quantize_model(float32.model, clipping_crops, _CLIPPING_PERCENTILE)),
        key=lambda candidate: sum(candidate.metrics.values()),
    )
    metadata = metadata.model_copy(update={"validation": {"float": float32.metrics, "int8": int8.metrics}})
    _write_model(run_directory / FLOAT_MODEL_FILE_NAME, float32, metadata)
    return _write_model(run_directory / MODEL_FILE_NAME, int8, metadata)


def convert_to_onnx(network: Yolo, metadata: ModelMetadata) -> onnx.ModelProto:
    """Return `network`, which `metadata` describes, as a float32 graph for inputs of any aligned size."""
    alignment = metadata.alignment
    example = torch.zeros((1, 6 * alignment, 8 * alignment, metadata.input_channels), dtype=torch.uint8)
    dynamic_axes = {1: alignment * Dim("rows", min=1), 2: alignment * Dim("columns", min=1)}
    with suppress_library_output():
        program = torch.onnx.export(
            ExportWrapper(network).eval(),
            (example,),
            input_names=["planes"],
            output_names=[f"{output}_{stride}" for stride in metadata.strides for output in ("classes", "sides")],
            dynamic_shapes=(dynamic_axes,),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The exporter records local source paths on every node.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def _load_calibration_samples(dataset: Dataset, metadata: ModelMetadata, is_rendered: bool) -> list[PreprocessedSample]:
    defective = [sample for sample in dataset.train if len(sample.ground_truth) and sample.is_rendered == is_rendered]
    return load_samples(defective[:: len(defective) // _MAX_CALIBRATION_IMAGES + 1], metadata, _MAX_CALIBRATION_BYTES)


def _complete_metadata(state: RunState, dataset: Dataset, samples: list[PreprocessedSample]) -> ModelMetadata:
    """Add what is known only after training to the run's metadata."""
    metadata = state.info
    fingerprints = {*metadata.trained_images.split(), *(sample.compute_fingerprint() for sample in dataset.train)}
    return metadata.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "steps": state.step,
            "trained_images": " ".join(sorted(fingerprints)),
            "scans": metadata.scans and metadata.scans.model_copy(update=_measure_boards(samples, Modality.SCAN)),
            **_measure_boards(samples, metadata.kind),
            **compute_complexity(get_variant(metadata.variant), metadata.input_channels, metadata.class_outputs),
        }
    )


def _measure_boards(samples: list[PreprocessedSample], modality: Modality) -> dict[str, tuple[float, float]]:
    """Return the `Resolution` fields of the `samples` of `modality`, from which inspection selects its scale."""
    images = [sample.image for sample in samples if sample.modality == modality]
    channels = images if modality == Modality.SCAN else (extract_channels(image, modality) for image in images)
    widths = [round(width, 1) for width in map(estimate_feature_width, channels) if width]
    if not widths:
        return {}
    side_length = round(median(image[..., 0].size for image in images) ** 0.5)
    return {"feature_widths": (min(widths), max(widths)), "usual_board": (median(widths), side_length)}


def _render_calibration_crops(samples: list[PreprocessedSample], metadata: ModelMetadata, settings: Settings) -> Array:
    rng = np.random.default_rng(settings.seed)
    sampler = CropSampler(settings, rng)
    for sample in samples:
        sampler.add_sample(sample)
    crop_size = metadata.tile or _CALIBRATION_CROP_SIZE_PX
    crop_count = max(_CALIBRATION_PIXELS // crop_size**2, _MIN_CALIBRATION_CROPS)
    placements = [sampler.draw_placement(crop_size) for _ in range(crop_count)]
    return np.stack([render_crop(placement, crop_size, metadata, settings, rng).image for placement in placements])


def _write_model(path: Path, candidate: _Candidate, metadata: ModelMetadata) -> ModelMetadata:
    """Write `candidate` with `metadata` and its own thresholds, and return what was stored."""
    metadata = metadata.model_copy(update={"thresholds": candidate.thresholds})
    onnx.helper.set_model_props(candidate.model, {METADATA_KEY: metadata.model_dump_json()})
    write_atomically(path, candidate.model.SerializeToString())
    return metadata

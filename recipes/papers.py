"""Trains the papers' experiments, and stores each one's predictions for `benchmarks/papers.py`.

    python -m recipes.papers DATA [EXPERIMENT...] [--workers N] [--set FIELD=JSON]...

DATA holds DeepPCB's PCBData and HRIPCB's PCB_DATASET. The same command resumes. It prints validation scores only.
With --set, the run is a trial of other settings, and its test split is not predicted.
"""

import argparse
import gzip
import json
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from pcbscope.core.detections import Detections
from pcbscope.core.types import Modality
from pcbscope.datasets.cropping import crop_sample
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.datasets.splitting import parse_ratio, split_dataset
from pcbscope.evaluation.coco import compute_average_precisions
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, Detector
from pcbscope.synthesis.generator import generate_board
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, RunState, load_network
from pcbscope.training.config import Settings
from pcbscope.training.data.loading import stream_samples
from pcbscope.training.devices import create_accelerator, select_compute_dtype
from pcbscope.training.export.onnx import MODEL_FILE_NAME, export_run
from pcbscope.training.export.wrapper import ExportWrapper
from pcbscope.training.progress import show_progress
from pcbscope.training.run import train_model

RUNS_DIRECTORY = Path("runs/papers")
PREDICTIONS_DIRECTORY = Path(__file__).parents[1] / "benchmarks" / "predictions"
IMAGE_SIZE_PX = 640
ABLATION_SUFFIXES = ("", "-dee", "-ca", "-dsc", "-ema", "-eiou")
ABLATION_SEEDS = (0, 1, 2)
GENERATED_PHOTO_SEEDS = range(750_000, 750_060)


@cache
def read_without_references(directory: Path) -> Dataset:
    """The papers use no clean board, not even as an image without defects."""
    return read_dataset(directory).map_samples(lambda sample: replace(sample, reference=None))


@cache
def split_hripcb_crops(data_directory: Path) -> Dataset:
    """As `data crop`, then `data split --ratio 9:1`."""
    with ThreadPoolExecutor() as pool:
        crops = chain(*pool.map(save_crops, read_without_references(data_directory / "PCB_DATASET").samples))
    return split_dataset(Dataset("HRIPCB crops", list(crops), []), parse_ratio("9:1"), by_board=False)


def save_crops(sample: Sample) -> list[Sample]:
    """Crops are files, because arrays would be copied into every worker process."""
    crops = []
    for index, crop in enumerate(crop_sample(sample, IMAGE_SIZE_PX)):
        path = RUNS_DIRECTORY / "crops" / f"{sample.image.stem}_{index}.bmp"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(crop.image).save(path.with_suffix(".partial"), "BMP")
            path.with_suffix(".partial").rename(path)
        crops.append(replace(crop, image=path))
    return crops


def split_hripcb_images(data_directory: Path) -> Dataset:
    return split_dataset(read_without_references(data_directory / "PCB_DATASET"), parse_ratio("7:2:1"), by_board=False)


def split_deeppcb_images(data_directory: Path) -> Dataset:
    return split_dataset(read_without_references(data_directory / "PCBData"), parse_ratio("9:1"), by_board=False)


def split_hripcb_boards(data_directory: Path) -> Dataset:
    """Board 10 for validation, and boards 05 and 07 for the test."""
    return read_without_references(data_directory / "PCB_DATASET")


def join_public_datasets(data_directory: Path) -> Dataset:
    """Both sets' own splits, without their test images. Generated photos add pin holes, which HRIPCB lacks."""
    scans = read_dataset(data_directory / "PCBData")
    photos = read_without_references(data_directory / "PCB_DATASET")
    generate_photo = partial(generate_board, kind=Modality.PHOTO, size=(1280, 1280), defects=10)
    with ThreadPoolExecutor() as pool:
        train = [*scans.train, *photos.train, *pool.map(generate_photo, GENERATED_PHOTO_SEEDS)]
    return Dataset("DeepPCB, HRIPCB and generated boards", train, [*scans.validation, *photos.validation])


@dataclass(frozen=True)
class Experiment:
    load_dataset: Callable[[Path], Dataset]
    overrides: dict[str, Any]  # of the recipe `papers-gpu`
    initial_run: str | None = None  # the experiment whose weights it starts from
    is_shipped: bool = False


CROPS = {"scale": 1}
SCANS = {"box_margin": 10, "missed_share": 0.3}
LARGE = {"steps": 4000, "learning_rate": 0.002}
SMALL = {"steps": 5000, "batch": 48, "learning_rate": 0.004}
RESIZED = {"fit": IMAGE_SIZE_PX, "steps": 3000, "crop": 128, "batch": 128, "learning_rate": 0.004}
ABLATION = {"steps": 2500, "crop": 160, "batch": 96, "learning_rate": 0.004}
SHIPPED = {"steps": 8000, "crop": 160, "batch": 96, "learning_rate": 0.004, "augmentation": "wide", "box_margin": 6}
GPU_EXPERIMENTS = {
    "crops-yolov8l-dee": Experiment(split_hripcb_crops, CROPS | LARGE | {"variant": "yolov8l-dee"}),
    "crops-yolov8l": Experiment(split_hripcb_crops, CROPS | LARGE | {"variant": "yolov8l"}),
    "crops-yolov8n-dee": Experiment(split_hripcb_crops, CROPS | SMALL | {"variant": "yolov8n-dee"}),
    "deeppcb-yolov8l-dee": Experiment(split_deeppcb_images, SCANS | LARGE | {"variant": "yolov8l-dee"}),
    "deeppcb-yolov8l": Experiment(split_deeppcb_images, SCANS | LARGE | {"variant": "yolov8l"}),
    "deeppcb-yolov8n-dee": Experiment(split_deeppcb_images, SCANS | SMALL | {"variant": "yolov8n-dee"}),
    **{
        f"resized-{variant}": Experiment(split_hripcb_images, RESIZED | {"variant": variant})
        for variant in ("yolov8n", "yolov8n-ca", "yolov8s-ca")
    },
    **{
        f"ablation-yolov8n{suffix}-{seed}": Experiment(
            split_hripcb_boards, ABLATION | {"variant": f"yolov8n{suffix}", "seed": seed}
        )
        for suffix in ABLATION_SUFFIXES
        for seed in ABLATION_SEEDS
    },
    **{
        f"shipped-{variant}": Experiment(join_public_datasets, SHIPPED | {"variant": variant}, is_shipped=True)
        for variant in ("yolov8n-dee", "yolov8n-ca")
    },
}

# For a CPU: train scale n on small crops, grow it to l, and fine-tune that on whole images. EMA cannot be widened
# without changing its output, so it joins at scale l.
BEFORE_GROWTH = {"variant": "yolov8n-dsc", "iou_loss": "eiou", "steps": 30_000, "crop": 160, "batch": 12}
BEFORE_GROWTH |= {"finish_share": 0.05, "muon_width": 128, "learning_rate": 0.006}
AFTER_GROWTH = {"variant": "yolov8l-dee", "steps": 600, "crop": IMAGE_SIZE_PX, "batch": 2, "finish_share": 1}
AFTER_GROWTH |= {"muon_width": 128, "learning_rate": 0.00005, "weight_averaging": 0.2}
CPU_EXPERIMENTS = {
    "crops-yolov8n-dsc": Experiment(split_hripcb_crops, CROPS | BEFORE_GROWTH),
    "crops-yolov8l-dee-grown": Experiment(split_hripcb_crops, CROPS | AFTER_GROWTH, "crops-yolov8n-dsc"),
    "deeppcb-yolov8n-dsc": Experiment(split_deeppcb_images, SCANS | BEFORE_GROWTH),
    "deeppcb-yolov8l-dee-grown": Experiment(split_deeppcb_images, SCANS | AFTER_GROWTH, "deeppcb-yolov8n-dsc"),
}
EXPERIMENTS = GPU_EXPERIMENTS | CPU_EXPERIMENTS


def predict_samples(detector: Detector, samples: Sequence[Sample]) -> list[Detections]:
    """Return detections in px of `samples`. As in the papers, the network sees every image and none is refused."""
    predictions = []
    for sample, preprocessed in zip(samples, stream_samples(samples, detector.metadata), strict=True):
        detections = detector.detect(preprocessed.image).detections
        enlargement = sample.ground_truth.boxes.max() / preprocessed.ground_truth.boxes.max()
        predictions.append(detections.replace_boxes(detections.boxes * enlargement))
    return predictions


def save_predictions(path: Path, state: RunState, device: torch.device, predictions: list[Detections]) -> None:
    """Labels are not stored, because they belong to the data sets."""
    record = {
        "settings": state.settings.model_dump(),
        "data_digest": state.data_digest,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "predictions": [
            [(class_name, [round(value, 1) for value in box], round(score, 5)) for class_name, score, box in detections]
            for detections in predictions
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(record, separators=(",", ":")).encode(), mtime=0))


def run_experiment(name: str, data_directory: Path, trial_overrides: dict[str, Any], worker_count: int | None) -> None:
    experiment = EXPERIMENTS[name]
    dataset = experiment.load_dataset(data_directory)
    model_name = experiment.overrides["variant"] if experiment.is_shipped else name
    overrides = experiment.overrides | trial_overrides
    settings = Settings.from_recipe("papers-gpu", **{"name": model_name, "curve_images": 12} | overrides)
    run_directory = RUNS_DIRECTORY / "_".join([name, *(f"{field}={value}" for field, value in trial_overrides.items())])
    initial_weights = experiment.initial_run and RUNS_DIRECTORY / experiment.initial_run / CHECKPOINT_FILE_NAME
    with show_progress() as on_progress:
        state = train_model(dataset, run_directory, settings, initial_weights, on_progress, worker_count)

    device = create_accelerator().device
    network = load_network(run_directory / CHECKPOINT_FILE_NAME).to(device, memory_format=torch.channels_last)
    detector = Detector(state.info, ExportWrapper(network, select_compute_dtype(device)))
    ground_truth = [sample.ground_truth for sample in dataset.validation]
    metrics, _ = compute_average_precisions(predict_samples(detector, dataset.validation), ground_truth)
    scores = ", ".join(f"{metric} {100 * metrics[metric]:.2f}" for metric in ("ap50", "ap75", "ap50_95"))
    print(f"{run_directory.name}: {state.step} steps in {state.seconds:.0f} s, validation {scores}", flush=True)
    if trial_overrides:
        return
    if experiment.is_shipped:
        print(export_run(run_directory, dataset).validation, flush=True)
        shutil.copyfile(run_directory / MODEL_FILE_NAME, SHIPPED_MODELS_DIRECTORY / f"{model_name}.onnx")
    else:
        predictions = predict_samples(detector, dataset.test)
        save_predictions(PREDICTIONS_DIRECTORY / f"{name}.json.gz", state, device, predictions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiments", nargs="*", choices=list(EXPERIMENTS), metavar="EXPERIMENT")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=JSON")
    arguments = parser.parse_args()
    trial_overrides = {field: json.loads(value) for field, value in (pair.split("=", 1) for pair in arguments.set)}
    for name in arguments.experiments or (GPU_EXPERIMENTS if torch.cuda.is_available() else CPU_EXPERIMENTS):
        run_experiment(name, arguments.data, trial_overrides, arguments.workers)


if __name__ == "__main__":
    main()

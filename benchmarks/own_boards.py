"""Prints the table of what a few minutes of training give, all through the command line. It takes over an hour.

DATA holds DeepPCB's PCBData and HRIPCB's PCB_DATASET. Run it again to resume.
"""

import argparse
import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from processes import PCBSCOPE, measure_command
from recapture import generate_second_captures
from run import print_table
from simulations import replace_mask_color

from pcbscope.core.types import Modality
from pcbscope.datasets.dataset import Dataset
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.datasets.formats.writer import list_named_samples, write_dataset
from pcbscope.evaluation.tables import format_percent
from pcbscope.imaging.io import BoardImage
from pcbscope.synthesis.generator import generate_board

RUNS_DIRECTORY = Path("runs/own-boards")
TRAINING_MINUTES = 10
FINE_TUNING_IMAGE_COUNT = 10
PHOTO_TILE_SIDE_PX = 1000

run_pcbscope = partial(measure_command, PCBSCOPE, allowed_statuses=(0,))


class Paths(NamedTuple):
    data: Path
    work: Path  # a new directory for one experiment
    peer_python: Path | None


def train_model(dataset: Path, paths: Paths, *options: object) -> Path:
    run_pcbscope("train", dataset, "--out", paths.work / "run", *options)
    return paths.work / "run/model.onnx"


def format_scores(dataset: Path, *options: object) -> str:
    """Run `evaluate` on `dataset` with `options`."""
    report = json.loads(run_pcbscope("evaluate", dataset, "--json", *options).output)
    not_inspected = f", {report['not_inspected']} not inspected" if report["not_inspected"] else ""
    return f"AP50 {format_percent(report['ap50'])}, AP50:95 {format_percent(report['ap50_95'])}{not_inspected}"


def train_on_deeppcb(paths: Paths, with_reference: bool) -> str:
    options = ["--with-reference"] if with_reference else []
    model = train_model(paths.data / "PCBData", paths, "--init", "none", "--minutes", TRAINING_MINUTES, *options)
    return format_scores(paths.data / "PCBData", "--model", model)


def train_peer(paths: Paths, mosaic: float) -> str:
    run_pcbscope("data", "convert", paths.data / "PCBData", "--format", "yolo", "--out", paths.work / "set")
    script = Path(__file__).with_name("peer_training.py").absolute()
    python = paths.peer_python.absolute()
    measure_command(python, script, TRAINING_MINUTES, mosaic, cwd=paths.work, allowed_statuses=(0,))
    return format_scores(paths.work / "set", "--predictions", paths.work / "predictions.json")


def train_on_synthetic_defects(paths: Paths) -> str:
    samples = read_dataset(paths.data / "PCB_DATASET").test
    run_pcbscope("data", "synth", *sorted({sample.reference for sample in samples}), "--out", paths.work / "set")
    model = train_model(paths.work / "set", paths, "--init", "none", "--minutes", TRAINING_MINUTES)
    captures = Dataset("captures", [], [], generate_second_captures(samples, paths.work / "recaptured"))
    write_dataset(list_named_samples(captures), captures, paths.work / "captures", "coco")
    return format_scores(paths.work / "captures", "--model", model)


def train_on_changed_process(paths: Paths) -> str:
    """Fine-tune on boards 05 and 07 in a white solder mask."""
    samples = read_dataset(paths.data / "PCB_DATASET").test
    training_indices = set(np.random.default_rng(0).permutation(len(samples))[:FINE_TUNING_IMAGE_COUNT].tolist())
    (paths.work / "white").mkdir()
    recolored = []
    for index, sample in enumerate(samples):
        path = paths.work / "white" / sample.image.name
        Image.fromarray(replace_mask_color(BoardImage(sample.image).pixels(), "white")).save(path, quality=95)
        partition = "train" if index in training_indices else "test"
        recolored.append((partition, replace(sample, image=path, reference=None)))
    dataset = Dataset.from_partitions("white", recolored)
    directory = paths.work / "set"
    write_dataset(list_named_samples(dataset), dataset, directory, "yolo")
    model = train_model(directory, paths, "--minutes", TRAINING_MINUTES / 2)
    return f"{format_scores(directory, '--model', model)}; the shipped model: {format_scores(directory)}"


def train_on_large_set(paths: Paths, image_count: int, modality: Modality, size: tuple[int, int], design_count: int):
    """Use copies of a few generated boards, which cost as much to load and to hold as different ones."""
    directory = paths.work / "set"
    directory.mkdir()
    is_photo = modality is Modality.PHOTO
    suffix = "jpg" if is_photo else "png"
    rows = ["image,class,x1,y1,x2,y2"]
    for design in range(design_count):
        board = generate_board(design, modality, (PHOTO_TILE_SIDE_PX, PHOTO_TILE_SIDE_PX) if is_photo else size)
        repeats = np.array(size[::-1]) // board.image.shape[:2]
        source = paths.work / f"source.{suffix}"
        Image.fromarray(np.tile(board.image, (*repeats, 1)[: board.image.ndim])).save(source)
        offsets = [np.array([x, y, x, y]) * PHOTO_TILE_SIDE_PX for y, x in np.ndindex(*repeats)]
        labels = [(name, ",".join(map(str, box + offset))) for name, _, box in board.ground_truth for offset in offsets]
        for number in range(design, image_count, design_count):
            shutil.copyfile(source, directory / f"IMG_{number}.{suffix}")
            rows += [f"IMG_{number}.{suffix},{class_name},{box}" for class_name, box in labels]
    (directory / "boxes.csv").write_text("\n".join(rows))
    run = run_pcbscope("train", directory, "--out", paths.work / "run", "--minutes", 0.5)
    start_seconds = next(seconds for seconds, line in run.messages if line.startswith("Training from step"))
    return f"first step after {start_seconds:.0f} s, {run.megabytes / 1000:.1f} GB at most"


EXPERIMENTS = {
    "reference": ("DeepPCB with reference, from random weights", partial(train_on_deeppcb, with_reference=True)),
    "no-reference": ("The same without a reference", partial(train_on_deeppcb, with_reference=False)),
    "peer": ("The same, Ultralytics YOLOv8n by its default recipe", partial(train_peer, mosaic=1)),
    "peer-no-mosaic": ("The same with mosaic off", partial(train_peer, mosaic=0)),
    "synthetic": ("Clean boards 05 and 07 only, from random weights", train_on_synthetic_defects),
    "fine-tuning": ("Fine-tuned for 5 minutes on 10 images of a changed process", train_on_changed_process),
    "many-images": (
        "20,000 scans of 640 px",
        partial(train_on_large_set, image_count=20_000, modality=Modality.SCAN, size=(640, 640), design_count=20),
    ),
    "large-images": (
        "200 photos of 6000 by 4000 px",
        partial(train_on_large_set, image_count=200, modality=Modality.PHOTO, size=(6000, 4000), design_count=4),
    ),
}


def generate_rows(names: list[str], data_directory: Path, peer_python: Path | None):
    yield "Test", "Result"
    for name in names:
        title, run_experiment = EXPERIMENTS[name]
        result_path = RUNS_DIRECTORY / f"{name}.txt"
        if not result_path.exists():
            work_directory = RUNS_DIRECTORY / name
            shutil.rmtree(work_directory, ignore_errors=True)
            work_directory.mkdir(parents=True)
            result_path.write_text(run_experiment(Paths(data_directory, work_directory, peer_python)))
        yield title, result_path.read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--peer", type=Path, help="the Python of the peer's environment, for the peer's tests")
    parser.add_argument("--tests", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    arguments = parser.parse_args()
    if not arguments.peer and any(name.startswith("peer") for name in arguments.tests):
        parser.error("the peer's tests need --peer")
    print_table(generate_rows(arguments.tests, arguments.data, arguments.peer))


if __name__ == "__main__":
    main()

"""The table of the command line's cold start, a large directory, whole panels and a large Gerber set."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from functools import cache
from itertools import cycle, product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from processes import PCBSCOPE, measure_command

from pcbscope import Inspector, Reference
from pcbscope.core.boxes import compute_iou
from pcbscope.core.detections import CLASSES, Detections
from pcbscope.core.types import MM_PER_INCH, Modality
from pcbscope.datasets.dataset import Sample
from pcbscope.evaluation.matching import MATCH_IOU
from pcbscope.synthesis.generator import generate_board

COLD_START_COUNT = 5
DIRECTORY_IMAGE_COUNT = 500
BOARD_SIDE_PX = 1000
PANEL_BOARDS_PER_SIDE = (5, 16)
PEER_ENVIRONMENT = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": ".",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
}


class Panel(NamedTuple):
    image: Path
    reference: Path  # slightly rotated
    ground_truth: Detections
    boards: list[Sample]


def generate_cold_start_rows(tile: Sample, peer_python: Path, peer_directory: Path):
    """`peer_directory` holds the peer's exported model."""
    model = next(peer_directory.glob("*_openvino_model"))
    arguments = ("predict", "task=detect", f"model={model}", f"source={tile.image.absolute()}", "save=False")
    peer_command = (peer_python.absolute().with_name("yolo"), *arguments)
    peer_options = {"cwd": peer_directory, "env": os.environ | PEER_ENVIRONMENT, "allowed_statuses": (0,)}
    runs = []
    peer_runs = []
    for _ in range(COLD_START_COUNT):
        runs.append(measure_command(PCBSCOPE, "inspect", tile.image))
        peer_runs.append(measure_command(*peer_command, **peer_options))
    seconds = median(run.seconds for run in runs)
    megabytes = median(run.megabytes for run in runs)
    peer_seconds = median(run.seconds for run in peer_runs)
    peer_megabytes = median(run.megabytes for run in peer_runs)
    yield "One tile from a cold start", f"{seconds:.2f} s and {megabytes:.0f} MB"
    ratios = f"{peer_seconds / seconds:.1f} times the time and {peer_megabytes / megabytes:.1f} times the memory"
    yield "The same by yolo predict", f"{peer_seconds:.2f} s and {peer_megabytes:.0f} MB: {ratios}"


def generate_directory_rows(tiles: Sequence[Sample], boards: Sequence[Sample], work_directory: Path):
    for name, samples in (("boards", boards), ("tiles", tiles)):
        directory = work_directory / name
        directory.mkdir()
        for number, sample in zip(range(DIRECTORY_IMAGE_COUNT), cycle(samples)):
            shutil.copyfile(sample.image, directory / f"{number}.jpg")
        run = measure_command(PCBSCOPE, "inspect", directory, "--json", allowed_statuses=(0, 1, 2))
        utilization = run.cpu_seconds / run.seconds / len(os.sched_getaffinity(0))
        yield f"A directory of {DIRECTORY_IMAGE_COUNT} {name}", f"{run.seconds:.1f} s, {utilization:.0%} of the cores"


def generate_panel(boards_per_side: int, work_directory: Path) -> Panel:
    size = (BOARD_SIDE_PX, BOARD_SIDE_PX)
    designs = [
        generate_board(seed, Modality.SCAN, size, CLASSES[:6], pitch=30, with_reference=True, whole=True)
        for seed in range(700, 712)
    ]
    rng = np.random.default_rng(boards_per_side)
    side = boards_per_side * BOARD_SIDE_PX
    image, reference = np.empty((2, side, side), np.uint8)
    boards = []
    labels = []
    for y, x in product(range(0, side, BOARD_SIDE_PX), repeat=2):
        board = designs[rng.integers(len(designs))]
        window = np.s_[y : y + BOARD_SIDE_PX, x : x + BOARD_SIDE_PX]
        image[window] = board.image
        reference[window] = board.reference
        boards.append(board)
        labels.append(board.ground_truth.replace_boxes(board.ground_truth.boxes + np.array([x, y, x, y])))
    rotation = cv2.getRotationMatrix2D((side / 2 + 3000, side / 2), 0.05, 1)
    reference = cv2.warpAffine(reference, rotation, (side, side), None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)
    image_path = work_directory / f"panel-{boards_per_side}.png"
    reference_path = work_directory / f"reference-{boards_per_side}.png"
    cv2.imwrite(image_path, image)
    cv2.imwrite(reference_path, reference)
    return Panel(image_path, reference_path, Detections.concatenate(labels), boards)


def count_located(detections: Detections, ground_truth: Detections) -> int:
    """Count the labels that a detection of any class overlaps."""
    return (compute_iou(ground_truth.boxes, detections.boxes) >= MATCH_IOU).any(axis=1).sum()


def generate_panel_rows(work_directory: Path):
    panels = {count * BOARD_SIDE_PX: generate_panel(count, work_directory) for count in PANEL_BOARDS_PER_SIDE}
    inspector = Inspector()

    @cache
    def count_located_on_board(board: Sample, with_reference: bool) -> int:
        result = inspector.inspect(board.image, board.reference if with_reference else None)
        return count_located(result.defects, board.ground_truth)

    for with_reference, (side, panel) in product((False, True), panels.items()):
        options = ["--reference", panel.reference] if with_reference else []
        run = measure_command(PCBSCOPE, "inspect", panel.image, "--json", *options)
        defects = json.loads(run.output)["defects"]
        detections = Detections.from_labels((defect["class"], defect["box"]) for defect in defects)
        panel_count = count_located(detections, panel.ground_truth)
        board_count = sum(count_located_on_board(board, with_reference) for board in panel.boards)
        yield (
            f"A panel of {side:,} px{', with a reference' if with_reference else ''}",
            f"{run.seconds:.1f} s, {run.seconds / side**2 * 1e9:.0f} ns a pixel, {run.megabytes:.0f} MB; "
            f"{panel_count:,} of {len(panel.ground_truth):,} defects, and {board_count:,} board by board",
        )


def generate_gerber_rows(gerber_directory: Path, work_directory: Path):
    prepared_path = work_directory / "altium.ref"
    options = ("--side", "top", "--dpi", 40 * MM_PER_INCH, "--out", prepared_path)
    run = measure_command(PCBSCOPE, "reference", gerber_directory / "altium_limesdr", *options, allowed_statuses=(0,))
    started = time.perf_counter()
    Reference(prepared_path)
    load_seconds = time.perf_counter() - started
    yield "The Altium Gerbers at 40 px/mm", f"prepared in {run.seconds:.1f} s, loaded in {load_seconds:.2f} s"

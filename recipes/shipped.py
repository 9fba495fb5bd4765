"""Trains the shipped models in stages, and copies them into the package.

    python recipes/shipped.py DATA [STAGE...] [--steps N] [--batch N] [--tiles N] [--workers N]

DATA holds DeepPCB's `PCBData`, HRIPCB's `PCB_DATASET`, `gerber` and `artwork` (see docs/models.md).
The first photo stages start from the float weights of release 0.3.0, in `runs/0.3.0`.
The same command resumes an interrupted stage. No test split is used.
"""

import argparse
import multiprocessing
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, cycle, islice
from pathlib import Path

import cv2
import numpy as np

from pcbscope import Reference
from pcbscope.core.types import MM_PER_INCH, Modality, Polarity
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.imaging.io import resize_image
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, get_default_model_name
from pcbscope.synthesis.artwork_crops import synthesize_artwork_scan
from pcbscope.synthesis.generator import generate_board
from pcbscope.synthesis.tiles.generator import TILE_SIDE_PX, generate_tile
from pcbscope.synthesis.tiles.layers import SOURCE_PIXELS_PER_MM, BoardLayers
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, load_network, read_state, save_checkpoint
from pcbscope.training.config import Settings
from pcbscope.training.export.onnx import MODEL_FILE_NAME, export_run
from pcbscope.training.progress import show_progress
from pcbscope.training.run import train_model

RUNS_DIRECTORY = Path("runs")
DEEPPCB_DIRECTORY_NAME = "PCBData"
HRIPCB_DIRECTORY_NAME = "PCB_DATASET"
SEEDS_PER_STAGE = 100_000  # the demo and the tests use seeds below the first stage's
DEFECT_SIZES = (1, 1, 1, 1.4, 1.9)
# Copper layers, each as often as it is to be used, and the least zoom at which its traces are as wide as DeepPCB's.
SCAN_ARTWORK = [
    *[("altium_limesdr/LimeSDR-QPCIe_1v2.GTL", 1.5), ("altium_limesdr/LimeSDR-QPCIe_1v2.GBL", 1.5)] * 4,
    ("kicad_pole_node/pole-node-F_Cu.gtl", 0.8),
    ("kicad_pole_node/pole-node-B_Cu.gbl", 0.8),
    ("eagle_gyw/copper_bottom.gbr", 0.6),
]
TRAINING_ARTWORK = (
    *("corne-cherry", "diptrace-fd1", "dmg-headphone", "gb-brk-cpu", "gb-cartpp-diy", "gyro-panel", "gyw-display"),
    *("megacd-connect", "nanoswinsid", "newton-breakout", "passive-av", "pce-membase", "protohu", "sizif-xxs"),
    *("relay-board", "zeal-snes"),
)
VALIDATION_ARTWORK = ("gb-cart256k", "oven-clock", "pce-mouse")
VALIDATION_TILE_COUNT = 120
TILES_PER_JOB = 60  # all from one layout
GENERATED_LAYOUT_FRACTION = 0.2  # of the jobs
SIMPLE_BOARD_FRACTION = 0.1  # of the tiles: photos from `generate_board`, which the demo shows
POLARITIES = {True: Polarity.INVERTED, False: Polarity.NORMAL, None: Polarity.UNKNOWN}


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One run. `parent` is the stage that it starts from, or a file in `RUNS_DIRECTORY`."""

    steps: int
    parent: str | None


@dataclass(frozen=True, kw_only=True)
class ScanStage(Stage):
    """DeepPCB, and generated scans with ten defects each."""

    learning_rate: float
    seed: int
    board_count: int
    with_reference: bool = False
    fine_board_count: int = 0  # with traces of a few px
    # The Gerber benchmark scores scan-reference on the same artwork, so neither it nor its parent uses any.
    artwork_crop_count: int = 0


@dataclass(frozen=True, kw_only=True)
class PhotoStage(Stage):
    """HRIPCB, and rendered tiles."""

    learning_rate: float
    seed: int
    tile_count: int
    rendered_fraction: float
    with_reference: bool = False


STAGES: dict[str, Stage] = {
    "scan-start": ScanStage(steps=22_000, parent=None, learning_rate=6e-3, seed=1, board_count=450),
    "scan-reference": ScanStage(
        steps=28_000,
        parent="scan-start",
        learning_rate=3e-3,
        seed=4,
        board_count=170,
        fine_board_count=50,
        with_reference=True,
    ),
    "scan": ScanStage(
        steps=42_000, parent="scan-start", learning_rate=3e-3, seed=4, board_count=300, artwork_crop_count=300
    ),
    "photo-reference-start": PhotoStage(
        steps=7000,
        parent="0.3.0/photo-reference.safetensors",
        learning_rate=3e-3,
        seed=7,
        tile_count=1800,
        rendered_fraction=0.72,
        with_reference=True,
    ),
    "photo-start": PhotoStage(
        steps=10_000,
        parent="0.3.0/photo.safetensors",
        learning_rate=3e-3,
        seed=8,
        tile_count=3000,
        rendered_fraction=0.7,
    ),
    "photo-main": PhotoStage(
        steps=15_000, parent="photo-start", learning_rate=2.5e-3, seed=9, tile_count=3600, rendered_fraction=0.55
    ),
    "photo": PhotoStage(
        steps=2500, parent="photo-main", learning_rate=6e-4, seed=11, tile_count=900, rendered_fraction=0.45
    ),
    "photo-reference": PhotoStage(
        steps=8300,
        parent="photo-reference-start",
        learning_rate=2e-3,
        seed=10,
        tile_count=2100,
        rendered_fraction=0.55,
        with_reference=True,
    ),
}


def get_defect_size(seed: int) -> float:
    return DEFECT_SIZES[seed % len(DEFECT_SIZES)]


def generate_artwork_scans(gerber_directory: Path, seeds: list[int]) -> Iterator[Sample]:
    layers = {name: Reference(gerber_directory / name).pixels() for name, _ in set(SCAN_ARTWORK)}
    for seed, (name, min_zoom) in zip(seeds, cycle(SCAN_ARTWORK)):
        zoom = min_zoom * np.random.default_rng(seed).uniform(1, 2)
        yield synthesize_artwork_scan(layers[name], seed, 640, 10, zoom, get_defect_size(seed))


def prepare_scan_stage(stage: ScanStage, data_directory: Path) -> tuple[Dataset, Settings]:
    public = read_dataset(data_directory / DEEPPCB_DIRECTORY_NAME)
    seeds = count(SEEDS_PER_STAGE * stage.seed)
    generate = partial(
        generate_board, kind=Modality.SCAN, size=(640, 640), defects=10, with_reference=stage.with_reference
    )
    boards = [generate(seed, defect_size=get_defect_size(seed)) for seed in islice(seeds, stage.board_count)]
    boards += [generate(seed, pitch=12 + seed % 6) for seed in islice(seeds, stage.fine_board_count)]
    if stage.artwork_crop_count:
        boards += generate_artwork_scans(data_directory / "gerber", list(islice(seeds, stage.artwork_crop_count)))
    name = f"{public.name}{', real artwork' if stage.artwork_crop_count else ''} and generated boards"
    settings = Settings(
        name=get_default_model_name(Modality.SCAN, stage.with_reference),
        with_reference=stage.with_reference,
        steps=stage.steps,
        learning_rate=stage.learning_rate,
        seed=stage.seed,
    )
    return Dataset(name, [*public.train, *boards], public.validation, dpi=public.dpi), settings


@cache
def load_artwork(directory: Path, side: str) -> BoardLayers:
    artwork = Reference(directory, side=side, dpi=SOURCE_PIXELS_PER_MM * MM_PER_INCH).artwork
    return BoardLayers.from_masks(artwork.copper, artwork.mask_openings, artwork.legend, artwork.board, artwork.holes)


def render_tiles(layout: tuple[Path, str] | None, seeds: Sequence[int], with_reference: bool) -> list[Sample]:
    """Render a tile for each of `seeds`, from `layout` (a fabrication directory and its side) or a generated one."""
    board = load_artwork(*layout) if layout else BoardLayers.from_seed(seeds[0])
    tiles = {seed: generate_tile(board, seed, with_reference=with_reference) for seed in seeds}
    return [
        Sample(
            tile.image,
            tile.ground_truth,
            f"tile-{seed}",
            tile.reference,
            is_rendered=True,
            # Inspection asks only the model without a reference for the polarity.
            polarity=Polarity.UNKNOWN if with_reference else POLARITIES[tile.is_copper_dark],
        )
        for seed, tile in tiles.items()
    ]


def render_simple_boards(seeds: Sequence[int], with_reference: bool) -> list[Sample]:
    """Generate a photo for each of `seeds`, and halve it to the working resolution."""
    samples = []
    for seed in seeds:
        size = (2 * TILE_SIDE_PX, 2 * TILE_SIDE_PX)
        board = generate_board(seed, size=size, defect_size=get_defect_size(seed), with_reference=with_reference)
        halved = replace(
            board,
            image=resize_image(board.image, 0.5),
            ground_truth=board.ground_truth.replace_boxes(board.ground_truth.boxes / 2),
            reference=resize_image(board.reference, 0.5) if with_reference else None,
            is_rendered=True,
        )
        samples.append(halved)
    return samples


def run_jobs(jobs: list[Callable[[], list[Sample]]], worker_count: int) -> list[Sample]:
    if not worker_count:
        return [sample for job in jobs for sample in job()]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context, initializer=cv2.setNumThreads, initargs=(1,)) as pool:
        return [sample for future in [pool.submit(job) for job in jobs] for sample in future.result()]


def prepare_photo_stage(stage: PhotoStage, data_directory: Path, worker_count: int) -> tuple[Dataset, Settings]:
    def list_layouts(names: Sequence[str]) -> list[tuple[Path, str]]:
        return [(data_directory / "artwork" / name, side) for side in ("top", "bottom") for name in names]

    def take_seeds(seed_count: int) -> list[int]:
        return list(islice(seeds, seed_count))

    seeds = count(SEEDS_PER_STAGE * stage.seed)
    job_count = stage.tile_count // TILES_PER_JOB
    generated_count = round(GENERATED_LAYOUT_FRACTION * job_count)
    layouts = [*islice(cycle(list_layouts(TRAINING_ARTWORK)), job_count - generated_count), *[None] * generated_count]
    jobs = [partial(render_tiles, layout, take_seeds(TILES_PER_JOB), stage.with_reference) for layout in layouts]
    for _ in range(round(SIMPLE_BOARD_FRACTION * job_count)):
        jobs.append(partial(render_simple_boards, take_seeds(TILES_PER_JOB), stage.with_reference))
    validation_layouts = list_layouts(VALIDATION_ARTWORK)
    validation_seeds = np.array_split(np.arange(VALIDATION_TILE_COUNT), len(validation_layouts))
    validation_jobs = [
        partial(render_tiles, layout, layout_seeds.tolist(), stage.with_reference)
        for layout, layout_seeds in zip(validation_layouts, validation_seeds, strict=True)
    ]
    rendered = run_jobs(jobs + validation_jobs, worker_count)

    public = read_dataset(data_directory / HRIPCB_DIRECTORY_NAME)
    dataset = Dataset(
        f"{public.name} and boards rendered from real artwork",
        [*public.train, *rendered[:-VALIDATION_TILE_COUNT]],
        [*public.validation, *rendered[-VALIDATION_TILE_COUNT:]],
        dpi=public.dpi,
    )
    settings = Settings(
        name=get_default_model_name(Modality.PHOTO, stage.with_reference),
        with_reference=stage.with_reference,
        steps=stage.steps,
        learning_rate=stage.learning_rate,
        rendered_fraction=stage.rendered_fraction,
        box_margin=4,  # a photo's resolution is seldom known, so its boxes must follow the zoom
        seed=stage.seed,
        cache_gigabytes=40,  # all of it, from the first step
    )
    return dataset, settings


def run_stage(name: str, arguments: argparse.Namespace) -> None:
    stage = STAGES[name]
    match stage:
        case ScanStage():
            dataset, settings = prepare_scan_stage(stage, arguments.data)
        case PhotoStage():
            stage = replace(stage, tile_count=arguments.tiles or stage.tile_count)
            dataset, settings = prepare_photo_stage(stage, arguments.data, arguments.workers)
    settings = settings.model_copy(
        update={"steps": arguments.steps or settings.steps, "batch": arguments.batch or settings.batch}
    )
    initial_weights = stage.parent and RUNS_DIRECTORY / stage.parent
    if stage.parent in STAGES:
        initial_weights /= CHECKPOINT_FILE_NAME
    run_directory = RUNS_DIRECTORY / name
    with show_progress() as on_progress:
        train_model(dataset, run_directory, settings, initial_weights, on_progress, arguments.workers)
    metadata = export_run(run_directory, dataset)
    print(name, metadata.validation, metadata.thresholds, flush=True)
    shutil.copyfile(run_directory / MODEL_FILE_NAME, SHIPPED_MODELS_DIRECTORY / f"{metadata.name}.onnx")
    checkpoint = run_directory / CHECKPOINT_FILE_NAME
    state = read_state(checkpoint).model_copy(update={"info": metadata})
    save_checkpoint(SHIPPED_MODELS_DIRECTORY / f"{metadata.name}.safetensors", state, load_network(checkpoint))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("stages", nargs="*", default=list(STAGES))
    parser.add_argument("--steps", type=int, help="in place of each stage's own")
    parser.add_argument("--batch", type=int, help="crops in a step")
    parser.add_argument("--tiles", type=int, help="rendered tiles for each photo stage")
    parser.add_argument("--workers", type=int, default=0, help="processes that render tiles and sample crops")
    arguments = parser.parse_args()
    for name in arguments.stages:
        run_stage(name, arguments)


if __name__ == "__main__":
    main()

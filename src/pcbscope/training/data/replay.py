"""Generates boards with the classes that a fine-tuning data set lacks, against catastrophic forgetting."""

from collections.abc import Collection

from pcbscope.core.detections import APPEARANCE_CLASSES, CLASSES
from pcbscope.core.types import Modality
from pcbscope.imaging.channels import extract_copper_or_rgb
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.synthesis.generator import generate_board
from pcbscope.synthesis.tiles.appearance import Process
from pcbscope.synthesis.tiles.generator import generate_tile
from pcbscope.synthesis.tiles.layers import BoardLayers
from pcbscope.training.data.loading import DEFAULT_SCALES, PreprocessedSample

BOARD_COUNT = 12
TILE_COUNT = 16
_BOARD_SIZE_PX = 512  # at the working resolution
_DEFECTS_PER_BOARD = 8
_FIRST_SEED = 9_000_000


def generate_replay_samples(metadata: ModelMetadata, labelled_classes: Collection[str]) -> list[PreprocessedSample]:
    """Return boards with the model's classes that are not among `labelled_classes`, as far as they can be generated."""
    absent_classes = [name for name in metadata.classes if name in CLASSES and name not in labelled_classes]
    seeds = range(_FIRST_SEED, _FIRST_SEED + BOARD_COUNT) if absent_classes else ()
    samples = [_generate_sample(seed, metadata, absent_classes) for seed in seeds]
    # A tile may show any class, so only a model that has them all can use it.
    has_all_classes = metadata.kind == Modality.PHOTO and {*CLASSES, *APPEARANCE_CLASSES} <= set(metadata.classes)
    if has_all_classes and not set(APPEARANCE_CLASSES) <= set(labelled_classes):
        samples += _generate_tiles(metadata.uses_reference)
    return samples


def _generate_tiles(with_reference: bool) -> list[PreprocessedSample]:
    board = BoardLayers.from_seed(_FIRST_SEED)
    samples = []
    for index in range(TILE_COUNT):
        process = Process.INLINE if index % 2 else None  # those have the most scratches and foreign material
        tile = generate_tile(board, _FIRST_SEED + index, with_reference=with_reference, process=process)
        samples.append(PreprocessedSample(tile.image, tile.ground_truth, tile.reference, is_rendered=True))
    return samples


def _generate_sample(seed: int, metadata: ModelMetadata, classes: list[str]) -> PreprocessedSample:
    scale = DEFAULT_SCALES[metadata.kind]
    size = round(_BOARD_SIZE_PX / scale)
    defects = [classes[(seed + index) % len(classes)] for index in range(_DEFECTS_PER_BOARD)]
    board = generate_board(seed, metadata.kind, (size, size), defects, with_reference=metadata.uses_reference)
    image = extract_copper_or_rgb(BoardImage(board.image).pixels(scale), metadata.kind)
    reference = None
    if board.reference is not None:
        reference = extract_copper_or_rgb(BoardImage(board.reference).pixels(scale), metadata.kind)
    return PreprocessedSample(image, board.ground_truth.replace_boxes(board.ground_truth.boxes * scale), reference)

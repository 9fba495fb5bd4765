"""Prints the tables of other captures, clean boards, gross faults, Gerbers and measurements.

DATA holds DeepPCB's PCBData, HRIPCB's PCB_DATASET and `gerber`, with a directory for each fabrication set.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np
from recapture import generate_second_captures, simulate_capture
from run import print_table
from simulations import COLORS, SimulatedScanner, add_gross_fault, replace_mask_color, resize_pixels

from pcbscope import Inspector, Reference
from pcbscope.core.boxes import compute_iou
from pcbscope.core.types import MM_PER_INCH, Modality, Polarity
from pcbscope.datasets.dataset import Sample
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.evaluation.coco import compute_average_precisions
from pcbscope.evaluation.evaluator import evaluate
from pcbscope.evaluation.matching import MATCH_IOU, Matches
from pcbscope.evaluation.tables import format_percent
from pcbscope.imaging.io import BoardImage
from pcbscope.inspection.assembly import POLARITY_NOTES
from pcbscope.synthesis.measurement_targets import generate_measurement_target

TABLES = ("captures", "verdicts", "polarity", "gerbers", "measurements")
ZOOMS = (0.5, 1.5, 2, 3)
PX_PER_MM = {Modality.PHOTO: 25, Modality.SCAN: 48}  # HRIPCB's is an estimate
SCAN_DPI = 40 * MM_PER_INCH
ETCH_BIASES_PX = {"as drawn": 0, "over-etched": -1, "under-etched": 1}  # on each edge
TOLERANCE_PX = 1.5
CLEAN_CAPTURE_COUNT = 100
GROSS_FAULT_REPEATS = 5
DEFECTS_PER_SCAN = 35
MEASUREMENT_TARGET_COUNT = 50

Transform = Callable[[np.ndarray], np.ndarray]


def read_pixels(path: Path) -> np.ndarray:
    return BoardImage(path).pixels()


def generate_capture_rows(boards: Sequence[Sample], captures: Sequence[Sample]):
    inspector = Inspector(min_score=0)

    def compute_ap50(samples: Sequence[Sample], transform: Transform, zoom: float, with_reference: bool) -> str:
        load_reference = cache(lambda path: Reference(transform(read_pixels(path))) if with_reference else None)
        detections = [
            inspector.inspect(transform(read_pixels(sample.image)), load_reference(sample.reference)).defects
            for sample in samples
        ]
        labels = [sample.ground_truth.replace_boxes(sample.ground_truth.boxes * zoom) for sample in samples]
        return format_percent(compute_average_precisions(detections, labels)[0]["ap50"])

    variants = [("green", np.asarray, 1)]
    variants += [(color, partial(replace_mask_color, color=color), 1) for color in COLORS]
    variants += [(f"{zoom}x", partial(resize_pixels, zoom=zoom), zoom) for zoom in ZOOMS]
    yield "Capture", "AP50, no reference", "AP50, second captures with reference"
    for name, transform, zoom in variants:
        yield name, compute_ap50(boards, transform, zoom, False), compute_ap50(captures, transform, zoom, True)


def generate_verdict_rows(tiles: Sequence[Sample], boards: Sequence[Sample], captures: Sequence[Sample], seed: int):
    inspector = Inspector()
    load_reference = cache(Reference)
    rng = np.random.default_rng(seed)
    clean_boards = sorted({sample.reference for sample in boards})

    def count_passes(pairs: Iterator[tuple[np.ndarray, Path]]) -> str:
        verdicts = [inspector.inspect(image, load_reference(path)).verdict for image, path in pairs]
        return f"{verdicts.count('pass')} of {len(verdicts)}"

    def generate_gross_faults(paths: Sequence[Path], modality: Modality) -> Iterator[tuple[np.ndarray, Path]]:
        is_photo = modality is Modality.PHOTO
        for path, fault in product(paths, ("trace", "pad", "blob")):
            clean = read_pixels(path) if is_photo else np.atleast_3d(read_pixels(path))[..., 0]
            if (image := add_gross_fault(clean, fault, PX_PER_MM[modality], rng)) is not None:
                yield simulate_capture(image, rng)[0] if is_photo else image, path

    yield "With reference", "Result"
    paths = islice(cycle(clean_boards), CLEAN_CAPTURE_COUNT)
    clean_captures = ((simulate_capture(read_pixels(path), rng)[0], path) for path in paths)
    yield "Second captures of clean boards that pass", count_passes(clean_captures)
    photo_report = evaluate(captures, with_reference=True)
    scan_report = evaluate(tiles, with_reference=True)
    yield "Escapes among defective second captures", f"{photo_report.escapes} of {photo_report.images}"
    yield "Escapes among defective DeepPCB tiles", f"{scan_report.escapes} of {scan_report.images}"
    yield "DeepPCB recall", format_percent(scan_report.recall)
    yield "DeepPCB false calls per image", f"{scan_report.false_calls / scan_report.images:.3f}"
    yield "DeepPCB other findings per image", f"{sum(scan_report.other_findings.values()) / scan_report.images:.3f}"
    defective_photos = generate_gross_faults(clean_boards * GROSS_FAULT_REPEATS, Modality.PHOTO)
    yield "Photos with a gross fault that pass", count_passes(defective_photos)
    defective_scans = generate_gross_faults([sample.reference for sample in tiles[::5]], Modality.SCAN)
    yield "Scans with a gross fault that pass", count_passes(defective_scans)


def generate_polarity_rows(tiles: Sequence[Sample]):
    inspector = Inspector()

    def count_notes(notes_by_image: list[tuple[str, ...]], polarity: Polarity) -> int:
        expected = POLARITY_NOTES[Modality.SCAN, polarity].partition("{")[0]
        return sum(any(note.startswith(expected) for note in notes) for notes in notes_by_image)

    yield "DeepPCB, no reference", "Correct polarity", "Unknown", "Wrong polarity"
    for name, is_negative in (("As scanned", False), ("Negatives", True)):
        images = (~read_pixels(sample.image) if is_negative else sample.image for sample in tiles)
        notes = [inspector.inspect(image).notes for image in images]
        unknown_count = count_notes(notes, Polarity.UNKNOWN)
        inverted_count = count_notes(notes, Polarity.INVERTED)
        counts = (inverted_count, unknown_count, len(notes) - unknown_count - inverted_count)
        yield name, *map(str, counts if is_negative else counts[::-1])


def generate_gerber_rows(root: Path, seed: int):
    inspector = Inspector()
    rng = np.random.default_rng(seed)
    yield "Simulated scans", "Defects", "Recall", *(f"False calls per clean board, {name}" for name in ETCH_BIASES_PX)
    for directory in sorted(path for path in root.iterdir() if path.is_dir()):
        detections = []
        ground_truths = []
        false_call_counts = {bias: [] for bias in ETCH_BIASES_PX.values()}
        for side in ("top", "bottom"):
            reference = Reference(directory, side=side)
            scanner = SimulatedScanner(directory, side, SCAN_DPI)
            for bias, defect_count in product(ETCH_BIASES_PX.values(), (0, DEFECTS_PER_SCAN)):
                scan, ground_truth = scanner.simulate_scan(defect_count, bias, rng)
                result = inspector.inspect(scan, reference)
                assert result.verdict != "not_inspected", (directory, side, result.reason)
                if defect_count:
                    detections.append(result.defects)
                    ground_truths.append(ground_truth)
                else:
                    false_call_counts[bias].append(len(result.defects))
        _, recall = Matches.from_detections(detections, ground_truths).compute_precision_recall(0)
        means = (f"{np.mean(counts):.1f}" for counts in false_call_counts.values())
        yield directory.name, str(sum(map(len, ground_truths))), format_percent(recall), *means


def generate_measurement_rows(seed: int):
    inspector = Inspector()
    yield "Defects of known size", "Synthesized", "Found", f"Found and within {TOLERANCE_PX} px", "Mean error, px"
    for modality in (Modality.SCAN, Modality.PHOTO):
        errors = []
        defect_count = 0
        for number in range(MEASUREMENT_TARGET_COUNT):
            board, expected_px = generate_measurement_target(1000 * seed + number, modality)
            result = inspector.inspect(board.image, board.reference)
            is_match = compute_iou(result.defects.boxes, board.ground_truth.boxes) > MATCH_IOU
            is_match &= result.defects.class_names[:, None] == board.ground_truth.class_names
            for detection_index, label_index in np.argwhere(is_match):
                measured_px = result.details[detection_index].left_px
                errors.append(np.inf if measured_px is None else abs(measured_px - expected_px[label_index]))
            defect_count += len(expected_px)
        accurate_fraction = np.mean(np.less_equal(errors, TOLERANCE_PX))
        mean_error = np.compress(np.isfinite(errors), errors).mean()
        yield (
            f"{modality}s",
            str(defect_count),
            str(len(errors)),
            format_percent(accurate_fraction),
            f"{mean_error:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="also sets the seeds")
    arguments = parser.parse_args()
    seed = 1 if arguments.split == "test" else 2
    tiles = read_dataset(arguments.data / "PCBData").get_split(arguments.split)
    boards = read_dataset(arguments.data / "PCB_DATASET").get_split(arguments.split)
    with tempfile.TemporaryDirectory() as directory:
        get_captures = cache(lambda: generate_second_captures(boards, Path(directory)))
        tables = {
            "captures": lambda: generate_capture_rows(boards, get_captures()),
            "verdicts": lambda: generate_verdict_rows(tiles, boards, get_captures(), seed),
            "polarity": lambda: generate_polarity_rows(tiles),
            "gerbers": lambda: generate_gerber_rows(arguments.data / "gerber", seed),
            "measurements": lambda: generate_measurement_rows(seed),
        }
        for name in arguments.tables:
            print_table(tables[name]())


if __name__ == "__main__":
    main()

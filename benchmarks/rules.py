"""Prints the table of the geometric rule checks, end to end through `Inspector`.

DATA holds DeepPCB's PCBData, HRIPCB's PCB_DATASET and `gerber`, with a directory for each set of fabrication files.
"""

import argparse
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from recapture import simulate_capture
from rule_cases import Board, generate_cases
from rule_faults import FaultPainter, draw_gauge
from simulations import SimulatedScanner

from pcbscope import Inspection, Inspector, Reference
from pcbscope.core.boxes import compute_centers, compute_intersections
from pcbscope.core.types import MM_PER_INCH
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.evaluation.evaluator import evaluate
from pcbscope.evaluation.tables import format_markdown_table, format_percent
from pcbscope.imaging.io import BoardImage
from pcbscope.inspection.diagnosis import MIN_FEATURE_PX
from pcbscope.rules.geometry import ReferenceGeometry

# Trace widths in mm and in px; the seeds take them in turn.
TRACE_WIDTHS = [
    (0.2, 9.6),
    (0.15, 8),
    (0.4, 20),
    (0.4, 8),
    (0.3, 14),
    (0.15, 12),
    (0.25, 10),
    (0.2, 16),
    (0.35, 12),
    (0.3, 20),
]
PHOTO_BOARDS = {"test": ("05", "07"), "validation": ("10", "06")}
FAULTS = ("open", "short", "taper")
GERBER_DEFECT_COUNT = 35
Row = tuple[str, str]


@dataclass
class RuleBenchmark:
    """Each `measure_` method yields rows of the table. `size` scales the number of images."""

    data: Path
    split: str
    size: float
    gerber_names: list[str] | None
    inspector: Inspector

    def measure_cases(self) -> Iterator[Row]:
        wrong_count = case_count = 0
        for board, reference, _ in self._generate_boards(10):
            for name, image, background, verdicts in generate_cases(board):
                result = self.inspector.inspect(board.simulate_scan(image, background), reference)
                case_count += 1
                if result.verdict not in verdicts:
                    wrong_count += 1
                    report_failure(f"{name}, {board.trace_width} mm", result)
        yield "Rule cases with the expected verdict", f"{case_count - wrong_count} of {case_count}"

    def measure_hairlines(self) -> Iterator[Row]:
        rng = self._create_generator()
        for title, faults, width_px, count in (
            ("a 2 px open or short, or a taper to 50%", FAULTS, 2, 200),
            ("a 1 px open or short", FAULTS[:2], 1, 40),
        ):
            pass_count = located_count = 0
            for index in range(count := self._scale(count)):
                reference, painter = self._photo_boards[index // len(faults) % len(self._photo_boards)]
                photo = painter.photo.copy()
                center = painter.paint_fault(photo, faults[index % len(faults)], width_px, rng)
                capture, matrix = simulate_capture(photo, rng)
                result = self.inspector.inspect(encode_and_decode_jpeg(capture), reference)
                point = cv2.perspectiveTransform(center[None, None], matrix)[0]
                is_located = compute_intersections(result.defects.boxes, np.hstack([point - 12, point + 12])).any()
                pass_count += result.verdict == "pass"
                located_count += bool(is_located)
                if not is_located:
                    report_failure(f"{faults[index % len(faults)]} of {width_px} px at {center.round()}", result)
            yield f"Second captures with {title}", f"{pass_count} of {count} pass; {located_count} located"

    def measure_clean(self) -> Iterator[Row]:
        rng = self._create_generator()
        pass_count = 0
        for index in range(count := self._scale(100)):
            reference, painter = self._photo_boards[index % len(self._photo_boards)]
            result = self.inspector.inspect(encode_and_decode_jpeg(simulate_capture(painter.photo, rng)[0]), reference)
            pass_count += result.verdict == "pass"
            if result.verdict != "pass":
                report_failure(f"clean {reference.name}", result)
        yield "Second captures of the clean boards", f"{pass_count} of {count} pass"

    def measure_gauges(self) -> Iterator[Row]:
        errors = defaultdict(list)
        for (board, reference, pixels_per_mm), is_photo in product(self._generate_boards(20), (False, True)):
            image, sizes = draw_gauge(board, pixels_per_mm, is_photo)
            result = self.inspector.inspect(image, reference)
            for quantity, size in sizes.items():
                measured = [defect.measured_mm for defect in result.details if defect.quantity == quantity]
                error = measured[0] * pixels_per_mm - size if len(measured) == 1 and measured[0] else math.inf
                errors[is_photo].append(abs(error))
                if abs(error) > (1 if is_photo else 0.5):
                    report_failure(f"{quantity} of {size:.1f} px, photo={is_photo}, error {error:.2f} px", result)
        for is_photo, name, tolerance in ((False, "scans", 0.5), (True, "photos", 1)):
            within = format_percent(np.mean(np.less_equal(errors[is_photo], tolerance)))
            summary = f"{within}% of {len(errors[is_photo])}; median error {np.median(errors[is_photo]):.2f} px"
            yield f"Widths, spacings and hole diameters within {tolerance} px, {name}", summary

    def measure_gerbers(self) -> Iterator[Row]:
        rng = self._create_generator()
        directories = sorted(path for path in (self.data / "gerber").iterdir() if path.is_dir())
        for directory in (path for path in directories if path.name in (self.gerber_names or [path.name])):
            located = []
            false_call_counts = []
            resolutions = []
            for side in ("top", "bottom")[: self._scale(2)]:
                resolutions.append(select_scan_dpi(Reference(directory, side=side)))
                reference = Reference(directory, side=side, dpi=resolutions[-1])
                scanner = SimulatedScanner(directory, side, resolutions[-1])
                clean = self.inspector.inspect(scanner.simulate_scan(0, 0, rng)[0], reference)
                false_call_counts.append(len(clean.defects))
                if clean.verdict != "pass":
                    report_failure(f"clean {directory.name} {side}", clean)
                scan, labels = scanner.simulate_scan(GERBER_DEFECT_COUNT, 0, rng)
                result = self.inspector.inspect(scan, reference)
                is_located = compute_intersections(labels.boxes, result.defects.boxes).any(axis=1)
                located += is_located[is_on_board(labels.boxes, result, reference)].tolist()
            summary = f"{sum(located)} of {len(located)} located; at most {max(false_call_counts)} false calls"
            yield f"Simulated scans of {directory.name} at {max(resolutions):.0f} dpi", f"{summary} on a clean board"

    def measure_deeppcb(self) -> Iterator[Row]:
        samples = read_dataset(self.data / "PCBData").get_split(self.split)
        report = evaluate(samples[:: round(1 / min(self.size, 1))], with_reference=True)
        scores = f"AP50 {format_percent(report.ap50)}; F {format_percent(report.f1)}"
        other_count = sum(report.other_findings.values())
        summary = f"{report.escapes} escapes; {scores}; {other_count} findings of unlabelled classes"
        yield f"DeepPCB, {report.images} pairs", summary

    @cached_property
    def _photo_boards(self) -> list[tuple[Reference, FaultPainter]]:
        paths = [self.data / "PCB_DATASET" / "PCB_USED" / f"{name}.JPG" for name in PHOTO_BOARDS[self.split]]
        return [(Reference(path), FaultPainter(BoardImage(path).pixels())) for path in paths]

    def _generate_boards(self, count: int) -> Iterator[tuple[Board, Reference, float]]:
        first_seed = 0 if self.split == "test" else 1000
        for index in range(self._scale(count)):
            width_mm, width_px = TRACE_WIDTHS[index % len(TRACE_WIDTHS)]
            board = Board(width_mm, width_px / width_mm, np.random.default_rng(first_seed + index))
            with tempfile.TemporaryDirectory() as directory:
                board.write_fabrication_files(Path(directory))
                reference = Reference(directory, side="top")
            yield board, reference, width_px / width_mm

    def _create_generator(self) -> np.random.Generator:
        return np.random.default_rng(1 if self.split == "test" else 2)

    def _scale(self, count: int) -> int:
        return math.ceil(count * self.size)


def select_scan_dpi(reference: Reference) -> float:
    """Return the lowest multiple of 100 dpi, from 1,000 up, at which `diagnose` accepts the narrowest feature."""
    artwork = reference.artwork
    geometry = ReferenceGeometry(artwork.copper, artwork.board, (), artwork.net_points, reference.dpi / MM_PER_INCH)
    narrowest = min(geometry.min_width_px, geometry.min_spacing_px)
    return max(math.ceil(reference.dpi * MIN_FEATURE_PX / narrowest / 100) * 100, 1000)


def is_on_board(boxes: np.ndarray, result: Inspection, reference: Reference) -> np.ndarray:
    """Whether each box's center is inside the outline. The simulator also paints defects onto the background."""
    if reference.artwork.board is None or not result.copies:
        return np.ones(len(boxes), bool)
    centers = cv2.perspectiveTransform(compute_centers(boxes)[None], np.array(result.copies[0].to_reference))[0]
    columns, rows = centers.astype(int).T
    return reference.artwork.board[rows, columns] > 0


def encode_and_decode_jpeg(photo: np.ndarray) -> np.ndarray:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(photo, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def report_failure(case: str, result: Inspection) -> None:
    """Print a case that missed its expectation to standard error."""
    defects = [
        f"{name} ({detail.summary})" for (name, _, _), detail in zip(result.defects, result.details, strict=True)
    ]
    causes = sorted({region.cause for region in result.unseen})
    print(
        f"{case}: {result.verdict}; {len(defects)} defects", *defects[:3], *causes, result.reason or "", file=sys.stderr
    )


def main() -> None:
    row_names = ("cases", "hairlines", "clean", "gauges", "gerbers", "deeppcb")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--rows", nargs="+", choices=row_names, default=row_names)
    parser.add_argument("--split", choices=PHOTO_BOARDS, default="test", help="also sets the seeds")
    parser.add_argument("--size", type=float, default=1, help="the fraction of the images to use")
    parser.add_argument("--gerbers", nargs="+", metavar="NAME", help="the fabrication sets to use; by default, all")
    arguments = parser.parse_args()
    benchmark = RuleBenchmark(arguments.data, arguments.split, arguments.size, arguments.gerbers, Inspector())
    rows = [row for name in arguments.rows for row in getattr(benchmark, f"measure_{name}")()]
    print(format_markdown_table([("Test", "Result"), *rows]))


if __name__ == "__main__":
    main()

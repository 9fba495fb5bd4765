"""Measures what further good boards add to a reference, on the repeated backlit captures of `real/maher`.

    python benchmarks/good_captures.py DATA

Each clean capture is the reference in turn. Each other clean capture is inspected with the remaining two added, so
never against itself. The images with drawn-in defects are inspected with all three added.
"""

import argparse
import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np

from pcbscope import Inspector, Reference

CLEAN_NAMES = ("aq_img83n.png", "1.png", "aq_img822.png", "aq_img92.png")
POSITION_TOLERANCE_PX = 4


def read_defect_positions(real_directory: Path) -> dict[Path, np.ndarray]:
    """Return the positions (count, 2) that the manifest gives for each defective image."""
    with (real_directory / "manifest.csv").open(newline="") as file:
        rows = [row for row in csv.reader(file) if row[0].startswith("maher/") and row[1] == "author-drawn defects"]
    return {real_directory / row[0]: np.array(re.findall(r"\((\d+),(\d+)\)", row[2]), int) for row in rows}


def measure_good_captures(real_directory: Path) -> Counter[str]:
    inspector = Inspector()
    clean_paths = [real_directory / "maher" / name for name in CLEAN_NAMES]
    counts: Counter[str] = Counter()

    def inspect_image(path: Path, reference: Reference, label: str) -> np.ndarray:
        result = inspector.inspect(path, reference)
        counts[f"{label}: {result.verdict}"] += 1
        counts[f"{label}: detections"] += len(result.defects)
        return result.defects.boxes

    def find_located(positions: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        distances = np.maximum(boxes[:, :2] - positions[:, None], positions[:, None] - boxes[:, 2:]).max(axis=2)
        return (distances <= POSITION_TOLERANCE_PX).any(axis=1)

    for reference_path in clean_paths:
        single = Reference(reference_path)
        others = [path for path in clean_paths if path != reference_path]
        for held_out in others:
            inspect_image(held_out, single, "clean, one board")
            extended = Reference([reference_path, *(path for path in others if path != held_out)])
            inspect_image(held_out, extended, "clean, several boards")
        extended = extended.with_capture(others[-1])
        for path, positions in read_defect_positions(real_directory).items():
            before = find_located(positions, inspect_image(path, single, "defective, one board"))
            after = find_located(positions, inspect_image(path, extended, "defective, several boards"))
            counts["drawn defects"] += len(positions)
            counts["drawn defects located with one board"] += int(before.sum())
            counts["drawn defects lost with several boards"] += int((before & ~after).sum())
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    for label, count in sorted(measure_good_captures(parser.parse_args().data_directory / "real").items()):
        print(f"{label}: {count}")


if __name__ == "__main__":
    main()

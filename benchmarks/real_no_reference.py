"""Inspects real photos without a reference: good factory boards, and real defects with their authors' boxes.

    python benchmarks/real_no_reference.py DATA [--model FILE]

DATA holds `real`. A detection of any class locates a label if the center of either lies in the other's box.
A detection that locates no label is a false call.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from pcbscope import Inspector
from pcbscope.core.boxes import compute_centers
from pcbscope.core.types import Array, Boxes

FACTORY_DESIGNS = (
    *("mcumeter", "gb-cart-shield", "door-sensor", "attiny-handheld", "sipm-array", "gridmonitor"),
    *("xl7105", "kernal-switcher", "blinker555", "teensy", "p2000-flasher", "m396f"),
)


def list_factory_photos(real_directory: Path) -> list[Path]:
    return [path for design in FACTORY_DESIGNS for path in sorted((real_directory / design).glob("*.jpg"))]


def read_labelled_images(real_directory: Path) -> Iterator[tuple[Path, Boxes]]:
    """Yield each DsPCBSD+ crop and the DefectDet board, with its boxes in px."""
    for path in sorted((real_directory / "dspcbsd" / "images").iterdir()):
        rows = np.loadtxt(real_directory / "dspcbsd" / "labels" / f"{path.stem}.txt", ndmin=2)
        with Image.open(path) as image:
            centers, sizes = np.hsplit(rows[:, 1:] * np.tile(image.size, 2), 2)
        yield path, np.hstack([centers - sizes / 2, centers + sizes / 2])
    with (real_directory / "defectdet" / "boxes.csv").open(newline="") as file:
        labels = list(csv.DictReader(file))
    corners, sizes = np.hsplit(
        np.array([[row[key] for key in ("x", "y", "width", "height")] for row in labels], float), 2
    )
    yield real_directory / "defectdet" / labels[0]["filename"], np.hstack([corners, corners + sizes])


def match_boxes(detected: Boxes, labelled: Boxes) -> Array:
    """Return a bool (detections, labels) array of the pairs in which one box contains the other's center."""

    def contains_centers(boxes: Boxes, others: Boxes) -> Array:
        centers = compute_centers(others)
        return ((boxes[:, None, :2] <= centers) & (centers <= boxes[:, None, 2:])).all(axis=2)

    return contains_centers(detected, labelled) | contains_centers(labelled, detected).T


def measure_factory_boards(inspector: Inspector, real_directory: Path) -> dict[str, float]:
    """Count the false calls on the good factory boards."""
    results = [inspector.inspect(path) for path in list_factory_photos(real_directory)]
    counts = [len(result.defects) for result in results if result.verdict != "not_inspected"]
    return {
        "photos": len(results),
        "inspected": len(counts),
        "fail": sum(result.verdict == "fail" for result in results),
        "median false calls": median(counts),
        "most false calls": max(counts),
    }


def measure_real_defects(inspector: Inspector, real_directory: Path) -> dict[str, float]:
    """Count the located defects and the false calls. The defects of an image that is refused count as missed."""
    matches = [
        match_boxes(inspector.inspect(path).defects.boxes, boxes)
        for path, boxes in read_labelled_images(real_directory)
    ]
    defect_count = sum(match.shape[1] for match in matches)
    located_count = sum(int(match.any(axis=0).sum()) for match in matches)
    false_call_count = sum(int((~match.any(axis=1)).sum()) for match in matches)
    return {
        "images": len(matches),
        "defects": defect_count,
        "located": located_count,
        "located, %": round(100 * located_count / defect_count, 1),
        "false calls per image": round(false_call_count / len(matches), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="in place of the shipped one")
    arguments = parser.parse_args()
    inspector = Inspector(arguments.model)
    print("Good factory boards:", measure_factory_boards(inspector, arguments.data / "real"))
    print("DsPCBSD+ and DefectDet:", measure_real_defects(inspector, arguments.data / "real"))


if __name__ == "__main__":
    main()

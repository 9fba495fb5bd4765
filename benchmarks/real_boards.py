"""Prints the table of real captures, from the shipped INT8 models with default settings.

DATA holds the directory `real`, with the captures and design files that docs/performance.md lists. The factory boards
are presumed good. The expected defects of the other boards are model-labelled.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from gerber_mutation import mutate_copper_layer
from real_no_reference import measure_factory_boards, measure_real_defects

from pcbscope import Inspection, Inspector, Reference
from pcbscope.core.boxes import expand_boxes
from pcbscope.core.transforms import transform_points
from pcbscope.inspection.screening import TEXTURE_CAUSE

CHANGE_COUNT = 10
LOCATION_TOLERANCE_MM = 0.8  # a stub on a wide trace shows beside the change's center
MAX_LOCATING_SIDE_MM = 6  # a larger box locates nothing
POSITION_TOLERANCE_PX = 6
Row = tuple[str, str]


class GoodBoard(NamedTuple):
    photo: str
    design: str
    side: str


GOOD_BOARDS = [
    GoodBoard(f"{name}/{photo}", f"{name}/design", side)
    for name, *photos in (
        ("mcumeter", "pcb_front.jpg", "pcb_back.jpg"),
        ("gb-cart-shield", "pcb_front.jpg", "pcb_back.jpg"),
        ("door-sensor", "PCB_Front.jpg", "PCB_Back.jpg"),
        ("attiny-handheld", "PCB.jpg", "PCB_Back.jpg"),
        ("sipm-array", "pcb_front.jpg", "pcb_back.jpg"),
        ("gridmonitor", "pcb_front.jpg", "pcb_back.jpg"),
    )
    for photo, side in zip(photos, ("top", "bottom"), strict=True)
] + [GoodBoard("stoerbert/pcb_etched.jpg", "stoerbert/derived-F_Cu.gbr", "top")]

MAHER_CLEAN = ("1.png", "aq_img822.png", "aq_img92.png")
MAHER_CUTS = ((293, 87), (224, 83), (555, 129), (700, 231), (344, 235), (117, 387), (159, 438), (440, 447), (297, 462))
# For each capture, the class and position of its opens and shorts.
CONNECTIVITY_DEFECTS = {
    "maher/aq_img83short.png": [("short", (324, 108))],
    "maher/aq_img83short_pin.png": [("short", (324, 108))],
    "maher/open2.png": [("short", (324, 108)), *(("open", position) for position in MAHER_CUTS)],
    "martinrein-05/Actual_5.png": [("open", (143, 260))],
    "mirsadeghi/S4_2.jpg": [("short", (610, 1130)), ("short", (1030, 1390))],
}


def measure_good_boards(inspector: Inspector, root: Path) -> Iterator[Row]:
    references = [Reference(root / board.design, side=board.side) for board in GOOD_BOARDS]
    results = [inspector.inspect(root / board.photo, references[index]) for index, board in enumerate(GOOD_BOARDS)]
    for result in results:
        print(
            result.image, result.verdict, result.defects.class_names.tolist(), result.coverage_summary, file=sys.stderr
        )
    verdicts = [result.verdict for result in results]
    counts = [len(result.defects) for result in results]
    yield (
        "Good boards against their Gerbers: inspected",
        f"{len(results) - verdicts.count('not_inspected')} of {len(results)}",
    )
    yield (
        "Those that pass, need review and fail",
        ", ".join(str(verdicts.count(name)) for name in ("pass", "review", "fail")),
    )
    yield "Detections per photo: median and maximum", f"{statistics.median(counts):g} and {max(counts)}"
    yield "Median coverage", f"{statistics.median(result.coverage or 0 for result in results):.0%}"
    yield "Median detection limit", f"{statistics.median(result.detection_limit_mm or 0 for result in results):.2f} mm"
    wrong_verdicts = [
        inspector.inspect(root / board.photo, references[(index + 2) % len(references)]).verdict
        for index, board in enumerate(GOOD_BOARDS)
    ]
    yield (
        "The same photos against another design: refused",
        f"{wrong_verdicts.count('not_inspected')} of {len(results)}",
    )


def measure_mutations(inspector: Inspector, root: Path, seed: int) -> Iterator[Row]:
    is_located = []
    is_inspected = []
    for board in GOOD_BOARDS:
        with tempfile.TemporaryDirectory() as directory:
            source = root / board.design
            (shutil.copytree if source.is_dir() else shutil.copy)(source, Path(directory, source.name))
            (copper_name,) = Reference(Path(directory), side=board.side, dpi=100).artwork.files["copper"]
            centers_mm = mutate_copper_layer(Path(directory, copper_name), CHANGE_COUNT, seed)
            reference = Reference(Path(directory), side=board.side)
        result = inspector.inspect(root / board.photo, reference)
        located, inspected = locate_changes(result, reference, centers_mm)
        print(board.photo, f"{sum(located)} of {len(located)}", file=sys.stderr)
        is_located += located
        is_inspected += inspected
    in_inspected_areas = np.compress(is_inspected, is_located)
    for label, flags in (("in inspected areas", in_inspected_areas), ("in all", is_located)):
        yield f"Changes to the Gerbers that are located, {label}", f"{sum(flags)} of {len(flags)}, {np.mean(flags):.0%}"


def locate_changes(result: Inspection, reference: Reference, centers_mm: np.ndarray) -> tuple[list[bool], list[bool]]:
    """For each change: whether a defect locates it, and whether it is clear of the legend and of uninspected regions.

    A region in which only the finest defects are hidden counts as inspected, since the changes are not that fine.
    """
    if not result.copies:
        return [False] * len(centers_mm), [True] * len(centers_mm)
    artwork = reference.artwork
    points = transform_points(centers_mm, np.linalg.inv(np.vstack([artwork.to_mm, (0, 0, 1)])))
    image_points = transform_points(points, np.linalg.inv(result.copies[0].to_reference))
    pixels_per_mm = result.detection_limit_px / result.detection_limit_mm
    boxes = result.defects.boxes
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).max(axis=1) < MAX_LOCATING_SIDE_MM * pixels_per_mm]
    located = is_inside(image_points, expand_boxes(boxes, LOCATION_TOLERANCE_MM * pixels_per_mm))
    regions = np.reshape([region.box for region in result.unseen if region.cause != TEXTURE_CAUSE], (-1, 4))
    inspected = ~is_inside(image_points, regions)
    if artwork.legend is not None and result.stage == "finished":
        side = round(0.4 * reference.dpi / 25.4) | 1
        x, y = points.astype(int).T
        inspected &= cv2.dilate(artwork.legend, np.ones((side, side), np.uint8))[y, x] < 128
    return located.tolist(), inspected.tolist()


def is_inside(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return ((points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])).all(axis=2).any(axis=1)


def measure_defective_boards(inspector: Inspector, root: Path) -> Iterator[Row]:
    maher = Reference(root / "maher/aq_img83n.png")
    punpk = Reference(root / "punpk-A/pcb_test2.png", mirror=True)
    excluded = {"aq_img83n.png", *MAHER_CLEAN}
    pairs = [(path, maher) for path in sorted(root.glob("maher/*.png")) if path.name not in excluded]
    pairs += [(path, punpk) for path in sorted(root.glob("punpk-A/*.jpg"))]
    pairs += [
        (root / f"martinrein-0{n}/Actual_{n}.png", root / f"martinrein-0{n}/Design_{n}.png") for n in (2, 4, 5, 7)
    ]
    pairs.append((root / "mirsadeghi/S4_2.jpg", root / "mirsadeghi/S4_1.jpg"))
    results = {path.relative_to(root).as_posix(): inspector.inspect(path, reference) for path, reference in pairs}
    verdicts = [result.verdict for result in results.values()]
    counts = ", ".join(str(verdicts.count(name)) for name in ("fail", "review", "pass", "not_inspected"))
    yield f"{len(results)} captures of defective boards that fail, need review, pass and are refused", counts

    is_named = []
    for name, expected_defects in CONNECTIVITY_DEFECTS.items():
        defects = results[name].defects
        for class_name, position in expected_defects:
            boxes = expand_boxes(defects.boxes[defects.class_names == class_name], POSITION_TOLERANCE_PX)
            is_named.append(bool(is_inside(np.array([position]), boxes)[0]))
            if not is_named[-1]:
                print(name, "no", class_name, "at", position, file=sys.stderr)
    yield "Their opens and shorts that have the right class", f"{sum(is_named)} of {len(is_named)}"
    clean_verdicts = [inspector.inspect(root / "maher" / name, maher).verdict for name in MAHER_CLEAN]
    yield (
        "Repeated captures of a clean backlit board that pass",
        f"{clean_verdicts.count('pass')} of {len(MAHER_CLEAN)}",
    )


def measure_without_reference(inspector: Inspector, root: Path) -> Iterator[Row]:
    for figures in (measure_factory_boards(inspector, root), measure_real_defects(inspector, root)):
        yield from ((f"No reference: {label}", str(value)) for label, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--seed", type=int, default=0, help="of the changes to the Gerbers")
    row_names = ("good", "changes", "defective", "no-reference")
    parser.add_argument("--rows", nargs="+", choices=row_names, default=row_names)
    arguments = parser.parse_args()
    inspector = Inspector()
    root = arguments.data / "real"
    generators = {
        "good": measure_good_boards(inspector, root),
        "changes": measure_mutations(inspector, root, arguments.seed),
        "defective": measure_defective_boards(inspector, root),
        "no-reference": measure_without_reference(inspector, root),
    }
    print("| Test | Result |\n|---|---|")
    for name in arguments.rows:
        for label, value in generators[name]:
            print(f"| {label} | {value} |", flush=True)


if __name__ == "__main__":
    main()

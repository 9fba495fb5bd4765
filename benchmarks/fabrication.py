"""Compares the reading of fabrication sets with gerbv's rendering and with the drill reports.

    python benchmarks/fabrication.py DIRECTORY... [--output-directory DIFFERENCES]

DIRECTORY is searched for fabrication sets: directories and zips that hold a Gerber file. Requires gerbv.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from pcbscope import PcbscopeError, Reference
from pcbscope.cam.drawing import merge_boxes
from pcbscope.cam.files import CamFile, read_files
from pcbscope.cam.gerber import parse_gerber
from pcbscope.cam.layers import WrongSideError, identify_layers, is_fabrication
from pcbscope.cam.rasterization import rasterize_drawing
from pcbscope.core.types import MM_PER_INCH

DPI = 1000
PREPARATION_DPI = 200  # the choice of files and holes does not depend on the resolution
MAX_DIFFERENCE = 0.001  # as a fraction of the copper
EDGE_TOLERANCE_PX = 1  # gerbv snaps strokes to whole pixels


def find_sets(root: Path) -> Iterator[Path]:
    for directory, subdirectories, names in root.walk():
        subdirectories.sort()
        archives = sorted(directory / name for name in names if name.endswith(".zip"))
        yield from archives
        has_gerbers = any(is_fabrication(directory / name) for name in names if not name.endswith(".zip"))
        if has_gerbers or "Gerber" in subdirectories:
            yield directory
            subdirectories.clear()


def render_with_gerbv(file: CamFile, origin_inches: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "layer.gbr")
        image = Path(directory, "layer.png")
        source.write_text(file.text)
        options = ["--export=png", f"--dpi={DPI}", "--border=0", "--background=#000000", "--foreground=#ffffffff"]
        options += [
            "--origin={:.6f}x{:.6f}".format(*origin_inches),
            "--window_inch={:.4f}x{:.4f}".format(*np.add(size, 0.1) / DPI),
        ]
        subprocess.run(["gerbv", *options, f"--output={image}", source], check=True, capture_output=True)
        return cv2.imread(str(image), cv2.IMREAD_GRAYSCALE)


def compare_with_gerbv(file: CamFile, difference_path: Path | None) -> str:
    """Describe the area that differs by more than the edge tolerance, as a percentage of the copper."""
    drawing = parse_gerber(file)
    left, bottom, right, top = np.round(merge_boxes(drawing.boxes) / MM_PER_INCH + (-0.05, -0.05, 0.05, 0.05), 2)
    size = (round((right - left) * DPI), round((top - bottom) * DPI))
    scale = DPI / MM_PER_INCH
    to_pixels = np.array([(scale, 0, -left * DPI), (0, -scale, top * DPI)])
    coverage = rasterize_drawing(drawing, to_pixels, size)
    actual = cv2.inRange(255 - coverage if drawing.is_negative else coverage, 128, 255)
    expected = cv2.inRange(render_with_gerbv(file, np.array([left, bottom]), size), 128, 255)
    kernel = np.ones((2 * EDGE_TOLERANCE_PX + 1,) * 2, np.uint8)
    near_edges = cv2.morphologyEx(actual, cv2.MORPH_GRADIENT, kernel) & cv2.morphologyEx(
        expected, cv2.MORPH_GRADIENT, kernel
    )
    differing = (actual ^ expected) & ~near_edges
    copper_area = max(cv2.countNonZero(actual), 1)
    difference = cv2.countNonZero(differing) / copper_area
    if difference <= MAX_DIFFERENCE:
        return f"{difference:.3%}"
    if difference_path:
        cv2.imwrite(str(difference_path), np.dstack([expected, expected, actual]))  # red is pcbscope's alone
    hairlines = drawing.segments[drawing.diameters == 0].reshape(-1, 2, 2) * np.diag(to_pixels) + to_pixels[:, 2]
    cv2.polylines(differing, list(hairlines.astype(np.int32)), isClosed=False, color=0, thickness=3)
    is_explained = cv2.countNonZero(differing) / copper_area <= MAX_DIFFERENCE
    return f"{difference:.3%}: {'gerbv draws zero-width strokes' if is_explained else 'UNEXPLAINED'}"


def read_reported_hole_count(files: list[CamFile]) -> int | None:
    """Return the total of Altium's or Allegro's drill report, or of the tool table in an Allegro drill file."""
    for file in files:
        if file.path.suffix in (".drr", ".log") and (totals := re.findall(r"Total(?:s| holes:) +(\d+)", file.text)):
            return sum(map(int, totals))
    quantities = [count for file in files if file.is_excellon for count in re.findall(r"Quantity = (\d+)", file.text)]
    return sum(map(int, quantities)) if quantities else None


def count_drill_hits(files: list[CamFile]) -> int:
    """Count the distinct coordinates, the repeats and the routed paths, without interpreting any number."""
    hits = set()
    repeat_count = 0
    for file in files:
        position = {}
        for line in file.text.split("\n"):
            if re.match(r"X|Y|G0[0-3]", line):
                position |= dict(re.findall(r"([XY])([-+\d.]+)", line.partition("G85")[0]))
            if re.match(r"X|Y|M15", line):
                hits.add((position.get("X"), position.get("Y")))
            if repeat := re.match(r"R(\d+)[XY]", line):
                repeat_count += int(repeat[1])
    return len(hits) + repeat_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--output-directory", type=Path, help="for images of the differences over 0.1%%")
    arguments = parser.parse_args()
    if arguments.output_directory:
        arguments.output_directory.mkdir(parents=True, exist_ok=True)
    table = Table("Set", "Side or file", "Differs from gerbv", "Holes", "Hits", "Report", "Remark", box=box.MARKDOWN)

    def format_difference(name: str, file: CamFile) -> str:
        directory = arguments.output_directory
        return compare_with_gerbv(file, directory and directory / f"{name}-{file.path.name}.png".replace("/", "-"))

    for path in (path for directory in arguments.directories for path in find_sets(directory)):
        name = "/".join(path.parts[-2:])
        files = {file.name: file for file in read_files(path)}
        is_ambiguous = False
        for side in ("top", "bottom"):
            try:
                artwork = Reference(path, side=side, dpi=PREPARATION_DPI).artwork
            except PcbscopeError as error:
                is_ambiguous |= not isinstance(error, WrongSideError)
                table.add_row(name, side, "", "", "", "", str(error).partition(": ")[2][:70])
                continue
            drills = [files[drill] for drill in artwork.files.get("drill", [])]
            counts = (
                artwork.hole_count,
                count_drill_hits(drills),
                read_reported_hole_count(list(files.values())) or "",
            )
            difference = format_difference(name, files[artwork.files["copper"][0]])
            table.add_row(name, side, difference, *map(str, counts), "; ".join(artwork.notes))
        for file, layer in identify_layers(list(files.values())).items() if is_ambiguous else ():
            if layer.role == "copper":
                table.add_row(name, file.name, format_difference(name, file))
    Console(width=200, markup=False).print(table)


if __name__ == "__main__":
    main()

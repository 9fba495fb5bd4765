"""Writes small fabrication files, with coordinates in mm."""

from pathlib import Path

import numpy as np

from pcbscope import Reference
from pcbscope.cam.files import CamFile
from pcbscope.cam.gerber import parse_gerber
from pcbscope.cam.rasterization import rasterize_drawing

CASES = Path(__file__).parent / "cases"
DPI = 254  # 10 px/mm
PADS = [(5 + 3.1 * index, 5 + index**2 % 11 * 1.7) for index in range(10)]


def format_point(x, y):
    return f"X{round(x * 1e6)}Y{round(y * 1e6)}"


def create_gerber(*commands):
    """D10 is a 0.2 mm pen and D11 a 2 mm pad."""
    return "\n".join(["%FSLAX46Y46*%", "%MOMM*%", "%ADD10C,0.2*%", "%ADD11C,2*%", "G01*", *commands, "M02*", ""])


def format_flashes(*points, aperture=11):
    return f"D{aperture}*" + "".join(f"{format_point(*point)}D03*" for point in points)


def format_strokes(*points, aperture=10):
    return f"D{aperture}*{format_point(*points[0])}D02*" + "".join(
        f"{format_point(*point)}D01*" for point in points[1:]
    )


def format_region(*points):
    return f"G36*{format_strokes(*points)}G37*"


def create_rectangle(left, bottom, right, top):
    return [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]


def create_excellon(points, diameter=0.8):
    hits = "".join(f"X{x:.3f}Y{y:.3f}\n" for x, y in points)
    return f"M48\nMETRIC\nT1C{diameter:.3f}\n%\nT1\n{hits}M30\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def prepare_artwork(directory, files, side="top", **options):
    return Reference(write_files(directory, files), side=side, dpi=DPI, **options).artwork


def get_value(artwork, layer, x, y):
    """Return the pixel of `layer` at (x, y) mm."""
    column, row, _ = np.linalg.inv([*artwork.to_mm, (0, 0, 1)]) @ (x, y, 1)
    return layer[int(row), int(column)]


def get_holes_mm(artwork):
    """Return (count, 5) as x, y, end x, end y and diameter."""
    to_mm = np.array(artwork.to_mm)
    rows = [
        (*to_mm @ (hole.x, hole.y, 1), *to_mm @ (hole.end_x, hole.end_y, 1), hole.diameter * abs(to_mm[0, 0]))
        for hole in artwork.holes
    ]
    return np.array(rows).reshape(-1, 5)


class RenderedLayer:
    """A Gerber text at 10 px/mm, from -25 to 25 mm on both axes."""

    def __init__(self, text):
        drawing = parse_gerber(CamFile("layer.gbr", text))
        self.coverage = rasterize_drawing(drawing, np.array([(10, 0, 250), (0, -10, 250)]), (500, 500))
        self.area = self.coverage.sum() / 255 / 100

    def is_dark(self, x, y):
        return self.coverage[int(250 - 10 * y), int(250 + 10 * x)] > 127

"""Changes a copper layer, so that a real photo of the good board shows defects with exact labels.

A gap cut into a trace of the artwork makes the photo show extra copper. A stub added across a trace makes it show
missing copper. Some changes lie under the legend, where no photo can show them.
"""

import contextlib
import sys
import warnings
from pathlib import Path

import numpy as np
from gerbonara import GerberFile
from gerbonara.apertures import CircleAperture
from gerbonara.graphic_objects import Line
from gerbonara.utils import MM

MIN_SEGMENT_LENGTH_MM = 3
MIN_TRACE_WIDTH_MM = 0.15
MIN_SEPARATION_MM = 2.5
STROKE_WIDTH_MM = 0.35
STUB_LENGTH_MM = 0.5


def mutate_copper_layer(path: Path, change_count: int, seed: int) -> np.ndarray:
    """Rewrite the Gerber file `path` with up to `change_count` changes. Returns their centers (count, 2) in mm."""
    rng = np.random.default_rng(seed)
    centers = []
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        layer = GerberFile.open(path)
        segments = [item.converted(MM) for item in layer.objects if isinstance(item, Line) and item.polarity_dark]
        for index in rng.permutation(len(segments)):
            start, end = np.array([segments[index].p1, segments[index].p2])
            width = segments[index].aperture.equivalent_width(MM)
            length = np.linalg.norm(end - start)
            center = (start + end) / 2
            is_crowded = any(np.linalg.norm(center - other) < MIN_SEPARATION_MM for other in centers)
            if (
                len(centers) == change_count
                or length < MIN_SEGMENT_LENGTH_MM
                or width < MIN_TRACE_WIDTH_MM
                or is_crowded
            ):
                continue
            is_gap = len(centers) % 2 == 0
            offset = (end - start)[::-1] * (1, -1) / length * (width / 2 + (0 if is_gap else STUB_LENGTH_MM))
            aperture = CircleAperture(STROKE_WIDTH_MM, unit=MM)
            layer.objects.append(
                Line(*(center - offset), *(center + offset), aperture, polarity_dark=not is_gap, unit=MM)
            )
            centers.append(center)
        layer.save(path)
    return np.reshape(centers, (-1, 2))

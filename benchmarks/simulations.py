"""Simulates other captures of real boards. It shares no code with the augmentation used in training."""

from pathlib import Path

import cv2
import numpy as np

from pcbscope import Reference
from pcbscope.core.boxes import transform_boxes
from pcbscope.core.detections import CLASSES
from pcbscope.imaging.morphology import create_disk_kernel
from pcbscope.synthesis.defects import inject_defects
from pcbscope.synthesis.layout import Hole, Layout
from pcbscope.synthesis.rendering import render_scan

# RGB of the substrate and of the copper.
PALETTES = {
    "blue": ((14, 40, 105), (30, 78, 170)),
    "red": ((120, 22, 20), (185, 45, 35)),
    "black": ((24, 24, 26), (52, 52, 56)),
    "white": ((188, 190, 188), (224, 225, 220)),
    "bare copper": ((120, 112, 62), (205, 128, 84)),
}
COLORS = (*PALETTES, "gray")
MIN_METAL_RED = 60  # on a green board, only bare metal has this much red
BLOB_RADIUS_MM = 2.5


def estimate_green_levels(photo: np.ndarray) -> tuple[float, float]:
    """Return the green values of the substrate and of the copper under the green mask of `photo`."""
    pixels = photo[::7, ::7].reshape(-1, 3)
    greens = pixels[(pixels[:, 0] < MIN_METAL_RED / 2) & (pixels[:, 1] > pixels[:, 0] + 20), 1]
    threshold, _ = cv2.threshold(greens, 0, 255, cv2.THRESH_OTSU)
    return float(np.median(greens[greens <= threshold])), float(np.median(greens[greens > threshold]))


def replace_mask_color(photo: np.ndarray, color: str) -> np.ndarray:
    """Return the green board `photo` in one of `COLORS`. Its texture, noise and bare metal are kept."""
    if color == "gray":
        return cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    substrate, copper = np.array(PALETTES[color])
    low, high = estimate_green_levels(photo)
    levels = np.arange(256)[:, None]
    ramp = substrate + ((levels - low) / (high - low)).clip(-1, 1.6) * (copper - substrate)
    red, green, _ = cv2.split(photo)
    masked = cv2.applyColorMap(green, ramp.clip(0, 255).astype(np.uint8)[:, None])
    metal = cv2.merge([red] * 3)  # without the mask's green cast
    if color == "bare copper":
        metal = cv2.applyColorMap(green, (copper * (0.8 + levels / 640)).clip(0, 255).astype(np.uint8)[:, None])
    # Metal has about as much red as green. A glint on the mask has less, and takes the new color.
    red_percent = cv2.divide(red, cv2.max(green, 40), scale=100)
    metal_weight = cv2.LUT(red_percent, ((levels - 55) / 30).clip(0, 1).astype(np.float32))
    return cv2.blendLinear(metal, masked, metal_weight, 1 - metal_weight)


def resize_pixels(pixels: np.ndarray, zoom: float) -> np.ndarray:
    return cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)


def add_gross_fault(clean: np.ndarray, fault: str, px_per_mm: float, rng: np.random.Generator) -> np.ndarray | None:
    """Remove a "trace" or a "pad" from `clean`, or add a "blob". Return None if the board has none to remove."""
    copper, pads, (substrate_color, copper_color) = _segment_board(clean, px_per_mm)
    defective = clean.copy()
    if fault == "blob":
        radius = round(BLOB_RADIUS_MM * px_per_mm)
        y, x = rng.choice(np.argwhere(copper[radius:-radius:9, radius:-radius:9] == 0)) * 9 + radius
        defective[cv2.circle(np.zeros_like(copper), (int(x), int(y)), radius, 1, -1) > 0] = copper_color
        return defective
    features = pads if fault == "pad" else copper & ~cv2.dilate(pads, create_disk_kernel(3))
    _, components, stats, _ = cv2.connectedComponentsWithStats(features)
    length_mm = stats[:, 2:4].max(axis=1) / px_per_mm
    area_mm2 = stats[:, 4] / px_per_mm**2
    if fault == "pad":
        is_candidate = (area_mm2 > 0.5) & (length_mm < 4)
    else:
        is_candidate = (length_mm > 3) & (area_mm2 > 0.1 * length_mm) & (area_mm2 < length_mm)
    if not is_candidate[1:].any():
        return None
    removed = (components == 1 + rng.choice(np.flatnonzero(is_candidate[1:]))).view(np.uint8)
    defective[cv2.dilate(removed, create_disk_kernel(2)) > 0] = substrate_color
    return defective


def _segment_board(clean: np.ndarray, px_per_mm: float):
    """Return the copper and the pads of a scan or a green photo as 0 or 1, and the colors of substrate and copper."""
    if clean.ndim == 2:
        copper = (clean < 128).view(np.uint8)
        return copper, cv2.morphologyEx(copper, cv2.MORPH_OPEN, create_disk_kernel(0.4 * px_per_mm)), (255, 0)
    copper = (cv2.blur(clean[..., 1], (3, 3)) > np.mean(estimate_green_levels(clean))).view(np.uint8)
    metal = cv2.morphologyEx((clean[..., 0] > MIN_METAL_RED).view(np.uint8), cv2.MORPH_OPEN, create_disk_kernel(3))
    pads = cv2.dilate(metal, create_disk_kernel(5))
    grid = np.s_[::7, ::7]
    colors = [np.median(clean[grid][(copper[grid] == material) & (pads[grid] == 0)], axis=0) for material in (0, 1)]
    return copper, pads, colors


class SimulatedScanner:
    """Simulates scans at `dpi` of one `side` of the fabrication set in `directory`."""

    def __init__(self, directory: Path, side: str, dpi: float):
        reference = Reference(directory, side=side, dpi=dpi)
        self.artwork = reference.artwork
        self.copper = cv2.inRange(self.artwork.copper, 128, 255)
        self.drilled = self.copper & cv2.inRange(reference.pixels(), 128, 255)

    def simulate_scan(self, defect_count: int, etch_bias_px: int, rng: np.random.Generator):
        """Move each edge outward by `etch_bias_px`, drill, add defects and rotate. Return the scan and its labels."""
        copper = self.copper
        if etch_bias_px:
            copper = (cv2.dilate if etch_bias_px > 0 else cv2.erode)(copper, create_disk_kernel(abs(etch_bias_px)))
        copper, holes = self._drill_fixed_holes(copper)
        empty = np.zeros_like(copper)
        class_names = np.resize(CLASSES, defect_count).tolist()
        layout = Layout(copper, empty, empty, holes)
        layout, ground_truth = inject_defects(layout, class_names, 1, 1, rng, has_center_marks=False)
        height, width = copper.shape
        border = 40 + max(width, height) // 50
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-2, 2), rng.uniform(0.995, 1.005))
        matrix[:, 2] += border
        size = (width + 2 * border, height + 2 * border)
        warped = cv2.warpAffine(render_scan(layout, rng), matrix, size, borderValue=255)
        _, scan = cv2.threshold(warped, 127, 255, cv2.THRESH_BINARY)
        return scan, ground_truth.replace_boxes(transform_boxes(ground_truth.boxes, matrix))

    def _drill_fixed_holes(self, copper: np.ndarray) -> tuple[np.ndarray, tuple[Hole, ...]]:
        """Cut slots and holes without a full ring out of `copper`. Return the other holes, which may go missing."""
        drilled = self.drilled.copy()
        holes = []
        for hole in self.artwork.holes:
            x, y, radius = map(round, (hole.x, hole.y, hole.diameter / 2))
            ring = (np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]) * (radius + 3) + (y, x)).T.tolist()
            if copper[*ring].all() and not drilled[*ring].any():
                holes.append(Hole(x, y, radius, radius + 2))
                cv2.circle(drilled, (x, y), radius + 2, 0, -1)
        return copper & ~drilled, tuple(holes)

"""Small layouts with sub-pixel geometry, and simulated captures of them in the aligned frame."""

import cv2
import numpy as np

from pcbscope.core.types import CopperMask, Hole, NetPoint
from pcbscope.rules.geometry import ReferenceGeometry

SIZE = 256
PIXELS_PER_MM = 40.0


def convert_to_fraction(depth):
    """Antialias a shape that is given as the signed distance to its edge, positive inside."""
    return np.rint(np.clip(depth + 0.5, 0, 1) * 255).astype(np.uint8)


class Canvas:
    """Shapes as signed distances in a frame (u, v) that is rotated by `angle` about the image's center."""

    def __init__(self, angle=0.0, size=SIZE):
        self.size = size
        self.cosine = np.cos(angle)
        self.sine = np.sin(angle)
        x, y = np.meshgrid(*[np.arange(size, dtype=np.float32) + 0.5 - size / 2] * 2)
        self.u = (x * self.cosine + y * self.sine).astype(np.float32)
        self.v = (y * self.cosine - x * self.sine).astype(np.float32)

    def convert_to_pixels(self, u, v):
        return u * self.cosine - v * self.sine + self.size / 2, u * self.sine + v * self.cosine + self.size / 2

    def draw_rectangle(self, u, v, length, width):
        return np.minimum(length / 2 - np.abs(self.u - u), width / 2 - np.abs(self.v - v))

    def draw_line(self, start, end, width):
        du, dv = np.subtract(end, start)
        along = (((self.u - start[0]) * du + (self.v - start[1]) * dv) / max(du * du + dv * dv, 1e-9)).clip(0, 1)
        return width / 2 - np.hypot(self.u - start[0] - along * du, self.v - start[1] - along * dv)

    def draw_disk(self, u, v, diameter):
        return self.draw_line((u, v), (u, v), diameter)


class Bus(Canvas):
    """Five traces along u, named N0 to N4, whose width equals their spacing. N2 lies at v = 0."""

    def __init__(self, width=12.0, angle=0.3):
        super().__init__(angle)
        self.width = width
        positions = [(index - 2) * 2 * width for index in range(5)]
        self.depth = np.max([self.draw_line((-80, v), (80, v), width) for v in positions], axis=0)
        self.net_points = [NetPoint(f"N{index}", *self.convert_to_pixels(0, v)) for index, v in enumerate(positions)]
        self.geometry = create_geometry(self.depth, net_points=self.net_points)

    def draw_taper(self, remaining_px, is_gap):
        """N2, or the gap between N2 and N3, narrows from both sides over 120 px."""
        half_widths = np.interp(np.abs(self.u), [20, 60], [remaining_px / 2, self.width / 2])
        offsets = np.abs(self.v - is_gap * self.width)
        tapered = (offsets - half_widths) if is_gap else (half_widths - offsets)
        return np.where((offsets < self.width) & (np.abs(self.u) < 60), tapered, self.depth)

    def draw_hairline(self, width_px, is_short, u=10.3):
        line = self.draw_rectangle(u, is_short * self.width, width_px, 1.6 * self.width)
        return np.maximum(self.depth, line) if is_short else np.minimum(self.depth, -line)


class PadArray(Canvas):
    """Nine pads of 1.2 mm with holes of 0.6 mm. The hole at the center is the last one."""

    def __init__(self, pad_diameter=48.0):
        super().__init__()
        self.centers = [(u, v) for u in (-80, 80, 0) for v in (-80, 80, 0)]
        self.depth = np.max([self.draw_disk(u, v, pad_diameter) for u, v in self.centers], axis=0)
        points = [self.convert_to_pixels(u, v) for u, v in self.centers]
        self.geometry = create_geometry(self.depth, holes=[Hole(x, y, 24, x, y) for x, y in points])

    def draw_holes(self, diameter=24.0, offset=0.0, other_diameter=24.0):
        others = [self.draw_disk(u, v, other_diameter) for u, v in self.centers[:-1]]
        return np.max([*others, self.draw_disk(0.6 * offset, 0.8 * offset, diameter) - 9 * (diameter == 0)], axis=0)

    def draw_drilled(self, **arguments):
        return np.minimum(self.depth, -self.draw_holes(**arguments))


def create_geometry(depth, **arguments):
    return ReferenceGeometry(convert_to_fraction(depth), pixels_per_mm=PIXELS_PER_MM, **arguments)


def translate_image(image, shift):
    matrix = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float32)
    return cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def simulate_scan(depth, shift=(0.6, -0.4), seed=0):
    """A binarized scan, resampled into the aligned frame with a misregistration of `shift` px."""
    noisy = convert_to_fraction(depth) + np.random.default_rng(seed).normal(0, 12, depth.shape)
    fraction = translate_image(np.where(noisy > 127, 255, 0).astype(np.uint8), shift)
    return CopperMask(fraction, np.full_like(fraction, 255))


def simulate_photo(depth, shift=(0.6, -0.4), seed=0, blur_px=1.2, noise=0.03, hole_depth=None):
    """The soft copper fraction of a blurred and noisy photo."""

    def degrade_shape(shape):
        blurred = cv2.GaussianBlur(
            translate_image(convert_to_fraction(shape), shift).astype(np.float32), (0, 0), blur_px
        )
        return (blurred + np.random.default_rng(seed).normal(0, noise * 255, shape.shape)).clip(0, 255).astype(np.uint8)

    valid = np.full(depth.shape, 255, np.uint8)
    hole_fraction = None if hole_depth is None else degrade_shape(hole_depth)
    return CopperMask(degrade_shape(depth), valid, hole_fraction, blur_px, noise, edge_uncertainty_px=0.25)


def summarize_findings(report):
    return [(finding.class_name, finding.severity) for finding in report.findings]

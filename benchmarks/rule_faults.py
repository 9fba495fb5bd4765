"""Faults of exactly known size: painted into photos, or drawn for the fabrication set of `rule_cases`."""

import cv2
import numpy as np
from rule_cases import BOARD_HEIGHT, BOARD_WIDTH, PAD_DIAMETER, POUR, Board

METAL_RED_LEVEL = 50  # on a green board, only bare metal and legend have this much red
FEATURE_WIDTHS_PX = (8, 40)
TAPER_HALF_LENGTH_PX = 60
SUBSTRATE_RGB = (96, 92, 48)
COPPER_RGB = (214, 140, 96)
BACKGROUND_RGB = (24, 26, 34)


class FaultPainter:
    """Paints one fault across or along a straight trace or gap in a photo of a green board."""

    def __init__(self, photo: np.ndarray):
        self.photo = photo
        green = cv2.GaussianBlur(photo[..., 1], (0, 0), 1)
        is_metal = cv2.dilate((photo[..., 0] > METAL_RED_LEVEL).view(np.uint8), np.ones((9, 9), np.uint8)) > 0
        level = cv2.threshold(green[::7, ::7][~is_metal[::7, ::7]], 0, 255, cv2.THRESH_OTSU)[0]
        self.materials = np.where(is_metal, 2, green > level).astype(np.uint8)  # 0 is substrate, 1 copper, 2 metal

    def paint_fault(self, photo: np.ndarray, fault: str, width_px: float, rng: np.random.Generator) -> np.ndarray:
        """Paint `fault` into `photo`, and return its (x, y).

        `fault` is "open" or "short", which is `width_px` wide, or "taper", which leaves half of a trace.
        """
        material = int(fault != "short")
        half_length = TAPER_HALF_LENGTH_PX if fault == "taper" else 10
        center, normal, feature_width = self._find_straight_feature(material, half_length, rng)
        reach = half_length + FEATURE_WIDTHS_PX[1]
        left, top = center.astype(int) - reach
        window = np.s_[top : top + 2 * reach, left : left + 2 * reach]
        x, y = np.meshgrid(np.arange(2 * reach) + left - center[0], np.arange(2 * reach) + top - center[1])
        across = np.abs(x * normal[0] + y * normal[1])
        along = np.abs(y * normal[0] - x * normal[1])
        if fault == "taper":
            depth = across - np.interp(
                along, [half_length / 3, half_length], [feature_width / 4, feature_width / 2 + 1]
            )
            depth = np.minimum(depth, half_length - along)
        else:
            depth = width_px / 2 - along
        alpha = (np.minimum(depth, feature_width / 2 + 2 - across) + 0.5).clip(0, 1)[..., None]
        is_other = cv2.erode((self.materials[window] == 1 - material).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        color = np.median(self.photo[window][is_other], axis=0)
        photo[window] = np.rint(photo[window] * (1 - alpha) + color * alpha)
        return center

    def _find_straight_feature(self, material: int, half_length: int, rng: np.random.Generator):
        """Return the center, the unit normal and the width of a feature that is straight for `half_length` px."""
        margin = half_length + 3 * FEATURE_WIDTHS_PX[1]
        while True:
            point = rng.integers(margin, np.array(self.materials.shape[::-1]) - margin)
            if self.materials[point[1], point[0]] != material:
                continue
            angle = rng.integers(4) * np.pi / 4
            normal = np.array([np.cos(angle), np.sin(angle)])
            offsets = np.linspace(-half_length, half_length, 9)[:, None] * (-normal[1], normal[0])
            behind, ahead = (self._measure_runs(point + offsets, sign * normal, material) for sign in (-1, 1))
            width = np.mean(behind + ahead)
            if FEATURE_WIDTHS_PX[0] <= width <= FEATURE_WIDTHS_PX[1] and max(np.ptp(behind), np.ptp(ahead)) <= 2:
                return point + normal * np.mean(ahead - behind) / 2, normal, width

    def _measure_runs(self, points: np.ndarray, direction: np.ndarray, material: int) -> np.ndarray:
        """Return the px from each point to 4 px of the other material, or NaN if something else comes first."""
        steps = np.arange(FEATURE_WIDTHS_PX[1] + 5)
        x, y = np.rint(points[:, None] + steps[:, None] * direction).astype(int).transpose(2, 0, 1)
        samples = self.materials[y, x]
        ends = (samples[:, :-4] != material).argmax(axis=1)
        beyond = np.take_along_axis(samples, ends[:, None] + np.arange(4), axis=1)
        return np.where((ends > 0) & (beyond == 1 - material).all(axis=1), ends - 0.5, np.nan)


def draw_gauge(board: Board, pixels_per_mm: float, is_photo: bool) -> tuple[np.ndarray, dict[str, float]]:
    """Capture `board` with a narrowed trace, a narrowed gap and a wrong hole, drawn from exact distances.

    Returns the image, and the true size in px of each fault by the quantity that measures it.
    """
    rng = board.rng
    width = board.trace_width
    sizes = {
        "width": width * rng.uniform(0.4, 0.65),
        "spacing": width * rng.uniform(0.4, 0.65),
        "hole_diameter": rng.choice([rng.uniform(0.3, 0.4), rng.uniform(0.76, 0.9)]),
    }
    angle = np.radians(rng.uniform(-2, 2))
    columns, rows = (
        np.arange(round((side + 4) * pixels_per_mm), dtype=np.float32) for side in (BOARD_WIDTH, BOARD_HEIGHT)
    )
    u, v = np.meshgrid((columns - columns.mean()) / pixels_per_mm, (rows.mean() - rows) / pixels_per_mm, sparse=True)
    x = u * float(np.cos(angle)) - v * float(np.sin(angle)) + BOARD_WIDTH / 2 + rng.uniform(-0.1, 0.1)
    y = u * float(np.sin(angle)) + v * float(np.cos(angle)) + BOARD_HEIGHT / 2 + rng.uniform(-0.1, 0.1)

    def add_capsule(depth, start, end, diameter):
        (x1, y1), (x2, y2) = start, end
        rows = np.flatnonzero(np.abs(y[:, y.shape[1] // 2] - (y1 + y2) / 2) < abs(y2 - y1) / 2 + diameter + 1)
        dx, dy = x[rows] - x1, y[rows] - y1
        along = ((dx * (x2 - x1) + dy * (y2 - y1)) / max((x2 - x1) ** 2 + (y2 - y1) ** 2, 1e-9)).clip(0, 1)
        depth[rows] = np.maximum(depth[rows], diameter / 2 - np.hypot(dx - along * (x2 - x1), dy - along * (y2 - y1)))

    sides = [(np.array(start), np.subtract(end, start)) for start, end in zip(POUR, np.roll(POUR, -1, 0), strict=True)]
    copper = np.min(
        [(side[0] * (y - start[1]) - side[1] * (x - start[0])) / np.hypot(*side) for start, side in sides], 0
    )
    for trace in board.traces:
        for index in range(len(trace) - 1):
            add_capsule(copper, trace[index], trace[index + 1], width)
        for end in (trace[0], trace[-1]):
            add_capsule(copper, end, end, PAD_DIAMETER)
    for quantity, sign, center in (("width", 1, board.traces[2][2][1]), ("spacing", -1, board.traces[6][2][1] + width)):
        half_widths = np.interp(np.abs(x - 14), [1, 3], [sizes[quantity] / 2, width / 2])
        offsets = np.abs(y - center)
        copper = np.where((offsets < width) & (np.abs(x - 14) < 3), sign * (half_widths - offsets), copper)
    holes = np.full_like(copper, -1)
    wrong_index = rng.integers(len(board.holes))
    for index, (hole_x, hole_y, diameter) in enumerate(board.holes):
        add_capsule(
            holes, (hole_x, hole_y), (hole_x, hole_y), sizes["hole_diameter"] if index == wrong_index else diameter
        )
    outline = np.minimum(BOARD_WIDTH / 2 - np.abs(x - BOARD_WIDTH / 2), BOARD_HEIGHT / 2 - np.abs(y - BOARD_HEIGHT / 2))
    copper, solid = ((depth * pixels_per_mm + 0.5).clip(0, 1) for depth in (copper, np.minimum(outline, -holes)))

    if is_photo:
        surface = copper[..., None] * COPPER_RGB + (1 - copper[..., None]) * SUBSTRATE_RGB
        colors = solid[..., None] * surface + (1 - solid[..., None]) * BACKGROUND_RGB
        blurred = cv2.GaussianBlur(colors * (1 + 0.01 * (x[..., None] - 14)), (0, 0), rng.uniform(0.6, 1.3))
        image = (blurred + rng.normal(0, 3, blurred.shape)).clip(0, 255).astype(np.uint8)
    else:
        blurred = cv2.GaussianBlur(copper * solid * 255, (0, 0), 0.6)
        image = np.where(blurred + rng.normal(0, 12, blurred.shape) > 127.5, 0, 255).astype(np.uint8)
    return image, {quantity: float(size * pixels_per_mm) for quantity, size in sizes.items()}

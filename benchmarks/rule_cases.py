"""A small fabrication set, and simulated scans of it that each have one geometric fault or none.

The scans are drawn without a Gerber renderer, so they share no code with the reference.
"""

import cv2
import numpy as np

BOARD_WIDTH = 28  # mm
BOARD_HEIGHT = 20
PAD_DIAMETER = 1.2
HOLE_DIAMETER = 0.6
POUR = [(10.5, 15.5), (17.5, 15.5), (18.5, 18), (9.5, 18)]
SUPERSAMPLING = 3

# The acceptable verdicts under the default limits.
PASS = ("pass",)
FAIL = ("fail",)
NOT_PASS = ("review", "fail")
NOT_FAIL = ("pass", "review")


class Board:
    """Ten traces whose width equals their spacing, fanned out to drilled pads. Coordinates are mm, y up."""

    def __init__(self, trace_width, pixels_per_mm, rng):
        self.trace_width = trace_width
        self.scale = pixels_per_mm * SUPERSAMPLING
        self.rng = rng
        self.traces = []
        for index in range(10):
            y = 10 + (index - 4.5) * 2 * trace_width
            pad_y = 10 + (index - 4.5) * 1.8
            left = 1.2 + rng.integers(3) * 0.5
            right = 26.8 - rng.integers(3) * 0.5
            self.traces.append([(left, pad_y), (4, pad_y), (10, y), (18, y), (24, pad_y), (right, pad_y)])
        self.holes = [(*trace[end], HOLE_DIAMETER) for trace in self.traces for end in (0, -1)]

    def write_fabrication_files(self, directory):
        def format_path(points):
            return [f"X{round(x * 1e6)}Y{round(y * 1e6)}D0{1 if index else 2}*" for index, (x, y) in enumerate(points)]

        directory.mkdir(parents=True, exist_ok=True)
        header = ["%FSLAX46Y46*%", "%MOMM*%", f"%ADD10C,{self.trace_width}*%", f"%ADD11C,{PAD_DIAMETER}*%", "G01*"]
        copper = ["%TF.FileFunction,Copper,L1,Top*%", *header]
        for index, trace in enumerate(self.traces):
            flashes = [f"X{round(x * 1e6)}Y{round(y * 1e6)}D03*" for x, y in (trace[0], trace[-1])]
            copper += [f"%TO.N,DATA{index}*%", "D10*", *format_path(trace), "D11*", *flashes, "%TD*%"]
        copper += ["G36*", *format_path([*POUR, POUR[0]]), "G37*", "M02*"]
        corners = [(0, 0), (BOARD_WIDTH, 0), (BOARD_WIDTH, BOARD_HEIGHT), (0, BOARD_HEIGHT), (0, 0)]
        outline = ["%TF.FileFunction,Profile,NP*%", *header, "D10*", *format_path(corners), "M02*"]
        drills = ["M48", "METRIC", f"T1C{HOLE_DIAMETER}", "%", "G90", "G05", "T1"]
        drills += [*(f"X{x:.3f}Y{y:.3f}" for x, y, _ in self.holes), "M30"]
        for name, lines in (("top.gtl", copper), ("outline.gko", outline), ("holes.drl", drills)):
            (directory / name).write_text("\n".join(lines) + "\n")

    def convert_to_pixels(self, points):
        return (
            (np.array(points, float) * (1, -1) * self.scale + (0, BOARD_HEIGHT * self.scale)).round().astype(np.int32)
        )

    def draw(self, etch_bias=0.0, holes=None, added=(), removed=()):
        """Copper black. `etch_bias` is mm added to each edge; `added` and `removed` are polygons of copper."""
        image = np.full((round(BOARD_HEIGHT * self.scale), round(BOARD_WIDTH * self.scale)), 255, np.uint8)
        for trace in self.traces:
            cv2.polylines(image, [self.convert_to_pixels(trace)], False, 0, round(self.trace_width * self.scale) - 1)
            for center in self.convert_to_pixels([trace[0], trace[-1]]).tolist():
                cv2.circle(image, center, round(PAD_DIAMETER / 2 * self.scale), 0, -1)
        for polygons, color in (([POUR, *added], 0), (removed, 255)):
            for polygon in polygons:
                cv2.fillPoly(image, [self.convert_to_pixels(polygon)], color)
        if radius := round(abs(etch_bias) * self.scale):
            kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
            image = (cv2.erode if etch_bias > 0 else cv2.dilate)(image, kernel)
        for x, y, diameter in self.holes if holes is None else holes:
            cv2.circle(image, self.convert_to_pixels([(x, y)])[0].tolist(), round(diameter / 2 * self.scale), 255, -1)
        return cv2.resize(image, None, fx=1 / SUPERSAMPLING, fy=1 / SUPERSAMPLING, interpolation=cv2.INTER_AREA)

    def sample_strip_center(self, is_gap):
        return self.traces[self.rng.integers(9)][2][1] + is_gap * self.trace_width

    def draw_taper(self, remaining_fraction, is_gap):
        """A trace, or a gap, that narrows from both sides over 6 mm."""
        y = self.sample_strip_center(is_gap)
        half = self.trace_width / 2
        profile = [
            (11, half + 0.01),
            (13, half * remaining_fraction),
            (15, half * remaining_fraction),
            (17, half + 0.01),
        ]
        polygons = [[(x, y + side * offset) for x, offset in profile] for side in (-1, 1)]
        return self.draw(added=polygons) if is_gap else self.draw(removed=polygons)

    def draw_hairline(self, width_px, is_short):
        x = self.rng.uniform(11, 17)
        y = self.sample_strip_center(is_short)
        half = self.trace_width * 0.7
        right = x + (width_px * SUPERSAMPLING - 1) / self.scale
        polygon = [(x, y - half), (right, y - half), (right, y + half), (x, y + half)]
        return self.draw(added=[polygon]) if is_short else self.draw(removed=[polygon])

    def draw_wrong_hole(self, diameter=HOLE_DIAMETER, offset=0.0):
        holes = list(self.holes)
        index = self.rng.integers(len(holes))
        angle = self.rng.uniform(1, 2)
        x, y, _ = holes.pop(index)
        return self.draw(
            holes=holes + [(x + offset * np.cos(angle), y + offset * np.sin(angle), diameter)] * (diameter > 0)
        )

    def draw_unetched_edge(self):
        bottom, top = (self.traces[index][0][1] for index in np.array([0, 2]) + self.rng.integers(7))
        return self.draw(added=[[(0, bottom - 0.8), (3.4, bottom - 0.8), (3.4, top + 0.8), (0, top + 0.8)]])

    def draw_panel(self, last_board):
        boards = [np.pad(board, 100, constant_values=255) for board in [self.draw()] * 3 + [last_board]]
        return np.block([boards[:2], boards[2:]])

    def simulate_scan(self, image, background):
        height, width = image.shape
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), self.rng.uniform(-2, 2), 1)
        matrix[:, 2] += self.rng.uniform(95, 105, 2)
        warped = cv2.warpAffine(
            image, matrix, (width + 200, height + 200), flags=cv2.INTER_CUBIC, borderValue=background
        )
        return np.where(warped + self.rng.normal(0, 12, warped.shape) > 127, 255, 0).astype(np.uint8)


def generate_cases(board):
    """Yields (name, image, background gray level, acceptable verdicts)."""
    width = board.trace_width
    clean = board.draw()
    yield "clean", clean, 255, PASS
    yield "clean-dark-background", clean, 0, PASS
    yield "clean-panel", board.draw_panel(clean), 255, PASS
    for sign, name in ((-1, "over-etch"), (1, "under-etch")):
        yield f"{name}-7-percent", board.draw(sign * width * 0.035), 255, NOT_FAIL
        yield f"{name}-40-percent", board.draw(sign * width * 0.2), 255, FAIL
    for is_gap, name in ((False, "trace"), (True, "gap")):
        for percent, verdicts in ((92, NOT_FAIL), (60, FAIL), (35, FAIL)):
            yield f"{name}-tapers-to-{percent}-percent", board.draw_taper(percent / 100, is_gap), 255, verdicts
        for width_px, verdicts in ((1.4, NOT_PASS), (2, FAIL)):
            yield f"{'short' if is_gap else 'open'}-{width_px}-px", board.draw_hairline(width_px, is_gap), 255, verdicts
    for diameter, verdicts in ((0, FAIL), (0.35, FAIL), (0.57, PASS), (0.85, FAIL)):
        yield f"hole-diameter-{diameter}", board.draw_wrong_hole(diameter), 255, verdicts
    for offset, verdicts in ((0.03, PASS), (0.16, NOT_PASS), (0.45, FAIL)):
        yield f"hole-offset-{offset}", board.draw_wrong_hole(offset=offset), 255, verdicts
    yield "all-holes-undersized", board.draw(holes=[(x, y, 0.4) for x, y, _ in board.holes]), 255, FAIL
    yield "unetched-edge-dark-background", board.draw_unetched_edge(), 0, FAIL
    yield "panel-with-blank-board", board.draw_panel(np.full_like(clean, 255)), 255, NOT_PASS
    yield "panel-with-unetched-board", board.draw_panel(np.zeros_like(clean)), 255, NOT_PASS

"""Generated designs, and captures of them whose true geometry is known."""

from dataclasses import dataclass

import cv2
import numpy as np

from pcbscope.core.transforms import create_scaling, create_translation, transform_points
from pcbscope.imaging.io import BoardImage
from pcbscope.reference.reference import Reference

WIDTH_MM = 44
HEIGHT_MM = 32
PIXELS_PER_MM = 16
# Background, substrate, covered copper, exposed copper and legend.
FINISHES = {
    "green": [(200, 195, 185), (10, 80, 40), (25, 120, 55), (215, 190, 110), (240, 240, 240)],
    "dark copper": [(60, 50, 40), (40, 110, 90), (20, 75, 60), (190, 190, 195), (240, 240, 240)],
    "white": [(40, 40, 45), (235, 235, 230), (215, 210, 205), (150, 150, 155), (20, 20, 20)],
    "bare": [(120, 120, 125), (170, 160, 70), (225, 150, 110), (225, 150, 110), None],
    "backlit": [(255, 255, 255), (200, 240, 130), (15, 15, 15), (15, 15, 15), None],
}


def format_path(points):
    return [f"X{round(x * 1e6)}Y{round(y * 1e6)}D0{1 if index else 2}*" for index, (x, y) in enumerate(points)]


def format_flashes(points):
    return [f"X{round(x * 1e6)}Y{round(y * 1e6)}D03*" for x, y in points]


def generate_paths(rng, count, step_mm):
    """Polylines that bend by multiples of 45 degrees."""
    paths = []
    for _ in range(count):
        points = [rng.uniform(3, (WIDTH_MM - 3, HEIGHT_MM - 3))]
        angle = rng.integers(8) * np.pi / 4
        for _ in range(3):
            angle += rng.choice([-1, 1]) * np.pi / 4
            end = points[-1] + rng.uniform(0.3, 1) * step_mm * np.array([np.cos(angle), np.sin(angle)])
            points.append(end.clip(2, (WIDTH_MM - 2, HEIGHT_MM - 2)))
        paths.append(points)
    return paths


def create_gerber_reference(directory, seed, trace_count=30):
    """A top side. All designs share their outline, and two rows of through-hole pads that are symmetric."""
    rng = np.random.default_rng(seed)
    traces = generate_paths(rng, trace_count, 8)
    holes = [(WIDTH_MM / 2 + 2.54 * index, y) for index in range(-7, 8) for y in (2, HEIGHT_MM - 2)]
    pads = ["D11*", *format_flashes(trace[0] for trace in traces), "D12*", *format_flashes(holes)]
    corners = [(0, 0), (WIDTH_MM, 0), (WIDTH_MM, HEIGHT_MM), (0, HEIGHT_MM), (0, 0)]
    layers = {
        "board.gtl": ["D10*", *(line for trace in traces for line in format_path(trace)), *pads],
        "board.gts": pads,
        "board.gto": ["D13*", *(line for path in generate_paths(rng, 25, 2) for line in format_path(path))],
        "board.gko": ["D13*", *format_path(corners)],
    }
    header = ["%FSLAX46Y46*%", "%MOMM*%", "%ADD10C,0.5*%", "%ADD11R,1.4X1*%", "%ADD12C,1.7*%", "%ADD13C,0.2*%", "G01*"]
    for name, lines in layers.items():
        (directory / name).write_text("\n".join([*header, *lines, "M02*\n"]))
    drills = ["M48", "METRIC", "T1C0.9", "%", "G90", "G05", "T1", *(f"X{x:.3f}Y{y:.3f}" for x, y in holes), "M30\n"]
    (directory / "board.drl").write_text("\n".join(drills))
    return Reference(directory, side="top", dpi=PIXELS_PER_MM * 25.4)


def render_board(reference, finish="green", legend_shift_px=0):
    """An RGB image in the reference frame."""
    artwork = reference.artwork
    background, substrate, covered, exposed, ink = FINISHES[finish]
    is_hole = (artwork.copper > 200) & (reference.pixels() > 200)
    layers = [(artwork.board, substrate), (artwork.copper, covered)]
    layers.append((np.minimum(artwork.copper, artwork.mask_openings), exposed))
    if ink:
        layers.append((np.roll(artwork.legend, legend_shift_px, axis=1), ink))
    layers.append((is_hole * 255, background))
    image = np.full((reference.height, reference.width, 3), background, np.float32)
    for coverage, color in layers:
        image += (coverage[..., None] / 255) * (np.float32(color) - image)
    return image.astype(np.uint8)


def create_rotation(degrees):
    return np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, 1), (0, 0, 1)])


@dataclass
class Camera:
    """Maps an image of a board into a frame of `size`, with the board's center at the frame's plus `shift`."""

    size: tuple[int, int] = (900, 700)
    scale: float = 1.0
    angle: float = 0.0
    shift: tuple[float, float] = (0, 0)
    tilt: float = 0.0
    tilt_direction: float = 0.0
    distortion: float = 0.0  # at the frame's corners, as a fraction of their distance from its center
    bow_px: float = 0.0

    def map_to_board(self, points, board_shape):
        center = np.array(self.size) / 2
        board_center = np.array(board_shape[1::-1]) / 2
        offsets = points - center
        offsets = offsets * (1 + self.distortion * (offsets**2).sum(axis=1, keepdims=True) / (center**2).sum())
        offsets += self.bow_px * np.sin(offsets[:, ::-1] * 3 / center.max())
        tilt = np.radians(self.tilt)
        distance = 3 * board_center.max()
        perspective = np.array([(np.cos(tilt), 0, 0), (0, 1, 0), (np.sin(tilt) / distance, 0, 1)])
        view = create_rotation(self.tilt_direction) @ perspective @ create_rotation(self.angle - self.tilt_direction)
        matrix = create_translation(self.shift) @ create_scaling(self.scale) @ view @ create_translation(-board_center)
        return transform_points(offsets, np.linalg.inv(matrix))

    def capture_image(self, board, noise=3.0):
        """A photo with blur, shading and noise or, if `board` is gray, a binarized scan."""
        width, height = self.size
        # The mapping is smooth, so it is computed at every fourth pixel, and one cell past each side.
        grid = (np.dstack(np.meshgrid(np.arange(width // 4 + 3), np.arange(height // 4 + 3))) - 0.5) * 4
        nodes = (self.map_to_board(grid.reshape(-1, 2), board.shape) - 0.5).reshape(grid.shape).astype(np.float32)
        lookup = cv2.resize(nodes, None, fx=4, fy=4)[4 : height + 4, 4 : width + 4]
        blurred = cv2.GaussianBlur(board, (0, 0), 0.7 / min(self.scale, 1))
        image = cv2.remap(blurred, lookup, None, cv2.INTER_LINEAR, borderValue=np.atleast_1d(board[0, 0]).tolist())
        grain = noise * np.random.default_rng(0).standard_normal((height, width), np.float32)
        if board.ndim == 2:
            return BoardImage(np.where(image + grain > 127, 255, 0).astype(np.uint8))
        shading = np.linspace(0.7, 1.05, width, dtype=np.float32)[:, None]
        return BoardImage((image * shading + grain[..., None]).clip(0, 255).astype(np.uint8))

    def measure_error(self, registration, reference):
        """The 95th percentile of the distance from the true position, in file px, over the copper that is in view."""
        points = np.random.default_rng(0).uniform(0, self.size, (40_000, 2))
        expected = self.map_to_board(points, (reference.height, reference.width))
        is_inside = ((expected > 0) & (expected < (reference.width, reference.height))).all(axis=1)
        points = points[is_inside]
        expected = expected[is_inside]
        x, y = expected.astype(int).T
        is_copper = np.atleast_3d(reference.pixels())[y, x, 0] < 128
        return np.percentile(np.linalg.norm(registration.map_to_image(expected) - points, axis=1)[is_copper], 95)


def assemble_panel(rows, gap_px=0):
    """Lays out rows of images of one size, with a margin in the color of the first one's corner."""
    color = np.atleast_1d(rows[0][0][0, 0]).tolist()
    padded = [
        [cv2.copyMakeBorder(image, *[gap_px // 2] * 4, cv2.BORDER_CONSTANT, value=color) for image in row]
        for row in rows
    ]
    return np.vstack([np.hstack(row) for row in padded])

"""Renders a whole layout as a binarized scan, or as a photo in a few plain colors."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray, Mask
from pcbscope.synthesis.layout import Hole, Layout
from pcbscope.synthesis.sampling import sample_flag

# RGB of the substrate and of the copper, as seen through each solder mask.
MASK_COLORS = {
    "green": ((6, 62, 24), (14, 112, 44)),
    "blue": ((10, 32, 92), (22, 66, 152)),
    "red": ((104, 14, 18), (168, 30, 30)),
    "black": ((20, 20, 23), (44, 44, 48)),
    "white": ((196, 198, 192), (226, 224, 218)),
    "bare": ((112, 104, 58), (208, 136, 92)),
}
_TIN_COLOR = (168, 164, 160)
_GOLD_COLOR = (204, 172, 104)


@dataclass(frozen=True, eq=False)
class Finish:
    """The RGB colors of a board's materials."""

    substrate: Array
    copper: Array
    metal: Array
    ink: Array | None
    background: Array  # seen through the holes
    is_soldered: bool  # domed solder fills the holes

    @classmethod
    def random(cls, color: str, rng: np.random.Generator) -> Self:
        """Sample a finish with the solder mask `color`, a key of `MASK_COLORS`."""
        substrate, copper = np.array(MASK_COLORS[color]) * rng.uniform(0.85, 1.05) * rng.uniform(0.97, 1.03, 3)
        is_masked = color != "bare"
        metal = copper
        ink = None
        if is_masked:
            metal = np.array(_GOLD_COLOR if sample_flag(0.3, rng) else _TIN_COLOR) * rng.uniform(0.75, 1.1)
            if not sample_flag(0.4, rng):
                ink = np.full(3, 35 if color == "white" else rng.uniform(170, 235))
        background = np.full(3, rng.uniform(5, 35) if sample_flag(0.6, rng) else rng.uniform(120, 240))
        return cls(substrate, copper, metal, ink, background, is_soldered=is_masked and sample_flag(0.3, rng))


def generate_smooth_noise(shape: tuple[int, ...], grain_px: float, rng: np.random.Generator) -> Array:
    """Return float32 noise of `shape` (height, width), with a deviation of about 1 and features of `grain_px`."""
    coarse = rng.standard_normal((int(shape[0] / grain_px) + 2, int(shape[1] / grain_px) + 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def render_scan(layout: Layout, rng: np.random.Generator) -> ImageArray:
    """Return `layout` as a gray image with black copper and the ragged edges of a thresholded scan."""
    copper: Mask = layout.copper & ~_draw_holes(layout.copper.shape, layout.holes)
    blurred = cv2.GaussianBlur(copper, (0, 0), rng.uniform(0.8, 1.4))
    noise = sum(generate_smooth_noise(blurred.shape, grain_px, rng) * rng.uniform(3, 16) for grain_px in (2, 7))
    return np.where(blurred + noise > rng.uniform(112, 143), 0, 255).astype(np.uint8)


def render_photo(layout: Layout, finish: Finish, unit_px: float, rng: np.random.Generator) -> ImageArray:
    """Return `layout` in `finish` as an RGB image, whose finest detail measures `unit_px`."""
    shape = layout.copper.shape
    exposed: Mask = layout.pads & layout.copper
    photo = np.empty((*shape, 3), np.uint8)
    photo[:] = finish.substrate.clip(0, 255)
    layers = [
        (layout.copper, finish.copper),
        (layout.silkscreen, finish.ink),
        (exposed, finish.metal),
        (_draw_holes(shape, layout.marks), finish.substrate),
        (_draw_holes(shape, layout.holes), None if finish.is_soldered else finish.background),
    ]
    for mask, color in layers:
        if color is not None:
            photo[mask > 0] = color.clip(0, 255)
    # Copper is raised and solder is domed, so slopes that face the light are brighter.
    coverage = cv2.GaussianBlur(layout.copper.astype(np.float32) / 255, (0, 0), unit_px)
    height: Array = coverage * unit_px * rng.uniform(0.1, 0.6)
    if finish.is_soldered:
        height += np.sqrt(cv2.distanceTransform(exposed, cv2.DIST_L2, 5) * unit_px) * rng.uniform(0.4, 1)
    light_angle = rng.uniform(0, 2 * np.pi)
    slope = cv2.Sobel(height, -1, 1, 0) * float(np.cos(light_angle))
    slope += cv2.Sobel(height, -1, 0, 1) * float(np.sin(light_angle))
    texture_amplitude = np.where(exposed > 0, np.float32(0.07), np.float32(0.015))
    texture = generate_smooth_noise(shape, 3 * unit_px, rng) * texture_amplitude
    gain = (1 + slope / 8 + texture) * (1 + 0.05 * generate_smooth_noise(shape, 600 * unit_px, rng))
    captured = cv2.GaussianBlur(photo * gain[..., None], (0, 0), unit_px * rng.uniform(0.35, 0.65))
    captured += rng.standard_normal((*shape, 1), np.float32) * rng.uniform(1, 3)
    return np.asarray(captured.clip(0, 255), np.uint8)


def _draw_holes(shape: tuple[int, ...], holes: tuple[Hole, ...]) -> Mask:
    mask = np.zeros(shape, np.uint8)
    for hole in holes:
        cv2.circle(mask, (hole.x, hole.y), hole.radius, 255, -1)
    return mask

"""Renders the layers of a tile as a photo. Images are float32 (3, side, side) RGB until `capture_image`."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray
from pcbscope.synthesis.sampling import (
    compute_direction,
    sample_flag,
    sample_key,
    sample_log_uniform,
    sample_streaks,
    sample_texture,
    sample_white_noise,
)
from pcbscope.synthesis.tiles.appearance import Appearance, Process, create_color
from pcbscope.synthesis.tiles.layers import HALF_COVERAGE, Circle, TileLayers, draw_circles, draw_text, shift_layer

_MAX_MATERIAL_LEVEL = 248  # exposure is limited so that clipping does not hide the copper
_LOW_CONTRAST = 14  # gray levels; with less, copper shows only by its relief


@dataclass(frozen=True, eq=False)
class Scene:
    """The light, background and camera, which a photo shares with a reference that was matched to it."""

    illumination: Array  # gain, (3, side, side)
    glare: Array  # added, (3, side, side)
    sheen: Array  # gain of bare metal, (side, side)
    background: Array
    hole_gain: float  # brightness of the background through a hole
    hole_wall_offset: Array  # x, y of a hole's far end, in radii
    light_angle: float  # radians
    edge_sigma_px: float  # width of the relief along copper edges
    blur_px: float

    @classmethod
    def from_random(cls, tile: TileLayers, appearance: Appearance, rng: np.random.Generator) -> Self:
        shape = tile.copper.shape
        process = appearance.process
        unevenness = 0.3 if process is Process.INLINE else 1
        brightest = float(max(appearance.copper.max(), appearance.substrate.max()))
        exposure = min(sample_log_uniform(0.75, 1.3, rng), _MAX_MATERIAL_LEVEL / brightest)
        shading = sample_texture(shape, rng.uniform(120, 500), rng) * rng.uniform(0, 0.13) * unevenness
        if process is not Process.INLINE and sample_flag(0.1, rng):  # a shadow's edge
            shading -= (sample_texture(shape, 300, rng) * rng.uniform(2, 12)).clip(0, 1) * rng.uniform(0.1, 0.4)
        illumination = np.minimum(np.exp(shading) * exposure, 1.03 * _MAX_MATERIAL_LEVEL / brightest)
        glare_level = sample_log_uniform(5, 60, rng) * (process is Process.MASKED and sample_flag(0.4, rng))
        glare = (sample_texture(shape, rng.uniform(100, 400), rng) * 0.5 + 0.4).clip(0, 1.3)
        glare *= min(glare_level, 0.5 * (255 - brightest * exposure))
        sheen_deviation = rng.uniform(0, 0.5 if process is Process.BARE else 0.2) * rng.random() * unevenness
        is_backlit = process is Process.BACKLIT
        return cls(
            illumination=illumination * create_color(rng.uniform(0.95, 1.05, 3)),
            glare=glare * create_color(rng.uniform(0.85, 1.05, 3)),
            sheen=np.exp(sample_texture(shape, rng.uniform(70, 300), rng) * sheen_deviation),
            background=_render_background(tile, process, rng),
            hole_gain=1 if is_backlit else sample_log_uniform(0.06 if sample_flag(0.6, rng) else 0.6, 1.1, rng),
            hole_wall_offset=rng.normal(0, 0.4, 2) * (not is_backlit and sample_flag(0.65, rng)) * unevenness,
            light_angle=rng.uniform(0, 2 * np.pi),
            edge_sigma_px=0.45 + tile.pixels_per_mm * rng.uniform(0.005, 0.05 if process is Process.MASKED else 0.02),
            blur_px=sample_log_uniform(0.35, min(0.55 + tile.pixels_per_mm / 35, 1.7), rng),
        )


def _render_background(tile: TileLayers, process: Process, rng: np.random.Generator) -> Array:
    shape = tile.copper.shape
    if process is Process.BACKLIT and sample_flag(0.7, rng):
        return np.broadcast_to(create_color(rng.uniform(225, 290)), (3, *shape))
    if process is Process.INLINE:
        return np.broadcast_to(create_color(rng.uniform(25, 110) * rng.uniform(0.9, 1.1, 3)), (3, *shape))
    color = create_color(rng.uniform(15, 245) * rng.uniform(0.92, 1.05, 3))
    pattern = sample_texture(shape, rng.uniform(1.5, 9), rng) * rng.uniform(0, 0.5) ** 2
    match sample_key({"plain": 4, "wood": 3, "grid": 3, "fabric": 1, "print": 1}, rng):
        case "wood":
            color = create_color(np.multiply((200, 160, 125), rng.uniform(0.5, 1.15) * rng.uniform(0.88, 1.12, 3)))
            pattern += sample_streaks(shape, rng.uniform(2, 9), rng.uniform(0, np.pi), rng) * rng.uniform(0.03, 0.2)
        case "grid":
            color = color * create_color(rng.uniform(0.3, 1, 3) if sample_flag(0.6, rng) else 1)
            period = sample_log_uniform(1, 10, rng) * tile.pixels_per_mm
            is_line = (np.arange(shape[0]) + rng.uniform(0, period)) % period < rng.uniform(1.5, 6)
            pattern += (is_line | is_line[:, None]) * np.float32(
                rng.uniform(*((-0.5, -0.1) if sample_flag(0.5, rng) else (0.2, 1.5)))
            )
        case "fabric":
            threads = np.sin(np.arange(shape[0], dtype=np.float32) * rng.uniform(0.4, 1.4))
            pattern += (threads + threads[:, None] - 0.5).clip(0) * rng.uniform(-0.4, 0.2)
        case "print":
            pattern += draw_text(shape[0], 2 * tile.pixels_per_mm, 6, rng) * rng.uniform(-0.9, 1)
    shadow = shift_layer(cv2.blur(tile.board, (15, 15)), 7, rng) * rng.uniform(0, 0.8)
    return np.asarray(color * ((1 + pattern) * (1 - shadow)))


def _blend_color(image: Array, color: Array, coverage: Array) -> None:
    image += (color - image) * coverage


def _compute_slope(height: Array, light_angle: float) -> Array:
    """Return the derivative of `height` per px toward the light."""
    cos, sin = compute_direction(light_angle).tolist()
    return cv2.addWeighted(cv2.Sobel(height, -1, 1, 0), cos / 8, cv2.Sobel(height, -1, 0, 1), sin / 8, 0)


class TileRenderer:
    """Renders one capture. `detail` is 1 for a photo, and 0 for an expected photo, which has no texture or glints."""

    def __init__(self, appearance: Appearance, scene: Scene, detail: float, rng: np.random.Generator):
        self.appearance = appearance
        self.scene = scene
        self.detail = detail
        self.rng = rng
        self.shape = scene.sheen.shape
        self.is_masked = appearance.process is Process.MASKED

    def render_board(self, tile: TileLayers) -> Array:
        """Return the board's surface and its background, before illumination."""
        copper = tile.copper * (1 - draw_circles(tile.marks, self.shape[0])) if tile.marks else tile.copper
        image = self.appearance.substrate * self._sample_substrate_texture(tile)
        _blend_color(image, self.appearance.copper * self._sample_copper_texture(), copper)
        self._add_relief(image, copper)
        if self.is_masked:
            self._add_finish(image, tile, copper)
        self._add_holes(image, tile)
        if tile.board.min() < 1:
            edge = (tile.board - cv2.blur(tile.board, (5, 5))).clip(0) * self.rng.uniform(0, 3)
            edge *= 1 + self._sample_noise(4, 0.6)
            _blend_color(image, self.appearance.laminate * 0.5 + self.rng.uniform(0, 150), edge.clip(0, 1))
            _blend_color(image, self.scene.background, 1 - tile.board)
        return np.asarray(image)

    def _sample_noise(self, grain_px: float, max_deviation: float) -> Array:
        if not self.detail:
            return np.zeros(self.shape, np.float32)
        return sample_texture(self.shape, grain_px, self.rng) * (max_deviation * self.rng.random())

    def _sample_substrate_texture(self, tile: TileLayers) -> Array:
        rng = self.rng
        amplitude = min(0.07, 0.14 * self.appearance.contrast / float(self.appearance.substrate.max()) + 0.012)
        gain: Array = 1 + self._sample_noise(rng.uniform(1.5, 5), 0.7 * amplitude)
        gain += self._sample_noise(40, 0.6 * amplitude)
        if not self.detail:
            return gain
        if sample_flag(0.45, rng):  # the glass weave
            phases = np.arange(self.shape[0], dtype=np.float32) * (
                2 * np.pi / rng.uniform(0.4, 0.9) / tile.pixels_per_mm
            )
            gain += (np.sin(phases) + np.sin(phases)[:, None] * rng.random()) * (amplitude * rng.random())
        if self.appearance.process is not Process.INLINE and sample_flag(0.2, rng):  # the other side's copper
            far_side = cv2.GaussianBlur(np.rot90(tile.copper).copy(), (0, 0), rng.uniform(2, 4))
            gain += far_side * (amplitude * rng.uniform(-3, 1))
        return gain

    def _sample_copper_texture(self) -> Array:
        rng = self.rng
        texture = self.appearance.texture
        if self.is_masked:
            return 1 + self._sample_noise(rng.uniform(1.5, 5), 0.03)
        gain = 1 + self._sample_noise(rng.uniform(1.3, 3), 0.02 + 0.15 * texture)
        gain += self._sample_noise(rng.uniform(5, 30), 0.01 + 0.08 * texture)
        for _ in range(rng.integers(3) if self.detail else 0):
            angle = rng.integers(2) * np.pi / 2 if sample_flag(0.6, rng) else rng.uniform(0, np.pi)
            streaks = sample_streaks(self.shape, rng.uniform(1, 2.5), angle, rng)
            gain += (streaks + 2 * texture * (streaks - 1.2).clip(0)) * (rng.uniform(0.04, 0.14) * texture)
        return np.asarray(gain * self.scene.sheen)

    def _add_relief(self, image: Array, copper: Array) -> None:
        """Shade the copper's edges, and add the glints that a glossy mask shows along them."""
        rng = self.rng
        sigma = self.scene.edge_sigma_px
        height = cv2.GaussianBlur(copper, (0, 0), sigma)
        slope = _compute_slope(height, self.scene.light_angle) * (2.5 * sigma + 0.6)
        # An expected photo has at most part of the relief.
        has_fit = self.appearance.contrast < _LOW_CONTRAST or sample_flag(0.25, rng)
        fit = 1 if self.detail else rng.uniform(0.3, 1.1) * has_fit
        shading = slope * (self.appearance.relief * fit) * (1 + self._sample_noise(70, 0.4))
        if self.detail and self.appearance.relief and self.is_masked and sample_flag(0.45, rng):
            modulation = (0.5 + self._sample_noise(90, 1) + self._sample_noise(rng.uniform(2, 8), 0.6)).clip(0, 1.5)
            facing = (np.abs(slope) if sample_flag(0.3, rng) else slope).clip(0, 1)
            shading += cv2.pow(facing, int(rng.integers(2, 7))) * modulation * sample_log_uniform(15, 130, rng)
        hue = self.appearance.copper / (float(self.appearance.copper.max()) + 1)
        image += (0.6 + 0.4 * hue) * shading
        image += self.appearance.edge_tint * (height * (1 - height) * (4 * fit))

    def _add_finish(self, image: Array, tile: TileLayers, copper: Array) -> None:
        """Add the legend, and the laminate and plated pads in the mask's openings."""
        rng = self.rng
        appearance = self.appearance
        ink = appearance.ink * (1 + self._sample_noise(2, 0.08) + 0.06 * (copper - 0.5) * self.detail)
        _blend_color(image, ink, tile.legend * (1 - tile.openings) * rng.uniform(0.85, 1))
        marks = draw_circles(tile.marks, self.shape[0])
        _blend_color(image, appearance.laminate, tile.openings * (1 - marks))
        pads = tile.openings * copper
        mottling = self._sample_noise(2, 0.2) + self._sample_noise(rng.uniform(3, 12), 0.65)
        mottling *= appearance.texture
        if self.detail and (appearance.is_soldered or sample_flag(0.55, rng)):
            dome_sigma = min(tile.pixels_per_mm * rng.uniform(0.05, 0.22), 5)
            dome = cv2.GaussianBlur(pads, (0, 0), dome_sigma)
            slope = _compute_slope(dome, self.scene.light_angle) * (2.5 * dome_sigma)
            mottling += slope * rng.uniform(0, 0.9) + (dome - 0.8) * rng.uniform(-1.2, 1.2)
        _blend_color(image, appearance.pad * (np.exp(mottling) * self.scene.sheen), pads)

    def _add_holes(self, image: Array, tile: TileLayers) -> None:
        rng = self.rng
        side = self.shape[0]
        is_open = {hole: not self._is_tented(hole, tile) for hole in tile.holes}
        if tented := [hole for hole in tile.holes if not is_open[hole]]:
            vias = cv2.GaussianBlur(draw_circles(tented, side), (0, 0), rng.uniform(0.4, 1.2))
            image *= 1 + vias * (self.appearance.via_gain - 1) * (1 + self._sample_noise(25, 0.35))
            if self.detail:
                image -= _compute_slope(vias, self.scene.light_angle).clip(max=0.1) * sample_log_uniform(10, 260, rng)
        if not (holes := [hole for hole in tile.holes if is_open[hole]]):
            return
        mouths = draw_circles(holes, side)
        if self.appearance.is_soldered:
            _blend_color(image, self.appearance.pad * np.exp(self._sample_noise(5, 0.5)), mouths)
            return
        offset_x, offset_y = self.scene.hole_wall_offset * self.detail
        far_ends = [Circle(x + offset_x * radius, y + offset_y * radius, radius * 0.9) for x, y, radius in holes]
        if self.appearance.process is not Process.BACKLIT and self.detail:
            wall_gain = np.exp(self._sample_noise(rng.uniform(2.5, 7), 0.9 if self.is_masked else 0.2))
            _blend_color(
                image, self.appearance.pad * wall_gain * rng.uniform(0.1, 0.8 if self.is_masked else 0.4), mouths
            )
            mouths = mouths * draw_circles(far_ends, side)
        _blend_color(image, self.scene.background * self.scene.hole_gain, mouths)

    def _is_tented(self, hole: Circle, tile: TileLayers) -> bool:
        x, y = (min(max(round(value), 0), self.shape[0] - 1) for value in hole[:2])
        is_via = hole.radius < 0.35 * tile.pixels_per_mm
        return self.is_masked and is_via and bool(tile.openings[y, x] < HALF_COVERAGE)


def capture_image(image: Array, scene: Scene, noise_level: float, rng: np.random.Generator) -> ImageArray:
    """Light `image` and pass it through a camera. Return uint8 (side, side, 3) RGB.

    `noise_level` is the sensor noise in gray levels. At 0 there is no sharpening or JPEG compression either.
    """
    lit = cv2.merge(list((image * scene.illumination + scene.glare).clip(0, 300)))
    blurred = cv2.GaussianBlur(lit, (0, 0), scene.blur_px * rng.uniform(0.8, 1.2))
    if not noise_level:
        return np.asarray(blurred.clip(0, 255).round(), np.uint8)
    if sample_flag(0.3, rng):
        amount = rng.uniform(0.3, 1.3)
        blurred = cv2.addWeighted(blurred, 1 + amount, cv2.GaussianBlur(blurred, (0, 0), 1.3), -amount, 0)
    height, width, _ = blurred.shape
    blurred += sample_white_noise(height, 3 * width, rng).reshape(blurred.shape) * noise_level
    pixels = np.asarray(blurred.clip(0, 255).round(), np.uint8)
    if sample_flag(0.5, rng):
        encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(72, 97))])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    return pixels

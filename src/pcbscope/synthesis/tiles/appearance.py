"""The materials of a rendered board. Colors are float32 (3, 1, 1) RGB from 0 to 255, for planar images."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from pcbscope.core.types import Array
from pcbscope.synthesis.sampling import sample_flag, sample_key, sample_log_uniform


class Process(Enum):
    """The state of the board and the way in which it is captured."""

    MASKED = auto()  # finished: solder mask, plated pads and legend
    INLINE = auto()  # clean bare copper under an AOI machine's even light
    BARE = auto()  # brushed, shiny or oxidized copper under any light
    TINNED = auto()
    BACKLIT = auto()


PROCESS_WEIGHTS = {Process.MASKED: 52, Process.INLINE: 21, Process.BARE: 14, Process.TINNED: 3, Process.BACKLIT: 10}

type Palette = dict[tuple[int, int, int], float]  # RGB, and its relative frequency

_SOLDER_MASKS: Palette = {
    (6, 62, 20): 3, (20, 105, 30): 3, (15, 125, 70): 3, (40, 85, 65): 3, (5, 135, 120): 1.5,
    (25, 75, 115): 1.5, (14, 38, 105): 2, (30, 55, 70): 1, (120, 20, 22): 1.5, (205, 25, 40): 2,
    (24, 24, 27): 2, (62, 66, 72): 1.5, (45, 22, 70): 1.2, (85, 45, 140): 0.8, (195, 197, 192): 2.5, (180, 150, 25): 1,
}  # fmt: skip
_DARK_LAMINATES: Palette = {(38, 41, 36): 4, (22, 18, 14): 3, (48, 44, 24): 2, (66, 76, 56): 2, (105, 112, 68): 2}
_LAMINATES: Palette = _DARK_LAMINATES | {
    (125, 115, 60): 4, (140, 118, 25): 3, (150, 162, 72): 3, (190, 155, 85): 3, (125, 125, 130): 3, (125, 65, 28): 2,
}  # fmt: skip
_BACKLIT_LAMINATES: Palette = {
    (205, 165, 80): 3, (220, 250, 160): 3, (165, 105, 30): 1, (160, 135, 40): 3, (220, 220, 195): 1, (120, 190, 90): 1,
}  # fmt: skip
_CLEAN_COPPER: Palette = {(208, 142, 104): 4, (220, 160, 125): 2, (178, 115, 80): 2, (205, 128, 84): 2}
_BARE_COPPER: Palette = _CLEAN_COPPER | {(230, 195, 180): 3, (165, 142, 140): 3, (205, 160, 90): 2, (95, 60, 35): 2}
_TIN: Palette = {(170, 168, 165): 3, (215, 215, 212): 2, (120, 120, 122): 1}
_PAD_METALS: Palette = _TIN | {(205, 172, 100): 3, (225, 200, 135): 1.5, (185, 155, 140): 2, (55, 56, 58): 1.5}

_LUMINANCE_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_MIN_POLARITY_CONTRAST = 6  # gray levels of luminance
_MIN_BARE_CONTRAST = 35  # gray levels in the channel that differs most
_MIN_LIGHT_MASK_LEVEL = 150  # mean gray level of a mask that takes black ink


@dataclass(frozen=True, eq=False)
class Appearance:
    """What two captures of one product have in common."""

    process: Process
    substrate: Array  # as seen through the solder mask, if there is one
    copper: Array  # likewise
    pad: Array
    laminate: Array  # in mask openings and along the board's edge
    ink: Array
    relief: float  # gray levels of shading on a copper edge that faces the light
    edge_tint: Array  # added along every copper edge, where the mask thins or pools
    texture: float  # from 0 for smooth copper to 1 for coarsely brushed copper
    roughness: float  # of the copper's edges, from 0 to 1
    via_gain: float  # brightness of a tented via's hole, relative to its pad
    is_soldered: bool  # domed solder fills the holes

    @property
    def contrast(self) -> float:
        """Gray levels between copper and substrate, in the channel that differs most."""
        return float(np.abs(self.copper - self.substrate).max())

    @property
    def luminance_contrast(self) -> float:
        """Gray levels of luminance by which copper is brighter than the substrate."""
        return float((self.copper - self.substrate).ravel() @ _LUMINANCE_WEIGHTS)

    @property
    def is_copper_dark(self) -> bool | None:
        """Whether copper has a lower luminance than the substrate; None if they hardly differ."""
        return self.luminance_contrast < 0 if abs(self.luminance_contrast) >= _MIN_POLARITY_CONTRAST else None


def create_color(values: Array | tuple[float, ...] | float) -> Array:
    """Return a gray level or three RGB `values` as a color."""
    return np.broadcast_to(np.ravel(values), 3).astype(np.float32).reshape(3, 1, 1)


def sample_color(palette: Palette, rng: np.random.Generator) -> Array:
    """Sample a color near one of `palette`, or between two of them."""
    first, second = (np.array(sample_key(palette, rng)) for _ in range(2))
    mixed = first + (second - first) * 0.4 * rng.random() ** 3
    return create_color((mixed * rng.uniform(0.8, 1.12) * rng.uniform(0.93, 1.07, 3)).clip(0, 252))


def sample_masked_colors(min_contrast: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample substrate and copper under a solder mask; copper is brighter by about `min_contrast` levels or more."""
    substrate = sample_color(_SOLDER_MASKS, rng)
    brightest = float(substrate.max())
    step = min(sample_log_uniform(min_contrast, 72, rng), 1.2 * brightest + 8, 254 - brightest)
    hue = substrate / brightest + create_color(rng.uniform(0, 0.3) * rng.uniform((0.5, 0.3, 0), 1))
    return substrate, substrate + step * hue / hue.max()


def sample_bare_colors(process: Process, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample the colors of laminate and copper for a `process` without a solder mask."""
    if process is Process.BACKLIT:
        laminate = sample_color(_BACKLIT_LAMINATES, rng)
        return laminate, laminate * rng.uniform(0, 0.4) ** 1.3 * create_color(rng.uniform(0.6, 1.3, 3))
    metals = {Process.INLINE: _CLEAN_COPPER, Process.BARE: _BARE_COPPER, Process.TINNED: _TIN}[process]
    while True:
        laminate = sample_color(_DARK_LAMINATES if process is Process.INLINE else _LAMINATES, rng)
        copper = sample_color(metals, rng)
        if np.abs(copper - laminate).max() >= _MIN_BARE_CONTRAST:
            return laminate, copper


def sample_appearance(process: Process, rng: np.random.Generator) -> Appearance:
    """Sample the materials of a board made by `process`."""
    if process is Process.MASKED:
        return _sample_masked_appearance(rng)
    laminate, copper = sample_bare_colors(process, rng)
    is_inline = process is Process.INLINE
    is_front_lit = process in (Process.BARE, Process.TINNED)
    return Appearance(
        process=process,
        substrate=laminate,
        copper=copper,
        pad=copper,
        laminate=laminate,
        ink=copper,
        relief=rng.uniform(0, 40 if is_front_lit else 8) * rng.random(),
        edge_tint=copper * rng.uniform(-0.3, 0.15) * rng.random() * (0.4 if is_inline else 1),
        texture=rng.uniform(0.1, 1) if is_front_lit else rng.uniform(0, 0.25),
        roughness=rng.uniform(0, 0.25) if is_inline else rng.random() ** 1.5,
        via_gain=1,
        is_soldered=False,
    )


def _sample_masked_appearance(rng: np.random.Generator) -> Appearance:
    substrate, copper = sample_masked_colors(17, rng)
    relief = rng.uniform(0, 32) * rng.random()
    edge_tint = (copper - substrate) * rng.uniform(-0.8, 0.8) * rng.random()
    match sample_key({"brighter": 80, "darker": 10, "relief": 10}, rng):
        case "darker":
            copper = (substrate - (copper - substrate) * rng.uniform(0.6, 0.9)).clip(0)
            copper[0] += rng.uniform(0, 8)
            relief += rng.uniform(0, 10)
        case "relief":
            copper = substrate + (copper - substrate) * rng.uniform(-0.1, 0.25)
            relief = rng.uniform(22, 55)
            edge_tint = create_color((1, rng.uniform(0.6, 1), rng.uniform(0.4, 1))) * rng.uniform(-16, 26)
    ink_level = rng.uniform(15, 55) if substrate.mean() > _MIN_LIGHT_MASK_LEVEL else rng.uniform(150, 255)
    laminate = sample_color(_LAMINATES, rng) if sample_flag(0.45, rng) else substrate * rng.uniform(0.3, 1)
    return Appearance(
        process=Process.MASKED,
        substrate=substrate,
        copper=copper,
        pad=sample_color(_PAD_METALS, rng),
        laminate=laminate,
        ink=create_color(ink_level * rng.uniform(0.88, 1.04, 3)) + (substrate - substrate.mean()) * rng.uniform(0, 0.3),
        relief=relief,
        edge_tint=edge_tint,
        texture=rng.random(),
        roughness=rng.uniform(0, 0.45),
        via_gain=rng.uniform(0.05, 0.6) if sample_flag(0.5, rng) else rng.uniform(0.6, 1.35),
        is_soldered=sample_flag(0.08, rng),
    )

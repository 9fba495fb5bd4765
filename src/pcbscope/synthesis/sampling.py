"""Random values and random fields for rendering and augmentation."""

from collections.abc import Mapping
from functools import cache

import cv2
import numpy as np

from pcbscope.core.types import Array

_NOISE_BANK_SIDE_PX = 1024


def sample_flag(probability: float, rng: np.random.Generator) -> bool:
    """Return True with `probability`."""
    return rng.random() < probability


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Sample a value from `low` to `high`, both positive, whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def sample_key[Key](weights: Mapping[Key, float], rng: np.random.Generator) -> Key:
    """Sample a key of `weights` with a probability that is proportional to its value."""
    cumulative = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))]


def compute_direction(angle: float | Array) -> Array:
    """Return the unit vector (x, y) of `angle` in radians; (2, n) for n angles."""
    return np.array([np.cos(angle), np.sin(angle)])


@cache
def _create_noise_bank() -> Array:
    bank = np.random.default_rng(0).standard_normal((_NOISE_BANK_SIDE_PX,) * 2, np.float32)
    bank.flags.writeable = False
    return bank


def sample_white_noise(height: int, width: int, rng: np.random.Generator) -> Array:
    """Return read-only float32 (height, width) standard normal noise.

    It is a window of a fixed array where one fits, which is far cheaper than generating the values.
    """
    if max(height, width) >= _NOISE_BANK_SIDE_PX:
        return rng.standard_normal((height, width), np.float32)
    top = int(rng.integers(_NOISE_BANK_SIDE_PX - height))
    left = int(rng.integers(_NOISE_BANK_SIDE_PX - width))
    return _create_noise_bank()[top : top + height, left : left + width]


def sample_texture(shape: tuple[int, ...], grain_px: float, rng: np.random.Generator) -> Array:
    """Return float32 noise of `shape` (height, width), with a deviation of about 1 and features of `grain_px`."""
    height, width = shape[-2:]
    coarse = sample_white_noise(int(height / grain_px) + 2, int(width / grain_px) + 2, rng)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def sample_streaks(shape: tuple[int, ...], width_px: float, angle: float, rng: np.random.Generator) -> Array:
    """Return float32 noise of `shape` (height, width) in streaks of `width_px` that run along `angle` in radians."""
    height, width = shape[-2:]
    cos, sin = compute_direction(angle)
    length_px = width_px * rng.uniform(12, 90)
    matrix = np.array([[cos / length_px, sin / length_px, 128], [-sin / width_px, cos / width_px, 128]])
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    source = np.ascontiguousarray(sample_white_noise(256, 256, rng))
    return cv2.warpAffine(source, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_WRAP)

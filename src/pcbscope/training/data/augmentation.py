"""Photometric augmentation: makes a crop look like another capture of another board.

Crops are uint8 (side, side, channels): a scan's copper, or a photo's RGB.
"""

from typing import Literal

import cv2
import numpy as np

from pcbscope.core.types import Array, ChannelImage
from pcbscope.synthesis.sampling import sample_flag, sample_key, sample_log_uniform, sample_texture, sample_white_noise
from pcbscope.synthesis.tiles.appearance import Process, create_color, sample_bare_colors, sample_masked_colors

_LEVELS = np.arange(256, dtype=np.float32)[:, None, None]
_MAX_MEAN_LEVEL = 235  # a saturated crop shows no defect
# Only a dark, saturated solder mask has contrast to spare and can be told from bare metal.
_MAX_RECOLORED_LEVEL = 135
_MAX_RECOLORED_CHANNEL_RATIO = 0.6  # of the darkest to the brightest channel
_TYPICAL_MASK_CONTRAST = 46  # gray levels between substrate and copper in the brightest channel
_MIN_RECOLORED_CONTRAST = 24
_RECOLORING_WEIGHTS = {"none": 36, "hue": 10, "mask": 24, "white": 14, "bare": 12, "gray": 4}


def augment_crop(
    image: ChannelImage,
    reference: ChannelImage | None,
    strength: Literal["wide", "mild", "rendered"],
    rng: np.random.Generator,
) -> ChannelImage:
    """Augment `image` and `reference`, and return their channels stacked in that order.

    A "wide" `strength` changes the solder mask, the light and the camera, and a "mild" one only the light.
    "rendered" crops are varied already, and get a slight change of light that keeps their finest defects visible.
    """
    crops = [image] if reference is None else [image, reference]
    if image.shape[2] == 1:
        crops = [augment_binarization(crop, rng) for crop in crops]
    elif strength == "mild":
        crops = [augment_illumination(crop, 0.4, rng) for crop in crops]
    elif strength == "rendered":
        crops = np.vsplit(augment_illumination(np.vstack(crops), 0.35, rng), len(crops))
    else:
        joined = augment_illumination(augment_solder_mask(np.vstack(crops), rng), rng.random(), rng)
        crops = np.vsplit(joined, len(crops))
        # Inspection matches the reference's illumination to the image's, but not perfectly.
        crops[1:] = [augment_illumination(crop, 0.25 * rng.random(), rng) for crop in crops[1:]]
        crops = [augment_blur_and_noise(crop, rng) for crop in crops]
    return np.atleast_3d(cv2.merge(crops))


def augment_binarization(crop: ChannelImage, rng: np.random.Generator) -> ChannelImage:
    """Binarize the scan `crop` again, slightly over- or under-etched and with ragged edges."""
    copper: Array = crop[..., 0]
    threshold = 127.5
    if sample_flag(0.5, rng):
        copper = cv2.GaussianBlur(copper.astype(np.float32), (0, 0), rng.uniform(0.6, 1.1))
        copper = copper + sample_texture(copper.shape, rng.uniform(2, 6), rng) * rng.uniform(0, 20)
        threshold = rng.uniform(95, 160)
    return cv2.threshold(copper, threshold, 255, cv2.THRESH_BINARY)[1].astype(np.uint8)[..., None]


def augment_solder_mask(crop: ChannelImage, rng: np.random.Generator) -> ChannelImage:
    """Give the RGB `crop` another solder mask, or none. Its texture and its bare metal remain."""
    recoloring = sample_key(_RECOLORING_WEIGHTS, rng)
    if recoloring == "none":
        return crop
    red, green, blue = cv2.split(crop)
    brightest = cv2.max(cv2.max(red, green), blue)
    darkest = cv2.min(cv2.min(red, green), blue)
    brightest_levels, darkest_levels = (np.sort(channel[::8, ::8], axis=None) for channel in (brightest, darkest))
    median_index = len(brightest_levels) // 2
    mask_level = int(brightest_levels[median_index])
    if mask_level > _MAX_RECOLORED_LEVEL or darkest_levels[median_index] > _MAX_RECOLORED_CHANNEL_RATIO * mask_level:
        return crop
    if recoloring == "gray":
        return cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if recoloring == "hue":
        # The darkest channel is the metal, and the difference of the two is the mask.
        hue = rng.random(3) ** 2
        mask_gains = hue / hue.max() * sample_log_uniform(0.6, 1.8, rng)
        offset = 60 * rng.random() ** 2
        matrix = np.column_stack([mask_gains, rng.uniform(0.7, 1.3) - mask_gains, np.full(3, offset)])
        return cv2.transform(cv2.merge([brightest, darkest]), matrix)

    if recoloring == "mask":
        substrate, copper = sample_masked_colors(_MIN_RECOLORED_CONTRAST, rng)
    elif recoloring == "white":  # the hardest mask, because it is brighter than the pads
        copper = create_color(rng.uniform(200, 240) * rng.uniform(0.98, 1.02, 3))
        substrate = copper - rng.uniform(20, 45)
    else:
        substrate, copper = sample_bare_colors(Process.BARE, rng)
    substrate_level = min(int(brightest_levels[len(brightest_levels) // 8]), 70)
    max_fraction = rng.uniform(1.4, 3) if recoloring != "bare" else rng.uniform(1, 1.6)
    copper_fractions = ((_LEVELS - substrate_level) / _TYPICAL_MASK_CONTRAST).clip(-1, max_fraction)
    table = substrate.ravel() + copper_fractions * (copper - substrate).ravel()
    recolored = cv2.applyColorMap(brightest, table.clip(0, 255).astype(np.uint8))
    if recoloring != "bare":
        metal = cv2.transform(darkest, np.outer(rng.uniform(0.8, 1.4) * rng.uniform(0.92, 1.08, 3), [1]))
    else:
        metal_table = copper.ravel() * (1 + (_LEVELS / 128 - 1) * rng.uniform(0.1, 0.5))
        metal = cv2.applyColorMap(brightest, metal_table.clip(0, 255).astype(np.uint8))
    channel_ratios = darkest / (brightest + np.float32(8))
    metal_fractions = ((channel_ratios - rng.uniform(0.2, 0.55)) / rng.uniform(0.2, 0.4)).clip(0, 1)
    return cv2.blendLinear(metal, recolored, metal_fractions, 1 - metal_fractions)


def augment_illumination(crop: ChannelImage, strength: float, rng: np.random.Generator) -> ChannelImage:
    """Change exposure, gamma and white balance. A `strength` of 1 gives from half to nearly twice the brightness."""
    gamma = sample_log_uniform(0.8, 1.25, rng) ** strength
    gain = sample_log_uniform(0.55, 1.8, rng) ** strength * 128 ** (1 - gamma)
    mean_level = max(*cv2.mean(crop[::8, ::8]), 1)
    gain = min(gain, max(_MAX_MEAN_LEVEL, mean_level) / mean_level**gamma)
    table = _LEVELS**gamma * gain * rng.uniform(0.92, 1.08, 3) ** min(2 * strength, 1)
    return cv2.LUT(crop, table.clip(0, 255).round().astype(np.uint8))


def augment_blur_and_noise(crop: ChannelImage, rng: np.random.Generator) -> ChannelImage:
    """Apply defocus or sharpening, and sensor noise, to the RGB `crop`."""
    match sample_key({"blur": 5, "sharpen": 1, "none": 4}, rng):
        case "blur":
            crop = cv2.GaussianBlur(crop, (0, 0), rng.uniform(0.3, 1.1))
        case "sharpen":
            amount = rng.uniform(0.3, 1)
            crop = cv2.addWeighted(crop, 1 + amount, cv2.GaussianBlur(crop, (0, 0), 1), -amount, 0)
    if sample_flag(0.3, rng):
        return crop
    height, width, channel_count = crop.shape
    noise = sample_white_noise(height, width * channel_count, rng).reshape(crop.shape)
    return cv2.addWeighted(crop, 1, noise, 5 * rng.random() ** 1.5, 0, dtype=cv2.CV_8U)

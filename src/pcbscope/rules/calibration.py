"""Measures the etch bias and the precision of one capture, and derives the tolerances of the checks from them."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from pcbscope.core.types import Array, CopperMask
from pcbscope.rules.config import RuleConfig
from pcbscope.rules.findings import Material
from pcbscope.rules.geometry import MAX_STRAIGHT_TAPER, ReferenceGeometry
from pcbscope.rules.profiles import is_fully_valid, measure_extents

_MAX_SAMPLE_COUNT = 400
_MIN_SAMPLE_COUNT = 16
_SPREAD_PERCENTILE = 90  # a median would be zero for the quantized widths of a binarized scan
_SPREAD_PERCENTILE_SIGMAS = 1.645
_HAIRLINE_MARGIN_SIGMAS = 3.0  # of noise, between the hairline threshold and a hairline at the detection limit
_MAX_HAIRLINE_CONTRAST = 0.98
_INTERPOLATION_BLUR_PX = 0.5  # that resampling into the aligned frame adds


@dataclass(frozen=True)
class Calibration:
    """The tolerances for one capture, in px of the aligned frame."""

    etch_bias_px: float | None  # None if the reference has too few cross sections in view
    width_noise_px: float  # a width that differs from the board's mean by less is no evidence of a defect
    misregistration_px: float  # the sideways shift that 90% of the features stay within
    edge_tolerance_px: float  # how far misregistration and raggedness may move an edge
    min_checked_width_px: float  # narrower features are excluded from the checks
    min_feature_width_px: float  # narrower features are reported as uninspected
    hairline_contrast: float
    detection_limit_px: float

    def get_bias_loss(self, material: Material) -> float:
        """Return the px of width that the etch bias takes from every feature of `material`; negative if it adds."""
        return -2 * material * (self.etch_bias_px or 0.0)

    def get_edge_tolerance(self, material: Material) -> float:
        """Return the px by which an edge may lie inside the reference's `material`, with the etch bias."""
        return self.edge_tolerance_px + max(self.get_bias_loss(material) / 2, 0)


def calibrate_capture(mask: CopperMask, geometry: ReferenceGeometry, config: RuleConfig) -> Calibration:
    """Compare a sample of the cross sections of `geometry` with `mask`."""
    min_checked_width = max(config.min_feature_width_px, config.min_feature_width_sigmas * mask.blur_px)
    growth, shifts = _measure_sample(mask, geometry, min_checked_width)
    if len(growth) >= _MIN_SAMPLE_COUNT:
        etch_bias = _compute_midmean(growth) / 2
        width_sigma = _compute_percentile(np.abs(growth - 2 * etch_bias)) / _SPREAD_PERCENTILE_SIGMAS
        misregistration = _compute_percentile(np.abs(shifts))
    else:
        etch_bias = None
        width_sigma = config.max_width_noise_px / config.width_noise_sigmas
        misregistration = config.min_edge_tolerance_px / 2
    width_noise = max(config.width_noise_sigmas * width_sigma, config.min_width_noise_px)
    width_noise = max(min(width_noise, config.max_width_noise_px), 2 * mask.edge_uncertainty_px)
    # One edge accounts for half of a width's noise; the blur rounds corners by about its sigma.
    edge_tolerance = 1.5 * misregistration + width_noise / 2 + mask.blur_px / 2 + 0.5
    noise_sigmas = config.hairline_noise_sigmas if geometry.is_ideal else config.golden_hairline_noise_sigmas
    hairline_contrast = max(config.min_hairline_contrast, noise_sigmas * mask.noise)
    widths = (geometry.find_narrowest_width(material, min_checked_width) for material in Material)
    detection_limit = compute_detection_limit(mask, hairline_contrast, min(filter(None, widths), default=math.inf))
    return Calibration(
        etch_bias_px=etch_bias,
        width_noise_px=width_noise,
        misregistration_px=misregistration,
        edge_tolerance_px=min(
            max(edge_tolerance, config.min_edge_tolerance_px), config.max_edge_tolerance_px + mask.edge_uncertainty_px
        ),
        min_checked_width_px=min_checked_width,
        # The loss of two thirds of a feature's width must exceed the noise.
        min_feature_width_px=max(min_checked_width, 1.5 * width_noise),
        hairline_contrast=hairline_contrast,
        detection_limit_px=max(detection_limit, config.min_detection_limit_px),
    )


def compute_detection_limit(mask: CopperMask, hairline_contrast: float, feature_width: float) -> float:
    """Return the px of the narrowest line whose blurred peak exceeds `hairline_contrast` in spite of the noise.

    The line crosses a feature of `feature_width` px, which the blur has already made fainter.
    """
    blur = math.hypot(mask.blur_px, _INTERPOLATION_BLUR_PX)
    feature_contrast = math.erf(feature_width / (2 * math.sqrt(2) * blur))
    peak = min((hairline_contrast + _HAIRLINE_MARGIN_SIGMAS * mask.noise) / feature_contrast, _MAX_HAIRLINE_CONTRAST)
    return 2 * blur * NormalDist().inv_cdf((1 + peak) / 2)


def _measure_sample(mask: CopperMask, geometry: ReferenceGeometry, min_width: float) -> tuple[Array, Array]:
    """Return, for a sample of sections, the px of copper gained across each, and the shift of its center."""
    sections = geometry.sections
    indices = np.flatnonzero((sections.tapers <= MAX_STRAIGHT_TAPER) & (sections.widths >= min_width))
    sample = sections[indices[:: len(indices) // _MAX_SAMPLE_COUNT + 1]]
    sample = sample[is_fully_valid(sample, mask.valid, margin=2)]
    extents = measure_extents(mask.fraction, sample)
    widths = extents.sum(axis=1)
    # A feature that is gone is a defect, and says nothing about the capture.
    is_present = widths > 0
    growth = (widths - sample.widths) * sample.materials
    return growth[is_present], (extents[:, 1] - extents[:, 0])[is_present] / 2


def _compute_midmean(values: Array) -> float:
    """The mean without the lowest and the highest tenth: it ignores defects, and resolves less than a pixel."""
    trimmed_count = len(values) // 10
    return float(np.sort(values)[trimmed_count : len(values) - trimmed_count].mean())


def _compute_percentile(values: Array) -> float:
    rank = len(values) * _SPREAD_PERCENTILE // 100
    return float(np.partition(values, rank)[rank])

"""A robust model of two materials' colors, which vary smoothly over a board.

It is fitted from coarse to fine. A sample that has the other material's color never counts, so a large fault cannot
become the normal color of its neighborhood, while smooth changes of illumination are followed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pcbscope.core.types import Array, ImageArray
from pcbscope.segmentation.sampling import ColorSamples

FIT_SIGMAS_CELLS = (32, 16, 8, 8, 4, 4)
NOISE_SIGMA_CELLS = 6
COVARIANCE_SIGMA_CELLS = 12
PRIOR_WEIGHT = 0.01  # where a material has fewer samples per cell than this, it keeps the coarser estimate
OTHER_MATERIAL_RADIUS_CONTRASTS = 0.5
OUTLIER_SCALE_CONTRASTS = 1.0
MIN_OUTLIER_SCALE_LEVELS = 16
COVARIANCE_SHRINKAGE = 0.1  # towards brightness, since JPEG stores color at half the resolution
MIN_VARIANCE_LEVELS = 2.0
MAX_COHERENT_ERROR_LEVELS = 10  # a larger error that neighbors share is a fault, and not noise
BAND_HEIGHT_PX = 8

_SUM_CHANNELS = np.ones((1, 3), np.float32)


@dataclass(frozen=True, eq=False)
class ColorModel:
    """Fields on the sample grid, as float32 (rows, columns, ...)."""

    background: Array  # RGB of the second material
    difference: Array  # RGB of the first material minus `background`
    projection: Array  # 4 coefficients that map R, G, B, 1 to the fraction of the first material
    noise: Array  # the standard deviation of that fraction

    @cached_property
    def contrast(self) -> Array:
        """The length of `difference`, in gray levels."""
        return np.asarray(np.sqrt(_compute_dot(self.difference, self.difference)))

    def compute_fraction(self, photo: ImageArray, cell_size: int) -> Array:
        """Return the first material's fraction in each pixel of the RGB `photo`, as uint8 (height, width)."""
        height, width = photo.shape[:2]
        fraction = np.empty((height, width), np.uint8)
        # The coefficients change slowly, so a few rows share theirs. Such a band also stays in the CPU's cache.
        band_count = math.ceil(len(self.projection) * cell_size / BAND_HEIGHT_PX)
        size = (self.projection.shape[1] * cell_size, band_count)
        *weights, offset = (cv2.resize(field, size)[:, :width] for field in cv2.split(255 * self.projection))
        for index, top in enumerate(range(0, height, BAND_HEIGHT_PX)):
            band = np.s_[top : top + BAND_HEIGHT_PX]
            red, green, blue = cv2.split(photo[band])
            total = red * weights[0][index]
            total += green * weights[1][index]
            total += blue * weights[2][index]
            total += offset[index]
            fraction[band] = cv2.convertScaleAbs(cv2.max(total, 0))
        return fraction

    def compute_fraction_at(self, colors: Array, cells: Array) -> Array:
        """Return the uint8 fraction for `colors` (count, 3), which lie in the flat grid indices `cells`."""
        coefficients = self.projection.reshape(-1, 4)[cells]
        fraction = np.einsum("ij,ij->i", coefficients[:, :3], colors) + coefficients[:, 3]
        return np.asarray((fraction.clip(0, 1) * 255).round(), np.uint8)


def fit_color_model(foreground: ColorSamples, background: ColorSamples) -> ColorModel:
    """Fit the local colors of two materials, each of which has at least one sample, and their discriminant."""
    samples = (foreground, background)
    means = [np.full_like(material.colors, material.median) for material in samples]
    weights = [material.weights for material in samples]
    for level, sigma in enumerate(FIT_SIGMAS_CELLS):
        residuals = [material.colors - mean for material, mean in zip(samples, means, strict=True)]
        weights = _weigh_samples(samples, means, residuals, excludes_other_material=level > 0)
        sums = [_sum_locally(*pair, sigma) for pair in zip(residuals, weights, strict=True)]
        means = _update_means(means, sums)
    difference = means[0] - means[1]
    residuals = [material.colors - mean for material, mean in zip(samples, means, strict=True)]
    direction = _compute_discriminant(difference, residuals, weights)
    projection = np.dstack([direction, -_compute_dot(direction, means[1])])
    contrast = np.sqrt(_compute_dot(difference, difference))
    errors = [_compute_dot(direction, residual) for residual in residuals]
    # An error away from the other material never changes a pixel's class.
    errors = [(-errors[0]).clip(-0.5, 1), errors[1].clip(-0.5, 1)]
    noises = [
        _estimate_noise(error, material.weights, contrast) for error, material in zip(errors, samples, strict=True)
    ]
    return ColorModel(means[1], difference, projection, np.sqrt((noises[0] + noises[1]) / 2))


def _compute_dot(first: Array, second: Array) -> Array:
    return cv2.transform(first * second, _SUM_CHANNELS)


def _weigh_samples(
    samples: tuple[ColorSamples, ColorSamples],
    means: list[Array],
    residuals: list[Array],
    excludes_other_material: bool,
) -> list[Array]:
    difference = means[0] - means[1]
    squared_contrast = _compute_dot(difference, difference)
    squared_scale = np.maximum(squared_contrast * OUTLIER_SCALE_CONTRASTS**2, MIN_OUTLIER_SCALE_LEVELS**2)
    weights = []
    for material, residual, other_mean in zip(samples, residuals, means[::-1], strict=True):
        weight = material.weights / (1 + _compute_dot(residual, residual) / squared_scale) ** 2
        if excludes_other_material:
            to_other = material.colors - other_mean
            weight *= _compute_dot(to_other, to_other) > squared_contrast * OTHER_MATERIAL_RADIUS_CONTRASTS**2
        weights.append(weight)
    return weights


def _sum_locally(values: Array, weights: Array, sigma: float) -> Array:
    """Blur the weighted `values` and the `weights`, which become the last channel, at a reduced size."""
    channels = [channel * weights for channel in cv2.split(values)]
    stride = sigma / 2
    size = [max(round(side / stride), 1) for side in weights.shape[::-1]]
    reduced = cv2.resize(cv2.merge([*channels, weights]), size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(reduced, (0, 0), sigma / stride)


def _update_means(means: list[Array], sums: list[Array]) -> list[Array]:
    """Move both materials by their common residual, which is illumination, and then each by the rest of its own."""
    total = sums[0] + sums[1]
    common = total[..., :3] / (total[..., 3:] + PRIOR_WEIGHT)
    updated = []
    for mean, local_sum in zip(means, sums, strict=True):
        weight = local_sum[..., 3:]
        step = common + (local_sum[..., :3] - weight * common) / (weight + PRIOR_WEIGHT)
        updated.append(mean + cv2.resize(step, mean.shape[1::-1]))
    return updated


def _compute_discriminant(difference: Array, residuals: list[Array], weights: list[Array]) -> Array:
    """Fisher's direction, which ignores texture and glints, scaled so that `difference` projects to 1."""
    size = difference.shape[1::-1]
    covariance: Array = np.zeros((1, 1, 3, 3), np.float32)
    for residual, weight in zip(residuals, weights, strict=True):
        sums = [_sum_locally(residual * residual[..., [axis]], weight, COVARIANCE_SIGMA_CELLS) for axis in range(3)]
        rows = [local_sum[..., :3] / (local_sum[..., 3:] + PRIOR_WEIGHT) for local_sum in sums]
        covariance = covariance + np.stack(rows, axis=2)
    variance = np.trace(covariance, axis1=2, axis2=3)[..., None, None]
    inverse = np.linalg.inv(covariance + (COVARIANCE_SHRINKAGE * variance + MIN_VARIANCE_LEVELS) * np.eye(3))
    inverse = (inverse * (variance + 1)).astype(np.float32)
    direction = cv2.merge([_compute_dot(cv2.resize(inverse[:, :, axis], size), difference) for axis in range(3)])
    return np.asarray(direction / (_compute_dot(direction, difference)[..., None] + 1e-3))


def _estimate_noise(errors: Array, weights: Array, contrast: Array) -> Array:
    """The local variance of `errors`: that between neighboring samples, or the small errors that they share."""

    def average_locally(values: Array, value_weights: Array) -> Array:
        local_sum = _sum_locally(values, value_weights, NOISE_SIGMA_CELLS)
        overall = (values * value_weights).sum() / max(value_weights.sum(), 1)
        mean = (local_sum[..., 0] + PRIOR_WEIGHT * overall) / (local_sum[..., 1] + PRIOR_WEIGHT)
        return np.asarray(cv2.resize(mean, errors.shape[::-1]))

    neighbor_weights = cv2.blur(weights, (3, 3))
    neighbor_errors = cv2.blur(errors * weights, (3, 3)) / (neighbor_weights + 1e-6)
    texture = average_locally(
        1.3 * (errors - neighbor_errors) ** 2, weights
    )  # a sample is part of its own neighborhood
    shared = average_locally(np.minimum(errors**2, (MAX_COHERENT_ERROR_LEVELS / (contrast + 1e-3)) ** 2), weights)
    return np.asarray(np.maximum(texture, shared))

"""Fits a homography and a smooth displacement field to measured offsets, robustly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcbscope.core.transforms import create_scaling, create_translation
from pcbscope.core.types import Array
from pcbscope.registration.transform import Registration, create_point_grid

# Standard deviations of the parameters' priors, in units of half the board's long side.
_HOMOGRAPHY_SIGMAS = (0.2, 0.2, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05)
_RADIAL_SIGMAS = (0.01, 0.008)  # lens distortion about the board's center: the third and fifth powers
_QUADRATIC_SIGMA = 0.002  # lens distortion about another center, and bow
_LOCAL_SIGMA = 0.001  # each Gaussian basis function
_BASIS_COUNT = 7  # Gaussian basis functions along the board's long side
_GRID_NODE_COUNT = 41


class Constraints(NamedTuple):
    """Measurements that the reference's `points` (count, 2) appear `offsets` further along their unit `normals`.

    All lengths are in reference px. `weights` are inverse variances.
    """

    points: Array
    normals: Array
    offsets: Array
    weights: Array


class Anchors(NamedTuple):
    """Weak measurements that the reference's `points` appear at `targets` in the file frame, along their `normals`.

    They decide only where there are no constraints, as in a corner of the board without copper.
    """

    points: Array
    normals: Array
    targets: Array
    weights: Array


def fit_registration(
    registration: Registration,
    constraints: Constraints,
    outlier_scales: Sequence[float],
    with_displacement: bool,
    nuisance: Array | None = None,
    prior_factor: float = 1.0,
    anchors: Anchors | None = None,
) -> tuple[Registration, Array]:
    """Update `registration` so that it explains `constraints`, by iteratively reweighted least squares.

    There is one iteration for each of `outlier_scales`: the residual, in reference px, at which a measurement's weight
    falls to a quarter. The displacement field is refitted only `with_displacement`. Each column of `nuisance`
    (count, columns) is the offset that one standard deviation of an effect other than the geometry causes, such as etch
    bias. `prior_factor` scales the expected size of the change to the homography.

    Returns the new registration and the coefficients of those columns.
    """
    points, normals, offsets, weights = constraints
    nuisance = np.empty((len(points), 0)) if nuisance is None else nuisance
    is_constraint = np.ones(len(points))
    if anchors is not None:
        anchor_offsets = ((registration.map_to_reference(anchors.targets) - anchors.points) * anchors.normals).sum(
            axis=1
        )
        extra = Constraints(anchors.points, anchors.normals, anchor_offsets, anchors.weights)
        points, normals, offsets, weights = map(np.concatenate, zip(constraints, extra, strict=True))
        nuisance = np.pad(nuisance, ((0, len(anchor_offsets)), (0, 0)))
        is_constraint = np.pad(is_constraint, (0, len(anchor_offsets)))
    half_extent = (registration.bounds[2:] - registration.bounds[:2]) / 2
    radius = float(half_extent.max())
    extent = (float(half_extent[0] / radius), float(half_extent[1] / radius))
    normalized = (points - registration.center) / radius
    blocks = [nuisance, _compute_homography_columns(normalized, normals) * (radius * prior_factor)]
    targets = offsets
    if with_displacement:
        blocks.append(_compute_displacement_columns(normalized, normals, extent) * radius)
        targets = offsets + (registration.interpolate_displacement(points) * normals).sum(axis=1)
    design = np.hstack(blocks)
    residuals = offsets
    solution = np.zeros(design.shape[1])
    for outlier_scale in outlier_scales:
        root_weights = np.sqrt(weights) / (1 + is_constraint * (residuals / outlier_scale) ** 2)
        weighted = design * root_weights[:, None]
        solution = np.linalg.solve(weighted.T @ weighted + np.eye(len(solution)), (targets * root_weights) @ weighted)
        residuals = targets - design @ solution
    nuisance_values, homography_values, field_values = np.split(solution, np.cumsum([nuisance.shape[1], 8]))

    shift_x, shift_y, xx, xy, yx, yy, tilt_x, tilt_y = homography_values * _HOMOGRAPHY_SIGMAS * prior_factor
    update = np.array([(1 + xx, xy, shift_x), (yx, 1 + yy, shift_y), (tilt_x, tilt_y, 1)])
    from_normalized = create_translation(registration.center) @ create_scaling(radius)
    to_reference = from_normalized @ np.linalg.inv(from_normalized @ update) @ registration.to_reference
    displacement = _evaluate_field(field_values, extent) * radius if with_displacement else registration.displacement
    fitted = replace(registration, to_reference=to_reference, displacement=displacement, is_identity=False)
    return fitted, nuisance_values


def _compute_homography_columns(points: Array, normals: Array) -> Array:
    x, y = points.T
    normal_x, normal_y = normals.T
    radial = x * normal_x + y * normal_y
    columns = [normal_x, normal_y, x * normal_x, y * normal_x, x * normal_y, y * normal_y, -x * radial, -y * radial]
    return np.asarray(np.column_stack(columns) * _HOMOGRAPHY_SIGMAS)


def _compute_displacement_columns(points: Array, normals: Array, extent: tuple[float, float]) -> Array:
    basis = _compute_basis(points, extent)
    radial = _compute_radial_gains(points, extent) * (points * normals).sum(axis=1, keepdims=True)
    return np.hstack([radial, basis * normals[:, :1], basis * normals[:, 1:]])


def _evaluate_field(values: Array, extent: tuple[float, float]) -> Array:
    nodes, gains, basis = _get_grid_terms(extent)
    radial_values, basis_values = np.split(values, [len(_RADIAL_SIGMAS)])
    field = nodes * (gains @ radial_values)[:, None] + basis @ basis_values.reshape(2, -1).T
    return np.asarray(field.reshape(_GRID_NODE_COUNT, _GRID_NODE_COUNT, 2))


@lru_cache(maxsize=8)
def _get_grid_terms(extent: tuple[float, float]) -> tuple[Array, Array, Array]:
    nodes = create_point_grid(*(np.linspace(-half, half, _GRID_NODE_COUNT) for half in extent))
    return nodes, _compute_radial_gains(nodes, extent), _compute_basis(nodes, extent)


def _compute_radial_gains(points: Array, extent: tuple[float, float]) -> Array:
    """Return the relative change of the distance from the center (count, terms) for each term of the lens model."""
    squared = (points**2).sum(axis=1) / (extent[0] ** 2 + extent[1] ** 2)
    return np.asarray(np.column_stack([squared, squared**2]) * _RADIAL_SIGMAS)


def _compute_basis(points: Array, extent: tuple[float, float]) -> Array:
    """Return the scalar basis functions (count, functions) of a board that spans -`extent` to `extent`."""
    spacing = 2 / (_BASIS_COUNT - 1)
    gaussians = []
    for coordinates, half in zip(points.T, extent, strict=True):
        centers = np.linspace(-half, half, max(round(2 * half / spacing), 1) + 1)
        gaussians.append(np.exp(-0.5 * ((coordinates[:, None] - centers) / (0.8 * spacing)) ** 2))
    local = _LOCAL_SIGMA * gaussians[0][:, :, None] * gaussians[1][:, None]
    x, y = points.T
    quadratic = _QUADRATIC_SIGMA * np.column_stack([x * x, x * y, y * y])
    return np.hstack([quadratic, local.reshape(len(points), -1)])

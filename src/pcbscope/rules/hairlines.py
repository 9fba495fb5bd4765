"""Finds opens and shorts so fine that the blur keeps them from crossing the edge level."""

import numpy as np

from pcbscope.core.types import Array
from pcbscope.rules.context import CheckContext
from pcbscope.rules.profiles import CrossSections, convert_to_material, sample_lines

_FLANK_PX = 5  # on each side of a hairline, where the material is intact again
_CENTER_SEARCH_PX = 1
_LINE_POSITIONS = np.linspace(-0.5, 0.5, 9, dtype=np.float32)  # across the feature, in widths
_BATCH_SIZE = 1024


def find_hairlines(context: CheckContext, drops: CrossSections) -> CrossSections:
    """Return those of the centerline pixels `drops` that lie in a dip across the whole feature.

    The dip is measured along the feature, against the capture's own level before and after it, so that illumination
    and blur cancel. The reference's dip at the same position is subtracted.
    """
    if not len(drops):
        return drops
    threshold = context.calibration.hairline_contrast
    tolerance = round(context.calibration.edge_tolerance_px)
    dips = _measure_centerline_dips(context.mask.fraction, drops, _CENTER_SEARCH_PX)
    dips -= _measure_centerline_dips(context.geometry.copper, drops, _CENTER_SEARCH_PX + tolerance)
    candidates = drops[dips >= threshold]
    is_hairline = np.zeros(len(candidates), bool)
    for start in range(0, len(candidates), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        is_hairline[batch] = _measure_spanning_dips(context.mask.fraction, candidates[batch]) >= threshold
    return candidates[is_hairline]


def _sample_along(image: Array, lines: CrossSections, steps: Array) -> Array:
    return convert_to_material(sample_lines(image, lines.centers, lines.tangents, steps), lines.materials)


def _measure_centerline_dips(image: Array, lines: CrossSections, search: int) -> Array:
    """Return the depth (count,), from 0 to 1, of the deepest dip within `search` px of each center."""
    profiles = _sample_along(image, lines, np.arange(-search - _FLANK_PX, search + _FLANK_PX + 1))
    before = np.maximum.accumulate(profiles, axis=1)
    after = np.maximum.accumulate(profiles[:, ::-1], axis=1)[:, ::-1]
    depths = np.minimum(before, after) - profiles
    return np.asarray(depths[:, _FLANK_PX:-_FLANK_PX].max(axis=1) / 255)


def _measure_spanning_dips(image: Array, sections: CrossSections) -> Array:
    """Return the depth (count,) that a dip has on every line along the feature, from one edge to the other.

    A line that stays high shows that the feature has only moved sideways, or that the dip is a spot.
    """
    offsets = (sections.widths[:, None] * _LINE_POSITIONS).ravel()
    lines = sections[np.repeat(np.arange(len(sections)), len(_LINE_POSITIONS))]
    lines = lines.translate(lines.normals * offsets[:, None])
    # A hairline may cross the feature at up to 45 degrees.
    searches = np.abs(offsets)[:, None] + _CENTER_SEARCH_PX
    half_length = int(searches.max()) + _FLANK_PX
    steps = np.arange(-half_length, half_length + 1)
    profiles = _sample_along(image, lines, steps)
    lowest = np.where(np.abs(steps) <= searches, profiles, 255).min(axis=1).reshape(len(sections), -1).max(axis=1)
    center = profiles[len(_LINE_POSITIONS) // 2 :: len(_LINE_POSITIONS)]
    before = center[:, half_length - _FLANK_PX - _CENTER_SEARCH_PX : half_length].max(axis=1)
    after = center[:, half_length : half_length + _FLANK_PX + _CENTER_SEARCH_PX].max(axis=1)
    return np.asarray((np.minimum(before, after).astype(np.float32) - lowest) / 255)

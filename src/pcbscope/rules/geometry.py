"""Everything that the rule checks derive from the reference alone."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import cv2
import numpy as np

from pcbscope.core.types import Array, Hole, Mask, NetPoint
from pcbscope.rules.centerlines import DISTANCE_STEPS_PER_PX, extract_centerlines, select_sections
from pcbscope.rules.findings import Material
from pcbscope.rules.fine_features import FineFeature, classify_runs, find_faint_runs, find_fine_runs
from pcbscope.rules.golden import GoldenFeatures, find_golden_features, is_distinct
from pcbscope.rules.hole_set import HoleSet
from pcbscope.rules.nets import NetMap
from pcbscope.rules.profiles import CrossSections, convert_to_material, find_points, get_pixels

# Copper or substrate that is wider than this is an area, such as a pour, and has no percent limit.
_WIDE_FEATURE_MM = 1.5
_WIDE_FEATURE_WIDTHS = 5.0  # the same in median feature widths, if the resolution is unknown
_WIDE_FEATURE_BOUNDS_PX = (40.0, 160.0)
_SECTION_WIDTH_FACTOR = 1.25  # sections reach beyond that width, so that a feature just below it is covered
MAX_STRAIGHT_TAPER = 0.1
_MAX_SLIVER_WIDTH_MM = 0.09  # fabs remove or fill what is narrower
_SLIVER_MARGIN_PX = 1
_MIN_SEAM_PIXELS_PER_MM = 20  # from here up, a gap of half a pixel cannot be etched: it is a seam between polygons
_MIN_NARROWEST_SECTION_COUNT = 8  # a width counts as the narrowest only if this many sections have it
_NARROWEST_IDEAL_FRACTION = 0.0005  # and this fraction of them, so that a few pinch points do not set it
_NARROWEST_SEGMENTED_FRACTION = 0.02  # the same in a reference with ragged edges
_EDGE_SAMPLE_ROWS = 256  # the image height divided by this is the stride at which edge pixels are sampled


class ReferenceGeometry:
    """The reference's conductors, gaps, holes and nets in the aligned frame. Threads may share it.

    `copper` is the copper fraction, uint8 (height, width), with drill-file holes not cut out. `board` is the filled
    outline, if there is one. `is_ideal` says that `copper` was drawn from Gerbers, and not segmented from a capture.
    """

    def __init__(
        self,
        copper: Array,
        board: Mask | None = None,
        holes: Sequence[Hole] = (),
        net_points: Sequence[NetPoint] = (),
        pixels_per_mm: float | None = None,
        is_ideal: bool = True,
    ) -> None:
        self.copper = np.ascontiguousarray(copper)
        self.board = board
        self.holes = tuple(holes)
        self.drilled_holes = HoleSet.from_holes(self.holes)
        self.net_points = tuple(net_points)
        self.pixels_per_mm = pixels_per_mm
        self.is_ideal = is_ideal
        self._edge_sample_stride = max(len(copper) // _EDGE_SAMPLE_ROWS, 1)

        self.signed_distance, centerlines = extract_centerlines(self.copper)
        golden = GoldenFeatures([], []) if is_ideal else find_golden_features(self.copper)
        self.golden_holes = HoleSet.from_holes(golden.holes)
        for window in golden.specks:
            self.signed_distance[window] = 0  # takes the speck out of all checks
        if board is not None:
            centerlines = centerlines[get_pixels(board, centerlines.centers) > 0]
        self.wide_feature_px = self._select_wide_feature_width(centerlines)
        sections = select_sections(self.copper, centerlines, self.wide_feature_px * _SECTION_WIDTH_FACTOR)
        if is_ideal and pixels_per_mm:
            self._exclude_slivers(sections[sections.widths < _MAX_SLIVER_WIDTH_MM * pixels_per_mm])
        if not is_ideal:
            sections = sections[is_distinct(self.copper, sections)]
            centerlines = centerlines[is_distinct(self.copper, centerlines)]
        self.sections = sections[get_pixels(self.signed_distance, sections.centers) != 0]
        self.centerlines = centerlines[get_pixels(self.signed_distance, centerlines.centers) != 0]
        # Flat indices into an image of the reference's shape, and the reference's fraction of each one's material.
        self.centerline_indices = self.centerlines.centers.astype(np.intp) @ (1, copper.shape[1])
        self.centerline_levels = convert_to_material(
            self.copper.take(self.centerline_indices), self.centerlines.materials
        )
        is_straight = self.sections.tapers <= MAX_STRAIGHT_TAPER
        self._sorted_straight_widths = {
            material: np.sort(self.sections.widths[is_straight & (self.sections.materials == material)])
            for material in Material
        }
        self.get_fine_features = lru_cache(maxsize=8)(self._find_fine_features)

    @cached_property
    def nets(self) -> NetMap:
        """Built on first use: a board without an open, a short or a fine gap does not need it."""
        return NetMap(self.copper, self.net_points)

    @cached_property
    def edge_points(self) -> Array:
        """A uniform sample (count, 2) of the pixels on the board's copper edges."""
        stride = self._edge_sample_stride
        parts = []
        # One diagonal of each block of stride x stride pixels, so that no row or column is skipped.
        for offset in range(stride):
            grid = np.s_[offset::stride, offset::stride]
            is_edge = self.signed_distance[grid] == DISTANCE_STEPS_PER_PX // 2
            if self.board is not None:
                is_edge &= self.board[grid] > 0
            parts.append(find_points(is_edge) * stride + offset)
        return np.concatenate(parts)

    @cached_property
    def is_hole_compound(self) -> Array:
        """For each of `holes`, whether it overlaps another, as the segments of a routed path do. It has no own rim."""
        return self.drilled_holes.find_overlapping()

    @property
    def edge_length_px(self) -> int:
        """The approximate total length of the copper edges."""
        return len(self.edge_points) * self._edge_sample_stride

    @property
    def min_width_px(self) -> float | None:
        """The width of the narrowest conductor, or None if there is none."""
        return self.find_narrowest_width(Material.COPPER)

    @property
    def min_spacing_px(self) -> float | None:
        """The width of the narrowest gap, or None if there is none."""
        return self.find_narrowest_width(Material.GAP)

    def find_narrowest_width(self, material: Material, min_width: float = 0.0) -> float | None:
        """Return the px of the narrowest straight feature of `material` that is at least `min_width` px wide."""
        widths = self._sorted_straight_widths[material]
        widths = widths[widths.searchsorted(np.float32(min_width)) :]
        fraction = _NARROWEST_IDEAL_FRACTION if self.is_ideal else _NARROWEST_SEGMENTED_FRACTION
        rank = max(_MIN_NARROWEST_SECTION_COUNT, round(len(widths) * fraction))
        return float(widths[rank]) if len(widths) > rank else None

    def find_net_names(self, points: Array) -> tuple[str, ...] | None:
        """Return the sorted names of the nets at the copper pixels `points` (count, 2), or None if none is named."""
        return self.nets.find_names(points) if self.net_points else None

    def convert_to_px(self, length_mm: float | None) -> float | None:
        """Convert `length_mm`; the result is None if it or the resolution is unknown."""
        return None if length_mm is None or not self.pixels_per_mm else length_mm * self.pixels_per_mm

    def _find_fine_features(self, min_width: float) -> list[FineFeature]:
        narrow = self.sections[self.sections.widths < min_width]
        features = find_fine_runs(narrow, self.copper, self.is_ideal, lambda: self.nets)
        if self.is_ideal:
            features += find_faint_runs(self.copper, self.signed_distance, Material.COPPER)
            if (self.pixels_per_mm or 0) < _MIN_SEAM_PIXELS_PER_MM:
                features += find_faint_runs(self.copper, self.signed_distance, Material.GAP)
        return features

    def _exclude_slivers(self, narrow: CrossSections) -> None:
        """Take out of all checks the copper and gaps that are too narrow to etch, if no net depends on them."""
        for run, is_needed in classify_runs(narrow, 0, self.copper, lambda: self.nets):
            if not is_needed:
                radius = round(float(run.widths.max()) / 2) + _SLIVER_MARGIN_PX
                for center in np.rint(run.centers).astype(int).tolist():
                    cv2.circle(self.signed_distance, center, radius, (0,), cv2.FILLED)

    def _select_wide_feature_width(self, centerlines: CrossSections) -> float:
        width = self.convert_to_px(_WIDE_FEATURE_MM)
        if width is None:
            widths = centerlines.widths[:: len(centerlines) // 1000 + 1]
            width = _WIDE_FEATURE_WIDTHS * float(np.median(widths)) if len(widths) else 0.0
        return float(np.clip(width, *_WIDE_FEATURE_BOUNDS_PX))

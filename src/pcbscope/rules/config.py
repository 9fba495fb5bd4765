"""Thresholds of the rule checks. Lengths are in px of the aligned frame; contrasts are fractions of 255."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RuleConfig:
    """What the checks attribute to the capture, and not to the board. The acceptance limits are in `Limits`."""

    # A conductor or gap is checked if it is at least this wide, and this many blur sigmas wide.
    min_feature_width_px: float = 2.5
    min_feature_width_sigmas: float = 2.5
    # Below this, the blur itself narrows a feature, so only its connectivity is checked.
    min_measured_width_sigmas: float = 3.0

    # A width must differ from the board's mean by this many standard deviations of the widths, within the bounds.
    width_noise_sigmas: float = 4.5
    min_width_noise_px: float = 1.2
    max_width_noise_px: float = 3.0
    # Against a golden photo, whose edges may be soft, it must also change the fraction by this much.
    min_width_contrast: float = 0.35
    # A violation by less than this is unsure.
    width_uncertainty_px: float = 0.5

    # The band on each side of a reference edge that is left to the cross sections.
    min_edge_tolerance_px: float = 2.0
    max_edge_tolerance_px: float = 4.5

    # A difference beyond that band is reported from this contrast and area up, or if it violates a limit.
    min_difference_contrast: float = 0.4
    min_difference_area_px: int = 6
    # A difference whose peak contrast is lower is unsure: it may be dust or a glint.
    min_confident_contrast: float = 0.7

    # A dip across a whole conductor or gap is a hairline from this depth up, and from this many noise sigmas.
    min_hairline_contrast: float = 0.27
    hairline_noise_sigmas: float = 4.5
    golden_hairline_noise_sigmas: float = 3.0  # a golden photo shares part of the noise, the texture, with the capture
    min_detection_limit_px: float = 2.0

    min_hole_diameter_px: float = 5.0
    # Plating narrows a drilled hole by two walls of 0.025 mm.
    plating_allowance_mm: float = 0.05

    # A box is grown by this much, since a defect extends into the band along the edge.
    box_margin_px: float = 2.0
    # Beyond this count, the least severe findings of one class are merged into one. It grows with a large frame.
    max_findings_per_class: int = 100
    max_findings_frame_px: int = 4_000_000

    def compute_max_finding_count(self, pixel_count: int) -> int:
        """Return the number of findings of one class that a frame of `pixel_count` px may have."""
        return self.max_findings_per_class * max(pixel_count // self.max_findings_frame_px, 1)

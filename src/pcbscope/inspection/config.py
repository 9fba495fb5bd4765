"""The thresholds of an inspection, grouped by stage."""

from dataclasses import dataclass, field

from pcbscope.comparison.copper_differences import CopperDifferenceConfig
from pcbscope.comparison.differencing import DifferencingConfig
from pcbscope.imaging.quality import QualityConfig
from pcbscope.rules.config import RuleConfig
from pcbscope.segmentation.config import SegmentationConfig


@dataclass(frozen=True)
class PreparationConfig:
    """How a reference is brought into the aligned frame."""

    scale_steps_per_octave: int = 8  # boards of about one size share what is prepared
    quality_feature_width_px: float = 8  # at which a photo's focus is judged
    min_feature_width_px: float = 3  # a capture whose typical trace is narrower is refused
    typical_feature_width_mm: float = 0.3  # sets tolerances in mm for a reference that has no scale
    outline_tolerance_mm: float = 0.15  # of routing
    # The photo models' range of px per mm against artwork.
    min_working_px_per_mm: float = 18
    max_working_px_per_mm: float = 24


@dataclass(frozen=True)
class PolarityConfig:
    """Log odds that the polarity is inverted. Ground pours look alike both ways, so the unknown range is wide."""

    max_normal_log_odds: float = -1.5
    min_retry_log_odds: float = 0.6
    min_inverted_log_odds: float = 1.0
    max_dark_mask_level: float = 130  # a board whose brighter material is darker has solder mask over brighter copper
    backlight_log_odds: float = 2  # added for dark shapes on a yellow or green ground, the color of lit laminate
    min_photo_log_odds: float = 0.3
    min_training_steps: int = 20_000  # polarity is learned late; before that, a model would invert good scans


@dataclass(frozen=True)
class CoverageConfig:
    """What counts as an uninspected region. Lengths are in typical feature widths, unless they name their unit."""

    out_of_view_tolerance_px: int = 2
    out_of_view_mark_px: int = 24  # the depth of the mark along the image's border
    max_unlabeled_fraction: float = 0.6  # of a reference photo's center; with more, its segmentation has failed
    min_hidden_edge_length: float = 6
    max_region_gap: float = 6


@dataclass(frozen=True)
class ScreeningConfig:
    """How the findings on a photo are rated. Noise is a fraction of the contrast."""

    max_reliable_noise: float = 0.15
    board_edge_band_mm: float = 0.6  # beyond the outline's tolerance; the board's wall and its glints reach this far
    max_plain_noise: float = 0.06
    max_pad_noise: float = 0.1
    max_unconfirmed_count: int = 4  # more findings that nothing confirms show that the measurement is unreliable
    # The coarse comparison runs where a typical feature, or one of `max_feature_mm`, is this wide.
    coarse_feature_width_px: float = 7.2
    max_feature_mm: float = 0.3
    coarse_detection_limit_px: float = 4
    max_site_gap_mm: float = 1.7
    max_region_gap_mm: float = 3
    min_unlisted_hole_count: int = 4
    min_unlisted_hole_mm: float = 0.3


@dataclass(frozen=True)
class FusionConfig:
    """How detections and rule findings are combined."""

    min_support_score: float = 0.08  # a weaker detection says nothing about a finding
    min_overlap: float = 0.3  # of the smaller box
    max_absorbed_area_ratio: float = 8  # a finding that is this much larger than its detection is listed too
    min_unsupported_score: float = 0.8  # against artwork, for an open or short that the rules do not find
    min_unsupported_loss_px: float = 3  # for another defect of a scan; ragged edges take less
    min_intact_fraction: float = 0.3  # of a conductor or gap; with this much left, an open or short is renamed
    box_margin_px: float = 8  # around a finding
    min_ink_distance_levels: float = 70
    min_ink_clearance_mm: float = 0.7
    min_ink_area_mm2: float = 0.2
    max_ink_gap_mm: float = 3


@dataclass(frozen=True)
class GoodCaptureConfig:
    """When a false call on a good board explains a defect."""

    min_overlap: float = 0.6  # of the defect's box
    measurement_tolerance_px: float = 0.5


@dataclass(frozen=True)
class InspectionConfig:
    preparation: PreparationConfig = field(default_factory=PreparationConfig)
    polarity: PolarityConfig = field(default_factory=PolarityConfig)
    quality: QualityConfig = field(default_factory=QualityConfig)
    segmentation: SegmentationConfig = field(default_factory=SegmentationConfig)
    differencing: DifferencingConfig = field(default_factory=DifferencingConfig)
    rules: RuleConfig = field(default_factory=RuleConfig)
    coverage: CoverageConfig = field(default_factory=CoverageConfig)
    copper_differences: CopperDifferenceConfig = field(default_factory=CopperDifferenceConfig)
    screening: ScreeningConfig = field(default_factory=ScreeningConfig)
    fusion: FusionConfig = field(default_factory=FusionConfig)
    good_captures: GoodCaptureConfig = field(default_factory=GoodCaptureConfig)

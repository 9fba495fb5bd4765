"""Assigns verdicts. No other module does."""

from collections.abc import Iterable

from pcbscope.core.detections import APPEARANCE_CLASSES
from pcbscope.inference.metadata import Thresholds
from pcbscope.inspection.analysis import BoardAnalysis
from pcbscope.inspection.result import Severity, Verdict

# A confident defect settles the matter, whatever else could not be inspected.
VERDICTS_BY_PRECEDENCE: tuple[Verdict, ...] = ("fail", "not_inspected", "review", "pass")
FAILING_SEVERITIES = ("critical", "major")
REFUSAL_VERDICT: Verdict = "not_inspected"
CRITICAL_CLASSES = ("open", "short", "missing_hole")


def rate_detection(class_name: str, score: float, thresholds: Thresholds) -> Severity:
    """Return the severity of a detection that has no measurement. Only an operator can judge a blemish."""
    if score < thresholds.fail or class_name in APPEARANCE_CLASSES:
        return "unsure"
    return "critical" if class_name in CRITICAL_CLASSES else "major"


def assign_board_verdict(analysis: BoardAnalysis, thresholds: Thresholds) -> Verdict:
    """Return the verdict on one board, from the defects of `analysis` that score at least `thresholds.review`."""
    if analysis.refusal:
        return REFUSAL_VERDICT
    severities = {defect.severity for defect in analysis.defects if defect.score >= thresholds.review}
    if severities.intersection(FAILING_SEVERITIES):
        return "fail"
    has_reference = analysis.rule_report is not None
    return "pass" if has_reference and not severities and not analysis.uninspected_regions else "review"


def assign_image_verdict(board_verdicts: Iterable[Verdict], has_uninspected_regions: bool) -> Verdict:
    """Return the verdict on an image. A board that could not be inspected among others that were means review."""
    verdicts = set(board_verdicts)
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} and not has_uninspected_regions else "review"


def get_verdict_rank(verdict: Verdict) -> int:
    """Return a sort key that puts the worst `verdict` first."""
    return VERDICTS_BY_PRECEDENCE.index(verdict)

import pytest

from pcbscope.core.types import UninspectedRegion
from pcbscope.inference.metadata import Thresholds
from pcbscope.inspection.analysis import BoardAnalysis, Defect
from pcbscope.inspection.verdict import assign_board_verdict, assign_image_verdict, rate_detection

THRESHOLDS = Thresholds(review=0.25, fail=0.5)
BOX = [0, 0, 10, 10]
RULES_CHECKED = object()


@pytest.mark.parametrize(
    ("severity", "score", "expected"),
    [
        ("critical", 0.25, "fail"),
        ("major", 0.9, "fail"),
        ("minor", 0.9, "review"),
        ("unsure", 0.3, "review"),
        ("unsure", 0.2, "pass"),
    ],
)
def test_assign_board_verdict_follows_the_worst_listed_severity(severity, score, expected):
    analysis = BoardAnalysis([Defect("spur", score, BOX, severity)], rule_report=RULES_CHECKED)
    assert assign_board_verdict(analysis, THRESHOLDS) == expected


def test_assign_board_verdict_passes_only_a_fully_inspected_board_with_a_reference():
    analyses = [
        BoardAnalysis(rule_report=RULES_CHECKED),
        BoardAnalysis(),
        BoardAnalysis(uninspected_regions=[UninspectedRegion("glare", BOX)], rule_report=RULES_CHECKED),
        BoardAnalysis(refusal="out of focus"),
    ]
    verdicts = [assign_board_verdict(analysis, THRESHOLDS) for analysis in analyses]
    assert verdicts == ["pass", "review", "review", "not_inspected"]


@pytest.mark.parametrize(
    ("verdicts", "has_regions", "expected"),
    [
        (["pass", "pass"], False, "pass"),
        (["pass", "pass"], True, "review"),
        (["pass", "not_inspected"], False, "review"),
        (["fail", "not_inspected"], True, "fail"),
        ([], False, "review"),
    ],
)
def test_assign_image_verdict_passes_only_if_every_board_does(verdicts, has_regions, expected):
    assert assign_image_verdict(verdicts, has_regions) == expected


@pytest.mark.parametrize(
    ("class_name", "score", "expected"),
    [("open", 0.5, "critical"), ("spur", 0.5, "major"), ("open", 0.49, "unsure"), ("scratch", 0.99, "unsure")],
)
def test_rate_detection_depends_on_class_and_score(class_name, score, expected):
    assert rate_detection(class_name, score, THRESHOLDS) == expected

from dataclasses import replace

import numpy as np
import pytest

from pcbscope.core.detections import Detections
from pcbscope.datasets.dataset import Sample
from pcbscope.evaluation.evaluator import Evaluation, ImagePredictions, evaluate
from pcbscope.evaluation.tables import build_detail_rows, list_warnings
from tests.evaluation.helpers import build_detections

OPEN = ("open", 1, 0)


def build_evaluation(*images, **sample_fields):
    """Each of `images` is its labels, its listed detections and its verdict."""
    samples = [Sample(np.zeros((9, 9)), build_detections(*labels), "", **sample_fields) for labels, _, _ in images]
    predictions = [ImagePredictions(*[build_detections(*rows)] * 2, verdict) for _, rows, verdict in images]
    return Evaluation(["model"], samples, predictions)


def test_report_counts_inspected_defective_image_without_listed_detection_as_escape():
    report = build_evaluation(
        ([OPEN], [], "pass"),
        ([OPEN], [], "review"),
        ([OPEN], [], "not_inspected"),
        ([OPEN], [("other", 1, 0)], "review"),
        ([], [], "review"),
    ).report
    assert (report.escapes, report.not_inspected, report.missed_defects) == (2, 1, 4)


def test_report_separates_findings_of_unlabelled_classes():
    findings = [("width_violation", 1, 50), ("scratch", 1, 70), ("short", 1, 90)]
    evaluation = build_evaluation(([OPEN], [OPEN, *findings], "fail"), ([], findings, "fail"))
    report = evaluation.report
    assert (report.precision, report.best_f1, report.false_calls, report.false_calls_per_clean_image) == (1, 1, 0, 0)
    assert report.other_findings == {"width_violation": 2, "scratch": 2, "short": 2}
    assert report.other_findings_per_clean_image == 3
    assert ("Findings of unlabelled classes", "2 width_violation, 2 scratch, 2 short") in build_detail_rows(report)

    report = replace(evaluation, dataset_classes=["short"]).report
    assert (report.false_calls, report.false_calls_per_clean_image) == (2, 1)
    assert "short" not in report.other_findings


def test_report_ignores_unmatched_detections_in_ignore_regions():
    regions = Detections.from_labels([("open", (0, 0, 100, 100))])
    detections = [("open", 0.9, 50), ("open", 0.8, 0), ("open", 0.7, 200)]
    report = build_evaluation(([OPEN], detections, "fail"), ([], detections[:1], "fail"), ignore_regions=regions).report
    assert (report.recall, report.false_calls, report.clean_images) == (1, 1, 0)
    assert report.ap50 == pytest.approx(1)


def test_evaluate_counts_misses_and_false_calls_of_inspector(scan):
    samples = [
        scan,
        Sample(scan.reference, scan.ground_truth, "labelled, but clean", scan.reference),
        Sample(np.zeros_like(scan.image), scan.ground_truth, "blank", scan.reference),
        Sample(scan.image, Detections.empty(), "unlabelled, but defective", scan.reference),
    ]
    report = evaluate(samples, with_reference=True)
    assert (report.escapes, report.not_inspected, report.clean_images) == (1, 1, 1)
    assert (report.recall, report.precision) == pytest.approx((1 / 3, 1 / 2))
    assert report.false_calls_per_clean_image == len(scan.ground_truth)


def test_evaluate_warns_of_labelled_classes_that_model_lacks(scan):
    report = evaluate([replace(scan, ground_truth=build_detections(("sc", 1, 0), ("op", 1, 50), OPEN))])
    assert report.unknown_classes == ["op", "sc"]
    assert "knows none of the classes op, sc" in list_warnings("scan", report)[0]

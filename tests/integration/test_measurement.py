"""Measurements and limits, through `Inspector`."""

import numpy as np
import pytest

from pcbscope import Limits, Reference
from pcbscope.core.boxes import compute_iou
from pcbscope.synthesis.measurement_targets import generate_measurement_target


@pytest.mark.parametrize("modality", ["scan", "photo"])
def test_inspect_measures_defects_of_known_size_at_any_angle(inspector, modality):
    errors = []
    for seed in range(6):
        board, expected = generate_measurement_target(seed, modality)
        result = inspector.inspect(board.image, board.reference)
        matches = compute_iou(result.defects.boxes, board.ground_truth.boxes).argmax(axis=0)
        errors += list(np.abs([result.details[index].left_px for index in matches] - expected))
    assert np.mean(np.less(errors, 1.5)) > 0.85
    assert max(errors) < 3


def test_limits_decide_between_review_and_fail(inspector):
    board, _ = generate_measurement_target(3, "scan", 0.35)
    strict, lenient, mixed = (
        inspector.inspect(board.image, Reference(board.reference, limits=limits))
        for limits in (None, Limits(width_reduction=50, spacing_reduction=50), Limits(width_reduction=50))
    )
    assert (strict.verdict, lenient.verdict, mixed.verdict) == ("fail", "review", "fail")
    assert len(mixed.details) == 4
    for attributes in mixed.details:
        assert (attributes.width_left or attributes.spacing_left) == pytest.approx(65, abs=8)
        assert attributes.severity in ("unsure", "minor" if attributes.width_left else "major")


def test_millimeters_come_from_the_resolution_of_the_image_or_the_reference(inspector, scan):
    assert inspector.inspect(scan.image, scan.reference).details[0].position_mm is None
    for result in (
        inspector.inspect(scan.image, dpi=1200),
        inspector.inspect(scan.image, Reference(scan.reference, dpi=1200)),
    ):
        x1, y1, x2, y2 = result.defects.boxes[0] * 25.4 / 1200
        assert result.details[0].position_mm == pytest.approx([(x1 + x2) / 2, (y1 + y2) / 2], abs=0.02)
        assert result.details[0].size_mm == pytest.approx([x2 - x1, y2 - y1], abs=0.02)

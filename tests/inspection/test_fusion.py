"""The network's and the rules' shares in a verdict, shown with a network whose output is given."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

from pcbscope import Inspector, Reference
from pcbscope.core.detections import Detections
from pcbscope.inference.detector import Detector, DetectorOutput
from pcbscope.inspection.screening import TEXTURE_CAUSE
from tests.helpers import fill_region, list_causes
from tests.integration.boards import TRACES, draw_copper, draw_photo, to_pixel, write_finished_set

X, Y = to_pixel(109, TRACES[4][1])
BOX = [X - 16, Y - 18, X + 16, Y + 18]


@dataclass(frozen=True)
class FixedDetector(Detector):
    detections: Detections = Detections.empty()  # noqa: RUF009

    def detect(self, *_, **__):
        return DetectorOutput(self.detections, None)


def create_inspector(name, class_name=None, score=0.9):
    detector = Detector.load(name)
    labels = Detections.from_labels([(class_name, BOX)] if class_name else [])
    return Inspector(
        FixedDetector(detector.metadata, detector.backend, None, replace(labels, scores=labels.scores * score))
    )


def test_a_hairline_open_fails_although_the_network_misses_it():
    scan = fill_region(~draw_copper(), np.s_[Y - 10 : Y + 10, X : X + 2], 255)
    result = create_inspector("scan-reference").inspect(scan, ~draw_copper())
    assert (result.verdict, result.defects.class_names.tolist(), result.details[0].confirmed) == (
        "fail",
        ["open"],
        True,
    )


def test_an_open_that_the_copper_contradicts_needs_review():
    result = create_inspector("scan-reference", "open").inspect(~draw_copper(), ~draw_copper())
    assert (result.verdict, result.details[0].severity, result.details[0].confirmed) == ("review", "unsure", False)


def test_the_copper_corrects_a_detection_of_the_opposite_class():
    scan = ~draw_copper(cut=(109, TRACES[4][1]))
    result = create_inspector("scan-reference", "short").inspect(scan, ~draw_copper())
    assert (result.verdict, result.defects.class_names.tolist()) == ("fail", ["open"])


@pytest.mark.parametrize("has_open", [False, True])
def test_glints_give_uninspected_regions_and_do_not_hide_an_open(tmp_path, has_open):
    copper = draw_copper(cut=(110, TRACES[4][1]) if has_open else None)
    photo = draw_photo(copper, is_finished=True)
    rng = np.random.default_rng(0)
    for _, y, _ in TRACES[:4]:
        for x in (105.5, 108, 110):
            cv2.line(photo, to_pixel(x, y - 0.2), to_pixel(x + rng.uniform(1, 1.5), y - 0.2), (12, 70, 30), 6)
    reference = Reference(write_finished_set(tmp_path / "fab"), side="top")
    result = create_inspector("photo-reference").inspect(photo, reference)
    assert (result.verdict, result.defects.class_names.tolist()) == ("review", ["open"] * has_open)
    assert TEXTURE_CAUSE in list_causes(result)


def test_fuse_keeps_class_that_lost_as_unlisted_secondary_prediction():
    inspector = Inspector(create_inspector("scan-reference", "short").model, min_score=0)
    result = inspector.inspect(~draw_copper(cut=(109, TRACES[4][1])), ~draw_copper())
    assert result.defects.class_names.tolist() == ["open", "short"]
    assert result.defects.scores[1] < result.thresholds.review


def test_fuse_unlists_uncertain_detection_that_repeats_finding():
    detector = create_inspector("scan-reference").model
    labels = Detections.from_labels([("open", BOX), ("mouse_bite", BOX)])
    scores = np.array([0.9, detector.metadata.thresholds.review + 0.01], np.float32)
    inspector = Inspector(replace(detector, detections=replace(labels, scores=scores)))
    result = inspector.inspect(~draw_copper(cut=(109, TRACES[4][1])), ~draw_copper())
    assert result.defects.class_names.tolist() == ["open"]

import numpy as np

from pcbscope.core.detections import Detections
from pcbscope.evaluation.matching import Matches
from pcbscope.evaluation.thresholds import fit_thresholds
from pcbscope.inference.postprocessing import (
    SECONDARY_SCORE_FACTOR,
    apply_nms_with_box_voting,
    decode_head,
    postprocess_detections,
)


def test_decode_head_gives_the_expected_distance_of_each_side():
    class_logits = np.full((2, 3, 2), -9, np.float32)
    class_logits[1, 2, 1] = 0
    box_logits = np.full((2, 3, 4, 4), -99, np.float32)
    box_logits[1, 2, [0, 1, 2, 3, 3], [1, 0, 2, 1, 2]] = 0
    boxes, scores, _ = decode_head(class_logits, box_logits.reshape(2, 3, 16), 8, 2, 0.01)
    assert list(postprocess_detections(boxes, scores, ("open", "spur"), 0)) == [("spur", 0.5, [12, 12, 36, 24])]


def test_postprocess_detections_ranks_a_secondary_class_once_and_below_every_threshold():
    classes = ("spur", "short", "open")
    boxes = np.array([[0, 0, 30, 30], [1, 0, 31, 30], [90, 0, 120, 30]], np.float32)
    scores = np.array([[0.9, 0.85, 0.001], [0.8, 0.3, 0.001], [0.001, 0.2, 0.001]], np.float32)
    detections = postprocess_detections(boxes, scores, classes, 0)
    assert detections.class_names.tolist() == ["spur", "short", "short"]
    np.testing.assert_allclose(detections.scores, [0.9, 0.2, 0.85 * SECONDARY_SCORE_FACTOR])
    assert detections.boxes[2].tolist() == [0, 0, 30, 30]
    min_threshold = fit_thresholds(Matches.from_detections([detections[:0]], [detections])).review
    assert list(postprocess_detections(boxes, scores, classes, min_threshold)) == list(detections[:2])


def test_apply_nms_merges_across_classes_and_keeps_neighbors():
    boxes = np.array([[0, 0, 30, 30], [1, 0, 31, 30], [20, 0, 50, 30]], np.float32)
    detections = Detections(boxes, np.array(["spur", "short", "spur"]), np.array([0.6, 0.9, 0.7]))
    assert apply_nms_with_box_voting(detections).class_names.tolist() == ["short", "spur"]


def test_apply_nms_does_not_limit_the_detection_count():
    boxes = [(x, y, x + 30, y + 30) for x in range(0, 4000, 40) for y in range(0, 2000, 40)]
    grid = Detections.from_labels(("open", box) for box in boxes)
    assert len(apply_nms_with_box_voting(Detections.concatenate([grid, grid]))) == 5000


def test_apply_nms_gives_the_same_boxes_with_the_spatial_hash(monkeypatch):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 150, (120, 2))
    detections = Detections(np.hstack([corners, corners + 40]), np.full(120, "open"), rng.random(120))
    expected = apply_nms_with_box_voting(detections)
    monkeypatch.setattr("pcbscope.inference.postprocessing._MAX_BOXES_FOR_DENSE_IOU", 0)
    assert 10 < len(expected) < 100
    np.testing.assert_allclose(apply_nms_with_box_voting(detections).boxes, expected.boxes, atol=1e-4)

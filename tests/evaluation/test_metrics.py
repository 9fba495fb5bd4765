import numpy as np
import pytest
from pycocotools.coco import COCO

from pcbscope.core.detections import Detections
from pcbscope.evaluation.coco import build_coco_dataset, compute_average_precisions
from pcbscope.evaluation.matching import Matches, count_confusions
from pcbscope.evaluation.thresholds import fit_thresholds
from tests.evaluation.helpers import build_detections, run_pycocotools

CLASS_NAMES = ["open", "short", "spur"]
GROUND_TRUTH = build_detections(("open", 1, 0), ("open", 1, 100), ("spur", 1, 200))


def test_compute_average_precisions_equals_pycocotools():
    rng = np.random.default_rng(0)
    ground_truths = []
    detections = []
    for count in rng.integers(0, 12, 20):
        corners = rng.uniform(0, 900, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 130, (count, 1))])
        ground_truths.append(Detections.from_labels(zip(rng.choice(CLASS_NAMES, count), boxes, strict=True)))
        sampled = ground_truths[-1][rng.integers(0, max(count, 1), 2 * count)]
        shifted = sampled.boxes + rng.uniform(-7, 7, sampled.boxes.shape)
        detections.append(Detections(shifted, sampled.class_names, rng.random(2 * count)))
    ignore_regions = [Detections.from_labels([("spur", (0, 0, 500, 500))])] * 20
    labels = COCO()
    labels.dataset = build_coco_dataset(ground_truths, CLASS_NAMES, ignore_regions) | {"info": {}}
    labels.createIndex()
    expected = run_pycocotools(labels, build_coco_dataset(detections, CLASS_NAMES)["annotations"])
    overall, per_class = compute_average_precisions(detections, ground_truths, ignore_regions)
    keys = ("ap50_95", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
    assert [overall[key] for key in keys] == pytest.approx(expected.stats[:6], abs=1e-6)
    assert per_class["spur"]["ap50"] == pytest.approx(expected.eval["precision"][0, :, 2, 0, -1].mean())


def test_compute_average_precisions_has_no_limit_per_image():
    ground_truth = build_detections(*(("open", 1, 20 * index) for index in range(300)))
    assert compute_average_precisions([ground_truth], [ground_truth])[0]["ap50"] == pytest.approx(1)
    scores, _ = compute_average_precisions([Detections.empty()], [ground_truth])
    assert (scores["ap50"], scores["ap_large"]) == (0, None)


def test_matches_give_deeppcb_scores_on_worked_example():
    # Correct, a duplicate, correct at IoU 0.43, and the wrong class.
    detections = build_detections(("open", 0.9, 0), ("open", 0.8, 1), ("open", 0.7, 104), ("short", 0.6, 200))
    matches = Matches.from_detections([detections], [GROUND_TRUTH])
    assert matches.compute_precision_recall(0.5) == pytest.approx((2 / 4, 2 / 3))
    assert matches.compute_f_score(0.5) == pytest.approx(4 / 7)
    assert matches.compute_mean_average_precision() == pytest.approx(((1 + 2 / 3) / 2 + 0) / 2)


def test_count_confusions_matches_by_overlap_alone():
    detections = build_detections(("open", 0.9, 0), ("open", 0.8, 1), ("short", 0.6, 200))
    expected = {("open", "open"): 1, (None, "open"): 1, ("spur", "short"): 1, ("open", None): 1}
    assert count_confusions([detections], [GROUND_TRUTH]) == expected


def test_fit_thresholds_separates_false_from_true_positives():
    true_positives = [("open", score, 20 * index) for index, score in enumerate(np.linspace(0.6, 0.9, 20))]
    false_positives = [("spur", score, 0) for score in np.linspace(0.05, 0.3, 20)]
    detections = build_detections(*true_positives, *false_positives)
    thresholds = fit_thresholds(Matches.from_detections([detections], [build_detections(*true_positives)]))
    assert 0.3 < thresholds.review <= thresholds.fail < 0.6

import math

import pytest
import torch
from torch.nn import functional

from pcbscope.networks.variants import VARIANTS
from pcbscope.training.losses.assigner import assign_cells, is_inside_boxes
from pcbscope.training.losses.detection import (
    IGNORED,
    compute_detection_loss,
    compute_distribution_focal_loss,
    compute_polarity_loss,
)
from pcbscope.training.losses.iou import compute_box_iou

FAST = VARIANTS["fast"]
CLASSES = torch.tensor([[1, 2, IGNORED], [0, 0, 0]])
BOXES = torch.tensor([[[4.0, 6, 50, 40], [20, 10, 60, 58], [0, 44, 30, 64]], [[9, 9, 23, 31], [0] * 4, [0] * 4]])


def create_levels(variant):
    """Logits for two crops of 64 px and three classes, from a formula that no library version changes."""
    shapes = [[(2, count, 64 // stride, 64 // stride) for count in (3, 4 * variant.bins)] for stride in (8, 16, 32)]
    return [
        tuple(3 * (torch.arange(math.prod(shape)).double() ** 1.3).sin().float().view(shape) for shape in level)
        for level in shapes
    ]


def test_compute_box_iou_matches_the_equations():
    # Intersection 2, union 10, hull 4 x 4, center offset (1, 1.5), sizes 4 x 1 and 2 x 4.
    first = torch.tensor([0.0, 0, 4, 1])
    second = torch.tensor([2.0, 0, 4, 4])
    diou = 0.2 - (1**2 + 1.5**2) / 32
    aspect = 4 / math.pi**2 * (math.atan(4) - math.atan(0.5)) ** 2
    expected = {
        "iou": 0.2,
        "giou": 0.2 - 6 / 16,
        "diou": diou,
        "ciou": diou - aspect**2 / (0.8 + aspect),
        "eiou": diou - 2**2 / 16 - 3**2 / 16,
    }
    for variant, value in expected.items():
        assert compute_box_iou(first, second, variant).item() == pytest.approx(value, abs=1e-5)
        assert compute_box_iou(first, first, variant).item() == pytest.approx(1, abs=1e-5)


def test_compute_distribution_focal_loss_interpolates_between_two_bins():
    logits = torch.tensor([0.1, 0.6, 0.2, 0.1]).log().expand(1, 4, 4)
    loss = compute_distribution_focal_loss(logits, torch.full((1, 4), 1.25))
    assert loss.item() == pytest.approx(-0.75 * math.log(0.6) - 0.25 * math.log(0.2))


def test_assign_cells_gives_a_shared_cell_to_the_label_with_the_higher_iou():
    labels = torch.tensor([[[0.0, 0, 20, 10], [10, 0, 30, 10]]])
    points = torch.tensor([[5.0, 5], [15, 5], [45, 5]])
    boxes = torch.tensor([[[0.0, 0, 20, 10], [10, 0, 30, 10], [0, 0, 20, 10]]])
    cell_indices, scores = assign_cells(torch.full((1, 2, 3), 0.5), boxes, is_inside_boxes(labels, points), labels)
    scores_by_cell = torch.zeros(1, 2, 3).scatter(2, cell_indices, scores)
    torch.testing.assert_close(scores_by_cell, torch.tensor([[[1.0, 0, 0], [0, 1, 0]]]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("padding", [0, 5])
def test_compute_detection_loss_equals_that_of_release_0_3_with_any_padding(padding):
    variant = VARIANTS["yolov8n"]
    classes = functional.pad(CLASSES, (0, padding))
    loss = compute_detection_loss(create_levels(variant), classes, functional.pad(BOXES, (0, 0, 0, padding)), variant)
    assert [term.item() for term in loss[:3]] == pytest.approx([0.59515, 547.30823, 2.68775], rel=1e-4)


def test_compute_detection_loss_reads_no_tensor_values():
    """On the meta device, tensors have shapes only, so any synchronization with a GPU would raise."""
    variant = VARIANTS["yolov8n-dee"]
    levels = [tuple(maps.to("meta").requires_grad_() for maps in level) for level in create_levels(variant)]
    loss = compute_detection_loss(levels, CLASSES.to("meta"), BOXES.to("meta"), variant)
    sum(loss[:3]).backward()
    assert levels[0][1].grad.shape == levels[0][1].shape


def test_compute_detection_loss_counts_background_but_not_ignored_labels():
    levels = [(torch.zeros(1, 2, 4, 4), torch.zeros(1, 4 * FAST.bins, 4, 4))]
    ignored = compute_detection_loss(levels, torch.tensor([[IGNORED]]), torch.tensor([[[0.0, 0, 32, 32]]]), FAST)
    empty = compute_detection_loss(levels, torch.tensor([[0]]), torch.zeros(1, 1, 4), FAST)
    assert (ignored.classes, ignored.box, empty.box) == (0, 0, 0)
    assert empty.classes.item() == pytest.approx(32 * math.log(2))


def test_compute_detection_loss_returns_the_highest_scores_inside_and_outside_labels():
    scores = torch.full((1, 2, 4, 4), 0.01)
    scores[0, :, 1, 1] = torch.tensor([0.9, 0.2])
    scores[0, :, 3, 3] = torch.tensor([0.6, 0.8])
    scores[0, 1, 0, 3] = 0.4
    levels = [(scores.logit(), torch.zeros(1, 4 * FAST.bins, 4, 4))]
    boxes = torch.tensor([[[0.0, 0, 16, 16], [16, 16, 32, 32]]])
    loss = compute_detection_loss(levels, torch.tensor([[1, 0]]), boxes, FAST)
    assert loss.label_scores[0].tolist() == pytest.approx([0.2, 0.6])
    assert loss.background_scores.item() == pytest.approx(0.4)
    assert loss.background_points.tolist() == [[28, 4]]


def test_compute_polarity_loss_weights_inverted_crops_and_skips_unknown_ones():
    loss = compute_polarity_loss(torch.zeros(3, 2, 2), torch.tensor([0.0, 1, -1]), positive_weight=4)
    assert loss.item() == pytest.approx((1 + 4) * math.log(2) / 3)

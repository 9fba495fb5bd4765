import pytest
import torch

from pcbscope.networks.complexity import compute_complexity
from pcbscope.networks.variants import VARIANTS, load_variant_complexities
from pcbscope.networks.yolo import Yolo
from pcbscope.training.losses.detection import compute_detection_loss

PUBLISHED_PARAMETER_COUNTS = {"n": 3_157_200, "s": 11_166_560, "m": 25_902_640, "l": 43_691_520, "x": 68_229_648}
DFL_CONSTANT_COUNT = 16  # the published counts include them


def count_parameters(variant_name, input_channels=1, class_count=6):
    with torch.device("meta"):
        network = Yolo(VARIANTS[variant_name], input_channels, class_count)
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("scale", PUBLISHED_PARAMETER_COUNTS)
def test_yolo_has_the_published_parameter_count_at_each_stock_scale(scale):
    assert count_parameters(f"yolov8{scale}", 3, 80) + DFL_CONSTANT_COUNT == PUBLISHED_PARAMETER_COUNTS[scale]


def test_yolo_has_the_parameter_counts_of_the_papers_definitions():
    assert count_parameters("yolov8l-dee") + DFL_CONSTANT_COUNT == 44_274_050
    assert count_parameters("yolov8n-ca") - count_parameters("yolov8n") == 6_680


def test_load_variant_complexities_equals_the_computed_values():
    names = [name for name in VARIANTS if name.partition("-")[2] in ("", "dee", "ca")]
    assert load_variant_complexities() == {name: compute_complexity(VARIANTS[name], 1, 6) for name in names}


@pytest.mark.parametrize("name", [name for name in VARIANTS if name.startswith(("fast", "yolov8n")) or "dee" in name])
def test_yolo_gives_every_parameter_a_finite_gradient(name):
    variant = VARIANTS[name]
    torch.manual_seed(0)
    network = Yolo(variant, 3, 4)
    levels = network(torch.rand(2, 3, 32, 64))
    expected_shapes = [(2, 4, 32 // stride, 64 // stride) for stride in variant.head_strides]
    assert [class_logits.shape for class_logits, _ in levels] == expected_shapes
    loss = compute_detection_loss(levels, torch.tensor([[1], [2]]), torch.tensor([[[8.0, 2, 60, 30]]] * 2), variant)
    (loss.box + loss.classes + loss.dfl).backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())

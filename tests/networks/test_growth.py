from dataclasses import replace

import pytest
import torch

from pcbscope.networks.growth import can_grow, grow_network, neutralize_multi_scale_attention
from pcbscope.networks.variants import VARIANTS
from pcbscope.networks.yolo import Yolo
from tests.networks.helpers import create_calibrated_network


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("yolov8n", "yolov8l-dee", True),
        ("yolov8s-ca", "yolov8l-ca", True),
        ("yolov8s", "yolov8n", False),
        ("yolov8m", "yolov8l", False),  # its last stage is wider
        ("yolov8n-ca", "yolov8l", False),
        ("yolov8n-dee", "yolov8l-dee", False),
        ("fast", "yolov8l", False),
    ],
)
def test_can_grow_requires_every_layer_to_fit(source, target, expected):
    assert can_grow(VARIANTS[source], VARIANTS[target]) == expected


def test_grow_network_keeps_the_outputs_from_n_to_l_and_lets_new_layers_learn():
    source = create_calibrated_network(replace(VARIANTS["yolov8n-dsc"], coordinate_attention=True), 3, 6)
    target = Yolo(replace(VARIANTS["yolov8l-dee"], coordinate_attention=True), 3, 6).eval()
    grow_network(source, target)
    neutralize_multi_scale_attention(target)
    images = torch.rand(2, 3, 64, 96)
    levels = target(images)
    assert not torch.allclose(levels[0][1][0], levels[0][1][1], atol=0.01)
    torch.testing.assert_close(levels, source(images), atol=1e-3, rtol=0)

    sum(maps.square().sum() for level in levels for maps in level).backward()
    assert target.backbone.stages[1][1].join[0].weight.grad[:64, -128:].abs().sum() > 0  # on the last new bottleneck
    assert target.neck.attention[0].local.weight.grad.abs().sum() > 0

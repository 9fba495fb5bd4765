"""Shows that the stock network and the loss equal Ultralytics', given the same weights.

Run it with the peer's Python: PYTHONPATH=src .peer/bin/python benchmarks/crosscheck.py
"""

import os
import tempfile

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=tempfile.mkdtemp())

import torch
from ultralytics import YOLO
from ultralytics.cfg import get_cfg

from pcbscope.networks.state_dict_conversion import convert_stock_state_dict
from pcbscope.networks.variants import VARIANTS
from pcbscope.networks.yolo import Yolo
from pcbscope.training.losses.detection import compute_detection_loss

IMAGE_SIZE_PX = 256
TOLERANCE = 1e-4
GAINS = torch.tensor([7.5, 0.5, 1.5])
BOXES = torch.tensor([[[10.0, 20, 110, 120], [140, 130, 230, 250]], [[30, 140, 100, 200], [120, 10, 250, 120]]])
CLASSES = torch.tensor([[3, 40], [0, 79]])


def compute_peer_losses(peer: torch.nn.Module, outputs: dict) -> torch.Tensor:
    """Return the peer's weighted box, class and DFL losses for its `outputs`."""
    centers = (BOXES[..., :2] + BOXES[..., 2:]) / 2
    sizes = BOXES[..., 2:] - BOXES[..., :2]
    labels = {
        "batch_idx": torch.tensor([0.0, 0, 1, 1]),
        "cls": CLASSES.view(-1, 1).float(),
        "bboxes": torch.cat([centers, sizes], 2).view(-1, 4) / IMAGE_SIZE_PX,
    }
    float_outputs = outputs | {key: outputs[key].float() for key in ("scores", "boxes")}
    float_outputs["feats"] = [maps.float() for maps in outputs["feats"]]
    _, losses = peer.float().loss(labels, float_outputs)
    return torch.stack(list(losses.values())) if isinstance(losses, dict) else losses


def measure_differences(scale: str) -> tuple[float, float]:
    """Return the largest difference between the outputs, and between the loss terms, at that `scale`."""
    torch.manual_seed(0)
    peer = YOLO(f"yolov8{scale}.yaml").model
    network = Yolo(VARIANTS[f"yolov8{scale}"], 3, 80)
    images = torch.rand(2, 3, IMAGE_SIZE_PX, IMAGE_SIZE_PX)
    peer.args = get_cfg()
    with torch.no_grad():
        for name, parameter in peer.named_parameters():
            if ".bn." in name:  # so that no two layers could be swapped unnoticed
                parameter += 0.1 * torch.randn_like(parameter)
    network.load_state_dict(convert_stock_state_dict(peer.state_dict()))
    # In double precision, so that rounding does not hide a difference.
    levels = network.double().train()(images.double())
    peer_outputs = peer.double().train()(images.double())
    outputs = [torch.cat([level.flatten(2) for level in maps], 2) for maps in zip(*levels, strict=True)]
    output_difference = max(
        (output - peer_outputs[key]).abs().max().item()
        for output, key in zip(outputs, ("scores", "boxes"), strict=True)
    )
    losses = torch.stack(compute_detection_loss(levels, CLASSES, BOXES, network.variant)[:3]) * GAINS
    return output_difference, (losses - compute_peer_losses(peer, peer_outputs)).abs().max().item()


if __name__ == "__main__":
    differences = {scale: measure_differences(scale) for scale in "nl"}
    for scale, (output_difference, loss_difference) in differences.items():
        print(f"yolov8{scale}: outputs differ by {output_difference:.1e}, losses by {loss_difference:.1e}")
    raise SystemExit(max(map(max, differences.values())) > TOLERANCE)

import torch

from pcbscope.networks.yolo import Yolo


@torch.no_grad()
def create_calibrated_network(variant, input_channels, class_count):
    """Random weights with batch norm's statistics of random images. Without them, the outputs ignore the input."""
    torch.manual_seed(0)
    network = Yolo(variant, input_channels, class_count)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    network(torch.rand(4, input_channels, 64, 96))
    return network.eval()

"""A network with the inputs and outputs of a model file."""

import numpy as np
import torch
from torch import Tensor, nn

from pcbscope.core.types import Array
from pcbscope.networks.yolo import Yolo, normalize_images
from pcbscope.training.devices import create_autocast


class ExportWrapper(nn.Module):
    """Exports `network` to ONNX, or runs it in `dtype` as an `InferenceBackend`."""

    batch_pixels = 2**20

    def __init__(self, network: Yolo, dtype: torch.dtype = torch.float32):
        super().__init__()
        self.network = network
        self.dtype = dtype

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map uint8 `images` (batch, height, width, channels) to each head's class and box logits, channels last."""
        return tuple(maps.permute(0, 2, 3, 1) for level in self.network(normalize_images(images)) for maps in level)

    @torch.no_grad()
    def run(self, batch: Array) -> list[Array]:
        """Call `forward` on the array `batch`, in evaluation mode and on the network's device."""
        images = torch.from_numpy(np.array(batch)).to(next(self.parameters()).device)
        with create_autocast(images.device, self.dtype):
            return [maps.float().cpu().numpy() for maps in self.eval()(images)]

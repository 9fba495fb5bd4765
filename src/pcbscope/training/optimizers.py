"""Muon (Jordan et al. 2024) for the hidden convolutions and AdamW for the rest, or the papers' SGD."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from pcbscope.networks.blocks import Conv
from pcbscope.training.config import Settings

SGD_MOMENTUM = 0.937
_ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that both optimizers share one learning rate
_NEWTON_SCHULZ_STEPS = 4


class Muon(Optimizer):
    """Nesterov momentum, with each convolution's update approximately orthogonalized.

    PyTorch's own Muon takes only matrices, and always works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, weights: list[Tensor], lr: float | Tensor, weight_decay: float, momentum: float = 0.9):
        weights_by_shape = defaultdict(list)  # weights of one shape are orthogonalized as one batch
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__([{"params": group} for group in weights_by_shape.values()], defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            state = self.state[weights[0]]
            if not state:
                state["velocity"] = torch.zeros_like(gradients)
            velocity = state["velocity"].lerp_(gradients, 1 - group["momentum"])
            updates = _orthogonalize_matrices(gradients.lerp_(velocity, group["momentum"]))
            step_size = group["lr"] * (_ADAMW_UPDATE_RMS * max(updates.shape[1:]) ** 0.5)
            decay = 1 - group["lr"] * group["weight_decay"]
            for weight, update in zip(weights, updates.float() * step_size, strict=True):
                weight.mul_(decay).sub_(update.reshape(weight.shape))


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (count, rows, columns) towards 1 by Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


def create_optimizers(network: nn.Module, settings: Settings) -> list[Optimizer]:
    """Return the optimizers that together update `network`. Checkpoints rely on the order of their parameters."""
    parameters = list(network.parameters())
    # A CUDA graph reads a tensor at each replay, where a float would be fixed at capture.
    learning_rate = torch.tensor(settings.learning_rate, device=parameters[0].device)
    if settings.optimiser == "sgd":
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in parameters if weight.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [parameter for parameter in parameters if parameter.ndim == 1]},
        ]
        return [SGD(groups, learning_rate, SGD_MOMENTUM, nesterov=True, fused=True)]
    hidden: list[Tensor] = [block[0].get_parameter("weight") for block in network.modules() if isinstance(block, Conv)]
    muon_weights = [weight for weight in hidden[1:] if len(weight) <= (settings.muon_width or len(weight))]
    excluded = set(muon_weights)
    adamw_parameters = [parameter for parameter in parameters if parameter not in excluded]
    return [
        Muon(muon_weights, learning_rate, settings.weight_decay),
        AdamW(adamw_parameters, learning_rate, weight_decay=0, fused=True, capturable=learning_rate.is_cuda),
    ]


def set_learning_rate(optimizers: list[Optimizer], learning_rate: float) -> None:
    """Overwrite the learning rate of `optimizers`, which `create_optimizers` returned, in place."""
    for tensor in {group["lr"] for optimizer in optimizers for group in optimizer.param_groups}:
        tensor.fill_(learning_rate)

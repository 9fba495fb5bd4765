"""Stores a run's whole state in one safetensors file, which is replaced atomically."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import write_atomically
from pcbscope.inference.metadata import METADATA_KEY, ModelMetadata
from pcbscope.networks.variants import get_variant
from pcbscope.networks.yolo import Yolo
from pcbscope.training.config import Settings

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
# Version 2 lacks `info.photo_channels`, the averaged weights and some settings.
CHECKPOINT_FORMAT_VERSION = 3

# Prefixes of the stored tensors' names.
_NETWORK_PREFIX = "network/"
_AVERAGE_PREFIX = "average/"
_OPTIMIZER_PREFIX = "optimiser{}/"


class RunState(BaseModel):
    """Stored as JSON in the checkpoint's metadata, so field names must not change."""

    format_version: int = Field(CHECKPOINT_FORMAT_VERSION, le=CHECKPOINT_FORMAT_VERSION)
    settings: Settings
    info: ModelMetadata
    data_folder: Path | None
    data_digest: str
    rate_sum: float | None = None  # the maximum sum of the learning rates of all steps
    step: int = 0
    seconds: float = 0
    history: list[dict[str, float]] = Field(default_factory=list)  # one entry for each validation
    losses: list[dict[str, float]] = Field(default_factory=list)  # the loss terms, at each hundredth of the run


def save_checkpoint(
    path: Path,
    state: RunState,
    network: nn.Module,
    optimizers: Sequence[Optimizer] = (),
    averaged_network: nn.Module | None = None,
) -> None:
    """Write `state`, the weights of `network` and any `averaged_network`, and the state of `optimizers` to `path`."""
    tensors = network.state_dict(prefix=_NETWORK_PREFIX)
    if averaged_network:
        tensors |= averaged_network.state_dict(prefix=_AVERAGE_PREFIX)
    for optimizer_index, optimizer in enumerate(optimizers):
        prefix = _OPTIMIZER_PREFIX.format(optimizer_index)
        for parameter_index, slots in optimizer.state_dict()["state"].items():
            tensors |= {f"{prefix}{parameter_index}/{slot}": tensor for slot, tensor in slots.items()}
    host_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    state_json = state.model_copy(update={"format_version": CHECKPOINT_FORMAT_VERSION}).model_dump_json()
    write_atomically(path, safetensors.torch.save(host_tensors, {METADATA_KEY: state_json}))


def is_checkpoint(path: Path) -> bool:
    """Return False if `path` is another program's safetensors file."""
    return METADATA_KEY in _read_metadata(path)


def read_state(path: Path) -> RunState:
    """Read the state of the checkpoint `path`, without its tensors."""
    try:
        return RunState.model_validate_json(_read_metadata(path)[METADATA_KEY])
    except (KeyError, ValueError) as error:
        raise PcbscopeError(f"{path}: not a checkpoint that this version of pcbscope can read") from error


def restore_checkpoint(
    path: Path, network: nn.Module, optimizers: Sequence[Optimizer], averaged_network: nn.Module | None
) -> None:
    """Load into `network`, `optimizers` and any `averaged_network` what `save_checkpoint` wrote to `path`."""
    tensors = safetensors.torch.load(path.read_bytes())
    network.load_state_dict(_select_tensors(tensors, _NETWORK_PREFIX))
    if averaged_network:
        averaged_network.load_state_dict(_select_tensors(tensors, _AVERAGE_PREFIX))
    for optimizer_index, optimizer in enumerate(optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for name, tensor in _select_tensors(tensors, _OPTIMIZER_PREFIX.format(optimizer_index)).items():
            parameter_index, slot = name.split("/")
            parameter = parameters[int(parameter_index)]
            # Fused optimizers need their moments in the memory layout of the parameter.
            layout = parameter if tensor.shape == parameter.shape else tensor
            optimizer.state[parameter][slot] = torch.empty_like(layout, device=parameter.device).copy_(tensor)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict for inference of the checkpoint `path`: the averaged weights, if it has any."""
    tensors = safetensors.torch.load(path.read_bytes())
    return _select_tensors(tensors, _AVERAGE_PREFIX) or _select_tensors(tensors, _NETWORK_PREFIX)


def load_network(path: Path) -> Yolo:
    """Return the network of the checkpoint `path`, on the CPU and in evaluation mode."""
    metadata = read_state(path).info
    network = Yolo(get_variant(metadata.variant), metadata.input_channels, metadata.class_outputs)
    network.load_state_dict(read_weights(path))
    return network.eval()


def _read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except FileNotFoundError as error:
        raise PcbscopeError(f"{path}: no such checkpoint") from error
    except (OSError, SafetensorError) as error:
        raise PcbscopeError(f"{path}: not a checkpoint in safetensors; pickled weights are never opened") from error


def _select_tensors(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

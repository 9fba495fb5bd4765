"""Initializes a network from a shipped model, another run or a stock YOLOv8 state dict."""

from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pcbscope.core.errors import PcbscopeError
from pcbscope.imaging.channels import EXTREMA_CHANNEL_COUNT, RGB_CHANNEL_COUNT
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, list_shipped_models
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.networks.growth import can_grow, grow_network, neutralize_multi_scale_attention
from pcbscope.networks.state_dict_conversion import convert_stock_state_dict
from pcbscope.networks.variants import Variant
from pcbscope.networks.yolo import Yolo
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, is_checkpoint, load_network, read_state, read_weights

_STEM_WEIGHT = "backbone.stem.0.weight"
_NEW_CHANNEL_SCALE = 0.3  # input channels that the source lacks keep their random initialization, scaled by this
# The brightest and darkest channel as linear functions of RGB: exact for gray, and close for a green solder mask.
_RGB_TO_EXTREMA = ((0.0, 1.0, 0.0), (0.5, 0.0, 0.5))


def resolve_weights_path(name: str) -> Path | None:
    """Return the file for `name`: a shipped model's name, a run's directory, a file, or `none`, which gives None."""
    if name.lower() == "none":
        return None
    if name in list_shipped_models():
        path = SHIPPED_MODELS_DIRECTORY / f"{name}.safetensors"
        if not path.exists():
            raise PcbscopeError(f"{name} ships as INT8 only, which cannot be trained on")
        return path
    return Path(name, CHECKPOINT_FILE_NAME) if Path(name).is_dir() else Path(name)


def read_source_metadata(path: Path) -> ModelMetadata | None:
    """Return the metadata of the weights in `path`, or None for a stock state dict."""
    return read_state(path).info if is_checkpoint(path) else None


@torch.no_grad()
def load_pretrained_weights(path: Path, network: Yolo, metadata: ModelMetadata) -> None:
    """Copy the weights in `path` into `network`, which `metadata` describes.

    Classes are matched by name. New classes start untrained, as do the papers' blocks if the source lacks them.
    A checkpoint of a smaller scale is widened and deepened, with no change to its outputs.
    """
    source_metadata = read_source_metadata(path)
    base_variant = metadata.variant.partition("-")[0]
    if source_metadata is None:
        source_weights = _read_stock_weights(path)
    elif source_metadata.variant.partition("-")[0] == base_variant:
        source_weights = read_weights(path)
    else:
        source_weights = _read_grown_weights(path, source_metadata, network.variant)
    output_layers = {f"head.classes.{level}.{network.variant.head_depth}" for level in range(len(network.head.classes))}
    for name, target in network.state_dict().items():
        source = source_weights.get(name)
        if source is None and ".separable." in name:
            if target.ndim > 1:  # start as the identity; random filters would destroy the features after them
                nn.init.dirac_(target, groups=len(target) // target.shape[1])
            continue
        if source is None and (".attention." in name or name.endswith("num_batches_tracked")):
            continue
        if source is None or not _is_compatible(name, source, target):
            raise PcbscopeError(f"{path}: not a state dict of {base_variant}, with batch norm unfused: see its {name}")
        if name == _STEM_WEIGHT:
            source_image_count = 2 if source_metadata and source_metadata.uses_reference else 1
            _copy_stem(target, source.float().chunk(source_image_count, 1), metadata.image_channels)
        elif name.rpartition(".")[0] in output_layers:
            for target_index, source_index in _match_class_outputs(metadata, source_metadata):
                _copy_common_part(target[target_index], source[source_index])
        else:
            _copy_common_part(target, source)
    if not any(name.startswith("neck.attention.") for name in source_weights):
        neutralize_multi_scale_attention(network)


def _read_grown_weights(path: Path, metadata: ModelMetadata, target: Variant) -> dict[str, Tensor]:
    """Return the network in `path`, which `metadata` describes, at the scale of `target`."""
    source = load_network(path)
    if not can_grow(source.variant, target):
        raise PcbscopeError(f"{path}: holds a {metadata.variant} network, which cannot be grown to a {target.name}")
    scaled = replace(
        target,
        separable=source.variant.separable,
        coordinate_attention=source.variant.coordinate_attention,
        multi_scale_attention=False,
    )
    grown = Yolo(scaled, metadata.input_channels, metadata.class_outputs)
    grow_network(source, grown)
    return grown.state_dict()


def _read_stock_weights(path: Path) -> dict[str, Tensor]:
    try:
        return convert_stock_state_dict(safetensors.torch.load(path.read_bytes()))
    except SafetensorError as error:
        raise PcbscopeError(f"{path}: a damaged safetensors file") from error


def _is_compatible(name: str, source: Tensor, target: Tensor) -> bool:
    if source.ndim != target.ndim:
        return False
    if name == _STEM_WEIGHT:
        return len(source) == len(target) and source.shape[2:] == target.shape[2:]
    return name.startswith("head.classes.") or source.shape == target.shape  # its width follows the class count


def _copy_stem(target: Tensor, source_parts: tuple[Tensor, ...], image_channels: int) -> None:
    """`source_parts` holds the source's filters for the image and, if it takes one, for the reference."""
    target.mul_(_NEW_CHANNEL_SCALE)
    for target_part, source in zip(torch.split(target, image_channels, 1), source_parts, strict=False):
        if source.shape[1] == image_channels:
            target_part.copy_(source)
        elif (source.shape[1], image_channels) == (EXTREMA_CHANNEL_COUNT, RGB_CHANNEL_COUNT):
            target_part.copy_(torch.einsum("oehw,ec->ochw", source, torch.tensor(_RGB_TO_EXTREMA)))
        else:  # preserves the response to a gray image
            target_part.copy_(source.sum(1, keepdim=True) / image_channels)


def _match_class_outputs(target: ModelMetadata, source: ModelMetadata | None) -> list[tuple[int, int]]:
    """Return (target index, source index) for each class output, or polarity output, that both models have."""
    if source is None:
        return []
    pairs = [(index, source.classes.index(name)) for index, name in enumerate(target.classes) if name in source.classes]
    if source.judges_polarity and target.judges_polarity and source.kind == target.kind:
        pairs.append((-1, -1))
    return pairs


def _copy_common_part(target: Tensor, source: Tensor) -> None:
    common = tuple(slice(min(lengths)) for lengths in zip(target.shape, source.shape, strict=True))
    target[common] = source[common]

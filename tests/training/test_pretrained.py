import pytest
import torch
from safetensors.torch import save_file

from pcbscope import PcbscopeError
from pcbscope.networks.variants import VARIANTS
from pcbscope.networks.yolo import Yolo
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, RunState, load_network, save_checkpoint
from pcbscope.training.config import Settings
from pcbscope.training.pretrained import load_pretrained_weights
from tests.networks.helpers import create_calibrated_network
from tests.training.helpers import RELEASE_DIRECTORY, create_test_metadata


def create_network(metadata):
    return Yolo(VARIANTS[metadata.variant], metadata.input_channels, metadata.class_outputs).eval()


def create_initialized_network(path, metadata):
    network = create_network(metadata)
    load_pretrained_weights(path, network, metadata)
    return network


def save_random_checkpoint(path, metadata):
    network = create_calibrated_network(VARIANTS[metadata.variant], metadata.input_channels, metadata.class_outputs)
    state = RunState(settings=Settings(steps=1), info=metadata, data_folder=None, data_digest="")
    save_checkpoint(path, state, network)
    return network


def create_stock_state_dict(network):
    """Rename the tensors of `network` as stock YOLOv8 names them."""
    backbone = ["backbone.stem", *(f"backbone.stages.{stage}.{part}" for stage in range(4) for part in range(2))]
    layers = dict(enumerate([*backbone, "backbone.top"])) | {12: "neck.top_down.0", 15: "neck.top_down.1", 22: "head"}
    layers |= {16: "neck.shrink.0", 18: "neck.bottom_up.0", 19: "neck.shrink.1", 21: "neck.bottom_up.1"}
    modules = {"kept": "cv1", "reduce": "cv1", "join": "cv2", "sides": "cv2", "classes": "cv3", "bottlenecks": "m"}
    source = network.state_dict()
    stock = {"model.22.dfl.conv.weight": torch.zeros(1, 16, 1, 1)}
    for name, tensor in source.items():
        index = next(index for index, layer in layers.items() if name.startswith(f"{layer}."))
        *path, leaf, attribute = name.removeprefix(f"{layers[index]}.").split(".")
        if "kept" in path and tensor.ndim:
            tensor = torch.cat([tensor, source[name.replace("kept", "worked")]])
        leaf = {"0": "conv", "1": "bn"}.get(leaf, leaf)
        stock_name = ".".join([f"model.{index}", *(modules.get(part, part) for part in path), leaf, attribute])
        if "worked" not in path:
            stock[stock_name.replace("body.0", "cv1").replace("body.1", "cv2")] = tensor.clone()
    return stock


def test_load_pretrained_weights_matches_classes_by_name(tmp_path):
    source = save_random_checkpoint(tmp_path / "source", create_test_metadata(judges_polarity=True))
    metadata = create_test_metadata(classes=("scratch", "spur", "open"), judges_polarity=True)
    network = create_initialized_network(tmp_path / "source", metadata)
    # The last output is the polarity.
    assert torch.equal(network.head.classes[0][-1].weight[1:], source.head.classes[0][-1].weight[[3, 0, -1]])


def test_load_pretrained_weights_converts_a_two_channel_stem_for_green_boards():
    path = RELEASE_DIRECTORY / CHECKPOINT_FILE_NAME
    network = create_initialized_network(path, create_test_metadata(kind="photo"))
    darkest, brightest = torch.rand(2, 1, 1, 32, 32).sort(0).values
    expected = load_network(path)(torch.cat([brightest, darkest], 1))[0][1]
    actual = network(torch.cat([darkest, brightest, darkest], 1))[0][1]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("source_fields", [{"kind": "scan"}, {"kind": "photo", "photo_channels": "extrema"}])
def test_load_pretrained_weights_converts_the_image_and_the_reference_separately(tmp_path, source_fields):
    source_metadata = create_test_metadata(uses_reference=True, **source_fields)
    source = save_random_checkpoint(tmp_path / "source", source_metadata)
    network = create_initialized_network(tmp_path / "source", create_test_metadata(kind="photo", uses_reference=True))
    gray_pair = torch.rand(1, 2, 32, 32)
    expected = source.backbone.stem(gray_pair.repeat_interleave(source_metadata.image_channels, 1))
    torch.testing.assert_close(network.backbone.stem(gray_pair.repeat_interleave(3, 1)), expected, atol=1e-4, rtol=0)


def test_load_pretrained_weights_reads_a_stock_state_dict(tmp_path):
    source = Yolo(VARIANTS["yolov8n"], 3, 80)
    source(torch.rand(2, 3, 64, 64))  # updates batch norm's statistics
    path = tmp_path / "coco.safetensors"
    save_file(create_stock_state_dict(source.eval()), path)
    gray = torch.rand(1, 1, 64, 64)
    rgb = torch.rand(1, 3, 64, 64)
    for kind, images in (("photo", rgb), ("scan", gray)):
        network = create_initialized_network(path, create_test_metadata(variant="yolov8n", kind=kind))
        levels = zip(network(images), source(images.expand_as(rgb)), strict=True)
        for (class_logits, box_logits), (_, expected_box_logits) in levels:
            assert class_logits.shape[1] == 6
            torch.testing.assert_close(box_logits, expected_box_logits, atol=1e-6, rtol=1e-6)
    with_attention = create_initialized_network(path, create_test_metadata(variant="yolov8n-ca"))
    assert torch.equal(with_attention.neck.shrink[1][0].weight, source.neck.shrink[1][0].weight)
    with pytest.raises(PcbscopeError, match="not a state dict of yolov8s"):
        create_initialized_network(path, create_test_metadata(variant="yolov8s"))


@pytest.mark.parametrize("variant", ["yolov8n-dee", "yolov8s-dee"])
def test_load_pretrained_weights_keeps_the_outputs_when_it_adds_width_or_ema(tmp_path, variant):
    source = save_random_checkpoint(tmp_path / "source", create_test_metadata(variant="yolov8n-dsc"))
    network = create_initialized_network(tmp_path / "source", create_test_metadata(variant=variant))
    images = torch.rand(1, 1, 64, 96)
    torch.testing.assert_close(network(images), source(images), atol=1e-3, rtol=0)

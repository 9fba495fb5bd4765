import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pcbscope import Inspector
from pcbscope.imaging.io import BoardImage
from pcbscope.inference.detector import Detector
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, load_network, read_state
from pcbscope.training.config import Settings
from pcbscope.training.export.onnx import export_run
from pcbscope.training.run import train_model
from pcbscope.training.trainer import Trainer
from tests.training.helpers import RELEASE_DIRECTORY, read_release_dataset

CHECKPOINT_PATH = RELEASE_DIRECTORY / CHECKPOINT_FILE_NAME
RELEASE_DETECTIONS = json.loads((RELEASE_DIRECTORY / "board.json").read_bytes())["detections"]
SETTINGS = Settings(steps=10, batch=4, crop=64, scale=1)
FORMAT_1_SETTINGS = {"name", "variant", "with_reference", "scale", "seed", "minutes", "epochs", "steps", "crop"}
FORMAT_1_SETTINGS |= {"batch", "learning_rate", "weight_decay", "iou_loss", "box_gain", "class_gain", "dfl_gain"}
FORMAT_1_SETTINGS |= {"box_margin"}


def assert_detects_as_release(model_path):
    detector = Detector.load(model_path)
    pixels = BoardImage(RELEASE_DIRECTORY / "board.jpg").pixels()
    for image in (pixels, detector.metadata.extract_input(pixels)):
        detections = detector.detect(image, min_score=0.3).detections
        assert len(detections) == len(RELEASE_DETECTIONS)
        for class_name, score, box in RELEASE_DETECTIONS:  # INT8 arithmetic differs slightly between CPUs
            (match,) = detections[np.abs(detections.boxes - box).max(axis=1) < 1]
            assert match[:2] == (class_name, pytest.approx(score, abs=0.03))


def test_detect_reproduces_a_format_2_model_from_rgb_pixels():
    assert_detects_as_release(RELEASE_DIRECTORY / "model.onnx")


def test_inspect_runs_a_format_2_model():
    result = Inspector(RELEASE_DIRECTORY / "model.onnx").inspect(RELEASE_DIRECTORY / "board.jpg")
    assert result.verdict == "fail"
    assert set(result.defects.class_names) == {class_name for class_name, _, _ in RELEASE_DETECTIONS}


def test_trainer_restores_every_tensor_of_a_format_2_checkpoint():
    trainer = Trainer(CHECKPOINT_PATH, read_state(CHECKPOINT_PATH), 1, None)
    restored = trainer.network.state_dict(prefix="network/")
    for optimizer_index, optimizer in enumerate(trainer.optimizers):
        for index, slots in optimizer.state_dict()["state"].items():
            restored |= {f"optimiser{optimizer_index}/{index}/{slot}": tensor for slot, tensor in slots.items()}
    torch.testing.assert_close(dict(restored), load_file(CHECKPOINT_PATH), rtol=0, atol=0, check_device=False)


def test_a_format_2_checkpoint_resumes_and_exports_with_its_two_channels(tmp_path):
    shutil.copy(CHECKPOINT_PATH, tmp_path)
    dataset = read_release_dataset()
    steps = []
    state = train_model(dataset, tmp_path, SETTINGS, on_progress=lambda _, __, state: steps.append(state.step))
    assert steps == list(range(3, 11))
    assert state.history[0] == read_state(CHECKPOINT_PATH).history[0]
    metadata = export_run(tmp_path, dataset)
    assert (metadata.format_version, metadata.input_channels, metadata.steps) == (3, 2, 10)
    assert metadata.validation["int8"]["ap50"] > 0.8


def test_format_1_files_open(tmp_path):
    with safe_open(CHECKPOINT_PATH, "pt") as file:
        state = json.loads(file.metadata()["pcbscope"])
    del state["losses"], state["rate_sum"]
    for field in ("scans", "fit", "tile", "trained_images"):
        del state["info"][field]
    state["settings"] = {field: state["settings"][field] for field in FORMAT_1_SETTINGS}
    state["format_version"] = 1
    state["info"]["format_version"] = 1
    save_file(load_file(CHECKPOINT_PATH), tmp_path / CHECKPOINT_FILE_NAME, {"pcbscope": json.dumps(state)})
    graph = onnx.load(RELEASE_DIRECTORY / "model.onnx")
    onnx.helper.set_model_props(graph, {"pcbscope": json.dumps(state["info"])})
    onnx.save(graph, tmp_path / "model.onnx")

    assert_detects_as_release(tmp_path / "model.onnx")
    assert read_state(tmp_path / CHECKPOINT_FILE_NAME).settings == SETTINGS  # so the same command resumes it
    assert load_network(tmp_path / CHECKPOINT_FILE_NAME).backbone.stem[0].in_channels == 2

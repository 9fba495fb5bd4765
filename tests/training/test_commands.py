import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from pcbscope.core.detections import CLASSES
from pcbscope.inference.detector import Detector
from pcbscope.networks.variants import VARIANTS
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, load_network, read_state
from pcbscope.training.export.wrapper import ExportWrapper
from tests.helpers import write_deeppcb

# Runs the command, and prints each process's final weights, first input and batch sizes.
INSTRUMENTED_COMMAND = """
import json
import torch
from pcbscope.cli import main
from pcbscope.training.trainer import Trainer

def run_and_print(self, *arguments, run=Trainer.run):
    inputs = []
    self.network.register_forward_pre_hook(lambda network, given: inputs.extend(given * torch.is_grad_enabled()))
    run(self, *arguments)
    weights = sum(parameter.sum().item() for parameter in self.network.parameters())
    record = {"weights": weights, "pixels": inputs[0].sum().item(), "batch_sizes": list(map(len, inputs))}
    print(f"RECORD{json.dumps(record)}\\n", end="", flush=True)

Trainer.run = run_and_print
main()
"""


def test_train_resumes_a_killed_run_and_its_model_generalizes(cli, tmp_path):
    dataset = write_deeppcb(tmp_path / "boards", 60, 10, 10)
    run = tmp_path / "run"
    arguments = ["train", dataset, "--out", run, "--with-reference", "--epochs", "25", "--crop", "96", "--init", "none"]
    with subprocess.Popen([sys.executable, "-m", "pcbscope", *arguments], stderr=subprocess.DEVNULL) as process:
        while not (run / CHECKPOINT_FILE_NAME).exists() and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    interrupted = read_state(run / CHECKPOINT_FILE_NAME)

    status, output, errors = cli(*arguments)
    assert status == 0, errors
    finished = read_state(run / CHECKPOINT_FILE_NAME)
    metadata = Detector.load(run / "model.onnx").metadata
    assert 0 < interrupted.step < finished.step == metadata.steps
    assert finished.history[: len(interrupted.history)] == interrupted.history
    assert (metadata.classes, metadata.kind, metadata.uses_reference) == (CLASSES[:6], "scan", True)
    assert metadata.validation["int8"]["ap50"] == pytest.approx(metadata.validation["float"]["ap50"], abs=0.03)
    assert f"review from {metadata.thresholds.review:.2f}" in output

    report = json.loads(cli("evaluate", dataset, "--model", run / "model.onnx", "--json")[1])
    assert report["ap50"] > 0.8
    assert report["recall"] > 0.7

    status, _, errors = cli(*arguments, "--seed", "1")
    assert status == 2
    assert "other settings or data" in errors


def test_train_exports_three_heads_and_every_attention_block_for_any_input_size(
    cli, small_dataset_directory, tmp_path, monkeypatch
):
    variant = replace(VARIANTS["yolov8n-dee"], name="yolov8n-all", coordinate_attention=True)
    monkeypatch.setitem(VARIANTS, variant.name, variant)
    monkeypatch.setattr("pcbscope.training.export.onnx._CALIBRATION_PIXELS", 0)
    options = ["--variant", variant.name, "--iou-loss", "giou", "--minutes", "0.01", "--batch", "2", "--crop", "64"]
    status, _, errors = cli("train", small_dataset_directory, "--out", tmp_path, *options)
    assert status == 0, errors
    assert 0.6 <= read_state(tmp_path / CHECKPOINT_FILE_NAME).seconds < 30

    images = np.random.default_rng(0).integers(0, 2, (1, 64, 224, 1), np.uint8) * 255
    expected = ExportWrapper(load_network(tmp_path / CHECKPOINT_FILE_NAME)).run(images)
    assert [maps.shape[1:3] for maps in expected[::2]] == [(8, 28), (4, 14), (2, 7)]
    for file_name, tolerance in (("model-float.onnx", 1e-3), ("model.onnx", 0.3)):
        detector = Detector.load(tmp_path / file_name)
        assert (detector.metadata.strides, detector.metadata.tile) == ((8, 16, 32), 128)
        for maps, expected_maps in zip(detector.backend.run(images), expected, strict=True):
            np.testing.assert_allclose(maps, expected_maps, atol=tolerance)


def test_export_rebuilds_the_model_of_a_fine_tuned_run(cli, small_dataset_directory, tmp_path):
    arguments = ["train", small_dataset_directory, "--out", tmp_path, "--with-reference", "--epochs", "1"]
    status, output, errors = cli(*arguments)
    assert status == 0, errors
    assert "starting from scan-reference" in errors
    for remark in ("The shipped model", "sampling error", "too few to", "No validation image has missing_hole"):
        assert remark in output
        assert remark in (tmp_path / "report.md").read_text()
    plot_names = {path.stem for path in tmp_path.glob("*.png")}
    assert plot_names == {"training", "pr-f1", "confusion", "detections", "comparison"}
    evaluate = ("evaluate", small_dataset_directory, "--model", tmp_path / "model.onnx")
    assert "was trained on 4 of these 4 images" in cli(*evaluate, "--split", "train")[1]
    assert "was trained on" not in cli(*evaluate)[1]
    metadata = Detector.load(tmp_path / "model.onnx").metadata
    assert metadata.validation["int8"]["ap50"] > 0.7
    assert metadata.classes == Detector.load("scan-reference").metadata.classes  # also those that these boards lack

    (tmp_path / "model.onnx").unlink()
    assert cli("export", tmp_path)[0] == 0
    assert Detector.load(tmp_path / "model.onnx").metadata == metadata


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--minutes", "1", "--epochs", "1"], "in only one"),
        (["--minutes", "0"], "--minutes: "),
        (["--crop", "100"], "--crop: "),
        (["--variant", "yolov9"], "choose from fast"),
        (["--init", "gone.safetensors"], "gone.safetensors: no such checkpoint"),
        (["--init", "scan", "--variant", "yolov8n"], "holds a fast network"),
        (["--init", "yolov8n-ca"], "INT8 only"),
        (["--init", __file__], "pickled weights are never opened"),
        (["--recipe", "ca-paper", "--with-reference"], "neither a scale nor references"),
    ],
)
def test_train_names_an_invalid_option(cli, small_dataset_directory, tmp_path, options, message):
    status, _, errors = cli("train", small_dataset_directory, "--out", tmp_path, *options)
    assert status == 2
    assert message in errors


def test_train_splits_batches_between_two_processes_and_exports_once(small_dataset_directory, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        launcher += ["--master-port", str(server.getsockname()[1])]
    script = tmp_path / "instrumented.py"
    script.write_text(INSTRUMENTED_COMMAND)
    arguments = ["train", small_dataset_directory, "--out", tmp_path / "run", "--minutes", "0.02", "--batch", "8"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run([*launcher, script, *arguments], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    first, second = (json.loads(line.split("RECORD")[1]) for line in process.stdout.splitlines() if "RECORD" in line)
    assert first["weights"] == second["weights"]
    assert first["pixels"] != second["pixels"]
    assert first["batch_sizes"] == second["batch_sizes"]
    assert first["batch_sizes"][0] == 4
    assert len(first["batch_sizes"]) == Detector.load(tmp_path / "run/model.onnx").metadata.steps
    assert process.stdout.count("Model: ") == 1


def test_train_gives_an_rgb_model_from_one_photo_with_custom_classes(cli, save, photo, tmp_path):
    save(photo.image, "set/a.png")
    class_names = ("$\\\\frac$|x", "other")
    labels = zip(class_names, photo.ground_truth.boxes, strict=False)
    rows = [f"a.png,{class_name},{','.join(map(str, box))}" for class_name, box in labels]
    (tmp_path / "set/boxes.csv").write_text("\n".join(["image,class,x1,y1,x2,y2", *rows]))
    status, output, errors = cli("train", tmp_path / "set", "--out", tmp_path / "run", "--minutes", "0.0001")
    assert status == 0, errors
    metadata = Detector.load(tmp_path / "run/model.onnx").metadata
    assert (metadata.classes, metadata.input_channels) == (class_names, 3)
    assert "This model was trained on 1 of these 1 images" in output

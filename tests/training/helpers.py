import json
from pathlib import Path

from pcbscope.core.detections import CLASSES, Detections
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.inference.metadata import ModelMetadata

# Written by pcbscope 0.3.0: a generated photo, a run on it that stopped after 2 of 10 steps, that run's model file,
# and the model's detections.
RELEASE_DIRECTORY = Path(__file__).with_name("release-0.3.0")


def read_release_dataset():
    labels = json.loads((RELEASE_DIRECTORY / "board.json").read_bytes())["labels"]
    sample = Sample(RELEASE_DIRECTORY / "board.jpg", Detections.from_labels(labels), "board")
    return Dataset("fixture", [sample], [sample])


def create_test_metadata(**overrides):
    fields = {"name": "test", "variant": "fast", "classes": CLASSES[:6], "kind": "scan", "uses_reference": False}
    return ModelMetadata(**fields | {"scale": 1, "strides": (8,), "alignment": 16, "photo_channels": "rgb"} | overrides)

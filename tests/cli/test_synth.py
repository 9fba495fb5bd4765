import cv2
import numpy as np
import pytest

from pcbscope import Reference
from pcbscope.core.detections import CLASSES
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.imaging.io import BoardImage
from pcbscope.synthesis.generator import generate_board
from tests.helpers import count_matches


@pytest.mark.parametrize(
    ("modality", "color"), [("photo", "green"), ("photo", "red"), ("photo", "black"), ("scan", None)]
)
def test_synth_adds_recognizable_defects_only_inside_their_boxes(cli, inspector, save, tmp_path, modality, color):
    size, pitch = ((1200, 900), 44) if modality == "photo" else ((700, 600), 30)
    clean = generate_board(5, modality, size, 0, colour=color, pitch=pitch).image
    assert cli("data", "synth", save(clean, "good/a.png").parent, "--defects", "40", "--out", tmp_path / "set")[0] == 0
    dataset = read_dataset(tmp_path / "set")
    reference = Reference(dataset.samples[0].reference)
    matched_count = 0
    label_count = 0
    assert set(dataset.classes) >= set(CLASSES[:6])
    assert dataset.validation
    for sample in dataset.samples:
        defective = BoardImage(sample.image).pixels()
        outside = np.ones(clean.shape[:2], np.uint8)
        for x1, y1, x2, y2 in sample.ground_truth.boxes.round().astype(int).tolist():
            assert (defective[y1:y2, x1:x2] != clean[y1:y2, x1:x2]).any()
            cv2.rectangle(outside, (x1, y1), (x2, y2), 0, -1)
        assert np.array_equal(defective[outside > 0], clean[outside > 0])
        # A model trained on other boards gives most of them the same class.
        defects = inspector.inspect(sample.image, reference).defects
        matched_count += count_matches(defects, sample.ground_truth).astype(bool).sum()
        label_count += len(sample.ground_truth)
    assert matched_count > 0.75 * label_count > 25


def test_synth_rejects_image_without_copper(cli, save, tmp_path):
    status, _, errors = cli("data", "synth", save(np.full((400, 400, 3), 90, np.uint8)), "--out", tmp_path / "set")
    assert (status, "board.png: the image is blank" in errors, (tmp_path / "set").exists()) == (2, True, False)

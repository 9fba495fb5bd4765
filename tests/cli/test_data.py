import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pcbscope.datasets.dataset import REVIEWED_DATASET_NAME, Dataset
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.datasets.formats.writer import write_dataset
from pcbscope.datasets.splitting import find_split_leakage
from pcbscope.imaging.io import BoardImage
from tests.datasets.helpers import (
    build_voc_files,
    generate_designs,
    write_files,
    write_plain_yolo,
)

NO_LEAKAGE = "No board, image or defect is on both sides"


@pytest.fixture(scope="module")
def designs():
    """Image N shows design N % 5."""
    return generate_designs(5, 3)


def test_crop_keeps_pixels_labels_and_source_fingerprint(cli, scan, tmp_path):
    source = write_plain_yolo([scan], tmp_path / "source")
    assert cli("data", "crop", source, "--size", "256", "--out", tmp_path / "crops")[0] == 0
    crops = read_dataset(tmp_path / "crops").samples
    restored = set()
    for crop in crops:
        _, x, y = crop.crop_origin
        assert np.array_equal(BoardImage(crop.image).pixels(), scan.image[y : y + 256, x : x + 256])
        assert len(crop.ground_truth)
        restored |= {(class_name, *np.add(box, (x, y, x, y)).round(1)) for class_name, _, box in crop.ground_truth}
    assert restored == {(class_name, *box) for class_name, _, box in scan.ground_truth}
    assert find_split_leakage(Dataset("set", crops, crops[:1])) == ([crops[0].board], 1, len(crops[0].ground_truth))
    assert crops[0].compute_fingerprint() == read_dataset(source).train[0].compute_fingerprint()


def test_crop_leaves_no_files_after_failure(cli, tmp_path):
    source = write_files(tmp_path / "set", build_voc_files("a"))
    status, _, errors = cli("data", "crop", source, "--size", "32", "--out", tmp_path / "out")
    assert status == 2
    assert "a.png: no window of 32 px holds" in errors
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "format_prefix",
    [
        pytest.param(lambda index: "IMG", id="no board names"),
        pytest.param(lambda index: ("day", "night", "ring")[index // 5], id="named by lighting"),
        pytest.param(lambda index: f"lot{index % 5}{'ab'[index // 10]}", id="two names for each design"),
    ],
)
def test_split_keeps_each_design_in_one_split_and_agrees_with_check(cli, designs, tmp_path, format_prefix):
    samples = [
        replace(sample, image=np.rot90(sample.image, index // 5), board=f"{format_prefix(index)}_{index}")
        for index, sample in enumerate(designs)
    ]
    status, output, _ = cli("data", "split", write_plain_yolo(samples, tmp_path / "set"), "--out", tmp_path / "out")
    assert status == 0
    result = read_dataset(tmp_path / "out")
    splits = (result.train, result.validation, result.test)
    assert [len({int(sample.image.stem.split("_")[1]) % 5 for sample in split}) for split in splits] == [3, 1, 1]
    check_output = cli("data", "check", tmp_path / "out", "--out", tmp_path)[1]
    assert (NO_LEAKAGE in output) == ("on both sides" not in check_output) == (format_prefix(0) != "day")


def test_split_by_ratio_reports_leakage(cli, designs, tmp_path):
    source = write_plain_yolo(designs, tmp_path / "set")
    assert "Boards on both sides" in cli("data", "split", source, "--ratio", "7:2:1", "--out", tmp_path / "random")[1]
    assert "a ratio looks like" in cli("data", "split", source, "--ratio", "9", "--out", tmp_path / "none")[2]


def test_check_lists_every_problem_and_draws_contact_sheet(cli, tmp_path):
    samples = generate_designs(6, 1)
    root = write_plain_yolo(samples, tmp_path / "set", ["train"] * 5 + ["validation"])
    status, output, _ = cli("data", "check", root, "--out", tmp_path)
    assert status == 0
    assert "No problems" in output

    images = root / "images/train"
    labels = root / "labels/train"
    (labels / "IMG_0.txt").unlink()
    (labels / "IMG_1.txt").write_text("0 0.5 0.5 0 0.1\n0 0.99 0.5 0.2 0.1\n0 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.1 0.1")
    (images / "IMG_2.png").write_bytes((images / "IMG_2.png").read_bytes()[:300])
    Image.fromarray(samples[3].image).resize((128, 128), Image.Resampling.BOX).save(root / "images/val/small.jpg")
    shutil.copy(labels / "IMG_3.txt", root / "labels/val/small.txt")
    status, output, _ = cli("data", "check", root, "--out", tmp_path, "--json")
    report = json.loads(output)
    expected = [
        "IMG_0.txt is missing",
        "IMG_1.txt, line 1: the box",
        "IMG_2.png: cannot read",
        "reaches outside the image",
        "a duplicate of an earlier box",
        f"small.jpg is a duplicate of {images / 'IMG_3.png'}",
        "Boards on both sides of the split: 1",
    ]
    assert status == 1
    assert [text in problem for text, problem in zip(expected, report["problems"], strict=True)] == [True] * 7
    assert report["splits"]["train"]["images"] == 3
    assert report["classes"]["open"]["defects"]["validation"] == 2
    with Image.open(Path(report["contact_sheet"])) as sheet:
        assert np.asarray(sheet).std() > 20


def test_check_reports_declared_classes_without_any_label(cli, tmp_path):
    root = write_files(tmp_path / "set", {"a.png": None, "a.txt": "", "obj.names": "spur"})
    status, output, _ = cli("data", "check", root, "--out", tmp_path)
    assert status == 1
    assert "No image has a labelled defect" in output


def test_check_allows_shared_designs_in_station_export(cli, designs, tmp_path):
    samples = [("train" if index < 5 else "validation", "a", sample) for index, sample in enumerate(designs[:10])]
    write_dataset(samples, Dataset(REVIEWED_DATASET_NAME, [], []), tmp_path / "set", "coco")
    report = json.loads(cli("data", "check", tmp_path / "set", "--out", tmp_path, "--json")[1])
    assert not report["problems"]
    assert "Boards on both sides" in report["notes"][0]

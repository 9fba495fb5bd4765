import json

import pytest

from pcbscope import PcbscopeError
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.evaluation.predictions import read_predictions
from tests.datasets.helpers import write_files

# Image N.png has one label at x = 40 N. Its COCO id is another image's number.
COCO_IDS = {1: 2, 2: 3, 3: 1}


def format_label(number, **fields):
    return {"bbox": [40 * number, 10, 20, 20], "score": 0.9, **fields}


@pytest.fixture
def score(tmp_path):
    def compute_ap50(files, predictions):
        dataset = read_dataset(write_files(tmp_path / "set", {f"000{number}.png": None for number in COCO_IDS} | files))
        path = write_files(tmp_path, {"results.json": json.dumps(predictions)}) / "results.json"
        return round(read_predictions(path, dataset.samples, dataset).report.ap50, 6)

    return compute_ap50


@pytest.fixture
def coco_files():
    document = {
        "images": [{"id": image_id, "file_name": f"000{number}.png"} for number, image_id in COCO_IDS.items()],
        "annotations": [format_label(number, image_id=COCO_IDS[number], category_id=3) for number in COCO_IDS],
        "categories": [{"id": number, "name": name} for number, name in enumerate(["open", "short", "spur"], 1)],
    }
    return {"test.json": json.dumps(document)}


def build_yolo_files(names, class_numbers):
    lines = {number: f"{class_numbers[number - 1]} {(40 * number + 10) / 200} 0.2 0.1 0.2" for number in COCO_IDS}
    return {f"000{number}.txt": line for number, line in lines.items()} | {"data.yaml": f"names: {names}"}


@pytest.mark.parametrize(
    "get_fields",
    [
        lambda number: {"image_id": COCO_IDS[number], "category_id": 3},
        lambda number: {"image_id": number, "file_name": f"C:\\run\\000{number}.png", "category_id": 3},
        lambda number: {"image_id": f"000{number}", "category_id": "Spur"},
        lambda number: {"file_name": f"000{number}.png", "category_id": 2, "category_name": "spur"},
    ],
)
def test_read_predictions_maps_coco_ids_and_names(score, coco_files, get_fields):
    assert score(coco_files, [format_label(number, **get_fields(number)) for number in COCO_IDS]) == 1


@pytest.mark.parametrize(
    ("get_fields", "message"),
    [
        (lambda number: {"image_id": number, "category_id": 3}, "image ids are file names"),
        (lambda number: {"image_id": COCO_IDS[number], "category_id": 2}, "category ids are counted from 0"),
        (lambda number: {"image_id": COCO_IDS[number], "category_id": 0}, "has no category 0"),
        (lambda number: {"image_id": 77, "category_id": 3}, "image 77 is no image of this split"),
        (lambda number: {"category_id": 3}, "prediction 0 needs an image_id"),
        (lambda number: {"image_id": 1, "category_id": 3, "bbox": [1]}, "not a COCO results file: 0.bbox"),
    ],
)
def test_read_predictions_rejects_ids_of_another_numbering(score, coco_files, get_fields, message):
    with pytest.raises(PcbscopeError, match=rf"results\.json: .*{message}"):
        score(coco_files, [format_label(number, **get_fields(number)) for number in COCO_IDS])


@pytest.mark.parametrize(
    ("names", "class_numbers", "offset"),
    [
        ("[open, open_circuit, short, spur]", (0, 1, 2), 0),
        ("[open, open_circuit, short, spur]", (1, 2, 3), 1),
        ("{0: open, 2: short, 3: spur}", (0, 2, 3), 0),
        ("{1: open, 2: short, 3: spur}", (1, 2, 3), 0),
    ],
)
def test_read_predictions_keeps_yolo_class_numbers(score, names, class_numbers, offset):
    predictions = [
        format_label(number, image_id=number, category_id=class_numbers[number - 1] + offset) for number in COCO_IDS
    ]
    assert score(build_yolo_files(names, class_numbers), predictions) == 1


def test_read_predictions_rejects_yolo_class_numbers_with_unknown_start(score):
    with pytest.raises(PcbscopeError, match="category numbers cannot be matched"):
        score(build_yolo_files("[open, short, spur]", (1, 1, 1)), [format_label(1, image_id=1, category_id=1)])


def test_read_predictions_scores_empty_file_as_zero(score, coco_files):
    assert score(coco_files, []) == 0

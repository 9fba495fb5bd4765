import hashlib
import json
import zipfile
from io import BytesIO

import numpy as np
import pytest
from pycocotools.coco import COCO

from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.imaging.io import BoardImage
from tests.station.helpers import (
    add_decision,
    create_product,
    encode_image,
    get_board,
    post_action,
    post_decision,
    send_request,
    store_result,
    upload_image,
)


def extract_training_set(client, directory):
    zipfile.ZipFile(BytesIO(client.get("/api/exports/training-set.zip").raise_for_status().content)).extractall(
        directory
    )
    return directory


def encode_variant(index, seed=2):
    """The same board in a file of its own."""
    pixels = get_board(seed).image.copy()
    pixels[0, index] ^= 255
    return encode_image(pixels)


def store_reviewed(station, *defects, action="confirm", **options):
    board_id = store_result(station, *defects, **options)
    for number in range(len(defects)):
        add_decision(station, board_id, action, call=number)
    return board_id


def test_export_training_set_writes_reviewed_boards_with_labels_and_references(station, client, tmp_path):
    assert "nothing to export" in send_request(client, "GET", "/api/exports/training-set.zip", 404)["detail"]
    create_product(client, top=get_board().reference)
    settings = {"reference": station.products.find_product("widget").setup.references["top"]}
    for index, (serial, action) in enumerate(zip("AABC", ("confirm", "confirm", "accept", "reject"), strict=True)):
        options = {"serial": serial, "image": encode_variant(index), "settings": settings}
        store_reviewed(station, (100 + 30 * index, 100), (300, 300, "open"), action=action, **options)
    add_decision(station, 1, "add", class_name="scratch", box=(10, 20, 40, 60))
    add_decision(station, store_result(station, (50, 50), (90, 90), image=encode_variant(5)), "confirm", call=0)
    store_reviewed(station, (50, 50, "other"), image=encode_variant(6))
    store_reviewed(station, (50, 50, "width_violation"), image=encode_variant(7))
    post_action(client, store_reviewed(station, (70, 70), image=encode_variant(8)), "void", reason="test image")

    dataset = read_dataset(extract_training_set(client, tmp_path / "set"))
    samples = {sample.image.name: sample for sample in (*dataset.train, *dataset.validation)}
    assert sorted(samples) == ["1.png", "2.png", "3.png", "4.png"]
    assert not {sample.board for sample in dataset.train} & {sample.board for sample in dataset.validation}
    assert all(any(len(sample.ground_truth) for sample in split) for split in (dataset.train, dataset.validation))
    assert samples["1.png"].ground_truth.class_names.tolist() == ["short", "open", "scratch"]
    assert samples["1.png"].ground_truth.boxes.tolist() == [[90, 90, 110, 110], [290, 290, 310, 310], [10, 20, 40, 60]]
    assert (len(samples["4.png"].ground_truth), len(samples["4.png"].rejected)) == (0, 2)
    assert np.array_equal(BoardImage(samples["4.png"].reference).pixels(), get_board().reference)
    assert len(COCO(tmp_path / "set" / "train.json").anns) == sum(len(sample.ground_truth) for sample in dataset.train)
    assert "inspection 6: a real defect has no class" in (tmp_path / "set" / "README.md").read_text()


def test_export_training_set_passes_data_check_with_two_sides_rare_classes_and_duplicates(
    station, client, cli, tmp_path
):
    for index in range(12):
        for side, seed in (("top", 2), ("bottom", 3)):
            defects = [(100 + 20 * index, 100 * seed), (100 + 20 * index, 100 * seed), (50, 50, f"rare_{index % 7}")]
            store_reviewed(station, *defects, serial=f"S{index}", side=side, image=encode_variant(index, seed))
    store_reviewed(station, *defects, serial="again", image=encode_variant(99, seed))
    status, output, errors = cli("data", "check", extract_training_set(client, tmp_path / "set"), "--json")
    report = json.loads(output)
    assert (status, report["problems"]) == (0, []), errors
    assert report["splits"]["validation"]["images"] > 0
    assert sum(split["images"] for split in report["splits"].values()) == 24


def test_export_training_set_lists_conflicting_reviews_of_one_image(station, client, tmp_path):
    store_reviewed(station, (100, 100), serial="FIRST")
    conflicting_id = store_reviewed(station, (100, 100), action="reject", serial="SECOND")
    assert "conflicting reviews" in send_request(client, "GET", "/api/exports/training-set.zip", 404)["detail"]
    for x in (200, 201):  # two reviews that agree
        store_reviewed(station, (x, 200), image=encode_variant(1))
    directory = extract_training_set(client, tmp_path / "set")
    assert [path.name for path in (directory / "images").iterdir()] == ["4.png"]
    assert "inspection 1, 2: conflicting reviews of one image" in (directory / "README.md").read_text()
    page = client.get("/training-set").text
    assert all(text in page for text in ("FIRST", "SECOND", "Conflicting reviews"))
    post_action(client, conflicting_id, "void", reason="wrong review")
    assert "conflicting" not in (extract_training_set(client, tmp_path / "fixed") / "README.md").read_text()


def test_exported_training_set_trains_a_model_that_the_product_then_uses(client, cli, tmp_path):
    pytest.importorskip("torch")
    product = create_product(client, top=get_board().reference)
    for index in range(3):
        inspection = upload_image(client, encode_variant(index), product="widget", serial=f"S{index}")
        for call in inspection["calls"]:
            post_decision(client, inspection["id"], "confirm", call=call["number"])
        post_decision(
            client, inspection["id"], "add", box=[10 + 40 * index, 10, 30 + 40 * index, 30], **{"class": "spur"}
        )
        for call in inspection["calls"]:
            if call["class"] not in get_board().ground_truth.class_names:
                post_decision(client, inspection["id"], "reject", call=call["number"])
    options = ["--out", tmp_path / "run", "--with-reference", "--steps", "2", "--batch", "4", "--crop", "96"]
    status, _, errors = cli("train", extract_training_set(client, tmp_path / "set"), *options)
    assert status == 0, errors

    model = (tmp_path / "run" / "model.onnx").read_bytes()
    send_request(client, "PUT", f"/api/products/{product['id']}/model", files={"file": ("model.onnx", model)})
    inspection = upload_image(client, product="widget")
    assert (inspection["model"], inspection["model_sha256"]) == ("run", hashlib.sha256(model).hexdigest())
    assert {"open", "short"} <= {defect["class"] for defect in inspection["defects"]}

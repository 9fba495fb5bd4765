import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from pcbscope import Limits, Reference
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY
from tests.station.helpers import (
    FABRICATION_FILES,
    create_product,
    create_zip,
    encode_image,
    get_board,
    get_inspection,
    on_both_databases,
    post_action,
    post_decision,
    send_request,
    store_result,
    upload_image,
)

PRODUCT = "/api/products/1"


def put_file(client, path, name, content, status=200):
    return send_request(client, "PUT", f"{PRODUCT}/{path}", status, files={"file": (name, content)})


def patch_product(client, status=200, **changes):
    return send_request(client, "PATCH", PRODUCT, status, json=changes)


def test_upload_selects_the_reference_of_the_boards_side(client, tmp_path):
    create_product(client, top=get_board().reference)
    assert upload_image(client, product="widget")["side"] == "top"
    assert "no reference for its bottom" in upload_image(client, status=422, product="widget", side="bottom")["detail"]
    put_file(client, "bottom/reference", "under.png", encode_image(get_board(3).reference))
    assert "top or the bottom" in upload_image(client, status=422, product="widget")["detail"]
    wrong_side = upload_image(client, product="widget", side="bottom")
    assert (wrong_side["verdict"], wrong_side["reference"]) == ("not_inspected", "under.png")
    assert str(tmp_path) not in json.dumps(wrong_side)


def test_settings_and_zones_apply_to_the_next_board_and_are_recorded(client):
    sha256 = create_product(client, top=get_board().reference)["setup"]["references"]["top"]["file"]["sha256"]
    before = upload_image(client, product="widget")
    zone = np.clip(np.add(before["defects"][0]["box"], (-8, -8, 8, 8)), 0, (640, 480) * 2).tolist()
    send_request(client, "PUT", f"{PRODUCT}/top/zones", 409, json={"reference_sha256": "0", "boxes": [zone]})
    send_request(client, "PUT", f"{PRODUCT}/top/zones", json={"reference_sha256": sha256, "boxes": [zone]})
    patch_product(client, limits={"width_reduction": 35, "ipc_class": 3}, stage="drilled", boards=2)
    patch_product(client, dpi=1219.2, limits={"spacing_reduction": 10})

    after = upload_image(client, product="widget")
    centers = [np.reshape(defect["box"], (2, 2)).mean(axis=0) for defect in after["defects"]]
    assert not any(all(zone[:2] < center) and all(center < zone[2:]) for center in centers)
    assert after["defects"][0]["position_mm"] == pytest.approx(centers[0] / 48, abs=0.01)
    assert after["settings"]["limits"] == Limits(width_reduction=35, spacing_reduction=10, ipc_class=3).model_dump()
    assert (after["settings"]["reference"]["ignore"], after["settings"]["stage"]) == ([zone], "drilled")
    assert get_inspection(client, before["id"]) == before
    assert upload_image(client, encode_image(get_board().reference), product="widget")["disposition"] == "pending"


@on_both_databases
def test_stale_revision_gets_409_and_concurrent_zone_changes_are_all_kept(client, open_station, open_client):
    clients = [client, open_client(open_station())]
    product = create_product(client, top=get_board().reference)
    zones = {"reference_sha256": product["setup"]["references"]["top"]["file"]["sha256"]}
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(6)]

    def add_zone(index):
        send_request(clients[index % 2], "PATCH", f"{PRODUCT}/top/zones", json=zones | {"add": [boxes[index]]})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_zone, range(6)))
    current = send_request(client, "PATCH", f"{PRODUCT}/top/zones", json=zones | {"remove": boxes[:1]})
    assert sorted(current["setup"]["references"]["top"]["ignore"]) == boxes[1:]

    stale = product["revision"]
    assert "someone else" in patch_product(client, 409, dpi=300, revision=stale)["detail"]
    send_request(client, "PUT", f"{PRODUCT}/top/zones", 409, json=zones | {"boxes": [], "revision": stale})
    send_request(client, "DELETE", f"{PRODUCT}/top/reference?revision={stale}", 409)
    assert send_request(client, "GET", PRODUCT) == current


@on_both_databases
def test_update_product_renames_it_with_its_lots_and_retires_it(station, client):
    create_product(client)
    create_product(client, "gadget")
    send_request(client, "POST", "/api/products", 409, json={"name": "gadget"})
    store_result(station, product="widget", lot="L1")
    store_result(station, product="unknown", lot="L1")
    assert "already a product" in patch_product(client, 409, name="gadget")["detail"]
    assert "serials would merge" in patch_product(client, 409, name="unknown")["detail"]
    assert patch_product(client, name="sprocket")["name"] == get_inspection(client, 1)["product"] == "sprocket"

    assert patch_product(client, retired=True)["retired"]
    assert "is retired" in upload_image(client, b"", status=422, product="sprocket")["detail"]
    assert '<option value="sprocket">' not in client.get("/").text
    patch_product(client, retired=False)
    assert upload_image(client, b"", product="sprocket", lot="L1")["lot_id"] == 1


def test_upload_model_switches_the_model_without_a_restart(client):
    create_product(client)
    shipped = (SHIPPED_MODELS_DIRECTORY / "scan.onnx").read_bytes()
    assert upload_image(client, product="widget")["model_sha256"] == hashlib.sha256(shipped).hexdigest()
    retrained = shipped + b"\x32\x03new"  # protobuf for the model's doc_string
    put_file(client, "model", "model.onnx", retrained)
    error = put_file(client, "model", "broken.onnx", shipped[:999], 422)
    assert error == {"detail": "broken.onnx: cannot be read as an ONNX model"}
    assert "not a shipped model" in patch_product(client, 422, model="../models/scan.onnx")["detail"]
    assert upload_image(client, product="widget")["model_sha256"] == hashlib.sha256(retrained).hexdigest()


def test_upload_reference_renders_a_gerber_and_names_a_bad_file(client):
    create_product(client)
    product = put_file(client, "top/reference", "../copper.gbr", FABRICATION_FILES["board.gtl"])
    pixels = np.asarray(Image.open(BytesIO(client.get(f"{PRODUCT}/top/picture").content)))
    assert list(pixels.shape[1::-1]) == product["setup"]["references"]["top"]["size"]
    assert 0.01 < (pixels < 128).mean() < 0.3
    assert put_file(client, "top/reference", "notes.txt", "no board", 422)["detail"].startswith(
        "the reference notes.txt: "
    )
    assert client.get("/api/products").json() == [product]
    assert client.delete(f"{PRODUCT}/top/reference").json()["setup"]["references"] == {}


def test_upload_reference_refuses_a_bottom_layer_as_the_top(client, tmp_path):
    create_product(client)
    bottom = FABRICATION_FILES["board.gbl"]
    (tmp_path / "board.gbl").write_text(bottom)
    Reference(tmp_path / "board.gbl").save(tmp_path / "prepared")
    files = {
        "board.gbl": bottom,
        "layer.gbr": "%TF.FileFunction,Copper,L2,Bot*%\n" + bottom,
        "prepared": (tmp_path / "prepared").read_bytes(),
    }
    for name, content in files.items():
        assert "is the bottom" in put_file(client, "top/reference", name, content, 422)["detail"]
        assert list(put_file(client, "bottom/reference", name, content)["setup"]["references"]) == ["bottom"]


def test_upload_fabrication_zip_sets_up_each_side_that_it_has(client):
    create_product(client)
    references = put_file(client, "reference", "fab.zip", create_zip(FABRICATION_FILES))["setup"]["references"]
    assert {side: artwork["size"] for side, artwork in references.items()} == {"top": [720, 528], "bottom": [720, 528]}
    assert client.get(f"{PRODUCT}/top/picture").content != client.get(f"{PRODUCT}/bottom/picture").content
    single_sided = create_zip({name: text for name, text in FABRICATION_FILES.items() if name != "board.gtl"})
    assert list(put_file(client, "reference", "fab.zip", single_sided)["setup"]["references"]) == ["bottom"]
    assert "not a zip" in put_file(client, "reference", "board.png", encode_image(get_board().image), 422)["detail"]
    assert "no Gerber" in put_file(client, "reference", "empty.zip", create_zip({"a.txt": ""}), 422)["detail"]


def test_add_to_reference_takes_a_passed_board_but_never_a_change_in_connectivity(client):
    create_product(client, top=get_board().reference)
    defective = upload_image(client, product="widget")
    assert "only a passed board" in post_action(client, 1, "add-to-reference", 409)["detail"]
    for call in defective["calls"]:
        post_decision(client, 1, "reject", call=call["number"])
    assert post_decision(client, 1, "sign_off")["disposition"] == "pass"  # by mistake
    assert post_action(client, 1, "add-to-reference", 422)["detail"].startswith("board.png: ")
    post_decision(client, 1, "accept", call=0)
    assert "accepted defect" in post_action(client, 1, "add-to-reference", 409)["detail"]

    good = upload_image(client, encode_image(get_board().reference, "BMP"), "good.bmp", product="widget")
    assert post_action(client, good["id"], "add-to-reference")["history"][-1]["action"] == "add_to_reference"
    assert "already part" in post_action(client, good["id"], "add-to-reference", 409)["detail"]
    later = upload_image(client, product="widget")
    assert [capture["name"] for capture in later["settings"]["reference"]["captures"]] == ["good.bmp"]
    assert later["verdict"] == "fail"
    product = send_request(client, "DELETE", f"{PRODUCT}/top/captures/{good['image_sha256']}")
    assert product["setup"]["references"]["top"]["captures"] == []

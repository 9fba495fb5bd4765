import json
import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from pcbscope import Inspector
from tests.station.helpers import (
    create_product,
    encode_image,
    encode_pages,
    get_board,
    get_inspection,
    on_both_databases,
    patch_inspection,
    post_action,
    post_decision,
    send_request,
    upload_image,
)


def fetch_image(client, path):
    return np.asarray(Image.open(BytesIO(client.get(path).raise_for_status().content)).convert("L"))


def test_upload_returns_the_inspectors_result_with_an_id(client, tmp_path):
    (path := tmp_path / "board.png").write_bytes(encode_image(get_board().image))
    inspection = upload_image(client, path.read_bytes(), lot=" L1 ", serial="S1", side="Bottom")
    expected = json.loads(json.dumps(Inspector().inspect(path, name="board.png").to_dict()))
    assert {key: inspection[key] for key in expected} == expected
    assert [inspection[key] for key in ("id", "lot", "serial", "side")] == [1, "L1", "S1", "bottom"]
    assert get_inspection(client, 1) == inspection
    assert client.get("/api/inspections/1/image").content == path.read_bytes()


def test_list_inspections_pages_by_id(client):
    for name in ("A7_top.png", "B7.png", "A7_bot.png"):
        upload_image(client, b"", name)
    first = client.get("/api/inspections?limit=1&serial=A7").json()
    second = client.get(f"/api/inspections?limit=1&serial=A7&after={first['next']}").json()
    assert [(page["items"][0]["id"], page["items"][0]["side"]) for page in (first, second)] == [
        (3, "bottom"),
        (1, "top"),
    ]
    assert (first["total"], second["next"]) == (2, None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"side": "left"}, "side: Input should be 'top', 'bottom' or ''"),
        ({"lot": "x" * 101}, "lot: String should have at most 100 characters"),
        ({"serial": "a\0b"}, "serial: must be one line of text, without control characters"),
        ({"prodcut": "widget"}, "prodcut: Extra inputs are not permitted"),
    ],
)
def test_upload_names_an_invalid_field(client, fields, message):
    assert upload_image(client, b"", status=422, **fields) == {"detail": message}


def test_invalid_requests_get_an_error_and_change_nothing(client):
    inspection = upload_image(client)
    assert client.post("/api/inspections", data={"lot": "L"}).json() == {"detail": "image: Field required"}
    two_images = [("image", (name, b"")) for name in ("a.png", "b.png")]
    assert "one image" in client.post("/api/inspections", files=two_images).json()["detail"]
    for path in (
        "inspections/2",
        "lots/9",
        "products/9",
        "inspections/1/picture?source=reference",
        "inspections/1/overlay",
    ):
        send_request(client, "GET", f"/api/{path}", 404)
    for path in (f"/api/inspections/{2**70}", "/api/inspections?limit=0", "/api/inspections?serail=A"):
        send_request(client, "GET", path, 422)
    post_decision(client, 1, "confirm", 422)
    post_decision(client, 1, "confirm", 422, call=0, reviewer=" ")
    post_decision(client, 1, "add", 422, box=[5, 5, 1, 9], **{"class": "open"})
    post_decision(client, 1, "confirm", 409, call=999)
    post_action(client, 1, "void", 422, reason=" ")
    post_action(client, 1, "restore", 409)
    post_action(client, 2, "void", 404, reason="no such board")
    patch_inspection(client, 1, 422, verdict="pass")
    patch_inspection(client, 1, 422, serial=None)
    send_request(client, "PATCH", "/api/inspections/1", 422, json={"serial": "S1"})
    send_request(client, "PUT", "/api/review-sessions/a", 404, json={"reviewer": "QA", "inspection_id": 2})
    assert get_inspection(client, 1) == inspection


def test_upload_stores_an_unreadable_file_as_not_inspected_and_lists_the_reason(client):
    for content, reason in [(b"<script>", "not a JPEG"), (b"", "empty")]:
        inspection = upload_image(client, content)
        assert (inspection["verdict"], inspection["disposition"]) == ("not_inspected", "not_inspected")
        assert reason in inspection["reason"]
        assert inspection["reason"] in client.get("/?verdict=not_inspected").text
        assert client.get(f"/api/inspections/{inspection['id']}/image").content == content
    assert "No board matches" in client.get("/?verdict=fail&search=").text


@on_both_databases
def test_upload_inspects_each_page_of_a_tiff(client):
    create_product(client, top=get_board().reference)
    content = encode_pages(get_board().reference, get_board().image, get_board().reference)
    worst = upload_image(client, content, "scan.tif", product="widget", serial="S1")
    assert (worst["page"], worst["verdict"], worst["waiting"]) == (2, "fail", True)
    assert [(page["page"], page["verdict"]) for page in worst["other_pages"]] == [(1, "pass"), (3, "pass")]
    preview = fetch_image(client, f"/api/inspections/{worst['id']}/picture")
    assert np.array_equal(preview > 127, get_board().image > 127)

    repeated = post_action(client, worst["id"], "reinspect", 201)
    assert (repeated["page"], repeated["defects"], len(repeated["other_pages"])) == (2, worst["defects"], 2)
    assert post_decision(client, repeated["id"], "confirm", call=0)["final"] == "fail"  # page 3 is no rescan
    assert upload_image(client, encode_image(get_board().reference), product="widget", serial="S1")["final"] == "pass"


@on_both_databases
def test_upload_with_skip_duplicate_stores_a_retried_file_once(client):
    fields = {"name": "S1_top.png", "lot": "L1", "skip_duplicate": "true"}
    assert upload_image(client, b"a", **fields)["id"] == upload_image(client, b"a", status=200, **fields)["id"] == 1
    patch_inspection(client, 1, lot="L2")
    assert upload_image(client, b"a", status=200, **fields)["id"] == 1
    assert upload_image(client, b"b", **fields)["id"] == 2
    assert upload_image(client, b"a", **fields | {"name": "S2_top.png"})["id"] == 3
    post_action(client, 1, "void", reason="wrong image")
    assert upload_image(client, b"a", **fields)["id"] == 4
    pages = encode_pages(get_board().image, get_board().image)
    upload_image(client, pages, **fields)
    upload_image(client, pages, status=200, **fields)


def test_board_that_is_partly_out_of_view_waits_for_a_sign_off(client):
    create_product(client, top=get_board().reference)
    inspection = upload_image(client, encode_image(get_board().image[:, :480]), product="widget")
    for call in inspection["calls"]:
        inspection = post_decision(client, 1, "reject", call=call["number"])
    assert inspection["disposition"] == "pending"
    assert "not inspected" in inspection["doubts"][0]
    assert post_decision(client, 1, "sign_off")["disposition"] == "pass"


@pytest.mark.parametrize(("product", "reason"), [("widgte", "No product named widgte"), ("", "No reference was used")])
def test_board_without_a_reference_passes_only_by_sign_off(client, product, reason):
    inspection = upload_image(client, encode_image(get_board().reference), product=product)
    assert inspection["verdict"] != "pass"
    for call in inspection["calls"]:
        inspection = post_decision(client, 1, "reject", call=call["number"])
    assert (inspection["disposition"], inspection["waiting"]) == ("pending", True)
    assert reason in inspection["doubts"][-1]
    assert post_decision(client, 1, "sign_off")["disposition"] == "pass"


def test_crop_and_overlay_register_the_reference_to_a_rotated_board(client):
    create_product(client, top=get_board().reference)
    rotated = np.rot90(get_board().reference)
    upload_image(client, encode_image(rotated, "TIFF"), product="widget")
    assert fetch_image(client, "/api/inspections/1/picture").shape == rotated.shape
    for span in (120, 900):
        path = f"/api/inspections/1/crop?x=200&y=300&span={span}"
        board, reference = (fetch_image(client, f"{path}&source={source}") > 127 for source in ("board", "reference"))
        assert 0.05 < board.mean() < 0.95
        assert (board == reference).mean() > 0.98
    assert np.array_equal(
        fetch_image(client, "/api/inspections/1/crop?x=240&y=300&span=480") > 127, rotated[60:540] > 127
    )

    upload_image(client, encode_image(np.rot90(get_board().image)), product="widget")
    overlay = fetch_image(client, "/api/inspections/2/overlay") > 127
    assert (overlay != (rotated > 127)).sum() < (overlay != (np.rot90(get_board().image) > 127)).sum() / 4


def test_diagnose_frame_gives_advice_and_stores_nothing(client, tmp_path):
    def diagnose_frame(content, status=200, product="widget"):
        return send_request(
            client, "POST", "/api/diagnoses", status, files={"image": content}, data={"product": product}
        )

    create_product(client, top=get_board().reference)
    cropped = diagnose_frame(encode_image(get_board().reference[:, :480]))
    assert not cropped["is_acceptable"]
    assert any("outside the image" in sentence for sentence in cropped["advice"])
    assert "needs a reference" in diagnose_frame(b"", 409, product="")["detail"]
    assert "not a JPEG" in diagnose_frame(b"text", 422)["detail"]
    assert client.get("/api/inspections").json()["total"] == 0
    assert len([path for path in (tmp_path / "data" / "files").rglob("*") if path.is_file()]) == 1


def test_status_routes_report_health_metrics_and_stable_operation_ids(client):
    upload_image(client, b"")
    assert client.get("/health").json()["status"] == "ok"
    metrics = client.get("/metrics").text
    assert 'pcbscope_inspections_total{verdict="not_inspected"} 1.0' in metrics
    assert "pcbscope_queue_length 0.0" in metrics
    operation = client.get("/openapi.json").json()["paths"]["/api/inspections"]["post"]
    assert list(operation["requestBody"]["content"]) == ["multipart/form-data"]
    assert operation["operationId"] == "inspect_api_inspections_post"
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_pages_escape_users_text(client, tmp_path):
    text = "\"'><script>alert(1)</script>"
    create_product(client, text, top=get_board().reference)
    upload_image(client, name=f"../../{text}.png", product=text, lot=text, serial=text)
    post_decision(client, 1, "reclassify", call=0, reviewer=text, **{"class": "<b>x</b>"})
    for path in ("/", "/lots", "/lots/1", "/lots/1/report", "/products", "/products/1", "/review/1"):
        page = (
            client.get(path, params={"serial": text, "search": text} if path == "/" else None).raise_for_status().text
        )
        assert "&lt;script&gt;" in page
        assert not re.search("<script>alert|<b>|https?://", page)
    names = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert all(re.fullmatch(r"[0-9a-f]{64}|station\.(json|sqlite.*)", name) for name in names)
    headers = client.get("/api/inspections/1/image").headers
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")

from tests.station.helpers import (
    add_decision,
    create_product,
    encode_image,
    get_board,
    get_inspection,
    on_both_databases,
    patch_inspection,
    post_action,
    post_decision,
    read_csv_export,
    send_request,
    store_result,
    upload_image,
)

pytestmark = on_both_databases


def get_lot(client, *names, lot_id=1):
    lot = send_request(client, "GET", f"/api/lots/{lot_id}")
    return [lot[name] for name in names]


def test_add_decision_answers_409_to_a_stale_page_at_another_station(station, client, open_station, open_client):
    other_client = open_client(open_station())
    board_id = store_result(station, (100, 100))
    stale_revision = get_inspection(other_client, board_id)["revision"]
    post_decision(client, board_id, "confirm", reviewer="Ann", call=0)
    for fields in ({}, {"revision": stale_revision}):
        assert "Ann has confirmed" in post_decision(other_client, board_id, "reject", 409, call=0, **fields)["detail"]
    current = get_inspection(other_client, board_id)
    assert (current["disposition"], current["calls"][0]["reviewer"]) == ("fail", "Ann")
    assert (
        post_decision(other_client, board_id, "reject", call=0, revision=current["revision"])["disposition"] == "pass"
    )


def test_correct_inspection_separates_a_clean_image_from_a_failed_serial(station, client):
    failed_id = store_result(station, (100, 100), lot="L1", serial="S1")
    add_decision(station, failed_id, "confirm", call=0)
    mistyped_id = store_result(station, lot="L1", serial="S1")
    assert get_lot(client, "units", "final_yield", "overturned") == [1, 1, 1]
    assert all("overturn" in client.get(path).text.lower() for path in ("/", "/lots/1"))

    corrected = patch_inspection(client, mistyped_id, serial=" S2 ")
    assert (corrected["serial"], corrected["lot"], corrected["overturns_failure"]) == ("S2", "L1", False)
    (entry,) = corrected["history"]
    assert (entry["action"], entry["reviewer"]) == ("correct", "QA")
    assert (entry["before"]["serial"], entry["after"]["serial"]) == ("S1", "S2")
    assert get_lot(client, "units", "final_yield", "first_pass_yield", "overturned") == [2, 0.5, 0.5, 0]
    assert client.get("/api/inspections?search=s2").json()["total"] == 1
    assert patch_inspection(client, mistyped_id, serial="S2")["revision"] == 1  # no change, no entry

    patch_inspection(client, failed_id, lot="L2")
    assert get_lot(client, "units", "failed", "pareto") == [1, 0, []]
    assert get_lot(client, "units", "failed", "reviewed_calls", lot_id=2) == [1, 1, 1]


def test_void_inspection_removes_it_from_every_figure_until_it_is_restored(station, client):
    board_id = store_result(station, (100, 100), (200, 200), serial="S1")
    add_decision(station, board_id, "confirm", call=0)
    before = client.get("/api/lots/1").json()
    voided = post_action(client, board_id, "void", reason="a test image")
    assert (voided["voided"], voided["waiting"], voided["history"][-1]["reason"]) == (True, False, "a test image")
    names = ("units", "inspections", "voided", "final_yield", "reviewed_calls", "pareto", "maps", "periods")
    assert get_lot(client, *names) == [0, 0, 1, None, 0, [], [], []]
    assert client.get("/api/lots").json() == read_csv_export(client, "boards") == read_csv_export(client, "calls") == []
    assert [client.get(f"/api/inspections?voided={value}").json()["total"] for value in ("false", "true")] == [0, 1]
    assert "pcbscope_boards_waiting 0.0" in client.get("/metrics").text
    assert [client.get(path).status_code for path in ("/lots/1", "/lots/1/report")] == [200, 200]
    post_decision(client, board_id, "reject", 409, call=1)
    post_action(client, board_id, "void", 409, reason="twice")
    patch_inspection(client, board_id, 409, lot="L2")

    assert post_action(client, board_id, "restore")["waiting"]
    assert client.get("/api/lots/1").json() == before


def test_correct_inspection_to_another_product_withdraws_the_pass(client):
    create_product(client, top=get_board().reference)
    create_product(client, "gadget", top=get_board(3).reference)
    assert upload_image(client, encode_image(get_board().reference), product="widget")["disposition"] == "pass"
    post_decision(client, 1, "sign_off")
    corrected = patch_inspection(client, 1, product="gadget")
    assert (corrected["disposition"], corrected["final"], corrected["has_reference"]) == ("pending", "pending", False)
    assert "not compared with that reference" in corrected["doubts"][0]
    assert patch_inspection(client, 1, lot="L2")["disposition"] == "pending"
    assert patch_inspection(client, 1, product="widget")["disposition"] == "pass"
    assert patch_inspection(client, 1, side="bottom")["disposition"] == "pending"


def test_repeat_inspection_uses_the_new_reference_and_keeps_the_order_of_rescans(client):
    original = upload_image(client, product="widget", serial="S1", side="top")
    upload_image(client, encode_image(get_board().reference), product="widget", serial="S1", side="top")
    assert "no product named widget" in post_action(client, 1, "reinspect", 409)["detail"]
    create_product(client, top=get_board().reference)
    assert "reference: 1 image." in client.get("/products/1").text  # the other is superseded

    assert post_action(client, 2, "reinspect", 201)["verdict"] == "pass"
    repeated = post_action(client, 1, "reinspect", 201)
    assert (repeated["reference"], repeated["time"], repeated["verdict"]) == (
        "golden-top.png",
        original["time"],
        "fail",
    )
    assert (repeated["first_scan"], repeated["superseded_by"]) == (True, 3)
    assert get_inspection(client, 1)["history"][-1]["replaced_by"] == repeated["id"]
    assert get_lot(client, "units", "inspections", "first_passed", "passed") == [1, 2, 0, 1]
    assert "Inspect again" not in client.get("/products/1").text
    post_action(client, 1, "restore", 409)
    post_action(client, 1, "reinspect", 409)
    post_decision(client, repeated["id"], "confirm", call=0)
    assert "confirmed defect" in post_action(client, repeated["id"], "reinspect", 409)["detail"]

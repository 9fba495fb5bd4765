import re
from statistics import median

import pytest
from playwright.sync_api import expect

from tests.station.browser.helpers import (
    click_button,
    drag_box,
    open_review,
    press_keys,
    record_dialogs,
    wait_for_review,
)
from tests.station.helpers import create_defect, get_inspection, post_decision

# From a key press until the frame after the one in which the next call's images are on the page.
MEASURE_KEY_LATENCY = """async (key) => {
  const findImage = () => document.querySelector("#board-pane img");
  const previous = findImage();
  const startTime = performance.now();
  dispatchEvent(new KeyboardEvent("keydown", { key }));
  while (!findImage() || findImage() === previous) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - startTime;
}"""
TWO_DEFECTS = [(100, 100), (300, 200, "open")]


def list_actions(client, board):
    return [(entry["reviewer"], entry["action"]) for entry in get_inspection(client, board.id)["history"]]


def test_review_page_gives_two_reviewers_different_boards_and_shows_each_others_decisions(
    open_page, client, store_board
):
    first = store_board((100, 100), serial="FIRST")
    store_board((100, 100), serial="SECOND")
    ann = open_page("Ann")
    bob = open_page("Bob")
    for page, serial in ((ann, "FIRST"), (bob, "SECOND")):
        open_review(page, f"/review?lot_id={first.lot_id}")
        expect(page.locator("#name")).to_have_text(serial)
    open_review(bob, f"/review/{first.id}")
    expect(bob.locator("#notices")).to_contain_text("Also open for Ann")

    bob.route("**/review-sessions/*", lambda route: route.abort())  # its polls fail, so the page goes stale
    expect(bob.locator("#offline")).to_be_visible()
    press_keys(ann, "c")
    expect(ann.locator("#disposition")).to_have_text("Fail")
    press_keys(bob, "x")
    expect(bob.locator("#error")).to_contain_text("not saved: Ann has confirmed this short")
    expect(bob.locator("#calls tr")).to_contain_text("ConfirmedAnn")
    press_keys(bob, "u")
    expect(bob.locator("#error")).to_contain_text("no decision by Bob to undo")

    dialogs = record_dialogs(bob)
    press_keys(bob, "x")
    expect(ann.locator("#calls tr")).to_contain_text("RejectedBob")
    assert dialogs == ["Ann has confirmed this call. Change that?"]
    assert list_actions(client, first) == [("Ann", "confirm"), ("Bob", "reject")]


def test_undo_works_after_a_reload_and_on_an_empty_queue_and_extra_keys_change_nothing(page, client, store_board):
    first = store_board((100, 100), serial="FIRST")
    second = store_board((100, 100), serial="SECOND")
    open_review(page, f"/review?lot_id={first.lot_id}")
    press_keys(page, "c", "x", "3", "n")
    assert list_actions(client, first) == [("QA", "confirm")]
    page.reload()
    press_keys(page, "u")
    expect(page.locator("#name")).to_have_text("FIRST")
    expect(page.locator("#disposition")).to_have_text("Pending")
    press_keys(page, "c", "n", "x", "n")
    expect(page.locator("#idle")).to_be_visible()
    page.reload()
    expect(page.locator("#idle")).to_be_visible()
    click_button(page, "U Undo my last decision")
    expect(page.locator("#name")).to_have_text("SECOND")
    assert list_actions(client, second) == [("QA", "reject"), ("QA", "undo")]
    press_keys(page, "x", "n")
    store_board((100, 100), serial="THIRD")
    expect(page.locator("#name")).to_have_text("THIRD")


def test_drawn_box_is_kept_until_it_gets_a_class(page, client, store_board):
    board = store_board(*TWO_DEFECTS)
    store_board((100, 100))
    open_review(page, f"/review/{board.id}")
    press_keys(page, "m")
    drag_box(page, (500, 400, 540, 430))
    press_keys(page, "n", "ArrowDown", "u")
    expect(page.locator("#error")).to_contain_text("has no class yet")
    expect(page.locator(".box.draft")).to_have_count(1)
    press_keys(page, "9")
    expect(page.locator("#error")).to_be_hidden()
    added = get_inspection(client, board.id)["calls"][-1]
    assert (added["class"], added["box"]) == ("scratch", pytest.approx([500, 400, 540, 430], abs=2))


def test_error_banner_shows_only_while_a_decision_is_not_saved_and_covers_nothing(page, client, store_board):
    board = store_board(*TWO_DEFECTS)
    open_review(page, f"/review/{board.id}")
    page.route("**/decisions", lambda route: route.fulfill(status=507, json={"detail": "the disk is full"}), times=1)
    press_keys(page, "x")
    expect(page.locator("#error")).to_contain_text("The last decision was not saved: the disk is full")
    expect(page.locator("#calls .pending")).to_have_count(2)
    expect(page.locator("#details")).to_contain_text("1 of 2")
    banner = page.locator("#error").bounding_box()
    assert banner["y"] + banner["height"] <= page.locator("#disposition").bounding_box()["y"]

    def lose_response(route):
        route.fetch()
        route.abort()

    for handler in (lose_response, lambda route: route.abort()):
        page.route("**/decisions", handler, times=1)
        press_keys(page, "x")
        expect(page.locator("#disposition")).not_to_have_text("Saving…")
        expect(page.locator("#error")).to_be_hidden()
    expect(page.locator("#disposition")).to_have_text("Pass")
    assert list_actions(client, board) == [("QA", "reject")] * 2


def test_next_call_shows_within_100_ms_while_decisions_are_unanswered(page, store_board):
    board = store_board(*[(60 * index, 100) for index in range(1, 7)])
    open_review(page, f"/review/{board.id}")
    page.wait_for_load_state("networkidle")
    page.route("**/decisions", lambda _: None)
    latencies = [page.evaluate(MEASURE_KEY_LATENCY, "c") for _ in range(5)]
    assert median(latencies) < 100, latencies
    expect(page.locator("#disposition")).to_have_text("Saving…")


def test_board_without_calls_blinks_pans_zooms_and_can_be_signed_off(page, store_board):
    board = store_board(verdict="review", result={"doubts": ["Glare."]})
    open_review(page, f"/review/{board.id}")
    press_keys(page, "b")
    expect(page.locator("#board-pane canvas")).to_have_css("animation-name", "blink")
    expect(page.locator(".overlay img")).to_have_js_property("naturalWidth", 640)
    with page.expect_request(re.compile(r"crop\?x=(199|200|201)&.*source=reference")):
        drag_box(page, (200, 100, 200, 100))

    stage = page.locator(".stage")
    fitted = stage.bounding_box()
    drag_box(page, (100, 100, 200, 100))
    assert stage.bounding_box()["x"] == pytest.approx(fitted["x"] + 100 * fitted["width"] / 640, abs=2)
    page.mouse.wheel(0, -400)
    page.wait_for_function("width => document.querySelector('.stage').offsetWidth > 2 * width", arg=fitted["width"])
    press_keys(page, "f")
    assert stage.bounding_box() == fitted
    press_keys(page, "s")
    expect(page.locator("#disposition")).to_have_text("Pass")


def test_each_alert_link_opens_its_own_call_with_its_measurements(page, store_board):
    measured = create_defect(300, 200, "mouse_bite", "major", nets=["CLK"], width_left=55.0, left_px=6.6)
    measured["measurement_segment"] = [297, 200, 303.6, 200]
    for _ in range(3):
        board = store_board(
            (100, 100),
            measured,
            result={"detection_limit_mm": 0.042, "coverage": 0.9996},
            measurements={"etch_bias_mm": -0.012, "drill_offset_mm": [0.03, 0.04]},
        )
    for index, expected in enumerate(["Short1 of 2", "Mouse bite2 of 2 · net CLK · 55% of the width left (6.6 px)"]):
        page.goto(f"/lots/{board.lot_id}")
        page.get_by_role("link", name="See the latest").nth(index).click()
        expect(page.locator("#details")).to_have_text(expected)
    wait_for_review(page)
    expect(page.locator(".segments path")).to_have_count(2)  # on the board, and enlarged
    expected = "detection limit 0.042 mm · coverage 99.9% · etch bias -0.012 mm · drill offset 0.050 mm"
    expect(page.locator("#notes")).to_contain_text(expected)


def test_review_page_marks_rescans_and_corrects_voids_and_restores_a_record(page, client, store_board):
    failed = store_board((100, 100), serial="S1")
    post_decision(client, failed.id, "confirm", call=0)
    open_review(page, f"/review/{failed.id}")
    store_board(serial="S1")
    expect(page.locator("#notices")).to_contain_text("Superseded")
    page.get_by_role("link", name="a rescan").click()
    expect(page.locator("#notices")).to_contain_text("This rescan overturns a failed image")

    click_button(page, "Correct")
    page.get_by_label("Serial").fill("")
    page.keyboard.type("SX2\n")  # shortcuts are off in a dialog
    expect(page.locator("#name")).to_have_text("SX2")
    expect(page.locator("#notices")).to_be_hidden()
    click_button(page, "Void")
    page.get_by_label("Reason").fill("<b>a test image</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#disposition")).to_have_text("Voided")
    click_button(page, "Restore")
    expect(page.locator("#disposition")).to_have_text("Pass")
    click_button(page, "History")
    entries = ["Inspected board.png: Pass", "Corrected serial “S1” to “SX2”", "Voided: <b>a test image</b>", "Restored"]
    expect(page.locator("#history-dialog td:last-child")).to_have_text(entries)

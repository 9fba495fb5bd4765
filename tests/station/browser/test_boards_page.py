import time

from playwright.sync_api import expect

from tests.station.browser.helpers import click_button, create_upload, record_dialogs
from tests.station.helpers import get_board, get_inspection


def list_boards(client, product):
    return client.get("/api/inspections", params={"product": product["name"], "order": "oldest"}).json()["items"]


def test_interrupted_batch_is_reported_and_its_retry_stores_nothing_twice(page, client, product):
    files = [create_upload(f"SN{index}_top.png", get_board().reference) for index in range(3)]
    page.goto("/")
    page.locator('#upload [name="product"]').select_option(product["name"])
    page.locator('#upload [name="lot"]').fill("L7")
    page.locator('[name="image"]').set_input_files(files)
    routes = []
    page.route("**/api/inspections", lambda route: routes.append(route) if routes else routes.append(route.continue_()))
    click_button(page, "Inspect")
    expect(page.locator("#progress")).to_have_text("Inspecting SN1_top.png, 2 of 3…")

    dialogs = record_dialogs(page)
    page.get_by_label("Find by serial or file name").fill("sn0")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("did not finish for SN1_top.png, SN2_top.png")
    assert dialogs == ["beforeunload"]
    expect(page.locator("#list tbody tr")).to_have_count(1)

    page.unroute_all(behavior="ignoreErrors")
    page.locator('[name="image"]').set_input_files(files)  # product and lot are still filled in
    click_button(page, "Inspect")
    expect(page.locator("#progress")).to_contain_text("Stored 3 of 3. ")
    expect(page.locator("#progress")).to_contain_text("had been stored before")
    boards = [(board["lot"], board["serial"], board["verdict"]) for board in list_boards(client, product)]
    assert boards == [("L7", f"SN{index}", "pass") for index in range(3)]


def test_camera_shows_advice_and_captures_at_full_resolution_under_the_scanned_serial(page, client, product):
    page.goto("/")
    click_button(page, "Start camera")
    expect(page.locator("#resolution")).to_contain_text("1120")
    page.locator('#upload [name="product"]').focus()
    page.locator('#upload [name="product"]').select_option(product["name"])
    expect(page.locator("#advice")).to_contain_text("Part of the board is outside the image")
    page.route("**/api/diagnoses", lambda route: route.abort())  # each one costs an inspection

    page.keyboard.type("WRONG\nSN 0042\n")  # the second scan replaces the first
    expect(page.locator('#upload [name="serial"]')).to_have_value("SN 0042")
    page.keyboard.press("F2")
    expect(page.locator("#capture-result")).to_have_text("SN 0042Fail")
    expect(page.locator('#upload [name="serial"]')).to_have_value("")
    (board,) = list_boards(client, product)
    inspection = get_inspection(client, board["id"])
    assert (inspection["serial"], inspection["width"], inspection["height"]) == ("SN 0042", 1120, 960)

    # A barcode that follows a typed lot goes to the serial. The timestamps make the keys a burst on any machine.
    page.locator('#upload [name="lot"]').fill("L7")
    session = page.context.new_cdp_session(page)
    start_time = time.time()
    for index, (key, text) in enumerate([*zip("SN43", "SN43", strict=True), ("Enter", "\r")]):
        event = {"type": "keyDown", "key": key, "text": text, "timestamp": start_time + 0.01 * index}
        session.send("Input.dispatchKeyEvent", event)
    assert [page.locator(f'#upload [name="{name}"]').input_value() for name in ("lot", "serial")] == ["L7", "SN43"]
    click_button(page, "Stop camera")
    expect(page.locator("video")).to_be_hidden()

from playwright.sync_api import expect

from pcbscope import Limits
from tests.station.browser.helpers import click_button, create_upload, drag_box, open_review, record_dialogs
from tests.station.helpers import (
    FABRICATION_FILES,
    create_product,
    create_zip,
    encode_image,
    get_board,
    send_request,
    upload_image,
    wait_until,
)

ZONES = [(10, 10, 60, 50), (200, 10, 250, 50), (400, 10, 450, 50)]


def get_setup(client, product):
    return send_request(client, "GET", f"/api/products/{product['id']}")["setup"]


def list_zone_positions(client, product):
    return sorted(round(zone[0], -1) for zone in get_setup(client, product)["references"]["top"]["ignore"])


def save_settings(page):
    with page.expect_navigation():
        click_button(page, "Save")


def test_zones_are_saved_when_the_page_is_left_at_once(page, client, station, product):
    page.goto(f"/products/{product['id']}")
    expect(page.locator(".zone-count")).to_have_text("0 ignore zones.")
    record_dialogs(page)
    with station.database.open_transaction():  # the server cannot write, so no request is answered
        for zone in ZONES:
            drag_box(page, zone)
        expect(page.locator(".zone-count")).to_have_text("Saving 3 changes…")
        page.get_by_role("link", name="Lots").click()
        page.wait_for_url("/lots")
    wait_until(lambda: list_zone_positions(client, product) == [10, 200, 400])


def test_second_page_overwrites_neither_zones_nor_limits_nor_the_reference_unseen(open_page, client, product):
    first = open_page()
    second = open_page()
    first.goto(f"/products/{product['id']}")
    assert first.locator("#limits [name]").evaluate_all("fields => fields.length") == len(Limits.model_fields)
    drag_box(first, ZONES[0])
    expect(first.locator(".zone-count")).to_have_text("1 ignore zone.")
    second.goto(f"/products/{product['id']}")
    first.get_by_label("Remove this zone").click()
    drag_box(first, ZONES[1])
    first.get_by_label("Max. width loss").fill("35")
    first.get_by_label("Min. spacing").fill("0.1")
    first.get_by_label("IPC-6012 class").select_option("3")
    save_settings(first)

    second.locator('[data-side="top"] [name="file"]').set_input_files(create_upload("new.png", get_board(3).reference))
    click_button(second, "Replace")
    expect(second.locator("#error")).to_contain_text("someone else has changed this reference")
    drag_box(second, ZONES[2])
    expect(second.locator(".zone-count")).to_have_text("2 ignore zones.")
    second.get_by_label("Max. width loss").fill("10")
    second.get_by_label("Stage").select_option("etched")
    second.get_by_label("Boards per image").fill("4")
    click_button(second, "Save")
    expect(second.locator("#error")).to_contain_text("someone else has set width reduction to 35")
    assert get_setup(client, product)["limits"]["width_reduction"] == 35
    save_settings(second)

    setup = get_setup(client, product)
    assert setup["limits"] == Limits(width_reduction=10, min_spacing_mm=0.1, ipc_class=3).model_dump()
    assert (setup["stage"], setup["boards"], list_zone_positions(client, product)) == ("etched", 4, [200, 400])


def test_product_page_reinspects_earlier_boards_and_lists_added_good_boards(page, client):
    upload_image(client, encode_image(get_board().reference, "BMP"), "EARLY1.bmp", product="late")
    product = create_product(client, "late", top=get_board().reference)
    page.goto(f"/products/{product['id']}")
    click_button(page, "Inspect again")
    expect(page.locator("#uncompared span")).to_have_text("Inspected 1 image again.")
    (board,) = client.get("/api/inspections?product=late").json()["items"]
    assert (board["serial"], board["verdict"], board["has_reference"]) == ("EARLY1", "pass", True)

    open_review(page, f"/review/{board['id']}")
    click_button(page, "Add to reference")
    expect(page.locator("#add-to-reference")).to_be_hidden()
    page.goto(f"/products/{product['id']}")
    page.get_by_role("button", name="EARLY1.bmp").click()
    expect(page.locator(".captures")).to_have_count(0)
    assert get_setup(client, product)["references"]["top"]["captures"] == []


def test_product_page_sets_up_both_sides_from_a_zip_and_renames_and_retires(page, client):
    product = create_product(client, "old name")
    page.goto(f"/products/{product['id']}")
    page.get_by_label("Name", exact=True).fill("new name")  # it survives the upload
    archive = {"name": "fab.zip", "mimeType": "application/zip", "buffer": create_zip(FABRICATION_FILES)}
    page.locator('#zip [name="file"]').set_input_files(archive)
    click_button(page, "Set up both sides")
    expect(page.locator(".side h2")).to_have_text(["Top side fab.zip", "Bottom side fab.zip"])
    save_settings(page)
    click_button(page, "Retire")
    expect(page.locator(".heading h1")).to_contain_text("new name Retired")

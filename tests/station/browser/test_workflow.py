import csv
import re
import zipfile

import pytest
from playwright.sync_api import expect

from pcbscope.datasets.formats.reader import read_dataset
from tests.station.browser.helpers import click_button, create_upload, drag_box, press_keys, wait_for_review
from tests.station.helpers import TOKEN, get_board, get_inspection, post_decision


def download_file(page, link_name, directory):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name).click()
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def test_pages_lead_from_signing_in_through_a_new_product_and_review_to_exports(open_page, client, tmp_path):
    page = open_page(reviewer=None)
    page.context.clear_cookies()
    page.goto("/products")
    page.get_by_label("token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.wait_for_url("/products")
    page.get_by_label("Name of the new product").fill("<i>Widget</i>")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile(r"/products/\d+"))
    page.locator('[data-side="top"] [name="file"]').set_input_files(create_upload("golden.png", get_board().reference))
    page.get_by_role("button", name="Add reference").first.click()
    expect(page.locator(".zone-count")).to_have_text("0 ignore zones.")
    drag_box(page, (10, 10, 50, 40))
    page.locator('[name="model"]').select_option("scan")
    with page.expect_navigation():
        click_button(page, "Save")

    page.get_by_role("link", name="Boards", exact=True).click()
    page.wait_for_url("/")
    page.locator('#upload [name="product"]').select_option("<i>Widget</i>")
    page.locator('#upload [name="lot"]').fill("Lot A")
    images = [get_board().image.copy() for _ in range(3)]
    images[1][0, 0] ^= 255  # the reviews of the first two differ, so their files must too
    page.locator('[name="image"]').set_input_files([create_upload(f"{name}.png", images.pop(0)) for name in "ABC"])
    click_button(page, "Inspect")
    expect(page.locator("#progress")).to_have_text("Stored 3 of 3.")
    page.get_by_role("link", name="Lot A").first.click()
    expect(page.locator("#final")).to_contain_text("0 passed, 0 failed, 3 pending")
    expect(page.locator("#alerts")).to_contain_text("three consecutive boards")

    page.get_by_role("link", name="Review 3 boards").click()
    page.get_by_label("Your name").fill("QA")
    page.keyboard.press("Enter")
    wait_for_review(page)
    first = get_inspection(client, re.search(r"/review/(\d+)", page.url)[1])
    call_count = len(first["calls"])
    assert first["settings"]["reference"]["ignore"] == [pytest.approx([10, 10, 50, 40], abs=2)]
    assert page.evaluate("[document.body.scrollWidth, document.documentElement.scrollHeight]") == [1366, 768]
    expect(page.locator("#lot")).to_have_text("<i>Widget</i> / Lot A")
    press_keys(page, "c", "u", *"x" * call_count)
    expect(page.locator("#disposition")).to_have_text("Pass")
    press_keys(page, "n", *"4" * call_count)
    expect(page.locator("#name")).to_have_text("B")
    expect(page.locator("#disposition")).to_have_text("Fail")
    assert [call["class"] for call in get_inspection(client, first["id"] + 1)["calls"]] == ["spur"] * call_count

    page.locator("#lot").click()
    expect(page.locator("#final")).to_contain_text("33.3%")
    expect(page.locator("#false-calls")).to_contain_text("50.0%")
    expect(page.locator("#alerts")).to_have_count(0)
    rows = csv.DictReader(download_file(page, "Boards CSV", tmp_path).read_text("utf-8-sig").splitlines())
    assert [row["final"] for row in rows] == ["pass", "fail", "pending"]
    report = download_file(page, "Report", tmp_path)
    page.get_by_role("link", name="Training set").click()
    zipfile.ZipFile(download_file(page, "Download", tmp_path)).extractall(tmp_path / "set")
    assert [len(sample.ground_truth) for sample in read_dataset(tmp_path / "set").samples] == [0, call_count]

    click_button(page, "Sign out")
    page.goto("/lots")
    expect(page.get_by_label("token")).to_be_visible()
    assert page.evaluate("localStorage.getItem('pcbscope.reviewer')") is None
    page.context.set_offline(True)
    page.goto(report.as_uri())
    expect(page.locator("#final")).to_contain_text("33.3%")
    expect(page.locator(".map image")).to_have_attribute("href", re.compile("^data:image/jpeg"))
    expect(page.locator("#final .value")).to_have_css("font-weight", "700")


def test_pages_fit_a_390_px_screen(page, client, product, store_board):
    board = store_board((100, 100), serial="S" * 100, lot="L" * 100, measurements={"etch_bias_px": 0.2})
    post_decision(client, board.id, "confirm", call=0)
    page.set_viewport_size({"width": 390, "height": 844})
    paths = ["/", "/lots", f"/lots/{board.lot_id}", "/products", f"/products/{product['id']}", "/training-set", "/none"]
    for path in [*paths, f"/review/{board.id}"]:
        page.goto(path)
        if path.startswith("/review"):
            wait_for_review(page)
        overflow = "[...document.querySelectorAll('html, .card')].map(node => node.scrollWidth - node.clientWidth)"
        assert max(page.evaluate(overflow)) == 0, path

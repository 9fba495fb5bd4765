"""One Chromium and one `pcbscope serve` for all browser tests. Each test has its own product and lot."""

import shutil
from contextlib import ExitStack

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from pcbscope.station.service import Station
from pcbscope.station.settings import Settings
from pcbscope.station.web.middleware import SESSION_COOKIE, compute_session_value
from tests.station.helpers import TOKEN, create_product, get_board, start_server, store_result


def write_camera_video(path):
    """One frame of 1120 x 960 px, which is above a browser's default. The board's right edge is out of view."""
    luma = get_board().image[:, :560].repeat(2, axis=0).repeat(2, axis=1).clip(16, 235)
    path.write_bytes(b"YUV4MPEG2 W1120 H960 F2:1 Ip A1:1 C420\nFRAME\n" + luma.tobytes() + b"\x80" * (luma.size // 2))
    return path


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    video_path = write_camera_video(tmp_path_factory.mktemp("camera") / "board.y4m")
    arguments = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={video_path}",
        "--disable-gpu",
    ]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=arguments) as launched,
    ):
        yield launched


@pytest.fixture(scope="package")
def station(tmp_path_factory):
    """A second station on the server's data directory, through which tests store results."""
    station = Station(Settings(tmp_path_factory.mktemp("station")))
    yield station
    station.database.close()


@pytest.fixture(scope="package")
def url(browser, station):
    with start_server(station.settings.data_directory, "--token", TOKEN) as (_, server_url):
        yield server_url


@pytest.fixture(scope="package")
def client(url):
    with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False) as http:
        yield http


@pytest.fixture
def open_page(browser, url):
    """Opens a signed-in page in a new profile. A script error, or a request to another address, fails the test."""
    faults = []

    def create_page(reviewer="QA"):
        storage = [{"name": "pcbscope.reviewer", "value": reviewer}] if reviewer else []
        context = browser.new_context(
            base_url=url,
            viewport={"width": 1366, "height": 768},
            permissions=["camera"],
            storage_state={"origins": [{"origin": url, "localStorage": storage}]},
        )
        stack.enter_context(context)
        context.add_cookies([{"name": SESSION_COOKIE, "value": compute_session_value(TOKEN), "url": url}])
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: is_external(request.url) and faults.append(request))
        return page

    def is_external(request_url):
        return request_url.startswith("http") and not request_url.startswith(url)

    with ExitStack() as stack:
        yield create_page
    assert faults == []


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def product(client, request):
    return create_product(client, request.node.name[:100], top=get_board().reference)


@pytest.fixture
def store_board(station, product):
    """Like `store_result`, in the test's own lot and registered to its product's reference. Returns the summary."""
    reference = station.products.get_product(product["id"]).setup.references["top"]
    instance = {"box": [0, 0, 640, 480], "to_reference": [[1, 0, 0], [0, 1, 0], [0, 0, 1]]}

    def store_registered_result(*defects, result=None, measurements=None, **options):
        result = {"copies": [instance | (measurements or {})], **(result or {})}
        options |= {"product": product["name"], "side": "top", "settings": {"reference": reference}}
        return station.inspections.get_record(store_result(station, *defects, result=result, **options)).summary

    return store_registered_result

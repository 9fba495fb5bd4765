import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcbscope.station.settings import Settings
from tests.station.helpers import TOKEN, upload_image


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", ""], "needs a token"),
        (["--allow-host", "station.example"], "needs a token"),
        (["--token", "short"], "16 or more"),
        (["--watch", __file__], "not a directory"),
        (["--port", "0", "--database", "mysql://user:secret@/boards"], "must be given as postgresql://"),
    ],
)
def test_serve_refuses_unsafe_or_invalid_options(cli, tmp_path, options, message):
    status, _, errors = cli("serve", "--data", tmp_path, *options)
    assert status == 2
    assert message in errors
    assert "secret" not in errors


def test_serve_listens_on_loopback_by_default(cli, monkeypatch):
    started = []
    monkeypatch.setattr("pcbscope.station.server.run_server", lambda settings, _: started.append(settings))
    cli("serve")
    assert started == [Settings(started[0].data_directory, host="127.0.0.1")]


def test_cli_import_loads_none_of_the_station():
    code = "import sys, pcbscope.cli; print([name for name in ('fastapi', 'sqlalchemy', 'cv2') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_security_middleware_requires_the_token_on_every_route(open_station, open_client):
    client = open_client(open_station(token=TOKEN))
    paths = client.get("/openapi.json", headers={"Authorization": f"Bearer {TOKEN}"}).json()["paths"]
    routes = [(method, path.replace("{", "").replace("}", "")) for path in paths for method in paths[path]]
    pages = ["/", "/review/1", "/lots/1/report", "/products", "/training-set", "/openapi.json", "/static/review.js"]
    for method, path in [*routes, *(("get", page) for page in pages)]:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "pcbscope_session=wrong"}):
            assert client.request(method, path, headers=headers).status_code == 401, path


def test_log_in_sets_a_cookie_that_lasts_until_log_out(open_station, open_client):
    client = open_client(open_station(token=TOKEN))
    assert client.get("/lots", headers={"Accept": "text/html"}).url.path == "/login"
    assert client.post("/login", data={"token": "wröng"}).status_code == 401
    response = client.post("/login", data={"token": TOKEN, "then": "//other.example"}, follow_redirects=False)
    assert response.headers["location"] == "/"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert TOKEN not in response.headers["set-cookie"]
    assert client.get("/api/inspections").status_code == 200
    assert client.post("/logout").url.path == "/login"
    assert client.get("/api/inspections").status_code == 401


@pytest.mark.parametrize(
    ("host", "default_status", "token_status"),
    [
        ("localhost:8000", 200, 200),
        ("[::1]:8000", 200, 200),
        ("192.0.2.7", 400, 200),
        ("Station.example", 400, 200),
        ("localhost.other.example", 400, 400),
        ("[", 400, 400),
    ],
)
def test_security_middleware_answers_only_allowed_hosts(
    client, open_station, open_client, host, default_status, token_status
):
    token_client = open_client(open_station(token=TOKEN, host_names=("station.example",)))
    headers = {"Host": host, "Authorization": f"Bearer {TOKEN}"}
    assert client.get("/api/lots", headers=headers).status_code == default_status
    assert token_client.get("/api/lots", headers=headers).status_code == token_status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:8001"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_security_middleware_refuses_cross_site_requests_except_links(client, headers):
    assert client.get("/api/products", headers=headers).status_code == 403
    assert client.post("/api/inspections", files={"image": b""}, headers=headers).status_code == 403
    link = client.get("/api/inspections", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.json()["total"] == 0
    assert "frame-ancestors 'none'" in link.headers["content-security-policy"]


def test_request_limit_middleware_answers_413_to_a_body_over_the_limit(open_station, open_client):
    client = open_client(open_station(max_upload_mb=1))
    assert "limit of 1 MB" in upload_image(client, bytes(2**20), status=413)["detail"]
    part_header = b'--cut\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    chunks = iter([part_header, bytes(2**20), b"\r\n--cut--\r\n"])
    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    assert client.post("/api/inspections", content=chunks, headers=headers).status_code == 413
    assert client.post("/api/products", json={"name": "x" * 70_000}).status_code == 413
    assert upload_image(client, bytes(2**20 - 1000))["id"] == 1


def test_request_limit_middleware_answers_429_at_once_when_the_queue_is_full(open_station, open_client, monkeypatch):
    station = open_station(max_queue_length=2)
    client = open_client(station)
    inspect_file = station.inspect_file
    arrivals = threading.Semaphore(0)
    is_released = threading.Event()

    def inspect_after_release(*arguments):
        arrivals.release()
        is_released.wait(60)
        return inspect_file(*arguments)

    monkeypatch.setattr(station, "inspect_file", inspect_after_release)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(upload_image, client, b"") for _ in range(2)]
        assert all(arrivals.acquire(timeout=60) for _ in futures)
        refused = client.post("/api/inspections", files={"image": b""})
        listed = client.get("/api/inspections")
        is_released.set()
    assert (refused.status_code, refused.headers["retry-after"], listed.status_code) == (429, "1", 200)
    assert sorted(future.result()["id"] for future in futures) == [1, 2]
    assert upload_image(client, b"")["id"] == 3

import csv
import re
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from functools import cache
from io import BytesIO, StringIO

import pytest
from PIL import Image

from pcbscope import Inspection
from pcbscope.station.board_identity import BoardIdentity
from pcbscope.station.history import NewDecision
from pcbscope.station.store.records import NewScan, SettingsUsed
from pcbscope.synthesis.generator import generate_board

TOKEN = "a-token-for-the-tests"
ETCH_CLASSES = ("open", "short", "mouse_bite", "spur", "spurious_copper", "pin_hole")
on_both_databases = pytest.mark.usefixtures("database_url")


def encode_image(pixels, image_format="PNG", **options):
    Image.fromarray(pixels).save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_pages(*pages):
    return encode_image(pages[0], "TIFF", save_all=True, append_images=map(Image.fromarray, pages[1:]))


@cache
def get_board(seed=2):
    return generate_board(seed, "scan", (640, 480), ETCH_CLASSES, pitch=30, with_reference=True)


def format_gerber(*points, width_mm=0.5):
    """A layer with one line through `points`, which are in mm."""
    moves = [f"X{x * 10000}Y{y * 10000}D0{1 if index else 2}*" for index, (x, y) in enumerate(points)]
    return "\n".join(["%FSLAX24Y24*%", "%MOMM*%", f"%ADD10C,{width_mm}*%", "D10*", *moves, "M02*", ""])


FABRICATION_FILES = {
    "board.gtl": format_gerber((3, 3), (9, 3), (9, 6)),
    "board.gbl": format_gerber((3, 3), (3, 6), (8, 6), (8, 4)),
    "board.gko": format_gerber((0, 0), (12, 0), (12, 8), (0, 8), (0, 0), width_mm=0.1),
}


def create_zip(files):
    with zipfile.ZipFile(buffer := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def send_request(client, method, path, status=200, **options):
    response = client.request(method, path, **options)
    assert response.status_code == status, response.text
    return response.json()


def upload_image(client, content=None, name="board.png", status=201, **fields):
    content = encode_image(get_board().image) if content is None else content
    return send_request(client, "POST", "/api/inspections", status, files={"image": (name, content)}, data=fields)


def post_action(client, inspection_id, name, status=200, **fields):
    path = f"/api/inspections/{inspection_id}/{name}"
    return send_request(client, "POST", path, status, json={"reviewer": "QA", **fields})


def post_decision(client, inspection_id, action, status=201, **fields):
    return post_action(client, inspection_id, "decisions", status, action=action, **fields)


def patch_inspection(client, inspection_id, status=200, **fields):
    return send_request(client, "PATCH", f"/api/inspections/{inspection_id}", status, json={"reviewer": "QA", **fields})


def get_inspection(client, inspection_id):
    return send_request(client, "GET", f"/api/inspections/{inspection_id}")


def create_product(client, name="widget", **references):
    """`references` are pixels by side."""
    product = send_request(client, "POST", "/api/products", 201, json={"name": name, "model": "scan"})
    for side, pixels in references.items():
        files = {"file": (f"golden-{side}.png", encode_image(pixels))}
        product = send_request(client, "PUT", f"/api/products/{product['id']}/{side}/reference", files=files)
    return product


def read_csv_export(client, table, **filters):
    text = client.get(f"/api/exports/{table}.csv", params=filters).raise_for_status().content.decode("utf-8-sig")
    return list(csv.DictReader(StringIO(text, newline="")))


def create_defect(x, y, class_name="short", severity="critical", **fields):
    return {"class": class_name, "severity": severity, "score": 0.9, "box": [x - 10, y - 10, x + 10, y + 10], **fields}


def store_result(station, *defects, verdict=None, result=None, settings=None, image=None, **identity):
    """Store a result for the 640 x 480 px board without inspecting it, and return its id.

    Each of `defects` is the dictionary or the arguments of `create_defect`. `result` and `settings` override fields.
    """
    stored_result = Inspection("board.png", verdict or ("fail" if defects else "pass"), 640, 480).to_dict() | {
        "defects": [defect if isinstance(defect, dict) else create_defect(*defect) for defect in defects],
        "doubts": [],
        **(result or {}),
    }
    file = station.files.add_file(BytesIO(image or _encode_board()), "board.png")
    scan = NewScan(file, SettingsUsed(pcbscope="0", **settings or {}), [(BoardIdentity(**identity), stored_result)])
    return station.store_scan(scan)[0].summary.id


@cache
def _encode_board():
    return encode_image(get_board().image)


def add_decision(station, inspection_id, action, reviewer="QA", **fields):
    return station.add_decision(inspection_id, NewDecision(reviewer=reviewer, action=action, **fields))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.05)
    return value


@contextmanager
def start_server(data_directory, *options):
    """Run `pcbscope serve` in a subprocess, and yield the process and its URL."""
    command = [sys.executable, "-m", "pcbscope", "serve", "--port", "0", "--data", data_directory, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            match = re.search(r"http://\S+", process.stdout.readline())
            assert match, "the station did not start"
            yield process, match[0]
        finally:
            process.kill()

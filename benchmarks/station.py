"""The station's table: throughput with 8 clients, page times at 100,000 inspections, and memory over 2,000 boards.

    python benchmarks/station.py

It takes a few minutes, on Linux. The clients run on the same machine, so their work counts against the station.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path
from statistics import median

from PIL import Image
from sqlalchemy import insert, select

from pcbscope import Inspection, Inspector, Reference
from pcbscope.core.detections import CLASSES
from pcbscope.station.board_identity import BoardIdentity
from pcbscope.station.history import NewDecision
from pcbscope.station.service import Station
from pcbscope.station.settings import Settings
from pcbscope.station.store.records import NewScan, SettingsUsed
from pcbscope.station.store.tables import calls, decisions, inspections, results, units
from pcbscope.station.web.app import INSPECTION_THREAD_COUNT
from pcbscope.synthesis.generator import generate_board

CLIENT_COUNT = 8
ROUND_COUNT = 3
TEMPLATE_COUNT = 500  # inspections that go through the store itself; the rest of the lot are copies of their rows
PAGES = {
    "Boards page": "/",
    "Boards page, filtered": "/?product=widget&lot=L1&disposition=fail",
    "Boards page, searched": "/?search=42-99",
    "List over HTTP, oldest page": "/api/inspections?after=60",
    "List over HTTP, a filter that finds nothing": "/api/inspections?verdict=not_inspected",
    "Lots page": "/lots",
    "Lot page": "/lots/1",
}

Row = tuple[str, str, str]  # measure, result, target
ImagePair = tuple[Path, Path]  # board, reference


class StationClient:
    def __init__(self, port: int):
        self.port = port

    def send_request(
        self, method: str, path: str, body: bytes | None = None, content_type: str = "application/json"
    ) -> bytes:
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": content_type})
            response = connection.getresponse()
            content = response.read()
        assert response.status < 300, content
        return content

    def upload_file(self, method: str, path: str, file_field: str, file: bytes, **fields: str) -> dict:
        boundary = uuid.uuid4().hex
        format_header = f'--{boundary}\r\nContent-Disposition: form-data; name="{{}}"{{}}\r\n\r\n'.format
        parts = [f"{format_header(name, '')}{value}\r\n".encode() for name, value in fields.items()]
        parts += [
            format_header(file_field, '; filename="board.jpg"').encode(),
            file,
            f"\r\n--{boundary}--\r\n".encode(),
        ]
        return json.loads(self.send_request(method, path, b"".join(parts), f"multipart/form-data; boundary={boundary}"))

    def create_board_sender(self, product_name: str, images: ImagePair, model: str | None) -> Callable[[], None]:
        """Set a product up, and return a function that sends one board of it."""
        board, reference = (path.read_bytes() for path in images)
        body = json.dumps({"name": product_name, "model": model}).encode()
        product = json.loads(self.send_request("POST", "/api/products", body))
        self.upload_file("PUT", f"/api/products/{product['id']}/top/reference", "file", reference)

        def send_board() -> None:
            serial = uuid.uuid4().hex
            content = board + serial.encode()  # so that each file has to be written to disk
            result = self.upload_file("POST", "/api/inspections", "image", content, product=product_name, serial=serial)
            assert result["verdict"] != "not_inspected", result

        return send_board

    def read_memory_mb(self) -> float:
        metrics = self.send_request("GET", "/metrics")
        return float(re.search(rb"\nprocess_resident_memory_bytes (\S+)", metrics)[1]) / 2**20


@contextmanager
def start_station(data_directory: Path) -> Iterator[StationClient]:
    command = [sys.executable, "-m", "pcbscope", "serve", "--port", "0", "--data", data_directory]
    # PCBSCOPE_DATABASE may name a real database.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PCBSCOPE_")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield StationClient(int(re.search(r"http://\S+:(\d+)", process.stdout.readline())[1]))
        finally:
            process.terminate()


def save_images(sample, directory: Path) -> ImagePair:
    paths = directory / f"{sample.board}.jpg", directory / f"{sample.board}-reference.jpg"
    for pixels, path in zip((sample.image, sample.reference), paths, strict=True):
        Image.fromarray(pixels).save(path, quality=92)
    return paths


def measure_rate(function: Callable[[], object], thread_count: int, seconds: float) -> float:
    """Return the calls of `function` per second. Each thread calls it at least once."""

    def repeat_calls(_: int) -> int:
        count = 0
        while not count or time.perf_counter() < start_time + seconds:
            function()
            count += 1
        return count

    with ThreadPoolExecutor(thread_count) as pool:
        start_time = time.perf_counter()
        return sum(pool.map(repeat_calls, range(thread_count))) / (time.perf_counter() - start_time)


def measure_throughput(
    name: str, images: ImagePair, model: str | None, directory: Path, seconds: float
) -> Iterator[Row]:
    inspector = Inspector(model)
    reference = Reference(images[1])

    def inspect_directly() -> None:
        inspector.inspect(images[0], reference).to_dict()

    with start_station(directory) as client:
        cases = [
            (inspect_directly, 1),
            (inspect_directly, INSPECTION_THREAD_COUNT),
            (client.create_board_sender(name, images, model), CLIENT_COUNT),
        ]
        for function, thread_count in cases:
            measure_rate(function, thread_count, 0)  # warm-up
        # The cases are interleaved, so that other load on the machine affects all of them.
        rounds = [[measure_rate(*case, seconds) for case in cases] for _ in range(ROUND_COUNT)]
    single, threaded, served = map(median, zip(*rounds, strict=True))
    yield f"{name}: `Inspector` in a loop", f"{single:.1f} boards/s", ""
    yield f"{name}: `Inspector` in {INSPECTION_THREAD_COUNT} threads", f"{threaded:.1f} boards/s", ""
    ratios = f"{served / single:.0%} and {served / threaded:.0%} of those"
    yield f"{name}: the station, {CLIENT_COUNT} clients", f"{served:.1f} boards/s, {ratios}", "70%"


def fill_database(station: Station, count: int) -> None:
    """Store `count` inspections in one lot, which is the worst case: three calls each, one of which repeats on all."""
    rng = random.Random(0)
    Image.new("L", (1000, 1000)).save(buffer := BytesIO(), "PNG")
    image = station.files.add_file(BytesIO(buffer.getvalue()), "board.png")
    for index in range(min(TEMPLATE_COUNT, count)):
        corners = [(500, 500), *((rng.uniform(0, 980), rng.uniform(0, 980)) for _ in range(2))]
        defects = [
            {"class": rng.choice(CLASSES), "box": [x, y, x + 20, y + 20], "score": 0.9, "severity": "major"}
            for x, y in corners
        ]
        result = Inspection(image.name, "fail", 1000, 1000).to_dict() | {"defects": defects, "doubts": []}
        identity = BoardIdentity(product="widget", lot="L1", serial=str(index), side="top")
        (record,) = station.store_scan(NewScan(image, SettingsUsed(pcbscope="0"), [(identity, result)]))
        decision = NewDecision(reviewer="A", action=rng.choice(["confirm", "reject"]), call=1)
        station.add_decision(record.summary.id, decision)
    with station.database.open_transaction() as connection:
        for table in (units, inspections, results, decisions, calls):
            templates = connection.execute(select(table)).mappings().all()
            for offset in range(TEMPLATE_COUNT, count, TEMPLATE_COUNT):
                connection.execute(insert(table), [_copy_row(row, offset) for row in templates])


def _copy_row(row, offset: int) -> dict:
    increments = dict.fromkeys(("id", "unit_id", "inspection_id"), offset)
    increments |= dict.fromkeys(("serial", "search_text"), f"-{offset}")
    increments |= dict.fromkeys(("time", "first_seen"), offset * 10_000)
    return {name: value + increments[name] if name in increments else value for name, value in row.items()}


def measure_page_times(directory: Path, count: int) -> Iterator[Row]:
    station = Station(Settings(directory))
    fill_database(station, count)
    station.database.close()
    with start_station(directory) as client:
        for name, path in PAGES.items():
            times_ms = [1000 / measure_rate(partial(client.send_request, "GET", path), 1, 0) for _ in range(7)]
            yield f"{name}, {count:,} stored", f"{median(times_ms):.0f} ms, at worst {max(times_ms):.0f}", "300 ms"


def measure_memory(images: ImagePair, model: str | None, directory: Path, board_count: int) -> Iterator[Row]:
    readings = []
    with start_station(directory) as client, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        send_board = client.create_board_sender("memory", images, model)
        for _ in range(5):
            list(pool.map(lambda _: send_board(), range(board_count // 5)))
            readings.append(f"{client.read_memory_mb():.0f}")
    yield f"Memory after each {board_count // 5:,} of {board_count:,} scans", f"{', '.join(readings)} MB", "flat"


def generate_rows(directory: Path, options: argparse.Namespace) -> Iterator[Row]:
    photo = save_images(
        generate_board(19, "photo", (2800, 1500), 7, colour="green", pitch=36, with_reference=True, whole=True),
        directory,
    )
    scan = save_images(generate_board(2, "scan", (640, 640), 6, pitch=30, with_reference=True), directory)
    yield from measure_throughput(
        "2800 x 1500 photo", photo, options.photo_model, directory / "photos", options.seconds
    )
    yield from measure_throughput("640 x 640 scan", scan, options.scan_model, directory / "scans", options.seconds)
    yield from measure_page_times(directory / "pages", options.stored)
    yield from measure_memory(scan, options.scan_model, directory / "memory", options.boards)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each throughput measurement")
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--boards", type=int, default=2000)
    parser.add_argument("--photo-model")
    parser.add_argument("--scan-model")
    options = parser.parse_args()
    print("| Measure | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for row in generate_rows(Path(directory), options):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

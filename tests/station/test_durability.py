import errno
import hashlib
import multiprocessing
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import pytest
from sqlalchemy import event

from pcbscope import Inspection
from pcbscope.station.server import run_server
from pcbscope.station.service import Station
from pcbscope.station.settings import Settings
from pcbscope.station.store.records import Filter, NewScan
from tests.station.helpers import create_defect, encode_image, get_board, get_inspection, post_decision, upload_image

KILL_COUNT = 20
CLIENT_COUNT = 4


def run_server_without_inspector(data_directory, on_listening):
    """With a fixed result, the station spends its time on storing, which is where a kill can do harm."""
    result = Inspection("board.png", "fail", 640, 480).to_dict()
    result |= {"defects": [create_defect(100, 100), create_defect(200, 200)], "doubts": []}
    Station.inspect_file = lambda _, plan, image: NewScan(image, plan.settings, [(plan.identity, result)])
    run_server(Settings(data_directory, port=0), on_listening)


@contextmanager
def fork_server(data_directory):
    """Yield a station's process and its URL. Forking saves the imports, which are most of a start."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_server_without_inspector, args=(data_directory, sender.send))
    process.start()
    sender.close()  # so that `recv` fails if the station does not start
    try:
        yield process, receiver.recv()
    finally:
        process.kill()
        process.join()


def assert_consistent(station):
    """Whatever is stored is complete, whether or not it was acknowledged."""
    with station.database.open_connection() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").all() == [("ok",)]
    records = list(station.inspections.iterate_records(Filter()))
    for record in records:
        sha256 = record.summary.image_sha256
        assert hashlib.sha256(station.files.get_path(sha256).read_bytes()).hexdigest() == sha256
        assert record.summary.disposition == record.review.disposition
        assert record.summary.waiting == record.review.is_undecided
    lot = station.lots.compute_statistics(1)
    assert lot.units == lot.inspections == len(records)
    assert lot.false_calls == sum(call.state == "rejected" for record in records for call in record.review.calls)


def test_station_loses_nothing_acknowledged_when_killed(tmp_path, open_station):
    image = encode_image(get_board().image)
    acknowledged = {}
    rng = random.Random(0)

    def send_boards(url, is_under_load):
        with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client, suppress(httpx2.TransportError):
            while True:
                content = image + os.urandom(16)  # each upload is a new file
                inspection = upload_image(client, content)
                board_id = inspection["id"]
                assert board_id not in acknowledged
                acknowledged[board_id] = content, inspection
                for call in inspection["calls"][:2]:
                    action = rng.choice(["confirm", "reject"])
                    acknowledged[board_id] = content, post_decision(client, board_id, action, call=call["number"])
                is_under_load.set()

    for _ in range(KILL_COUNT):
        with ThreadPoolExecutor(CLIENT_COUNT) as pool, fork_server(tmp_path / "data") as (process, url):
            is_under_load = threading.Event()
            futures = [pool.submit(send_boards, url, is_under_load) for _ in range(CLIENT_COUNT)]
            assert is_under_load.wait(60), [future.exception() for future in futures if future.done()]
            time.sleep(rng.uniform(0, 0.25))
            process.kill()
        for future in futures:
            future.result()

    station = open_station()
    assert sum(len(inspection["decisions"]) for _, inspection in acknowledged.values()) >= KILL_COUNT
    for board_id, (content, inspection) in acknowledged.items():
        stored = station.inspections.get_record(board_id).to_dict()
        assert station.files.get_path(stored["image_sha256"]).read_bytes() == content
        assert stored["defects"] == inspection["defects"]
        assert stored["decisions"][: len(inspection["decisions"])] == inspection["decisions"]
    assert_consistent(station)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(f"mount -t tmpfs -o size=4m tmpfs '{disk}'", shell=True, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_station_answers_507_and_stays_consistent_on_a_full_disk(small_disk, open_station, open_client):
    station = open_station(data_directory=small_disk / "data")
    client = open_client(station)
    before = post_decision(client, upload_image(client)["id"], "reject", call=0)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(5 * 2**20))

    assert "data directory" in upload_image(client, encode_image(get_board(3).image), status=507)["detail"]
    assert "is full, so this was not stored" in post_decision(client, 1, "confirm", 507, call=1)["detail"]
    assert get_inspection(client, 1) == before
    assert client.get("/lots/1").status_code == 200
    assert client.get("/health").json()["status"] == "disk_full"
    assert not list((small_disk / "data" / "incoming").iterdir())

    (small_disk / "filler").unlink()
    assert upload_image(client, encode_image(get_board(3).image))["id"] == 2
    assert len(post_decision(client, 1, "confirm", call=1)["decisions"]) == 2
    assert_consistent(station)


def test_upload_rolls_back_if_the_database_fills_up_in_mid_transaction(station, client):
    upload_image(client)

    def stop_growth(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the current size

    event.listen(station.database.engine, "checkout", stop_growth)
    files = {"image": encode_image(get_board().image)}
    statuses = [client.post("/api/inspections", files=files).status_code for _ in range(8)]
    assert 507 in statuses
    assert station.inspections.count_matches(Filter()) == 1 + statuses.count(201)
    assert_consistent(station)


def test_upload_names_a_full_disk_for_temporary_files(client, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.SpooledTemporaryFile.rollover", raise_disk_full)
    assert "holds temporary files is full" in upload_image(client, bytes(2**21), status=507)["detail"]

import os

import pytest
from sqlalchemy import delete

from pcbscope.station.directory_watcher import DECODE_TIMEOUT_SECONDS, RETRY_SECONDS, SETTLE_SECONDS, DirectoryWatcher
from pcbscope.station.store.products import Setup
from pcbscope.station.store.records import Filter
from pcbscope.station.store.tables import seen_files
from tests.station.helpers import create_product, encode_image, encode_pages, get_board, on_both_databases, wait_until


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "watched" / "widget" / "L1").mkdir(parents=True)
    return tmp_path / "watched"


@pytest.fixture
def watcher(station, directory):
    return DirectoryWatcher(station, directory)


def list_stored(station):
    """The serial of each inspection, and whether its image could be inspected."""
    summaries = station.inspections.list_summaries(Filter(), 99, oldest_first=True)
    return [(summary.serial, summary.verdict != "not_inspected") for summary in summaries]


def poll_at(watcher, *times):
    for now in times:
        watcher.poll_directory(now)


def test_watcher_waits_for_a_file_that_is_being_written(station, watcher, directory):
    content = encode_image(get_board().image, "JPEG")
    (path := directory / "A.jpg").write_bytes(content[: len(content) // 2])
    poll_at(watcher, 0, SETTLE_SECONDS, 20)
    path.write_bytes(content)
    poll_at(watcher, 21, 21.5)
    assert list_stored(station) == []
    poll_at(watcher, 21 + SETTLE_SECONDS, 999)
    assert list_stored(station) == [("A", True)]
    assert path.read_bytes() == content


def test_watcher_stores_an_undecodable_file_as_not_inspected_after_the_timeout(station, watcher, directory):
    for name in ("A.jpg", "A.txt", ".B.jpg", "C.jpg.part"):
        (directory / name).write_bytes(b"broken")
    poll_at(watcher, 0, SETTLE_SECONDS, DECODE_TIMEOUT_SECONDS, 999)
    assert list_stored(station) == [("A", False)]


@on_both_databases
def test_watcher_inspects_each_file_once_across_restarts(open_station, directory):
    def restart_station():
        station = open_station()
        poll_at(DirectoryWatcher(station, directory), 0, SETTLE_SECONDS)
        return station

    for age, serial in enumerate("AB"):
        (path := directory / f"{serial}.png").write_bytes(encode_image(get_board().image))
        os.utime(path, (1000 - age,) * 2)
    station = restart_station()
    assert list_stored(station) == list_stored(restart_station()) == [("B", True), ("A", True)]
    with station.database.open_transaction() as connection:  # as if killed just after it had stored the inspections
        connection.execute(delete(seen_files))
    (directory / "A.png").touch()
    assert len(list_stored(restart_station())) == 2
    (directory / "A.png").write_bytes(encode_image(get_board().reference))
    assert list_stored(restart_station())[2:] == [("A", True)]


@on_both_databases
def test_watcher_keeps_numbered_files_apart(station, watcher, directory):
    station.products.create_product("widget", Setup())
    for number in (1, 2, 3):
        (directory / f"widget/L1/board ({number}).jpg").write_bytes(encode_image(get_board(number).image, "JPEG"))
    poll_at(watcher, 0, SETTLE_SECONDS)
    assert sorted(list_stored(station)) == [("board (1)", True), ("board (2)", True), ("board (3)", True)]
    assert station.lots.compute_statistics(1).units == 3


@on_both_databases
def test_watcher_does_not_count_a_moved_file_again(station, watcher, directory):
    (path := directory / "A.png").write_bytes(encode_image(get_board().image))
    poll_at(watcher, 0, SETTLE_SECONDS)
    (directory / "archive").mkdir()
    moved_path = path.rename(directory / "archive" / "old.png")
    path.write_bytes(encode_image(get_board().reference))  # the scanner reuses the name
    poll_at(watcher, 10, 10 + SETTLE_SECONDS)
    moved_path.rename(directory / "widget" / "L1" / "B.png")
    poll_at(watcher, 20, 20 + SETTLE_SECONDS)
    assert (list_stored(station), watcher.problems) == ([("A", True), ("A", True)], [])


def test_watcher_holds_a_file_until_its_product_is_set_up(station, client, watcher, directory):
    (directory / "widget/L1/A_bottom.png").write_bytes(encode_image(get_board().image))
    (directory / f"{'x' * 101}.png").write_bytes(encode_image(get_board().image))
    poll_at(watcher, 0, SETTLE_SECONDS)
    assert watcher.problems[0].startswith("widget/L1/A_bottom.png: no product named widget is set up")
    assert watcher.problems[1].endswith("serial: String should have at most 100 characters")
    product = create_product(client, top=get_board(3).reference)
    poll_at(watcher, SETTLE_SECONDS + RETRY_SECONDS)
    assert watcher.problems[0].startswith("widget/L1/A_bottom.png: widget has no reference for its bottom side")
    assert list_stored(station) == []
    client.put(f"/api/products/{product['id']}/bottom/reference", files={"file": encode_image(get_board().reference)})
    poll_at(watcher, SETTLE_SECONDS + 2 * RETRY_SECONDS)
    assert (list_stored(station), len(watcher.problems)) == ([("A", True)], 1)


def test_watcher_stores_each_page_of_a_tiff_as_a_board(station, watcher, directory):
    (directory / "batch7.tif").write_bytes(encode_pages(get_board().image, get_board(3).image))
    poll_at(watcher, 0, SETTLE_SECONDS)
    assert list_stored(station) == [("batch7 page 1", True), ("batch7 page 2", True)]


def test_watcher_refuses_a_link_that_leaves_the_directory(station, watcher, directory):
    (directory.parent / "private").write_text("not a board")
    (directory / "A.png").symlink_to(directory.parent / "private")
    poll_at(watcher, 0, DECODE_TIMEOUT_SECONDS)
    assert (list_stored(station), watcher.problems) == ([], ["A.png: a link that leads out of the watched directory"])


def test_station_creates_the_directory_watches_it_and_shows_held_files(
    open_station, open_client, tmp_path, monkeypatch
):
    monkeypatch.setattr("pcbscope.station.directory_watcher.SETTLE_SECONDS", 0)
    directory = tmp_path / "new" / "watched"
    client = open_client(open_station(watch_directory=directory))
    (directory / "A_top.png").write_bytes(encode_image(get_board().image))
    (directory / "new\nline.png").write_bytes(encode_image(get_board().image))
    wait_until(lambda: client.get("/health").json()["watch_problems"])
    (item,) = wait_until(lambda: client.get("/api/inspections").json()["items"])
    assert (item["serial"], item["side"]) == ("A", "top")
    assert "without control characters" in client.get("/").text

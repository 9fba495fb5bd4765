from concurrent.futures import ThreadPoolExecutor

from pcbscope.station.store import timestamps
from pcbscope.station.store.review_sessions import LEASE_MILLISECONDS
from tests.station.helpers import on_both_databases, store_result

pytestmark = on_both_databases


def test_claim_next_gives_sessions_on_two_stations_different_boards(station, open_station):
    stations = [station, open_station()]
    for _ in range(5):
        store_result(station, (100, 100))

    def claim_board(index):
        return stations[index % 2].review_sessions.claim_next(f"session-{index}", "QA", None, None)

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(claim_board, range(6))) == {1, 2, 3, 4, 5, None}


def test_claim_next_skips_a_board_until_its_claim_is_released_or_expires(station, monkeypatch):
    sessions = station.review_sessions
    for lot in "AAB":
        store_result(station, (100, 100), lot=lot)
    assert sessions.claim_next("ann", "Ann", None, 1) == 1
    assert sessions.renew_claim("bob", "Bob", 1, None).model_dump() == {
        "other_reviewers": ["Ann"],
        "next_id": 2,
        "waiting_count": 2,
    }
    assert sessions.claim_next("bob", "Bob", 1, 1) == 2
    assert sessions.claim_next("eve", "Eve", None, 1) is None
    sessions.release_claim("bob")
    assert sessions.claim_next("eve", "Eve", 3, 1) == 2
    later = timestamps.get_timestamp() + LEASE_MILLISECONDS
    monkeypatch.setattr(timestamps, "get_timestamp", lambda: later)
    assert sessions.claim_next("bob", "Bob", None, None) == 1

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pcbscope.station.errors import ConflictError
from pcbscope.station.history import NewAmendment
from pcbscope.station.store.records import Filter
from tests.station.helpers import add_decision, on_both_databases, store_result

pytestmark = on_both_databases


def list_ids(station, limit=10, after_id=None, oldest_first=False, **filters):
    return [
        summary.id for summary in station.inspections.list_summaries(Filter(**filters), limit, after_id, oldest_first)
    ]


def test_add_scan_serializes_two_stations_on_one_database(station, open_station):
    stations = [station, open_station()]

    def store_and_reject(index):
        board_id = store_result(stations[index % 2], (300, 300), lot="L", serial=f"S{index % 5}")
        return add_decision(stations[1 - index % 2], board_id, "reject", call=0).summary.id

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(store_and_reject, range(30))) == list(range(1, 31))
    lot = stations[1].lots.compute_statistics(1)
    assert (lot.inspections, lot.units, lot.passed, lot.false_calls) == (30, 5, 5, 30)


def test_list_summaries_pages_and_filters(station):
    for index in range(1, 8):
        defects = [(50, 50)] * (index % 2)
        store_result(station, *defects, product="p" if index < 6 else "", lot=f"{index // 4}%'", serial=f"_Ä{index}")
    assert list_ids(station, 3) == [7, 6, 5]
    assert list_ids(station, 3, after_id=5) == [4, 3, 2]
    assert list_ids(station, 2, after_id=5, oldest_first=True) == [6, 7]
    assert list_ids(station, product="p", lot="1%'") == [5, 4]
    assert list_ids(station, product="") == [7, 6]
    assert list_ids(station, waiting=True, verdict="fail") == [7, 5, 3, 1]
    assert list_ids(station, final="pass") == [6, 4, 2]
    assert list_ids(station, search="ä3") == list_ids(station, serial="_Ä3") == [3]
    assert len(list_ids(station, search="ARD.P")) == 7
    assert list_ids(station, lot="%") == list_ids(station, search="%") == list_ids(station, search="ä_") == []
    assert [(lot.product, lot.lot) for lot in station.lots.list_lots(2, after_id=3)] == [("p", "1%'"), ("p", "0%'")]


def test_rescan_takes_the_replaced_image_out_of_the_queue_unless_it_is_unreadable(station):
    first_id = store_result(station, (100, 100), serial="A")
    unreadable_id = store_result(station, serial="A", verdict="not_inspected")
    assert list_ids(station, waiting=True) == [first_id]
    rescan_id = store_result(station, serial="A")
    assert list_ids(station, waiting=True) == []
    summaries = station.inspections.list_summaries(Filter(), 9)
    assert [(summary.superseded_by, summary.overturns_failure) for summary in summaries] == [
        (None, True),
        (rescan_id, False),
        (rescan_id, False),
    ]
    assert list_ids(station, superseded=True) == [unreadable_id, first_id]
    add_decision(station, first_id, "reject", call=0)  # a false call is no failure to overturn
    assert not station.inspections.get_record(rescan_id).summary.overturns_failure


def test_amendments_give_the_statistics_of_a_lot_that_was_right_from_the_start(station):
    rng = random.Random(0)

    def sample_identity():
        return {
            "lot": rng.choice("XY"),
            "serial": rng.choice(["", *"ABCDEFGH"]),
            "side": rng.choice(["top", "top", ""]),
        }

    contents = {}
    for _ in range(30):
        defects = [(100, 100), (400, 300, "spur")][: rng.choice([0, 1, 2, 2, 2])]
        verdict = rng.choice([None] * 5 + ["not_inspected"])
        board_id = store_result(station, *() if verdict else defects, verdict=verdict, **sample_identity())
        action = defects and not verdict and rng.choice(["confirm", "confirm", "reject", None])
        contents[board_id] = (defects, verdict, action)
        if action:
            add_decision(station, board_id, action, call=0)
    for _ in range(40):
        board_id = rng.choice(list(contents))
        action = rng.choice(["correct", "correct", "void", "restore"])
        with suppress(ConflictError):  # it is voided already, or not voided
            if action == "correct":
                station.correct_identity(board_id, "QA", sample_identity())
            else:
                station.inspections.add_amendment(board_id, NewAmendment(reviewer="QA", action=action))

    for summary in station.inspections.list_summaries(Filter(), 99, oldest_first=True):
        defects, verdict, action = contents[summary.id]
        identity = summary.identity.model_dump() | {"product": "replay"}
        board_id = store_result(station, *() if verdict else defects, verdict=verdict, **identity)
        if action:
            add_decision(station, board_id, action, call=0)
    excluded = dict.fromkeys(("id", "product", "started", "period", "periods", "voided"), True)
    excluded |= {name: {"__all__": {"latest_id"}} for name in ("maps", "alerts")}
    statistics = {
        (lot.product, lot.lot): station.lots.compute_statistics(lot.id).model_dump(exclude=excluded)
        for lot in station.lots.list_lots(9)
    }
    assert all(statistics["", name] == statistics["replay", name] for name in "XY")
    assert any(statistics["", name]["alerts"] for name in "XY")

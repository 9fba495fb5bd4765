from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from pcbscope import PcbscopeError
from pcbscope.station.errors import ConflictError, NotFoundError
from pcbscope.station.store.records import Filter
from tests.station.helpers import add_decision, on_both_databases, store_result

pytestmark = on_both_databases


def test_add_decision_appends_to_history_and_sets_disposition(station):
    board_id = store_result(station, (100, 100, "spur", "unsure"), (200, 200, "open", "critical"))
    assert [call.number for call in station.inspections.get_record(board_id).review.calls] == [1, 0]
    steps = [
        ("reject", {"call": 1}, "pending", True),
        ("accept", {"call": 0}, "pass", False),
        ("reclassify", {"call": 1, "class_name": "Mouse bite"}, "fail", False),
        ("undo", {"undoes": 3}, "pass", False),
        ("add", {"class_name": "short", "box": (1, 2, 30, 40)}, "fail", False),
        ("undo", {"undoes": 1}, "fail", True),
        ("undo", {"undoes": 5}, "pending", True),
    ]
    for action, fields, disposition, is_waiting in steps:
        add_decision(station, board_id, action, **fields)
        (summary,) = station.inspections.list_summaries(Filter(), 10)
        assert (summary.disposition, summary.waiting) == (disposition, is_waiting)
    review = add_decision(station, board_id, "add", class_name="spur", box=(5, 5, 9, 9)).review
    assert [(call.number, call.class_name, call.state) for call in review.calls] == [
        (1, "open", "pending"),
        (0, "spur", "accepted"),
        (3, "spur", "confirmed"),
    ]
    assert [decision.action for decision in review.decisions] == [*(step[0] for step in steps), "add"]
    assert review.decisions[2].class_name == "mouse_bite"
    assert abs(review.decisions[0].time - datetime.now(UTC)) < timedelta(minutes=5)


def test_disposition_needs_sign_off_if_a_region_was_not_inspected(station):
    glare_id = store_result(station, (100, 100), result={"doubts": ["glare"]})
    assert add_decision(station, glare_id, "reject", call=0).summary.disposition == "pending"
    assert add_decision(station, glare_id, "sign_off").summary.disposition == "pass"
    assert add_decision(station, store_result(station, (100, 100)), "sign_off").summary.disposition == "pending"
    with pytest.raises(ConflictError, match="not inspected"):
        add_decision(station, store_result(station, verdict="not_inspected"), "sign_off")
    assert station.lots.compute_statistics(1).passed == 1


def test_add_decision_refuses_unknown_calls_decisions_and_revisions(station):
    first_id = store_result(station, (100, 100))
    second_id = store_result(station, (100, 100))
    add_decision(station, first_id, "confirm", call=0)
    for action, fields in [("confirm", {"call": 1}), ("undo", {"undoes": 1}), ("confirm", {"call": 0, "revision": 1})]:
        with pytest.raises(ConflictError):
            add_decision(station, second_id, action, **fields)
    with pytest.raises(PcbscopeError, match="beyond the image"):
        add_decision(station, second_id, "add", class_name="open", box=(0, 0, 641, 10))
    with pytest.raises(NotFoundError):
        add_decision(station, 3, "sign_off")
    assert station.inspections.get_record(second_id).review.decisions == []


def test_add_decision_refuses_to_change_an_unseen_decision_of_another_reviewer(station):
    board_id = store_result(station, (100, 100), (200, 200))
    add_decision(station, board_id, "confirm", "Ann", call=0)
    add_decision(station, board_id, "reject", "Bob", call=1, revision=0)  # another call
    add_decision(station, board_id, "confirm", "Bob", call=0, revision=0)  # the same outcome
    for action, fields in [("reject", {}), ("accept", {"revision": 0}), ("reclassify", {"class_name": "spur"})]:
        with pytest.raises(ConflictError, match="Ann has confirmed this short in revision 1"):
            add_decision(station, board_id, action, "Bob", call=0, **fields)
    assert add_decision(station, board_id, "reject", "Bob", call=0, revision=3).summary.disposition == "pass"
    assert add_decision(station, board_id, "accept", "Bob", call=0).review.calls[0].state == "accepted"


def test_undo_takes_back_only_the_reviewers_own_decision(station):
    board_id = store_result(station)
    add_decision(station, board_id, "add", "Ann", class_name="open", box=(1, 1, 9, 9))
    with pytest.raises(ConflictError, match="made by Ann, so Bob cannot undo it"):
        add_decision(station, board_id, "undo", "Bob", undoes=1, revision=1)
    add_decision(station, board_id, "confirm", "Bob", call=0)
    with pytest.raises(ConflictError, match="Bob has confirmed this open"):  # it would remove the call
        add_decision(station, board_id, "undo", "Ann", undoes=1, revision=1)
    assert add_decision(station, board_id, "undo", "Ann", undoes=1, revision=2).review.calls == []


def test_add_decision_stores_a_repeated_request_once(station):
    board_id = store_result(station)
    for _ in range(2):
        record = add_decision(station, board_id, "add", class_name="open", box=(1, 1, 9, 9), request_id="r1")
    assert (len(record.review.calls), record.review.revision) == (1, 1)


def test_add_decision_lets_one_of_two_stations_win_a_race(station, open_station):
    attempts = [(station, "confirm", "Ann"), (open_station(), "reject", "Bob")]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            board_id = store_result(station, (100, 100))
            futures = [
                pool.submit(add_decision, target, board_id, action, reviewer, call=0, revision=0)
                for target, action, reviewer in attempts
            ]
            assert {type(future.exception()) for future in futures} == {type(None), ConflictError}
            assert station.inspections.get_record(board_id).review.revision == 1

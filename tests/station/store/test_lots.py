from datetime import datetime, timedelta

import pytest

from pcbscope import Limits
from pcbscope.station.history import NewAmendment
from pcbscope.station.store import timestamps
from pcbscope.station.store.files import StoredFile
from pcbscope.station.store.products import Artwork
from pcbscope.station.store.records import Filter
from tests.station.helpers import add_decision, on_both_databases, store_result

pytestmark = on_both_databases


def test_compute_statistics_counts_a_serial_once_across_sides_and_rescans(station):
    def store_scan(serial, side, *defects, **options):
        return store_result(
            station, *defects, serial=serial, side=side, settings={"sides": ("top", "bottom")}, **options
        )

    def get_counts():
        lot = station.lots.compute_statistics(1)
        return lot.units, lot.first_passed, lot.passed, lot.failed, lot.pending

    store_scan("A", "top")
    assert get_counts() == (1, 0, 0, 0, 1)  # its bottom has no image
    store_scan("A", "bottom", verdict="not_inspected")
    store_scan("A", "bottom")
    assert get_counts() == (1, 1, 1, 0, 0)
    store_scan("B", "top")
    defective_id = store_scan("B", "bottom", (100, 100))
    add_decision(station, defective_id, "confirm", call=0)
    store_scan("B", "bottom", verdict="not_inspected")
    assert get_counts() == (2, 1, 1, 1, 0)
    store_scan("B", "bottom")  # after rework
    add_decision(station, defective_id, "reclassify", call=0, class_name="spur")
    assert get_counts() == (2, 1, 2, 0, 0)
    store_scan("A", "top", verdict="not_inspected")
    store_scan("", "top")
    store_scan("", "top")
    assert get_counts() == (4, 3, 3, 0, 1)
    (lot,) = station.lots.list_lots(10)
    assert (lot.first_pass_yield, lot.final_yield) == (0.75, 0.75)
    assert station.lots.compute_statistics(1).overturned == 1


def test_compute_statistics_groups_yield_by_time(station, monkeypatch):
    start = timestamps.to_timestamp(datetime(2026, 3, 2, 8).astimezone())
    for minutes, defects in [(0, []), (50, [(19, 19)]), (70, []), (20 * 60, [(19, 19)])]:
        monkeypatch.setattr(timestamps, "get_timestamp", lambda minutes=minutes: start + minutes * 60_000)
        store_result(station, *defects)
    lot = station.lots.compute_statistics(1)
    assert lot.period == timedelta(hours=1)
    yields = [(timestamps.format_local_time(period.start, "%H:%M"), period.first_pass_yield) for period in lot.periods]
    assert yields == [("08:00", 0.5), ("09:00", 1), ("04:00", 0)]
    assert station.inspections.count_matches(Filter(since=lot.periods[1].start, until=lot.periods[2].start)) == 1


def test_compute_statistics_counts_classes_and_cells_on_first_scans_only(station):
    defects = [(64, 48, "spur", "major"), (320, 48, "spur", "major"), (576, 432, "open"), (200, 300)]
    first_id = store_result(station, *defects, serial="A")
    store_result(station, *defects, serial="A")
    add_decision(station, first_id, "confirm", call=0)
    add_decision(station, first_id, "accept", call=2)
    add_decision(station, first_id, "reject", call=3)
    add_decision(station, first_id, "add", class_name="pin_hole", box=(54, 38, 74, 58))
    lot = station.lots.compute_statistics(1)
    pareto = [(entry.class_name, entry.confirmed, entry.accepted, entry.pending) for entry in lot.pareto]
    assert pareto == [("spur", 1, 0, 1), ("open", 0, 1, 0), ("pin_hole", 1, 0, 0)]
    assert (lot.false_calls, lot.reviewed_calls, lot.missed_defects) == (1, 3, 1)
    cells = {(round(cell.x, 1), round(cell.y, 1)): cell.calls for cell in lot.maps[0].cells}
    assert cells == {(0.1, 0.1): 2, (0.5, 0.1): 1, (0.9, 0.9): 1}


def test_compute_statistics_alerts_on_one_position_in_three_consecutive_boards(station):
    def list_alerts():
        return [(alert.side, round(alert.x, 1), alert.boards) for alert in station.lots.compute_statistics(1).alerts]

    for serial, defects in zip("ABCDDD", [[(320, 150)], [(320, 150)], [], *[[(319, 150)]] * 3], strict=True):
        store_result(station, *defects, serial=serial, side="top")
    center_id = store_result(station, (322, 151), serial="E", side="top")
    store_result(station, (320, 150), serial="E", side="bottom")
    assert list_alerts() == []  # a clean board ends a run, and neither rescans nor the other side extend one
    store_result(station, (500, 400), (318, 149), serial="F", side="top")
    store_result(station, serial="G", side="top")
    assert list_alerts() == [("top", 0.5, 3)]
    assert station.lots.compute_statistics(1).alerts[0].latest_call == 1
    add_decision(station, center_id, "reject", call=0)
    assert list_alerts() == []
    add_decision(station, center_id, "add", class_name="open", box=(310, 140, 330, 160))
    assert list_alerts() == [("top", 0.5, 3)]
    station.inspections.add_amendment(center_id, NewAmendment(reviewer="QA", action="void"))
    assert list_alerts() == []


def test_compute_statistics_compares_positions_in_the_reference_frame(station):
    reference = Artwork(file=StoredFile(name="golden.png", sha256="0"), side="top", size=(200, 100))
    for left in (0, 200, 400):
        instances = [
            {"box": [left, top, left + 200, top + 100], "to_reference": [[1, 0, -left], [0, 1, -top], [0, 0, 1]]}
            for top in (0, 300)
        ]
        store_result(station, (left + 40, 380), result={"copies": instances}, settings={"reference": reference})
    (alert,) = station.lots.compute_statistics(1).alerts
    assert (alert.x, alert.y) == pytest.approx((0.2, 0.8), abs=0.011)


def test_lot_page_charts_etch_bias_and_drill_offset_against_their_limits(station, client):
    for bias, offset in [(0.01, [0.03, 0.04]), (-0.03, [0, 0.02]), (0.5, [1, 1])]:
        instance = {"etch_bias_mm": bias, "etch_bias_limits_mm": [-0.02, 0.015], "drill_offset_mm": offset}
        result = {"copies": [instance | {"etch_bias_mm": 0}, instance]}
        last_id = store_result(station, result=result, settings={"limits": Limits(hole_position_tolerance_mm=0.08)})
    station.inspections.add_amendment(last_id, NewAmendment(reviewer="QA", action="void"))
    series = {
        quantity: [(point["value"], point["lower_limit"], point["upper_limit"]) for point in points]
        for quantity, points in client.get("/api/lots/1").json()["process"].items()
    }
    assert series == {
        "etch_bias_mm": [(0.01, -0.02, 0.015), (-0.03, -0.02, 0.015)],
        "drill_offset_mm": [(0.05, None, 0.08), (0.02, None, 0.08)],
    }
    page = client.get("/lots/1").text
    assert (page.count('<polyline class="limit"'), page.count('class="outlier"')) == (3, 1)

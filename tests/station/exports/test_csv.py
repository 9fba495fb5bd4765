import re
from collections import Counter

import pytest

from tests.station.helpers import add_decision, create_defect, on_both_databases, read_csv_export, store_result


def test_export_csv_has_a_row_for_each_inspection_and_each_call(station, client):
    defects = [create_defect(100, 100, nets=["GND", "VCC"]), (200, 200)]
    defective_id = store_result(station, *defects, lot="Löt, 1", serial="A")
    add_decision(station, defective_id, "reclassify", call=1, class_name="open")
    for _ in range(205):  # more than one batch
        store_result(station, lot="other")
    boards = read_csv_export(client, "boards", lot_id=1)
    assert [(row["lot"], row["disposition"]) for row in boards] == [("Löt, 1", "fail")]
    assert [row["id"] for row in read_csv_export(client, "boards")] == [str(number) for number in range(1, 207)]
    columns = ("class", "called_as", "state", "reviewer", "x1", "nets")
    assert [[row[column] for column in columns] for row in read_csv_export(client, "calls")] == [
        ["short", "short", "pending", "", "90.0", "GND, VCC"],
        ["open", "short", "confirmed", "QA", "190.0", ""],
    ]


@on_both_databases
def test_export_csv_report_and_pareto_agree_on_a_lot_with_rescans(station, client):
    for serial in ("REWORKED", "SCRAPPED", "SCRAPPED"):
        board_id = store_result(station, (100, 100, "spur", "minor"), (200, 200), serial=serial)
        add_decision(station, board_id, "accept", call=0)
        add_decision(station, board_id, "confirm", call=1)
    store_result(station, serial="REWORKED")

    columns = ("serial", "disposition", "final", "superseded_by", "overturns_failure")
    assert [[row[column] for column in columns] for row in read_csv_export(client, "boards")] == [
        ["REWORKED", "fail", "pass", "4", "False"],
        ["SCRAPPED", "fail", "fail", "3", "False"],
        ["SCRAPPED", "fail", "fail", "", "False"],
        ["REWORKED", "pass", "pass", "", "True"],
    ]
    failed, overturned = (
        client.get("/lots/1/report").text.split('id="failed-boards"')[1].split('id="overturned-boards"')
    )
    assert (re.findall("[A-Z]{8}", failed), re.findall("[A-Z]{8}", overturned)) == (["SCRAPPED"], ["REWORKED"])
    assert "Failed boards: 1" in failed

    calls = read_csv_export(client, "calls")
    assert [(row["number"], row["call"], row["class"]) for row in calls[:2]] == [
        ("1", "1", "short"),
        ("2", "0", "spur"),
    ]
    pareto = client.get("/api/lots/1").json()["pareto"]
    expected = {
        (entry["class"], state): entry[state] for entry in pareto for state in ("confirmed", "accepted", "pending")
    }
    assert Counter((row["class"], row["state"]) for row in calls if row["first_scan"] == "True") == Counter(expected)


@pytest.mark.parametrize(
    ("serial", "cell"),
    [("=1+1", "'=1+1"), ("+1", "'+1"), ("-1", "'-1"), ("@A1", "'@A1"), ("a; =1", "a;' =1"), ("a-1", "a-1")],
)
def test_export_csv_escapes_spreadsheet_formulas(station, client, serial, cell):
    store_result(station, (100, 100), serial=serial)
    assert read_csv_export(client, "boards")[0]["serial"] == read_csv_export(client, "calls")[0]["serial"] == cell

"""The files in `data` hold rows as earlier releases wrote them, and are never edited."""

import json
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, insert, make_url, select

from pcbscope import Limits, PcbscopeError
from pcbscope.station.directory_watcher import DECODE_TIMEOUT_SECONDS, DirectoryWatcher
from pcbscope.station.store.database import MIGRATIONS_DIRECTORY
from pcbscope.station.store.products import Artwork
from pcbscope.station.store.records import Filter
from pcbscope.station.store.tables import metadata
from pcbscope.station.store.units import update_unit
from tests.station.helpers import FABRICATION_FILES, add_decision, create_zip, on_both_databases, store_result

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def create_version_1_database(rows_by_table, directory, database_url):
    directory.mkdir()
    (directory / "station.json").write_text(json.dumps({"format_version": 1, **rows_by_table["identity"][0]}))
    sqlite_url = f"sqlite:///{directory}/station.sqlite"
    engine = create_engine(make_url(database_url).set(drivername="postgresql+psycopg") if database_url else sqlite_url)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
        command.upgrade(config, "1")
        (schema := MetaData()).reflect(connection)
        for name, rows in rows_by_table.items():
            connection.execute(insert(schema.tables[name]), rows)
            if database_url and isinstance(rows[0].get("id"), int):
                connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', {len(rows)})")
    engine.dispose()


def read_rows(station, table_name):
    table = metadata.tables[table_name]
    with station.database.open_connection() as connection:
        return [dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()]


@on_both_databases
def test_migrations_create_the_schema_that_the_code_uses(station):
    with station.database.open_connection() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_station_opens_a_database_of_release_0_1_0(open_station, database_url, tmp_path):
    rows = json.loads((DATA_DIRECTORY / "version-1.json").read_text())
    create_version_1_database(rows, tmp_path / "data", database_url)
    station = open_station()
    record = station.inspections.get_record(1).to_dict()
    assert (record["product"], record["lot"], record["serial"], record["side"]) == ("widget", "L1", "S1", "top")
    assert record["defects"] == rows["results"][0]["result"]["defects"]
    assert [call["state"] for call in record["calls"][:3]] == ["confirmed", "rejected", "pending"]
    assert record["calls"][-1]["added"]
    assert record["settings"]["reference"]["ignore"] == [[0, 0, 20, 20]]
    assert station.products.find_product("widget").setup.references["top"].size == (640, 480)
    assert station.lots.compute_statistics(1).false_call_rate == 0.5


def test_station_migrates_a_database_of_release_0_3_0_whole(open_station, database_url, tmp_path):
    release = json.loads((DATA_DIRECTORY / "release-0.3.0.json").read_text())
    create_version_1_database(release["tables"], tmp_path / "data", database_url)
    station = open_station()

    release["tables"]["inspections"][1]["waiting"] = False  # a rescan has superseded it
    for name, rows in release["tables"].items():
        migrated = [{column: row[column] for column in rows[0]} for row in read_rows(station, name)]
        assert len(migrated) == len(rows)
        assert all(row in migrated for row in rows), name
    statistics = station.lots.compute_statistics(1).model_dump(mode="json", by_alias=True)
    for name, expected in release["statistics"].items():
        if name in ("pareto", "alerts"):  # their entries have gained fields
            assert [{key: entry[key] for key in expected[0]} for entry in statistics[name]] == expected
        else:
            assert statistics[name] == expected

    summaries = station.inspections.list_summaries(Filter(), 99, oldest_first=True)
    assert [summary.superseded_by for summary in summaries] == [4, 5, *[None] * 6]
    assert [summary.id for summary in summaries if summary.overturns_failure] == [4, 5]
    assert summaries[5].reason == "the file is empty"
    assert station.inspections.count_matches(Filter(search="ä5", has_reference=True)) == 1
    assert [call.state for call in station.inspections.get_record(3).review.calls] == [
        "confirmed",
        "pending",
        "confirmed",
    ]

    # The migration derives the same values as the current code.
    migrated_rows = read_rows(station, "inspections")
    with station.database.open_transaction() as connection:
        for unit in release["tables"]["units"]:
            update_unit(connection, unit["id"])
    assert read_rows(station, "inspections") == migrated_rows
    assert station.lots.compute_statistics(1).model_dump(mode="json", by_alias=True) == statistics

    # A watched file of the old release is recognized after a move, and new rows continue the old ones.
    (tmp_path / "watched" / "done").mkdir(parents=True)
    (tmp_path / "watched" / "done" / "D4_top.png").write_bytes(b"D4")
    watcher = DirectoryWatcher(station, tmp_path / "watched")
    for now in (0, DECODE_TIMEOUT_SECONDS):
        watcher.poll_directory(now)
    assert watcher.problems == []
    assert store_result(station, product="widget", lot="L1", serial="Ä5", side="bottom") == 9
    assert add_decision(station, 3, "reject", call=1).review.revision == 5
    assert station.lots.compute_statistics(1).passed == 4


def test_get_reference_keeps_the_frame_of_a_fabrication_zip_of_release_0_3_0(station):
    """Its zones and results refer to that frame. The size and the copper's box are those that 0.3.0 rendered."""
    file = station.files.add_file(BytesIO(create_zip(FABRICATION_FILES)), "fab.zip")
    stored = {"file": file.model_dump(), "drill": None, "side": "top", "size": [456, 312], "ignore": []}
    pixels = station.resources.get_reference(Artwork.model_validate(stored), Limits()).pixels()
    rows, columns = np.nonzero(pixels < 128)
    assert pixels.shape == (312, 456)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (72, 72, 383, 239)


@on_both_databases
def test_station_refuses_a_database_of_a_later_release(station, open_station):
    with station.database.open_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(PcbscopeError, match="newer pcbscope"):
        open_station()


@on_both_databases
def test_station_refuses_a_database_with_another_data_directory(station, open_station, tmp_path):
    (tmp_path / "data" / "station.json").unlink()
    with pytest.raises(PcbscopeError, match="not the data directory of the database"):
        open_station()

"""Inspections and their calls as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO

from pcbscope.station.store.records import Record

_BOARD_COLUMNS = ("id", "time", "product", "lot", "serial", "side", "image", "verdict", "disposition")
_RESULT_COLUMNS = ("reason", "model", "model_sha256")
_SCAN_COLUMNS = ("final", "first_scan", "superseded_by", "overturns_failure", "page", "voided")
_CALL_COLUMNS = ("class", "state", "added", "reviewer", "severity", "score")
_MEASUREMENT_COLUMNS = ("width_left", "spacing_left")
# A spreadsheet runs a cell that starts like this as a formula. Where it splits at semicolons, each starts a cell.
_FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_CHUNK_LENGTH = 2**16

Row = dict[str, object]


def stream_boards_csv(records: Iterable[Record]) -> Iterator[str]:
    """Yield a CSV file in chunks, with one row for each of `records`."""
    columns = [*_BOARD_COLUMNS, "calls", *_RESULT_COLUMNS, *_SCAN_COLUMNS]
    return _stream_csv(columns, map(_build_board_row, records))


def stream_calls_csv(records: Iterable[Record]) -> Iterator[str]:
    """Yield a CSV file in chunks, with one row for each call. `number` is the review page's, and `call` the API's."""
    columns = [
        *_BOARD_COLUMNS,
        *("number", *_CALL_COLUMNS, "x1", "y1", "x2", "y2", "called_as", "x_mm", "y_mm"),
        *(*_MEASUREMENT_COLUMNS, "nets", "call", *_SCAN_COLUMNS),
    ]
    return _stream_csv(columns, (row for record in records for row in _iterate_call_rows(record)))


def _build_board_row(record: Record) -> Row:
    return record.review.result | record.summary.model_dump(mode="json") | {"calls": len(record.review.calls)}


def _iterate_call_rows(record: Record) -> Iterator[Row]:
    board = record.summary.model_dump(mode="json")
    for position, call in enumerate(record.review.calls, 1):
        defect = {} if call.added else record.review.result["defects"][call.number]
        yield {
            **board,
            **call.model_dump(),
            **dict(zip(("x1", "y1", "x2", "y2"), call.box, strict=True)),
            **dict(zip(("x_mm", "y_mm"), defect.get("position_mm") or (None, None), strict=True)),
            **{name: defect.get(name) for name in _MEASUREMENT_COLUMNS},
            "number": position,
            "call": call.number,
            "called_as": defect.get("class"),
            "nets": ", ".join(defect.get("nets") or ()),
        }


def _stream_csv(columns: list[str], rows: Iterable[Row]) -> Iterator[str]:
    buffer = StringIO()
    buffer.write("\ufeff")  # without a byte order mark, Excel does not read UTF-8
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(_escape_formula(row[column]) for column in columns)
        if buffer.tell() > _CHUNK_LENGTH:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _escape_formula(cell: object) -> object:
    return _FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) else cell

from pathlib import PurePath

import pytest

from pcbscope.station.board_identity import BoardIdentity


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("widget/L1/SN_7_top.jpg", ("widget", "L1", "SN_7", "top")),
        ("widget/L1/SN-7-BOT_2.JPG", ("widget", "L1", "SN-7", "bottom")),
        ("widget/L1/SN7 bottom (2).tif", ("widget", "L1", "SN7", "bottom")),
        ("widget/L1/SN7/Top.png", ("widget", "L1", "SN7", "top")),
        ("widget/L1/SN7/top (2).png", ("widget", "L1", "SN7", "top")),
        ("widget/L1/bottom/SN7.png", ("widget", "L1", "SN7", "bottom")),
        ("widget/2026/L1/laptop.png", ("widget", "2026/L1", "laptop", "")),
        ("Gera\u0308t/SN_2.png", ("Ger\u00e4t", "", "SN_2", "")),
        ("SN7.png", ("", "", "SN7", "")),
        ("widget/L1/board (2).jpg", ("widget", "L1", "board (2)", "")),
        ("widget/L1/board_top (2).jpg", ("widget", "L1", "board (2)", "top")),
        ("widget/L1/scan_top_003.jpg", ("widget", "L1", "scan_003", "top")),
        ("widget/L1/top_3.jpg", ("widget", "L1", "", "top")),
        ("widget/L1/Scan.jpg", ("widget", "L1", "", "")),
    ],
)
def test_from_path_parses_product_lot_serial_and_side(path, expected):
    assert tuple(BoardIdentity.from_path(PurePath(path)).model_dump().values()) == expected


@pytest.mark.parametrize(
    ("fields", "file_name", "expected"),
    [
        ({}, "0042_Bot.jpg", ("0042", "bottom")),
        ({}, "C:\\scans\\0042.jpg", ("0042", "")),
        ({"serial": "S1"}, "0042_top.jpg", ("S1", "top")),
        ({"side": "bottom"}, "0042_top.jpg", ("0042", "bottom")),
        ({}, "image.jpg", ("", "")),
        ({}, f"{'x' * 101}_top.jpg", ("", "top")),
    ],
)
def test_fill_from_file_name_fills_only_empty_fields(fields, file_name, expected):
    identity = BoardIdentity(**fields).fill_from_file_name(file_name)
    assert (identity.serial, identity.side) == expected

import pytest

from pcbscope.datasets.formats.parsing import NumberParser, normalize_class_name


@pytest.mark.parametrize(
    ("cell", "other_cells", "expected"),
    [
        ("1,234", ["5,5"], 1.234),
        ("1,234", ["5.5"], 1234),
        ("1.234", ["5,5"], 1234),
        ("1.234", [], 1.234),
        ("1.234,5", [], 1234.5),
        ("1 234", [], 1234),
        ("0,234", [], 0.234),
    ],
)
def test_parse_number_infers_thousands_mark_from_other_cells(cell, other_cells, expected):
    assert NumberParser([cell, *other_cells]).parse_number(cell) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Mouse_bite", "mousebite", " mouse bite", "MouseBite"], "mouse_bite"),
        (["spur copper", "Spurious_copper", "falsecopper"], "spurious_copper"),
        (["open_circuit", "opencircuit"], "open"),
        (["pin-hole"], "pin_hole"),
        (["spur"], "spur"),
        (["Conductor foreign object"], "foreign_material"),
        (["Solder Bridge"], "solder_bridge"),
    ],
)
def test_normalize_class_name_merges_only_known_aliases(labels, expected):
    assert set(map(normalize_class_name, labels)) == {expected}

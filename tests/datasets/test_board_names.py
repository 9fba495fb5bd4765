import pytest

from tests.datasets.helpers import (
    build_voc_files,
)


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["A7_1", "A7_2", "B2_1"], ["A7", "A7", "B2"]),
        (["board_1_x", "board_1_y", "board_2_x"], ["board_1", "board_1", "board_2"]),
        (["psu/1", "psu/2", "radio/1"], ["psu", "psu", "radio"]),
        (["x_jpg.rf.1", "x_jpg.rf.2", "y_jpg.rf.1"], ["x", "x", "y"]),
        (["IMG_1", "IMG_2", "IMG_3"], ["IMG_1", "IMG_2", "IMG_3"]),
        (["open_1", "spur_1", "spur_2"], ["open_1", "spur_1", "spur_2"]),
        (["l_light_01_a", "light_02_a", "rotation_90_light_01_a"], ["01", "02", "01"]),
        (["light_1", "light_2", "psu_1"], ["light", "light", "psu"]),
    ],
)
def test_assign_boards_by_name_groups_by_directory_or_prefix(read, stems, expected):
    assert [sample.board for sample in read(build_voc_files(stems)).train] == expected


def test_assign_boards_by_name_matches_reference_by_longest_prefix(read):
    dataset = read(build_voc_files(["a_1", "a_b_1", "c"]) | {"references/a.png": None, "references/a_b.png": None})
    assert [sample.reference and sample.reference.name for sample in dataset.train] == ["a.png", "a_b.png", None]
    assert not dataset.notes


@pytest.mark.parametrize(("stem", "expected"), [("golden", [True, True]), ("a", [True, False])])
def test_assign_boards_by_name_shares_single_reference_unless_named_for_one_image(read, stem, expected):
    dataset = read(build_voc_files("ab") | {f"references/{stem}.png": None})
    assert [sample.reference is not None for sample in dataset.train] == expected

"""These need the public data sets in PCBSCOPE_DATA. Scores are taken on the validation splits."""

import cv2
import numpy as np
import pytest

from pcbscope import Reference
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.evaluation.evaluator import evaluate


def test_deeppcb_is_read_completely(public_data):
    data = read_dataset(public_data / "PCBData")
    assert [len(split) for split in (data.train, data.validation, data.test)] == [900, 100, 500]
    assert sum(len(sample.ground_truth) for sample in (*data.train, *data.validation)) == 6873
    assert sum(len(sample.ground_truth) for sample in data.test) == 3140


def test_no_hripcb_board_is_in_two_splits(public_data):
    data = read_dataset(public_data / "PCB_DATASET")
    trained, validated, tested = (
        {sample.board for sample in split} for split in (data.train, data.validation, data.test)
    )
    assert (validated, tested) == ({"10"}, {"05", "07"})
    assert not trained & (validated | tested)


@pytest.mark.parametrize(
    ("directory_name", "with_reference", "min_ap50"),
    [("PCBData", True, 0.97), ("PCBData", False, 0.94), ("PCB_DATASET", True, 0.9), ("PCB_DATASET", False, 0.85)],
)
def test_shipped_models_find_real_defects(public_data, directory_name, with_reference, min_ap50):
    report = evaluate(read_dataset(public_data / directory_name).validation, with_reference=with_reference)
    assert report.ap50 >= min_ap50
    assert (report.escapes, report.not_inspected) == (0, 0)


@pytest.mark.parametrize(("name", "hole_count"), [("kicad_pole_node", 84), ("eagle_gyw", 39)])
def test_real_gerbers_pass_their_own_drawing_and_miss_no_hole(public_data, inspector, name, hole_count):
    reference = Reference(public_data / "gerber" / name, side="bottom")
    drawn = Reference(public_data / "gerber" / name, side="bottom", dpi=1016)
    scan = np.where(drawn.pixels() < 128, np.uint8(0), np.uint8(255))
    assert (len(reference.artwork.holes), inspector.inspect(scan, reference).verdict) == (hole_count, "pass")
    x, y, diameter, end_x, end_y = map(round, drawn.artwork.holes[-1][:5])  # it may be a slot
    result = inspector.inspect(cv2.line(scan, (x, y), (end_x, end_y), 0, diameter + 4), reference)
    assert result.defects.class_names.tolist() == ["missing_hole"]

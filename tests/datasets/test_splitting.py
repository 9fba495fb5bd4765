from dataclasses import replace

import numpy as np
import pytest

from pcbscope.core.detections import Detections
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.datasets.splitting import (
    ensure_validation_split,
    find_split_leakage,
    parse_ratio,
    select_validation_boards,
    split_dataset,
)


def build_dataset(class_names, boards):
    rng = np.random.default_rng(0)
    samples = []
    for class_name, board in zip(class_names, boards, strict=True):
        labels = Detections.from_labels([(class_name, (0, 0, 9, 9))] if class_name else [])
        samples.append(Sample(rng.integers(0, 255, (40, 40), np.uint8), labels, str(board)))
    return Dataset("set", samples, [])


@pytest.mark.parametrize(("ratio", "counts"), [("7:2:1", [70, 20, 10]), ("9:1", [85, 5, 10]), ("80:20:0", [80, 20, 0])])
def test_split_dataset_keeps_ratio_and_never_scores_train_only_images(ratio, counts):
    dataset = build_dataset(["open"] * 100, range(100))
    dataset = dataset.map_samples(lambda sample: replace(sample, train_only=int(sample.board) % 2 == 0))
    result = split_dataset(dataset, parse_ratio(ratio), by_board=False)
    assert [len(split) for split in (result.train, result.validation, result.test)] == counts
    assert not any(sample.train_only for sample in (*result.validation, *result.test))
    assert set(result.samples) == set(dataset.train)


def test_ensure_validation_split_holds_out_whole_boards_and_keeps_every_class():
    dataset = ensure_validation_split(build_dataset(["open"] * 18 + ["rare", None], np.arange(20) // 4))
    assert len(dataset.train) == 16
    assert len({sample.board for sample in dataset.validation}) == 1
    assert not find_split_leakage(dataset).boards
    assert dataset.classes == ("open", "rare")


def test_ensure_validation_split_falls_back_to_images_for_one_board():
    one_board, one_image = (ensure_validation_split(build_dataset(["open"] * count, "a" * count)) for count in (10, 1))
    assert (len(one_board.train), len(one_board.validation)) == (8, 2)
    assert one_image.train == one_image.validation


def test_select_validation_boards_is_stable_as_boards_are_added():
    def select_numbers(count):
        return set(map(int, select_validation_boards(build_dataset(["open"] * count, range(count)).samples)))

    assert 25 < len(select_numbers(200)) < 55
    assert select_numbers(50) == {number for number in select_numbers(200) if number < 50}
    assert len(select_numbers(2)) == 1

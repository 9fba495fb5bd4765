import pytest

from pcbscope import PcbscopeError
from pcbscope.datasets.formats.deeppcb import read_deeppcb_labels
from pcbscope.datasets.formats.file_index import DatasetFileIndex
from pcbscope.datasets.formats.reader import read_dataset
from tests.datasets.helpers import (
    BOX,
    format_voc,
    list_labels,
    write_files,
)
from tests.helpers import write_deeppcb


@pytest.mark.parametrize("text", ["1 2 30 40 3\n5 6 70 80 6\n", "\ufeff1,2,30,40,3\r\n\r\n 5\t6 70.0 80 6"])
def test_read_deeppcb_labels_accepts_spaces_and_commas(tmp_path, text):
    labels = read_deeppcb_labels(write_files(tmp_path, {"a.txt": text}) / "a.txt", DatasetFileIndex(tmp_path))
    assert list(labels) == [("mouse_bite", 1, [1, 2, 30, 40]), ("pin_hole", 1, [5, 6, 70, 80])]


@pytest.mark.parametrize("line", ["1 2 30 40 7", "1 2 30 40", "30 2 1 40 1", "1 2 x 40 1", "1 2 inf 40 1", "1,5 2 3 4"])
def test_read_deeppcb_labels_names_file_and_line_of_bad_label(tmp_path, line):
    write_files(tmp_path, {"a.txt": f"1 2 30 40 3\n\n{line}\n"})
    with pytest.raises(PcbscopeError, match=r"a\.txt, line 3"):
        read_deeppcb_labels(tmp_path / "a.txt", DatasetFileIndex(tmp_path))


def test_read_deeppcb_rejects_missing_label_file(tmp_path):
    root = write_deeppcb(tmp_path, 2, 1, 1, 160)
    dataset = read_dataset(root)
    assert [len(split) for split in (dataset.train, dataset.validation, dataset.test)] == [2, 1, 1]
    next(root.glob("group00001/*_not/*")).unlink()
    with pytest.raises(PcbscopeError, match=r"\.txt: No such file"):
        read_dataset(root)


def test_read_hripcb_splits_by_board_unless_it_has_split_lists(read):
    stems = ("01_a", "01_b", "05_a", "05_b", "10_a")
    files = {f"images/Open_circuit/{stem}.jpg": None for stem in stems}
    files |= {f"Annotations/Open_circuit/{stem}.xml": format_voc("Open_circuit") for stem in stems}
    dataset = read(files | {"PCB_USED/05.JPG": None})
    splits = [[sample.image.stem for sample in split] for split in (dataset.train, dataset.validation, dataset.test)]
    assert splits == [["01_a", "01_b"], ["10_a"], ["05_a", "05_b"]]
    assert dataset.test[0].reference.name == "05.JPG"
    assert list_labels(dataset.validation) == [[("open", BOX)]]
    assert [sample.image.stem for sample in read({"ImageSets/test.txt": "01_b"}).test] == ["01_b"]

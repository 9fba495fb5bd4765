import pytest

from pcbscope import PcbscopeError
from tests.datasets.helpers import (
    BOX,
    CSV_HEADER,
    YOLO_BOX,
    build_voc_files,
    format_coco,
    format_labelme,
    format_voc,
    list_labels,
)

STEMS = ["a", "b 1", "c", "unlisted"]
YOLO_FILES = {f"labels/{stem}.txt": f"0 {YOLO_BOX}" for stem in STEMS[:3]}
COCO_IMAGES = [{"id": number, "file_name": f"{stem}.png"} for number, stem in enumerate(STEMS)]
LABEL_FILES = {
    "voc": {f"xml/{stem}.xml": format_voc() for stem in STEMS},
    "yolo": YOLO_FILES | {"obj.names": "spur"},
    "yaml": YOLO_FILES | {"data.yaml": "names: [spur]"},
    "labelme": {f"images/{stem}.json": format_labelme() for stem in STEMS},
    "coco": {"instances.json": format_coco(images=COCO_IMAGES)},
    "csv": {"boxes.csv": CSV_HEADER + "".join(f"{stem}.png,spur,20,10,60,35\n" for stem in STEMS)},
}


@pytest.mark.parametrize("label_format", LABEL_FILES)
@pytest.mark.parametrize(
    ("list_path", "line"),
    [
        ("{}.txt", "{}"),
        ("ImageSets/Main/{}.txt", "JPEGImages/{0}.jpg Annotations/{0}.xml"),
        ("splits/{}_list.txt", "C:\\pcb\\images\\{}.png\r\n"),
        ("labels/2007_{}.txt", "data/obj/{}.png"),
    ],
)
def test_read_dataset_honors_split_lists_in_any_directory(read, label_format, list_path, line):
    lists = {
        list_path.format(name): line.format(stem) for name, stem in zip(("train", "val", "test"), STEMS, strict=False)
    }
    dataset = read({f"images/{stem}.png": None for stem in STEMS} | LABEL_FILES[label_format] | lists)
    stems = [[sample.image.stem for sample in split] for split in (dataset.train, dataset.validation, dataset.test)]
    assert stems == [["a"], ["b 1"], ["c"]]
    assert ["unlisted.png" in note for note in dataset.notes] == [True]


def test_read_dataset_does_not_take_label_file_for_split_list(read):
    dataset = read({"test.png": None, "test.txt": f"0 {YOLO_BOX}", "classes.txt": "spur"})
    assert list_labels(dataset.train) == [[("spur", BOX)]]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"val.txt": "a\ngone"}, r"val\.txt, line 2: gone does not exist"),
        ({"1/train.txt": "a\nb", "2/train.txt": "b\nc"}, "give different splits"),
    ],
)
def test_read_dataset_rejects_stale_or_conflicting_split_lists(read, lists, message):
    with pytest.raises(PcbscopeError, match=message):
        read(build_voc_files("abc") | lists)

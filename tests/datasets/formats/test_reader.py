"""Data sets as labelling tools export them."""

import json
import shutil
from pathlib import Path

import pytest

from pcbscope import PcbscopeError
from pcbscope.datasets.formats.reader import read_dataset
from tests.datasets.helpers import (
    BOX,
    CSV_HEADER,
    YOLO_BOX,
    build_voc_files,
    build_yolo_files,
    format_coco,
    format_labelme,
    format_voc,
    list_labels,
    write_files,
)

NAMES = "\nnames: [open, spur]"
STANDARD_YOLO = build_yolo_files("images/{}", "labels/{}", f"train: images/train\nval: images/val{NAMES}")
LAYOUTS = {
    "yolo list": STANDARD_YOLO,
    "yolo map": STANDARD_YOLO | {"data.yaml": "train: [images/train]\nval: images/val\nnames:\n  1: spur\n  0: no"},
    "yolo from Roboflow": build_yolo_files(
        "{}/images", "{}/labels", f"train: ../train/images\nval: ../val/images\ntest: ../test/images{NAMES}"
    ),
    "yolo from Windows": STANDARD_YOLO
    | {"data.yaml": f"\ufeffpath: D:\\pcb\r\ntrain: images\\train\r\nval: D:\\pcb\\images\\val\r{NAMES}"},
    "yolo lists": STANDARD_YOLO
    | {
        "data.yaml": f"path: /gone\ntrain: /gone/train.txt\nval: val.txt{NAMES}",
        "train.txt": "/home/me/pcb/images/train/a.png\n",
        "val.txt": "C:\\pcb\\images\\val\\A.PNG",
    },
    "yolo from LabelImg": {
        **{f"{split}/a.png": None for split in ("train", "val")},
        **{f"{split}/a.txt": f"1 {YOLO_BOX}" for split in ("train", "val")},
        "train/classes.txt": "open\nspur\n",
    },
    "voc with lists": {
        **{f"VOC2007/JPEGImages/{stem}.jpg": None for stem in "ab"},
        **{f"VOC2007/Annotations/{stem}.xml": format_voc() for stem in "ab"},
        "VOC2007/ImageSets/Main/trainval.txt": "a\nb\n",
        "VOC2007/ImageSets/Main/val.txt": "b",
        "VOC2007/ImageSets/Main/spur_test.txt": "a 1",
        "VOC2007/ImageSets/Segmentation/test.txt": "a",
    },
    "voc in directories": build_voc_files(["train/a", "valid/a"]) | {"valid/a.xml": format_voc(size=(0, 0))},
    "coco 2017": {
        "train2017/a.png": None,
        "val2017/a.png": None,
        "annotations/instances_train2017.json": format_coco(info=None),
        "annotations/instances_val2017.json": format_coco(category_id=7).encode("utf-16"),
    },
    "coco from Roboflow": {
        **{f"{split}/a.png": None for split in ("train", "valid")},
        **{f"{split}/_annotations.coco.json": "\ufeff" + format_coco(category_id=0) for split in ("train", "valid")},
    },
    "labelme": {
        **{f"{split}/a.png": None for split in ("train", "val")},
        **{f"{split}/a.json": format_labelme() for split in ("train", "val")},
    },
    "csv for each split": {
        "images/a.png": None,
        "images/b.png": None,
        "train_labels.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,200,100,spur,20,10,60,35",
        "val_labels.csv": "Label,X,Y,Width,Height,Image\nspur,20,10,40,25,/gone/b.png",
    },
    "csv with a split column": {
        "a.png": None,
        "b.png": None,
        "boxes.csv": f"image class cx cy w h split\na spur {YOLO_BOX} train\nb spur {YOLO_BOX} val".replace(" ", "\t"),
    },
}
BARE_YOLO = {"a.png": None, "classes.txt": "spur"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_dataset_gives_equal_labels_for_every_export(read, layout):
    dataset = read(LAYOUTS[layout])
    assert list_labels(dataset.train) == list_labels(dataset.validation) == [[("spur", BOX)]]
    assert dataset.train[0].image != dataset.validation[0].image


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\r\n0 {YOLO_BOX}\r\n\r\n",
        "0;0,2;0,225;0,2;0,25",
        "0 0,2 0,225 0,2 0,25",
        "0,0.2,0.225,0.2,0.25",
        "0.0\t2e-1\t.225  0.2 0.25 ",
        "0 0.1 0.1 0.3 0.1 0.3 0.35 0.1 0.35",
        f"0 {YOLO_BOX} 0.87",
        "0 0.2 0.1 0.3 0.2 0.2 0.35 0.1 0.2 0.87",
    ],
)
def test_read_dataset_accepts_yolo_line_variants(read, text):
    assert list_labels(read(BARE_YOLO | {"a.txt": text}).train) == [[("spur", BOX)]]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{CSV_HEADER}\n,,,,,\na.png,spur,20,10,60,35\n{CSV_HEADER}".replace("\n", "\r\n"),
        "sep=;\nLot 7\nFile name;Class;X min (px);Y min (px);X max (px);Y max (px)\na.png;Spur;20,0;10;60;35",
        f'{CSV_HEADER}"a.png", "spur", "20,00", 10, 60, 35,,',
        "image,class_id,label,x,y,w,h,angle\na.png,3,spur,60,35,-40,-25,0.0",
    ],
)
def test_read_dataset_accepts_csv_variants(read, text):
    assert list_labels(read({"a.png": None, "boxes.csv": text}, "boxes.csv").train) == [[("spur", BOX)]]


def test_read_dataset_takes_class_numbers_from_csv_without_names(read):
    text = ";path;xmin;ymin;xmax;ymax;category_codes\n0;D:\\boards\\a.png;20;10;60;35;2"
    assert list_labels(read({"a.png": None, "boxes.csv": text}).train) == [[("2", BOX)]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "spur"}, r"a\.png: its label file .*a\.txt is missing"),
        (BARE_YOLO | {"a.txt": f"\n1 {YOLO_BOX}"}, r"a\.txt, line 2: class 1 has no name"),
        (BARE_YOLO | {"a.txt": "0 40 22 40 25"}, r"a\.txt, line 1: the box is outside"),
        (BARE_YOLO | {"a.txt": "0 0.2 0.2 0.1"}, r"a\.txt, line 1: expected a class number"),
        (BARE_YOLO | {"a.txt": f"0 {YOLO_BOX} 45"}, r"a\.txt, line 1: the last number, 45, is no score"),
        (BARE_YOLO | {"a.txt": "0 0.2 0.2 0 0.1"}, r"a\.txt, line 1: the box .* is empty"),
        (BARE_YOLO | {"a.txt": "0 nan 0.2 0.1 0.1"}, r"a\.txt, line 1: 'nan' is not a number"),
        (BARE_YOLO | {"a.txt": f"0 {YOLO_BOX}".encode("utf-16")}, r"a\.txt: not UTF-8"),
        (build_yolo_files("images/{}", "labels/train", STANDARD_YOLO["data.yaml"]), r"val.a\.txt is missing"),
        ({"data.yaml": "train: images/train\nnames: [a]"}, r"data\.yaml: images/train does not exist"),
        ({"data.yaml": "nc: 2\nnames: [a]"}, r"data\.yaml: `nc` is not"),
        ({"data.yaml": "names: [a\nb: ["}, r"data\.yaml: cannot be read as YAML.*line 2"),
        ({"data.yaml": "names: " + "[" * 5000}, r"data\.yaml: cannot be read as YAML"),
        ({"data.yaml": "names: !!python/object/apply:os.getcwd {a: [b]}"}, r"data\.yaml: `names` must be"),
        ({"a.xml": format_voc(), "b.png": None}, r"b\.png: it has no XML file"),
        ({"a.xml": format_voc(), "b.xml": format_voc()}, r"b\.xml: stale\.jpg does not exist"),
        ({"a.xml": format_voc(size=(400, 200))}, r"a\.xml: its labels are for 400 by 200 px"),
        ({"a.xml": format_voc()[:-5]}, r"a\.xml: cannot be read as XML"),
        ({"a.xml": f'<!DOCTYPE a [<!ENTITY b "c">]>{format_voc()}'}, r"a\.xml: cannot be read as XML"),
        ({"a.xml": f'<?xml version="1.0" encoding="GB2312"?>{format_voc()}'}, r"a\.xml: .*save it as UTF-8"),
        ({"a.xml": "<other/>"}, r"a\.xml: not a Pascal VOC file"),
        ({"a.xml": format_voc(" ")}, r"a\.xml, object 1: no class name"),
        ({"a.xml": format_voc(shape="<bndbox/>")}, r"a\.xml, object 1: its <bndbox> needs xmin"),
        ({"a.json": format_coco(images=[])}, r"a\.json: an annotation is on image 1, which is not listed"),
        ({"a.json": format_coco("b.png")}, r"a\.json.*b\.png does not exist"),
        ({"a.json": format_coco(categories=[])}, r"a\.json.*category 1 has no name"),
        ({"a.json": format_coco(annotations=3)}, r"a\.json: not a COCO file: annotations"),
        ({"a.json": format_coco(shape={"bbox": [9, 9, 9, 9, 30]})}, r"a\.json.*needs a segmentation or a bbox"),
        ({"a.json": format_coco(shape={"bbox": [9, 9, 0, 9]})}, r"a\.json.*its width is 0"),
        ({"a.json": format_coco(shape={"segmentation": {"counts": 3}})}, r"a\.json.*segmentation cannot be read"),
        ({"a.json": format_coco(info={"pcbscope_format": 2})}, r"a\.json: made by a newer pcbscope"),
        ({"x/b.png": None, "y/b.png": None, "a.json": format_coco("b.png")}, r"a\.json.*may mean"),
        ({"a.json": format_labelme("point", [(5, 5)])}, r"a\.json, shape 1: the spur is a point"),
        ({"a.json": format_labelme(points=3)}, r"a\.json: not a LabelMe file: shapes\.0\.points"),
        ({"a.csv": f'{CSV_HEADER}a.png,spur,20,10,"1,060",35'}, r"a\.csv, line 2: 1,060 may be a decimal"),
        ({"a.csv": f"{CSV_HEADER}a.png,spur,20,5,10,5,60,35"}, r"a\.csv, line 2: more cells"),
        ({"a.csv": f"{CSV_HEADER}a.png,,20,10,60,35"}, r"a\.csv, line 2: .*this row has no class$"),
        ({"a.csv": f"{CSV_HEADER}a.png,spur,220,10,260,35"}, r"a\.csv, line 2: the spur at .* is outside"),
        ({"a.csv": "image,class,x,y,w,h,rotation\na.png,spur,9,9,9,9,30"}, r"a\.csv, line 2: the box is rotated"),
        ({"a.csv": "file,xmin,ymin,xmax,ymax,what\n"}, r"no labels found.*names no class column: .*a\.csv"),
        ({}, "no labels found.*columns for the image"),
    ],
)
def test_read_dataset_names_file_line_and_cause_of_bad_label(read, files, message):
    with pytest.raises(PcbscopeError, match=message):
        read({"a.png": None, **files})


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeff\r\n", "classes.txt": "spur"},
        {"a.xml": format_voc("")},
        {"a.json": format_coco(annotations=[])},
        {"a.json": json.dumps({"shapes": []})},
        {"a.csv": f"{CSV_HEADER}a.png,,,,,"},
    ],
)
def test_read_dataset_takes_empty_labels_as_clean_image(read, files):
    assert [sample.is_clean for sample in read({"a.png": None, **files}).train] == [True]


@pytest.mark.parametrize("files", [{"a.csv": f"{CSV_HEADER}a.png,spur,20,10,60,35"}, {"a.json": format_labelme()}])
def test_read_dataset_skips_unlabelled_image_with_note(read, files):
    dataset = read({"a.png": None, "b.png": None, **files})
    assert len(dataset.samples) == 1
    assert "b.png" in dataset.notes[0]


@pytest.mark.parametrize(
    ("files", "unpaired"),
    [
        ({"classes.txt": "spur", "labels/a_256.txt": "", "labels/d_256.txt": f"0 {YOLO_BOX}"}, "d_256.txt"),
        ({"classes.txt": "spur", "boxes/d_600.txt": f"0 {YOLO_BOX}"}, "d_600.txt"),
        ({"classes.txt": "spur", "images/d_600.json": format_labelme()}, "d_600.json"),
        (build_voc_files(["images/a"]) | {"images/d_256.xml": format_voc()}, "d_256.xml"),
    ],
)
def test_read_dataset_advises_unpaired_label_file_and_no_empty_one(read, files, unpaired):
    read({"images/d_600.png": None, **files}, problems=(problems := []))
    (problem,) = [problem for problem in problems if "d_600.png: " in problem]
    assert f"{unpaired} is paired with no image" in problem
    assert "without" not in problem


def test_read_dataset_expands_dspcbsd_abbreviations_and_keeps_class_numbers(read):
    class_list = "SH\nSP\nSC\nOP\nMB\nHB\nCS\nCFO\nBMFO"
    dataset = read({"a.png": None, "a.txt": f"2 {YOLO_BOX}\n8 {YOLO_BOX}", "classes.txt": class_list})
    assert list_labels(dataset.train) == [[("spurious_copper", BOX), ("foreign_material", BOX)]]
    assert [dataset.class_numbers[number] for number in (5, 6, 7, 8)] == [
        "hole_breakout",
        "scratch",
        *["foreign_material"] * 2,
    ]
    assert "SC as spurious_copper" in dataset.notes[0]
    assert read({"a.txt": "", "classes.txt": "SC\nOP"}).declared_classes == ("sc", "op")


def test_read_dataset_reads_copy_and_not_original_that_its_paths_name(read, tmp_path):
    shutil.copytree(write_files(tmp_path / "old", STANDARD_YOLO), tmp_path / "new")
    dataset = read({"new/data.yaml": f"path: {tmp_path / 'old'}\ntrain: images/train{NAMES}"}, "new/data.yaml")
    assert dataset.train[0].image == tmp_path / "new/images/train/a.png"


@pytest.mark.parametrize("start", ["", "configs/pcb.yaml"])
@pytest.mark.parametrize(
    "config",
    [
        "path: datasets/pcb\ntrain: images/train\nval: images/val",
        "train: ./datasets/pcb/images/train\nval: datasets/pcb/val.txt",
        "train: configs/train.txt\nval: datasets/pcb/val.txt",
    ],
)
def test_read_dataset_resolves_yaml_paths_from_project_root(read, config, start):
    files = {f"datasets/pcb/{name}": content for name, content in STANDARD_YOLO.items() if name != "data.yaml"}
    lists = {
        "datasets/pcb/val.txt": "/content/images/val/a.png",
        "configs/train.txt": "datasets/pcb/images/train/a.png",
    }
    dataset = read(files | lists | {"configs/pcb.yaml": config + NAMES}, start)
    assert [sample.image.parent.name for sample in dataset.samples] == ["train", "val"]
    assert list_labels(dataset.validation) == [[("spur", BOX)]]


@pytest.mark.parametrize("directory", ["annotations", "annotations_coco", "json"])
def test_read_dataset_finds_images_beside_directory_of_label_file(read, directory):
    label_file = f"{directory}/instances_val.json"
    assert list_labels(read({"images/a.png": None, label_file: format_coco()}, label_file).validation) == [
        [("spur", BOX)]
    ]


def test_read_dataset_ignores_files_of_training_runs(read):
    dataset = read(BARE_YOLO | {"a.txt": "", "runs/a/checkpoint.safetensors": "", "runs/a/training.png": None})
    assert len(dataset.samples) == 1
    assert not dataset.notes


@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco"])
def test_read_dataset_restores_every_field_that_release_0_3_0_wrote(label_format):
    dataset = read_dataset(Path(__file__).with_name("release-0.3.0") / label_format)
    assert (dataset.name, dataset.dpi, dataset.declared_classes) == ("line 2", 600, ("short", "spur", "open"))
    assert [partition for partition, _ in dataset.partitioned_samples] == ["train", "validation", "spare"]
    assert list_labels(dataset.samples) == [[("spur", BOX)], [], [("spur", BOX)]]
    assert [sample.board for sample in dataset.samples] == ["psu", "radio", "radio"]
    assert [sample.train_only for sample in dataset.samples] == [False, False, True]
    (sample,) = dataset.train
    assert sample.reference.name == "psu.png"
    assert list(sample.rejected) == [("open", 1, [1, 2, 4, 6])]
    assert sample.crop_origin == ("0123456789ab", 64, 32)

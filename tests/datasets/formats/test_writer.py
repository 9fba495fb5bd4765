import json

import pytest

from pcbscope import PcbscopeError
from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.datasets.formats.writer import list_named_samples, write_dataset
from tests.datasets.helpers import (
    BOX,
    format_voc,
    list_labels,
    write_files,
)
from tests.helpers import write_deeppcb


def convert_dataset(source, output_directory, label_format):
    dataset = read_dataset(source)
    write_dataset(list_named_samples(dataset), dataset, output_directory, label_format)
    return output_directory


def summarize_dataset(path):
    def summarize_sample(sample):
        reference = sample.reference and sample.reference.read_bytes()
        labels = map(list, (sample.ground_truth, sample.rejected, sample.ignore_regions))
        return sample.image.read_bytes(), reference, sample.board, *labels, sample.train_only, sample.crop_origin

    dataset = read_dataset(path)
    samples = sorted((partition, summarize_sample(sample)) for partition, sample in dataset.partitioned_samples)
    return samples, dataset.name, dataset.dpi, dataset.declared_classes


def test_write_dataset_keeps_every_field_through_all_formats(tmp_path):
    source = convert_dataset(write_deeppcb(tmp_path / "public", 2, 1, 1, 160), tmp_path / "start", "coco")
    document = json.loads((source / "train.json").read_text())
    document["categories"] += [{"id": 50, "name": "no"}, {"id": 51, "name": "<ä & b>: #1"}]
    document["annotations"] = [
        {"image_id": 1, "category_id": 51, "bbox": [0.125, 3.3, 100.001, 7]},
        {"image_id": 2, "category_id": 1, "bbox": [5, 5, 50, 50], "iscrowd": 1},
    ]
    document["images"][0] |= {"rejected": [{"category_id": 1, "bbox": [1, 2, 3, 4]}], "cut": ["f", 1, 2]}
    document["images"][1] |= {"train_only": True, "board": "other"}
    (source / "train.json").write_text(json.dumps(document))
    expected = summarize_dataset(source)
    for label_format in ("yolo", "voc", "coco"):
        source = convert_dataset(source, tmp_path / label_format, label_format)
        assert summarize_dataset(source) == expected


def test_write_dataset_separates_equal_names_and_overwrites_nothing(tmp_path):
    files = {"x/a.png": None, "x/a.xml": format_voc("x"), "y/a.png": None, "y/a.xml": format_voc("y")}
    source = write_files(tmp_path / "set", files)
    output_directory = convert_dataset(source, tmp_path / "out", "yolo")
    assert sorted(list_labels(read_dataset(output_directory).train)) == [[("x", BOX)], [("y", BOX)]]
    with pytest.raises(PcbscopeError, match="not empty"):
        convert_dataset(source, output_directory, "yolo")
    with pytest.raises(PcbscopeError, match="inside the data set"):
        convert_dataset(source, source / "copy", "yolo")

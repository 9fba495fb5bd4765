"""Builds small data sets. Unless stated otherwise, an image is 200 by 100 px and has one spur at `BOX`."""

import json
from dataclasses import replace

from PIL import Image

from pcbscope.datasets.dataset import Dataset
from pcbscope.datasets.formats.writer import write_dataset
from pcbscope.synthesis.generator import generate_board

BOX = [20, 10, 60, 35]
YOLO_BOX = "0.2 0.225 0.2 0.25"
VOC_BOX = "<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>35</ymax></bndbox>"
CSV_HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def write_files(root, files):
    """Write `files`, the content by path. None stands for an image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("L", (200, 100)).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def format_voc(class_name="Spur", size=(200, 100), shape=VOC_BOX):
    element = f"<object><name>{class_name}</name>{shape}</object>" if class_name else ""
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>stale.jpg</filename>{sides}{element}</annotation>"


def format_coco(file_name="a.png", category_id=1, shape=None, **fields):
    document = {
        "images": [{"id": 1, "file_name": file_name, "width": 200, "height": 100}],
        "annotations": [{"image_id": 1, "category_id": category_id, **(shape or {"bbox": [20, 10, 40, 25]})}],
        "categories": [{"id": 99, "name": "open"}, {"id": category_id, "name": "Spur"}],
    }
    return json.dumps(document | fields)


def format_labelme(shape_type="rectangle", points=((60, 35), (20, 10))):
    shapes = [{"label": "Spur", "points": points, "shape_type": shape_type}]
    return json.dumps({"shapes": shapes, "imagePath": "..\\stale.jpg", "imageWidth": 200, "imageHeight": 100})


def build_voc_files(stems):
    return {f"{stem}.{suffix}": content for stem in stems for suffix, content in (("png", None), ("xml", format_voc()))}


def build_yolo_files(image_directory, label_directory, config):
    """Return one image each for `train` and `val`, which replace {} in the directories."""
    return {
        **{f"{image_directory.format(split)}/a.png": None for split in ("train", "val")},
        **{f"{label_directory.format(split)}/a.txt": f"1 {YOLO_BOX}" for split in ("train", "val")},
        "data.yaml": config,
    }


def list_labels(samples):
    return [[(class_name, box) for class_name, _, box in sample.ground_truth] for sample in samples]


def generate_designs(design_count, images_per_design):
    """Return scans with different defects on each design, under names that do not identify it."""
    samples = []
    for index in range(design_count * images_per_design):
        defects = ["open"] * (1 + index // design_count)
        board = generate_board(index % design_count, "scan", (256, 256), defects, pitch=26)
        samples.append(replace(board, board=f"IMG_{index}"))
    return samples


def write_plain_yolo(samples, root, partitions=None):
    """Write `samples` under their board names as file names, without pcbscope's sidecar file."""
    pairs = zip(partitions or ["train"] * len(samples), samples, strict=True)
    write_dataset([(partition, sample.board, sample) for partition, sample in pairs], Dataset("", [], []), root, "yolo")
    (root / "pcbscope.json").unlink()
    return root

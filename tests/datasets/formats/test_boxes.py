import math

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask

from pcbscope.imaging.io import BoardImage, read_header
from tests.datasets.helpers import (
    BOX,
    format_coco,
    format_labelme,
    format_voc,
    list_labels,
)

# `BOX` before a quarter turn about its center.
UPRIGHT_VOC_BOX = "<bndbox><xmin>27.5</xmin><ymin>2.5</ymin><xmax>52.5</xmax><ymax>42.5</ymax></bndbox>"
CVAT_ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROLABELIMG_BOX = f"<robndbox><cx>40</cx><cy>22.5</cy><w>25</w><h>40</h><angle>{math.pi / 2}</angle></robndbox>"
POLYGON = "<polygon><pt><x>20</x><y>10</y></pt><pt><x>60</x><y>20</y></pt><pt><x>30</x><y>35</y></pt></polygon>"
COMPRESSED_MASK = mask.frPyObjects(np.array([[20.0, 10, 40, 25]]), 100, 200)[0]["counts"].decode()
MASK_RUNS = [2010, *[25, 75] * 39, 25, 20000 - 2010 - 3925]
SHAPES = {
    "coco dragged up and left": {"a.json": format_coco(shape={"bbox": [60, 35, -40, -25]})},
    "coco polygons": {
        "a.json": format_coco(shape={"segmentation": [[20, 10, 30, 10, 30, 20], [50, 30, 60, 35, 50, 35]]})
    },
    "coco empty bbox": {"a.json": format_coco(shape={"bbox": [], "segmentation": [[20, 10, 60, 10, 60, 35]]})},
    "coco mask": {"a.json": format_coco(shape={"segmentation": {"size": [100, 200], "counts": MASK_RUNS}})},
    "coco compressed": {"a.json": format_coco(shape={"segmentation": {"size": [100, 200], "counts": COMPRESSED_MASK}})},
    "coco from CVAT": {"a.json": format_coco(shape={"bbox": [27.5, 2.5, 25, 40], "attributes": {"rotation": 270}})},
    "voc from CVAT": {"a.xml": format_voc(shape=UPRIGHT_VOC_BOX + CVAT_ROTATION)},
    "voc from roLabelImg": {"a.xml": format_voc(shape=ROLABELIMG_BOX)},
    "voc polygon": {"a.xml": format_voc(shape=POLYGON)},
    "labelme polygon": {"a.json": format_labelme("polygon", [(20, 10), (60, 20), (30, 35)])},
    "labelme line": {"a.json": format_labelme("line", [(20.5, 34.5), (59.5, 10.5)])},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_read_dataset_converts_shape_to_enclosing_box(read, shape):
    assert list_labels(read({"a.png": None, **SHAPES[shape]}).train) == [[("spur", BOX)]]


def test_read_dataset_encloses_circle_and_obliquely_rotated_box(read):
    (circle,) = read({"a.png": None, "a.json": format_labelme("circle", [(50, 40), (53, 44)])}).train
    assert circle.ground_truth.boxes.tolist() == [[45, 35, 55, 45]]
    (rotated,) = read({"a.json": format_coco(shape={"bbox": [30, 45, 40, 10], "attributes": {"rotation": 30}})}).train
    np.testing.assert_allclose(rotated.ground_truth.boxes, [[30.179, 35.670, 69.821, 64.330]], atol=0.001)


def test_read_dataset_takes_iscrowd_as_ignore_region(read):
    (sample,) = read({"a.png": None, "a.json": format_coco(shape={"bbox": [20, 10, 40, 25], "iscrowd": 1})}).train
    assert not len(sample.ground_truth)
    assert not sample.is_clean
    assert list(sample.ignore_regions) == [("spur", 1, BOX)]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_dataset_applies_exif_orientation_to_labels(read, tmp_path, orientation, suffix):
    stored = Image.new("L", (200, 100))
    stored.paste(255, BOX)
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as file:
        displayed = ImageOps.exif_transpose(file).convert("L").point(lambda level: 255 * (level > 127))
    assert read_header(path).size == displayed.size == BoardImage(path).pixels().shape[1::-1]
    corners = zip(("xmin", "ymin", "xmax", "ymax"), displayed.getbbox(), strict=True)
    shape = "<bndbox>" + "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners) + "</bndbox>"
    # A tool that ignores a quarter turn writes the stored size.
    for text in [format_voc(size=displayed.size, shape=shape)] + [format_voc()] * (orientation > 4):
        assert list_labels(read({"a.xml": text}).train) == [[("spur", list(displayed.getbbox()))]]

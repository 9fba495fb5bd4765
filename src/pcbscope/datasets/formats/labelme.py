"""LabelMe and X-AnyLabeling: one JSON file of shapes for each image."""

import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.datasets.formats.boxes import (
    Label,
    compute_outline_box,
    convert_to_file_frame,
    read_image_header,
    validate_box,
)
from pcbscope.datasets.formats.file_index import DatasetFileIndex
from pcbscope.datasets.formats.label_files import pair_with_image
from pcbscope.datasets.formats.parsing import format_validation_error, normalize_class_name
from pcbscope.datasets.formats.partitions import assign_sample_partitions

_LINE_HALF_WIDTH_PX = 0.5


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None  # old files have only polygons


class _Document(BaseModel):
    shapes: list[_Shape]
    image_path: str | None = Field(None, alias="imagePath")
    image_width: float | None = Field(None, alias="imageWidth")
    image_height: float | None = Field(None, alias="imageHeight")


def read_labelme(index: DatasetFileIndex, contents: Mapping[Path, object]) -> Dataset | None:
    """Read the LabelMe files among `contents`, the JSON by path. An image without a file is not a sample."""
    paths = [path for path, content in contents.items() if isinstance(content, dict) and "shapes" in content]
    if not paths:
        return None
    pairs: dict[Path, Path] = {}
    samples = []
    for path in paths:
        try:
            document = _Document.model_validate(contents[path])
        except ValidationError as error:
            index.report_problem(f"{path}: not a LabelMe file: {format_validation_error(error)}")
            continue
        labels = []
        for number, shape in enumerate(document.shapes, 1):
            with index.collect_errors(f"{path}, shape {number}"):
                labels.append(_parse_shape(shape))
        with index.collect_errors(path):
            image = pair_with_image(path, document.image_path or "", pairs, index)
            size = (document.image_width or 0, document.image_height or 0)
            samples.append(Sample(image, convert_to_file_frame(labels, image, read_image_header(image), size), ""))
    return Dataset.from_partitions("", assign_sample_partitions(samples, index), format="LabelMe")


def _parse_shape(shape: _Shape) -> Label:
    class_name = normalize_class_name(shape.label)
    if not class_name:
        raise PcbscopeError("no class name")
    if len(shape.points) <= 1:
        raise PcbscopeError(f"the {class_name} is a point, which has no size; draw a rectangle or a polygon around it")
    points = shape.points
    margin = _LINE_HALF_WIDTH_PX if shape.shape_type in ("line", "linestrip") else 0
    if shape.shape_type == "circle":  # its center, then a point on it
        margin = math.dist(points[0], points[1])
        points = points[:1]
    x1, y1, x2, y2 = compute_outline_box([value for point in points for value in point])
    return class_name, validate_box((x1 - margin, y1 - margin, x2 + margin, y2 + margin))

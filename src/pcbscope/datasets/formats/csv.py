"""A table of boxes (CSV) with a header. A row with only an image marks a clean board."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import Dataset, Partition, Sample
from pcbscope.datasets.formats.boxes import (
    Box,
    convert_to_file_frame,
    convert_xywh,
    read_image_header,
    validate_box,
)
from pcbscope.datasets.formats.file_index import DatasetFileIndex, infer_partition
from pcbscope.datasets.formats.parsing import NumberParser, normalize_class_name, read_text
from pcbscope.datasets.formats.partitions import assign_sample_partitions, select_label_files

# Each column's titles, by letters and digits alone, in order of precedence.
_COLUMN_TITLES = {
    "image": "imagepath filepath path filename imagename imagefile file image img imageid",
    "class": "classname labelname categoryname class label category defect defecttype type name"
    " classid categoryid labelid classindex categorycode categorycodes cls",
    "x1": "xmin x1 left bboxx x",
    "y1": "ymin y1 top bboxy y",
    "x2": "xmax x2 right",
    "y2": "ymax y2 bottom",
    "x": "xcenter xcentre centerx centrex cx xc",
    "y": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "rotation": "rotation angle theta",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "board": "board",
    "reference": "reference",
}
_BOX_LAYOUTS = (("x1", "y1", "x2", "y2"), ("x", "y", "w", "h"), ("x1", "y1", "w", "h"))
_IMAGE_COLUMNS = ("split", "board", "reference", "width", "height")
_MAX_TITLE_ROWS = 20
_MAX_FRACTION = 1.01
_SIZE_PARSER = NumberParser(["0.5"])
REQUIRED_COLUMNS = "columns for the image, the class, and xmin, ymin, xmax, ymax or x, y, width, height"

Row = dict[str, str]


class _Header(NamedTuple):
    box_layout: tuple[str, ...]  # empty if the table has no box
    column_indices: dict[str, int]

    @property
    def missing_columns(self) -> list[str]:
        missing = [key for key in ("image", "class") if key not in self.column_indices]
        return missing if self.box_layout else [*missing, "box"]


class _Table(NamedTuple):
    box_layout: tuple[str, ...]
    rows: dict[int, Row]  # by line number


def read_csv(index: DatasetFileIndex, paths: Sequence[Path]) -> Dataset | None:
    """Read the tables of boxes among `paths`. Return None if there is none."""
    tables = {path: table for path in paths if (table := _read_table(path, index))}
    if not tables:
        return None
    samples: list[tuple[Partition, Sample]] = []
    unassigned: list[Sample] = []
    for path, file_partition in select_label_files(tables, index).items():
        for row_partition, sample in _read_samples(path, tables[path], index):
            if partition := row_partition or file_partition:
                samples.append((partition, sample))
            else:
                unassigned.append(sample)
    return Dataset.from_partitions("", [*samples, *assign_sample_partitions(unassigned, index)], format="CSV")


def _read_table(path: Path, index: DatasetFileIndex) -> _Table | None:
    """Parse `path` with the delimiter that gives a complete header."""
    text = read_text(path)
    reason = f"since it lacks {REQUIRED_COLUMNS}"
    for delimiter in ",;\t|":
        reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        is_header_found = False
        try:
            for titles in islice(reader, _MAX_TITLE_ROWS):
                header = _parse_header(titles)
                if len(header.missing_columns) == 1:
                    reason = f"since its header names no {header.missing_columns[0]} column"
                if is_header_found := not header.missing_columns:
                    lines = [(reader.line_num, cells) for cells in reader]
                    return _Table(header.box_layout, _parse_rows(lines, titles, header, path, index))
        except csv.Error as error:
            if is_header_found:
                raise PcbscopeError(f"{path}, line {reader.line_num}: {error}") from error
    index.report_skipped([path], reason)
    return None


def _parse_header(cells: list[str]) -> _Header:
    titles = [re.sub(r"[(\[].*|[^a-z0-9]", "", cell.lower()) for cell in cells]  # also drops a unit in brackets
    indices = {}
    for key, aliases in _COLUMN_TITLES.items():
        if title := next((alias for alias in aliases.split() if alias in titles), None):
            indices[key] = titles.index(title)
    box_layout = next((layout for layout in _BOX_LAYOUTS if set(layout) <= indices.keys()), ())
    if "w" in box_layout and indices.get("width") == indices["w"]:  # the box's width, not the image's
        indices = {key: index for key, index in indices.items() if key not in ("width", "height")}
    return _Header(box_layout, indices)


def _parse_rows(
    lines: list[tuple[int, list[str]]], titles: list[str], header: _Header, path: Path, index: DatasetFileIndex
) -> dict[int, Row]:
    rows = {}
    for number, cells in lines:
        if any(cell.strip() for cell in cells[len(titles) :]):
            index.report_problem(f"{path}, line {number}: more cells than the header has; quote decimal commas")
        elif cells != titles and any(map(str.strip, cells)):
            padded = cells + [""] * len(titles)
            rows[number] = {key: padded[column].strip() for key, column in header.column_indices.items()}
    return rows


def _read_samples(path: Path, table: _Table, index: DatasetFileIndex) -> list[tuple[Partition | None, Sample]]:
    box_layout, rows = table
    parser = NumberParser(row[key] for row in rows.values() for key in box_layout)
    box_values: dict[int, list[float]] = {}
    lines_by_image: dict[Path, list[int]] = defaultdict(list)
    for line, row in rows.items():
        with index.collect_errors(f"{path}, line {line}"):
            if not row["image"]:
                raise PcbscopeError("it names no image")
            image = index.resolve_image(row["image"], path)
            if row["class"] or any(row[key] for key in box_layout):
                box_values[line] = _parse_box_values(row, box_layout, parser)
            lines_by_image[image].append(line)
    is_normalized = all(value <= _MAX_FRACTION for values in box_values.values() for value in values)

    samples = []
    for image, lines in lines_by_image.items():
        with index.collect_errors():
            header = read_image_header(image)
            labels = []
            for line in filter(box_values.__contains__, lines):
                with index.collect_errors(f"{path}, line {line}"):
                    box = _convert_box(box_values[line], box_layout, header.size if is_normalized else (1, 1))
                    labels.append((normalize_class_name(rows[line]["class"]), box))
            with index.collect_errors(f"{path}, line {lines[0]}"):
                fields = _merge_image_columns([rows[line] for line in lines])
                width, height = (_SIZE_PARSER.parse_number(fields[side] or "0") for side in ("width", "height"))
                ground_truth = convert_to_file_frame(labels, image, header, None if is_normalized else (width, height))
                reference = index.resolve_image(fields["reference"], path) if fields["reference"] else None
                sample = Sample(image, ground_truth, fields["board"], reference)
                samples.append((infer_partition(fields["split"]), sample))
    return samples


def _parse_box_values(row: Row, box_layout: tuple[str, ...], parser: NumberParser) -> list[float]:
    if missing := [key for key in ("class", *box_layout) if not row[key]]:
        raise PcbscopeError(f"a defect needs a class and four numbers, and this row has no {', '.join(missing)}")
    if re.search("[1-9]", row.get("rotation", "")):
        raise PcbscopeError(
            f"the box is rotated by {row['rotation']}, and a table does not say in what unit or about which point; "
            "export the labels as COCO, Pascal VOC or YOLO"
        )
    return [parser.parse_number(row[key]) for key in box_layout]


def _convert_box(values: list[float], box_layout: tuple[str, ...], scale: tuple[int, int]) -> Box:
    scaled = [value * factor for value, factor in zip(values, scale * 2, strict=True)]
    if "x2" in box_layout:
        return validate_box(scaled)
    x, y, width, height = scaled
    if "x1" in box_layout:
        return convert_xywh(x, y, width, height)
    return convert_xywh(x - width / 2, y - height / 2, width, height)


def _merge_image_columns(rows: list[Row]) -> Row:
    """Return the values that describe the image itself, on which all its `rows` must agree."""
    fields = {}
    for key in _IMAGE_COLUMNS:
        values = sorted({row.get(key, "") for row in rows} - {""})
        if len(values) > 1:
            raise PcbscopeError(f"the rows of this image give its {key} as both {values[0]} and {values[1]}")
        fields[key] = values[0] if values else ""
    if fields["split"] and not infer_partition(fields["split"]):
        raise PcbscopeError(f"the split is {fields['split']!r}, not train, validation or test")
    return fields

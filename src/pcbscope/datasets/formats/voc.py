"""Pascal VOC: one XML file for each image."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import DefusedXmlException, ElementTree

from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import Dataset, LabelEntry, Sample
from pcbscope.datasets.formats.boxes import (
    Box,
    Label,
    compute_outline_box,
    compute_rotated_box,
    convert_to_file_frame,
    convert_xywh,
    read_image_header,
    round_coordinate,
    validate_box,
)
from pcbscope.datasets.formats.file_index import DatasetFileIndex, normalize_file_name
from pcbscope.datasets.formats.label_files import UnpairedLabelFiles, pair_with_image
from pcbscope.datasets.formats.parsing import NumberParser, normalize_class_name
from pcbscope.datasets.formats.partitions import assign_sample_partitions

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")  # roLabelImg's, with the angle in radians
_DECIMAL_PARSER = NumberParser(["0,5", "0.5"])  # an angle has no thousands mark


class VocFile(NamedTuple):
    labels: list[Label]
    size: tuple[float, float] | None  # width and height in px
    image_name: str


def read_voc_file(path: Path, index: DatasetFileIndex) -> VocFile:
    """Read the XML file `path`. An error in one object goes to `index`."""
    root = _parse_xml(path)
    if len(root.findall("object")) < len(root.findall(".//object")):
        raise PcbscopeError(f"{path}: each <object> must lie directly in <annotation>")
    parser = NumberParser(corner.text or "" for corner in root.iterfind("object/bndbox/*"))
    labels = []
    for number, element in enumerate(root.findall("object"), 1):
        with index.collect_errors(f"{path}, object {number}"):
            if not (class_name := normalize_class_name(element.findtext("name", ""))):
                raise PcbscopeError("no class name")
            if element.findtext("deleted", "").strip() != "1":  # LabelMe's web tool keeps deleted objects
                labels.append((class_name, _parse_box(element, parser)))
    size = None
    with index.collect_errors(f"{path}, size"):
        sides = (root.findtext(f"size/{side}", "").strip() or "0" for side in ("width", "height"))
        width, height = map(parser.parse_number, sides)
        size = (width, height) if width and height else None
    return VocFile(labels, size, root.findtext("filename", ""))


def read_voc(index: DatasetFileIndex) -> Dataset | None:
    """Return None unless an XML file is named like an image or lies in an annotations directory."""
    paths = index.find_files(".xml")
    if not any(index.has_image(path.stem) or "annotations" in path.parent.name.lower() for path in paths):
        return None
    pairs: dict[Path, Path] = {}
    samples = []
    for path in paths:
        with index.collect_errors():
            labels, size, image_name = read_voc_file(path, index)
            with index.collect_errors(path):
                image = pair_with_image(path, image_name, pairs, index)
                samples.append(Sample(image, convert_to_file_frame(labels, image, read_image_header(image), size), ""))
    _report_unlabelled_images(paths, pairs, index)
    return Dataset.from_partitions("", assign_sample_partitions(samples, index), format="Pascal VOC")


def _parse_xml(path: Path) -> Element:
    try:
        root: Element | None = ElementTree.parse(path).getroot()
    except OSError as error:
        raise PcbscopeError(f"{path}: {error.strerror}") from error
    except (ParseError, DefusedXmlException) as error:
        raise PcbscopeError(f"{path}: cannot be read as XML: {error}") from error
    except (ValueError, LookupError) as error:
        raise PcbscopeError(
            f'{path}: its encoding is not supported; save it as UTF-8, with encoding="UTF-8" in its first line'
        ) from error
    if root is None or root.tag != "annotation":
        raise PcbscopeError(f"{path}: not a Pascal VOC file; its root element must be <annotation>")
    return root


def _parse_box(element: Element, parser: NumberParser) -> Box:
    """Return the axis-aligned box of the <object> `element`, which may be rotated or a polygon."""
    if element.find("robndbox") is not None:
        x, y, width, height, radians = _parse_numbers(element, "robndbox", _ROTATED_BOX_TAGS, _DECIMAL_PARSER)
        return compute_rotated_box(convert_xywh(x - width / 2, y - height / 2, width, height), radians)
    if element.find("bndbox") is None and (points := element.findall("polygon/pt")):
        coordinates = [parser.parse_number(point.findtext(axis, "")) for point in points for axis in "xy"]
        return validate_box(compute_outline_box(coordinates))
    box = validate_box(_parse_numbers(element, "bndbox", _CORNER_TAGS, parser))
    if degrees := element.findtext("attributes/attribute[name='rotation']/value"):  # CVAT's, about the center
        return compute_rotated_box(box, math.radians(_DECIMAL_PARSER.parse_number(degrees)))
    return box


def _parse_numbers(element: Element, parent_tag: str, tags: Sequence[str], parser: NumberParser) -> list[float]:
    cells = [element.findtext(f"{parent_tag}/{tag}", "") for tag in tags]
    if not all(cells):
        raise PcbscopeError(f"its <{parent_tag}> needs {', '.join(tags)}")
    return list(map(parser.parse_number, cells))


def _report_unlabelled_images(paths: list[Path], pairs: dict[Path, Path], index: DatasetFileIndex) -> None:
    """Report each image that has no XML file among `paths`, in a directory where other images have one."""
    labelled_directories = {image.parent for image in pairs}
    unpaired = set(paths).difference(pairs.values())
    unpaired_stems = {normalize_file_name(path.stem) for path in unpaired}
    candidates = UnpairedLabelFiles(unpaired)
    for image in index.images:
        stem = normalize_file_name(image.stem)
        is_reported = stem in unpaired_stems and len(index.images_by_name[stem]) == 1  # as a damaged XML file
        if image not in pairs and image.parent in labelled_directories and not is_reported:
            index.report_problem(f"{image}: it has no XML file; {candidates.format_advice(image)}")


def format_voc_files(entries: Sequence[LabelEntry], metadata: Dataset) -> dict[str, str]:
    """Return the text of the XML files and the split lists for `entries`, by path."""
    files: dict[str, str] = {}
    list_lines = defaultdict(list)
    for partition, (width, height), sample in entries:
        image = Path(sample.name)
        root = Element("annotation")
        _append_children(root, {"folder": image.parent.name, "filename": image.name})
        _append_children(SubElement(root, "size"), {"width": width, "height": height, "depth": 3})
        for class_name, _, box in sample.ground_truth:
            element = SubElement(root, "object")
            _append_children(element, {"name": class_name, "pose": "Unspecified", "truncated": 0, "difficult": 0})
            corners = dict(zip(_CORNER_TAGS, map(round_coordinate, box), strict=True))
            _append_children(SubElement(element, "bndbox"), corners)
        indent(root)
        files[f"Annotations/{image.stem}.xml"] = tostring(root, "unicode") + "\n"
        list_lines["val" if partition == "validation" else partition].append(f"{image.stem}\n")
    return files | {f"ImageSets/Main/{name}.txt": "".join(lines) for name, lines in list_lines.items()}


def _append_children(parent: Element, texts: Mapping[str, object]) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)

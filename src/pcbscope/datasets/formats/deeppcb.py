"""DeepPCB (Tang, He, Huang and Yang 2019), as its authors distribute it."""

from pathlib import Path

from pcbscope.core.detections import CLASSES, Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.core.types import MM_PER_INCH
from pcbscope.datasets.dataset import Dataset, Sample
from pcbscope.datasets.formats.boxes import validate_box
from pcbscope.datasets.formats.file_index import DatasetFileIndex, split_path
from pcbscope.datasets.formats.parsing import NumberParser, read_numbered_lines

DPI = 48 * MM_PER_INCH
VALIDATION_GROUP = "group77000"
_CLASS_NUMBERS = dict(enumerate(CLASSES[:6], 1))


def read_deeppcb(index: DatasetFileIndex) -> Dataset | None:
    """Read the official split, with one design of the training list held out for validation."""
    training_list = index.root / "trainval.txt"
    test_list = index.root / "test.txt"
    if not training_list.is_file():
        return None
    # Other formats have a list of this name too, whose lines start with an existing image or have no label file.
    lines = [line for _, line in read_numbered_lines(training_list) if line.endswith(".txt")]
    if not any(_get_image_path(index.root, line.split()[0], "test").is_file() for line in lines):
        return None
    samples = _read_list(training_list, index)
    return Dataset(
        "DeepPCB",
        train=[sample for sample in samples if sample.board != VALIDATION_GROUP],
        validation=[sample for sample in samples if sample.board == VALIDATION_GROUP],
        test=_read_list(test_list, index) if test_list.exists() else [],
        dpi=DPI,
        declared_classes=tuple(_CLASS_NUMBERS.values()),
        class_numbers=_CLASS_NUMBERS,
        format="DeepPCB",
    )


def read_deeppcb_labels(path: Path, index: DatasetFileIndex) -> Detections:
    """Read the label file `path`. An error in one line goes to `index`."""
    labels = []
    for number, line in read_numbered_lines(path):
        with index.collect_errors(f"{path}, line {number}"):
            # The files use spaces, and the authors' description commas.
            delimiter = next((delimiter for delimiter in ";," if delimiter in line), None)
            match [field.strip() for field in line.split(delimiter)]:
                case [x1, y1, x2, y2, code] if code in map(str, _CLASS_NUMBERS):
                    corners = (x1, y1, x2, y2)
                    box = validate_box(list(map(NumberParser(corners).parse_number, corners)))
                    labels.append((_CLASS_NUMBERS[int(code)], box))
                case _:
                    raise PcbscopeError(f"expected x1 y1 x2 y2 and a class from 1 to 6, not {line!r}")
    return Detections.from_labels(labels)


def _read_list(path: Path, index: DatasetFileIndex) -> list[Sample]:
    samples = []
    for number, line in read_numbered_lines(path):
        with index.collect_errors():
            listed_image, *label_paths = line.split()
            if len(label_paths) != 1 or not split_path(listed_image):
                raise PcbscopeError(f"{path}, line {number}: expected an image's path and its label file's")
            image = _get_image_path(path.parent, listed_image, "test")
            if not image.is_file():
                raise PcbscopeError(f"{path}, line {number}: {image} does not exist")
            template = _get_image_path(path.parent, listed_image, "temp")
            ground_truth = read_deeppcb_labels(path.parent.joinpath(*split_path(label_paths[0])), index)
            group = split_path(listed_image)[0]
            samples.append(Sample(image, ground_truth, group, template if template.is_file() else None))
    return samples


def _get_image_path(root: Path, listed_image: str, role: str) -> Path:
    """The lists name N.jpg, which stands for N_test.jpg and its clean template N_temp.jpg."""
    path = root.joinpath(*split_path(listed_image))
    return path.parent / f"{path.stem}_{role}{path.suffix}"

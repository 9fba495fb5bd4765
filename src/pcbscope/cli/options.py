"""Arguments that several commands share, and checks of optional dependencies."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pcbscope.cli.output import print_line
from pcbscope.core.errors import PcbscopeError

if TYPE_CHECKING:
    from pcbscope.datasets.dataset import Dataset


DatasetArgument = Annotated[
    Path,
    typer.Argument(metavar="DATASET", help="YOLO, Pascal VOC, COCO, LabelMe, CSV, DeepPCB or HRIPCB, as exported."),
]
_EXTRA_MODULES = {
    "train": ("accelerate", "matplotlib", "onnx", "onnxscript", "safetensors", "torch"),
    "station": ("alembic", "fastapi", "jinja2", "prometheus_client", "python_multipart", "sqlalchemy", "uvicorn"),
    "ray": ("ray",),
}


def require_extra(extra: str, feature: str = "this command") -> None:
    """Raise `PcbscopeError` if a package of `extra`, which `feature` needs, is not installed."""
    if not all(map(find_spec, _EXTRA_MODULES[extra])):
        raise PcbscopeError(f'{feature} needs the {extra} extra: in a clone of pcbscope, run pip install ".[{extra}]"')


def load_dataset(path: Path) -> Dataset:
    """Read the data set `path`, and print its notes to standard error."""
    from pcbscope.datasets.formats.reader import read_dataset

    dataset = read_dataset(path)
    for note in dataset.notes:
        print_line(note, error=True)
    return dataset

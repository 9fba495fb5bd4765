import os
import tarfile
from pathlib import Path

import pytest
from PIL import Image

from pcbscope import Inspector
from pcbscope.cli import main
from pcbscope.synthesis.generator import generate_board

ARCHIVES = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def inspector():
    return Inspector()


@pytest.fixture(scope="session")
def photo():
    return generate_board(5, "photo", (1501, 1103), 7, colour="green", pitch=36, with_reference=True)


@pytest.fixture(scope="session")
def scan():
    return generate_board(2, "scan", (700, 600), 6, pitch=30, with_reference=True)


@pytest.fixture
def save(tmp_path):
    def save_image(pixels, name="board.png", **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
        return path

    return save_image


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def public_data(tmp_path_factory):
    """The directory with DeepPCB and HRIPCB: $PCBSCOPE_DATA, or the archives beside the checkout, unpacked."""
    if directory := os.environ.get("PCBSCOPE_DATA"):
        return Path(directory)
    if not ARCHIVES.is_dir():
        pytest.skip("the public data sets are not here; set PCBSCOPE_DATA")
    directory = tmp_path_factory.mktemp("public")
    for name in ("deeppcb", "hripcb", "hripcb-originals", "gerber"):
        with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
    return directory

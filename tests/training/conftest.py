import pytest

from pcbscope.datasets.formats.reader import read_dataset
from tests.helpers import write_deeppcb


@pytest.fixture(scope="session")
def small_dataset_directory(tmp_path_factory):
    return write_deeppcb(tmp_path_factory.mktemp("small"), 4, 2, 1)


@pytest.fixture(scope="session")
def small_dataset(small_dataset_directory):
    return read_dataset(small_dataset_directory)

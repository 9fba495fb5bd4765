import pytest

from pcbscope.datasets.formats.reader import read_dataset
from tests.datasets.helpers import write_files


@pytest.fixture
def read(tmp_path):
    def write_and_read(files, start="", problems=None):
        return read_dataset(write_files(tmp_path, files) / start, problems)

    return write_and_read

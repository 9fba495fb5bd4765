import pytest

from tests.registration.boards import create_gerber_reference


@pytest.fixture(scope="package")
def reference(tmp_path_factory):
    return create_gerber_reference(tmp_path_factory.mktemp("design"), seed=0)


@pytest.fixture(scope="package")
def other_reference(tmp_path_factory):
    """It has the same outline and holes as `reference`, as the other side of one board has."""
    return create_gerber_reference(tmp_path_factory.mktemp("other"), seed=1)

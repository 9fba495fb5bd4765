import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from fastapi.testclient import TestClient

from pcbscope.station.service import Station
from pcbscope.station.settings import Settings
from pcbscope.station.web.app import create_app


@pytest.fixture(autouse=True, scope="package")
def _isolated_environment():
    """These variables may name a real station."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PCBSCOPE_DATABASE", raising=False)
        patch.delenv("PCBSCOPE_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session")
def postgresql():
    """A connection to a temporary server, and the directory of its socket."""
    initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or shutil.which("initdb")
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as directory:
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory, "stdout": subprocess.DEVNULL}
        create = [initdb, "--no-sync", "--auth=trust", "--username=tests", "--encoding=UTF8", "--no-locale", "data"]
        subprocess.run(create, check=True, **options)
        start = [Path(initdb).with_name("postgres"), "-D", "data", "-F", "-k", directory, "-h", "", "-p", "5432"]
        with subprocess.Popen(start, stderr=subprocess.DEVNULL, **options) as server:
            try:
                with _wait_for_connection(f"postgresql://tests@/postgres?host={directory}&port=5432", server) as admin:
                    yield admin, directory
            finally:
                server.send_signal(signal.SIGQUIT)


def _wait_for_connection(url, server):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The value of `--database`: None, or the URL of an empty database."""
    if request.param == "sqlite":
        return None
    connection, directory = request.getfixturevalue("postgresql")
    connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")  # much faster than a new database
    return f"postgresql://tests@/postgres?host={directory}&port=5432"


@pytest.fixture
def open_station(tmp_path, request):
    """Opens a station on the test's data directory. A test that uses `database_url` gets that database."""
    defaults = {"data_directory": tmp_path / "data"}
    if "database_url" in request.fixturenames:
        defaults["database_url"] = request.getfixturevalue("database_url")
    with ExitStack() as stack:

        def create_station(**settings):
            station = Station(Settings(**defaults | settings))
            stack.callback(station.database.close)
            return station

        yield create_station


@pytest.fixture
def station(open_station):
    return open_station()


@pytest.fixture
def open_client():
    """Opens a client that calls a station's app in this process."""
    with ExitStack() as stack:
        yield lambda station: stack.enter_context(TestClient(create_app(station), "http://localhost:8000"))


@pytest.fixture
def client(station, open_client):
    return open_client(station)

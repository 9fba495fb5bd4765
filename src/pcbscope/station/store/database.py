"""Opens and migrates the database, and provides transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError

from pcbscope.core.errors import PcbscopeError
from pcbscope.station.errors import DiskFullError, UnavailableError

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
_POSTGRESQL_DISK_FULL = "53100"
# Write transactions are serialized on both databases, so that a read-modify-write has no race.
# The timeout releases the lock of a station that lost its network in mid-transaction.
_ACQUIRE_WRITE_LOCK = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), pg_advisory_xact_lock(7262)",
}


class Database:
    def __init__(self, location: Path | str):
        """`location` is the path of an SQLite file, or a PostgreSQL URL."""
        if isinstance(location, Path):
            self.name = str(location)
            url = URL.create("sqlite", database=self.name)
            self.engine = create_engine(url, connect_args={"timeout": 30}, max_overflow=-1)
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            url = _parse_postgresql_url(location)
            self.name = f"{url.database} on {url.host or 'this machine'}"  # the URL may hold a password
            self.engine = create_engine(url, connect_args={"connect_timeout": 10}, pool_pre_ping=True)
        self._write_lock = threading.Lock()  # SQLite's lock makes waiting threads sleep and poll
        try:
            self._migrate_schema()
        except DatabaseError as error:
            raise UnavailableError(f"the database {self.name} cannot be opened: {error.orig}") from error

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except OperationalError as error:
            cause = error.orig
            code = getattr(cause, "sqlite_errorcode", None) or getattr(cause, "sqlstate", None)
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, _POSTGRESQL_DISK_FULL):
                raise DiskFullError(f"the database {self.name}") from error
            raise UnavailableError(f"the database {self.name} failed: {cause}") from error

    @contextmanager
    def open_transaction(self) -> Iterator[Connection]:
        """Open an exclusive write transaction. It is durable when the block ends."""
        with self._write_lock, self.open_connection() as connection, connection.begin():
            connection.exec_driver_sql(_ACQUIRE_WRITE_LOCK[self.engine.name])
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def _migrate_schema(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
        known_revisions = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.open_transaction() as connection:
            if MigrationContext.configure(connection).get_current_revision() not in {None, *known_revisions}:
                raise PcbscopeError(f"the database {self.name} was made by a newer pcbscope; upgrade to use it")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _parse_postgresql_url(text: str) -> URL:
    message = "the database must be given as postgresql://USER:PASSWORD@HOST/NAME"
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        raise PcbscopeError(message) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise PcbscopeError(message)
    return url.set(drivername="postgresql+psycopg")


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # With a write-ahead log, readers never wait for the writer. FULL syncs the log at every commit.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")

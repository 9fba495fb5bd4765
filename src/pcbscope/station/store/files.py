"""Images, references and models, each stored once under the hash of its content."""

import errno
import hashlib
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy import insert, select

from pcbscope.core.errors import PcbscopeError
from pcbscope.station.board_identity import sanitize_file_name
from pcbscope.station.errors import DiskFullError, UnavailableError
from pcbscope.station.store.database import Database
from pcbscope.station.store.tables import identity

_CHUNK_BYTES = 2**20
_STALE_AFTER_SECONDS = 3600  # a newer temporary file may belong to another station on the same directory


class StoredFile(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str  # as its sender named it
    sha256: str


class _DirectoryMarker(BaseModel):
    format_version: Literal[1] = 1
    id: str


class FileStore:
    def __init__(self, directory: Path, database: Database):
        self._directory = directory
        self._temporary_directory = directory / "incoming"
        self._temporary_directory.mkdir(exist_ok=True)
        self._verify_database(database)
        for path in self._temporary_directory.iterdir():  # left by a killed process
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _STALE_AFTER_SECONDS:
                    path.unlink()

    def get_path(self, sha256: str) -> Path:
        return self._directory / "files" / sha256[:2] / sha256

    def add_file(self, source: BinaryIO, name: str | None) -> StoredFile:
        """Store the content of `source`, with the display name `name`. The file is durable when this returns."""
        digest = hashlib.sha256()
        with self._open_temporary_file() as temporary_file:
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                temporary_file.write(chunk)
            if (target := self.get_path(digest.hexdigest())).exists():
                _sync_directory(target.parent)  # its writer may have been killed before this step
            else:
                _move_durably(temporary_file, target)
        return StoredFile(name=sanitize_file_name(name), sha256=digest.hexdigest())

    @contextmanager
    def _open_temporary_file(self) -> Iterator[BinaryIO]:
        path = self._temporary_directory / uuid.uuid4().hex
        try:
            with path.open("xb") as file:
                yield file
        except OSError as error:
            raise convert_storage_error(error, f"the data directory {self._directory}") from error
        finally:
            path.unlink(missing_ok=True)

    def _verify_database(self, database: Database) -> None:
        """Rows refer to files, so a database that is opened with another directory would have no images."""
        path = self._directory / "station.json"
        with database.open_transaction() as connection:
            expected_id = connection.scalar(select(identity.c.id))
            if expected_id is None and not path.exists():
                with self._open_temporary_file() as temporary_file:
                    temporary_file.write(_DirectoryMarker(id=uuid.uuid4().hex).model_dump_json().encode())
                    _move_durably(temporary_file, path)
            try:
                actual_id = _DirectoryMarker.model_validate_json(path.read_bytes()).id if path.exists() else None
            except ValidationError as error:
                raise PcbscopeError(f"{path}: damaged, or made by a newer pcbscope") from error
            if expected_id is None:
                connection.execute(insert(identity).values(id=actual_id))
            elif actual_id != expected_id:
                raise PcbscopeError(
                    f"{self._directory} is not the data directory of the database {database.name}; "
                    "stations that share a database must share one --data directory too"
                )


def convert_storage_error(error: OSError, location: str) -> UnavailableError:
    """Convert `error`, which was raised by a write to `location`, into an error for the user."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(location)
    return UnavailableError(f"cannot write to {location}: {error.strerror}")


def _move_durably(file: BinaryIO, target: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()
    _create_directory(target.parent)
    Path(file.name).replace(target)
    _sync_directory(target.parent)


def _create_directory(directory: Path) -> None:
    if not directory.exists():
        _create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    """A new name is durable only once its directory is. Windows cannot open a directory, and journals names itself."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

"""Inspects and stores one file of the watched directory, at most once. The file is only read."""

import hashlib
import os
import socket
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pcbscope.core.errors import NotInspectableError, PcbscopeError
from pcbscope.imaging.io import BoardImage, MultiplePagesError
from pcbscope.station.board_identity import BoardIdentity, sanitize_file_name
from pcbscope.station.service import Station

_MAX_CACHED_HASHES = 2**14
_DECODE_CHECK_SCALE = 1 / 8


class FileState(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int  # a copy can preserve the other two

    @classmethod
    def from_path(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def ingest_file(station: Station, directory: Path, path: Path, state: FileState, is_timed_out: bool) -> bool:
    """Store the file at `path` under the watched `directory`, unless it is stored already.

    Returns False if it is still being written: it no longer has `state`, or it cannot be decoded and `is_timed_out`
    is false. Raises if it must be held.
    """
    signature = _hash_parts(socket.gethostname(), str(path), *map(str, state))
    if station.watched_files.has_signature(signature):
        return True
    if not path.is_file():  # reading a pipe would block forever
        raise PcbscopeError("not a regular file, or no longer there")
    if not path.resolve().is_relative_to(directory):  # otherwise any file of this machine could be downloaded
        raise PcbscopeError("a link that leads out of the watched directory")
    is_stored = _match_stored_file(station, directory, path, state) or _inspect_new_file(
        station, directory, path, state, is_timed_out
    )
    if is_stored:
        station.watched_files.add_signature(signature)
    return is_stored


def _match_stored_file(station: Station, directory: Path, path: Path, state: FileState) -> bool:
    """Whether this content was inspected at `path`, or at a path that no longer has it. The move is recorded."""
    sha256 = _hash_file(path, state)
    source_path = _format_source_path(path, directory)
    known_paths = station.watched_files.list_paths(sha256)
    if source_path in known_paths:
        return True
    if not state.size:  # all empty files have the same content
        return False
    for known_path in known_paths:
        if not _has_content(directory / known_path, sha256):
            station.watched_files.record_move(sha256, known_path, source_path)
            return True
    return False


def _inspect_new_file(station: Station, directory: Path, path: Path, state: FileState, is_timed_out: bool) -> bool:
    relative_path = path.relative_to(directory)
    plan = station.create_plan(BoardIdentity.from_path(relative_path), is_serial_inferred=True)
    if plan.identity.product and not plan.has_product:
        raise PcbscopeError(f"no product named {plan.identity.product} is set up; create it, or move the file")
    if not (is_timed_out or _is_decodable(path)):
        return False
    with path.open("rb") as source:
        image = station.files.add_file(source, relative_path.as_posix())
    if FileState.from_path(path) != state:
        return False
    # The key is unique, so a station that watches the same directory cannot store the file a second time.
    source_key = _hash_parts(relative_path.as_posix(), image.sha256)
    scan = station.inspect_file(plan, image)
    station.store_scan(replace(scan, source_path=_format_source_path(path, directory), source_key=source_key))
    return True


def _format_source_path(path: Path, directory: Path) -> str:
    return sanitize_file_name(path.relative_to(directory).as_posix())


def _has_content(path: Path, sha256: str) -> bool:
    with suppress(FileNotFoundError):
        return path.is_file() and _hash_file(path, FileState.from_path(path)) == sha256
    return False


def _is_decodable(path: Path, page: int | None = None) -> bool:
    try:
        BoardImage(path, page).pixels(_DECODE_CHECK_SCALE)
    except MultiplePagesError as error:
        return _is_decodable(path, error.pages[-1])
    except NotInspectableError:
        return False
    return True


@lru_cache(_MAX_CACHED_HASHES)
def _hash_file(path: Path, _: FileState) -> str:
    """Cached by the file's state, since a held file is retried often."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_parts(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()

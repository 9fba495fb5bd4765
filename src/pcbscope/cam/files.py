"""Reads the files of a fabrication set from directories, zips and single paths, within size limits."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from stat import S_ISREG
from typing import Self

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import iterate_files

MAX_FILE_COUNT = 500  # in one directory or zip
MAX_TOTAL_BYTES = 256 * 2**20  # uncompressed
HEADER_LENGTH = 2**16  # characters; a file declares its format before it draws anything

_GERBER_FORMAT = re.compile(r"[%*]\s{0,9}FS[LTDAI]{0,2}[NG\d]{0,4}X\d\d")
_EXCELLON_LINE = re.compile(r"^[ \t\ufffd]{0,9}(M48\b|(G\d\d?)?X[-+]?[\d.]++ ?Y[-+]?[\d.]++[A-Z\d. +-]*+$)", re.M)
_NETLIST_RECORD = re.compile(r"^3[12]7.{38}X[-+ ][\d ]{6}Y", re.M)


@dataclass(frozen=True, eq=False)
class CamFile:
    """A file of a set. `name` is its path inside the set, with forward slashes; `text` has only LF line ends."""

    name: str
    text: str

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Self:
        # Files that were written for tape are padded with NUL.
        text = content.replace(b"\0", b"").decode("utf-8-sig", "replace")
        return cls(name, text.replace("\r\n", "\n").replace("\r", "\n"))

    @property
    def path(self) -> PurePosixPath:
        """The name in lower case, for comparisons."""
        return PurePosixPath(self.name.lower())

    @cached_property
    def header(self) -> str:
        return self.text[:HEADER_LENGTH]

    @cached_property
    def is_gerber(self) -> bool:
        return bool(_GERBER_FORMAT.search(self.header))

    @cached_property
    def is_excellon(self) -> bool:
        return not self.is_gerber and bool(_EXCELLON_LINE.search(self.header))

    @cached_property
    def is_netlist(self) -> bool:
        return bool(_NETLIST_RECORD.search(self.header))


def is_container(path: Path) -> bool:
    """Return whether `path` is a directory or a zip."""
    return path.is_dir() or zipfile.is_zipfile(path)


def read_files(source: Path) -> list[CamFile]:
    """Read every file of the directory or zip `source`, or `source` itself. Hidden files are skipped."""
    if source.is_dir():
        # `is_file` would skip a broken link, and the holes of a lost drill file would go unchecked.
        statuses = ((path, path.stat()) for path in iterate_files(source))
        paths = _collect_within_limits((path, status.st_size) for path, status in statuses if S_ISREG(status.st_mode))
        return [CamFile.from_bytes(path.relative_to(source).as_posix(), path.read_bytes()) for path in sorted(paths)]
    if zipfile.is_zipfile(source):
        try:
            return sorted(_read_zip(source), key=lambda file: file.name)
        except PcbscopeError:
            raise
        except Exception as error:  # each compression method has its own error classes
            raise PcbscopeError(f"the zip is damaged or encrypted: {error}") from error
    _collect_within_limits([(source, source.stat().st_size)])
    return [CamFile.from_bytes(source.name, source.read_bytes())]


def _read_zip(path: Path) -> Iterator[CamFile]:
    with zipfile.ZipFile(path) as archive:
        for member in _collect_within_limits((member, member.file_size) for member in archive.infolist()):
            name = member.filename.replace("\\", "/")
            is_hidden = any(part.startswith(".") and part != ".." for part in PurePosixPath(name).parts)
            if not member.is_dir() and not is_hidden:
                yield CamFile.from_bytes(name, archive.read(member))


def _collect_within_limits[Entry](entries_with_sizes: Iterable[tuple[Entry, int]]) -> list[Entry]:
    entries = []
    total_bytes = 0
    for entry, byte_count in entries_with_sizes:
        entries.append(entry)
        total_bytes += byte_count
        if len(entries) > MAX_FILE_COUNT or total_bytes > MAX_TOTAL_BYTES:
            raise PcbscopeError(
                f"fabrication data may have at most {MAX_FILE_COUNT} files and {MAX_TOTAL_BYTES >> 20} MiB"
            )
    return entries

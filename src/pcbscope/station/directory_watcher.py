"""Polls the watched directory, because network shares send no change notifications."""

import errno
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from pcbscope.core.errors import PcbscopeError
from pcbscope.imaging.discovery import find_image_paths
from pcbscope.station.board_identity import sanitize_file_name
from pcbscope.station.errors import format_validation_error
from pcbscope.station.ingestion import FileState, ingest_file
from pcbscope.station.service import Station

SETTLE_SECONDS = 2  # a file that is unchanged for this long, and can be decoded, is complete
DECODE_TIMEOUT_SECONDS = 60  # a file that still cannot be decoded is then stored as not inspected
RETRY_SECONDS = 10  # after an error that is not the image's: a product's setup, a full disk
_MIN_POLL_INTERVAL_SECONDS = 0.5
_MAX_LISTING_CPU_FRACTION = 0.1  # a large directory is listed less often

_logger = logging.getLogger(__name__)


@dataclass
class _WatchedFile:
    state: FileState
    changed_at: float
    due_at: float | None  # None once it is stored
    problem: str | None = None


class DirectoryWatcher:
    def __init__(self, station: Station, directory: Path):
        """Create `directory` if it is missing. If it disappears later, as an unmounted share does, that is reported."""
        directory.mkdir(parents=True, exist_ok=True)
        self._station = station
        self._directory = directory.resolve()
        self._files: dict[Path, _WatchedFile] = {}
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, name="watcher", daemon=True)
        self.problems: list[str] = []  # why files are held

    def start_polling(self) -> None:
        self._thread.start()

    def stop_polling(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def poll_directory(self, now: float) -> float:
        """List the directory, and ingest the files that are due at the monotonic time `now`.

        Returns the CPU seconds that the listing took.
        """
        start_time = time.thread_time()
        problems = []
        try:
            self._files = self._list_files(now)
        except OSError as error:
            name = sanitize_file_name(error.filename)
            problems.append(f"{name}: {error.strerror}; no new file is inspected until that is fixed")
        listing_seconds = time.thread_time() - start_time
        due_paths = [path for path, file in self._files.items() if file.due_at is not None and file.due_at <= now]
        for path in sorted(due_paths, key=lambda path: (self._files[path].state.modified_ns, path)):
            if not self._stop_event.is_set():
                self._process_file(path, self._files[path], now)
        problems += [file.problem for file in self._files.values() if file.problem]
        for problem in set(problems).difference(self.problems):
            _logger.warning("watched directory: %s", problem)
        self.problems = problems
        return listing_seconds

    def _poll_until_stopped(self) -> None:
        while not self._stop_event.is_set():
            listing_seconds = self.poll_directory(time.monotonic())
            self._stop_event.wait(max(_MIN_POLL_INTERVAL_SECONDS, listing_seconds / _MAX_LISTING_CPU_FRACTION))

    def _list_files(self, now: float) -> dict[Path, _WatchedFile]:
        if not self._directory.is_dir():
            raise OSError(errno.ENOENT, "the directory no longer exists", str(self._directory))
        files = {}
        with suppress(PcbscopeError):  # it holds no images
            for path in find_image_paths([self._directory]):
                with suppress(FileNotFoundError):  # moved since it was listed
                    state = FileState.from_path(path)
                    known = self._files.get(path)
                    files[path] = (
                        known if known and known.state == state else _WatchedFile(state, now, now + SETTLE_SECONDS)
                    )
        return files

    def _process_file(self, path: Path, file: _WatchedFile, now: float) -> None:
        is_timed_out = now - file.changed_at >= DECODE_TIMEOUT_SECONDS
        try:
            is_stored = ingest_file(self._station, self._directory, path, file.state, is_timed_out)
        except ValidationError as error:
            cause = format_validation_error(error.errors())
        except (PcbscopeError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        except Exception as error:  # one file must not stop the watcher
            _logger.exception("watched directory: %r", path)
            cause = f"an internal error, {type(error).__name__}; see the station's log"
        else:
            file.due_at = None if is_stored else now + SETTLE_SECONDS
            file.problem = None
            return
        file.due_at = now + RETRY_SECONDS
        file.problem = f"{sanitize_file_name(str(path.relative_to(self._directory)))}: {cause}"

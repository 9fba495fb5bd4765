"""Records which images have results in a directory, so that a batch can resume."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pcbscope.batch.job import get_file_signature

JOURNAL_FILE_NAME = ".pcbscope-journal"
FORMAT_VERSION = 1


class Journal:
    """One JSON line for each image: its key, then the name and size of each result file.

    An entry is valid only while the image file, the job and the result files are unchanged.
    """

    def __init__(self, output_directory: Path, job_signature: str):
        self._path = output_directory / JOURNAL_FILE_NAME
        self._job_signature = job_signature

    def compute_key(self, image_path: Path) -> str | None:
        """Return None for an unreadable file. Call this before inspecting, in case the file is still being written."""
        with suppress(OSError):
            inputs = (FORMAT_VERSION, self._job_signature, get_file_signature(image_path))
            return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
        return None

    def append_entry(self, key: str | None, result_paths: list[Path]) -> None:
        """Record `result_paths` under `key`. The first path is the JSON result."""
        if key:
            entry = [key, [(path.name, path.stat().st_size) for path in result_paths]]
            with self._path.open("a", encoding="utf-8") as file:
                # The leading newline ends an entry that was truncated by a kill.
                file.write("\n" + json.dumps(entry))

    def find_results(self, keys: set[str | None]) -> dict[str | None, Path]:
        """Return the JSON result's path for each of `keys` that has a valid entry."""
        result_paths: dict[str | None, Path] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, TypeError, OSError):
                key, files = json.loads(line)
                if key in keys and all(self._path.with_name(name).stat().st_size == size for name, size in files):
                    result_paths[key] = self._path.with_name(files[0][0])
        return {key: path for key, path in result_paths.items() if not _is_unchecked_pass(path)}


def _is_unchecked_pass(result_path: Path) -> bool:
    """Whether the result is a pass of a release without rule checks, which this release might not give."""
    result = json.loads(result_path.read_bytes())
    return bool(result["verdict"] == "pass" and "coverage" not in result)


def read_stored_result(result_path: Path, image_path: Path) -> dict[str, Any]:
    """Read the JSON result `result_path`, naming its image as `image_path` does."""
    result: dict[str, Any] = json.loads(result_path.read_bytes())
    return result | {"image": str(image_path)}

"""Atomic writes and directory traversal."""

import os
from collections.abc import Iterable
from pathlib import Path

RESULT_IMAGE_SUFFIX = ".result.jpg"
RESULT_JSON_SUFFIX = ".result.json"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`. After a kill or on a full disk, the previous file remains."""
    partial_path = path.with_name(f"{path.name}.partial")
    try:
        partial_path.write_bytes(content)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def iterate_files(root: Path) -> Iterable[Path]:
    """Yield the files under `root` recursively, except hidden files and pcbscope's own results."""

    def raise_error(error: OSError) -> None:  # by default, os.walk silently skips an unreadable directory
        raise error

    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:  # a symbolic link cycle
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in names:
            if not name.startswith(".") and not name.endswith((RESULT_IMAGE_SUFFIX, RESULT_JSON_SUFFIX)):
                yield Path(directory, name)

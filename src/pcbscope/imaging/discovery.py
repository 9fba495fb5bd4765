"""Finds the image files in directories."""

from collections.abc import Iterable
from pathlib import Path

from pcbscope.core.errors import PcbscopeError
from pcbscope.core.filesystem import iterate_files
from pcbscope.imaging.io import SUFFIXES

# These may well show a board, so they are reported as unreadable rather than passed over.
_UNSUPPORTED_SUFFIXES = frozenset(
    {".arw", ".avif", ".cr2", ".cr3", ".dng", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".nef", ".orf", ".pdf"}
    | {".pbm", ".pgm", ".pnm", ".ppm", ".psd", ".raf", ".raw", ".rw2", ".tga"}
)


def find_image_paths(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and each folder's images at any depth, without hidden files and earlier results."""
    found: list[Path] = []
    for path in paths:
        inside = sorted(filter(_has_image_suffix, iterate_files(path))) if path.is_dir() else [path]
        if not inside:
            raise PcbscopeError(f"{path}: the directory contains no images")
        found += inside
    return found


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES | _UNSUPPORTED_SUFFIXES

"""Saves inspection results in a directory."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

from pcbscope.core.filesystem import RESULT_IMAGE_SUFFIX, RESULT_JSON_SUFFIX
from pcbscope.inspection.result import Inspection

_MAX_STEM_BYTES = 200  # most file systems allow 255 for the whole name


class ResultWriter:
    """Saves NAME.result.json and NAME.result.jpg in `directory`. An existing name gets a number, never overwritten."""

    def __init__(self, directory: Path):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._last_numbers: dict[str, int] = {}

    def save(self, result: Inspection) -> list[Path]:
        """Save `result` and its annotated image, if it has one. Return their paths in that order."""
        suffix = f"-page-{result.page}" if result.page else ""
        return self.save_files(Path(result.image).stem, suffix, result.to_dict(), result.annotated_image)

    def save_files(self, stem: str, suffix: str, fields: dict[str, Any], annotated_image: bytes | None) -> list[Path]:
        """Save `fields` as JSON and the JPEG content `annotated_image` under `stem`, shortened, plus `suffix`."""
        stem = (os.fsencode(stem)[:_MAX_STEM_BYTES].decode(errors="ignore") or "image") + suffix
        content = json.dumps(fields, indent=2) + "\n"
        for number in count(self._last_numbers.get(stem, 0) + 1):
            name = stem if number == 1 else f"{stem}-{number}"
            json_path = self.directory / f"{name}{RESULT_JSON_SUFFIX}"
            image_path = self.directory / f"{name}{RESULT_IMAGE_SUFFIX}"
            if not image_path.exists() and _create_exclusively(json_path, content.encode()):
                self._last_numbers[stem] = number
                break
        if not annotated_image:
            return [json_path]
        image_path.write_bytes(annotated_image)
        return [json_path, image_path]


def _create_exclusively(path: Path, content: bytes) -> bool:
    """Write `content` to a new file. Return False if `path` exists."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True

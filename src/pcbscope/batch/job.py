"""The settings that a batch shares, and the worker that applies them to one image."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pcbscope.cam.layers import Side
from pcbscope.core.filesystem import iterate_files
from pcbscope.inference.backends import Device
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, Detector, resolve_model_path
from pcbscope.inspection.inspector import Inspector, open_reference
from pcbscope.inspection.result import Inspection
from pcbscope.reference.reference import Reference


class BoardOptions(NamedTuple):
    """The arguments of `Inspector.inspect` that describe the boards and their reference."""

    side: Side | None = None
    mirror: bool = False
    stage: str | None = None
    board_count: int | None = None


@dataclass(frozen=True, eq=False)
class Job:
    """Holds the model and the reference by value, since another machine may not have their files."""

    model_file: tuple[str, bytes] | None  # path and content; None for the shipped models
    reference: Reference | None
    dpi: float | None
    min_score: float | None
    device: Device
    with_annotations: bool
    board_options: BoardOptions
    signature: str  # changes with any input that can change a result; part of the journal's keys

    @classmethod
    def from_options(
        cls,
        model: str | None,
        reference_path: Path | None,
        dpi: float | None,
        min_score: float | None,
        device: Device,
        with_annotations: bool,
        board_options: BoardOptions | None = None,
    ) -> Self:
        """Load `model` (a shipped name or a path) and `reference_path`. The rest are `Inspector`'s arguments."""
        model_path = resolve_model_path(model) if model else None
        board_options = board_options or BoardOptions()
        reference = open_reference(reference_path, board_options.side, board_options.mirror)
        input_paths = [model_path or SHIPPED_MODELS_DIRECTORY, *([reference_path] if reference_path else [])]
        signature = _compute_job_signature(
            input_paths, (dpi, min_score, device, *([board_options] if any(board_options) else []))
        )
        model_file = (str(model_path), model_path.read_bytes()) if model_path else None
        return cls(model_file, reference, dpi, min_score, device, with_annotations, board_options, signature)


class Worker:
    """Inspects the images of `job`, with at most `threads` backend threads; by default, with every core."""

    def __init__(self, job: Job, threads: int | None = None):
        self.job = job
        detector = job.model_file and Detector.from_bytes(*job.model_file, job.device, threads)
        self._inspector = Inspector(detector, job.min_score, job.device, threads)
        self._inspector.check_arguments(job.reference, job.dpi, job.board_options.stage, job.board_options.board_count)

    def inspect(self, path: Path, name: str | None = None) -> Inspection:
        """Inspect the file `path`, which the result calls `name` if that is given."""
        job = self.job
        return self._inspector.inspect(
            path,
            job.reference,
            job.dpi,
            stage=job.board_options.stage,
            boards=job.board_options.board_count,
            name=name,
            annotate=job.with_annotations,
        )


def get_file_signature(path: Path) -> tuple[object, ...]:
    """Return values that change whenever the file `path` does."""
    status = path.stat()
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _compute_job_signature(input_paths: list[Path], options: tuple[object, ...]) -> str:
    """Hash `options` and the files in `input_paths`. Append a new option only when set, so stored journals match."""
    files = [file for path in input_paths for file in (sorted(iterate_files(path)) if path.is_dir() else [path])]
    return hashlib.sha256(repr((list(map(get_file_signature, files)), *options)).encode()).hexdigest()

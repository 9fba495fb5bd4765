"""Runs a batch in one process for each core, since the stages around the network are single-threaded."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import cv2

from pcbscope.batch.job import Job, Worker
from pcbscope.core.errors import PcbscopeError
from pcbscope.imaging.io import read_header
from pcbscope.inspection.result import Inspection

MIN_PARALLEL_PIXELS = 200 * 10**6  # a smaller batch is finished before the processes would have started
MAX_CONCURRENT_PIXELS = 300 * 10**6  # about one panel
_SAMPLED_HEADER_COUNT = 8
_QUEUED_IMAGES_PER_PROCESS = 8

_worker: Worker


def inspect_locally(worker: Worker, paths: Sequence[Path], process_count: int | None = None) -> Iterator[Inspection]:
    """Yield the result for each of `paths`, in order. By default, `process_count` follows from the image sizes."""
    process_count = min(process_count or _select_process_count(paths, worker.job), len(paths))
    if process_count <= 1:
        yield from map(worker.inspect, paths)
        return
    # A forked process would inherit the backends' and OpenCV's threads in an unknown state.
    context = multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(process_count, context, _initialize_process, (worker.job,))
    try:
        yield from executor.map(_inspect_image, paths, buffersize=_QUEUED_IMAGES_PER_PROCESS * process_count)
    except BrokenExecutor as error:
        raise PcbscopeError("a worker was killed, perhaps for memory; continue with --resume --workers 1") from error
    finally:
        executor.shutdown(cancel_futures=True)


def _select_process_count(paths: Sequence[Path], job: Job) -> int:
    if not paths or job.device != "cpu":
        return 1
    pixel_counts = [1]
    for path in [*paths[:: len(paths) // _SAMPLED_HEADER_COUNT + 1], max(paths, key=_get_file_size)]:
        with suppress(PcbscopeError):
            width, height = read_header(path).size
            pixel_counts.append(width * height)
    if fmean(pixel_counts) * len(paths) < MIN_PARALLEL_PIXELS:
        return 1
    core_count = cv2.getNumberOfCPUs()  # respects a container's CPU quota
    return min(core_count, MAX_CONCURRENT_PIXELS // max(pixel_counts))


def _get_file_size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _initialize_process(job: Job) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_wait_for_parent_exit, daemon=True).start()
    cv2.setNumThreads(1)
    _worker = Worker(job, threads=1)


def _wait_for_parent_exit() -> None:
    """End this process when its parent ends, also by SIGKILL."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _inspect_image(path: Path) -> Inspection:
    return _worker.inspect(path)

"""Runs one batch: skips the images that have results, inspects the others and saves each result as it arrives."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pcbscope.batch.job import Job, Worker
from pcbscope.batch.journal import Journal, read_stored_result
from pcbscope.batch.result_writer import ResultWriter
from pcbscope.inspection.result import Inspection


class SavedResult(NamedTuple):
    result: Inspection
    annotated_image_paths: dict[int | None, Path]  # by page


def run_batch(
    paths: Sequence[Path],
    job: Job,
    output_directory: Path | None,
    resume: bool,
    process_count: int | None,
    ray_address: str | None,
) -> Iterator[SavedResult | dict[str, Any]]:
    """Yield one item for each of `paths`, in order, and save it in `output_directory` if that is given.

    With `resume`, an image that has a valid journal entry yields its stored JSON result. The images are inspected on
    the cluster at `ray_address`, or else in `process_count` local processes.
    """
    # On a cluster, only the nodes need the device.
    worker = Worker(replace(job, device="cpu") if ray_address else job)
    writer = ResultWriter(output_directory) if output_directory else None
    journal = Journal(output_directory, job.signature) if output_directory and (resume or len(paths) > 1) else None
    keys = [journal.compute_key(path) if journal else None for path in paths]
    stored_paths = journal.find_results(set(keys)) if journal and resume else {}
    pending_paths = [path for path, key in zip(paths, keys, strict=True) if key not in stored_paths]
    with closing(_inspect_images(worker, job, pending_paths, process_count, ray_address)) as worker_results:
        for path, key in zip(paths, keys, strict=True):
            if key in stored_paths:
                yield read_stored_result(stored_paths[key], path)
                continue
            result = next(worker_results)
            pages = (result, *result.other_pages)
            files = {page.page: writer.save(page) for page in pages} if writer else {}
            if journal:
                journal.append_entry(key, [file for page_files in files.values() for file in page_files])
            yield SavedResult(result, {page: saved[1] for page, saved in files.items() if len(saved) > 1})


def _inspect_images(
    worker: Worker, job: Job, paths: Sequence[Path], process_count: int | None, ray_address: str | None
) -> Generator[Inspection]:
    if ray_address:
        from pcbscope.batch.ray_executor import inspect_on_ray

        yield from inspect_on_ray(job, paths, ray_address, worker.inspect)
    elif len(paths) > 1:
        from pcbscope.batch.process_executor import inspect_locally

        yield from inspect_locally(worker, paths, process_count)
    else:
        yield from map(worker.inspect, paths)

"""Runs a batch on a Ray cluster. Each task carries its image, so the nodes need no shared file system."""

import logging
import os
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import cv2

from pcbscope.batch.job import Job, Worker
from pcbscope.core.errors import PcbscopeError
from pcbscope.inspection.result import Inspection

MAX_RETRIES = 5  # of an image whose worker or node died
CONNECT_TIMEOUT_SECONDS = 10
_QUEUED_IMAGES_PER_SLOT = 4
_CLIENT_SCHEME = "ray://"

_workers: dict[tuple[str, bool], Worker] = {}


def inspect_on_ray(
    job: Job, paths: Sequence[Path], address: str, inspect_locally: Callable[[Path], Inspection]
) -> Iterator[Inspection]:
    """Yield the result for each of `paths`, in order, from the cluster at `address`.

    `inspect_locally` gives the result for a file that cannot be read, and so cannot be sent.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    _connect_to_cluster(address)
    try:
        resource = "GPU" if job.device == "cuda" else "CPU"
        slot_count = int(ray.cluster_resources().get(resource, 0))
        if not slot_count:
            raise PcbscopeError(f"the Ray cluster at {address} has no {resource}")
        # Without `max_calls=0`, a worker that used a GPU is replaced after each task.
        options = {"num_cpus": 1, "num_gpus": int(resource == "GPU"), "max_retries": MAX_RETRIES, "max_calls": 0}
        task: Any = ray.remote(**options)(_inspect_image)
        # Ray does not resolve an object reference inside a list, so each worker fetches the job only once.
        shared_arguments = ((job.signature, job.with_annotations), [ray.put(job)], version("pcbscope"))

        def submit_task(path: Path) -> Any:
            try:
                return task.remote(*shared_arguments, str(path), path.read_bytes())
            except OSError:
                return ray.put(inspect_locally(path))

        # A bounded number of tasks is in flight, so that memory does not grow with the batch.
        submissions = map(submit_task, paths)
        pending = deque(islice(submissions, _QUEUED_IMAGES_PER_SLOT * slot_count))
        for path in paths:
            pending.extend(islice(submissions, 1))
            try:
                yield ray.get(pending.popleft())
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                raise PcbscopeError(f"{path}: the cluster failed on it; continue with --resume. {cause}") from error
    finally:
        ray.shutdown()


def _connect_to_cluster(address: str) -> None:
    import ray

    host, _, port = address.removeprefix(_CLIENT_SCHEME).rpartition(":")
    if not (host and port.isdecimal()) and address != "auto":  # for some other words, Ray starts a new cluster
        raise PcbscopeError(f"a Ray cluster's address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}")
    is_client = address.startswith(_CLIENT_SCHEME)
    if is_client and not find_spec("grpc"):
        raise PcbscopeError(f'{address} needs Ray Client: pip install "ray[client]", here and on the head node')
    try:
        if host:  # Ray itself would retry for minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        advice = ""
        if host and not is_client:
            advice = (
                f". HOST:PORT also needs a node of the cluster on this machine: run `ray start --address {address}`, "
                f"or connect through Ray Client with --ray ray://{host}:10001"
            )
        cause = str(error.__cause__ or error).rstrip(".")
        raise PcbscopeError(f"no Ray cluster answers at {address}: {cause}{advice}") from error


def _inspect_image(
    job_key: tuple[str, bool], job_reference: list[Any], release: str, name: str, content: bytes
) -> Inspection:
    """Inspect the image file `content` on a node. `release` is the pcbscope version of the submitting machine."""
    import ray

    if job_key not in _workers:
        if version("pcbscope") != release:
            raise PcbscopeError(f"a node has pcbscope {version('pcbscope')}, and this machine {release}")
        cv2.setNumThreads(1)
        _workers.clear()
        _workers[job_key] = Worker(ray.get(job_reference[0]), threads=1)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "board")
        path.write_bytes(content)
        return _workers[job_key].inspect(path, name)

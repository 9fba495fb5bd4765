"""The speed table: the time from file to result with default settings, and the peer's in the same run."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

from pcbscope import Inspector, Reference
from pcbscope.datasets.dataset import Sample
from pcbscope.imaging.io import BoardImage

ROUND_COUNT = 3  # methods are interleaved, so that background load affects all of them
IDLE_SECONDS = 0.3  # between methods, since idle backend threads spin for a moment
PCBSCOPE_DEFAULT = "pcbscope"
PCBSCOPE_WITH_REFERENCE = "pcbscope, prepared reference"
PEER = "Peer"
PAPER_MODELS = ("yolov8n-ca", "yolov8n-dee")

Timer = Callable[[Sample], float]  # returns seconds
PeerTimer = Callable[..., float]  # also takes the `mode` of peer.py


@contextmanager
def start_peer(python: Path, directory: Path, calibration_samples: Sequence[Sample]) -> Iterator[PeerTimer]:
    """Run peer.py with the interpreter `python`, in the new `directory`."""
    (directory / "images").mkdir(parents=True)
    for sample in calibration_samples:
        shutil.copy(sample.image, directory / "images")
    command = [python.absolute(), Path(__file__).with_name("peer.py").absolute()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    log_path = directory / "peer.log"
    with log_path.open("w") as log, subprocess.Popen(command, cwd=directory, stderr=log, **pipes) as process:

        def measure_seconds(sample: Sample, mode: str) -> float:
            print(json.dumps({"path": str(sample.image.absolute()), "mode": mode}), file=process.stdin, flush=True)
            if not (response := process.stdout.readline()):
                raise SystemExit(f"the peer stopped:\n{log_path.read_text()}")
            return float(response)

        yield measure_seconds


def create_timer(function: Callable[[Sample], object]) -> Timer:
    def measure_seconds(sample: Sample) -> float:
        started = time.perf_counter()
        function(sample)
        return time.perf_counter() - started

    return measure_seconds


def create_inspection_timer(model: str | None = None, with_reference: bool = False) -> Timer:
    inspector = Inspector(model)
    load_reference = cache(Reference)

    def inspect_sample(sample: Sample) -> object:
        return inspector.inspect(sample.image, load_reference(sample.reference) if with_reference else None).to_dict()

    return create_timer(inspect_sample)


def measure_median_milliseconds(samples: Sequence[Sample], timers: dict[str, Timer]) -> dict[str, float]:
    """The first round loads models and prepares references, and is not counted."""
    times = {method: [] for method in timers}
    for _ in range(1 + ROUND_COUNT):
        for method, timer in timers.items():
            times[method] += map(timer, samples)
            time.sleep(IDLE_SECONDS)
    return {method: 1000 * median(seconds[len(samples) :]) for method, seconds in times.items()}


def measure_speeds(tiles: Sequence[Sample], boards: Sequence[Sample], captures: Sequence[Sample], peer: PeerTimer):
    """Return milliseconds by input and by method."""
    resized, sliced, halved = (partial(peer, mode=mode) for mode in ("resized", "sliced", "halved"))
    default = {PCBSCOPE_DEFAULT: create_inspection_timer()}
    with_reference = {PCBSCOPE_WITH_REFERENCE: create_inspection_timer(with_reference=True)}
    papers = {name: create_inspection_timer(name) for name in PAPER_MODELS}
    baselines = {
        "Peer at our working resolution": halved,
        "Peer, resized to 640 px": resized,
        "Decoding the JPEG at full size": create_timer(lambda sample: BoardImage(sample.image).pixels()),
    }
    tests = {
        "DeepPCB tile": (tiles[::17], {PEER: resized, **default, **with_reference, **papers}),
        "HRIPCB board": (boards[::10], {PEER: sliced, **default, **papers, **baselines}),
        "Second capture": (captures[::10], {PEER: sliced, **with_reference}),
    }
    return {input_name: measure_median_milliseconds(*test) for input_name, test in tests.items()}


def generate_speed_rows(times: dict[str, dict[str, float]]):
    yield "Input", "File to result", "ms", "Times as fast as the peer"
    for input_name, method_times in times.items():
        for method, milliseconds in method_times.items():
            yield input_name, method, f"{milliseconds:.1f}", f"{method_times[PEER] / milliseconds:.1f}"

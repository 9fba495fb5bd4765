"""Runs a command in a subprocess, and measures its time and memory. Needs Linux."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PCBSCOPE = Path(sys.executable).with_name("pcbscope")
# A child's peak memory starts at its parent's, so a small launcher process starts the command.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[2:])
seconds = time.perf_counter() - started
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
json.dump([status, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6], open(sys.argv[1], "w"))
"""


class CommandMeasurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process
    output: str
    messages: list[tuple[float, str]]  # each line of standard error, with its time in seconds


def measure_command(*command: object, allowed_statuses: tuple[int, ...] = (0, 1), **options) -> CommandMeasurement:
    """Run `command` with `subprocess.Popen`'s `options`. Exit if its status is not in `allowed_statuses`."""
    with tempfile.NamedTemporaryFile("r") as usage_file, tempfile.TemporaryFile("r+") as output:
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, usage_file.name, *map(str, command)]
        started = time.perf_counter()
        with subprocess.Popen(launcher, stdout=output, stderr=subprocess.PIPE, text=True, **options) as process:
            messages = [(time.perf_counter() - started, line) for line in process.stderr]
        status, *usage = json.load(usage_file)
        if status not in allowed_statuses:
            raise SystemExit(f"{command} exited with {status}:\n{''.join(line for _, line in messages)}")
        output.seek(0)
        return CommandMeasurement(*usage, output.read(), messages)

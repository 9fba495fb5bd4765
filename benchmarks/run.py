"""Prints the tables of docs/performance.md. DATA holds DeepPCB's PCBData, HRIPCB's PCB_DATASET and `gerber`."""

import argparse
import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from recapture import generate_second_captures
from scale import generate_cold_start_rows, generate_directory_rows, generate_gerber_rows, generate_panel_rows
from speed import generate_speed_rows, measure_speeds, start_peer

from pcbscope.datasets.formats.reader import read_dataset
from pcbscope.evaluation.tables import format_markdown_table

TABLES = ("speed", "scale", "accuracy")
RESULTS_DIRECTORY = Path("runs/benchmark")  # for the chart
_WORKLOAD_HEADER = ("Workload", "Result")


def print_table(rows: Iterable[Sequence[str]]) -> None:
    print(format_markdown_table(rows), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--peer", type=Path, help="the Python of the peer's environment, which the speed table needs")
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--tables", nargs="+", choices=TABLES, help="by default, all with --peer, or else accuracy")
    arguments = parser.parse_args()
    tables = set(arguments.tables or (TABLES if arguments.peer else ["accuracy"]))
    if "speed" in tables and not arguments.peer:
        parser.error("the speed table needs --peer")
    tiles = read_dataset(arguments.data / "PCBData").get_split(arguments.split)
    boards = read_dataset(arguments.data / "PCB_DATASET").get_split(arguments.split)
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        if tables & {"speed", "accuracy"}:
            captures = generate_second_captures(boards, work_directory / "captures")
        if "speed" in tables:
            peer_directory = work_directory / "peer"
            with start_peer(arguments.peer, peer_directory, tiles[:16]) as peer:
                times = measure_speeds(tiles, boards, captures, peer)
            (RESULTS_DIRECTORY / "speed.json").write_text(json.dumps(times))
            print_table(generate_speed_rows(times))
            print_table([_WORKLOAD_HEADER, *generate_cold_start_rows(tiles[0], arguments.peer, peer_directory)])
        if "scale" in tables:
            rows = [
                *generate_directory_rows(tiles, boards, work_directory),
                *generate_panel_rows(work_directory),
                *generate_gerber_rows(arguments.data / "gerber", work_directory),
            ]
            print_table([_WORKLOAD_HEADER, *rows])
        if "accuracy" in tables:
            from accuracy import generate_accuracy_rows  # loads PyTorch, which users of `inspect` do not have

            rows = list(generate_accuracy_rows(tiles, boards, captures))
            (RESULTS_DIRECTORY / "accuracy.json").write_text(json.dumps({row[0]: row[1] for row in rows}))
            print_table(rows)


if __name__ == "__main__":
    main()

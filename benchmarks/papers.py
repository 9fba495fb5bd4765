"""Prints the tables of docs/papers.md from the predictions that `recipes/papers.py` stored, without training.

    python -m benchmarks.papers DATA

DATA holds DeepPCB's PCBData and HRIPCB's PCB_DATASET, which give the labels.
"""

import argparse
import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from pcbscope.evaluation.evaluator import Evaluation, Report
from pcbscope.evaluation.predictions import create_image_predictions
from pcbscope.evaluation.tables import Row, format_markdown_table, format_percent
from pcbscope.training.run import compute_data_digest
from recipes.papers import EXPERIMENTS, PREDICTIONS_DIRECTORY

STOCK_VARIANT = "yolov8n"
METRICS = {"AP50": "ap50", "AP75": "ap75", "AP50:95": "ap50_95", "AP small": "ap_small", "AP large": "ap_large"}
METRICS |= {"Best F1": "best_f1"}


class ScoredRun(NamedTuple):
    name: str
    settings: dict
    device: str
    report: Report


def score_run(name: str, path: Path, data_directory: Path) -> ScoredRun:
    record = json.loads(gzip.decompress(path.read_bytes()))
    dataset = EXPERIMENTS[name].load_dataset(data_directory)
    if compute_data_digest(dataset) != record["data_digest"]:
        raise SystemExit(f"{path}: {data_directory} holds other images than this run had, so its split differs")
    predictions = [create_image_predictions(detections) for detections in record["predictions"]]
    return ScoredRun(name, record["settings"], record["device"], Evaluation([name], dataset.test, predictions).report)


def build_experiment_rows(runs: list[ScoredRun]) -> Iterator[Row]:
    yield "Run", "Test images", *METRICS, "Steps", "Device"
    for run in runs:
        scores = (format_percent(getattr(run.report, metric)) for metric in METRICS.values())
        yield f"`{run.name}`", str(run.report.images), *scores, f"{run.settings['steps']:,}", run.device


def build_ablation_rows(runs: list[ScoredRun]) -> Iterator[Row]:
    """Each variant's mean and standard deviation over its seeds, and its gain over stock with the standard error."""
    reports = defaultdict(list)
    for run in runs:
        reports[run.settings["variant"]].append(run.report)
    scores = {
        variant: [[100 * getattr(report, metric) for report in seeds] for metric in ("ap50", "ap50_95")]
        for variant, seeds in reports.items()
        if len(seeds) > 1
    }
    yield "Variant", "Seeds", "AP50", "AP50:95", "Gain in AP50", "Gain in AP50:95"
    for variant, columns in scores.items():
        spreads = (f"{mean(column):.1f} ± {stdev(column):.1f}" for column in columns)
        has_gain = variant != STOCK_VARIANT and STOCK_VARIANT in scores
        gains = map(format_gain, columns, scores[STOCK_VARIANT], strict=True) if has_gain else ("", "")
        yield f"`{variant}`", str(len(columns[0])), *spreads, *gains


def format_gain(scores: list[float], baseline: list[float]) -> str:
    standard_error = sum(stdev(values) ** 2 / len(values) for values in (scores, baseline)) ** 0.5
    return f"{mean(scores) - mean(baseline):+.1f} ± {standard_error:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    paths = {name: PREDICTIONS_DIRECTORY / f"{name}.json.gz" for name in EXPERIMENTS}
    runs = [score_run(name, path, data_directory) for name, path in paths.items() if path.exists()]
    if not runs:
        raise SystemExit(f"{PREDICTIONS_DIRECTORY} holds no predictions; run recipes/papers.py first")
    ablation_runs = [run for run in runs if run.name.startswith("ablation")]
    print(format_markdown_table(build_experiment_rows([run for run in runs if not run.name.startswith("ablation")])))
    if ablation_runs:
        print(format_markdown_table(build_ablation_rows(ablation_runs)))


if __name__ == "__main__":
    main()

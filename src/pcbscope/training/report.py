"""Writes a run's plots, and a short report that compares the new model with the shipped one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pcbscope.datasets.dataset import SYNTHETIC_DATASET_NAME, Dataset
from pcbscope.evaluation.evaluator import Report, inspect_samples
from pcbscope.evaluation.plots import plot_comparison, plot_evaluation, plot_training
from pcbscope.evaluation.tables import (
    Row,
    build_class_rows,
    build_comparison_rows,
    escape_markdown,
    format_markdown_table,
    format_percent,
    list_warnings,
)
from pcbscope.inference.metadata import ModelMetadata
from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, read_state
from pcbscope.training.export.onnx import FLOAT_MODEL_FILE_NAME, MODEL_FILE_NAME

REPORT_FILE_NAME = "report.md"
MAX_IMAGE_COUNT = 200
# Beyond these limits, the report has a remark.
MIN_DEFECT_COUNT = 200
MIN_STEP_COUNT = 1000
MAX_INT8_AP50_LOSS = 0.003

_NEW_MODEL = "This model"
_SHIPPED_MODEL = "The shipped model"
_PLOT_NAMES = ("comparison", "training", "pr-f1", "confusion", "detections")


class Summary(NamedTuple):
    """The part of the report that the command prints."""

    title: str
    table: list[Row]
    remarks: list[str]


def summarize_run(run_directory: Path, dataset: Dataset, metadata: ModelMetadata) -> Summary:
    """Score the exported model `metadata` on the validation split of `dataset`, and write the report and plots."""
    state = read_state(run_directory / CHECKPOINT_FILE_NAME)
    stride = math.ceil(len(dataset.validation) / MAX_IMAGE_COUNT)
    samples = sorted(dataset.validation, key=lambda sample: not len(sample.ground_truth))[::stride]
    evaluation = inspect_samples(samples, run_directory / MODEL_FILE_NAME, metadata.uses_reference)
    baseline = inspect_samples(samples, None, metadata.uses_reference)
    reports = {_NEW_MODEL: evaluation.report, _SHIPPED_MODEL: baseline.report}
    plot_training(state.losses, state.history, run_directory / "training.png")
    plot_evaluation(evaluation, run_directory)
    plot_comparison(reports, run_directory / "comparison.png")
    title = f"On {len(samples)} validation images with {evaluation.report.defects} defects, after {state.step} steps"
    summary = Summary(title, build_comparison_rows(reports), list(_generate_remarks(reports, dataset, metadata)))
    sections = [
        f"# {escape_markdown(metadata.name)}\n",
        f"{title}:\n",
        format_markdown_table(summary.table),
        "".join(f"- {escape_markdown(remark)}\n" for remark in summary.remarks),
        format_markdown_table(build_class_rows(evaluation.report)),
        *(f"![]({name}.png)" for name in _PLOT_NAMES),
    ]
    (run_directory / REPORT_FILE_NAME).write_text("\n".join(sections) + "\n", encoding="utf-8")
    return summary


def _generate_remarks(reports: dict[str, Report], dataset: Dataset, metadata: ModelMetadata) -> Iterator[str]:
    report = reports[_NEW_MODEL]
    error_margin = 1 / math.sqrt(report.defects)  # twice the largest standard error of a proportion
    if (report.ap50 or 0) + error_margin < (reports[_SHIPPED_MODEL].ap50 or 0):
        yield "The shipped model is clearly better here. Keep using it, or train longer or on more boards."
    if report.defects < MIN_DEFECT_COUNT:
        yield f"With only {report.defects} defects, the sampling error is up to {100 * error_margin:.0f} points."
    if metadata.steps < MIN_STEP_COUNT:
        yield f"{metadata.steps} steps are too few to converge, so the scores understate what this data can give."
    if metadata.is_weak:
        yield "This model's AP50 is too low to pass a board. Where it detects nothing, the verdict is review."
    for model_name, model_report in reports.items():
        yield from list_warnings(model_name, model_report)
    if {sample.board for sample in dataset.train} & {sample.board for sample in dataset.validation}:
        yield "The validation images show boards that were trained on. Expect less on other designs."
    if dataset.name == SYNTHETIC_DATASET_NAME:
        yield "Synthesized defects are easier than real ones. Try the model on a few of those before you rely on it."
    if unscored := [class_name for class_name in metadata.classes if class_name not in report.per_class]:
        yield f"No validation image has {', '.join(unscored)}, so nothing here shows how well those are found."
    int8_loss = metadata.validation["float"]["ap50"] - metadata.validation["int8"]["ap50"]
    if int8_loss > MAX_INT8_AP50_LOSS:
        yield f"INT8 costs {format_percent(int8_loss)} points of AP50 here. {FLOAT_MODEL_FILE_NAME} is exact."
    thresholds = metadata.thresholds
    yield f"Thresholds, fitted on these images: review from {thresholds.review:.2f}, fail from {thresholds.fail:.2f}."

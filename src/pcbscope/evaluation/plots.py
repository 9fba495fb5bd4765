"""Plots the standard figures of object detection. Needs matplotlib, from the train extra."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pcbscope.core.detections import Detections
from pcbscope.core.errors import PcbscopeError
from pcbscope.datasets.dataset import sort_class_names
from pcbscope.evaluation.evaluator import Evaluation, Report
from pcbscope.evaluation.matching import PAPERS_IOU, Matches, count_confusions, interpolate_precision
from pcbscope.imaging.io import BoardImage

MAX_EXAMPLE_IMAGES = 4
MAX_PLOTTED_CLASSES = 20
_MAX_EXAMPLE_SIDE_PX = 1000
_MAX_DRAWN_BOXES = 60
_LEGEND_WIDTH_CHARACTERS = 70
_MIN_DARK_CELL_FRACTION = 0.5
_LABEL_COLOR = "#00c8ff"
_DETECTION_COLOR = "#ff4fd2"

Rows = Sequence[Mapping[str, float]]


@contextmanager
def create_figure(path: Path, size: tuple[float, float], rows: int = 1, columns: int = 1) -> Iterator[Any]:
    """Yield the axes of a figure of `size` inches, and save it as `path`. A dollar sign in a name stays text."""
    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, dpi=100, layout="constrained")
        yield figure.subplots(rows, columns)
        figure.savefig(path)


def plot_training(losses: Rows, history: Rows, path: Path) -> None:
    """Plot `losses` and the validation scores in `history` against the step."""
    with create_figure(path, (11, 4), columns=2) as (left, right):
        for key, label in (("box", "box"), ("classes", "class"), ("dfl", "DFL")):
            left.plot([row["step"] for row in losses], [row[key] for row in losses], ".-", markersize=2, label=label)
        for key, label in (("ap50", "AP50"), ("ap50_95", "AP50:95")):
            right.plot([row["step"] for row in history], [100 * row[key] for row in history], "o-", label=label)
        left.set(title="Training loss", xlabel="Step", ylim=(0, None))
        right.set(title="Validation", xlabel="Step", ylim=(0, 101))
        for axes in (left, right):
            axes.legend()
            axes.grid(alpha=0.3)


def plot_evaluation(evaluation: Evaluation, output_directory: Path) -> None:
    """Save the curves, the confusion matrix and example detections of `evaluation` in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    matches = Matches.from_detections(evaluation.ranked, evaluation.ground_truths, PAPERS_IOU)
    _plot_curves(matches, output_directory / "pr-f1.png")
    _plot_confusion_matrix(evaluation, output_directory / "confusion.png")
    _plot_examples(evaluation, output_directory / "detections.png")


def plot_comparison(reports: Mapping[str, Report], path: Path) -> None:
    """Plot the main scores of `reports`, by model name, as bars."""
    labels = [textwrap.fill(f" {name}", _LEGEND_WIDTH_CHARACTERS) for name in reports]  # a name may be a long path
    line_count = sum(len(label.splitlines()) for label in labels)
    with create_figure(path, (max(7, 1.5 * len(reports) + 2), 4 + 0.22 * line_count)) as axes:
        width = 0.8 / len(reports)
        for index, report in enumerate(reports.values()):
            scores = [100 * (score or 0) for score in (report.ap50, report.ap75, report.ap50_95, report.best_f1)]
            bars = axes.bar(np.arange(4) + (index + 0.5) * width - 0.4, scores, width, label=labels[index])
            axes.bar_label(bars, fmt="%.1f", fontsize=8)
        axes.set(xticks=range(4), xticklabels=["AP50", "AP75", "AP50:95", "Best F1"], ylim=(0, 105))
        axes.figure.legend(loc="outside lower left")


def _plot_curves(matches: Matches, path: Path) -> None:
    with create_figure(path, (12, 4.5), columns=2) as (left, right):
        class_names = sort_class_names(set(matches.label_class_names.tolist()))[:MAX_PLOTTED_CLASSES]
        for class_name in (*class_names, None):
            selected = matches.filter_by_class(class_name) if class_name else matches
            style = {} if class_name else {"color": "black", "linewidth": 2.5}
            label = f" {class_name or 'all'}"  # a legend skips a label that starts with an underscore
            precision, recall, f1 = selected.compute_curves()
            left.plot(recall, interpolate_precision(precision), label=label, **style)
            right.plot(selected.detections.scores, f1, **style)
        left.set(title=f"Precision and recall at IoU {PAPERS_IOU}", xlabel="Recall", ylabel="Precision")
        right.set(title=f"F1 at IoU {PAPERS_IOU}", xlabel="Threshold", ylabel="F1")
        for axes in (left, right):
            axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
            axes.grid(alpha=0.3)
        left.figure.legend(loc="outside right upper")


def _plot_confusion_matrix(evaluation: Evaluation, path: Path) -> None:
    counts = count_confusions(evaluation.listed, evaluation.ground_truths)
    class_names = sort_class_names({name for pair in counts for name in pair if name})[:MAX_PLOTTED_CLASSES]
    keys = (*class_names, None)
    matrix = np.array([[counts[labelled, detected] for detected in keys] for labelled in keys])
    fractions = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    with create_figure(path, (3.5 + 0.5 * len(keys), 2.8 + 0.5 * len(keys))) as axes:
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(matrix):
            color = "white" if fractions[row, column] > _MIN_DARK_CELL_FRACTION else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=color)
        axes.set_xticks(range(len(keys)), [*class_names, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(range(len(keys)), [*class_names, "(no defect)"])
        axes.set(title="Listed detections", xlabel="Detected", ylabel="Labelled")


def _plot_examples(evaluation: Evaluation, path: Path) -> None:
    pairs = zip(evaluation.samples, evaluation.listed, strict=True)
    defective = [(sample, detections) for sample, detections in pairs if len(sample.ground_truth)]
    examples = defective[:: math.ceil(len(defective) / MAX_EXAMPLE_IMAGES)]
    with create_figure(path, (14, 5.5 * len(examples)), len(examples), 2) as grid:
        for (sample, detections), (left, right) in zip(examples, np.reshape(grid, (-1, 2)), strict=True):
            try:
                image = BoardImage(sample.image)
                pixels = image.pixels(min(_MAX_EXAMPLE_SIDE_PX / max(image.width, image.height), 1))
            except PcbscopeError as error:
                left.set_title(f"{Path(sample.name).name}: {error}", fontsize=9)
                continue
            for axes in (left, right):
                axes.imshow(pixels, "gray", vmin=0, vmax=255, extent=(0, image.width, image.height, 0))
                axes.set_axis_off()
            _draw_boxes(left, sample.ground_truth, _LABEL_COLOR, with_scores=False)
            _draw_boxes(right, detections, _DETECTION_COLOR, with_scores=True)
            left.set_title(f"{Path(sample.name).name}: labels")
            right.set_title("Detections")


def _draw_boxes(axes: Any, detections: Detections, color: str, with_scores: bool) -> None:
    text_style = {"facecolor": color, "linewidth": 0, "pad": 1}
    for class_name, score, (x1, y1, x2, y2) in detections[:_MAX_DRAWN_BOXES]:
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=color, linewidth=1.5))
        text = f"{class_name} {score:.2f}" if with_scores else class_name
        axes.text(x1, y1, text, size=7, va="bottom", bbox=text_style, clip_on=True)

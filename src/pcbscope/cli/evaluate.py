"""`evaluate` and `models`."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pcbscope.cli.options import DatasetArgument, load_dataset, require_extra
from pcbscope.cli.output import print_line, print_table, track_progress
from pcbscope.core.errors import PcbscopeError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pcbscope.datasets.dataset import Dataset, Sample
    from pcbscope.evaluation.evaluator import Evaluation, Report


def evaluate_models(
    dataset: DatasetArgument,
    model_names: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="NAME|FILE", help="By default, the shipped one that suits each image. Repeat to compare."
        ),
    ] = None,
    prediction_files: Annotated[
        list[Path] | None,
        typer.Option("--predictions", metavar="COCO.json", help="Another detector's results. Repeat to compare."),
    ] = None,
    split: Annotated[
        Literal["train", "validation", "test"] | None,
        typer.Option("--split", help="By default, the last that the data set has."),
    ] = None,
    with_reference: Annotated[
        bool, typer.Option("--with-reference", help="Use each image's clean board. On if the model needs one.")
    ] = False,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Save curves, a confusion matrix and a chart here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each model, from 0 to 1.")] = False,
) -> None:
    """Score models, or other detectors' results, on a labelled data set."""
    from pcbscope.datasets.splitting import ensure_validation_split

    if output_directory:
        require_extra("train", "--out")
    source = load_dataset(dataset)
    split = split or ("test" if source.test else "validation" if source.validation else "train")
    if split == "validation" and not source.validation:
        source = ensure_validation_split(source)
    samples = source.get_split(split)
    if not samples:
        raise PcbscopeError(f"{dataset}: the {split} split has no images")
    evaluations = _run_evaluations(source, samples, model_names or [], prediction_files or [], with_reference)
    _print_reports({name: evaluation.report for name, evaluation in evaluations.items()}, split, as_json)
    if output_directory:
        _save_figures(evaluations, output_directory)
        print_line(f"Figures: {output_directory}", error=as_json)


def list_models() -> None:
    """List the shipped models, and the variants that can be trained."""
    from pcbscope.evaluation.tables import format_percent
    from pcbscope.inference.detector import Detector, list_shipped_models
    from pcbscope.networks.variants import load_variant_complexities

    rows = [("Model", "Parameters", "GFLOPs", "Validation AP50", "Trained on")]
    for metadata in (Detector.load(name).metadata for name in list_shipped_models()):
        score = format_percent(metadata.validation["int8"]["ap50"])
        rows.append((metadata.name, f"{metadata.parameters:,}", f"{metadata.gflops:.1f}", score, metadata.trained_on))
    print_table(rows)
    print_line("")
    complexities = load_variant_complexities().items()
    variant_rows = [(name, f"{size['parameters']:,}", f"{size['gflops']:.1f}") for name, size in complexities]
    print_table([("Variant", "Parameters", "GFLOPs"), *variant_rows])
    print_line("Variants are counted with one input channel and six classes. GFLOPs are for 640 by 640 px.")
    print_line("In place of -dee, the suffixes -dsc, -ema and -eiou give each of its three changes alone.")


def _run_evaluations(
    dataset: Dataset,
    samples: Sequence[Sample],
    model_names: list[str],
    prediction_files: list[Path],
    with_reference: bool,
) -> dict[str, Evaluation]:
    from pcbscope.datasets.dataset import collect_class_names
    from pcbscope.evaluation.evaluator import inspect_samples
    from pcbscope.evaluation.predictions import read_predictions
    from pcbscope.inference.detector import Detector

    # Every input is loaded first, so that an error in one does not come after a long run.
    imported = {str(path): read_predictions(path, samples, dataset) for path in prediction_files}
    detectors: dict[str, Detector | None] = {name: Detector.load(name) for name in model_names}
    if not detectors and not imported:
        detectors["The shipped model"] = None
    evaluations = {}
    for name, detector in detectors.items():
        uses_reference = with_reference or bool(detector and detector.metadata.uses_reference)
        evaluations[name] = inspect_samples(
            samples, detector, uses_reference, partial(track_progress, description=name)
        )
    classes = collect_class_names(dataset.samples).union(dataset.declared_classes)
    return {name: replace(evaluation, dataset_classes=classes) for name, evaluation in (evaluations | imported).items()}


def _print_reports(reports: dict[str, Report], split: str, as_json: bool) -> None:
    from pcbscope.evaluation.tables import build_class_rows, build_comparison_rows, build_detail_rows, list_warnings

    for name, report in reports.items():
        if as_json:
            print_line(json.dumps(report.model_dump() | {"split": split}))
        elif len(reports) == 1:
            models = ", ".join(report.models) or "No model ran"
            mode = "with references" if report.with_reference else "no reference"
            print_line(f"{models}: {report.images} images, {report.defects} defects, {mode}, {split} split")
            for rows in (build_class_rows(report), build_detail_rows(report)):
                print_line("")
                print_table(rows)
        for warning in list_warnings(name, report):
            print_line(warning, error=as_json)
    if len(reports) > 1 and not as_json:
        print_table(build_comparison_rows(reports))


def _save_figures(evaluations: dict[str, Evaluation], output_directory: Path) -> None:
    """With several evaluations, each gets a numbered subdirectory."""
    from pcbscope.evaluation.plots import plot_comparison, plot_evaluation
    from pcbscope.evaluation.tables import build_comparison_rows, format_markdown_table

    for number, (name, evaluation) in enumerate(evaluations.items(), 1):
        subdirectory = f"{number}-{Path(name).stem}" if len(evaluations) > 1 else ""
        plot_evaluation(evaluation, output_directory / subdirectory)
    reports = {name: evaluation.report for name, evaluation in evaluations.items()}
    plot_comparison(reports, output_directory / "comparison.png")
    table = format_markdown_table(build_comparison_rows(reports))
    (output_directory / "comparison.md").write_text(table, encoding="utf-8")

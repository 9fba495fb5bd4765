"""The accuracy table: the shipped INT8 files as `inspect` selects them, and their float weights for comparison."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from speed import PAPER_MODELS

from pcbscope.datasets.dataset import Sample
from pcbscope.evaluation.evaluator import Report, evaluate
from pcbscope.evaluation.tables import format_percent
from pcbscope.inference.detector import SHIPPED_MODELS_DIRECTORY, Detector
from pcbscope.training.checkpoint import load_network
from pcbscope.training.export.wrapper import ExportWrapper


def generate_accuracy_rows(tiles: Sequence[Sample], boards: Sequence[Sample], captures: Sequence[Sample]):
    """Score DeepPCB's `tiles`, HRIPCB's `boards` and their simulated second `captures`."""
    tests = [
        ("DeepPCB, with reference", tiles, True),
        ("DeepPCB, no reference", tiles, False),
        ("HRIPCB, no reference", boards, False),
        ("Second captures, with reference", captures, True),
        ("Second captures, no reference", captures, False),
    ]
    counts = ("Escapes", "False calls per clean image", "Other findings per image")
    yield "Test", "AP50", "Float AP50", "AP50:95", "P", "R", "F", *counts
    for title, samples, with_reference in tests:
        int8_report = evaluate(samples, None, with_reference)
        (model_name,) = int8_report.models
        network = load_network(SHIPPED_MODELS_DIRECTORY / f"{model_name}.safetensors")
        float_detector = Detector(Detector.load(model_name).metadata, ExportWrapper(network))
        yield _format_row(title, int8_report, evaluate(samples, float_detector, with_reference))
    for model_name, (dataset_name, samples) in product(PAPER_MODELS, (("DeepPCB", tiles), ("HRIPCB", boards))):
        report = evaluate([replace(sample, reference=None) for sample in samples], model_name)
        yield _format_row(f"{dataset_name}, {model_name}", report, None)


def _format_row(title: str, report: Report, float_report: Report | None) -> tuple[str, ...]:
    escapes = f"{report.escapes} of {report.images}"
    if report.not_inspected:
        escapes += f", {report.not_inspected} not inspected"
    false_call_rate = report.false_calls_per_clean_image
    return (
        title,
        f"{100 * report.ap50:.2f}",
        f"{100 * float_report.ap50:.2f}" if float_report else "-",
        *map(format_percent, (report.ap50_95, report.precision, report.recall, report.f1)),
        escapes,
        "-" if false_call_rate is None else f"{false_call_rate:.2f}, on {report.clean_images}",
        f"{sum(report.other_findings.values()) / report.images:.2f}",
    )

"""Formats scores as rows of text, for a terminal or a Markdown file."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pcbscope.evaluation.evaluator import Report

Row = Sequence[str]


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def build_class_rows(report: Report) -> list[Row]:
    """Return a header, the APs of each class, and the overall APs."""
    overall = {"ap50": report.ap50, "ap75": report.ap75, "ap50_95": report.ap50_95}
    scores = (*report.per_class.items(), ("all", overall))
    rows = [(class_name, *map(format_percent, values.values())) for class_name, values in scores]
    return [("Class", "AP50", "AP75", "AP50:95"), *rows]


def build_detail_rows(report: Report) -> list[Row]:
    """Return (title, value) rows for the scores that `build_class_rows` lacks."""

    def format_percents(*fractions: float | None) -> str:
        return ", ".join(map(format_percent, fractions))

    def format_clean_rate(rate: float | None) -> str:
        return "-" if rate is None else f"{rate:.2f}, on {report.clean_images}"

    rows: list[Row] = [
        ("AP small, medium, large", format_percents(report.ap_small, report.ap_medium, report.ap_large)),
        ("Best F1 at IoU 0.5", format_percent(report.best_f1)),
        ("mAP at IoU 0.33", format_percent(report.deeppcb_map)),
        ("P, R, F1 at IoU 0.33", format_percents(report.precision, report.recall, report.f1)),
        ("Missed defects", str(report.missed_defects)),
        ("False calls", str(report.false_calls)),
        ("Escapes (defective, nothing listed)", str(report.escapes)),
        ("False calls per clean image", format_clean_rate(report.false_calls_per_clean_image)),
        ("Not inspected", str(report.not_inspected)),
    ]
    if report.other_findings:
        counts = ", ".join(f"{count} {class_name}" for class_name, count in report.other_findings.items())
        rows.append(("Findings of unlabelled classes", counts))
    if report.other_findings_per_clean_image:
        rows.append(("Such findings per clean image", format_clean_rate(report.other_findings_per_clean_image)))
    return rows


def build_comparison_rows(reports: Mapping[str, Report]) -> list[Row]:
    """Return a header and one row for each of `reports`, by model name."""
    titles = ("Missed", "False calls", "Escapes", "Not inspected", "Other findings")
    rows: list[Row] = [("Model", "AP50", "AP75", "AP50:95", "Best F1", *titles)]
    for name, report in reports.items():
        scores = (report.ap50, report.ap75, report.ap50_95, report.best_f1)
        other_count = sum(report.other_findings.values())
        counts = (report.missed_defects, report.false_calls, report.escapes, report.not_inspected, other_count)
        rows.append((name, *map(format_percent, scores), *map(str, counts)))
    return rows


def list_warnings(model_name: str, report: Report) -> list[str]:
    """Return a sentence for each reason why `report` misrepresents the model."""
    warnings = []
    if report.trained_on_images:
        counts = f"{report.trained_on_images} of these {report.images} images"
        warnings.append(f"{model_name} was trained on {counts}, so its scores overestimate it.")
    if report.unknown_classes:
        warnings.append(
            f"{model_name} knows none of the classes {', '.join(report.unknown_classes)}, so their defects count as "
            "missed. Rename them to the model's classes, or train a model on them."
        )
    return warnings


def format_markdown_table(rows: Iterable[Row]) -> str:
    """Format `rows`, of which the first is the header."""
    header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * (header.count(" | ") + 1) + "|", *body]) + "\n"


def escape_markdown(text: str) -> str:
    """Escape `text`, which may hold a user's names, so that it is not read as markup."""
    return re.sub(r"[\\`*<>\[\]|]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))

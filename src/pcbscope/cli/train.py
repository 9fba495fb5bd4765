"""The `train` and `export` commands. Parameter names are option names."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pcbscope.cli.options import DatasetArgument, load_dataset, require_extra
from pcbscope.cli.output import print_line, print_table
from pcbscope.core.errors import PcbscopeError

if TYPE_CHECKING:
    from pcbscope.datasets.dataset import Dataset
    from pcbscope.training.config import Settings


def train(
    dataset: DatasetArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run's directory. The same command resumes it.")],
    recipe: Annotated[
        Literal["fast", "papers-cpu", "papers-gpu", "dee-paper", "ca-paper"],
        typer.Option(help="Settings, which the other options change. The last three need a GPU."),
    ] = "fast",
    variant: Annotated[str | None, typer.Option(help="The network; `pcbscope models` lists them.")] = None,
    init: Annotated[
        str | None,
        typer.Option(
            metavar="WEIGHTS",
            help="none, a shipped model, a run, or a YOLOv8 state dict in safetensors. By default, for the fast "
            "recipe and variant, the shipped model that suits the images.",
        ),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="The budget; 10 for the fast recipe.")] = None,
    epochs: Annotated[int | None, typer.Option(help="The budget, in crops for each labelled defect.")] = None,
    steps: Annotated[int | None, typer.Option(help="The budget, in batches.")] = None,
    with_reference: Annotated[bool, typer.Option("--with-reference", help="Feed the clean board too.")] = False,
    scale: Annotated[float | None, typer.Option(help="Resize by this; by default, to suit the labels.")] = None,
    fit: Annotated[int | None, typer.Option(help="Instead, resize each image's longer side to this.")] = None,
    crop: Annotated[int | None, typer.Option(help="The side of a crop in px, a multiple of 32.")] = None,
    batch: Annotated[int | None, typer.Option(help="Crops in a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The rate at its peak.")] = None,
    iou_loss: Annotated[
        Literal["iou", "giou", "diou", "ciou", "eiou"] | None, typer.Option(help="By default, the variant's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For the initial weights and the crops.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes that sample crops; by default, 0 on a CPU and up to 8 a GPU.")
    ] = None,
) -> None:
    """Train a model, export it as an INT8 ONNX file, and report on it."""
    require_extra("train")
    from pcbscope.datasets.splitting import ensure_validation_split
    from pcbscope.training.devices import create_accelerator
    from pcbscope.training.pretrained import resolve_weights_path
    from pcbscope.training.progress import show_progress
    from pcbscope.training.run import select_shipped_weights, train_model

    settings = _create_settings(
        recipe,
        name=out.resolve().name,
        variant=variant,
        minutes=minutes,
        epochs=epochs,
        steps=steps,
        with_reference=with_reference,
        scale=scale,
        fit=fit,
        crop=crop,
        batch=batch,
        learning_rate=learning_rate,
        iou_loss=iou_loss,
        seed=seed,
    )
    data = ensure_validation_split(load_dataset(dataset))
    accelerator = create_accelerator()
    if init:
        weights = resolve_weights_path(init)
    else:
        weights = select_shipped_weights(data, settings) if recipe == "fast" else None
    if accelerator.is_main_process:
        counts = f"{len(data.train)} images for training and {len(data.validation)} for validation"
        weights_name = weights.stem if weights else "random weights"
        print_line(f"{data.format}: {counts}, starting from {weights_name}", error=True)
        with show_progress() as on_progress:
            train_model(data, out, settings, weights, on_progress, workers)
        print_line("Exporting", error=True)
        _export_and_report(out, data)
    else:
        train_model(data, out, settings, weights, worker_count=workers)
    accelerator.end_training()


def export(
    run: Annotated[Path, typer.Argument(help="A directory that `train` wrote; the run need not have finished.")],
    dataset: Annotated[Path | None, typer.Option(help="The run's data set, if it has moved.")] = None,
) -> None:
    """Export a run's last checkpoint as an INT8 ONNX file, and report on it."""
    require_extra("train")
    from pcbscope.datasets.splitting import ensure_validation_split
    from pcbscope.training.checkpoint import CHECKPOINT_FILE_NAME, read_state

    dataset_directory = dataset or read_state(run / CHECKPOINT_FILE_NAME).data_folder
    if dataset_directory is None:
        raise PcbscopeError(f"{run}: the run's data set was not read from a directory; name one with --dataset")
    _export_and_report(run, ensure_validation_split(load_dataset(dataset_directory)))


def _create_settings(recipe: str, **options: Any) -> Settings:
    """Apply the `options` that are not None to `recipe`. An error names the command-line option."""
    from pydantic import ValidationError

    from pcbscope.training.config import Settings

    try:
        return Settings.from_recipe(recipe, **{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        option = "".join(f"--{str(part).replace('_', '-')}: " for part in first_error["loc"])
        raise PcbscopeError(option + first_error["msg"].removeprefix("Value error, ")) from error


def _export_and_report(run_directory: Path, dataset: Dataset) -> None:
    from pcbscope.training.export.onnx import MODEL_FILE_NAME, export_run
    from pcbscope.training.report import REPORT_FILE_NAME, summarize_run

    summary = summarize_run(run_directory, dataset, export_run(run_directory, dataset))
    print_line(f"{summary.title}:")
    print_table(summary.table)
    for remark in summary.remarks:
        print_line(remark)
    print_line(f"Report: {run_directory / REPORT_FILE_NAME}")
    print_line(f"Model: {run_directory / MODEL_FILE_NAME}")

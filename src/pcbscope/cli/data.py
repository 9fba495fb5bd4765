"""`data check`, `convert`, `crop`, `split` and `synth`."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pcbscope.cli.options import DatasetArgument, load_dataset
from pcbscope.cli.output import print_line, print_table, track_progress

if TYPE_CHECKING:
    from pcbscope.datasets.dataset import Dataset
    from pcbscope.datasets.formats.writer import Format, NamedSample
    from pcbscope.datasets.validation import CheckReport

MAX_PRINTED_PROBLEMS = 100
DEFAULT_RATIO = "7:2:1"

app = typer.Typer(help="Check, convert, crop, split or synthesize a labelled data set.", no_args_is_help=True)
OutputOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="A new directory for the result.")]
FormatOption = Annotated[Literal["yolo", "voc", "coco"], typer.Option("--format", "--to", help="The label format.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]


@app.command("check")
def run_check(
    dataset: DatasetArgument,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="For the contact sheet.")] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Count the labels, list problems and draw a contact sheet. Exits 1 if there are problems."""
    from pcbscope.datasets.contact_sheet import save_contact_sheet
    from pcbscope.datasets.validation import check_dataset

    report, readable, _ = check_dataset(dataset)
    report.contact_sheet = str(save_contact_sheet(readable.samples, output_directory))
    if as_json:
        print_line(report.model_dump_json())
    else:
        print_line(f"{dataset}: {report.format}")
        _print_check_report(report)
    raise typer.Exit(bool(report.problems))


@app.command("convert")
def run_convert(dataset: DatasetArgument, output_directory: OutputOption, label_format: FormatOption = "coco") -> None:
    """Write a data set as YOLO, Pascal VOC or COCO."""
    from pcbscope.datasets.formats.writer import list_named_samples

    source = load_dataset(dataset)
    _write_samples(track_progress(list_named_samples(source), "Copying"), source, output_directory, label_format)


@app.command("crop")
def run_crop(
    dataset: DatasetArgument,
    output_directory: OutputOption,
    size: Annotated[int, typer.Option("--size", min=32, help="A window's side in px.")] = 640,
    keep_clean: Annotated[bool, typer.Option("--keep-clean", help="Keep windows without a defect too.")] = False,
    label_format: FormatOption = "coco",
) -> None:
    """Crop each image into windows, shifted so that no defect is cut."""
    from pcbscope.datasets.cropping import crop_sample
    from pcbscope.datasets.formats.writer import list_named_samples

    source = load_dataset(dataset)
    crops = (
        (partition, f"{stem}_{number}", crop)
        for partition, stem, sample in track_progress(list_named_samples(source), "Cropping")
        for number, crop in enumerate(crop_sample(sample, size, keep_clean), 1)
    )
    _write_samples(crops, source, output_directory, label_format)


@app.command("split")
def run_split(
    dataset: DatasetArgument,
    output_directory: OutputOption,
    ratio: Annotated[str | None, typer.Option("--ratio", help="Split the images at random, as 9:1 or 7:2:1.")] = None,
    by_board: Annotated[bool, typer.Option("--by-board", help="Keep each board whole. On without --ratio.")] = False,
    seed: SeedOption = 0,
    label_format: FormatOption = "coco",
) -> None:
    """Split a data set into training, validation and test, and report leakage between the splits."""
    from pcbscope.datasets.board_grouping import assign_boards_by_cluster, cluster_samples, has_known_boards
    from pcbscope.datasets.formats.writer import list_named_samples
    from pcbscope.datasets.splitting import parse_ratio, split_by_design, split_dataset
    from pcbscope.datasets.validation import check_dataset

    fractions = parse_ratio(ratio or DEFAULT_RATIO)
    source = load_dataset(dataset)
    clusters = cluster_samples(source.samples)
    if not has_known_boards(source.samples):
        source = assign_boards_by_cluster(source, clusters)
    if by_board or not ratio:
        result = split_by_design(source, fractions, clusters, seed)
    else:
        result = split_dataset(source, fractions, False, seed)
    _write_samples(track_progress(list_named_samples(result), "Copying"), result, output_directory, label_format)
    # The same check on the same files, so that `data check` cannot contradict this.
    messages = check_dataset(output_directory).leakage.format_messages()
    for message in messages or ["No board, image or defect is on both sides of the split."]:
        print_line(message)


@app.command("synth")
def run_synth(
    clean: Annotated[list[Path], typer.Argument(metavar="IMAGE|DIR|GERBER...", help="Boards without defects.")],
    output_directory: OutputOption,
    defect_count: Annotated[int, typer.Option("--defects", min=1, help="About how many to add in total.")] = 3000,
    copper: Annotated[
        Literal["light", "dark"] | None,
        typer.Option("--copper", help="Relative to the substrate. By default, light in photos and dark in scans."),
    ] = None,
    side: Annotated[
        Literal["top", "bottom"] | None, typer.Option("--side", help="Of a directory or zip of Gerbers.")
    ] = None,
    dpi: Annotated[float | None, typer.Option("--dpi", help="Of the images, or to rasterize Gerbers at.")] = None,
    seed: SeedOption = 0,
    label_format: FormatOption = "coco",
) -> None:
    """Synthesize defects on clean boards or Gerbers, to train without labels."""
    from pcbscope.datasets.dataset import SYNTHETIC_DATASET_NAME, Dataset
    from pcbscope.synthesis.defect_injection import find_clean_sources, synthesize_samples

    samples = synthesize_samples(find_clean_sources(clean), defect_count, seed, copper, side, dpi)
    metadata = Dataset(SYNTHETIC_DATASET_NAME, [], [], dpi=dpi)
    _write_samples(track_progress(samples, "Synthesizing"), metadata, output_directory, label_format)


def _print_check_report(report: CheckReport) -> None:
    print_line("")
    rows = [(split, *map(str, counts.model_dump().values())) for split, counts in report.splits.items()]
    print_table([("Split", "Images", "Clean", "With reference", "Boards", "Defects"), *rows])
    print_line("")
    rows = [("Class", *map(str.title, report.splits), "Box side in px: min, median, max")]
    for class_name, counts in report.classes.items():
        sides = ", ".join(f"{side:.0f}" for side in counts.sides)
        rows.append((class_name, *(str(counts.defects[split]) for split in report.splits), sides))
    print_table(rows)
    print_line("")
    for line in (*report.notes, *report.problems[:MAX_PRINTED_PROBLEMS]):
        print_line(line)
    count = len(report.problems)
    hint = "; --json lists all" if count > MAX_PRINTED_PROBLEMS else ""
    print_line(f"{count or 'No'} problem{'' if count == 1 else 's'}{hint}")
    print_line(f"Contact sheet: {report.contact_sheet}")


def _write_samples(
    samples: Iterable[NamedSample], metadata: Dataset, output_directory: Path, label_format: Format
) -> None:
    from pcbscope.datasets.formats.writer import write_dataset

    image_counts = Counter[str]()
    defect_counts = Counter[str]()
    for partition, _, sample in write_dataset(samples, metadata, output_directory, label_format):
        image_counts[partition] += 1
        defect_counts[partition] += len(sample.ground_truth)
    rows = [(partition, str(count), str(defect_counts[partition])) for partition, count in image_counts.items()]
    print_table([("Split", "Images", "Defects"), *rows])
    print_line(f"Data set: {output_directory}")

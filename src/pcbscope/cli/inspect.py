"""The `inspect` and `demo` commands."""

import json
import os
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pcbscope.cli.options import require_extra
from pcbscope.cli.output import EXIT_DEFECTS, EXIT_ERROR, EXIT_PASS, print_line, track_progress
from pcbscope.core.errors import PcbscopeError

if TYPE_CHECKING:
    from pcbscope.inspection.result import Inspection

SideOption = Annotated[
    Literal["top", "bottom"] | None, typer.Option("--side", help="The side of a fabrication set that the image shows.")
]
StageOption = Annotated[
    Literal["etched", "drilled", "finished"] | None,
    typer.Option("--stage", help="By default, told from the image. Only etched excuses undrilled holes."),
]
MirrorOption = Annotated[bool, typer.Option("--mirror", help="Flip a bitmap reference from left to right.")]

_EXIT_STATUSES = {"pass": EXIT_PASS, "review": EXIT_DEFECTS, "fail": EXIT_DEFECTS, "not_inspected": EXIT_ERROR}


def inspect_images(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE|DIR...", readable=False, help="Photos or scans.")],
    reference: Annotated[
        Path | None,
        typer.Option(
            "--reference",
            metavar="PATH",
            help="A fabrication directory or zip, a copper layer, a good board, or a file that `reference` made.",
        ),
    ] = None,
    side: SideOption = None,
    stage: StageOption = None,
    mirror: MirrorOption = False,
    board_count: Annotated[
        int | None, typer.Option("--boards", min=1, metavar="N", help="An image with fewer boards does not pass.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="NAME|FILE", help="By default, the shipped one that suits each image."),
    ] = None,
    dpi: Annotated[float | None, typer.Option("--dpi", help="The images' resolution, if you know it.")] = None,
    min_score: Annotated[
        float | None, typer.Option("--min-score", help="List detections from this score up. Verdicts do not change.")
    ] = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Save an annotated image and JSON for each image.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Skip the images that have their result in --out.")] = False,
    process_count: Annotated[
        int | None, typer.Option("--workers", min=1, help="Processes; by default, as many as speed up the batch.")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option("--ray", metavar="ADDRESS", help="Distribute the images over a Ray cluster.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option("--device", help="Where the network runs.")] = "cpu",
) -> None:
    """Inspect boards. Exits 0 if all pass, 1 if any fails or needs review, 2 if any was not inspected."""
    # NumPy's matrices here are small, and its idle threads would spin on the cores that the backend needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from pcbscope.batch.job import BoardOptions, Job
    from pcbscope.batch.runner import SavedResult, run_batch
    from pcbscope.imaging.discovery import find_image_paths

    if resume and not output_directory:
        raise PcbscopeError("--resume needs --out, the directory with the results so far")
    if ray_address:
        require_extra("ray", "--ray")
    paths = find_image_paths(images)
    options = BoardOptions(side, mirror, stage, board_count)
    job = Job.from_options(model, reference, dpi, min_score, device, bool(output_directory), options)
    items = run_batch(paths, job, output_directory, resume, process_count, ray_address)
    verdict_counts: Counter[str] = Counter()
    json_stream = sys.stdout if ray_address else None  # Ray prints its own messages to standard output
    with redirect_stdout(sys.stderr) if ray_address and as_json else nullcontext():
        for item in track_progress(items, "Inspecting", len(paths)) if len(paths) > 1 else items:
            result = item.result.to_dict() if isinstance(item, SavedResult) else item
            verdict_counts.update(page["verdict"] for page in (result, *result["other_pages"]))
            if as_json:
                print(json.dumps(result), file=json_stream, flush=True)
            elif isinstance(item, SavedResult):
                for page in item.result.pages:
                    _print_result(page, item.annotated_image_paths.get(page.page))
            else:
                print_line(f"{result['image']}: {result['verdict'].replace('_', ' ').upper()}, done before")
    if verdict_counts.total() > 1 and not as_json:
        counts = [f"{verdict_counts[verdict]} {verdict}" for verdict in _EXIT_STATUSES if verdict_counts[verdict]]
        print_line(f"{verdict_counts.total()} images: {', '.join(counts)}")
    raise typer.Exit(max(_EXIT_STATUSES[verdict] for verdict in verdict_counts))


def run_demo(
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="Where the files go.")] = Path("demo"),
) -> None:
    """Generate Gerbers and a photo of a defective board, inspect it and draw the result."""
    from pcbscope import Inspector
    from pcbscope.batch.result_writer import ResultWriter
    from pcbscope.synthesis.demo import save_demo_files

    writer = ResultWriter(output_directory)
    image_path, reference_path = save_demo_files(output_directory)
    result = Inspector().inspect(image_path, reference_path, side="top", annotate=True)
    _print_result(result, writer.save(result)[-1])
    options = f"--reference {reference_path} --side top --out {output_directory}"
    print_line(f"To repeat it: pcbscope inspect {image_path} {options}")


def _print_result(result: Inspection, annotated_image_path: Path | None) -> None:
    count = len(result.defects)
    summary = result.reason or f"{count or 'no'} defect{'' if count == 1 else 's'}"
    page = f", page {result.page}" if result.page else ""
    print_line(f"{result.image}{page}: {result.verdict.replace('_', ' ').upper()}, {summary}")
    for index, (class_name, score, box) in enumerate(result.defects):
        attributes = result.details[index]
        position = f"x {(box[0] + box[2]) / 2:.0f}, y {(box[1] + box[3]) / 2:.0f}"
        if attributes.position_mm:
            position += " ({:.2f}, {:.2f} mm)".format(*attributes.position_mm)
        nets = f", nets {', '.join(attributes.nets)}" if attributes.nets else ""
        print_line(f"  {index + 1:3}  {class_name:17} {score:.2f}  {attributes.summary:26} at {position}{nets}")
    if len(result.copies) > 1:
        print_line("  Boards: " + ", ".join(f"{number} {copy.verdict}" for number, copy in enumerate(result.copies, 1)))
    if result.coverage_summary:
        print_line(f"  {result.coverage_summary}.")
    for note in result.notes:
        print_line(f"  {note}")
    if annotated_image_path:
        print_line(f"  Annotated image: {annotated_image_path}")

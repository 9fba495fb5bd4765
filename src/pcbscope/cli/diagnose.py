"""The `diagnose` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pcbscope.cli.inspect import MirrorOption, SideOption, StageOption
from pcbscope.cli.output import EXIT_DEFECTS, EXIT_ERROR, EXIT_PASS, print_line, print_table

_LABELS = {
    "pixels_per_mm": "Resolution, px/mm",
    "min_width_px": "Narrowest trace, px",
    "min_spacing_px": "Narrowest gap, px",
    "detection_limit_px": "Detection limit, px",
    "detection_limit_mm": "Detection limit, mm",
    "blur_px": "Edge blur, px",
    "sharpness": "Sharpness, 0 to 1",
    "contrast": "Contrast, gray levels",
    "noise": "Noise, of the contrast",
    "glare": "Glare, of the board",
    "coverage": "Coverage, of the copper edges",
}


def diagnose_capture(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", readable=False, help="A trial photo or scan.")],
    reference: Annotated[Path, typer.Option("--reference", metavar="PATH", help="As for `inspect`.")],
    side: SideOption = None,
    stage: StageOption = None,
    mirror: MirrorOption = False,
    output_directory: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Save an overlay here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Check a camera or scanner set-up. Exits 0 if it is good, 1 if there is advice, 2 if the board was not found."""
    from pcbscope import Inspector
    from pcbscope.batch.result_writer import ResultWriter

    annotate = output_directory is not None
    diagnosis = Inspector().diagnose(image, reference, side=side, mirror=mirror, stage=stage, annotate=annotate)
    figures = diagnosis.to_dict()
    saved_paths = []
    if output_directory:
        saved_paths = ResultWriter(output_directory).save_files(
            image.stem, "-diagnosis", figures, diagnosis.overlay_image
        )
    if as_json:
        print_line(json.dumps(figures))
    else:
        rows = [(label, f"{figures[key]:g}") for key, label in _LABELS.items() if figures[key] is not None]
        if rows:
            print_table([("Measure", "Value"), *rows])
        for line in diagnosis.advice or ["The capture is good enough for every check."]:
            print_line(line)
        for path in saved_paths[1:]:
            print_line(f"Overlay: {path}")
    raise typer.Exit(
        EXIT_PASS if diagnosis.is_acceptable else EXIT_ERROR if diagnosis.coverage is None else EXIT_DEFECTS
    )

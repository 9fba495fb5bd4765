"""The `reference` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pcbscope.cli.output import print_line
from pcbscope.core.errors import PcbscopeError

if TYPE_CHECKING:
    from pcbscope.cam.artwork import Artwork


def prepare_reference(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="Images of good boards; Gerber files, a directory or a zip; or both."),
    ],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file for `inspect --reference`.")],
    side: Annotated[Literal["top", "bottom"] | None, typer.Option(help="The side that will be inspected.")] = None,
    layer_options: Annotated[
        list[str] | None,
        typer.Option(
            "--layer", metavar="ROLE=FILE", help="Assign a file, or none, to copper, mask, legend, outline or drill."
        ),
    ] = None,
    drill: Annotated[Path | None, typer.Option(metavar="FILE", help="The same as --layer drill=FILE.")] = None,
    drill_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="The drill files' number format, such as inch,2.4,TZ.")
    ] = None,
    netlist: Annotated[Path | None, typer.Option(metavar="FILE", help="An IPC-D-356 file with the net names.")] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Flip an image from left to right.")] = False,
    ignore: Annotated[Path | None, typer.Option(metavar="MASK", help="An image, white where to ignore.")] = None,
    limits: Annotated[Path | None, typer.Option(metavar="TOML", help="The acceptance limits.")] = None,
    dpi: Annotated[float | None, typer.Option(help="The image's resolution, or that to render Gerbers at.")] = None,
    preview: Annotated[Path | None, typer.Option(metavar="PNG", help="Also save an image of what was read.")] = None,
) -> None:
    """Prepare a reference once, with its ignore zones, limits and scale."""
    from pcbscope import Reference

    if preview and preview.resolve() in {path.resolve() for path in (*sources, output_path, ignore) if path}:
        raise PcbscopeError(f"--preview {preview} would overwrite another file of this command; choose another name")
    reference = Reference(
        sources,
        side=side,
        layers=_parse_layer_options(layer_options or []),
        drill=drill,
        drill_format=drill_format,
        netlist=netlist,
        mirror=mirror,
        ignore=ignore,
        limits=limits,
        dpi=dpi,
    )
    if preview:
        reference.save_preview(preview)
    reference.save(output_path)
    resolution = f" at {reference.dpi:.0f} dpi" if reference.dpi else ""
    holes = f", with {reference.artwork.hole_count} holes" if reference.artwork else ""
    print_line(f"{output_path}: {reference.width} by {reference.height} px{resolution}{holes}")
    if reference.artwork and reference.artwork.files:
        _print_roles(reference.artwork)
    for capture in reference.captures:
        print_line(f"  Good board: {capture.name}, with {len(capture.false_calls)} false calls")


def _parse_layer_options(options: list[str]) -> dict[str, list[str]]:
    layers: dict[str, list[str]] = {}
    for option in options:
        role, _, name = option.partition("=")
        if not name:
            raise PcbscopeError(f"--layer {option} is not of the form ROLE=FILE")
        layers.setdefault(role.lower(), []).append(name)
    return layers


def _print_roles(artwork: Artwork) -> None:
    from pcbscope.cam.selection import ROLES

    for role in ROLES:
        print_line(f"  {role:8} {', '.join(artwork.files.get(role, ['none']))}")
    if net_count := len({point.name for point in artwork.net_points}):
        print_line(f"  {'nets':8} {net_count} named in {artwork.files.get('netlist', artwork.files['copper'])[0]}")
    for note in artwork.notes:
        print_line(f"  Note: {note}")

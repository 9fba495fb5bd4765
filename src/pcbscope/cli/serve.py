"""The `serve` command."""

from pathlib import Path
from typing import Annotated

import typer

from pcbscope.cli.options import require_extra
from pcbscope.cli.output import print_line


def run_station(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    data_directory: Annotated[
        Path, typer.Option("--data", metavar="DIR", help="Where boards and results are stored.")
    ] = Path("station-data"),
    watch_directory: Annotated[
        Path | None, typer.Option("--watch", metavar="DIR", help="Inspect what arrives as PRODUCT/LOT/SERIAL_SIDE.jpg.")
    ] = None,
    database_url: Annotated[
        str | None,
        typer.Option(
            "--database",
            metavar="URL",
            envvar="PCBSCOPE_DATABASE",
            help="postgresql://... By default, SQLite in --data.",
        ),
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(metavar="TEXT", envvar="PCBSCOPE_TOKEN", help="Guards pages, API and images.")
    ] = None,
    host_names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A DNS name under which the station is reached."),
    ] = None,
    max_upload_mb: Annotated[int, typer.Option(min=1, metavar="N", help="A larger upload gets 413.")] = 256,
    max_queue_length: Annotated[
        int, typer.Option("--max-queue", min=1, metavar="N", help="Uploads at once. One more gets 429.")
    ] = 32,
) -> None:
    """Run the inspection station: HTTP service, review page and lot statistics."""
    require_extra("station")
    from pcbscope.station.server import run_server
    from pcbscope.station.settings import Settings

    def print_url(url: str) -> None:
        print_line(f"The station is at {url} and stores its data in {data_directory.resolve()}. Ctrl-C stops it.")

    settings = Settings(
        data_directory=data_directory,
        database_url=database_url,
        host=host,
        port=port,
        token=token,
        host_names=tuple(host_names or ()),
        watch_directory=watch_directory,
        max_upload_mb=max_upload_mb,
        max_queue_length=max_queue_length,
    )
    run_server(settings, print_url)

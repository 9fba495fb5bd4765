"""The `pcbscope` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
import traceback

import typer

from pcbscope.cli import data
from pcbscope.cli.diagnose import diagnose_capture
from pcbscope.cli.evaluate import evaluate_models, list_models
from pcbscope.cli.inspect import inspect_images, run_demo
from pcbscope.cli.output import EXIT_ERROR, print_line
from pcbscope.cli.reference import prepare_reference
from pcbscope.cli.serve import run_station
from pcbscope.cli.train import export, train
from pcbscope.core.errors import PcbscopeError

app = typer.Typer(
    help="Finds defects on bare printed circuit boards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(run_demo)
app.command("inspect")(inspect_images)
app.command("diagnose")(diagnose_capture)
app.command("reference")(prepare_reference)
app.command("models")(list_models)
app.command("evaluate")(evaluate_models)
app.command("train")(train)
app.command("export")(export)
app.command("serve")(run_station)
app.add_typer(data.app, name="data")


def _reduce_startup_time() -> None:
    """Startup and shutdown dominate the time for one image. These settings affect the whole process."""
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # OpenVINO runs without its converter


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _reduce_startup_time()
    try:
        app(arguments, prog_name="pcbscope")
    except PcbscopeError as error:
        print_line(f"error: {error}", error=True)
    except OSError as error:
        print_line(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", error=True)
    except Exception:
        # Python would exit with 1, which here means that a board was inspected and failed.
        traceback.print_exc()
    sys.exit(EXIT_ERROR)

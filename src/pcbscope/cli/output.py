"""Exit statuses and terminal output."""

import sys
from collections.abc import Iterable, Sequence

EXIT_PASS = 0
EXIT_DEFECTS = 1
EXIT_ERROR = 2
_UNLIMITED_WIDTH = 10**6


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items`, with a progress bar if standard error is a terminal. `total` defaults to their length."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Rich prints standard output above the bar on its own stream, which is right only if that is the terminal too.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        yield from progress.track(items, total, description=escape(_escape_control_characters(description)))


def print_line(line: str, error: bool = False) -> None:
    """Print `line` to standard output, or with `error` to standard error."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    encoded = _escape_control_characters(line).encode(encoding, "backslashreplace")
    print(encoded.decode(encoding), file=stream, flush=True)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` in aligned columns, one line each."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(_escape_control_characters(cell)) for cell in row))
    for segments in Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False):
        print_line("".join(segment.text for segment in segments).rstrip())


def _escape_control_characters(text: str) -> str:
    """File and class names may hold escape sequences, which a terminal would execute."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

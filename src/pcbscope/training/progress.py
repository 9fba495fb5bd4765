"""Shows a run's progress on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from pcbscope.training.checkpoint import RunState
from pcbscope.training.trainer import ProgressCallback


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar in a terminal, and prints a line at the start and after each validation."""
    with Progress(console=Console(stderr=True), refresh_per_second=2, transient=True) as progress:
        task = progress.add_task("Loading images", total=None)
        has_started = False

        def update_progress(completed_fraction: float, loss: float, state: RunState) -> None:
            nonlocal has_started
            description = f"Step {state.step}, loss {loss:.2f}"
            progress.update(task, total=1, completed=completed_fraction, description=description)
            if not has_started:
                has_started = True
                progress.console.print(f"Training from step {state.step}")
            if state.history and (metrics := state.history[-1])["step"] == state.step:
                progress.console.print(
                    f"Step {state.step}, {state.seconds / 60:.1f} min: loss {loss:.2f}, "
                    f"validation AP50 {metrics['ap50'] * 100:.1f}, AP50:95 {metrics['ap50_95'] * 100:.1f}"
                )

        yield update_progress

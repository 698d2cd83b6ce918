"""A progress bar on standard error, for terminals and for work that takes a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_QUIET_SECONDS = 0.5


@contextmanager
def round_progress(label: str = "Sealed sums") -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the round under way. How many will come is not known."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, start = bar.add_task(label, total=None), time.monotonic()

    def on_round(round: int) -> None:
        bar.update(task, description=f"{label}: round {round}" if round else f"{label}: set-up")
        if console.is_terminal and time.monotonic() - start > _QUIET_SECONDS:
            bar.start()

    try:
        yield on_round
    finally:
        if bar.live.is_started:
            bar.stop()

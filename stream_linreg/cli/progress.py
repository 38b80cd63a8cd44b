"""A progress bar for commands that read files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, float | None], None] | None]:
    """Gives the `on_progress` for `read_file`, or None where standard error is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return

    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rows]:,} rows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=None, rows=0)

    def show(rows: int, share: float | None) -> None:
        bar.update(task, rows=rows, completed=share, total=None if share is None else 1)

    with bar:
        yield show

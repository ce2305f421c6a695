"""The progress bar, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

# Takes the stage's name, its progress from 0 to 1, and a note.
Show = Callable[[str, float, str], None]


def is_wanted(verbose: bool | int | str) -> bool:
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return bool(is_terminal if verbose == "auto" else verbose)


def _logger() -> Show:
    """A log has no bar to redraw, so it gets a line for each tenth of a stage."""
    last = None

    def show(stage: str, done: float, note: str) -> None:
        nonlocal last
        if last != (last := (stage, int(10 * done))):
            print(f"{stage} {done:.0%} {note}".rstrip(), file=sys.stderr, flush=True)

    return show


@contextlib.contextmanager
def progress_bar(verbose: bool | int | str) -> Iterator[Show | None]:
    if not is_wanted(verbose):
        yield None
        return
    if not is_wanted("auto"):
        yield _logger()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}"),
    )
    with progress.Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task("fit", total=1, note="")

        def show(stage: str, done: float, note: str) -> None:
            bar.update(task, description=stage, completed=done, note=note, refresh=True)

        yield show

"""The command line. Heavy libraries are imported inside the commands, so that --help is quick."""

import sys
import warnings

import typer

from boltzkit.cli.commands import app
from boltzkit.cli.printing import holding_notes, say
from boltzkit.storage import ranks

# Under torchrun all ranks work on these commands. The first runs any other alone.
_SHARED = {"fit", "score", "compare"}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not ranks.is_first() and _SHARED.isdisjoint(arguments[:1]):
        sys.exit(0)
    with warnings.catch_warnings(), holding_notes() as notes:
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            status = app(arguments or ["--help"], prog_name="boltzkit", standalone_mode=False)
        except (typer.TyperException, ValueError, OSError, MemoryError, ImportError) as error:
            text = error.format_message() if isinstance(error, typer.TyperException) else str(error)
            notes.clear()
            print("boltzkit: " + " ".join(text.split()), file=sys.stderr)
            status = 2
    sys.exit(status or 0)

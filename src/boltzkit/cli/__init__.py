"""The command line. Heavy libraries are imported inside the commands, so that --help is quick."""

import sys
import warnings

import typer

from boltzkit.cli.commands import app
from boltzkit.cli.printing import holding_notes, say
from boltzkit.storage import ranks


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not ranks.is_first() and arguments[:1] != ["fit"]:
        sys.exit(0)  # Under torchrun only a fit is shared, and the rest is done once.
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

"""The command line. Heavy libraries are imported inside the commands, so that --help is quick."""

import sys
import warnings

from boltzkit.cli import process

# Under torchrun all ranks work on these commands. The first runs any other alone.
_SHARED = {"fit", "score", "compare"}


def run(arguments: list[str]) -> int:
    """Run a command in this process, and give its exit status."""
    import typer

    from boltzkit.cli.commands import app
    from boltzkit.cli.printing import holding_notes, say
    from boltzkit.storage import ranks

    if not ranks.is_first() and _SHARED.isdisjoint(arguments[:1]):
        return 0
    with warnings.catch_warnings(), holding_notes() as notes:
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            return app(arguments or ["--help"], prog_name="boltzkit", standalone_mode=False) or 0
        except (typer.TyperException, ValueError, OSError, MemoryError, ImportError) as error:
            text = error.format_message() if isinstance(error, typer.TyperException) else str(error)
            notes.clear()
            print("boltzkit: " + " ".join(text.split()), file=sys.stderr)
            return 2


def main() -> None:
    process.run_alone(lambda: run(sys.argv[1:]))

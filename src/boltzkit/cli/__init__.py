"""The command line. Heavy libraries are imported inside the commands, so that --help is quick."""

import sys
import warnings
from typing import NoReturn

import typer

from boltzkit.cli.commands import app
from boltzkit.cli.printing import say


def _fail(message: str) -> NoReturn:
    print("boltzkit: " + " ".join(message.split()), file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            status = app(arguments or ["--help"], prog_name="boltzkit", standalone_mode=False)
    except typer.TyperException as error:
        _fail(error.format_message())
    except (ValueError, OSError, MemoryError, ImportError) as error:
        _fail(str(error))
    sys.exit(status or 0)

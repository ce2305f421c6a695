"""The command line. Heavy libraries are imported inside the commands, so that --help is quick."""

import sys
from typing import NoReturn

import typer

from boltzkit.cli.commands import app


def _fail(message: str, status: int = 2) -> NoReturn:
    print("boltzkit: " + " ".join(message.split()), file=sys.stderr)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = app(arguments or ["--help"], prog_name="boltzkit", standalone_mode=False)
    except typer.TyperException as error:
        _fail(error.format_message())
    except (ValueError, OSError, MemoryError) as error:
        _fail(str(error))
    sys.exit(status or 0)

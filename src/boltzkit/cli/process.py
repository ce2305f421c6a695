"""Starting and ending the process quickly. Most of a small command's time would go on these."""

import atexit
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn


def with_libraries[**Options](command: Callable[Options, None]) -> Callable[Options, None]:
    """Import the libraries first, and hide their half a million objects from the collector."""

    @functools.wraps(command)
    def started(*given: Options.args, **named: Options.kwargs) -> None:
        if not gc.isenabled():
            importlib.import_module("boltzkit.estimators.base")
            gc.freeze()
            gc.enable()
        command(*given, **named)

    return started


def run_alone(work: Callable[[], int]) -> NoReturn:
    """Give the process to `work`, and end it with that status without taking PyTorch apart."""
    status = 1

    @atexit.register  # The first to be registered is the last to run.
    def leave() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status)

    gc.disable()
    try:
        status = work()
    except SystemExit as ended:
        status = int(ended.code or 0)
    sys.exit(status)

"""Starting and ending the process quickly. Most of a small command's time would go on these."""

import atexit
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

# Each is imported by its own package, takes long, and is of no use to a command.
_UNUSED = {"torch._meta_registrations", "numpy.f2py", "numpy.testing"}
_LIBRARIES = "boltzkit.estimators.base", "boltzkit.cli.writing"


class _Postponed(SourceFileLoader):
    """Runs a module when a name is first wanted of it.

    importlib's LazyLoader would run it when PyTorch asks every module for its file.
    """

    def exec_module(self, module: ModuleType) -> None:
        def wake(name: str) -> Any:
            del vars(module)["__getattr__"]
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = wake


class _Postponer:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _UNUSED else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Postponed(name, spec.loader.path)
        return spec


def with_libraries[**Options](command: Callable[Options, None]) -> Callable[Options, None]:
    """Import the libraries first, and hide their half a million objects from the collector."""

    @functools.wraps(command)
    def started(*given: Options.args, **named: Options.kwargs) -> None:
        if not gc.isenabled():
            for name in _LIBRARIES:
                importlib.import_module(name)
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
    sys.meta_path.insert(0, _Postponer())
    try:
        status = work()
    except SystemExit as ended:
        status = int(ended.code or 0)
    sys.exit(status)

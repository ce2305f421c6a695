"""Turning the failures of the libraries that parse files into messages that name the file."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def parsing(name: Any, what: str) -> Iterator[None]:
    """Around a library's call. Parsers raise errors of every class on a damaged file."""
    try:
        yield
    except MemoryError, PermissionError:
        raise
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except Exception as error:
        cause = str(error).strip() or type(error).__name__
        raise ValueError(f"{name} is damaged, or is not {what}: {cause}") from error

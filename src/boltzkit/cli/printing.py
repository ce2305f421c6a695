"""Results go to standard output, and everything else to standard error."""

import contextlib
import json
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from boltzkit.storage import ranks

_held: list[str] | None = None


def say(message: str) -> None:
    if not ranks.is_first():
        return
    if _held is None:
        print(message, file=sys.stderr)
    else:
        _held.append(message)


def stop_holding() -> None:
    global _held
    notes, _held = _held or [], None
    for note in notes:
        say(note)


@contextlib.contextmanager
def holding_notes() -> Iterator[list[str]]:
    """Off a terminal, notes wait for the end, so that a script gets a mistake as one line."""
    global _held
    notes = list[str]()
    _held = None if sys.stderr.isatty() else notes
    try:
        yield notes
    finally:
        stop_holding()


def parts_of(value: Any) -> dict[Any, Any] | None:
    """The named parts of a mapping, a dataclass or a named tuple."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    return dict(value) if isinstance(value, Mapping) else None


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if (parts := parts_of(value)) is not None:
        return {str(name): _plain(part) for name, part in parts.items()}
    if hasattr(value, "columns"):
        return _plain(value.astype(object).where(value.notna(), None).to_dict("records"))
    value = value.toarray() if hasattr(value, "toarray") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), default=str), flush=True)


def print_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(facts)
    for name, value in _plain(facts).items():
        is_nested = isinstance(value, dict | list)
        print(f"{name:23} {json.dumps(value, default=str) if is_nested else value}")

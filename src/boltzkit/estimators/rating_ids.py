"""User and item ids of any hashable type, as codes and in model files."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boltzkit.storage.ratings import Codes

MISSING, UNSEEN = -1, -2
_BLOCK = 2**22
_NEVER_MISSING = int | str | np.int32 | np.int64
# The types that JSON lacks, each with its way to text and back. A subclass precedes its base.
_TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "time": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
}


def as_column(ids: Iterable[Any]) -> NDArray[Any]:
    """An array that keeps each id's type, where NumPy would make text of mixed ones."""
    return np.fromiter(ids, object)


def _to_json(id_: Any) -> Any:
    id_ = id_.item() if isinstance(id_, np.generic) else id_
    if id_ is None or isinstance(id_, str | int | float):
        return id_
    if isinstance(id_, tuple):
        return [_to_json(part) for part in id_]
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(id_, kind):
            return {tag: write(id_)}
    raise ValueError(
        f"A model file cannot hold the id {id_!r}, of the type {type(id_).__name__}. "
        "Use numbers, text, bytes, dates, UUIDs or tuples of these."
    )


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        ((tag, text),) = value.items()
        return _TAGGED[tag][2](text)
    return tuple(map(_from_json, value)) if isinstance(value, list) else value


class Ids:
    """Numbers ids in the order in which they first appear."""

    def __init__(self, ids: Iterable[Any] = ()) -> None:
        self._codes = {id_: code for code, id_ in enumerate(ids)}

    def __len__(self) -> int:
        return len(self._codes)

    def codes(self, column: NDArray[Any], learn: bool = False) -> Codes:
        """Each id's code, `MISSING` or, unless new ids are learned, `UNSEEN`."""
        codes, known = np.empty(len(column), np.int32), self._codes
        if not learn and len(column) == 1 and isinstance(only := column[0], _NEVER_MISSING):
            return np.array([known.get(only, UNSEEN)], np.int32)
        for first in range(0, len(column), _BLOCK):
            local, distinct = pd.factorize(column[first : first + _BLOCK])
            # As a list of NumPy's, times in nanoseconds would be integers.
            ids = (pd.Index(distinct) if distinct.dtype.kind in "mM" else distinct).tolist()
            found = [
                known.setdefault(i, len(known)) if learn else known.get(i, UNSEEN) for i in ids
            ]
            codes[first : first + _BLOCK] = np.array([*found, MISSING], np.int32)[local]
        return codes

    def array(self) -> NDArray[Any]:
        """The ids by code: integers if all of them are, and otherwise objects."""
        ids = as_column(self._codes)
        if all(type(id_) is int and abs(id_) < 2**63 for id_ in ids):
            return ids.astype(np.int64)
        return ids

    def to_bytes(self) -> NDArray[np.uint8]:
        return np.frombuffer(json.dumps([_to_json(id_) for id_ in self._codes]).encode(), np.uint8)

    @classmethod
    def from_bytes(cls, array: NDArray[np.uint8]) -> Self:
        return cls(map(_from_json, json.loads(array.tobytes())))

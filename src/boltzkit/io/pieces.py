"""The cells of a text table, parsed by pandas a piece at a time so that none is held twice."""

import contextlib
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from boltzkit.io.table_layout import MISSING, Layout, is_value

Columns = dict[int, "pd.Series[Any]"]
_WHOLE = re.compile(r"[-+]?\d+\s*")
_SAMPLE_ROWS, _PIECE_CELLS, _FEWEST_ROWS, _EXACT = 200, 2**20, 2048, 2**53


@contextlib.contextmanager
def _reader(file: BinaryIO, layout: Layout, **options: Any) -> Iterator[Any]:
    file.seek(0)
    # pandas only warns when it drops the extra cells of a first row that is too long.
    with (
        warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
        pd.read_csv(
            file, sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal="." if layout.separator == "," else layout.decimal, skiprows=layout.n_skipped,
            names=range(layout.width), index_col=False, skipinitialspace=True,
            skip_blank_lines=False, keep_default_na=False, low_memory=False,
            chunksize=max(_FEWEST_ROWS, _PIECE_CELLS // layout.width), **options,
        ) as reader,
    ):  # fmt: skip
        yield reader


def first_cells(file: BinaryIO, layout: Layout) -> dict[int, list[str]]:
    """For each place, the distinct cells of its first rows that are not gaps."""
    with _reader(file, layout, nrows=_SAMPLE_ROWS, dtype=object, na_values=MISSING) as reader:
        sample = reader.read(_SAMPLE_ROWS).to_numpy()
    return {n: [x for x in set(own) if isinstance(x, str)] for n, own in enumerate(sample.T)}


class _Numbers:
    """A column that grows in place. It `is_faithful` while that loses nothing of its cells."""

    def __init__(self, is_whole: bool) -> None:
        self._bytes, self._type = bytearray(), np.dtype(np.int64)
        self._is_whole, self.is_faithful = is_whole, True

    def add(self, piece: pd.Series[Any]) -> None:
        kinds = piece.dtype.kind + self._type.kind * bool(self._bytes)
        if not (set(kinds) <= set("if") or kinds in ("b", "bb", "u", "uu")):
            self.is_faithful = False
            return
        values = piece.to_numpy()
        if not self._bytes:
            self._type = values.dtype
        elif kinds == "fi":
            self._bytes, self._type = bytearray(self._values().astype(float)), values.dtype
        self._bytes += np.ascontiguousarray(values, self._type).data

    def _values(self) -> Any:
        return np.frombuffer(self._bytes, self._type)

    def finish(self) -> pd.Series[Any]:
        """Gaps leave whole numbers whole."""
        column = pd.Series(self._values(), copy=False)
        if self._is_whole and self._type.kind == "f":
            if column.abs().max() >= _EXACT:
                self.is_faithful = False
            elif ((column == column.round()) | column.isna()).all():
                return column.astype("Int64")
        return column


class _Texts:
    def __init__(self) -> None:
        self._pieces, self.is_faithful = list["pd.Series[Any]"](), True

    def add(self, piece: pd.Series[Any]) -> None:
        self.is_faithful &= pd.api.types.infer_dtype(piece) == "string" or bool(piece.isna().all())
        if self.is_faithful:
            self._pieces.append(piece.astype("string").str.strip())

    def finish(self) -> pd.Series[Any]:
        return pd.concat(self._pieces or [pd.Series([], dtype="string")], ignore_index=True)


def _gather(reader: Any, growing: Mapping[int, _Numbers | _Texts]) -> Columns:
    for piece in reader:
        for place, cells in piece.items():
            if place in growing and growing[place].is_faithful:
                growing[place].add(cells)
    finished = {place: column.finish() for place, column in growing.items()}
    return {place: column for place, column in finished.items() if growing[place].is_faithful}


def parse(
    file: BinaryIO, layout: Layout, seen: Mapping[int, list[str]], kept: Collection[int]
) -> Columns:
    """As numbers the columns that are `seen` to start as plain ones, and the others as text.

    pandas is twice as quick when it chooses the types, so they are named only where it chose badly.
    """
    are_values = {place: all(map(is_value, own)) for place, own in seen.items()}
    texts = {
        place for place, own in seen.items() if place in kept or not (own and are_values[place])
    }
    growing = {
        place: _Texts() if place in texts else _Numbers(all(map(_WHOLE.fullmatch, own)))
        for place, own in seen.items()
    }
    missing = {n: [""] if n in texts else MISSING for n in range(layout.width)}
    named = {place: "string" for place in texts if are_values[place]}
    with _reader(file, layout, dtype=named, na_values=missing) as reader:
        columns = _gather(reader, growing)
    if again := [place for place in seen if place not in columns]:
        as_text = dict.fromkeys(again, "string")
        with _reader(
            file, layout, dtype=as_text, na_values=missing | dict.fromkeys(again, ("",))
        ) as reader:
            columns |= _gather(reader, {place: _Texts() for place in again})
    return {place: columns[place] for place in seen}

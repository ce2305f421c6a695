"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from boltzkit.io import cells, pieces
from boltzkit.io.recipe import Name
from boltzkit.io.table_layout import Layout, find_layout

_FOOTERS = ("total", "totals", "grand total", "sum", "mean", "average")
_NOTE = re.compile(r"[#*`(©]|(sources?|notes?)\b", re.IGNORECASE)
# As numbers, these would lose their leading zeros or their last digits.
_CODE = re.compile(r"0\d+|\d{20,}")
_MOST_NOTE_LINES = 30

# Picks, from the names of all columns, those whose cells are kept as they are spelled.
Verbatim = Callable[[Sequence[Name]], Collection[Name]]
# New values by record and cell, each counted from 0 in the file.
Changes = Mapping[int, Mapping[int, Any]]


@dataclass(frozen=True)
class Table:
    """Where it was read cell by cell, `records` and `places` find each row and column there.

    Where several were joined, `files` names that of each row.
    """

    frame: pd.DataFrame
    path: Path | None = None
    key: str | None = None
    layout: Layout | None = None
    records: Any = None
    places: Sequence[int] = ()
    files: pd.DataFrame | None = None


def _name_columns(layout: Layout, seen: Mapping[int, list[str]], name: str) -> dict[int, Name]:
    """The name of the column at each place. Without a header, they are numbered."""
    places = range(0, layout.width, 1 + (layout.separator == ":"))
    if layout.header is None:
        return {place: number for number, place in enumerate(places)}
    names = {n: cells.restore(layout.header[n]) or f"column {n + 1}" for n in places}
    commonest, count = Counter(names.values()).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{name} has {count} columns named {commonest!r}. Give each its own name.")
    used = [n for n in places if layout.header[n] or seen[n]]
    is_numbered = [names[n] for n in used] == [str(number) for number in range(len(used))]
    return {n: used.index(n) if is_numbered and n in used else names[n] for n in places}


def _read_cells(
    file: BinaryIO, name: str, layout: Layout, verbatim: Verbatim
) -> tuple[dict[int, Name], dict[int, pd.Series[Any]]]:
    seen = pieces.first_cells(file, layout)
    names = _name_columns(layout, seen, name)
    used = [n for n in names if seen[n] or (layout.header and layout.header[n])]
    real = used if layout.header else [n for n in names if n <= max(used, default=0)]
    wanted = set(verbatim([names[n] for n in real]))
    kept = {n for n in names if names[n] in wanted or any(map(_CODE.fullmatch, seen[n]))}
    columns = pieces.parse(file, layout, {place: seen[place] for place in names}, kept)
    for place, column in columns.items():
        if column.dtype.kind not in "biuf":
            where = f"Column {repr(names[place]) if layout.header else place + 1} of {name}"
            columns[place] = (
                cells.as_labels(column)
                if place in kept
                else cells.as_numbers(column, where, layout.n_skipped + 1, layout.decimal)
            )
    return names, columns


def _refuse_footer(first: pd.Series[Any], name: str) -> None:
    if str(label := first.iloc[-1]).strip(" :").lower() in _FOOTERS and (first == label).sum() == 1:
        raise ValueError(
            f"{name} ends with a row labelled {label!r}, which is not data. Remove it."
        )


def _refuse_footnote(frame: pd.DataFrame, records: Any, name: str) -> None:
    """Lone cells at the end that start as notes do, or are words after the only blank row."""
    tail = frame.iloc[-_MOST_NOTE_LINES:]
    n_notes = int(tail.iloc[::-1, 1:].isna().all(axis=1).cummin().sum())
    if not 0 < n_notes < len(tail):
        return
    first, start = frame.iloc[:, 0], len(frame) - n_notes
    is_unbroken = records[start - 1] - records[0] == start - 1
    for row in range(start, len(frame)):
        cell = str(first.iloc[row])
        is_set_off = is_unbroken and records[row] > records[row - 1] + 1 and " " in cell
        is_marked = _NOTE.match(cell) and not _NOTE.match(str(first.iloc[start - 1]))
        if (is_set_off or is_marked) and (first == cell).sum() == 1:
            raise ValueError(
                f"Line {records[row] + 1} of {name} has only {cell!r}, which looks like a note "
                "below the table. Remove it."
            )


def read(
    file: BinaryIO, name: str, verbatim: Verbatim, has_header: bool | None, separator: str = ""
) -> Table:
    """Blank rows are left out, and so are empty columns that have no name."""
    try:
        layout = find_layout(file, name, has_header, separator)
        names, columns = _read_cells(file, name, layout, verbatim)
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(f"{name} is not a regular table: {str(error).strip()}") from error
    is_case, places = np.zeros(len(columns[0]), bool), []
    for place, column in columns.items():
        is_case |= (is_filled := column.notna().to_numpy())
        # Without a header, only a separator at the end of every line is not a column.
        is_named = layout.header[place] if layout.header else place < layout.width - 1
        places += [place] * bool(is_named or is_filled.any())
    if not is_case.any():
        raise ValueError(f"{name} has no rows of data.")
    records = pd.RangeIndex(len(is_case)) + layout.n_skipped
    # Column by column, so that the table is never held twice.
    rows = slice(None) if is_case.all() else is_case
    arrays = {names[place]: cells.plainest(columns.pop(place)[rows]) for place in places}
    frame = pd.DataFrame(arrays, copy=False)
    _refuse_footer(frame.iloc[:, 0], name)
    _refuse_footnote(frame, records := records[rows], name)
    return Table(frame, layout=layout, records=records, places=places)


def write(file: BinaryIO, frame: pd.DataFrame, separator: str) -> None:
    frame = frame.copy(deep=False)
    for number, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufM":
            frame.isetitem(number, np.fromiter(map(cells.inert, frame.iloc[:, number]), object))
    is_named = any(isinstance(name, str) for name in frame.columns)
    header = [str(cells.inert(name)) for name in frame.columns] if is_named else False
    frame.to_csv(file, sep=separator, header=header, index=False)

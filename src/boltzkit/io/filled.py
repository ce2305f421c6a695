"""A table with its gaps filled. In the format that it came in, all else is copied as it was."""

import codecs
import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from boltzkit.estimators.filling import fill_labels
from boltzkit.io import cells, roles, tables
from boltzkit.io.data import Data
from boltzkit.io.delimited import Changes, Table
from boltzkit.io.formats import suffix_of
from boltzkit.io.table_layout import ENCODING, MISSING, Layout
from boltzkit.storage.atomic import replacing

_DIGITS = 6


def _guesses(before: pd.Series[Any], after: pd.Series[Any]) -> list[Any]:
    """The values in a column's gaps. Real ones keep six digits of the column's spread."""
    guesses = after[before.isna().to_numpy()].tolist()
    if after.dtype.kind != "f" or not 0 < (spread := float(after.std())) < math.inf:
        return guesses
    return [round(guess, _DIGITS - 1 - math.floor(math.log10(spread))) for guess in guesses]


def _spelled(value: Any, layout: Layout) -> str:
    if isinstance(value, float):
        value = np.format_float_positional(value, trim="-").replace(".", layout.decimal)
    out = io.StringIO()
    csv.writer(out, delimiter=layout.separator).writerow([cells.inert(value)])
    return out.getvalue().removesuffix("\r\n")


def _records(table: Table, separator: str) -> Iterator[str]:
    """Each record as it is spelled. A quoted cell can run over several lines."""
    assert table.path
    lines = list[str]()

    def kept(source: Iterator[str]) -> Iterator[str]:
        for line in source:
            lines.append(line)
            yield line

    with table.path.open(encoding=ENCODING, newline="") as text:
        for _ in csv.reader(kept(text), delimiter=separator, skipinitialspace=True):
            yield "".join(lines)
            lines.clear()


def _copy_text(file: BinaryIO, table: Table, changes: Changes) -> None:
    assert table.path
    assert table.layout
    separator = table.layout.separator
    mark = re.escape(separator)
    cell = re.compile(rf'((?: *"(?:[^"]|"")*")?[^{mark}]*){mark}')
    with table.path.open("rb") as source:
        file.write(codecs.BOM_UTF8 * (source.read(3) == codecs.BOM_UTF8))
    for number, record in enumerate(_records(table, separator)):
        if number in changes:
            body = record.rstrip("\r\n")
            own = cell.findall(body + separator)
            own += [""] * (max(changes[number]) + 1 - len(own))
            for place, value in changes[number].items():
                if own[place].strip().strip('"').strip() not in MISSING:
                    raise ValueError(f"{table.path} changed while it was being filled.")
                own[place] = _spelled(value, table.layout)
            record = separator.join(own) + record[len(body) :]
        file.write(record.encode())


def write_filled(path: Path, data: Data, filled: pd.DataFrame) -> None:
    """The whole table that `data` came from, with the gaps in its values taken from `filled`."""
    table, order = data.table, np.argsort(data.places)
    frame, changes = table.frame.copy(deep=False), defaultdict[int, dict[int, Any]](dict)
    names = roles.named_like(data.recipe, list(frame.columns))
    for number, name in enumerate(data.recipe.columns or ()):
        before, after = (part.iloc[order, number] for part in (data.values, filled))
        if not (guesses := _guesses(before, after)):
            continue
        place, rows = names.index(name), np.asarray(data.places)[order][before.isna()]
        is_gap, new = frame.iloc[:, place].isna(), dict(zip(rows.tolist(), guesses, strict=True))
        column = [new.get(row) for row in np.flatnonzero(is_gap).tolist()]
        frame.isetitem(place, fill_labels(frame.iloc[:, place], column))
        for row, guess in new.items() if table.layout else ():
            changes[int(table.records[row])][table.places[place]] = guess
    is_copied = table.layout and table.layout.separator not in " :"
    if not (is_copied and suffix_of(path) == suffix_of(table.path)):
        return tables.write(path, Data(frame, passed=table.files))
    with replacing(path) as file:
        if suffix_of(path) == ".xlsx":
            from boltzkit.io.sheet_edits import copy_workbook

            copy_workbook(file, table, changes)
        else:
            _copy_text(file, table, changes)

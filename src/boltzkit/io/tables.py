"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from boltzkit.io.table_layout import ENCODING, MISSING, Layout, find_layout, is_value

_COULD_BE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}"
    r"((,\d{3})+(,\d{3}|\.\d+)|([. ]\d{3})+,\d+|(['\xa0\u202f]\d{3})+([.,]\d+)?)"
)
_FOOTERS = ("total", "totals", "grand total", "sum", "mean", "average")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
# As numbers, these would lose their leading zeros or their last digits.
_CODE = re.compile(r"0\d+|\d{20,}")
_INTEGER = r"-?(0|[1-9]\d{0,17})"


def _parse(path: Path, layout: Layout, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # pandas only warns when it drops the extra cells of a first row that is too long.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame: pd.DataFrame = pd.read_csv(
            path,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            encoding=ENCODING,
            skiprows=layout.n_skipped,
            names=range(layout.width),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            **options,
        )
    return frame


def _as_labels(text: "pd.Series[Any]") -> "pd.Series[Any]":
    """Among labels, None is one. So is NA among other pairs of capitals, as in country codes."""
    others = text[~text.isin(MISSING)].dropna().drop_duplicates()
    is_coded = len(others) and others.str.fullmatch("[A-Z]{2}").all()
    text = text.mask(text.isin(set(MISSING) - {"None", "NA" if is_coded else None}))
    if text.dropna().drop_duplicates().str.fullmatch(_INTEGER).all():
        return text.astype("Int64")
    return text.map(_restore, na_action="ignore").astype("string")


def _as_numbers(cells: "pd.Series[Any]", where: str, first_line: int) -> "pd.Series[Any]":
    """A column of text as numbers, if that is what it mostly holds."""
    text = cells.mask(cells.isin(MISSING))
    if cell := next(filter(_GROUPED.fullmatch, text.dropna().unique()), None):
        raise ValueError(
            f"{where} has {cell!r} on line {text.isin([cell]).argmax() + first_line}. "
            "Save its numbers with no grouping of thousands."
        )
    plain = text.str.lower().replace({"true": "1", "false": "0"}).str.replace(",", ".")
    numbers = pd.to_numeric(plain, errors="coerce")
    stray = text[numbers.isna() & text.notna()]
    if len(stray) > numbers.notna().sum() or numbers.isna().all():
        return _as_labels(cells)
    if len(stray):
        raise ValueError(
            f"{where} holds numbers, but line {stray.index[0] + first_line} has "
            f"{stray.iloc[0]!r}. Correct it, leave it blank if it is missing, or name the column "
            "as categorical."
        )
    commas = text[text.str.contains(",", na=False)]
    if len(commas) and commas.str.fullmatch(_COULD_BE_THOUSANDS).all():
        raise ValueError(
            f"{where} has {commas.iloc[0]!r} on line {commas.index[0] + first_line}, whose comma "
            "could mark decimals or thousands. Save it with decimal points and no grouping."
        )
    is_boolean = text.dropna().str.lower().isin(("true", "false")).all()
    return numbers.astype("boolean") if is_boolean else numbers


def _read_cells(path: Path, layout: Layout, labels: Collection[Any] | bool) -> pd.DataFrame:
    """pandas reads the columns that start as plain numbers. The others are converted from text."""
    sample = _parse(path, layout, nrows=200, dtype=str, na_values=MISSING)
    names: Sequence[Any] = [*map(_restore, layout.header or ())] or range(layout.width)
    verbatim, texts = set(), set()
    for number, name in enumerate(names):
        cells = sample[number].dropna().unique()
        is_named = labels if isinstance(labels, bool) else str(name) in map(str, labels)
        if is_named or any(map(_CODE.fullmatch, cells)):
            verbatim.add(number)
        if number in verbatim or not (len(cells) and all(map(is_value, cells))):
            texts.add(number)
    frame = _parse(
        path, layout, dtype=dict.fromkeys(texts, "string"), dtype_backend="numpy_nullable",
        na_values={n: [""] if n in texts else MISSING for n in range(layout.width)},
    )  # fmt: skip
    for number, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            text = frame[number].astype("string").str.strip()
            where = f"Column {repr(names[number]) if layout.header else number + 1} of {path}"
            frame[number] = (
                _as_labels(text)
                if number in verbatim
                else _as_numbers(text, where, layout.n_skipped + 1)
            )
    return frame


def _plainest(column: "pd.Series[Any]") -> Any:
    """Only integers and booleans with gaps need pandas's own types."""
    if column.dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    is_whole = column.dtype.kind in "biu" and not column.hasnans
    return column.to_numpy(column.dtype.type) if is_whole else column.array


def _name_columns(path: Path, frame: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    if header is None:
        # A separator at the end of every line is not a column.
        return frame.iloc[:, :-1] if frame.iloc[:, -1].isna().all() else frame
    kept = [n for n, name in enumerate(header) if name or frame[n].notna().any()]
    names = [_restore(header[n]) or f"column {n + 1}" for n in kept]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path} has {count} columns named {name!r}. Give each its own name.")
    if names == [str(number) for number in range(len(names))]:
        return frame[kept].set_axis(range(len(names)), axis=1)
    return frame[kept].set_axis(names, axis=1)


def read_table(path: Path, labels: Collection[Any] | bool = False) -> pd.DataFrame:
    """Columns are named by the header, or numbered if there is none. Blank rows are left out."""
    try:
        layout = find_layout(path)
        frame = _read_cells(path, layout, labels)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(f"{path} is not a regular table: {str(error).strip()}") from error
    frame = pd.DataFrame({n: _plainest(column) for n, column in frame.dropna(how="all").items()})
    if frame.empty:
        raise ValueError(f"{path} has no rows of data.")
    if (
        str(label := frame.iloc[-1, 0]).strip(" :").lower() in _FOOTERS
        and (frame[0] == label).sum() == 1
    ):
        raise ValueError(
            f"{path} ends with a row labelled {label!r}, which is not data. Remove it."
        )
    return _name_columns(path, frame, layout.header)


def _restore(cell: str) -> str:
    """Undo `_inert`, so that a model reads the tables that it wrote."""
    return cell[1:] if cell.startswith("'") and _inert(cell[1:]) == cell else cell


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_value(cell)
    return f"'{cell}" if is_formula else cell


def write_table(file: BinaryIO, data: Any, separator: str) -> None:
    frame = (
        data.copy() if isinstance(data, pd.DataFrame) else pd.DataFrame(data.reshape(len(data), -1))
    )
    for number, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            frame.isetitem(number, np.fromiter(map(_inert, frame.iloc[:, number]), object))
    is_named = any(isinstance(name, str) for name in frame.columns)
    header = [str(_inert(name)) for name in frame.columns] if is_named else False
    frame.to_csv(file, sep=separator, header=header, index=False)

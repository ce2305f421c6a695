"""Excel workbooks. A sheet's cells are read by the rules of a text table."""

import contextlib
import csv
import io
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.exceptions import IllegalCharacterError

from boltzkit.io import delimited
from boltzkit.io.cells import inert
from boltzkit.io.delimited import Table, Verbatim
from boltzkit.io.errors import parsing

_MOST_XML_BYTES = 2**29
_MOST_ROWS, _MOST_COLUMNS, _MOST_DIGITS = 1_048_576, 16_384, 15


def _open(path: Path, **options: Any) -> Any:
    with parsing(path, "an Excel workbook"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > _MOST_XML_BYTES:
        raise ValueError(
            f"{path} unpacks to {size / 2**20:,.0f} MiB, and the limit is "
            f"{_MOST_XML_BYTES // 2**20} MiB. Save the sheet as CSV."
        )
    with parsing(path, "an Excel workbook"):
        return openpyxl.load_workbook(path, **options)


def _values(sheet: Any) -> dict[tuple[int, int], Any]:
    """By row and column. `iter_rows` would make every cell up to the last one with a style."""
    return {place: cell.value for place, cell in sheet._cells.items() if cell.value is not None}


def _choose_sheet(book: Any, path: Path, key: str | None) -> Any:
    used = {sheet.title: sheet for sheet in book.worksheets if _values(sheet)}
    shown = [title for title, sheet in used.items() if sheet.sheet_state == "visible"]
    if not used:
        raise ValueError(f"{path} is empty.")
    if key not in used and (key is not None or len(shown) != 1):
        problem = f"has {len(used)} sheets" if key is None else f"has no data in a sheet {key!r}"
        raise ValueError(
            f"{path} {problem}. Name one as {path.name}:SHEET, from {', '.join(map(repr, used))}."
        )
    return used[key or shown[0]]


def _refuse_uncomputed(path: Path, sheet: Any) -> None:
    """A program that does not compute formulas saves them with no result, which is not a gap."""
    blanks = [
        cell for cell in sheet._cells.values() if cell.value is None and cell.data_type == "n"
    ]
    formulas = _open(path)[sheet.title] if blanks else None
    for cell in blanks:
        if formulas[cell.coordinate].data_type == "f":  # type: ignore[index]
            raise ValueError(
                f"The formula in {cell.coordinate} of {path} has no saved result. Open the file "
                "in a spreadsheet and save it."
            )


def _as_text(values: dict[tuple[int, int], Any]) -> BinaryIO:
    n_rows, n_columns = (max(place[side] for place in values) for side in (0, 1))
    used, text = {row for row, _ in values}, io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    for row in range(1, n_rows + 1):
        columns = range(1, n_columns + 1) if row in used else ()
        writer.writerow([inert(values.get((row, column))) for column in columns])
    return io.BytesIO(text.getvalue().encode())


def read(path: Path, key: str | None, verbatim: Verbatim, has_header: bool | None) -> Table:
    # openpyxl warns of the features that it would not save, which reading does not need.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        sheet = _choose_sheet(_open(path, data_only=True), path, key)
        _refuse_uncomputed(path, sheet)
    values = _values(sheet)
    for area in sheet.merged_cells.ranges:  # A label that is merged down holds for all its rows.
        if area.min_col == area.max_col and (top := (area.min_row, area.min_col)) in values:
            values |= dict.fromkeys(area.cells, values[top])
    table = delimited.read(_as_text(values), str(path), verbatim, has_header, "\t")
    return replace(table, key=sheet.title)


def _set(cell: Any, value: Any) -> Any:
    """Text stays text, and so does a whole number with more digits than Excel keeps."""
    is_long = isinstance(value, int) and abs(value) >= 10**_MOST_DIGITS
    is_zoned = getattr(value, "tzinfo", None) is not None
    try:
        cell.value = str(value) if is_long or is_zoned else value
    except IllegalCharacterError as error:
        raise ValueError(f"A workbook cannot hold the text {value!r}. Use .csv.") from error
    if isinstance(cell.value, str):
        cell.data_type = "s"
    return cell


def write(file: BinaryIO, frame: pd.DataFrame) -> None:
    if len(frame) >= _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"A sheet holds {_MOST_ROWS - 1:,} rows of {_MOST_COLUMNS:,} columns, and this table "
            f"has {len(frame):,} of {frame.shape[1]:,}. Use .csv or .parquet."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    is_named = any(isinstance(name, str) for name in frame.columns)
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    with contextlib.ExitStack() as on_error:
        on_error.callback(sheet.close)
        for row in [list(frame.columns)] * is_named + rows:
            sheet.append([_set(WriteOnlyCell(sheet), value) for value in row])
        on_error.pop_all()
    book.save(file)

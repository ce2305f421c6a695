"""Setting cells in a workbook's XML. Saving it through openpyxl would drop the results of its
formulas, and whatever else openpyxl does not know."""

import contextlib
import re
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter

from boltzkit.io.delimited import Changes, Table

# Text in XML never holds a bare "<", so a tag cannot be mistaken.
_ROW, _CELL = (
    re.compile(rf"(<((?:\w+:)?){tag}\b[^>]*?)(?:/>|>(.*?)</\2{tag}>)", re.DOTALL)
    for tag in ("row", "c")
)
_FORMULA = re.compile(r"<(\w+:)?f\b")
_CALCULATION = re.compile(r"(<(?:\w+:)?calcPr\b)([^>]*>)")


def _attribute(tag: str, name: str) -> str | None:
    match = re.search(rf"""\s{name}=["']([^"']*)""", tag)
    return match[1] if match else None


def _cells(row: str) -> dict[int, str]:
    """By column, from 0. A cell that does not name its place follows the one before."""
    found, column = {}, -1
    for match in _CELL.finditer(row):
        place = _attribute(match[1], "r")
        column = coordinate_to_tuple(place)[1] - 1 if place else column + 1
        found[column] = match[0]
    return found


def _cell(prefix: str, place: str, like: str, value: Any) -> str:
    style = _attribute(like.partition(">")[0], "s")
    start = f'<{prefix}c r="{place}"' + (f' s="{style}"' if style else "")
    if isinstance(value, bool):
        return f'{start} t="b"><{prefix}v>{value:d}</{prefix}v></{prefix}c>'
    if isinstance(value, int | float):
        return f"{start}><{prefix}v>{value!r}</{prefix}v></{prefix}c>"
    text = f'<{prefix}t xml:space="preserve">{escape(str(value))}</{prefix}t>'
    return f'{start} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'


def _edit_row(row: re.Match[str], record: int, values: Mapping[int, Any], above: str) -> str:
    """A new cell takes the style of the one `above`. A formula is never replaced."""
    start, prefix, cells, styled = row[1], row[2], _cells(row[3] or ""), _cells(above)
    for column, value in values.items():
        if not _FORMULA.search(cells.get(column, "")):
            like = cells.get(column) or styled.get(column, "")
            cells[column] = _cell(
                prefix, f"{get_column_letter(column + 1)}{record + 1}", like, value
            )
    start = re.sub(r"""\sspans=["'][^"']*["']""", "", start)
    rest = _CELL.sub("", row[3] or "")
    return f"{start}>{''.join(cells[column] for column in sorted(cells))}{rest}</{prefix}row>"


def _edit_sheet(xml: str, changes: Changes, first_record: int) -> str:
    record, above = -1, ""

    def edit(row: re.Match[str]) -> str:
        nonlocal record, above
        number = _attribute(row[1], "r")
        record = int(number) - 1 if number else record + 1
        new = _edit_row(row, record, changes[record], above) if record in changes else row[0]
        above = new if record >= first_record else ""
        return new

    return _ROW.sub(edit, xml)


def _recalculating(xml: str) -> str:
    """So that formulas take in the new values when the workbook is opened."""
    xml = re.sub(r"""\sfullCalcOnLoad=["']\w+["']""", "", xml)
    return _CALCULATION.sub(r'\1 fullCalcOnLoad="1"\2', xml)


def copy_workbook(file: BinaryIO, table: Table, changes: Changes) -> None:
    assert table.path
    with contextlib.closing(openpyxl.load_workbook(table.path, read_only=True)) as book:
        sheet = book[table.key]._worksheet_path
    with zipfile.ZipFile(table.path) as old, zipfile.ZipFile(file, "w") as new:
        for member in old.infolist():
            content = old.read(member)
            if member.filename == sheet:
                content = _edit_sheet(content.decode(), changes, table.records[0]).encode()
            elif member.filename == "xl/workbook.xml":
                content = _recalculating(content.decode()).encode()
            new.writestr(member, content)

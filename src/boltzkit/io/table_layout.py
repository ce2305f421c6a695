"""Working out a text table's separator, its title lines and its header from its first rows."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

ENCODING = "utf-8-sig"
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
# A comma comes after the separators that leave it free to be a decimal mark.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 200
_VALUE = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|true|false", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
_DOUBLE_COLONS = re.compile(r"[^:,;\t]+(::[^:]+)+")


@dataclass(frozen=True)
class Layout:
    separator: str
    n_skipped: int  # Records above the first row of data.
    width: int
    header: list[str] | None
    decimal: str


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _is_label(cell: str) -> bool:
    return cell not in MISSING and not is_value(cell)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in record] for record in records]


def _usual_width(records: list[list[str]]) -> int:
    """The commonest number of cells. A tie goes to the later rows, which are not titles."""
    widths = Counter(len(record) for record in reversed(records) if any(record))
    return widths.most_common(1)[0][0] if widths else 0


def _find_separator(lines: list[str]) -> str:
    if all(_DOUBLE_COLONS.fullmatch(line) for line in lines if line.strip()):
        return ":"  # MovieLens has two between cells, so every other cell is empty.
    for separator in _SEPARATORS:
        records = _split(lines, separator)
        last = next((record for record in reversed(records) if any(record)), [])
        # Spaces separate numbers, as numpy.savetxt writes them, but not the words of a text.
        if _usual_width(records) > 1 and (separator != " " or all(map(is_value, last))):
            return separator
    return ";"


def _is_title(record: list[str], below: list[list[str]], width: int) -> bool:
    filled = [cell for cell in record if cell]
    if not below or not any(map(_is_label, filled)):
        return False
    if len(record) < width - 1 or record[0].startswith("#"):
        return len(filled) < width or _is_header(below[0], below[1:])
    return len(filled) < max(2, width) and (
        _is_header(below[0], below[1:])
        or (len(filled) == 1 < width and bool(record[0]) and not _is_label(below[0][0]))
    )


def _is_header(record: list[str], below: list[list[str]]) -> bool:
    numbered = [str(number) for number in range(len(record))]
    if record[1:] == numbered[:-1] and not record[0] and len(record) > 3:
        return True  # pandas numbers unnamed columns, after an unnamed index.
    if record == numbered and len(record) > 2:
        return True
    years = [int(cell) for cell in record[1:] if re.fullmatch(r"(19|20)\d\d", cell)]
    is_dated = len(years) == len(record) - 1 > 2 and not is_value(record[0])
    if is_dated and len({b - a for a, b in itertools.pairwise(years)} - {0}) == 1:
        return True
    columns = itertools.zip_longest(record, *below[-20:], fillvalue="")
    if any(_is_label(first) and any(map(is_value, rest)) for first, *rest in columns):
        return True
    # Over columns of text, names differ from labels only in that they do not come again.
    every = list(filter(any, itertools.zip_longest(record, *below, fillvalue="")))
    named = every[1:] if len(every) > 1 and not every[0][0] else every
    n_repeated = sum(first in rest for first, *rest in named)
    return all(_is_label(column[0]) for column in named) and 2 * n_repeated < len(named)


def _decimals(records: list[list[str]], mark: str) -> Iterator[str]:
    return filter(_DECIMAL.fullmatch, (cell for own in records for cell in own if mark in cell))


def _decimal_mark(records: list[list[str]], separator: str) -> str:
    """Spreadsheets that save semicolons use decimal commas, unless the cells show otherwise."""
    for mark in ".,":
        if not all(map(THOUSANDS.fullmatch, _decimals(records, mark))):
            return mark
    # Commas that could all mark thousands are refused as ambiguous.
    return "," if separator == ";" and not any(_decimals(records, ",")) else "."


def find_layout(file: BinaryIO, name: str, has_header: bool | None, separator: str) -> Layout:
    """`separator` is found unless it is given, and so is the header."""
    text = io.TextIOWrapper(file, encoding=ENCODING, newline="")
    try:
        lines = list(itertools.islice(text, _SAMPLE_LINES))
    finally:
        text.detach()
    separator = separator or _find_separator(lines)
    numbered = [(n, record) for n, record in enumerate(_split(lines, separator)) if any(record)]
    if not numbered:
        raise ValueError(f"{name} is empty.")
    records = [record for _, record in numbered]
    width, first = _usual_width(records), 0
    while _is_title(records[first], records[first + 1 :], width):
        first += 1
    top, body = records[first], records[first + 1 :]
    decimal = _decimal_mark(records[first:], separator)
    if not (_is_header(top, body) if has_header is None else has_header):
        if (
            separator == ","
            and first > 0
            and len(records[first - 1]) == 1
            and all(_COMMA_NUMBER.fullmatch(",".join(record)) for record in records[first:])
        ):
            raise ValueError(
                f"{name} could be one column with decimal commas, or two columns under a title. "
                "Use decimal points, or name both columns in a header."
            )
        return Layout(separator, numbered[first][0], max(map(len, records[first:])), None, decimal)
    top[0] = top[0].removeprefix("#").strip()  # numpy.savetxt marks its header so.
    if separator == " " and not top[0]:
        top = top[1:]
    if len(top) == width - 1 and any(record[-1] for record in body):
        top = ["", *top]  # R leaves the column of row names out of the header.
    top += [""] * (width - len(top))
    return Layout(separator, numbered[first][0] + 1, len(top), top, decimal)

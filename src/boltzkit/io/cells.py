"""The cells of a text table as numbers or labels, and text that a spreadsheet leaves as text."""

import re
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.io.table_layout import MISSING, THOUSANDS, is_value

_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}"
    r"((,\d{3})+(,\d{3}|\.\d+)|(\.\d{3})+(\.\d{3}|,\d+)|([' \xa0\u202f]\d{3})+([.,]\d+)?)"
)
# A currency or a per cent sign, or an accountant's minus: brackets, or a sign at the end.
_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥] ?[-+]?\d[\d.,]*\)?|[-+]?\d[\d.,]*\s?[%$€£¥]|\(\d[\d.,]*\)|\d[\d.,]*-"
)
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")
_TWO_CAPITALS = re.compile("[A-Z]{2}")
_PROBED = 1000


def restore(cell: str) -> str:
    """Undo `inert`, so that a model reads the tables that it wrote."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell


def inert(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_value(cell)
    return f"'{cell}" if is_formula else cell


def as_labels(text: pd.Series[Any], is_gap: Any = None) -> pd.Series[Any]:
    """Among labels, None is one. So is NA among other pairs of capitals, as in country codes."""
    is_gap = text.isin(MISSING) if is_gap is None else is_gap
    if is_gap.any():
        others = text[~is_gap].dropna()
        is_coded = len(others) and all(map(_TWO_CAPITALS.fullmatch, others))
        text = text.mask(text.isin(set(MISSING) - {"None", "NA" if is_coded else None}))
    if all(cell is pd.NA or _INTEGER.fullmatch(cell) for cell in text):
        return text.astype("Int64")
    is_quoted = text.str.startswith("'", na=False)
    return text.mask(is_quoted, text[is_quoted].map(restore)) if is_quoted.any() else text


def _numbers(text: pd.Series[Any]) -> pd.Series[Any]:
    plain = text.str.lower().replace({"true": "1", "false": "0"})
    return pd.to_numeric(plain.str.replace(",", ".").str.replace("\u2212", "-"), errors="coerce")


def _is_mostly_numbers(cells: pd.Series[Any], is_gap: Any) -> bool:
    """Going by 1,000 cells, where a number may be grouped or have a unit."""
    places = np.flatnonzero(cells.notna() & ~is_gap)
    probe = pd.Series(
        [cells.iat[n] for n in places[:: max(1, len(places) // _PROBED)]], dtype="string"
    )
    is_dressed = np.array(
        [bool(_GROUPED.fullmatch(x) or _WITH_UNIT.fullmatch(x)) for x in probe], bool
    )
    return bool(2 * (is_dressed | _numbers(probe).notna()).sum() >= max(1, len(probe)))


def as_numbers(cells: pd.Series[Any], where: str, first_line: int, decimal: str) -> pd.Series[Any]:
    """A column of text as numbers, if that is what it mostly holds."""
    if not _is_mostly_numbers(cells, is_gap := cells.isin(MISSING)):
        return as_labels(cells, is_gap)
    text = cells.mask(is_gap)
    present = text.dropna()

    def place(cell: str) -> str:
        return f"{where} has {cell!r} on line {text.isin([cell]).argmax() + first_line}"

    stray = text[(numbers := _numbers(text)).isna() & text.notna()]
    if cell := next(filter(_GROUPED.fullmatch, stray), None):
        raise ValueError(f"{place(cell)}. Save its numbers with no grouping of thousands.")
    if cell := next(filter(_WITH_UNIT.fullmatch, stray), None):
        raise ValueError(
            f"{place(cell)}. Save it as plain numbers, or name the column as categorical."
        )
    if len(stray):
        raise ValueError(
            f"{where} holds numbers, but line {stray.index[0] + first_line} has "
            f"{restore(stray.iloc[0])!r}. Correct it, leave it blank if it is missing, or name "
            "the column as categorical."
        )
    other, name = (".", "point") if decimal == "," else (",", "comma")
    marked = present[present.str.contains(other, regex=False)]
    if len(marked) and all(map(THOUSANDS.fullmatch, marked)):
        raise ValueError(
            f"{place(marked.iloc[0])}, whose {name} could mark decimals or thousands. Save it "
            "with commas between cells, decimal points and no grouping."
        )
    is_boolean = present.str.lower().isin(("true", "false")).all()
    return numbers.astype("boolean") if is_boolean else numbers


def plainest(column: pd.Series[Any]) -> Any:
    """Only text, dates, and integers and booleans with gaps need pandas's own types."""
    if column.dtype.kind == "f":
        return column.to_numpy(column.dtype.type, na_value=np.nan)
    is_whole = column.dtype.kind in "biu" and not column.hasnans
    return column.to_numpy(column.dtype.type) if is_whole else column.array

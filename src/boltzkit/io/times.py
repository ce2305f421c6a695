"""Columns of times, however their dates are spelled."""

import re
import warnings
from typing import Any

import pandas as pd

_CLOCK = r"([T ,]+\d.*)?"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d" + _CLOCK)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}){_CLOCK}",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"\d{4}\D.*")
_NAME = re.compile(r"(date|time|date[ _]?time|time[ _]?stamp)( ?[(\[].*)?", re.IGNORECASE)
_PROBED = 20


def _starts_as(column: pd.Series[Any], pattern: re.Pattern[str]) -> bool:
    probe = column.dropna().iloc[:_PROBED]
    return len(probe) > 0 and all(pattern.fullmatch(str(cell)) for cell in probe)


def is_dates(column: pd.Series[Any]) -> bool:
    if column.dtype.kind != "O" or column.dtype.name == "category":
        return column.dtype.kind == "M"
    return _starts_as(column, _DATE)


def is_clock(column: pd.Series[Any]) -> bool:
    """Dates, or rising numbers under a name such as `time`."""
    is_named = column.dtype.kind in "iuf" and _NAME.fullmatch(str(column.name))
    return bool(is_named and column.is_monotonic_increasing) or is_dates(column)


def _readings(column: pd.Series[Any]) -> dict[str, pd.Series[Any]]:
    """The ways to read a column as times. 01/02/2024 has two."""
    if column.dtype.kind in "iufMm":
        return {"": column} if column.notna().all() else {}
    text, found = column.astype("string"), dict[str, "pd.Series[Any]"]()
    ways: dict[str, Any] = {"month": {"dayfirst": False}, "day": {"dayfirst": True}}
    if _starts_as(column, _YEAR_FIRST):
        ways = {"year": {"format": "ISO8601"} if _starts_as(column, _ISO_DATE) else {}}
    for first, way in ways.items():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            times = pd.to_datetime(text, errors="coerce", utc=True, **way).dt.tz_localize(None)
        if times.notna().all() and not any(map(times.equals, found.values())):
            found[first] = times
    return found


def read_times(
    column: pd.Series[Any], owners: Any, is_named: bool
) -> tuple[pd.Series[Any] | None, tuple[str, ...]]:
    """The times and some notes. Of two readings, the one in which the rows are closer in time."""
    if not (readings := _readings(column)):
        problem = (
            f"The time column {column.name!r} must hold a number or a date in every row, all in "
            "one format, such as 2024-01-31 14:00:00."
        )
        if is_named:
            raise ValueError(problem)
        return None, (f"{problem} So the file's order is kept",)
    first = min(readings, key=lambda way: readings[way].groupby(owners).diff().abs().sum())
    note = (
        f"The dates in {column.name!r} can be read in two ways, and are taken with the {first} "
        "first. To settle it, save them as 2024-01-31"
    )
    return readings[first], (note,) * (len(readings) > 1)

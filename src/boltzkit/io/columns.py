"""A table's columns, sorted into those to model and those with another role."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.estimators.identifiers import identifier_columns
from boltzkit.io import roles
from boltzkit.io.data import Data
from boltzkit.io.recipe import RATINGS, SEQUENCES, Name, Recipe
from boltzkit.io.times import is_clock, is_dates, read_times

_MOST_NOTES = 5
_AMOUNT = r"[-+]?\d[\d.,]*\s?[^\d.,\s]\D*|[A-Z]{3} [-+]?\d[\d.,]*"


def _order_frames(data: Data, own: Recipe, is_time_named: bool) -> Data:
    """Each sequence's rows together and, where their times differ, in the order of time."""
    frame = data.values
    owners = np.zeros(len(frame), np.int64)
    if data.lengths is not None:
        owners = np.arange(len(data.lengths)).repeat(data.lengths)
    if own.sequence is not None:
        names = pd.factorize(frame[own.sequence])[0]
        if (names < 0).any():
            raise ValueError(f"Row {names.argmin() + 1} of the table has no {own.sequence}.")
        owners = pd.factorize(owners * len(frame) + names)[0]
    times, notes = (
        (None, ()) if own.time is None else read_times(frame[own.time], owners, is_time_named)
    )
    order, notes = owners.argsort(kind="stable"), data.notes + notes
    if times is not None:
        ranks = times.rank(method="dense").astype(np.int64)
        steps = ranks.groupby(owners).diff()
        if (steps < 0).any():
            is_sortable = not pd.Series(owners * len(frame) + ranks).duplicated().any()
            if is_sortable or not (steps > 0).any():
                order = np.lexsort((-np.arange(len(frame)), ranks, owners))
                notes += (f"Frames are taken in the order of {own.time!r}",)
            else:
                notes += (
                    f"{own.time!r} goes back at row {(steps < 0).argmax() + 1} and repeats, so "
                    "the file's order is kept. If runs follow one another, name their column",
                )
    is_cut = data.lengths is not None or own.sequence is not None
    data = replace(data, times=times, lengths=None, notes=notes)
    data = data if (np.diff(order) > 0).all() else data.take(order)
    return replace(data, lengths=np.bincount(owners) if is_cut else None)


def _worth_modelling(data: Data, own: Recipe, spare: list[Name]) -> list[Name]:
    """Not ids, dates and empty columns, unless their type was given."""
    odd = {n for n, c in data.values[spare].items() if is_clock(c) or c.isna().all()}
    frame = data.values[[name for name in spare if name not in odd]]
    odd |= set(identifier_columns(frame))
    if data.lengths is not None and own.purpose == SEQUENCES:  # Times restart in each sequence.
        odd |= set(identifier_columns(max(replace(data, values=frame).sequences(), key=len), 5))
    typed = {str(name) for name in [*own.typed, *(() if own.labels is True else own.labels or ())]}
    return [name for name in spare if name not in odd or str(name) in typed]


def _modelled(data: Data, own: Recipe) -> list[Name]:
    if own.columns and own.width is not None:
        return list(own.columns)
    taken = {*own.drop, *own.inputs, *(getattr(own, role) for role in roles.SINGLE_ROLES)}
    spare = [name for name in own.columns or data.values.columns if name not in taken]
    columns = spare if own.columns else _worth_modelling(data, own, spare)
    if not columns:
        raise ValueError("No column is left to model: all are ids, times, empty or left out.")
    if own.purpose == RATINGS and len(columns) != 2:
        raise ValueError(f"Ratings need two columns, the users and the items, not {columns}.")
    return columns


def _doubtful_labels(frame: pd.DataFrame) -> tuple[str, ...]:
    """Case can be a slip, or tell two alleles apart. `36 months` can be an amount, or a label."""
    notes = []
    for name, column in frame.items():
        if column.dtype.kind != "O":
            continue
        labels = pd.Series(column.dropna().unique(), dtype=str)
        if (is_twin := (plain := labels.str.casefold().str.rstrip(".")).duplicated()).any():
            twins = labels[plain == plain[is_twin].iloc[0]].tolist()
            notes.append(f"In {name!r}, {roles.listed(twins)} count as different labels")
        if len(amounts := labels[labels.str.fullmatch(_AMOUNT)]) > len(labels) / 2:
            notes.append(
                f"{name!r} is taken as labels, such as {amounts.iloc[0]!r}. If it holds amounts, "
                "save them without their unit"
            )
    return tuple(notes[:_MOST_NOTES])


def assign_roles(data: Data) -> Data:
    """`data` has all of a table's columns as its values."""
    given, names = data.recipe, roles.named_like(data.recipe, list(data.values.columns))
    own, is_first = roles.resolve(given, names), given.width is None
    data = replace(data, values=data.values.set_axis(names, axis=1))
    is_time_named = is_first and given.time is not None
    if own.purpose == SEQUENCES:
        if own.time is None:
            spoken_for = {*(own.columns or ()), *own.drop, own.sequence, own.group}
            dated = [n for n, c in data.values.items() if n not in spoken_for and is_dates(c)]
            own = replace(own, time=next(iter(dated), None))
        data = _order_frames(data, own, is_time_named)
    elif own.time is not None:
        owners = np.zeros(len(data), np.int64)
        times, notes = read_times(data.values[own.time], owners, is_time_named)
        data = replace(data, times=times, notes=data.notes + notes)
    columns, frame = _modelled(data, own), data.values
    values, passed = frame[columns], frame.drop(columns=columns)
    inputs = frame[list(own.inputs)].set_axis(given.inputs, axis=1) if own.inputs else None
    if not is_first and (given.columns is None or len(given.columns) == len(columns)):
        values = values.set_axis(given.columns or range(len(columns)), axis=1)
    notes = data.notes
    if is_first and not any(isinstance(name, str) for name in names):
        notes += ("The table has no header, so its columns are numbered from 0",)
    notes += _doubtful_labels(values) if is_first else ()
    if others := [name for name in passed if name != own.target]:
        notes += (f"Not modelled, and passed through to tables: {roles.listed(others)}",)
    if data.passed is not None:
        passed = pd.concat(
            [data.passed.drop(columns=passed.columns, errors="ignore"), passed], axis=1
        )

    def column(name: Name | None) -> Any:
        return None if name is None else frame[name]

    return replace(
        data, values=values, passed=passed if passed.shape[1] else None, inputs=inputs,
        recipe=replace(own, columns=columns, header=names), notes=notes,
        target=column(own.target), weights=column(own.weight), groups=column(own.group),
    )  # fmt: skip

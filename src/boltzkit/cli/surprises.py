"""The surprise of each row or frame, as `boltzkit score -o` writes it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boltzkit import alarms, io
from boltzkit.cli import destinations, reading, thresholds, writing
from boltzkit.cli.printing import say
from boltzkit.io.formats import PICTURES, suffix_of
from boltzkit.io.times import is_dates, read_times
from boltzkit.storage import ranks


def _alarm(
    model: Any, normal: str | None, rate: float | None, smooth: int | None
) -> dict[str, float] | None:
    """The model's own threshold, or a new one from `normal`."""
    kept = io.Recipe.of(model).alarm
    if normal is not None:
        usual = kept or {"rate": thresholds.USUAL_RATE, "smooth": 1}
        rate = usual["rate"] if rate is None else rate
        data = thresholds.Normal(reading.read(normal, model))
        return thresholds.calibrate(model, data, rate, smooth or int(usual["smooth"]))
    if rate is not None or (kept and smooth not in (None, kept["smooth"])):
        raise ValueError("Another --alarm or --smooth needs a new threshold. Add --normal DATA.")
    if kept is None:
        say("No alarms: a threshold comes from fit --alarm 0.01, or from --normal DATA")
    return kept


def _report(
    model: Any, data: io.Data, alarm: dict[str, float] | None, smooth: int, blames: bool
) -> pd.DataFrame:
    """Each row's surprise, whether it raises the alarm, and the column most to blame."""
    options = reading.layout(data) | {"smooth": smooth}
    values = alarms.surprise(model, data.values, **options)
    table = pd.DataFrame({"surprise": values})
    if alarm is not None:
        is_alarm = (values > alarm["threshold"]) & thresholds.is_settled(model, data, smooth)
        table["alarm"] = is_alarm.astype(int)
    if not blames:
        return table
    blamed = alarms.blame(model, data.values, np.argsort(-values, kind="stable"), **options)
    return table if pd.isna(blamed).all() else table.assign(blame=blamed)


def _axis(data: io.Data) -> Any:
    """The rows' times or else the first column of dates that passes through, if they rise."""
    times, passed = data.times, () if data.passed is None else data.passed.items()
    if times is None and (dates := [column for _, column in passed if is_dates(column)]):
        times = read_times(dates[0], np.zeros(len(data)), False)[0]
    return times if times is not None and times.is_monotonic_increasing else None


def write(
    outputs: Sequence[Path], model: Any, data: io.Data, normal: str | None = None,
    rate: float | None = None, smooth: int | None = None,
) -> dict[str, Any]:  # fmt: skip
    alarms.check_model(model)
    alarm = _alarm(model, normal, rate, smooth)
    # Blame is costly. Tables show it, and so do the alarms of a picture.
    shown = destinations.TABLES + (PICTURES if alarm else ())
    blames = any(suffix_of(output) in shown for output in outputs)
    table = _report(model, data, alarm, int(alarm["smooth"]) if alarm else smooth or 1, blames)
    for output in outputs if ranks.is_first() else ():
        if suffix_of(output) in PICTURES:
            from boltzkit import plotting

            level = alarm["threshold"] if alarm else None
            ax = plotting.surprise(
                table["surprise"], _axis(data), level, table.get("blame"), table.get("alarm")
            )
            plotting.save(ax, output)
        else:
            is_table = suffix_of(output) in destinations.TABLES
            io.write(output, writing.results_for(data, table if is_table else table["surprise"]))
    if alarm is None:
        return {}
    say(f"{table['alarm'].sum():,} of {len(table):,} cases raise the alarm")
    return {"threshold": alarm["threshold"], "n_alarms": int(table["alarm"].sum())}

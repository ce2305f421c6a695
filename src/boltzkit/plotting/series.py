"""Pictures over time: of training, of the future, and of surprise."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from boltzkit.plotting.canvas import axes, literal

_MOST_BLAMED = 6


def learning_curve(model: Any, ax: Axes | None = None) -> Axes:
    """The held-out score of `history_`, with its error."""
    if not model.history_:
        raise ValueError("This model has no learning curve, because no data was held out.")
    ax = axes(ax, (7, 4.5))
    curve = {name: [point[name] for point in model.history_] for name in model.history_[0]}
    ax.errorbar(
        curve["update"], curve["log_likelihood"], curve["stderr"], marker="o", label="held out"
    )
    if "train_log_likelihood" in curve:
        ax.plot(curve["update"], curve["train_log_likelihood"], "--", label="training")
    ax.set(xlabel="update", ylabel="log-likelihood (nats)")
    ax.legend()
    return ax


def _label_time(ax: Axes, times: Any) -> None:
    ax.set_xlabel(literal(getattr(times, "name", None) or "frame"))
    if np.asarray(times).dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _channel(frames: Any, column: Any) -> Any:
    if isinstance(frames, np.ndarray):
        return frames.reshape(len(frames), -1)[:, column].astype(float)
    return np.asarray(frames[column], float)


def forecast(
    past: Any, futures: Any, column: Any = 0, times: Any = None, ax: Axes | None = None
) -> Axes:
    """One column of a sequence, then the mean and the 50% and 90% bands of its sampled futures.

    `futures` is `model.forecast(past, n_samples=...)`. `times` covers the past and the future.
    """
    ax, seen = axes(ax, (9, 3)), _channel(past, column)
    paths = np.stack([_channel(future, column) for future in futures])
    times = np.arange(len(seen) + paths.shape[1]) if times is None else times
    before, after = np.asarray(times)[: len(seen)], np.asarray(times)[len(seen) :]
    shown = slice(-max(100, 3 * len(after)), None)
    ax.plot(before[shown], seen[shown], color="black", linewidth=1, label="seen")
    for share, alpha in ((0.9, 0.2), (0.5, 0.35)):
        low, high = np.quantile(paths, (0.5 - share / 2, 0.5 + share / 2), axis=0)
        ax.fill_between(after, low, high, color="C0", alpha=alpha, lw=0, label=f"{share:.0%}")
    ax.plot(after, paths.mean(0), color="C0", label="mean")
    ax.set_ylabel(literal(column))
    ax.legend(loc="upper left", ncols=4, fontsize="small")
    _label_time(ax, times)
    return ax


def surprise(
    values: Any, times: Any = None, threshold: float | None = None, blame: Any = None,
    alarms: Any = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """`alarms.surprise` over time. Alarms take the colour of their `blame`.

    `alarms` is a mask of them, if they are not all the values above `threshold`.
    """
    ax, values = axes(ax, (10, 4)), np.asarray(values, float)
    places = np.arange(len(values)) if times is None else np.asarray(times)
    ax.plot(places, values, color="0.35", linewidth=0.8)
    if threshold is not None:
        handles: list[Any] = [ax.axhline(threshold, color="C3", linestyle="--", linewidth=1)]
        causes = pd.Series(blame, range(len(values)), object)[
            values > threshold if alarms is None else np.asarray(alarms, bool)
        ]
        commonest = causes.value_counts().index[:_MOST_BLAMED]
        labels, rest = ["threshold"], "other" if len(commonest) else "alarm"
        for cause, own in causes.groupby(causes.where(causes.isin(commonest), rest), sort=False):
            handles.append(ax.scatter(places[own.index], values[own.index], s=9, zorder=3))
            labels.append(literal(cause))
        ax.legend(handles, labels, loc="upper left", fontsize="small")
    ax.set_ylabel("surprise (nats)")
    _label_time(ax, times)
    return ax

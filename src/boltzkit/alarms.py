"""How surprising each row or frame is, when to raise an alarm, and which column is to blame."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.estimators.codebook import COUNTS
from boltzkit.estimators.containers import as_frame
from boltzkit.estimators.sequence_forms import read_form
from boltzkit.storage.rows import dense

__all__ = ["blame", "surprise", "threshold"]

Doubles = NDArray[np.float64]
# Blaming a row takes an imputation for each of its columns.
_MOST_TRIALS = 20_000


def _is_causal(model: Any) -> bool:
    return hasattr(model, "score_frames")


def check_model(model: Any) -> None:
    """Refuse a model that gives no likelihood to a single row or frame."""
    layers = model._layers() if hasattr(model, "pretrain") and _is_causal(model) else [model]
    if any(hasattr(layer, "denoise") and not _is_causal(layer) for layer in layers):
        raise ValueError("A WRBM scores whole sequences. For frames, fit a causal model.")
    if not hasattr(model, "score_samples"):
        raise ValueError(f"A {type(model).__name__} gives no likelihood to single rows.")


def _joined(model: Any, X: Any, lengths: Any) -> tuple[Any, Any]:
    if not _is_causal(model):
        return X, None
    form = read_form(X, lengths)
    return form.joined, form.lengths


def _smoothed(values: Any, lengths: Any, n: int) -> Any:
    """The mean over the last `n` rows of the same sequence. A gap stays one."""
    arguments.check_count("smooth", n)
    if n == 1:
        return values
    import pandas as pd

    owners = np.arange(len(lengths)).repeat(lengths) if lengths is not None else [0] * len(values)
    windows = pd.DataFrame(values).groupby(np.asarray(owners)).rolling(n, min_periods=1)
    return np.where(np.isnan(values), np.nan, windows.mean().to_numpy().reshape(values.shape))


def surprise(
    model: Any, X: Any, *, lengths: Any = None, inputs: Any = None, smooth: int = 1
) -> Doubles:
    """-log p(row), or -log p(frame | past), in nats, for all rows or frames in order.

    It is the mean over the last `smooth` of them. For counts it is for one word, so that long
    documents do not stand out. With no values it is NaN.
    """
    values, lengths = _joined(model, X, lengths)
    check_model(model)
    if _is_causal(model):
        scores = model.score_frames(values, lengths=lengths, inputs=inputs)
    else:
        scores = model.score_samples(values)
    return _smoothed(as_surprise(model, values, scores), lengths, smooth)


def as_surprise(model: Any, values: Any, scores: Doubles) -> Doubles:
    """The log-likelihoods of these rows or frames, on the scale of `surprise`."""
    coding = model._coding
    rows = coding.rows(values, type(model).__name__)
    # A gap would otherwise move the surprise by an amount that depends on its column's units.
    scores = scores - coding.log_jacobians(rows) - np.log(coding.book.spreads).sum()
    sizes = rows.is_observed.astype(float)
    if coding.book.is_all(COUNTS):
        sizes = np.asarray(rows.matrix.sum(axis=1), float).ravel()
    return -scores / np.where(sizes > 0, sizes, np.nan)


def threshold(normal: Any, rate: float = 0.01) -> float:
    """The surprise that a share `rate` of normal cases exceed, from that of held-out ones.

    With fewer than 1 / `rate` of those it is their largest, which more than that share exceed.
    """
    arguments.check_real("The rate of false alarms", rate, "(0, 1)")
    values = np.sort(np.asarray(normal, float)[~np.isnan(normal)])
    if not len(values):
        raise ValueError("A threshold needs some held-out normal rows, and there are none.")
    return float(values[min(math.ceil((len(values) + 1) * (1 - rate)), len(values)) - 1])


def _gains(model: Any, table: Any) -> Doubles:
    """As (row, column): how much likelier a row is with that column's value imputed."""
    import pandas as pd

    n_rows, width = table.shape
    is_hidden = np.tile(np.eye(width, dtype=bool), (n_rows, 1))
    copies = pd.DataFrame(table).iloc[np.arange(n_rows).repeat(width)].reset_index(drop=True)
    is_gap = copies.isna().to_numpy()
    mended = model.impute(copies.mask(is_hidden))
    mended = pd.DataFrame(as_frame(mended) if as_frame(mended) is not None else mended)
    after = model.score_samples(mended.mask(is_gap)).reshape(n_rows, width)
    gains = after - model.score_samples(table)[:, None]
    return np.where(is_gap[::width], -np.inf, gains)


def blame(
    model: Any,
    X: Any,
    rows: Any = None,
    *,
    lengths: Any = None,
    inputs: Any = None,
    smooth: int = 1,
) -> NDArray[Any]:
    """For each row or frame, the name of the column that is most to blame, or None.

    Of a frame it is the one with the largest squared residual, over the last `smooth` frames. Of
    a row it is the one whose imputation makes the row likeliest. That is costly, so only `rows`
    are done, in the order given, up to 20,000 values in all. Counts and images get no blame.
    """
    values, lengths = _joined(model, X, lengths)
    coding = model._coding
    table = coding.table(values, type(model).__name__)
    names, blamed = np.array(coding.names, object), np.full(table.shape[0], None, object)
    if len(coding.shape) > 1 or coding.book.totals:
        return blamed
    if _is_causal(model):
        residuals = model.residuals(table, lengths=lengths, inputs=inputs)
        faults = np.nan_to_num(_smoothed(np.square(np.asarray(residuals)), lengths, smooth), nan=-1)
        return np.where(faults.max(1) < 0, blamed, names[faults.argmax(1)])
    rows = np.arange(len(blamed)) if rows is None else np.asarray(rows)
    if len(rows := rows[: _MOST_TRIALS // coding.width]) and coding.width**2 <= _MOST_TRIALS * 50:
        gains = _gains(model, dense(table[rows]) if as_frame(table) is None else table.iloc[rows])
        blamed[rows] = np.where(np.isfinite(gains.max(1)), names[gains.argmax(1)], blamed[rows])
    return blamed

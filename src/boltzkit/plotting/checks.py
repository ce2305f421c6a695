"""Samples against data. Real columns are standardised, and each label is a column of its own."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from boltzkit.estimators.sequence_forms import read_form
from boltzkit.plotting.canvas import axes, literal

_MOST_ROWS, _MOST_CORRELATED, _MOST_CLASSES = 5000, 200, 20


def _spread_over(n_rows: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:_MOST_ROWS])


def _units(model: Any, values: Any) -> NDArray[np.float32]:
    """Up to 5,000 rows or frames in the model's units, with NaN in the gaps."""
    values = read_form(values).joined if hasattr(model, "denoise") else values
    rows = model._coding.rows(values, type(model).__name__)
    rows = rows.subset(np.flatnonzero(rows.is_observed))
    return rows.take(_spread_over(len(rows)))


def _against(of_data: Any, of_samples: Any, what: str, ax: Axes | None) -> Axes:
    ax, both = axes(ax, (5, 5)), pd.DataFrame({"data": of_data, "samples": of_samples}).dropna()
    size = float(np.clip(3000 / (1 + len(both)), 2, 25))
    ax.scatter(both["data"], both["samples"], s=size, alpha=0.6, linewidths=0, rasterized=True)
    middle = float(both["data"].mean()) if len(both) else 0.0
    ax.axline((middle, middle), slope=1, color="0.5", linewidth=1)
    error = float(np.sqrt(((both["data"] - both["samples"]) ** 2).mean()))
    ax.set(xlabel="data", ylabel="samples", title=f"{what} (RMS difference {error:.2g})")
    ax.set_aspect("equal", "datalim")
    return ax


def means(model: Any, data: Any, samples: Any, ax: Axes | None = None) -> Axes:
    """Each column's mean in the samples against that in the data."""
    each = (pd.DataFrame(_units(model, values)).mean() for values in (data, samples))
    return _against(next(each), next(each), "means", ax)


def correlations(model: Any, data: Any, samples: Any, ax: Axes | None = None) -> Axes:
    """The same for each pair among the 200 columns that vary most in the data."""
    real, drawn = (pd.DataFrame(_units(model, values)) for values in (data, samples))
    chosen = real.var().nlargest(_MOST_CORRELATED).index
    pairs = np.triu_indices(len(chosen), 1)
    each = (table[chosen].corr().to_numpy()[pairs] for table in (real, drawn))
    return _against(next(each), next(each), "correlations", ax)


def _plane(rows: Any) -> Any:
    from sklearn.decomposition import PCA  # Slow to import.

    if min(rows.shape) < 2:
        raise ValueError("Principal components need at least two rows and two columns.")
    return PCA(2, random_state=0).fit(rows)


def principal_components(model: Any, data: Any, samples: Any, ax: Axes | None = None) -> Axes:
    """Data and samples along the data's first two principal components."""
    real, drawn = (pd.DataFrame(_units(model, values)) for values in (data, samples))
    whole = [table.fillna(real.mean()).fillna(0).to_numpy() for table in (real, drawn)]
    ax, plane = axes(ax, (5, 5)), _plane(whole[0])
    for name, rows, colour in zip(("data", "samples"), whole, ("0.5", "C3"), strict=True):
        x, y = plane.transform(rows).T
        ax.scatter(x, y, s=6, c=colour, alpha=0.5, linewidths=0, label=name)
    ax.set(xlabel="first", ylabel="second", title="principal components")
    ax.legend(markerscale=2)
    return ax


def code_map(codes: Any, labels: Any = None, ax: Axes | None = None) -> Axes:
    """Rows by their `codes` from `transform`: the first two principal components, if more."""
    chosen = _spread_over(len(codes))
    points = np.asarray(codes, float)[chosen]
    points = points if points.shape[1] == 2 else _plane(points).transform(points)
    classes = pd.Series(np.zeros(len(codes)) if labels is None else np.asarray(labels)).iloc[chosen]
    ax, handles = axes(ax, (8, 6.5)), {}
    commonest = classes.value_counts().index[:_MOST_CLASSES]
    x, y = points[~classes.isin(commonest)].T
    ax.scatter(x, y, s=8, c="0.8", linewidths=0)
    for number, name in enumerate(sorted(commonest, key=str)):
        x, y = points[(classes == name).to_numpy()].T
        colour, marker = f"C{number % 10}", "o" if number < 10 else "^"
        handles[literal(name)] = ax.scatter(x, y, s=8, c=colour, marker=marker)
    if labels is not None:
        ax.legend(handles.values(), handles, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2)
    ax.set(xticks=[], yticks=[])
    return ax

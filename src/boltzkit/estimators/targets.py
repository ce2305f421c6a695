"""What rows are labelled with: classes of any type, or numbers."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import column_or_1d

from boltzkit.estimators.coding import Coding
from boltzkit.estimators.containers import as_frame
from boltzkit.estimators.labels import Label, as_type, plain, type_name


def as_column(y: Any, n_rows: int, owner: str, name: str = "y") -> Any:
    """A pandas series with a target, or a gap, for each row."""
    import pandas as pd

    if y is None:
        raise ValueError(f"{owner} requires {name} to be passed, but the target {name} is None.")
    if sparse.issparse(y):
        raise ValueError(f"{name} must be dense, with one target for each row.")
    if hasattr(y, "to_frame"):
        column = as_frame(y.to_frame()).iloc[:, 0]
    else:
        # NumPy would turn a NaN in a list of texts into the text "nan".
        cells = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(y)
        cells = np.where(y.mask, np.nan, cells.astype(object)) if np.ma.is_masked(y) else cells
        column = pd.Series(column_or_1d(cells, warn=True)).infer_objects()
    if len(column) != n_rows:
        raise ValueError(f"{name} has {len(column)} targets for {n_rows} rows.")
    if column.isna().all():
        raise ValueError(f"Every value of {name} is missing (NaN).")
    if column.dtype.kind == "f" and len(bad := np.flatnonzero(column.abs() == np.inf)):
        raise ValueError(f"{name}[{bad[0]}] is infinite. Use NaN for a row with no target.")
    return column


def _as_numbers(column: Any, name: str) -> NDArray[np.float64]:
    if column.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold numbers, but has {column.dropna().iloc[0]!r}. For classes, use "
            "DBNClassifier."
        )
    return column.to_numpy(np.float64, na_value=np.nan)


@dataclass(frozen=True)
class TargetCoding(Coding):
    """A coding of rows and of their targets, which are `classes` or else standardised numbers."""

    classes: tuple[Label, ...] = ()
    class_type: str = ""
    target_mean: float = 0.0
    target_spread: float = 1.0

    @classmethod
    def of(cls, coding: Coding) -> Self:
        return cls(**{field.name: getattr(coding, field.name) for field in fields(Coding)})

    def with_classes(self, column: Any) -> Self:
        distinct = column.dropna().drop_duplicates()
        if distinct.dtype.name == "category":
            distinct = distinct.astype(distinct.dtype.categories.dtype)
        if distinct.dtype.kind == "f" and len(odd := distinct[distinct % 1 != 0]):
            raise ValueError(
                f"Unknown label type: continuous. y has {odd.iloc[0]:g}, which is no class. For "
                "numbers, use DeepKernelRegressor."
            )
        try:
            distinct = distinct.sort_values()
        except TypeError:  # Texts among numbers.
            distinct = distinct.sort_values(key=lambda labels: labels.map(str))
        return replace(self, classes=tuple(map(plain, distinct)), class_type=type_name(distinct))

    def with_numbers(self, column: Any) -> Self:
        values = _as_numbers(column, "y")
        mean, spread = float(np.nanmean(values)), float(np.nanstd(values))
        return replace(self, target_mean=mean, target_spread=spread or 1e-6 * (abs(mean) or 1))

    @cached_property
    def class_labels(self) -> NDArray[Any]:
        labels = np.asarray(as_type(self.classes, self.class_type))
        return labels.astype(str) if all(isinstance(x, str) for x in labels) else labels

    def code_targets(self, column: Any, name: str = "y") -> NDArray[np.float32]:
        """NaN stands for a gap, and for a class that training did not see."""
        if not self.classes:
            return ((_as_numbers(column, name) - self.target_mean) / self.target_spread).astype("f")
        places, distinct = column.factorize()
        known = {label: number for number, label in enumerate(self.classes)}
        numbers = [known.get(plain(label), np.nan) for label in distinct]
        return np.array([*numbers, np.nan], np.float32)[places]

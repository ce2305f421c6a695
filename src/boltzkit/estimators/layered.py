"""What the models of a visible and a hidden layer share: unit types, and the coding of data."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from boltzkit.estimators import arguments, chunks, detection
from boltzkit.estimators.base import Estimator, given
from boltzkit.estimators.chunks import Chunk, Tally
from boltzkit.estimators.codebook import GAUSSIAN
from boltzkit.estimators.coding import Coding
from boltzkit.fitting.online import Online
from boltzkit.fitting.task import Task
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS, WHITENING, Restricted
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows
from boltzkit.units import HIDDEN_UNITS

# A full covariance costs the square of the columns a row, and a row with gaps the cube.
_MOST_CORRELATED, _MOST_WITH_GAPS = 1024, 256
_MOST_ASKED = 8192


def time_shares(n_weights: ArrayLike, total: float) -> NDArray[np.float64]:
    """Larger levels of a deep model get more of the time, though not in proportion."""
    sizes = np.sqrt(n_weights, dtype=np.float64)
    return np.asarray(total * sizes / sizes.sum())


@dataclass(repr=False, eq=False, kw_only=True)
class LayeredEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """
    Parameters
    ----------
    visible : {"auto", "bernoulli", "spin", "gaussian", "categorical", "counts", "grey"} or dict
        The type of every column, or a mapping from some columns' names or numbers to theirs.
    hidden : {"auto", "bernoulli", "spin", "gaussian", "relu"}
    covariance : {"auto", "full", "diagonal"}
        Of the Gaussian columns, given the hidden units. "auto" is full up to 1,024 of them, or 256
        in data with gaps.
    augment : callable or None
        Changes training data, as `boltzkit.augment` describes. It is not saved with the model.

    Attributes
    ----------
    visible_ : str or dict
        The type of all columns, or of each.
    categories_ : dict
        The labels of each categorical column, in the order of their units.
    components_ : array of shape (n_components, n_units)
    intercept_visible_, intercept_hidden_ : arrays of shapes (n_units,) and (n_components,)
        A categorical column has a unit for each label. Gaussian columns are standardised.
    parameters_ : dict of arrays
        Every learned array; docs/model-files.md names them.
    """

    visible: Any = "auto"
    hidden: str = "auto"
    covariance: str = "auto"
    augment: Callable[..., Any] | None = None

    @abstractmethod
    def _structure(self, coding: Coding) -> Any:
        """The model that the arguments describe, for data of this coding."""

    def _check_arguments(self) -> None:
        detection.check_visible(self.visible)
        arguments.check_choice("hidden", self.hidden, ("auto", *HIDDEN_UNITS))
        arguments.check_choice("covariance", self.covariance, ("auto", "full", "diagonal"))
        if not (self.augment is None or callable(self.augment)):
            raise ValueError(f"augment must be callable or None, not {self.augment!r}.")
        super()._check_arguments()

    @property
    def _sizes(self) -> tuple[int, ...]:
        """Of the hidden layers."""
        return tuple(map(int, np.ravel(self.n_components).tolist()))

    def _frame(self, coding: Coding) -> Restricted:
        book, n_reals = coding.book, len(coding.book.means)
        if self.covariance == "full" and n_reals > _MOST_ASKED:
            raise ValueError(
                f"covariance='full' takes up to {_MOST_ASKED:,} Gaussian columns, not {n_reals:,}."
            )
        is_narrow = n_reals <= (_MOST_WITH_GAPS if coding.has_gaps else _MOST_CORRELATED)
        is_correlated = is_narrow if self.covariance == "auto" else self.covariance == "full"
        hidden = HIDDEN_UNITS[given(self.hidden, "bernoulli")]
        return Restricted(book.n_units, self._sizes[0], book.units(), hidden, is_correlated)

    def _saved_coding(self, saved: dict[str, Any]) -> Coding:
        return Coding.from_json(saved)

    def _adopt(self, coding: Coding, key: int, arrays: Arrays) -> None:
        super()._adopt(coding, key, arrays)
        self.n_features_in_, self.visible_ = coding.width, coding.visible
        names = coding.columns or range(coding.width)
        self.categories_ = {names[k]: list(labels) for k, labels in coding.book.labels.items()}
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(coding.columns, object)

    def _arrays(self) -> Arrays:
        return self.parameters_

    def _watched(self) -> Arrays:
        return self.parameters_

    def _optional_arrays(self) -> dict[str, tuple[int, ...]]:
        return {}

    def _set_arrays(self, arrays: Arrays) -> None:
        self._check_own_arguments()
        model = self._structure(self._coding)
        shapes = {name: spec.shape for name, spec in model.specs().items()}
        needed = {name: arrays[name] for name in [*shapes, *arrays]}
        arguments.check_arrays(needed, shapes | self._optional_arrays())
        self._model, self.parameters_ = model, arrays

    def _tensors(self) -> dict[str, Tensor]:
        def convert() -> dict[str, Tensor]:
            return {name: self._tensor(array) for name, array in self.parameters_.items()}

        return dict(self._keep("tensors", convert, is_view=True))

    def _rows(self, X: Any) -> Rows:
        return self._coding.rows(X, type(self).__name__)

    def _map(self, rows: Rows, function: Callable[[Tensor], Any]) -> Any:
        """Apply `function` to each block of rows, and join the results."""
        result = None
        for places, block in rows.blocks(sum(self._sizes)):
            part = function(self._tensor(block))
            part = part.cpu().numpy() if isinstance(part, Tensor) else part
            if len(block) == len(rows):
                return np.ascontiguousarray(part)
            if result is None:
                result = np.empty((len(rows), *part.shape[1:]), part.dtype)
            result[places] = part
        return result

    def _take_chunk(self, chunk: Chunk) -> tuple[Chunk, Chunk | None]:
        """What `partial_fit` learns from and, if it must start afresh, the same again.

        A few rows do not show the columns' types, scales and labels. Until there are enough, the
        model starts again on all the rows so far if they have doubled, or if some do not fit it.
        """
        if not self.__sklearn_is_fitted__():
            return chunk, chunk
        coding, book, early = self._coding, self._coding.book, getattr(self, "_early", None)
        if not early:
            if book.labels or book.constants or book.guessed:
                misfits = coding.count_misfits(coding.table(chunk.data, type(self).__name__))
                self._tally = getattr(self, "_tally", Tally()).add(
                    misfits, len(chunk), coding.names
                )
            return chunk, None
        table = coding.table(chunk.data, type(self).__name__)
        n_rows = sum(map(len, early)) + len(chunk)
        is_rough = bool(book.means or book.labels or coding.frame_kind)
        is_due = is_rough and n_rows >= 2 * len(early[0])
        with contextlib.suppress(ValueError):  # Starting again raises it anew if the data is bad.
            if not (is_due or coding.count_misfits(table).any()):
                is_kept = is_rough or n_rows < chunks.ENOUGH_ROWS
                self._early = [*early, chunks.join([chunk])] if is_kept else []
                return chunk, None
        joined = chunks.join([*early, chunk])
        return joined, joined

    def _start_online(self, task: Task, coding: Coding, data: Any, first: Chunk | None) -> None:
        """Make ready to learn from chunks: from `data`, which is the `first`, or as fitted."""
        if first is None:
            task.parameters.assign(self._tensors())
        else:
            key = arguments.key_from(self.random_state)
            task.fix(data, key)
            task.initialise(data, key)
            self._adopt(coding, key, task.arrays())
            if len(first) < chunks.ENOUGH_ROWS:
                self._early = [chunks.join([first])]
        self._online = Online(task, self._key, self.n_updates_)

    def _check_unchanged(self) -> None:
        now, before = self._structure(self._coding), self._model
        if now.specs() != before.specs() or self.hidden != self._fitted_with.get("hidden", "auto"):
            raise ValueError("The arguments no longer describe the fitted model. Call fit instead.")

    def _is_stored_as_shown(self) -> bool:
        return len(self._coding.book.kinds) == 1 and not self._coding.book.means

    def _by_column(self, values: NDArray[np.float32], power: int = 1) -> NDArray[np.float32]:
        """Rows that belong to the model's units, for standardised columns in the user's order.

        Weights have `power` 1. With -1 they become what a hidden unit adds to the columns' means.
        """
        if self._is_stored_as_shown():
            return values
        book, values = self._coding.book, values.copy()
        if book.means:
            reals, matrix = book.places[GAUSSIAN], self.parameters_[WHITENING[power < 0]][-1]
            scaled = values[reals] * np.exp(-power * self.parameters_[LOG_SCALE].T)
            values[reals] = matrix @ scaled if matrix.ndim == 2 else matrix[:, None] * scaled
        values = values[np.argsort(book.owners, kind="stable")]
        values.flags.writeable = False
        return values

    def _assign(self, shown: NDArray[np.float32], values: Any) -> None:
        if not shown.flags.writeable:
            raise AttributeError("These weights are worked out from parameters_. Change those.")
        shown[...] = values

    def _own_weights(self) -> NDArray[np.float32]:
        """In a model over time, those between a hidden frame and its own visible frame."""
        weights = self.parameters_[WEIGHTS]
        return weights if weights.ndim == 2 else weights[0]

    @property
    def components_(self) -> NDArray[np.float32]:
        return self._by_column(self._own_weights()).T

    @components_.setter
    def components_(self, values: Any) -> None:
        self._assign(self.components_, values)

    @property
    def patterns_(self) -> NDArray[np.float32]:
        """As `components_`, but for Gaussian columns what each hidden unit adds to their means."""
        return self._by_column(self._own_weights(), -1).T

    @property
    def intercept_visible_(self) -> NDArray[np.float32]:
        return self._by_column(self.parameters_[VISIBLE_BIAS].T)[:, 0]

    @intercept_visible_.setter
    def intercept_visible_(self, values: Any) -> None:
        self._assign(self.intercept_visible_, values)

    @property
    def intercept_hidden_(self) -> NDArray[np.float32]:
        if HIDDEN_BIAS not in self.parameters_:  # `dir` and `hasattr` need this kind of error.
            raise AttributeError(f"A {type(self).__name__} has no intercept_hidden_.")
        return self.parameters_[HIDDEN_BIAS][0]

    @intercept_hidden_.setter
    def intercept_hidden_(self, values: Any) -> None:
        self._assign(self.intercept_hidden_, values)

    @property
    def _widths(self) -> tuple[int, ...]:
        """Of the hidden layers of a fitted deep model, and empty for any other."""
        return tuple(getattr(self._model, "widths", ())[1:])

    @property
    def _n_features_out(self) -> int:
        return int(self._widths[-1]) if self._widths else len(self.intercept_hidden_)

    def _facts(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features_in_,
            "n_components": self._widths or self._n_features_out,
            "visible": self.visible_,
            "shape": self._coding.shape,
            "columns": self._coding.columns,
        }

"""The restricted Boltzmann machine, as a scikit-learn estimator."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.estimators import arguments, checking, interpretation, placing, rbm_fit
from boltzkit.estimators.base import given
from boltzkit.estimators.chunks import Chunk
from boltzkit.estimators.codebook import BERNOULLI, COUNTS, GAUSSIAN, SPIN, Codebook
from boltzkit.estimators.coding import Coding, as_matrix
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.density import Doubles, whole_rows
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.single import SingleMachine
from boltzkit.fitting.row_task import ANCHORS
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, jumps
from boltzkit.inference.totals import Totals
from boltzkit.machine import VISIBLE
from boltzkit.models.direct import Direct
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS, WHITENING, Restricted
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli


@functools.cache
def _hidden_book(width: int, are_bits: bool) -> Codebook:
    if are_bits:
        return Codebook(width)
    return Codebook(width, (GAUSSIAN,), means=(0.0,) * width, spreads=(1.0,) * width)


@dataclass(repr=False, eq=False, kw_only=True)
class RBM(SingleMachine):
    """A restricted Boltzmann machine for bits, spins, real values, categories, counts or a mix.

    See `RowEstimator`, `LayeredEstimator` and `Estimator` for the parameters and more attributes.

    Attributes
    ----------
    history_ : list of dicts
        The curve: `update`, `seconds`, the held-out `log_likelihood`, its `stderr`, and
        `train_log_likelihood`. It is empty when no rows were held out.
    n_updates_ : int
    weight_decay_ : float
    """

    @classmethod
    def _like(cls, model: Any, **changes: Any) -> Self:
        """With the arguments that it shares with another model, whose defaults follow an RBM's."""
        shared = cls._get_param_names()
        return cls(**{k: v for k, v in model.get_params(False).items() if k in shared} | changes)

    @classmethod
    def from_weights(
        cls, components: Any, intercept_visible: Any, intercept_hidden: Any, **options: Any
    ) -> Self:
        """A fitted model from arrays with the shapes and meaning of scikit-learn's.

        `visible` may be "spin", "counts", or "gaussian" with a variance of 1.
        """
        weights = np.array(as_matrix(components, "components")[0].T, np.float32, order="C")
        options.setdefault("n_components", weights.shape[1])
        model, width = cls(**options), len(weights)
        model._check_arguments()
        arguments.check_choice(
            "visible", model.visible, ("auto", BERNOULLI, SPIN, GAUSSIAN, COUNTS)
        )
        book = Codebook(width, (given(model.visible, BERNOULLI),))
        arrays = {WEIGHTS: weights} | {
            name: np.array(as_array(bias, name), np.float32)[None]
            for name, bias in [(VISIBLE_BIAS, intercept_visible), (HIDDEN_BIAS, intercept_hidden)]
        }
        if book.is_all(GAUSSIAN):
            model.covariance = "diagonal"
            book, ones = (
                replace(book, means=(0.0,) * width, spreads=(1.0,) * width),
                np.ones((1, width), np.float32),
            )
            arrays |= dict(
                zip((*WHITENING, LOG_SCALE), (ones, ones, 0 * ones[:, :1], 0 * ones), strict=True)
            )
        model._adopt(Coding((width,), book), arguments.key_from(model.random_state), arrays)
        if book.means and not model._model.hidden.is_bounded and np.linalg.norm(weights, 2) >= 1:
            raise ValueError(
                "Between unbounded units, the weights' singular values must be under 1."
            )
        return model

    def _check_own_arguments(self) -> None:
        """An RBM adds none."""

    def _structure(self, coding: Coding) -> Restricted:
        return self._frame(coding)

    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        batch_size = rbm_fit.batch_size_for(self, len(split.train))
        task = rbm_fit.make_task(self, self._frame(coding), batch_size)
        settings = rbm_fit.fit_settings(self, task, split, rows)
        return Job(coding, task, split, settings, lambda: task.finished(split.train))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over `X`. Nothing is held out."""
        self._check_arguments()
        with self._threads(repeatable=True), torch.no_grad():
            chunk, early = self._take_chunk(Chunk(X, sample_weight))
            if is_new := early is not None:
                coding, rows = Coding.learn(chunk.data, self.visible, True, chunk.weights)
            else:
                self._check_unchanged()
                coding, rows = self._coding, self._rows(X)
            if not rows.is_observed.any():
                return self
            rows, _ = rbm_fit.weighted(rows, chunk.weights)
            if is_new or not hasattr(self, "_online"):
                batch_size = rbm_fit.batch_size_for(self, len(rows))
                make = functools.partial(rbm_fit.make_task, self, self._frame(coding), batch_size)
                with placing.marked(False):
                    task = placing.sized(self.device, make, lambda made: made)
                self._start_online(task, coding, rows, early)
            online = self._online
            n_seen = len(rows) + online.n_updates * min(len(rows), rbm_fit.batch_size_for(self))
            settings = rbm_fit.online_settings(self, self._model, n_seen)
            rows = self._augmented(rows, coding)
            online.learn(rows, settings, (rows.is_binary, rows.has_gaps))
            # The first chunk's means may be far from the data's, so AIS fits a base to the model.
            self.parameters_ = online.task.arrays(online.average)
            if (chains := online.hidden_chains) is not None and COUNTS not in coding.book.columns:
                each = np.arange(jumps.N_ANCHORS)
                self.parameters_[ANCHORS] = chains.cpu().numpy().take(each, 0, mode="wrap")
            self.n_updates_, self.weight_decay_ = online.n_updates, settings.weight_decay
        return self

    def _direct(self, rows: Rows) -> Direct | None:
        is_closed = isinstance(self._model.hidden, Bernoulli) and not self._coding.book.means
        if rows.has_gaps or not is_closed or self._device().type != "cpu":
            return None
        arrays = self.parameters_[WEIGHTS], *map(self.parameters_.get, (VISIBLE_BIAS, HIDDEN_BIAS))
        return Direct(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    def _log_marginals(self, rows: Rows, is_tight: bool = False) -> tuple[Doubles, Doubles, Totals]:
        book, direct = self._coding.book, self._direct(rows)
        if direct is None or (COUNTS in book.columns and len(book.columns) > 1):
            return super()._log_marginals(rows)
        totals = checking.totals_of(rows.matrix) if COUNTS in book.columns else np.zeros(len(rows))
        return direct.log_weights(rows), np.zeros(len(rows)), totals.astype(np.int64)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """E[h | v] for each row, given the values that are present."""
        with self._working(X):
            if direct := self._direct(rows := self._rows(X)):
                return direct.hidden_means(rows)
            machine = self._machine()
            return self._map(
                rows, lambda v: conditional.features(machine, v, self._key, self._filling(v))
            )

    def inverse_transform(self, H: Any) -> NDArray[Any]:
        """E[v | h] for each row of hidden values: the likeliest categories, and words' shares."""
        with self._working(H):
            book, rows = self._coding.book, self._hidden_rows(H)
            if book.is_all(BERNOULLI) and (direct := self._direct(rows)):
                means = direct.visible_means(rows)
                return means if book.scale == 1 else book.decode(means)
            machine = self._machine()
            if machine.layers[VISIBLE].totals is not None:
                machine = machine.with_totals(torch.ones(1, 1))
            means = self._map(rows, lambda h: machine.decode(machine.mean(VISIBLE, [None, h])))
            return self._coding.decode(means)

    def _hidden_rows(self, H: Any) -> Rows:
        matrix, _ = as_matrix(as_array(H, "H"), "H")
        if (width := matrix.shape[1]) != self._n_features_out:
            raise ValueError(f"H has {width} columns, not {self._n_features_out}.")
        book = _hidden_book(width, isinstance(self._model.hidden, Bernoulli))
        return whole_rows(checking.check(matrix, book, "H"), "H")

    def energy(self, V: Any, H: Any) -> Doubles:
        """-log p(v, h) - log Z for each pair of rows."""
        with self._working(V):
            visible, hidden = whole_rows(self._rows(V), "V"), self._hidden_rows(H)
            if len(visible) != len(hidden):
                raise ValueError(f"V has {len(visible)} rows, but H has {len(hidden)}.")
            if direct := self._direct(visible):
                return -direct.log_weights(visible, hidden)
            machine = self._machine()
            weights = [
                machine.log_weight(
                    [machine.encode(self._tensor(v)), self._tensor(hidden.take(places))]
                )
                for places, v in visible.blocks(hidden.width)
            ]
            coded = (torch.cat(weights) + machine.log_jacobian()).cpu().numpy()
            return -coded - self._coding.log_jacobians(visible)

    def top_features(self, n: int = 10, names: Any = None) -> NDArray[Any]:
        """For each hidden unit, the `n` columns that it raises most, such as a topic's words.

        They are given by `names`, or else by the names or the numbers that they had in training.
        """
        arguments.check_count("n", n)
        with self._working():
            is_text, patterns = self._coding.book.is_all(COUNTS), self.patterns_
            patterns = interpretation.topics(patterns) if is_text else patterns
            order = interpretation.highest_columns(patterns, n)
            return interpretation.unit_names(self._coding, names)[order]

"""The general Boltzmann machine, as a scikit-learn estimator."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from boltzkit.estimators import arguments, edges, interpretation, ising, methods, rbm_fit
from boltzkit.estimators.base import given
from boltzkit.estimators.codebook import BERNOULLI, CATEGORICAL, SPIN, Codebook
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.density import Doubles
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.rbm import RBM
from boltzkit.estimators.rows import Sampling
from boltzkit.estimators.single import SingleMachine
from boltzkit.evaluation.general import hidden_means, log_marginals
from boltzkit.fitting.graph_task import GraphTask
from boltzkit.fitting.row_task import ANCHORS, base_name
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, mean_field
from boltzkit.inference.jumps import N_ANCHORS
from boltzkit.inference.partition import Effort
from boltzkit.inference.totals import Totals
from boltzkit.machine import VISIBLE
from boltzkit.models.general import General
from boltzkit.models.rbm import VISIBLE_BIAS, WEIGHTS
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Rows, dense

EDGES = "edges"
# Without hidden units the likelihood has one peak, and what is left to beat is the batches' noise.
_BATCH_SIZE, _BATCH_CELLS, _MOST_UPDATES, _SWEEPS, _HASTE = 400, 2**23, 2000, 3, 3


class MeanField(NamedTuple):
    """`means` has a row for each row given, and `log_bound` is under its log weight, or log Z."""

    means: NDArray[np.float32]
    log_bound: Doubles


@dataclass(repr=False, eq=False, kw_only=True)
class BoltzmannMachine(SingleMachine):
    """A Boltzmann machine on any graph of bits, spins or categories: Ising and Potts models too.

    Parameters
    ----------
    n_hidden : int
        Hidden units, which are spins beside spins and otherwise bits. 0 gives a pairwise MRF.
    edges : pairs, sparse matrix or None
        The columns that are joined, by name or number. Hidden units are numbered after the
        columns. None joins everything.
    l1 : float
        The penalty on each coupling's size, against the mean log-likelihood. For categorical
        columns it is on the norm of each pair's couplings, so that whole pairs drop out.

    See `RowEstimator`, `LayeredEstimator` and `Estimator` for the other parameters.

    Attributes
    ----------
    couplings_ : symmetric array of shape (n_units, n_units), sparse if `edges` were given
    fields_ : array of shape (n_units,)
        log p*(x) = x'Jx / 2 + b'x. A categorical column has a unit for each label.
    """

    n_hidden: int = field(default=0, kw_only=False)
    edges: Any = None
    l1: float = 0.0
    n_components: Any = field(default=0, init=False)
    hidden: str = field(default="auto", init=False)
    covariance: str = field(default="auto", init=False)

    @classmethod
    def from_weights(cls, couplings: Any, fields: Any, visible: str = SPIN, **options: Any) -> Self:
        """A fitted model with these `couplings_`, dense or sparse, and `fields_`.

        `visible` is "spin", "bernoulli" or "categorical". For the last, `fields` is (site, label),
        and `couplings` may be (site, label, site, label). The last `n_hidden` units are hidden.
        """
        arguments.check_choice("visible", visible, (SPIN, BERNOULLI, CATEGORICAL))
        model, fields = cls(visible=visible, **options), np.array(as_array(fields, "fields"), "f4")
        model._check_arguments()
        width, is_potts = len(np.atleast_1d(fields)) - model.n_hidden, visible == CATEGORICAL
        if fields.ndim != 1 + is_potts or width < 1 or (is_potts and model.n_hidden):
            raise ValueError(
                "fields must have the shape (units,), with more units than n_hidden, or for "
                f"visible='categorical' (sites, labels) with none hidden. It has {fields.shape}."
            )
        book = Codebook(width, (visible,), categories=(tuple(range(fields.shape[-1])),) * is_potts)
        general = General(book.units(), book.n_units, model.n_hidden)
        matrix, arrays = edges.check_couplings(couplings, general.sites), dict[str, Any]()
        if sparse.issparse(matrix) and len(fields) > 1:
            arrays[EDGES], weights = edges.stored_edges(matrix, general)
            arrays[WEIGHTS], model.edges = weights[None], _as_matrix(arrays[EDGES], len(fields))
        else:
            arrays[WEIGHTS] = dense(matrix) / 2
        arrays[VISIBLE_BIAS] = fields.reshape(1, -1)
        model._adopt(Coding((width,), book), arguments.key_from(model.random_state), arrays)
        return model

    def _check_size(self) -> None:
        arguments.check_count("n_hidden", self.n_hidden, 0)

    def _check_own_arguments(self) -> None:
        self._check_size()
        arguments.check_real("l1", self.l1, "[0, inf)")
        if self.n_hidden:
            methods.refuse_blocks(self.solver, "hidden units that are joined cannot be summed out")

    def _general(self, coding: Coding, pairs: Indices | None) -> General:
        book = coding.book
        if not book.is_all(BERNOULLI, SPIN, CATEGORICAL):
            kind = next(k for k in book.columns if k not in (BERNOULLI, SPIN, CATEGORICAL))
            raise ValueError(
                f"A BoltzmannMachine takes bits, spins and categories, but column "
                f"{coding.names[book.columns[kind][0]]!r} is {kind}. If its numbers are labels, "
                "pass visible='categorical'. Otherwise use RBM."
            )
        if pairs is not None:
            edges.check_pairs(pairs, coding.width + self.n_hidden)
            if len(book.kinds) > 1:
                pairs = edges.site_numbers(book, self.n_hidden)[pairs]
        return General(book.units(), book.n_units, self.n_hidden, pairs)

    def _device(self, is_dense: bool | None = None) -> torch.device:
        """A dense graph has a colour for each site, and so nothing for a GPU to do at once."""
        is_dense = self._pairs is None if is_dense is None else is_dense
        return torch.device("cpu") if is_dense and self.device == "auto" else super()._device()

    def _structure(self, coding: Coding) -> General:
        return self._general(coding, self._pairs)

    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        pairs = edges.from_user(self.edges, coding, self.n_hidden)
        general = self._general(coding, pairs)
        layers, is_convex = general.as_restricted(), not self.n_hidden
        size = min(_BATCH_SIZE // (1 if is_convex else 4), _BATCH_CELLS // general.size + 8)
        sweeps = given(self.n_gibbs_steps, _SWEEPS if is_convex else "auto")
        like = RBM._like(
            self, n_components=layers.n_hidden, batch_size=given(self.batch_size, size),
            n_gibbs_steps=sweeps,
        )  # fmt: skip
        method = methods.choose(like, layers, rbm_fit.chains_for(like))
        needed = 10 * general.n_weights + 6 * (like.batch_size + method.n_chains) * general.size
        arguments.check_memory(needed, f"Fitting {general.n_weights:,} weights")
        task = GraphTask(general, method, self.l1, self._device(pairs is None))
        settings = rbm_fit.fit_settings(like, task, split, rows)
        if is_convex:
            settings = replace(settings, rate=given(self.learning_rate, _HASTE * settings.rate))
        if is_convex and self.n_iter == "auto" and self.max_time is None:
            most = max(_MOST_UPDATES, 3 * len(rows) // settings.batch_size)
            settings = replace(settings, n_updates=min(settings.n_updates, most))
        graph = {} if pairs is None else {EDGES: pairs}
        return Job(coding, task, split, settings, lambda: task.finished(split.train) | graph)

    def _set_arrays(self, arrays: Arrays) -> None:
        self._pairs = arrays.get(EDGES)
        super()._set_arrays({name: array for name, array in arrays.items() if name != EDGES})

    def _arrays(self) -> Arrays:
        return self.parameters_ | ({} if self._pairs is None else {EDGES: self._pairs})

    def _restore(self, description: dict[str, Any], arrays: Arrays) -> None:
        super()._restore(description, arrays)
        if self._pairs is not None:
            self.edges = _as_matrix(self._pairs, self.n_features_in_ + self.n_hidden)
            self._fitted_with["edges"] = description["arguments"]["edges"]

    def _optional_arrays(self) -> dict[str, tuple[int, ...]]:
        size = self._coding.book.n_units + self.n_hidden
        return {base_name(VISIBLE): (1, size), ANCHORS: (N_ANCHORS, size)}

    @property
    def _sizes(self) -> tuple[int, ...]:
        return (self.n_hidden,)

    @property
    def _n_features_out(self) -> int:
        return int(self._model.n_hidden)

    def _own_weights(self) -> Any:
        raise AttributeError("A BoltzmannMachine has couplings_ and fields_, and no components_.")

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"n_edges": None if self._pairs is None else self._pairs.shape[1]}

    def _marginals(self, data: Tensor, is_tight: bool) -> tuple[Doubles, Doubles]:
        return log_marginals(self._model, self._machine(), data, self._key, Effort())

    def _starts(self, data: Tensor, key: int) -> Tensor:
        return super()._fill(self._model.padded(data), key, draw=True)

    def _fill(self, data: Tensor, key: int, draw: bool) -> Tensor:
        filled, is_gappy = data.clone(), data.sum(1).isnan()
        whole = super()._fill(self._model.padded(data[is_gappy]), key, draw)
        filled[is_gappy] = whole[:, : data.shape[1]]
        return filled

    def _draw(self, n_samples: int, how: Sampling, totals: Totals | None, key: int) -> Tensor:
        return super()._draw(n_samples, how, totals, key)[:, : self._model.n_visible]

    def _advance(
        self, data: Tensor, n_sweeps: int, known: Tensor | None, is_binary: bool
    ) -> Tensor:
        states = self._starts(data, self._fresh_key())
        known = None if known is None else self._model.padded(known, False)
        return super()._advance(states, n_sweeps, known, False)[:, : data.shape[1]]

    @property
    def couplings_(self) -> Any:
        return ising.pairwise(self._machine(), self._coding.book).couplings

    @property
    def fields_(self) -> NDArray[np.float32]:
        order = ising.unit_order(self._coding.book, self._model.size)
        return self.parameters_[VISIBLE_BIAS][0, order]

    def coupling_strengths(self, corrected: bool | None = None) -> Any:
        """A symmetric matrix with one number for each pair of columns.

        It is the norm of the pair's couplings with their row and column means taken out, which is
        |J| for two-valued columns. `corrected` takes off the average product (Dunn et al. 2008),
        as contact prediction does. It is the default for a dense model of categorical columns.
        """
        with self._working():
            book, size = self._coding.book, self._model.n_visible
            if corrected is None:
                corrected = book.is_all(CATEGORICAL) and self._pairs is None
            couplings = self.couplings_[:size, :size] if self._model.n_hidden else self.couplings_
            if not (book.labels or corrected):
                return abs(couplings)
            return interpretation.strengths(couplings, book, corrected)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The hidden units' means given each row: exact for a few, and otherwise sampled."""
        with self._working(X):
            if not self._model.n_hidden:
                raise ValueError("A BoltzmannMachine with n_hidden=0 has no features to give.")
            model, machine = self._model, self._machine()
            how = conditional.Filling(200, 100, most_rounds=4, base=self._base(machine))
            return self._map(
                self._rows(X), lambda v: hidden_means(model, machine, v, self._key, how)
            )

    def mean_field(self, X: Any = None) -> MeanField:
        """The naive mean-field `means` of all units, given the values in each row of `X` or none.

        It finds one mode, and its `log_bound` is a lower bound on -free_energy, or on log Z.
        """
        with self._working(X):
            machine, order = self._machine(), ising.unit_order(self._coding.book, self._model.size)

            def solve(data: Tensor) -> Tensor:
                states = self._model.padded(data)
                clamped = machine.clamp(states, ~states.isnan())
                means, bound = mean_field.fixed_point(clamped.machine, self._key)
                return torch.column_stack([clamped.complete(means), clamped.log_weight + bound])

            blank = Rows(np.full((1, self._model.n_visible), np.nan))
            found = self._map(blank if X is None else self._rows(X), solve)
            return MeanField(found[:, order].astype(np.float32), found[:, -1])


def _as_matrix(pairs: Indices, n_sites: int) -> Any:
    return sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (n_sites, n_sites))

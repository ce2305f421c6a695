"""A fitted model of rows as a density: its log Z, and the likelihood of rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, checking, placing, rbm_fit
from boltzkit.estimators.codebook import COUNTS
from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.evaluation.likelihood import Likelihood, data_stderr, log_marginals
from boltzkit.fitting.row_task import ANCHORS, PEAKS, base_name
from boltzkit.inference import enumeration, partition
from boltzkit.inference.annealing import Base
from boltzkit.inference.jumps import N_ANCHORS
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Effort, Estimate
from boltzkit.inference.totals import N_PEAKS, Climb, Ladder, Totals, totals_of
from boltzkit.learning.gaps import GapFiller
from boltzkit.machine import VISIBLE, Machine
from boltzkit.storage import ranks
from boltzkit.storage.rows import Rows

Doubles = NDArray[np.float64]


@dataclass(repr=False, eq=False, kw_only=True)
class RowDensity(LayeredEstimator):
    def _machine_sizes(self) -> tuple[int, ...]:
        """Of the layers of the model's undirected part."""
        return self._coding.book.n_units, *self._sizes

    def _optional_arrays(self) -> dict[str, tuple[int, ...]]:
        sizes = self._machine_sizes()
        shapes = {base_name(k): (1, size) for k, size in enumerate(sizes)}
        return shapes | {PEAKS: (N_PEAKS, sum(sizes[1::2])), ANCHORS: (N_ANCHORS, sum(sizes[1::2]))}

    def _machine(self) -> Machine:
        return self._keep("machine", lambda: self._model.machine(self._tensors()), is_view=True)

    def _base(self, machine: Machine) -> Base:
        names, tensors = [base_name(k) for k in range(len(machine.layers))], self._tensors()
        if all(name in tensors for name in names):
            return [tensors[name] for name in names]
        fit = partial(partition.find_base, machine, self._key)
        return fit() if machine.layers[VISIBLE].totals is not None else self._keep("base", fit)

    def _check_totals(self, totals: Any, n_rows: int, name: str, is_needed: bool) -> Totals | None:
        if (totals is None) == is_needed:
            raise ValueError(f"A model of counts needs {name}=, and no other model takes it.")
        if totals is None:
            return None
        counts = np.asarray(totals)
        if (
            counts.dtype.kind not in "iu"
            or counts.shape not in ((), (n_rows,))
            or not (0 <= counts.min() <= counts.max() <= checking.MOST_TOTAL)
        ):
            raise ValueError(
                f"{name} must be a whole number from 0 to {checking.MOST_TOTAL:,}, "
                "or one for each row."
            )
        return np.full(n_rows, counts, np.int64)

    def _starts(self, data: Tensor, key: int) -> Tensor:
        """Visible states of the machine for rows of data."""
        return self._machine().encode(GapFiller()(self._machine(), data, key))

    def _marginals(self, data: Tensor, is_tight: bool) -> tuple[Doubles, Doubles]:
        """log p(row) + log Z, or a bound on it, and its standard error."""
        return log_marginals(self._machine(), data, self._key, Effort())

    def _log_marginals(self, rows: Rows, is_tight: bool = False) -> tuple[Doubles, Doubles, Totals]:
        """Each row's log weight in the user's units, its error, and its total count."""
        machine = self._machine()

        def marginals(data: Tensor) -> Doubles:
            both = self._marginals(data, is_tight)
            return np.column_stack([*both, totals_of(machine, data)])

        values, errors, totals = self._map(rows, marginals).T
        return values + self._coding.log_jacobians(rows), errors, totals.astype(np.int64)

    def log_partition(
        self,
        method: str = "auto",
        *,
        n_steps: int | None = None,
        n_chains: int = partition.N_CHAINS,
        X: Any = None,
        total: int | None = None,
        random_state: Any = None,
    ) -> Estimate:
        """log Z, with `.value`, `.stderr`, `.ess` and `.method`.

        `method` is "exact", "ais", "reverse-ais" (started from the rows of `X`), or "auto", which
        is exact where a layer is small. Without `n_steps`, AIS runs until its error is small.
        For counts, Z belongs to documents of `total` words.
        """
        arguments.check_choice("method", method, ("auto", "exact", "ais", "reverse-ais"))
        arguments.check_count("n_steps", n_steps, 1, None)
        arguments.check_count("n_chains", n_chains, 2)
        if (X is None) == (method == "reverse-ais"):
            raise ValueError(
                "method='reverse-ais' starts from rows of data, X=. No other takes them."
            )
        with self._working():
            machine = self._machine()
            arguments.check_memory(
                3 * n_chains * machine.n_units + 4 * (n_steps or 0), "This AIS run"
            )
            key = self._key if random_state is None else arguments.key_from(random_state)
            has_totals = machine.layers[VISIBLE].totals is not None
            if (totals := self._check_totals(total, 1, "total", has_totals)) is not None:
                machine = machine.with_totals(self._tensor(totals[None]))
                if method in ("auto", "ais") and n_steps is None:
                    return self._ladder(machine, key).log_partitions(totals, np.ones(1))[1]
            is_small = enumeration.cost(machine) <= enumeration.MODERATE
            if method == "exact" or (method == "auto" and is_small):
                return partition.exact(machine)
            starts = None
            if X is not None:
                rows = self._rows(X)
                chosen = np.resize(np.random.default_rng(key).permutation(len(rows)), n_chains)
                starts = self._starts(self._tensor(rows.take(chosen)), key)
            base = self._base(machine)
            key, anchors = derive(key, "log Z"), self._tensors().get(ANCHORS)
            by_ais = partition.annealed(
                machine, base, key, n_steps, n_chains, starts, anchors=anchors, team=ranks.team()
            )
            return partition.anchored(machine, anchors if method == "auto" else None, key, by_ais)

    def _log_z(self) -> Estimate | Ladder:
        """The default log Z, or its source for counts."""

        def find() -> Estimate | Ladder:
            has_totals = (machine := self._machine()).layers[VISIBLE].totals is not None
            return self._ladder(machine, self._key) if has_totals else self.log_partition()

        with placing.for_rows(None):  # Every call gets the same one, however few its rows.
            return self._keep("log Z", find)

    def _ladder(self, machine: Machine, key: int) -> Ladder:
        return Ladder(
            machine,
            self._base(machine),
            derive(key, "ladder"),
            Climb(),
            self._tensors().get(PEAKS),
        )

    def _scores(
        self, rows: Rows, shares: Doubles, is_tight: bool = False
    ) -> tuple[Doubles, Doubles, Estimate]:
        """Each row's log-likelihood and own error, and the mean log Z under `shares`."""
        (values, errors, totals), log_z = self._log_marginals(rows, is_tight), self._log_z()
        if isinstance(log_z, Estimate):
            return values - log_z.value, errors, log_z
        each, mean = log_z.log_partitions(totals, shares)
        return values - each, errors, mean

    def score_samples(self, X: Any) -> Doubles:
        """log p(v) in nats for each row. For grey levels it is a lower bound.

        For counts it is that of the words in one order, given how many there are.
        """
        with self._working(X):
            rows = self._rows(X)
            return self._scores(rows, np.zeros(len(rows)))[0]

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Likelihood:
        """The mean of `score_samples`, with `.value`, `.stderr`, `.method` and `.data_stderr`."""
        return self._scored(X, sample_weight)[0]

    def _scored(
        self, X: Any, sample_weight: Any = None, tight: bool = False
    ) -> tuple[Likelihood, Doubles]:
        """`log_likelihood` and `score_samples`, in one pass."""
        with self._working():
            rows = self._rows(X)
            weights = rbm_fit.case_weights(rows, sample_weight)
            weights = weights / weights.sum()
            values, errors, log_z = self._scores(rows, weights, tight)
        return Likelihood(
            float(values @ weights),
            float(np.hypot(log_z.stderr, np.linalg.norm(errors * weights))),
            "ais" if errors.any() else log_z.method,
            int(np.count_nonzero(weights)),
            data_stderr((values * weights)[weights > 0], weights[weights > 0]),
        ), values

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, in nats."""
        return self.log_likelihood(X, sample_weight).value

    def perplexity(self, X: Any) -> float:
        """exp(-log-likelihood a word), pooled over all the words of these counts."""
        with self._working():
            if not self._coding.book.is_all(COUNTS):
                raise ValueError(
                    f"perplexity needs a model of counts, not of {self.visible_} units."
                )
            rows = self._rows(X)
            if (n_words := float(checking.totals_of(rows.matrix).sum())) == 0:
                raise ValueError("X has no words to score.")
            return float(np.exp(-self._scores(rows, np.zeros(len(rows)))[0].sum() / n_words))


def whole_rows(rows: Rows, name: str) -> Rows:
    if rows.has_gaps:
        raise ValueError(
            f"{name} must be whole states, but has a gap or an unseen category. Use impute."
        )
    return rows

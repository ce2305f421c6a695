"""The deep Boltzmann machine and the deep belief net, as estimators."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, deep_fit, methods, whole
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.density import Doubles
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.rows import RowEstimator, Sampling
from boltzkit.evaluation.belief import Belief
from boltzkit.evaluation.likelihood import Likelihood, log_marginals
from boltzkit.fitting.solvers import CD, MCMC_MLE, PCD
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, feedforward, mean_field, partition
from boltzkit.inference.feedforward import Values
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import streams_for
from boltzkit.inference.partition import Effort
from boltzkit.inference.totals import Totals
from boltzkit.machine import Machine
from boltzkit.models import dreams
from boltzkit.models.deep import Deep
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.rbm import WEIGHTS, Restricted, bias_name, numbered
from boltzkit.models.stack import Stack, Stacked
from boltzkit.storage.rows import Rows

_PATHS, _TIGHT_PATHS, _FILLING_ROUNDS = 16, 256, 200
_ROW_EFFORT = Effort(n_chains=8, n_steps=(50, 400), tolerance=0.3)


@dataclass(repr=False, eq=False, kw_only=True)
class DeepEstimator(RowEstimator):
    """`n_components` has the size of each hidden layer, from the data up. All are of bits.

    `n_iter` is the epochs of each level's greedy training, and of the joint training after it.
    `history_` is the curve of the joint training.
    """

    n_components: Any = field(default=(256, 256), kw_only=False)
    _tight_method: ClassVar[str]

    @abstractmethod
    def _hidden_means(self, data: Tensor, layer: int) -> Tensor: ...

    @abstractmethod
    def _plain_means(self, parameters: Any, visible: Values, layer: int) -> Values:
        """As `_hidden_means`, given whole visible states."""

    def _check_size(self) -> None:
        if np.ndim(self.n_components) != 1 or len(self.n_components) < 2:
            raise ValueError(
                f"n_components must list two or more layer sizes, such as (500, 1000), not "
                f"{self.n_components!r}. For one hidden layer, use RBM."
            )
        for size in self.n_components:
            arguments.check_count("Each of n_components", size)

    def _check_own_arguments(self) -> None:
        self._check_size()
        arguments.check_choice("hidden", self.hidden, ("auto", "bernoulli"))

    def _levels(self, coding: Coding) -> tuple[Restricted, ...]:
        """Each pair of neighbouring layers, as an RBM."""
        return self._frame(coding), *(Restricted(a, b) for a, b in pairwise(self._sizes))

    def transform(self, X: Any, layer: int = -1) -> NDArray[np.float32]:
        """The means of a hidden layer, counted from 1, or back from the top with -1."""
        with self._working(X):
            layer = arguments.check_layer(layer, len(self._model.widths) - 1)
            rows = self._rows(X)
            if rows.has_gaps or self._model.frame.n_reals:
                return self._map(rows, partial(self._hidden_means, layer=layer))
            return whole.map_rows(self, rows, partial(self._plain_means, layer=layer))

    def log_likelihood(self, X: Any, sample_weight: Any = None, tight: bool = False) -> Likelihood:
        """The variational lower bound that `score` gives or, more slowly, a `tight` one."""
        return self._scored(X, sample_weight, tight)[0]

    def _scored(
        self, X: Any, sample_weight: Any = None, tight: bool = False
    ) -> tuple[Likelihood, Doubles]:
        with self._working():
            (found, values), log_z = super()._scored(X, sample_weight, tight), self._log_z()
        name = self._tight_method if tight else "variational bound"
        is_exact = (
            log_z.method == "exact" if isinstance(log_z, partition.Estimate) else log_z.is_exact
        )
        return replace(found, method=f"{name}, {'exact' if is_exact else 'ais'} log Z"), values


@dataclass(repr=False, eq=False, kw_only=True)
class DBM(DeepEstimator):
    """The deep Boltzmann machine (Salakhutdinov and Hinton 2009), which is undirected throughout.

    Parameters
    ----------
    pretrain : {"rbm", "doubled"}
        Start from an RBM with faint layers on top, or from the paper's stack of RBMs whose end
        layers are doubled.

    See `DeepEstimator`, `LayeredEstimator` and `Estimator` for the other parameters.
    """

    pretrain: str = "rbm"

    _tight_method = "ais for each row"

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_choice("pretrain", self.pretrain, ("rbm", "doubled"))
        methods.refuse_blocks(self.solver, "a DBM's hidden layers cannot be summed out")
        if self.solver in (CD, MCMC_MLE):
            reason = {
                CD: "starts chains from the exact posterior of the hidden layers",
                MCMC_MLE: "weighs rows with the hidden layers summed out",
            }
            raise ValueError(
                f"solver={self.solver!r} {reason[self.solver]}, which a DBM does not allow. Use "
                f"solver={PCD!r}."
            )

    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        return deep_fit.boltzmann_job(self, coding, split, rows)

    def _structure(self, coding: Coding) -> Deep:
        return Deep(self._frame(coding), self._sizes[1:])

    def _guess(self) -> mean_field.Guess:
        return partial(self._model.guess, self._tensors())

    def _plain_means(self, parameters: Any, visible: Values, layer: int) -> Values:
        return self._model.means(parameters, visible)[layer - 1]

    def _hidden_means(self, data: Tensor, layer: int) -> Tensor:
        machine = self._machine()
        means = self._plain_means(self._tensors(), machine.encode(data).nan_to_num(), layer)
        for rows, clamped, streams in conditional.gappy_rows(machine, data):
            means[rows] = conditional.means(
                clamped.machine, layer, self._key, streams, self._filling(data)
            )
        return means

    def _marginals(self, data: Tensor, is_tight: bool) -> tuple[Doubles, Doubles]:
        machine, parts = self._machine(), []
        if not is_tight:
            return log_marginals(machine, data, self._key, Effort(), self._guess())
        for rows in row_blocks(len(data), conditional.clamping_cost(machine, data)):
            clamped, streams = (
                machine.clamp(data[rows], ~data[rows].isnan()),
                streams_for(data[rows].cpu().numpy()),
            )
            rest, errors = partition.of_each_row(clamped.machine, self._key, streams, _ROW_EFFORT)
            parts.append((clamped.log_weight.cpu().numpy() + rest, errors))
        values, errors = np.concatenate(parts, axis=1)
        return values, errors


@dataclass(repr=False, eq=False, kw_only=True)
class DBN(DeepEstimator):
    """The deep belief net (thesis 3.3): an RBM on top of directed layers.

    Parameters
    ----------
    fine_tune : {"contrastive-wake-sleep", "wake-sleep", None}
        What follows greedy training (thesis 6.3 and 6.1).

    See `DeepEstimator`, `LayeredEstimator` and `Estimator` for the other parameters.
    """

    fine_tune: str | None = "contrastive-wake-sleep"

    _tight_method = "importance-weighted bound"

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        deep_fit.check_fine_tune(self.fine_tune)

    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        return deep_fit.belief_job(self, coding, split, rows)

    def _stack(self) -> Stack:
        return self._keep("stack", lambda: self._model.bind(self._tensors()), is_view=True)

    def _belief(self) -> Belief:
        return self._keep("belief", lambda: Belief(self._stack()))

    def _structure(self, coding: Coding) -> Stacked:
        return Stacked(self._levels(coding))

    def _machine(self) -> Machine:
        return self._keep(
            "machine", lambda: self._stack().top.machine(torch.empty(0)), is_view=True
        )

    def _machine_sizes(self) -> tuple[int, ...]:
        return self._sizes[-2:]

    def _plain_means(self, parameters: Any, visible: Values, layer: int) -> Values:
        def level(k: int) -> tuple[Values, Values]:
            weights = numbered(WEIGHTS if k == len(self._model.models) else RECOGNITION, k)
            return parameters[weights], parameters[bias_name(k)]

        return feedforward.ascend(visible, map(level, range(1, layer + 1)))[-1]

    def _hidden_means(self, data: Tensor, layer: int) -> Tensor:
        filled, named = self._fill(data, self._key, draw=False), self._tensors()
        return self._plain_means(named, self._model.frame.machine(named).encode(filled), layer)

    def _marginals(self, data: Tensor, is_tight: bool) -> tuple[Doubles, Doubles]:
        n_paths = _TIGHT_PATHS if is_tight else _PATHS
        return self._belief().log_bounds(data, self._key, n_paths, is_tight)

    def _starts(self, data: Tensor, key: int) -> Tensor:
        return self._hidden_means(data, len(self._model.models) - 1)

    def _fill(self, data: Tensor, key: int, draw: bool) -> Tensor:
        return self._belief().complete(data, key, _FILLING_ROUNDS, as_mean=not draw)

    def to_ising(self) -> Any:
        raise TypeError("A DBN's lower layers are directed, so it is no Ising model. A DBM is one.")

    def _draw(self, n_samples: int, how: Sampling, totals: Totals | None, key: int) -> Tensor:
        """`how` applies to the top RBM."""
        highest = super()._draw(n_samples, how, None, key)
        sizes = None if totals is None else self._tensor(totals[:, None])
        return dreams.descend(self._stack(), highest[:, None], 1, key, 1, sizes)[0][:, 0]

"""Fitting a general Boltzmann machine to rows."""

from typing import Any, final

import torch
from torch import Tensor

from boltzkit.evaluation.general import log_marginals
from boltzkit.fitting.row_task import QUICK, RowTask
from boltzkit.fitting.solvers import PCD, Method
from boltzkit.inference.annealing import Doubles
from boltzkit.kernels.tensors import is_compiled
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Rule
from boltzkit.learning.direct import DirectGraph
from boltzkit.learning.gaps import GapFiller
from boltzkit.learning.graphs import Blocks, GraphRule
from boltzkit.learning.negative import Persistent
from boltzkit.machine import Machine
from boltzkit.models.general import General
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import VISIBLE_BIAS, WEIGHTS
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows

_SPREAD, _MOST_ANCHORED, _LEAST_COUPLING = 0.01, 20_000, 0.005


@final
class GraphTask(RowTask):
    def __init__(self, general: General, method: Method, l1: float, device: torch.device) -> None:
        self.general, self._l1 = general, l1
        super().__init__(general.as_restricted(), Parameters(general.specs(), device), method)

    @property
    def machine(self) -> Machine:
        return self.general.machine(self.parameters.named())

    def _means(self, data: Tensor) -> list[Tensor]:
        return [GapFiller()(self.machine, self.general.padded(data), 0)]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return log_marginals(self.general, self.machine, data, key, QUICK)[0]

    def _unroll(self, leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
        return self.general.machine(leaves), self.general.padded(self._batch(batch))

    def anchors(self, rows: Rows) -> Tensor | None:
        return super().anchors(rows) if self.general.size <= _MOST_ANCHORED else None

    def arrays(self, values: Tensor | None = None) -> Arrays:
        """Noisy steps leave couplings near zero but never on it. Those are cut."""
        arrays = super().arrays(values)
        if self._l1:
            norms = Blocks(self.general, torch.device("cpu")).norms(torch.tensor(arrays[WEIGHTS]))
            arrays[WEIGHTS][norms.numpy() < _LEAST_COUPLING] = 0
        return arrays

    def initialise(self, data: Rows, key: int) -> None:
        """The independent model, with faint links to the hidden units to tell them apart."""
        general, parameters, n = self.general, self.parameters, self.general.n_visible
        parameters.values.zero_()
        mean = general.visible.smooth(self._tensor(data.mean[None]), data.n_effective)
        parameters[VISIBLE_BIAS][:, :n] = general.visible.field_for(mean)
        if general.n_hidden:
            weights, generator = parameters[WEIGHTS], torch.Generator().manual_seed(key)
            noise = _SPREAD * torch.randn(weights.shape, generator=generator)
            if general.edges is None:
                weights[:n, n:] = noise[:n, n:] / 2
                weights[n:, :n] = noise[:n, n:].T / 2
            else:
                weights.copy_(noise * torch.from_numpy(general.edges.pairs.max(0) >= n))

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        inner: Rule
        method, machine, is_whole = (
            self.method,
            self.machine,
            not (data.has_gaps or self.general.n_hidden),
        )
        if method.solver == PCD and is_whole and is_compiled(self.parameters.values):
            chains = Persistent(machine, method.n_chains, method.sampler)
            inner = DirectGraph(self.parameters, machine, chains, data.is_binary)
        else:
            inner = method.rule(self.parameters, self._unroll, machine)
        rule = GraphRule(inner, self.general, self.parameters, self._l1)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, constrain=rule.fold)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        filling = self.filling_cost(batch_size) if self.general.n_hidden else 0
        return super().update_cost(batch_size, n_sweeps) + filling

    def least_score_cost(self, held_out: Rows) -> float:
        of_hidden = 200 * (len(held_out) + 500) * self._sweep_cost if self.general.n_hidden else 0
        return super().least_score_cost(held_out) + of_hidden

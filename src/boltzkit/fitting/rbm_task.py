"""Fitting an RBM to rows."""

from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting.task import Split, Task
from boltzkit.inference import annealing, enumeration, partition
from boltzkit.inference.annealing import Base
from boltzkit.inference.gibbs import has_kernel, open_chains
from boltzkit.inference.partition import Effort
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast, Rule
from boltzkit.learning.fused import FusedContrast
from boltzkit.machine import HIDDEN, Machine
from boltzkit.models import rbm
from boltzkit.models.parameters import Parameters
from boltzkit.storage.rows import Rows

_SCORED_ROWS = 500
_CURVE_CHAINS, _CURVE_STEPS = 32, 200
_QUICK = Effort(n_chains=4, n_steps=(20,))


def sweep_cost(machine: Machine) -> float:
    """Rough seconds for one sweep of one chain."""
    return 4e-8 + 2e-10 * machine.n_units + 2e-12 * machine.n_links


def _sample_of(rows: Rows) -> Rows:
    """Rows spread evenly through the data, which may be sorted."""
    if len(rows) <= _SCORED_ROWS:
        return rows
    return rows.subset(np.arange(_SCORED_ROWS) * len(rows) // _SCORED_ROWS)


@final
class RBMTask(Task):
    """Without `n_chains`, the chains restart at the data."""

    def __init__(
        self, n_visible: int, n_hidden: int, n_chains: int | None, device: torch.device
    ) -> None:
        self.parameters = Parameters(rbm.rbm_specs(n_visible, n_hidden), device)
        self.machine, self._n_chains = rbm.machine_of(self.parameters), n_chains
        self._sweep_cost = sweep_cost(self.machine)

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=self.parameters.dtype, device=self.parameters.device)

    def _hidden_means(self, rows: Rows) -> Tensor:
        block = rows.take(np.arange(min(len(rows), 200)) * len(rows) // min(len(rows), 200))
        filled = np.where(np.isnan(block), rows.mean, block) if rows.has_gaps else block
        return self.machine.mean(HIDDEN, [self._tensor(filled), None])

    def base(self, rows: Rows) -> Base:
        """The independent units that fit the data, from which AIS starts."""
        means = [self._tensor(rows.mean[None]), self._hidden_means(rows).mean(0, keepdim=True)]
        return annealing.base_from_means(self.machine, means, [rows.n_effective, 20])

    def initialise(self, data: Rows, key: int) -> None:
        rbm.initialise(self.parameters, self._tensor(data.mean), data.n_effective, key)

    def _unroll(self, leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
        matrix, rows = batch
        return rbm.machine_of(leaves), self._tensor(matrix[rows])

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        rule: Rule
        if has_kernel(self.machine):
            rule = FusedContrast(
                self.parameters, batch_size, self._n_chains, data.is_binary, data.has_gaps
            )
        else:
            chains = open_chains(self.machine, self._n_chains, True) if self._n_chains else None
            rule = Contrast(self.parameters, self._unroll, chains)
        if self._n_chains:
            means = self._hidden_means(data)
            rule.tensors()[f"chains{HIDDEN}"].copy_(
                means[torch.arange(self._n_chains) % len(means)]
            )
        return rule, Adam(self.parameters)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_chains = self._n_chains or batch_size
        return 2e-5 + self._sweep_cost * (100 + 2 * batch_size + n_chains * (n_sweeps + 2))

    def least_score_cost(self, held_out: Rows) -> float:
        n_rows = len(held_out) * (200 if held_out.has_gaps else 12)
        return 2e-3 + self._sweep_cost * (n_rows + 2 * _CURVE_CHAINS * _CURVE_STEPS)

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        if 1e-9 * enumeration.cost(self.machine) < max(budget, 3e-4):
            log_z = partition.exact(self.machine)
        else:
            n_steps = int(budget / (2 * self._sweep_cost * _CURVE_CHAINS))
            n_steps = int(np.clip(n_steps, 2, 100 * _CURVE_STEPS))
            log_z = partition.annealed(
                self.machine, self.base(split.train), key, n_steps, _CURVE_CHAINS
            )

        def mean(rows: Rows) -> float:
            blocks = (self._tensor(block) for _, block in rows.blocks())
            values = [log_marginals(self.machine, block, key, _QUICK)[0] for block in blocks]
            return float(np.average(np.concatenate(values), weights=rows.weights)) - log_z.value

        return {
            "log_likelihood": mean(split.held_out),
            "stderr": log_z.stderr,
            "train_log_likelihood": mean(_sample_of(split.train)),
        }

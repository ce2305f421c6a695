"""Fitting an RBM to rows."""

from dataclasses import replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting import covariance
from boltzkit.fitting.task import Split, Task
from boltzkit.inference import annealing, enumeration, partition
from boltzkit.inference.annealing import Base
from boltzkit.inference.gibbs import has_kernel, open_chains
from boltzkit.inference.partition import Effort, Estimate
from boltzkit.inference.totals import Climb, Ladder, highest, totals_of
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast, Rule
from boltzkit.learning.fused import FusedContrast
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import WEIGHTS, WORD_BIAS, Restricted
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli, Counts

_SCORED_ROWS = 500
_CURVE_CHAINS, _CURVE_STEPS = 32, 200
_QUICK = Effort(n_chains=4, n_steps=(20,))
_CLIMB = Climb(n_chains=32, n_sweeps=3, growth=1.05)


def sweep_cost(machine: Machine) -> float:
    """Rough seconds for one sweep of one chain."""
    n_others = sum(not isinstance(layer.units, Bernoulli) for layer in machine.layers)
    return (1 + n_others) * (4e-8 + 2e-10 * machine.n_units + 2e-12 * machine.n_links)


def _sample_of(rows: Rows) -> Rows:
    """Rows spread evenly through the data, which may be sorted."""
    if len(rows) <= _SCORED_ROWS:
        return rows
    return rows.subset(np.arange(_SCORED_ROWS) * len(rows) // _SCORED_ROWS)


@final
class RBMTask(Task):
    """Without `n_chains`, the chains restart at the data."""

    def __init__(self, model: Restricted, n_chains: int | None, device: torch.device) -> None:
        self.model = replace(model, has_word_bias=isinstance(model.visible, Counts))
        self.parameters, self._n_chains = Parameters(self.model.specs(), device), n_chains
        self._sweep_cost = sweep_cost(self.machine)
        self._longest: Rows | None = None

    @property
    def machine(self) -> Machine:
        return self.model.machine(self.parameters.named())

    def arrays(self, values: Tensor | None = None) -> Arrays:
        arrays = self.parameters.arrays(values)
        if WORD_BIAS in arrays:
            arrays[WEIGHTS] += arrays.pop(WORD_BIAS)
        return arrays

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=self.parameters.dtype, device=self.parameters.device)

    def _drives(self, rows: Rows) -> Tensor:
        block = rows.take(np.arange(min(len(rows), 200)) * len(rows) // min(len(rows), 200))
        filled = np.where(np.isnan(block), rows.mean, block) if rows.has_gaps else block
        return self.machine.drive(self._tensor(filled))

    def base(self, rows: Rows) -> Base:
        """The independent units that fit the data, from which AIS starts."""
        machine, hidden = self.machine, self.model.hidden.mean(self._drives(rows))
        means = [machine.encode(self._tensor(rows.mean[None])), hidden.mean(0, keepdim=True)]
        return annealing.base_from_means(machine, means, [rows.n_effective, 20])

    def peaks(self, rows: Rows, n_rows: int) -> Tensor | None:
        """For counts, the highest modes among those of about `n_rows` rows, the longest first."""
        if not self.model.has_word_bias:
            return None
        if self._longest is None:
            totals = np.concatenate([block.sum(1) for _, block in rows.blocks()])
            self._longest = rows.subset(np.argsort(-totals, kind="stable"))
        machine, some = self.machine, self._longest.subset(np.arange(min(n_rows, len(rows))))
        best = torch.cat(
            [highest(machine, machine.infer(self._tensor(b))) for _, b in some.blocks()]
        )
        return highest(machine, best)

    def fix(self, data: Rows, key: int) -> None:
        self.parameters.assign(covariance.for_rows(self.model, data, key))

    def initialise(self, data: Rows, key: int) -> None:
        self.model.initialise(self.parameters, self._tensor(data.mean), data.n_effective, key)

    def _unroll(self, leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
        matrix, rows = batch
        return self.model.machine(leaves), self._tensor(matrix[rows])

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        rule: Rule
        if has_kernel(self.machine):
            form = data.is_binary, data.has_gaps
            rule = FusedContrast(self.model, self.parameters, batch_size, self._n_chains, *form)
        else:
            chains = open_chains(self.machine, self._n_chains, True) if self._n_chains else None
            rule = Contrast(self.parameters, self._unroll, chains)
        if self._n_chains:
            means = self.model.hidden.mean(self._drives(data))
            rule.tensors()[f"chains{HIDDEN}"].copy_(
                means[torch.arange(self._n_chains) % len(means)]
            )
        return rule, Adam(self.parameters, constrain=self.model.constrain)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        n_chains = self._n_chains or batch_size
        n_sweeps += 6 if self.model.has_word_bias else 2  # The offers to chains of counts.
        return 2e-5 + self._sweep_cost * (100 + 2 * batch_size + n_chains * n_sweeps)

    def filling_cost(self, batch_size: int) -> float:
        """What gaps add to an update."""
        model = self.model
        of_row = 8 * self._sweep_cost + model.is_correlated * 4e-11 * model.n_reals**3
        return 5e-4 + batch_size * of_row

    def least_score_cost(self, held_out: Rows) -> float:
        n_rows = len(held_out) * (200 if held_out.has_gaps else 12)
        n_steps = _CURVE_STEPS * (1 if self.machine.layers[VISIBLE].totals is None else 20)
        return 2e-3 + self._sweep_cost * (n_rows + 2 * _CURVE_CHAINS * n_steps)

    def _log_partition(self, base: Base, key: int, budget: float) -> Estimate:
        if 1e-9 * enumeration.cost(self.machine) < max(budget, 3e-4):
            return partition.exact(self.machine)
        n_steps = int(budget / (2 * self._sweep_cost * _CURVE_CHAINS))
        n_steps = int(np.clip(n_steps, 2, 100 * _CURVE_STEPS))
        return partition.annealed(self.machine, base, key, n_steps, _CURVE_CHAINS)

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        machine, base = self.machine, self.base(split.train)
        has_totals = machine.layers[VISIBLE].totals is not None
        shared = (
            Ladder(machine, base, key, _CLIMB, self.peaks(split.train, 1000))
            if has_totals
            else self._log_partition(base, key, budget)
        )

        def mean(rows: Rows) -> tuple[float, float]:
            blocks = (self._tensor(block) for _, block in rows.blocks())
            parts = [
                (log_marginals(machine, b, key, _QUICK)[0], totals_of(machine, b)) for b in blocks
            ]
            values, totals = map(np.concatenate, zip(*parts, strict=True))
            shares = np.ones(len(rows)) if rows.weights is None else rows.weights
            shares = shares / shares.sum()
            log_z = (
                shared.log_partitions(totals, shares)[1] if isinstance(shared, Ladder) else shared
            )
            return float(values @ shares) - log_z.value, log_z.stderr

        value, stderr = mean(split.held_out)
        on_training = mean(_sample_of(split.train))[0]
        return {"log_likelihood": value, "stderr": stderr, "train_log_likelihood": on_training}

"""What the tasks of all models of rows share: their costs, their base and their curve."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.fitting import covariance
from boltzkit.fitting.solvers import COMPOSITE, MCMC_MLE, PSEUDO, Method
from boltzkit.fitting.task import Split, Task
from boltzkit.inference import annealing, enumeration, jumps, partition, strata
from boltzkit.inference.annealing import Base, Doubles
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.partition import Effort, Estimate
from boltzkit.inference.samplers import SAMPLERS
from boltzkit.inference.totals import Climb, Ladder, highest, totals_of
from boltzkit.kernels.compiler import clock
from boltzkit.learning import balancing
from boltzkit.learning.contrast import Rule
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import VISIBLE_BIAS, WEIGHTS, WORD_BIAS, numbered
from boltzkit.storage import ranks
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Batch, Rows

PEAKS, ANCHORS = "peaks", "anchors"
_SCORED_ROWS = 500
_CURVE_CHAINS, _CURVE_STEPS = 32, 200
# What a step of AIS costs, for hot chains flip more units.
_STEP_SWEEPS = 3
# Rough seconds, for each weight, of an estimate of log Z from the anchors.
_ANCHORED_COST = 3e-8
QUICK = Effort(n_chains=4, n_steps=(20,))
_CLIMB = Climb(n_chains=32, n_sweeps=3, growth=1.05)


def base_name(layer: int) -> str:
    return numbered("hidden_base", layer) if layer else "visible_base"


class RowTask(Task):
    """`model` is the level next to the data."""

    def __init__(self, model: Any, parameters: Parameters, method: Method) -> None:
        self.model, self.parameters, self.method = model, parameters, method
        self._sweep_cost = sweep_cost(self.machine)
        self._longest: Rows | None = None

    @property
    @abstractmethod
    def machine(self) -> Machine:
        """The undirected part of the model."""

    @abstractmethod
    def _means(self, data: Tensor) -> list[Tensor]:
        """Of each layer of `machine`, given whole rows."""

    @abstractmethod
    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        """Quickly, each row's log-likelihood plus log Z."""

    def arrays(self, values: Tensor | None = None) -> Arrays:
        arrays = self.parameters.arrays(values)
        if WORD_BIAS in arrays:
            arrays[WEIGHTS] += arrays.pop(WORD_BIAS)
        return arrays

    def finished(self, rows: Rows) -> Arrays:
        """The model, with what its log Z will need to know of the training rows."""
        extras = {base_name(k): base for k, base in enumerate(self.base(rows))}
        extras |= {} if (peaks := self.peaks(rows, 20_000)) is None else {PEAKS: peaks}
        extras |= {} if (anchors := self.anchors(rows)) is None else {ANCHORS: anchors}
        return self.arrays() | {name: part.cpu().numpy().copy() for name, part in extras.items()}

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=self.parameters.dtype, device=self.parameters.device)

    def _batch(self, batch: Batch) -> Tensor:
        return torch.as_tensor(batch[0][batch[1]]).to(self.parameters.values)

    def _some_rows(self, rows: Rows) -> Tensor:
        block = rows.spread(200).take(slice(None))
        return self._tensor(np.where(np.isnan(block), rows.mean, block))

    def _start_chains(self, rule: Rule, rows: Rows) -> None:
        if not self.method.is_persistent:
            return
        for k, means in enumerate(self._means(self._some_rows(rows))):
            state = rule.tensors()[f"chains{k}"]
            state.copy_(means[torch.arange(len(state)) % len(means)])

    def _unroll(self, leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
        return self.model.machine(leaves), self._batch(batch)

    def base(self, rows: Rows) -> Base:
        """The independent units that fit the data, from which AIS starts."""
        machine = self.machine
        means = [part.mean(0, keepdim=True) for part in self._means(self._some_rows(rows))]
        counts = [20.0] * len(means)
        if machine.layers[VISIBLE].bias is self.parameters[VISIBLE_BIAS]:
            means[0][:, : rows.width] = machine.encode(self._tensor(rows.mean[None]))
            counts[0] = rows.n_effective if rows.width == means[0].shape[1] else counts[0]
        return annealing.base_from_means(machine, means, counts)

    def peaks(self, rows: Rows, n_rows: int) -> Tensor | None:
        """For counts, the highest modes among those of about `n_rows` rows, the longest first."""
        if self.machine.layers[VISIBLE].totals is None:
            return None
        if self._longest is None:
            totals = [totals_of(self.machine, self._tensor(block)) for _, block in rows.blocks()]
            self._longest = rows.subset(np.argsort(-np.concatenate(totals), kind="stable"))
        some, machine = (
            self._longest.subset(np.arange(min(n_rows, len(rows)))),
            self.machine.folded(),
        )
        means = (self._means(self._tensor(block).nan_to_num()) for _, block in some.blocks())
        return highest(machine, torch.cat([highest(machine, torch.cat(m[1::2], 1)) for m in means]))

    def anchors(self, rows: Rows) -> Tensor | None:
        if not jumps.applies(machine := self.machine):
            return None
        return jumps.anchors_of(machine, self._means(self._some_rows(rows)))

    def polishing_cost(self, budget: float) -> float:
        machine = self.machine
        is_own = machine.layers[VISIBLE].bias is self.parameters[VISIBLE_BIAS]
        if self.method.sampler != "auto" or not (is_own and jumps.applies(machine)):
            return 0.0
        least, most = balancing.cost_range(machine)
        return min(budget, most) * (budget >= least)

    def polish(self, data: Rows, key: int, budget: float, seconds: float) -> None:
        anchors, started = self.anchors(data), clock()
        if (clusters := strata.find(self.machine, anchors, key)) is None:
            return
        took = clock() - started
        # Finding them has shown what a sweep really takes here. One of annealing takes about two.
        affordable = (seconds - took) / (2 * took) * strata.PROBING_SWEEPS * self._sweep_cost
        if budget := self.polishing_cost(min(budget, affordable)):
            rows = self._means(self._some_rows(data))[VISIBLE]
            mean = self.machine.encode(self._tensor(data.mean[None]))
            balancing.balance(clusters, rows, mean, key, budget)

    def fix(self, data: Rows, key: int) -> None:
        self.parameters.assign(covariance.for_rows(self.model, data, key))

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        method, has_totals = self.method, WORD_BIAS in self.parameters.specs
        if method.solver in (PSEUDO, COMPOSITE) and self.machine.graph is None:
            return 1e-2 + 10 * self._sweep_cost * batch_size
        n_chains = method.n_chains if method.is_persistent else batch_size
        n_sweeps *= 3 if method.sampler in SAMPLERS else 1
        n_sweeps += 6 if has_totals else 2  # The offers to chains of counts.
        is_fused = method.solver != MCMC_MLE and self.machine.graph is None
        return (2e-5 if is_fused else 5e-4) + self._sweep_cost * (
            100 + 2 * batch_size + n_chains * n_sweeps
        )

    def filling_cost(self, batch_size: int) -> float:
        """What gaps add to an update."""
        model = self.model
        of_row = 8 * self._sweep_cost + model.is_correlated * 4e-11 * model.n_reals**3
        return 5e-4 + batch_size * of_row

    def least_score_cost(self, held_out: Rows) -> float:
        n_rows = len(held_out) * (200 if held_out.has_gaps else 12)
        n_steps = _CURVE_STEPS * (1 if self.machine.layers[VISIBLE].totals is None else 20)
        return 2e-3 + self._sweep_cost * (n_rows + _STEP_SWEEPS * _CURVE_CHAINS * n_steps)

    def _log_partition(self, rows: Rows, base: Base, key: int, budget: float) -> Estimate:
        if 1e-9 * enumeration.cost(self.machine) < max(budget, 3e-4):
            return partition.exact(self.machine)
        n_steps = int(budget / (_STEP_SWEEPS * self._sweep_cost * _CURVE_CHAINS))
        n_steps = int(np.clip(n_steps, 2, 100 * _CURVE_STEPS))
        by_ais = partition.annealed(
            self.machine, base, key, n_steps, _CURVE_CHAINS, team=ranks.team()
        )
        if _ANCHORED_COST * self.machine.n_links > budget:
            return by_ais
        return partition.anchored(self.machine, self.anchors(rows), key, by_ais, _SCORED_ROWS)

    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        machine, base = self.machine, self.base(split.train)
        has_totals = machine.layers[VISIBLE].totals is not None
        shared = (
            Ladder(machine, base, key, _CLIMB, self.peaks(split.train, 1000))
            if has_totals
            else self._log_partition(split.train, base, key, budget)
        )

        def mean(rows: Rows) -> tuple[float, float]:
            blocks = (self._tensor(block) for _, block in rows.blocks())
            parts = [(self._log_marginals(b, key), totals_of(machine, b)) for b in blocks]
            values, totals = map(np.concatenate, zip(*parts, strict=True))
            shares = np.ones(len(rows)) if rows.weights is None else rows.weights
            shares = shares / shares.sum()
            log_z = (
                shared.log_partitions(totals, shares)[1] if isinstance(shared, Ladder) else shared
            )
            return float(values @ shares) - log_z.value, log_z.stderr

        value, stderr = mean(split.held_out)
        on_training = mean(split.train.spread(_SCORED_ROWS))[0]
        return {"log_likelihood": value, "stderr": stderr, "train_log_likelihood": on_training}

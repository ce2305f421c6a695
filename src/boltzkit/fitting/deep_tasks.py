"""Training all the levels of a deep model together, from where greedy training left them."""

from dataclasses import replace
from functools import partial
from typing import Any, final

from torch import Tensor

from boltzkit.evaluation.bounds import log_bounds
from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.row_task import QUICK, RowTask
from boltzkit.inference import mean_field
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import open_chains
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast, Rule
from boltzkit.learning.wake_sleep import WakeSleep
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.deep import RECOGNITION, RECOGNITION_BIAS, Deep
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import LOG_SCALE, WEIGHTS, bias_name, numbered
from boltzkit.models.stack import Stack
from boltzkit.storage.rows import Rows
from boltzkit.units import Counts


def gains_of(level: int, depth: int) -> tuple[int, int]:
    """How a level of a DBM multiplies its input to the layers below and above it, when alone."""
    return 1 + (level > 1), 1 + (level < depth)


class DeepTask(RowTask):
    def __init__(self, deep: Deep, levels: list[RBMTask], n_chains: int) -> None:
        self.deep, self._levels, self._n_joint_chains = deep, levels, n_chains
        super().__init__(
            deep.bottom, Parameters(deep.specs(), levels[0].parameters.device), n_chains
        )

    @property
    def machine(self) -> Machine:
        return self.deep.machine(self.parameters.named())

    def fix(self, data: Rows, key: int) -> None:
        self.parameters.assign(self._levels[0].parameters.fixed)

    def initialise(self, data: Rows, key: int) -> None:
        """Put the levels together. In a net, a layer's bias is that of the level above it."""
        parameters, deep = self.parameters, self.deep
        self.fix(data, key)
        parameters.values.zero_()
        if LOG_SCALE in parameters.specs:
            parameters[LOG_SCALE].copy_(self._levels[0].parameters[LOG_SCALE])
        for k, task in enumerate(self._levels, 1):
            level, gain = task.machine, 1 if deep.is_directed else gains_of(k, deep.depth)[HIDDEN]
            weights, bias = level.couplings[0].weights, level.layers[HIDDEN].bias
            parameters[numbered(WEIGHTS, k)].copy_(weights)
            parameters[bias_name(k - 1)].add_(level.layers[VISIBLE].bias)
            if k == deep.depth or not deep.is_directed:
                parameters[bias_name(k)].copy_(bias)
            guess = {numbered(RECOGNITION, k): weights, numbered(RECOGNITION_BIAS, k): bias}
            parameters.assign({name: gain * part for name, part in guess.items()})

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        products = 4e-11 * batch_size * len(self.parameters.values)
        return 8e-4 + products + super().update_cost(batch_size, n_sweeps)

    def least_score_cost(self, held_out: Rows) -> float:
        products = 1e-10 * (len(held_out) + 500) * len(self.parameters.values)
        return products + super().least_score_cost(held_out)


@final
class DBMTask(DeepTask):
    def __init__(self, deep: Deep, levels: list[RBMTask], n_chains: int) -> None:
        bottom = replace(deep.bottom, has_word_bias=isinstance(deep.bottom.visible, Counts))
        super().__init__(replace(deep, bottom=bottom), levels, n_chains)
        self._guess = partial(self.deep.guess, self.parameters.named())

    def _means(self, data: Tensor) -> list[Tensor]:
        visible = self.machine.encode(data)
        return [visible, *mean_field.posterior(self.machine, visible, self._guess)]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return log_marginals(self.machine, data, key, QUICK, self._guess)[0]

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        def unroll(leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
            return self.deep.machine(leaves), self._tensor(batch[0][batch[1]])

        chains = open_chains(self.machine, self._n_joint_chains, True, coarse=True)
        rule = Contrast(self.parameters, unroll, chains, recognise=self.deep.guess_fields)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, constrain=self.model.constrain)


@final
class DBNTask(DeepTask):
    def __init__(self, deep: Deep, levels: list[RBMTask], n_chains: int, is_contrastive: bool):
        super().__init__(deep, levels, n_chains)
        self._stack, self._is_contrastive = Stack(deep, self.parameters.named()), is_contrastive

    def _means(self, data: Tensor) -> list[Tensor]:
        return self._stack.means(data)[-2:]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return log_bounds(self._stack, data, key, n_paths=4)[0]

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        sizes = batch_size, self._n_joint_chains
        rule = WakeSleep(self.deep, self.parameters, *sizes, self._is_contrastive)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, keep_first=0.9, constrain=self.model.constrain)

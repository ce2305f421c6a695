"""Training all the levels of a deep model together, from where greedy training left them."""

from dataclasses import replace
from functools import partial
from typing import Any, final

import torch
from torch import Tensor

from boltzkit.evaluation.belief import Belief
from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting.levels import assemble
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.row_task import QUICK, RowTask
from boltzkit.fitting.solvers import Method
from boltzkit.inference import mean_field
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import derive
from boltzkit.kernels.tensors import is_compiled
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Contrast, Rule
from boltzkit.learning.direct import DirectDBM, DirectDBN
from boltzkit.learning.negative import Persistent
from boltzkit.learning.wake_sleep import WakeSleep
from boltzkit.machine import HIDDEN, Machine
from boltzkit.models.deep import RECOGNITION_BIAS, Deep
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, bias_name, numbered
from boltzkit.models.stack import Stacked
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli, Counts

_FILLING_ROUNDS, _FAINT = 4, 0.3


def gains_of(level: int, depth: int) -> tuple[int, int]:
    """How a level of a DBM multiplies its input to the layers below and above it, when alone."""
    return 1 + (level > 1), 1 + (level < depth)


class DeepTask(RowTask):
    def __init__(self, deep: Deep | Stacked, levels: list[RBMTask], method: Method) -> None:
        self._levels = dict(enumerate(levels, 1))
        parameters = Parameters(deep.specs(), levels[0].parameters.device)
        super().__init__(deep.frame, parameters, method)

    def _chains(self) -> Persistent:
        return Persistent(self.machine, self.method.n_chains, self.method.sampler)

    def _is_direct(self, data: Rows) -> bool:
        return is_compiled(self.parameters.values) and not data.has_gaps

    def fix(self, data: Rows, key: int) -> None:
        self.parameters.assign(self._levels[1].parameters.fixed)

    def update_cost(self, batch_size: int, n_sweeps: float) -> float:
        products = 2e-11 * batch_size * len(self.parameters.values)
        return 8e-4 + products + super().update_cost(batch_size, n_sweeps)

    def least_score_cost(self, held_out: Rows) -> float:
        products = 1e-10 * (len(held_out) + 500) * len(self.parameters.values)
        return products + super().least_score_cost(held_out)


@final
class DBMTask(DeepTask):
    def __init__(self, deep: Deep, levels: list[RBMTask], method: Method) -> None:
        frame = replace(deep.frame, has_word_bias=isinstance(deep.frame.visible, Counts))
        self.deep = replace(deep, frame=frame)
        super().__init__(self.deep, levels, method)
        self._guess = partial(self.deep.guess, self.parameters.named())

    @property
    def machine(self) -> Machine:
        return self.deep.machine(self.parameters.named())

    def initialise(self, data: Rows, key: int) -> None:
        """A layer between two pretrained levels takes the biases of both."""
        parameters, depth = self.parameters, len(self.deep.widths) - 1
        parameters.values.zero_()
        parameters.assign(self._levels[1].parameters.named())
        for k in range(1, depth + 1):
            weights, bias = parameters[numbered(WEIGHTS, k)], parameters[bias_name(k)]
            if k not in self._levels:
                self._start_faintly(k, data, key)
            elif k > 1:
                level = self._levels[k].parameters
                weights.copy_(level[WEIGHTS])
                parameters[bias_name(k - 1)].add_(level[VISIBLE_BIAS])
                bias.copy_(level[HIDDEN_BIAS])
            gain = gains_of(k, depth)[HIDDEN] if len(self._levels) == depth else 1
            if k == 1:
                weights = self._levels[1].machine.couplings[0].weights
            parameters[numbered(RECOGNITION, k)].copy_(gain * weights)
            parameters[numbered(RECOGNITION_BIAS, k)].copy_(gain * bias)

    def _start_faintly(self, k: int, data: Rows, key: int) -> None:
        """Small weights, whose mean effect the biases take off, leave the model as it was."""
        weights, generator = self.parameters[numbered(WEIGHTS, k)], torch.Generator()
        noise = torch.randn(weights.shape, generator=generator.manual_seed(derive(key, k)))
        weights.copy_(noise * _FAINT / max(weights.shape) ** 0.5)
        resting = torch.full_like(self.parameters[bias_name(k)], Bernoulli.resting_field)
        below = self._guess(self.machine.encode(self._some_rows(data)))[k - 2].mean(0)
        self.parameters[bias_name(k)].copy_(resting - below @ weights)
        self.parameters[bias_name(k - 1)].sub_(resting.sigmoid() @ weights.T)

    def _means(self, data: Tensor) -> list[Tensor]:
        visible = self.machine.encode(data)
        return [visible, *mean_field.posterior(self.machine, visible, self._guess)]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return log_marginals(self.machine, data, key, QUICK, self._guess)[0]

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        def unroll(leaves: dict[str, Tensor], batch: Any, key: int) -> tuple[Machine, Tensor]:
            return self.deep.machine(leaves), self._batch(batch)

        rule: Rule
        chains, frame = self._chains(), self.deep.frame
        is_plain = not frame.n_reals and frame.visible.find(Counts, frame.n_visible) is None
        if is_plain and self._is_direct(data):
            rule = DirectDBM(self.deep, self.parameters, chains)
        else:
            rule = Contrast(self.parameters, unroll, chains, recognise=self.deep.guess_fields)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, constrain=self.model.constrain)


@final
class DBNTask(DeepTask):
    def __init__(self, deep: Stacked, levels: list[RBMTask], method: Method, is_contrastive: bool):
        self.deep, self._is_contrastive = deep, is_contrastive
        super().__init__(deep, levels, method)
        self._stack = deep.bind(self.parameters.named())

    @property
    def machine(self) -> Machine:
        return self.deep.bind(self.parameters.named()).top.machine(self.parameters.values)

    def initialise(self, data: Rows, key: int) -> None:
        assemble(self.parameters, self._levels)

    def _means(self, data: Tensor) -> list[Tensor]:
        highest = self._stack.ascend(data[:, None])[-1][:, 0]
        return [highest, self.machine.infer(highest)]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return Belief(self._stack).log_bounds(data, key, n_paths=2)[0]

    def _read(self, batch: Any, key: int) -> tuple[Tensor, Tensor]:
        rows = self._batch(batch)
        frames = Belief(self._stack).complete(rows, key, _FILLING_ROUNDS, as_mean=False)[:, None]
        return frames, frames[:, :, :0]

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        rule: Rule
        parameters, how = self.parameters, (self._chains(), self._is_contrastive)
        if isinstance(self.model.visible, Bernoulli) and self._is_direct(data):
            rule = DirectDBN(len(self.deep.models), parameters, *how)
        else:
            rule = WakeSleep(self.deep, parameters, self._read, *how)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, keep_first=0.9, constrain=self.model.constrain)

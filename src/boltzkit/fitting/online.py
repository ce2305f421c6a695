"""Learning from chunks as they come, with no end in sight."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from boltzkit.fitting.task import Settings, Task
from boltzkit.inference.keys import derive
from boltzkit.kernels.gpu.replay import recordable
from boltzkit.learning.contrast import Rule
from boltzkit.learning.loop import Position, Schedule, train

_SETTLING_UPDATES = 2000
# The average gives most of its weight to the last 1 / _RECENCY of the updates.
_RECENCY = 10


class Online:
    """The rate cannot fall to zero at a known end, so the model is an average of recent weights."""

    def __init__(self, task: Task, key: int, n_updates: int) -> None:
        self.task, self.key, self.n_updates = task, key, n_updates
        self.average: Tensor = task.parameters.values.clone()
        self._form: object = None
        self._rule: Rule
        self.hidden_chains: Tensor | None = None

    def learn(self, data: Any, settings: Settings, form: object) -> None:
        """One pass over `data`. The rule is rebuilt, keeping its chains, when `form` changes."""
        with recordable(self.task.parameters.device):
            self._learn(data, settings, form)

    def _learn(self, data: Any, settings: Settings, form: object) -> None:
        key = derive(self.key, "online", self.n_updates)
        size, n_batches = data.one_pass(settings.batch_size, key)
        if (size, form) != self._form:
            rule, optimiser = self.task.learner(data, size, key)
            if self._form is None:
                self._optimiser = optimiser
            else:
                for name, tensor in rule.tensors().items():
                    if name in (old := self._rule.tensors()) and old[name].shape == tensor.shape:
                        tensor.copy_(old[name])
            self._rule, self._form = self.task.on_device(rule), (size, form)
            self.hidden_chains = rule.tensors().get("chains1")
        batches = self.task.batches(data, size, key, 0)
        rate = settings.rate * math.sqrt(min(1, size / settings.batch_size))
        schedule = Schedule(1, math.inf, rate, 0, settings.weight_decay, settings.n_sweeps)
        while n_batches > 0:
            n = min(n_batches, 1 + self.n_updates // (10 * _RECENCY))
            slowed = rate / math.sqrt(1 + self.n_updates / _SETTLING_UPDATES)
            piece = replace(schedule, n_updates=n, rate=slowed)
            train(self._rule, self._optimiser, batches, piece, key + n_batches * 2**32, Position())
            self.n_updates, n_batches = self.n_updates + n, n_batches - n
            self.average.lerp_(self.task.parameters.values, min(1, _RECENCY * n / self.n_updates))

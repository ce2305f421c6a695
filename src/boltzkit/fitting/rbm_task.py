"""Fitting an RBM to rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import final

import torch
from torch import Tensor

from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting.row_task import QUICK, RowTask
from boltzkit.fitting.solvers import CD, PCD, Method
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import has_kernel
from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Rule
from boltzkit.learning.doubled import DoubledContrast
from boltzkit.learning.fused import FusedContrast
from boltzkit.learning.tiled import TiledContrast, has_tiled_contrast
from boltzkit.machine import Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import Restricted
from boltzkit.storage.rows import Rows
from boltzkit.units import Counts


@final
class RBMTask(RowTask):
    """As a level of a deep model, it may have `gains`, or a `start` that follows initialisation."""

    model: Restricted

    def __init__(
        self, model: Restricted, method: Method, device: torch.device,
        gains: tuple[int, int] | None = None, start: Callable[[Parameters], None] | None = None,
    ) -> None:  # fmt: skip
        model = replace(model, has_word_bias=isinstance(model.visible, Counts) and gains is None)
        super().__init__(model, Parameters(model.specs(), device), method)
        self._gains, self._start = gains, start

    @property
    def machine(self) -> Machine:
        return self.model.machine(self.parameters.named())

    def _means(self, data: Tensor) -> list[Tensor]:
        return [self.machine.encode(data), self.machine.infer(data)]

    def _log_marginals(self, data: Tensor, key: int) -> Doubles:
        return log_marginals(self.machine, data, key, QUICK)[0]

    def initialise(self, data: Rows, key: int) -> None:
        self.model.initialise(self.parameters, self._tensor(data.mean), data.n_effective, key)
        if self._start:
            self._start(self.parameters)

    def learner(self, data: Rows, batch_size: int, key: int) -> tuple[Rule, Adam]:
        rule: Rule
        method = self.method
        if self._gains:
            rule = DoubledContrast(self.model, self.parameters, self._gains)
        elif has_kernel(self.machine) and method.solver in (PCD, CD):
            n_chains = method.n_chains if method.solver == PCD else None
            form = data.is_binary, data.has_gaps, method.sampler
            rule = FusedContrast(self.model, self.parameters, batch_size, n_chains, *form)
        elif method.solver in (PCD, CD) and has_tiled_contrast(self.machine):
            n_chains = method.n_chains if method.solver == PCD else None
            rule = TiledContrast(self.machine, self.parameters, n_chains, method.sampler)
        else:
            rule = method.rule(self.parameters, self._unroll, self.machine)
        self._start_chains(rule, data)
        return rule, Adam(self.parameters, constrain=self.model.constrain)

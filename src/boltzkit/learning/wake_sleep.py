"""Wake-sleep (thesis 6.1) and contrastive wake-sleep (6.3), for a stack."""

from typing import final

import torch
from torch import Tensor

from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains, start_hidden
from boltzkit.inference.keys import derive
from boltzkit.machine import HIDDEN, VISIBLE
from boltzkit.models.completion import complete
from boltzkit.models.deep import Deep
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import bias_name
from boltzkit.models.stack import Stack, drawing
from boltzkit.storage.rows import Batch

_FILLING_ROUNDS, _PERTURBATION = 4, steady(3)


def objective(stack: Stack, wake: list[Tensor], negative: Tensor, sleep: list[Tensor]) -> Tensor:
    """The model climbs the weight of the `wake` paths, and recognition that of the `sleep` ones."""
    of_model = stack.log_weight(wake).mean() - stack.top.log_weight([negative, None]).mean()
    return of_model + stack.log_guess(sleep).mean()


@final
class WakeSleep:
    """The top model learns from persistent chains, and sleep descends from them.

    If it `is_contrastive`, sleep descends from a few sweeps away from the wake paths instead, so
    that recognition learns near the data.
    """

    def __init__(
        self, model: Deep, parameters: Parameters, batch_size: int, n_chains: int,
        is_contrastive: bool,
    ) -> None:  # fmt: skip
        self.n_sweeps, self._parameters = 1, parameters
        self._leaves = {k: parameters[k].detach().requires_grad_() for k in parameters.specs}
        self._stack = Stack(model, parameters.named())
        self._live = Stack(model, self._leaves | parameters.fixed)
        self._chains = open_chains(self._stack.top, n_chains, True, coarse=True)
        self._near = (
            open_chains(self._stack.top, batch_size, True, coarse=True) if is_contrastive else None
        )

    def tensors(self) -> dict[str, Tensor]:
        return {f"chains{k}": state for k, state in enumerate(self._chains.states)}

    def __call__(self, batch: Batch, key: int) -> None:
        stack, parameters, depth = self._stack, self._parameters, self._stack.model.depth
        data = torch.from_numpy(batch[0][batch[1]]).to(parameters.values)
        data = complete(stack, data, derive(key, "gaps"), _FILLING_ROUNDS, as_mean=False)
        draw = drawing(torch.Generator(data.device).manual_seed(derive(key, "paths")))
        wake, dreamers = stack.ascend(data, draw), self._near or self._chains
        drive = stack.top.drive(wake[-1])
        self._chains.refresh()
        self._chains.run(key, steady(self.n_sweeps))
        if self._near:
            self._near.refresh()
            start_hidden(self._near, drive, key)
            self._near.run(derive(key, "near"), _PERTURBATION)
        highest = dreamers.states[VISIBLE]
        totals = stack.model.level(stack.parameters, 1).sized_like(data).layers[VISIBLE].totals
        totals = None if totals is None else totals[torch.arange(len(highest)) % len(totals)]
        sleep = stack.descend(highest, draw, totals)
        with torch.enable_grad():
            gain = objective(self._live, wake, self._chains.states[VISIBLE], sleep)
        parameters.take_gradient(self._leaves, [gain])
        for k, means in (
            (depth - 1, wake[-1]),
            (depth, stack.top.layers[HIDDEN].units.mean(drive)),
        ):
            parameters.note_means(bias_name(k), means)

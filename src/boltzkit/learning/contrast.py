"""The contrastive rule: statistics of the data minus statistics of Markov chains.

Persistent CD keeps its chains between updates. CD-k restarts them at the data, and so works
where every row has a machine of its own.
"""

from collections.abc import Callable
from typing import Any, Protocol, final

import torch
from torch import Tensor

from boltzkit.inference import jumps, mean_field
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains, start_hidden
from boltzkit.learning import bags
from boltzkit.learning.gaps import GapFiller
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import bias_name

# The machine that a batch meets, built from these parameters under autograd, and its visible data.
# None means that the batch holds nothing to learn from.
Unrolled = tuple[Machine, Tensor] | None
Unroll = Callable[[dict[str, Tensor], Any, int], Unrolled]
_MEAN_FIELD_ROUNDS = 3


class Rule(Protocol):
    """Turns a batch into the gradient, and the means, in its model's `Parameters`."""

    n_sweeps: int

    def __call__(self, batch: Any, key: int) -> None: ...

    def tensors(self) -> dict[str, Tensor]:
        """What the rule carries from one update to the next, to be read or written in place."""


@final
class Contrast:
    """The rule for any machine, on any device.

    Gradients with respect to the machine's tensors are written by hand, and autograd carries
    them back to the parameters. With `persistent` chains, the machine has a single row. `carried`
    is whatever else `unroll` keeps between updates. Gradients are means over the rows or, where
    batches are ragged, sums over `n_rows`, so that a row counts the same in every batch.

    A deep machine's hidden means come from mean field. `recognise` gives the fields that it starts
    from, and learns to give its result (Salakhutdinov and Larochelle 2010).
    """

    def __init__(
        self,
        parameters: Parameters,
        unroll: Unroll,
        persistent: Chains | None = None,
        carried: dict[str, Tensor] | None = None,
        n_rows: int | None = None,
        recognise: Callable[[dict[str, Tensor], Tensor], list[Tensor]] | None = None,
    ) -> None:
        self.n_sweeps, self._n_rows, self._recognise = 1, n_rows, recognise
        self._parameters, self._unroll, self._persistent = parameters, unroll, persistent
        self._leaves = {k: parameters[k].detach().requires_grad_() for k in parameters.specs}
        states = enumerate(() if persistent is None else persistent.states)
        self._restarted: Chains | None = None
        self._fill_gaps = GapFiller()
        self._carried = (carried or {}) | {f"chains{k}": state for k, state in states}

    def tensors(self) -> dict[str, Tensor]:
        return self._carried

    def _chains_for(self, machine: Machine, n_chains: int) -> Chains:
        """The last batch's chains serve again if they are as many."""
        if self._restarted is None or len(self._restarted.states[VISIBLE]) != n_chains:
            self._restarted = open_chains(machine, n_chains, visible_first=True, coarse=True)
        else:
            self._restarted.load(machine)
        return self._restarted

    def _model_states(
        self, machine: Machine, drive: Tensor, key: int, visible: Tensor
    ) -> list[Tensor]:
        if (chains := self._persistent) is None:
            chains = self._chains_for(machine, len(drive))
            chains.states[VISIBLE].copy_(visible)
            start_hidden(chains, drive, key)
        elif (totals := machine.layers[VISIBLE].totals) is not None:
            rows = bags.deal(totals, len(chains.states[HIDDEN]))
            chains.load(machine.with_totals(totals[rows]))
            if totals.shape[1] == 1:
                bags.scout(chains, machine, drive[rows], key)
        else:
            chains.load(machine)
            if (period := jumps.period(machine)) and key % period == 0:
                jumps.jump(machine, chains.states[HIDDEN], visible, key)
        chains.run(key, steady(self.n_sweeps), HIDDEN)
        return [chains.states[VISIBLE], chains.means[HIDDEN], *chains.states[2:]]

    def __call__(self, batch: Any, key: int) -> None:
        with torch.enable_grad():
            unrolled = self._unroll(self._leaves | self._parameters.fixed, batch, key)
        if unrolled is None:
            self._parameters.gradient.zero_()
            return
        graph, batch = unrolled
        machine = graph.map_parameters(Tensor.detach)
        with torch.no_grad():
            batch = self._fill_gaps(machine, batch, key) if batch.sum().isnan() else batch
        with torch.enable_grad():
            encoded, log_jacobian = graph.encode(batch), graph.log_jacobian()
        machine, visible = machine.sized_like(batch), encoded.detach()
        drive = machine.field(HIDDEN, [visible, *[None] * (len(machine.layers) - 1)])
        with torch.enable_grad():
            guesses = self._recognise(self._leaves, visible) if self._recognise else []
        if firsts := [torch.sigmoid(field.detach()) for field in guesses]:
            data = [visible, *mean_field.settle(machine, drive, firsts, _MEAN_FIELD_ROUNDS)]
            drive = torch.logit(data[HIDDEN], 1e-6)
        else:
            data = [visible, machine.layers[HIDDEN].units.mean(drive)]
        model = self._model_states(machine, drive, key, visible)
        n_frames = machine.layers[VISIBLE].n_frames
        of_data, of_model = (
            1 / (self._n_rows or len(states[VISIBLE]) * n_frames) for states in (data, model)
        )
        outputs, slopes = [], []
        for layer, positive, negative in zip(graph.layers, data, model, strict=True):
            if len(layer.bias) == 1:
                positive, negative = positive.sum(0, keepdim=True), negative.sum(0, keepdim=True)
            outputs.append(layer.bias)
            slopes.append((positive * of_data).sub_(negative, alpha=of_model))
        for live, coupling in zip(graph.couplings, machine.couplings, strict=True):
            lower = torch.cat([data[coupling.lower], model[coupling.lower]])
            upper = torch.cat([data[coupling.upper] * of_data, model[coupling.upper] * -of_model])
            outputs.append(live.weights)
            slopes.append(coupling.statistics(lower, upper))
        if isinstance(log_jacobian, Tensor):
            # The noise scales act on the data alone, so their gradient needs no chains.
            outputs += [encoded, log_jacobian]
            slopes.append((machine.field(VISIBLE, data) - visible) * of_data)
            slopes.append(torch.full_like(log_jacobian, of_data * len(visible) / len(log_jacobian)))
        outputs += guesses
        slopes += [(mean - guess) * of_data for mean, guess in zip(data[1:], firsts, strict=False)]
        self._parameters.take_gradient(self._leaves, outputs, slopes)
        for k, state in enumerate(data):
            self._parameters.note_means(bias_name(k), state)
        bags.centre_on_words(self._parameters)

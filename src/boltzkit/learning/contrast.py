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
from boltzkit.models.parameters import Parameters, Terms
from boltzkit.models.rbm import bias_name

# The machine that a batch meets, built from these parameters under autograd, and its visible data.
# None means that the batch holds nothing to learn from.
Unrolled = tuple[Machine, Tensor] | None
Unroll = Callable[[dict[str, Tensor], Any, int], Unrolled]
_MEAN_FIELD_ROUNDS = 1


class Rule(Protocol):
    """Turns a batch into the gradient, and the means, in its model's `Parameters`."""

    n_sweeps: int

    def __call__(self, batch: Any, key: int) -> None: ...

    def tensors(self) -> dict[str, Tensor]:
        """What the rule carries from one update to the next, to be read or written in place."""


@final
class Negative:
    """The chains of the negative phase: `persistent` ones, or else restarted at the data."""

    def __init__(self, persistent: Chains | None = None) -> None:
        self._persistent = persistent
        self._restarted: Chains | None = None

    def tensors(self) -> dict[str, Tensor]:
        states = () if self._persistent is None else self._persistent.states
        return {f"chains{k}": state for k, state in enumerate(states)}

    def _restart(self, machine: Machine, visible: Tensor) -> Chains:
        """The last batch's chains serve again if they have the same shape."""
        if self._restarted is None or self._restarted.states[VISIBLE].shape != visible.shape:
            self._restarted = open_chains(machine, len(visible), visible_first=True, coarse=True)
        else:
            self._restarted.load(machine)
        self._restarted.states[VISIBLE].copy_(visible)
        return self._restarted

    def __call__(
        self, machine: Machine, data: list[Tensor], drive: Tensor | None, key: int, n_sweeps: int
    ) -> list[Tensor]:
        """States, but means for the first hidden layer, if any. `drive` is its field on data."""
        visible = data[VISIBLE]
        if drive is None:
            if not machine.couplings:
                return [machine.mean(VISIBLE, [None])]
            chains = self._restart(machine, visible)
            chains.run(key, steady(n_sweeps))
            return chains.states
        if self._persistent is None:
            chains = self._restart(machine, visible)
            start_hidden(chains, drive, key)
        elif (totals := machine.layers[VISIBLE].totals) is not None:
            chains = self._persistent
            rows = bags.deal(totals, len(chains.states[HIDDEN]))
            chains.load(machine.with_totals(totals[rows]))
            if totals.shape[1] == 1:
                bags.scout(chains, machine, drive[rows], key)
        else:
            chains = self._persistent
            chains.load(machine)
            n_all = n_sweeps * len(chains.states[VISIBLE])
            if jumps.applies(machine) and key % jumps.period(machine, n_all) == 0:
                jumps.jump_layers(machine, chains.states, data, key)
        chains.run(key, steady(n_sweeps), HIDDEN)
        return [chains.states[VISIBLE], chains.means[HIDDEN], *chains.states[2:]]


def contrast_terms(
    graph: Machine, batch: Tensor, data: list[Tensor], model: list[Tensor],
    of_data: float, of_model: float,
) -> Terms:  # fmt: skip
    """The gradient of the log-likelihood with respect to the tensors of `graph`.

    `data` and `model` have a state for each layer, and each of their rows counts by its share.
    """
    machine, terms = graph.map_parameters(Tensor.detach), Terms()
    for layer, positive, negative in zip(graph.layers, data, model, strict=True):
        if len(layer.bias) == 1:
            positive, negative = positive.sum(0, keepdim=True), negative.sum(0, keepdim=True)
        terms.append((layer.bias, (positive * of_data).sub_(negative, alpha=of_model)))
    for live, coupling in zip(graph.couplings, machine.couplings, strict=True):
        lower = torch.cat([data[coupling.lower], model[coupling.lower]])
        upper = torch.cat([data[coupling.upper] * of_data, model[coupling.upper] * -of_model])
        terms.append((live.weights, coupling.statistics(lower, upper)))
    if graph.whitening is not None:
        # The noise scales act on the data alone, so their gradient needs no chains.
        with torch.enable_grad():
            encoded, log_jacobian = graph.encode(batch), torch.as_tensor(graph.log_jacobian())
        share = of_data * len(batch) / len(log_jacobian)
        terms.append((encoded, (machine.field(VISIBLE, data) - data[VISIBLE]) * of_data))
        terms.append((log_jacobian, torch.full_like(log_jacobian, share)))
    return terms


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
        self._parameters, self._unroll, self._leaves = parameters, unroll, parameters.leaves()
        self._negative, self._fill_gaps = Negative(persistent), GapFiller()
        self._carried = (carried or {}) | self._negative.tensors()

    def tensors(self) -> dict[str, Tensor]:
        return self._carried

    @torch.no_grad()
    def __call__(self, batch: Any, key: int) -> None:
        with torch.enable_grad():
            unrolled = self._unroll(self._leaves | self._parameters.fixed, batch, key)
        if unrolled is None:
            self._parameters.gradient.zero_()
            return
        graph, batch = unrolled
        machine = graph.map_parameters(Tensor.detach)
        batch = self._fill_gaps(machine, batch, key) if batch.sum().isnan() else batch
        machine, visible = machine.sized_like(batch), machine.encode(batch)
        drive = machine.field(HIDDEN, [visible, *[None] * (len(machine.layers) - 1)])
        with torch.enable_grad():
            guesses = self._recognise(self._leaves, visible) if self._recognise else []
        if firsts := [torch.sigmoid(field) for field in guesses]:
            data = [visible, *mean_field.settle(machine, drive, firsts, _MEAN_FIELD_ROUNDS)]
        else:
            data = [visible, machine.layers[HIDDEN].units.mean(drive)]
        if firsts and machine.layers[VISIBLE].totals is not None:
            drive = torch.logit(data[HIDDEN], 1e-6)
        model = self._negative(machine, data, drive, key, self.n_sweeps)
        n_frames = machine.layers[VISIBLE].n_frames
        of_data, of_model = (
            1 / (self._n_rows or len(states[VISIBLE]) * n_frames) for states in (data, model)
        )
        terms = contrast_terms(graph, batch, data, model, of_data, of_model)
        for field, first, mean in zip(guesses, firsts, data[1:], strict=False):
            terms.append((field, (mean - first) * of_data))
        self._parameters.take_gradient(self._leaves, terms)
        for k, state in enumerate(data):
            self._parameters.note_means(bias_name(k), state)
        bags.centre_on_words(self._parameters)

"""The contrastive rule: statistics of the data minus statistics of Markov chains."""

from collections.abc import Callable
from typing import Any, Protocol, final

import torch
from torch import Tensor

from boltzkit.inference import mean_field
from boltzkit.inference.keys import derive, generator_on
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.learning import bags
from boltzkit.learning.gaps import GapFiller
from boltzkit.learning.negative import Negative, Restarted
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.parameters import Parameters, Terms
from boltzkit.models.rbm import bias_name

# The machine that a batch meets, built from these parameters under autograd, and its visible data.
# None means that the batch holds nothing to learn from. A third part marks the rows that count.
Unrolled = tuple[Machine, Tensor] | tuple[Machine, Tensor, Tensor] | None
Unroll = Callable[[dict[str, Tensor], Any, int], Unrolled]
_MEAN_FIELD_ROUNDS = 1


class Rule(Protocol):
    """Turns a batch into the gradient, and the means, in its model's `Parameters`."""

    n_sweeps: int

    def __call__(self, batch: Any, key: int) -> None: ...

    def tensors(self) -> dict[str, Tensor]:
        """What the rule carries from one update to the next, to be read or written in place."""


def is_routine(rule: Any, key: int) -> bool:
    """Whether the host does just the same in this update as in the others of its shape.

    A rule for which that can be false has a method of this name.
    """
    return not hasattr(rule, "is_routine") or bool(rule.is_routine(key))


def contrast_terms(
    graph: Machine, batch: Tensor, data: list[Tensor], model: list[Tensor],
    of_data: float, of_model: float, marks: Tensor | None = None,
) -> Terms:  # fmt: skip
    """The gradient of the log-likelihood with respect to the tensors of `graph`.

    `data` and `model` have a state for each layer, and each of their rows counts by its share.
    Rows whose entry in `marks` is zero have states of zeros, and do not count.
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
        shares = of_data * (torch.ones_like(batch[:, :1]) if marks is None else marks)
        terms.append((encoded, (machine.field(VISIBLE, data) - data[VISIBLE]) * shares))
        terms.append((log_jacobian, shares.view(len(log_jacobian), -1).sum(1).to(log_jacobian)))
    return terms


def _positive(
    machine: Machine, visible: Tensor, guesses: list[Tensor], key: int
) -> tuple[list[Tensor], Tensor | None]:
    """Each layer on the data, and the first hidden layer's field there."""
    if machine.graph is not None:
        generator = generator_on(visible.device, derive(key, "grey"))
        return [machine.layers[VISIBLE].units.resolve(visible, generator)], None
    drive = machine.field(HIDDEN, [visible, *[None] * (len(machine.layers) - 1)])
    if not guesses:
        return [visible, machine.layers[HIDDEN].units.mean(drive)], drive
    means = mean_field.settle(machine, drive, guesses, _MEAN_FIELD_ROUNDS)
    has_totals = machine.layers[VISIBLE].totals is not None
    return [visible, *means], torch.logit(means[0], 1e-6) if has_totals else drive


@final
class Contrast:
    """The rule for any machine, on any device.

    Gradients with respect to the machine's tensors are written by hand, and autograd carries
    them back to the parameters. Without a `negative` phase, chains restart at the data. `carried`
    is whatever else `unroll` keeps between updates. Gradients are means over the rows or, where
    batches are ragged, sums over `n_rows`, so that a row counts the same in every batch.

    A deep machine's hidden means come from mean field. `recognise` gives the fields that it starts
    from, and learns to give its result (Salakhutdinov and Larochelle 2010).
    """

    def __init__(
        self,
        parameters: Parameters,
        unroll: Unroll,
        negative: Negative | None = None,
        carried: dict[str, Tensor] | None = None,
        n_rows: int | None = None,
        recognise: Callable[[dict[str, Tensor], Tensor], list[Tensor]] | None = None,
    ) -> None:
        self.n_sweeps, self._n_rows, self._recognise = 1, n_rows, recognise
        self._parameters, self._unroll, self._leaves = parameters, unroll, parameters.leaves()
        self._negative, self._fill_gaps = negative or Restarted(), GapFiller()
        self._carried = carried or {}

    def tensors(self) -> dict[str, Tensor]:
        return self._carried | self._negative.tensors()

    def is_routine(self, key: int) -> bool:
        return self._negative.is_routine(key, self.n_sweeps)

    @torch.no_grad()
    def __call__(self, batch: Any, key: int) -> None:
        with torch.enable_grad():
            unrolled = self._unroll(self._leaves | self._parameters.fixed, batch, key)
        if unrolled is None:
            self._parameters.gradient.zero_()
            return
        graph, batch, *marks = unrolled
        machine = graph.map_parameters(Tensor.detach)
        batch = self._fill_gaps(machine, batch, key) if has_gaps(batch) else batch
        machine, visible = machine.sized_like(batch), machine.encode(batch)
        with torch.enable_grad():
            guesses = self._recognise(self._leaves, visible) if self._recognise else []
        firsts = [torch.sigmoid(field) for field in guesses]
        data, drive = _positive(machine, visible, firsts, key)
        model = self._negative(machine, data, drive, key, self.n_sweeps)
        n_frames = machine.layers[VISIBLE].n_frames
        of_data, of_model = (
            1 / (self._n_rows or len(states[VISIBLE]) * n_frames) for states in (data, model)
        )
        for mark in marks:
            data, model = ([state * mark for state in states] for states in (data, model))
        terms = contrast_terms(graph, batch, data, model, of_data, of_model, *marks)
        for field, first, mean in zip(guesses, firsts, data[1:], strict=False):
            terms.append((field, (mean - first) * of_data))
        self._parameters.take_gradient(self._leaves, terms)
        for k, state in enumerate(data):
            counted = state / marks[0].mean().clamp(min=1e-9) if marks else state
            self._parameters.note_means(bias_name(k), counted)
        bags.centre_on_words(self._parameters)

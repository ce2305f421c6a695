"""A stack of RBMs unrolled into a feed-forward network, and what a head on top of it must give."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import mean_field
from boltzkit.kernels.product import multiply
from boltzkit.kernels.tensors import product
from boltzkit.machine import HIDDEN
from boltzkit.models.deep import Deep
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import WEIGHTS, Named, Restricted, bias_name, numbered
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Block
from boltzkit.units import Counts, Units

INPUT_MEAN, WORD_WEIGHTS, WORD_NORM = "input_mean", "word_weights", "word_norm"
FEEDBACK, MARGINAL_BIAS, FROZEN = "feedback", "marginal_bias", "dbm_"
# As in the DBM's own training, whose recognition pass learns to start near the fixed point.
_MEAN_FIELD_ROUNDS = 1
_FEEDBACK_RATE = 0.1
# Blocks of a network's outputs, each with its rows' targets.
Outputs = Iterable[tuple[Tensor, Tensor]]
# Changes the state of a layer, which is given by its number.
Disturb = Callable[[Tensor, int], Tensor]


class Head(ABC):
    """The law of a row's target, given the network's outputs."""

    def specs(self) -> dict[str, Spec]:
        return {}

    def start(self, parameters: Named, outputs: Tensor, targets: Tensor) -> None:  # noqa: B027
        """Set the head's own parameters, which are zero or noise until then."""

    @abstractmethod
    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of a batch's targets. Training climbs their mean."""

    def judge(self, parameters: Named, train: Outputs, held_out: Outputs) -> Tensor:
        """Each held-out row's log-likelihood. A head may calibrate itself on them first."""
        return torch.cat([self.log_likelihoods(parameters, *block) for block in held_out])

    def conclude(self, parameters: Named, train: Outputs) -> dict[str, Tensor]:
        """What a finished model needs to know of its training rows."""
        return {}


def on_sphere(rows: Tensor) -> Tensor:
    """Rows scaled to a mean square of 1."""
    return torch.nn.functional.normalize(rows, eps=1e-6) * rows.shape[1] ** 0.5


@dataclass(frozen=True)
class Network:
    """Layers of these `widths` from the `visible` units up, of which `n_pretrained` come from RBMs.

    Those are sigmoid, but for the `code`, and the rest are linear. A network that `is_mirrored`
    goes on above its code with the same levels turned over. A `spherical` code has a fixed length.
    With `has_marginals` the levels are a DBM's, and each also hears that DBM's mean-field
    marginals of the layer above it.
    """

    visible: Units
    widths: tuple[int, ...]
    n_pretrained: int
    head: Head
    code: int
    is_spherical: bool = False
    is_mirrored: bool = False
    has_marginals: bool = False

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    @cached_property
    def sigmoids(self) -> frozenset[int]:
        if self.is_mirrored:
            return frozenset(range(1, self.depth)) - {self.code}
        return frozenset(range(1, self.n_pretrained + 1))

    @cached_property
    def words(self) -> slice | None:
        """The visible units that hold counts."""
        found = self.visible.find(Counts, self.widths[0])
        return None if found is None else found[1]

    @cached_property
    def dbm(self) -> Deep:
        """Its visible layer is always given, so the type of those units does not matter."""
        n_visible, n_hidden, *sizes = self.widths[: self.n_pretrained + 1]
        return Deep(Restricted(n_visible, n_hidden), tuple(sizes))

    @property
    def hearing(self) -> range:
        """The layers that get marginals from above."""
        return range(1, self.n_pretrained if self.has_marginals else 1)

    def specs(self) -> dict[str, Spec]:
        # Nothing adds the biases of inputs. They only give their means a place, for centring.
        specs = {bias_name(k): Spec((1, width)) for k, width in enumerate(self.widths)}
        for k, shape in enumerate(pairwise(self.widths), 1):
            between = bias_name(k - 1), bias_name(k)
            specs[numbered(WEIGHTS, k)] = Spec(shape, True, between, directed=True)
        for k in self.hearing:
            between = numbered(MARGINAL_BIAS, k), bias_name(k)
            shape = self.widths[k + 1], self.widths[k]
            specs[between[0]] = Spec((1, shape[0]))
            specs[numbered(FEEDBACK, k)] = Spec(shape, True, between, True, _FEEDBACK_RATE)
        fixed: dict[str, tuple[int, ...]] = {INPUT_MEAN: (1, self.widths[0])}
        if self.words:
            fixed |= {WORD_WEIGHTS: (1, self.words.stop - self.words.start), WORD_NORM: (1, 1)}
        if self.has_marginals:
            fixed |= {FROZEN + name: spec.shape for name, spec in self.dbm.specs().items()}
        specs |= {name: Spec(shape, is_fixed=True) for name, shape in fixed.items()}
        return specs | self.head.specs()

    def read(self, parameters: Named, data: Tensor, has_gaps: bool = True) -> Tensor:
        """Inputs: a gap is its unit's mean, and a word's count is damped and weighed by rarity."""
        inputs = data.where(~data.isnan(), parameters[INPUT_MEAN]) if has_gaps else data
        return change_words(inputs, self.words, lambda bag: bag.log1p() * parameters[WORD_WEIGHTS])

    def sized(self, parameters: Named, inputs: Tensor) -> Tensor:
        """Long documents would saturate the first layer, so all get the usual length."""
        return change_words(inputs, self.words, lambda bag: on_sphere(bag) * parameters[WORD_NORM])

    def marginals(self, parameters: Named, inputs: Tensor) -> list[Tensor]:
        """What each layer in `hearing` hears."""
        if not self.has_marginals:
            return []
        frozen = {name: parameters[FROZEN + name] for name in self.dbm.specs()}
        machine, inputs = self.dbm.machine(frozen), inputs.detach()
        drive = machine.field(HIDDEN, [inputs, *[None] * self.n_pretrained])
        guess = self.dbm.guess(frozen, inputs)
        return mean_field.settle(machine, drive, guess, _MEAN_FIELD_ROUNDS)[1:]

    def ascend(
        self, parameters: Named, state: Tensor, layers: range, marginals: list[Tensor],
        disturb: Disturb | None = None,
    ) -> list[Tensor]:  # fmt: skip
        """`state`, which lies below `layers`, and then theirs."""
        states = [state]
        for k in layers:
            field = parameters[bias_name(k)]
            if k in self.hearing:
                field = product(marginals[k - 1], parameters[numbered(FEEDBACK, k)], field)
            state = product(state, parameters[numbered(WEIGHTS, k)], field, k in self.sigmoids)
            state = on_sphere(state) if k == self.code and self.is_spherical else state
            states.append(state := disturb(state, k) if disturb else state)
        return states

    def run(
        self, parameters: Named, data: Tensor, layer: int | None = None, has_gaps: bool = True
    ) -> Tensor:
        """The state of a layer, by default the last, given rows of data."""
        inputs = self.sized(parameters, self.read(parameters, data, has_gaps))
        layers = range(1, (self.depth if layer is None else layer) + 1)
        return self.ascend(parameters, inputs, layers, self.marginals(parameters, inputs))[-1]

    @cached_property
    def is_plain(self) -> bool:
        """Whether each layer is no more than a product and perhaps a sigmoid."""
        return not (self.words or self.has_marginals or self.is_spherical)

    def run_plain(self, arrays: Arrays, state: Block, layer: int) -> Block:
        """`run` for whole rows, without tensors, which cost one row more than its arithmetic."""
        for k in range(1, layer + 1):
            weights = np.asarray(arrays[numbered(WEIGHTS, k)], np.float32)
            bias = np.ascontiguousarray(arrays[bias_name(k)], np.float32)
            below, state = state, np.empty((len(state), self.widths[k]), np.float32)
            multiply(below, weights, state, bias, k in self.sigmoids)
        return state

    def decode(self, parameters: Named, codes: Tensor) -> Tensor:
        return self.ascend(parameters, codes, range(self.code + 1, self.depth + 1), [])[-1]

    def split(self, block: Tensor) -> tuple[Tensor, Tensor]:
        """Data and targets. Rows with no columns to spare are their own targets."""
        data, targets = block[:, : self.widths[0]], block[:, self.widths[0] :]
        return data, targets if targets.shape[1] else data


def change_words(rows: Tensor, words: slice | None, change: Callable[[Tensor], Tensor]) -> Tensor:
    if words is None:
        return rows
    bag = change(rows[:, words])
    if bag.shape == rows.shape:
        return bag
    return torch.cat([rows[:, : words.start], bag, rows[:, words.stop :]], 1)

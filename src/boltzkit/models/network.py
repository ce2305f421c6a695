"""A stack of RBMs unrolled into a feed-forward network, and what a head on top of it must give."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from boltzkit.inference.feedforward import Values, affine
from boltzkit.models.deep import Deep
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import WEIGHTS, Named, Restricted, bias_name, numbered
from boltzkit.units import Counts, Units

INPUT_MEAN, WORD_WEIGHTS, WORD_NORM = "input_mean", "word_weights", "word_norm"
FEEDBACK, MARGINAL_BIAS, FROZEN = "feedback", "marginal_bias", "dbm_"
_FEEDBACK_RATE = 0.1
# Blocks of a network's outputs, each with its rows' targets.
Outputs = Iterable[tuple[Tensor, Tensor]]
# A gradient for the outputs, and one for each of the head's own parameters.
Slopes = tuple[Tensor, dict[str, Tensor]]
# Finishes the state of a layer, which is given by its number.
Finish = Callable[[Tensor, int], Tensor]


class Head(ABC):
    """The law of a row's target, given the network's outputs."""

    def specs(self) -> dict[str, Spec]:
        return {}

    def start(self, parameters: Named, outputs: Tensor, targets: Tensor) -> None:  # noqa: B027
        """Set the head's own parameters, which are zero or noise until then."""

    @abstractmethod
    def log_likelihoods(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of a batch's targets. Training climbs their mean."""

    def slopes(self, parameters: Named, outputs: Tensor, targets: Tensor) -> Slopes:
        """Of the mean of `log_likelihoods`. A head that has a closed form gives that."""
        own = {name: parameters[name].detach().requires_grad_() for name in self.specs()}
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            value = self.log_likelihoods({**parameters, **own}, leaf, targets).mean()
        slope, *others = torch.autograd.grad(value, [leaf, *own.values()], materialize_grads=True)
        return slope, dict(zip(own, others, strict=True))

    def judge(self, parameters: Named, train: Outputs, held_out: Outputs) -> Tensor:
        """Each held-out row's log-likelihood. A head may calibrate itself on them first."""
        return torch.cat([self.log_likelihoods(parameters, *block) for block in held_out])

    def conclude(self, parameters: Named, train: Outputs) -> dict[str, Tensor]:
        """What a finished model needs to know of its training rows."""
        return {}


def on_sphere(rows: Values) -> Values:
    """Rows scaled to a mean square of 1."""
    return rows * (rows.shape[1] / (rows * rows).sum(1, keepdims=True).clip(min=1e-12)) ** 0.5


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

    @cached_property
    def _frozen_names(self) -> dict[str, str]:
        return {name: FROZEN + name for name in self.dbm.specs()}

    def marginals(self, parameters: Named, inputs: Values, rough: bool = False) -> list[Values]:
        """What each layer in `hearing` hears. As in training, mean field has one round."""
        if not self.has_marginals:
            return []
        frozen = {name: parameters[own] for name, own in self._frozen_names.items()}
        return self.dbm.means(frozen, inputs, True, rough)[1:]

    def shaped(self, state: Values, layer: int) -> Values:
        return on_sphere(state) if self.is_spherical and layer == self.code else state

    def ascend(
        self, parameters: Named, state: Values, layers: range, marginals: list[Values],
        training: Finish | None = None,
    ) -> list[Values]:  # fmt: skip
        """`state`, which lies below `layers`, and then theirs. `training` stands for `shaped`."""
        states, finish, rough = [state], training or self.shaped, training is not None
        for k in layers:
            field, weights = parameters[bias_name(k)], parameters[numbered(WEIGHTS, k)]
            if self.has_marginals and k in self.hearing:
                heard = marginals[k - 1], parameters[numbered(FEEDBACK, k)]
                field = affine(*heard, field, False, rough)
            states.append(
                state := finish(affine(state, weights, field, k in self.sigmoids, rough), k)
            )
        return states

    def run(
        self, parameters: Named, data: Values, layer: int | None = None, has_gaps: bool = True
    ) -> Values:
        """The state of a layer, by default the last. Only tensors may have gaps or words."""
        inputs = self.sized(parameters, self.read(parameters, data, has_gaps))
        layers = range(1, (self.depth if layer is None else layer) + 1)
        return self.ascend(parameters, inputs, layers, self.marginals(parameters, inputs))[-1]

    def decode(self, parameters: Named, codes: Values) -> Values:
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

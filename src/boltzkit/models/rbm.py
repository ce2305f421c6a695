"""The restricted Boltzmann machine, which is also one frame of every sequence model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.units import Bernoulli, Counts, Gaussian, Units
from boltzkit.units.whitening import Whitening

Named = Mapping[str, Tensor]
WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS = "weights", "visible_bias", "hidden_bias"
# The hidden bias that each word of a bag brings. A finished model has it added to its weights.
WORD_BIAS = "word_bias"
LOG_SCALE = "log_scale"
WHITENING = "whitening", "whitening_inverse", "whitening_log_determinant"

_SPREAD = 0.01
# Columns with few distinct values would otherwise get a variance of zero, and stop the chains.
_LEAST_LOG_SCALE = math.log(0.05)
# Between unbounded units, weights with a singular value of 1 would leave no normaliser.
LARGEST_GAIN = 0.99


def numbered(name: str, level: int) -> str:
    """The name of a parameter above the first level of a deep model."""
    return name if level == 1 else f"{name}{level}"


def bias_name(layer: int) -> str:
    return numbered(HIDDEN_BIAS, layer) if layer else VISIBLE_BIAS


def limit_gain(weights: Tensor, most: float) -> None:
    """Cut the singular values of a matrix, or of a stack of them joined by rows, down to `most`."""
    matrix = weights.flatten(0, -2)
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    gram = tall.T @ tall
    room = most**2 * torch.eye(len(gram), dtype=gram.dtype, device=gram.device) - gram
    if torch.linalg.cholesky_ex(room).info > 0 and gram.isfinite().all():
        squares, directions = torch.linalg.eigh(gram)
        tall = tall @ (directions * (most / squares.clamp(min=most**2).sqrt())) @ directions.T
        weights.copy_((tall if tall.shape == matrix.shape else tall.T).reshape(weights.shape))


@dataclass(frozen=True)
class Restricted:
    """Gaussian visible units have a full noise covariance if `is_correlated`, and one such
    covariance for each of `n_stages`. `has_word_bias` is for training on counts alone.
    """

    n_visible: int
    n_hidden: int
    visible: Units = field(default_factory=Bernoulli)
    hidden: Units = field(default_factory=Bernoulli)
    is_correlated: bool = False
    n_stages: int = 1
    has_word_bias: bool = False

    @cached_property
    def reals(self) -> slice:
        """The Gaussian visible units."""
        found = self.visible.find(Gaussian, self.n_visible)
        return slice(0, 0) if found is None else found[1]

    @property
    def n_reals(self) -> int:
        return int(self.reals.stop - self.reals.start)

    @cached_property
    def span(self) -> float:
        """How much more a step of the weights changes this model than one of bits."""
        parts = self.visible.parts(self.n_visible)
        visible = sum(units.span * (at.stop - at.start) for units, at in parts) / self.n_visible
        return float(visible * self.hidden.span)

    def totals_of(self, frames: Tensor) -> Tensor | None:
        """The size of each frame's bag of counts, if it has one. Units are on the last axis."""
        found = self.visible.find(Counts, self.n_visible)
        return None if found is None else frames[..., found[1]].nansum(-1)

    def specs(self) -> dict[str, Spec]:
        between = VISIBLE_BIAS, WORD_BIAS if self.has_word_bias else HIDDEN_BIAS
        specs = {
            VISIBLE_BIAS: Spec((1, self.n_visible)),
            HIDDEN_BIAS: Spec((1, self.n_hidden)),
            WEIGHTS: Spec((self.n_visible, self.n_hidden), decays=True, between=between),
        }
        if self.has_word_bias:
            assert isinstance(self.visible, Counts)
            specs[WORD_BIAS] = Spec((1, self.n_hidden), rate=1 / max(1, self.visible.totals.item()))
        if n := self.n_reals:
            maps = (self.n_stages, n, n) if self.is_correlated else (self.n_stages, n)
            shapes = zip(WHITENING, (maps, maps, (1, self.n_stages)), strict=True)
            specs |= {name: Spec(shape, is_fixed=True) for name, shape in shapes}
            specs[LOG_SCALE] = Spec((1, n))
        return specs

    def whitening(self, parameters: Named) -> Whitening | None:
        if not self.n_reals:
            return None
        matrices, inverses, log_determinants = (parameters[name] for name in WHITENING)
        return Whitening(
            self.reals, self.n_visible, parameters[LOG_SCALE], matrices, inverses, log_determinants
        )

    def machine(self, parameters: Named) -> Machine:
        """Without a word bias this is a view, which follows the parameters as they change."""
        weights = parameters[WEIGHTS]
        if self.has_word_bias:
            weights = weights + parameters[WORD_BIAS]
        visible = Layer(self.visible, parameters[VISIBLE_BIAS])
        layers = visible, Layer(self.hidden, parameters[HIDDEN_BIAS])
        return Machine(layers, (Dense(weights, VISIBLE, HIDDEN),), self.whitening(parameters))

    def initialise(self, parameters: Parameters, mean: Tensor, n_rows: float, key: int) -> None:
        """Start near the independent model of `n_rows` with this `mean`, with small weights."""
        generator = torch.Generator().manual_seed(key)
        parameters.values.zero_()
        for name, spec in parameters.specs.items():
            if spread := _SPREAD if name == WEIGHTS else spec.spread:
                noise = torch.randn(spec.shape, generator=generator, dtype=torch.float32)
                parameters[name].copy_(noise.mul_(spread))
        self.constrain(parameters)
        mean, weights = mean.view(1, -1), parameters[WEIGHTS]
        if (whitening := self.whitening(parameters.named())) is not None:
            # After the first stage, the units model what a linear prediction leaves over.
            states = whitening.encode(mean)
            mean = whitening.place(states, whitening.own(states) * (self.n_stages == 1))
        mean, summed = (
            self.visible.smooth(mean, n_rows),
            weights.sum(0) if weights.ndim == 3 else weights,
        )
        resting = torch.full_like(parameters[HIDDEN_BIAS], self.hidden.resting_field)
        drive = (mean.T * summed).sum(0)
        parameters[VISIBLE_BIAS].copy_(
            self.visible.field_for(mean) - (self.hidden.mean(resting) * summed).sum(1)
        )
        if self.has_word_bias:
            parameters[WORD_BIAS].copy_(-drive / mean.sum())
            parameters[HIDDEN_BIAS].copy_(resting)
        else:
            parameters[HIDDEN_BIAS].copy_(resting - drive)

    def constrain(self, parameters: Parameters, most_gain: float = LARGEST_GAIN) -> None:
        """Bring the parameters back to where the model is proper."""
        if self.n_reals:
            parameters[LOG_SCALE].clamp_(min=_LEAST_LOG_SCALE)
            if not self.hidden.is_bounded:
                limit_gain(parameters[WEIGHTS][..., self.reals, :], most_gain)

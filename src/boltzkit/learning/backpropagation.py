"""The rule that fine-tunes an unrolled network, under noise that keeps it from overfitting."""

from dataclasses import dataclass
from functools import cache
from typing import final

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from boltzkit.inference.keys import generator_on
from boltzkit.kernels.tensors import is_compiled
from boltzkit.models.network import MARGINAL_BIAS, Network
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import Named, bias_name, numbered
from boltzkit.storage.rows import Batch

# In smaller networks, converting to bfloat16 costs more than it saves.
_WORTH_HALVING = 100_000
N_UNLABELLED = 128


@dataclass(frozen=True)
class Noise:
    """The shares of inputs and of hidden units that are dropped, and the deviation added to codes.

    Each row's inputs are then moved a distance `push` the way that hurts most (Goodfellow 2015).
    With `consistency`, a classifier's batches end in `N_UNLABELLED` rows with no label. They learn,
    with that weight, to keep the answers that they had before the move (Miyato et al. 2016).
    """

    input_dropout: float = 0.0
    dropout: float = 0.0
    code: float = 0.0
    push: float = 0.0
    consistency: float = 0.0


@cache
def _has_bfloat16() -> bool:
    return bool(get_host_cpu_features().get("avx512bf16"))


def dropped(states: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """A byte of noise decides each unit, which is six times as fast as a float."""
    if (n_dropping := min(round(256 * share), 255)) == 0:
        return states
    words = torch.empty(-(-states.numel() // 8), dtype=torch.int64, device=states.device)
    draws = words.random_(-(2**63), None, generator=generator).view(torch.uint8)
    is_kept = draws[: states.numel()].view(states.shape).ge_(n_dropping)
    return states * is_kept.to(states.dtype).mul_(256 / (256 - n_dropping))


@final
class Backpropagation:
    """Products are in bfloat16 on CPUs that have it. Parameters and the head keep their type."""

    def __init__(
        self, network: Network, parameters: Parameters, noise: Noise, has_gaps: bool = True
    ) -> None:
        self.n_sweeps, self._network, self._parameters = 0, network, parameters
        self._noise, self._has_gaps, values = noise, has_gaps, parameters.values
        is_halved = is_compiled(values) and len(values) > _WORTH_HALVING and _has_bfloat16()
        self._dtype = torch.bfloat16 if is_halved else values.dtype
        self._fixed = {name: part.to(self._dtype) for name, part in parameters.fixed.items()}
        self._of_head = network.head.specs().keys()

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def _pass(
        self, weights: Named, inputs: Tensor, marginals: list[Tensor],
        generator: torch.Generator | None = None,
    ) -> list[Tensor]:  # fmt: skip
        """Every layer's state. Without a generator, there is no noise."""
        network, noise = self._network, self._noise

        def disturb(state: Tensor, layer: int) -> Tensor:
            if generator is not None and layer in network.sigmoids:
                return dropped(state, noise.dropout, generator)
            if generator is not None and layer == network.code and noise.code:
                return state + torch.empty_like(state).normal_(0, noise.code, generator=generator)
            return state

        return network.ascend(weights, inputs, range(1, network.depth + 1), marginals, disturb)

    def _value(self, weights: Named, outputs: Tensor, targets: Tensor) -> Tensor:
        named = {**weights, **self._parameters.fixed}
        return self._network.head.log_likelihoods(named, outputs.to(targets), targets).mean()

    def _pushed(
        self, weights: Named, inputs: Tensor, marginals: list[Tensor], targets: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """The moved inputs and marginals, and the earlier outputs of the rows with no target.

        Marginals that stayed put would be a way around the move, and the network would take it.
        """
        parts = [part.detach().requires_grad_() for part in (inputs, *marginals)]
        with torch.enable_grad():
            outputs = self._pass(weights, parts[0], parts[1:])[-1]
            before = outputs.detach()[len(targets) :].to(targets)
            if len(before):
                targets = torch.cat([targets, before.argmax(1, keepdim=True).to(targets)])
            value = self._value(weights, outputs, targets)
        slope = normalize(torch.cat(torch.autograd.grad(value, parts), 1), eps=1e-18)
        moves = (self._noise.push * slope).split([part.shape[1] for part in parts], 1)
        return [part.detach() - move for part, move in zip(parts, moves, strict=True)], before

    def __call__(self, batch: Batch, key: int) -> None:
        network, parameters, noise = self._network, self._parameters, self._noise
        data, targets = network.split(torch.as_tensor(batch[0][batch[1]]).to(parameters.values))
        generator = generator_on(data.device, key)
        weights = {
            name: (own if name in self._of_head else own.to(self._dtype)).detach()
            for name in parameters.specs
            for own in [parameters[name]]
        }
        inputs = network.read(parameters.fixed, data, self._has_gaps).to(self._dtype)
        inputs = network.sized(self._fixed, dropped(inputs, noise.input_dropout, generator))
        marginals = network.marginals(self._fixed, inputs)
        marginals = [dropped(means, noise.dropout, generator) for means in marginals]
        targets = targets[:-N_UNLABELLED] if noise.consistency else targets
        if noise.push or noise.consistency:
            (inputs, *marginals), before = self._pushed(weights, inputs, marginals, targets)
        leaves = {name: own.requires_grad_() for name, own in weights.items()}
        with torch.enable_grad():
            states = self._pass(leaves, inputs, marginals, generator)
            value = self._value(leaves, states[-1][: len(targets)], targets)
            if noise.consistency:
                after = states[-1][len(targets) :].to(before)
                value -= noise.consistency * cross_entropy(after, before.softmax(1))
        parameters.take_gradient(leaves, [(value, torch.ones_like(value))])
        for k, state in enumerate(states[:-1]):
            parameters.note_means(bias_name(k), state.detach())
        for k, means in enumerate(marginals, 1):
            parameters.note_means(numbered(MARGINAL_BIAS, k), means)

"""The rule that fine-tunes an unrolled network, under noise that keeps it from overfitting."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from boltzkit.inference.keys import generator_on
from boltzkit.kernels.tensors import product
from boltzkit.models.network import FEEDBACK, MARGINAL_BIAS, Network
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import WEIGHTS, Named, bias_name, numbered
from boltzkit.storage.rows import Batch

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


def _kept(share: float) -> float:
    """The share of units that stay. A byte of noise decides each, six times as fast as a float."""
    return 1 - min(round(256 * share), 255) / 256


def dropped(states: Tensor, share: float, generator: torch.Generator | None) -> Tensor:
    if (kept := _kept(share)) == 1:
        return states
    words = torch.empty(-(-states.numel() // 8), dtype=torch.int64, device=states.device)
    draws = words.random_(-(2**63), None, generator=generator).view(torch.uint8)
    is_kept = draws[: states.numel()].view(states.shape).ge_(round(256 * (1 - kept)))
    return is_kept.to(states.dtype).mul_(states).div_(kept)


class _Pass:
    """One pass up a network, and the way back. Without a generator, there is no noise."""

    def __init__(
        self, network: Network, weights: Named, parts: list[Tensor], noise: Noise,
        generator: torch.Generator | None = None,
    ) -> None:  # fmt: skip
        """`parts` are the inputs, and then the marginals."""
        self._network, self._weights, self._generator = network, weights, generator
        self._noise = noise if generator else Noise()
        layers = range(1, network.depth + 1)
        self.states = network.ascend(weights, parts[0], layers, parts[1:], self._finish)

    def _finish(self, state: Tensor, layer: int) -> Tensor:
        network, noise = self._network, self._noise
        if layer in network.sigmoids:
            return dropped(state, noise.dropout, self._generator)
        if layer == network.code:
            self._code, state = state, network.shaped(state, layer)
            if noise.code:
                return state + torch.empty_like(state).normal_(
                    0, noise.code, generator=self._generator
                )
        return state

    def back(self, slope: Tensor) -> dict[int, Tensor]:
        """The gradient for each layer's field, from that for the outputs, which is used up."""
        network, slopes = self._network, {}
        for k in range(network.depth, 0, -1):
            if k in network.sigmoids:
                # A unit that stayed is its sigmoid over the share that did, and the others are 0.
                slope.mul_(self.states[k])
                slope.addcmul_(slope, self.states[k], value=-_kept(self._noise.dropout))
            elif k == network.code and network.is_spherical:
                length = self._code.norm(dim=1, keepdim=True).clamp_(min=1e-6)
                along = self._code / length
                slope.sub_(along * (along * slope).sum(1, True)).mul_(
                    along.shape[1] ** 0.5 / length
                )
            slopes[k] = slope
            if k > 1:
                slope = product(slope, self._weights[numbered(WEIGHTS, k)].T, rough=True)
        return slopes


@final
class Backpropagation:
    """Written by hand, for autograd costs a small network more than its products do."""

    def __init__(
        self, network: Network, parameters: Parameters, noise: Noise, has_gaps: bool = True
    ) -> None:
        self.n_sweeps, self._network, self._weights = 0, network, parameters.named()
        self._noise, self._has_gaps, self._like = noise, has_gaps, parameters.values
        self._slopes = {name: parameters.slope(name) for name in parameters.specs}
        self._means = {name: parameters.view(parameters.moments[1], name) for name in self._slopes}

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def _pushed(self, parts: list[Tensor], targets: Tensor) -> tuple[list[Tensor], Tensor]:
        """The moved inputs and marginals, and the earlier outputs of the rows with no target.

        Marginals that stayed put would be a way around the move, and the network would take it.
        """
        network, weights = self._network, self._weights
        outputs = (clean := _Pass(network, weights, parts, self._noise)).states[-1]
        if len(before := outputs[len(targets) :]):
            targets = torch.cat([targets, before.argmax(1, keepdim=True).to(targets)])
        slopes = clean.back(network.head.slopes(weights, outputs, targets)[0])
        entries = [(1, WEIGHTS), *((k, numbered(FEEDBACK, k)) for k in network.hearing)]
        moves = [product(slopes[k], weights[name].T, rough=True) for k, name in entries]
        lengths = torch.stack([move.norm(dim=1, keepdim=True) for move in moves]).norm(dim=0)
        steps = -self._noise.push / lengths.clamp_(min=1e-18)
        return [part.addcmul(move, steps) for part, move in zip(parts, moves, strict=True)], before

    def _note(self, weights: str, bias: str, below: Tensor, slope: Tensor) -> None:
        """The gradient of some weights, and the mean of what they take, which has this `bias`."""
        self._slopes[weights].copy_(product(below.T, slope, rough=True))
        torch.mean(below, 0, keepdim=True, out=self._means[bias])

    @torch.no_grad()
    def __call__(self, batch: Batch, key: int) -> None:
        network, weights, noise = self._network, self._weights, self._noise
        data, targets = network.split(torch.as_tensor(batch[0][batch[1]]).to(self._like))
        generator = generator_on(data.device, key)
        inputs = network.read(weights, data, self._has_gaps)
        inputs = network.sized(weights, dropped(inputs, noise.input_dropout, generator))
        marginals = network.marginals(weights, inputs, rough=True)
        parts = [inputs, *(dropped(means, noise.dropout, generator) for means in marginals)]
        targets = targets[:-N_UNLABELLED] if noise.consistency else targets
        if noise.push or noise.consistency:
            parts, before = self._pushed(parts, targets)
        states = (noisy := _Pass(network, weights, parts, noise, generator)).states
        slope, of_head = network.head.slopes(weights, states[-1][: len(targets)], targets)
        if noise.consistency:
            errors = before.softmax(1) - states[-1][len(targets) :].softmax(1)
            slope = torch.cat([slope, errors * (noise.consistency / N_UNLABELLED)])
        for name, own in of_head.items():
            self._slopes[name].copy_(own)
        for k, own in noisy.back(slope).items():
            torch.sum(own, 0, keepdim=True, out=self._slopes[bias_name(k)])
            self._note(numbered(WEIGHTS, k), bias_name(k - 1), states[k - 1], own)
            if k in network.hearing:
                self._note(numbered(FEEDBACK, k), numbered(MARGINAL_BIAS, k), parts[k], own)

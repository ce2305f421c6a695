"""A visible and a hidden layer in eager PyTorch: what the sequence baselines infer with."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv_transpose1d, pad, softplus

from benchmarks.eager import draw

Base = tuple[Tensor, Tensor]


def sums(values: Tensor) -> Tensor:
    return values.flatten(1).sum(1)


def average(values: Tensor, n_chains: int) -> Tensor:
    return values.unflatten(0, (-1, n_chains)).mean(1)


@dataclass
class Pair:
    """An RBM for each row of the biases `b` and `c`. Values in `given` that are not NaN hold."""

    weights: Tensor
    b: Tensor
    c: Tensor
    is_real: bool = False
    given: Any = None

    def up(self, visible: Tensor) -> Tensor:
        return torch.addmm(self.c, visible, self.weights)

    def down(self, hidden: Tensor) -> Tensor:
        return torch.addmm(self.b, hidden, self.weights.T)

    def mean(self, field: Tensor) -> Tensor:
        return field if self.is_real else torch.sigmoid(field)

    def draw(self, field: Tensor) -> Tensor:
        return field + torch.randn_like(field) if self.is_real else draw(field)

    def redraw(self, field: Tensor, visible: Any, beta: float = 1) -> tuple[Tensor, Tensor]:
        """New visible states, and the fields that they were drawn from."""
        new = self.draw(field)
        return new if self.given is None else new.where(self.given.isnan(), self.given), field

    def settle(self, field: Tensor, respond: Callable[[Tensor], Tensor]) -> Tensor:
        """The visible field, once it agrees with the states that `respond` makes of it."""
        return field

    def own(self, visible: Tensor) -> Tensor:
        return sums(visible * self.b)

    def log_weight(self, visible: Tensor) -> Tensor:
        total = self.own(visible) + sums(softplus(self.up(visible)))
        return total - sums(visible.square()) / 2 if self.is_real else total

    def map_rows(self, change: Callable[[Tensor], Tensor]) -> Self:
        given = None if self.given is None else change(self.given)
        return replace(self, b=change(self.b), c=change(self.c), given=given)

    def repeat(self, times: int) -> Self:
        return self.map_rows(lambda part: part.repeat_interleave(times, 0))

    def take(self, rows: Any) -> Self:
        return self.map_rows(lambda part: part[rows])

    def gibbs(
        self, drive: Tensor, n_sweeps: int, n_averaged: int = 0, visible: Any = None
    ) -> tuple[Tensor, Any, Tensor]:
        """From a hidden field: the visible states, their means of late, and the hidden field."""
        total: Any = 0.0
        for left in range(n_sweeps, 0, -1):
            visible, field = self.redraw(self.down(draw(drive)), visible)
            drive = self.up(visible)
            if left <= n_averaged:
                total = total + self.mean(field)
        return visible, total / max(1, n_averaged), drive

    def anneal(self, base: Base, n_steps: int, weighs: bool = False) -> tuple[Tensor, Tensor]:
        (b, c), log_weights = base, self.b.new_zeros(len(self.b))
        visible = self.draw(b.expand_as(self.b))
        for old, new in pairwise((1 - torch.linspace(1, 0, n_steps + 1) ** 2).tolist()):
            drive = self.up(visible)
            field = torch.lerp(c, drive, new)
            if weighs:
                log_weights += sums(softplus(field) - softplus(torch.lerp(c, drive, old)))
                log_weights += (new - old) * (self.own(visible) - sums(visible * b))
            visible, _ = self.redraw(torch.lerp(b, self.down(draw(field)), new), visible, new)
        return visible, log_weights

    def flat_base(self) -> Base:
        return torch.zeros_like(self.b[:1]), torch.zeros_like(self.c[:1])

    def fitted_base(self, n_chains: int, n_steps: int) -> Base:
        chains = self.repeat(n_chains)
        visible, _ = chains.anneal(self.flat_base(), n_steps)
        _, means, drive = chains.gibbs(chains.up(visible), 1, 1, visible)
        b, c = average(means, n_chains), average(torch.sigmoid(drive), n_chains)
        return b if self.is_real else torch.logit(b, 0.025), torch.logit(c, 0.025)

    def log_z(self, n_chains: int, lengths: tuple[int, ...], tolerance: float, n_base: int) -> Any:
        """AIS, run again for longer on the rows whose error is above `tolerance`."""
        b, c = self.fitted_base(n_chains, n_base)
        of_base = sums(b.square() / 2 if self.is_real else softplus(b)) + sums(softplus(c))
        values, rows = torch.empty_like(of_base), torch.arange(len(b))
        for n_steps in lengths:
            base: Any = [part[rows].repeat_interleave(n_chains, 0) for part in (b, c)]
            found = self.take(rows).repeat(n_chains).anneal(base, n_steps, True)[1]
            found = found.view(-1, n_chains)
            values[rows] = found.logsumexp(1) - math.log(n_chains)
            if len(rows := rows[found.softmax(1).std(1) * n_chains**0.5 > tolerance]) == 0:
                break
        return values + of_base

    def fill(self, data: Tensor) -> Tensor:
        chains = replace(self, given=data).repeat(8)
        visible, _ = chains.anneal(self.flat_base(), 50)
        means = chains.gibbs(chains.up(visible), 100, 100, visible)[1]
        return data.where(~data.isnan(), average(means, 8))

    def contrast(self, data: Tensor, n_sweeps: int, chains: Any = None) -> tuple[Tensor, Tensor]:
        """The loss whose gradient is CD's, or with `chains` PCD's, and where the chains end."""
        drive = self.up(data)
        with torch.no_grad():
            start = (drive, data) if chains is None else (self.up(chains), chains)
            model = self.gibbs(start[0], n_sweeps, 0, start[1])[0]
        positive = (self.own(data) + sums(softplus(drive))).mean()
        if self.is_real:
            positive = positive - sums(data.square()).mean() / 2
        return self.log_weight(model).mean() - positive, model


@dataclass
class Windowed(Pair):
    """States are (sequence, time, unit), and `lateral` links each visible frame to the last.

    `weights` is (hidden, visible, lag), as a convolution takes it.
    """

    lateral: Any = None
    stride: int = 1

    def up(self, visible: Tensor) -> Tensor:
        lead, tail = self.weights.shape[2] - self.stride, -visible.shape[1] % self.stride
        padded = pad(visible.mT, (lead, tail))
        return conv1d(padded, self.weights, stride=self.stride).mT + self.c

    def down(self, hidden: Tensor) -> Tensor:
        field = conv_transpose1d(hidden.mT, self.weights, stride=self.stride).mT
        return field[:, self.weights.shape[2] - self.stride :][:, : self.b.shape[1]] + self.b

    def sideways(self, visible: Tensor) -> Tensor:
        padded = pad(visible, (0, 0, 1, 1))
        return padded[:, :-2] @ self.lateral + padded[:, 2:] @ self.lateral.T

    def redraw(self, field: Tensor, visible: Any, beta: float = 1) -> tuple[Tensor, Tensor]:
        padded, field = pad(visible, (0, 0, 1, 1)), field.clone()
        for phase in range(2):
            own = field[:, phase::2]
            own.add_(padded[:, phase:-2:2] @ self.lateral, alpha=beta)
            own.add_(padded[:, phase + 2 :: 2] @ self.lateral.T, alpha=beta)
            given = None if self.given is None else self.given[:, phase::2]
            new = self.draw(own)
            padded[:, phase + 1 : -1 : 2] = (
                new if given is None else new.where(given.isnan(), given)
            )
        return padded[:, 1:-1], field

    def settle(self, field: Tensor, respond: Callable[[Tensor], Tensor]) -> Tensor:
        state = respond(field)
        for _ in range(10):
            whole = field + self.sideways(state)
            state = torch.lerp(state, respond(whole), 0.5)
        return whole

    def own(self, visible: Tensor) -> Tensor:
        return sums(visible * self.b) + sums(visible[:, :-1] @ self.lateral * visible[:, 1:])

    def under(self, hidden: Tensor) -> Lateral:
        field = self.down(hidden)
        return Lateral(self.weights, field, field[:, :, :0], lateral=self.lateral)


class Lateral(Windowed):
    """The visible layer alone."""

    def up(self, visible: Tensor) -> Tensor:
        return self.c

    def down(self, hidden: Tensor) -> Tensor:
        return self.b

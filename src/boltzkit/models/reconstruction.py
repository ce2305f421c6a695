"""Going up a stack of sequence models and down again, to remove noise or to fill gaps."""

from collections.abc import Callable

import torch
from torch import Tensor

from boltzkit.inference import denoising, laws
from boltzkit.inference.keys import generator_on
from boltzkit.machine import Machine
from boltzkit.models.foresight import foresee
from boltzkit.models.levels import Draw, frame_of
from boltzkit.models.stack import Stack
from boltzkit.units import Bernoulli

_FILLING_ROUNDS, _FRAME_ROUNDS, _DENOISING_ROUNDS = 20, 3, 2


def _mean(law: Machine, times: slice) -> Tensor:
    return law.decode(laws.mean(law))


def reconstruct(stack: Stack, data: Tensor, last: Draw) -> Tensor:
    """Means up to the top's hidden layer and down again (thesis 7.4). `last` gives the data."""
    return stack.descend(stack.features(data), len(stack.levels), data.shape[1], _mean, last)[0]


def _around(data: Tensor, choose: Callable[[Machine], Tensor]) -> Draw:
    """Keeps the values of `data`, and lets `choose` give states for its gaps."""

    def draw(law: Machine, times: slice) -> Tensor:
        values = data[:, times].flatten(1)
        known = ~values.isnan()
        if known.all():
            return values
        clamped = law.clamp(values, known)
        return values.where(known, clamped.complete(choose(clamped.machine)))

    return draw


def _fill_forward(stack: Stack, data: Tensor, key: int) -> Tensor:
    filled, done = data.clone(), 0
    for time in data.sum((0, 2)).isnan().nonzero()[:, 0].tolist():
        if time > done:
            stack, done = stack.after(stack.ascend(filled[:, done:time])), time
        frame = data[:, time : time + 1]
        whole = frame.where(~frame.isnan(), foresee(stack, frame.nan_to_num(), key)[1][:, None])
        is_blank = frame.isnan().all(2, keepdim=True)
        for _ in range(0 if is_blank.all() else _FRAME_ROUNDS):
            better = reconstruct(stack.up_to(1), whole, _around(frame, laws.mean))
            whole = whole.where(is_blank, better)
        filled[:, time : time + 1] = whole
    return filled


def fill(stack: Stack, data: Tensor, key: int, n_rounds: int = _FILLING_ROUNDS) -> Tensor:
    """`data` with means in its gaps. A causal stack takes them from the past and the same frame."""
    if not data.sum().isnan():
        return data
    if stack.is_causal:
        return _fill_forward(stack, data, key)
    filled = data.where(~data.isnan(), data.nanmean(1, keepdim=True).nan_to_num())
    for _ in range(n_rounds):
        filled = reconstruct(stack, filled, _around(data, laws.mean))
    return filled


def redraw_gaps(stack: Stack, data: Tensor, key: int) -> Tensor:
    """For training: a rough fill, and then a draw given the first hidden layer."""
    if not data.sum().isnan():
        return data
    generator, filled = generator_on(data.device, key), fill(stack, data, key, 3)
    draw = _around(data, lambda law: laws.draw(law, generator, _FRAME_ROUNDS))
    return reconstruct(stack.up_to(1), filled, draw)


def denoise(stack: Stack, observed: Tensor, key: int) -> Tensor:
    """Bits pass through a channel with learned rates. Other units are reconstructed."""
    clean = fill(stack, observed, key).clone()
    if not isinstance(frame_of(stack.levels[0].model).visible, Bernoulli):

        def sized(law: Machine, times: slice) -> Tensor:
            return _mean(law.sized_like(clean[:, times].flatten(1)), times)

        return reconstruct(stack, clean, sized)
    for _ in range(_DENOISING_ROUNDS):
        clean = reconstruct(stack, clean, _mean)
    start = clean

    def attempt(rates: denoising.Rates) -> Tensor:
        nonlocal clean
        sums = []

        def explain(law: Machine, times: slice) -> Tensor:
            seen = observed[:, times].flatten(1)
            field = laws.settled_field(law, lambda f: denoising.explain(f, seen, rates)[0])
            values, own = denoising.judge(field, seen, rates)
            sums.append(own)
            return values

        clean = start
        for _ in range(_DENOISING_ROUNDS):
            sums.clear()
            clean = reconstruct(stack, clean, explain)
        return torch.stack(sums).sum(0)

    denoising.with_learned_rates(attempt, observed)
    return clean

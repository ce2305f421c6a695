"""Going up a stack of sequence models and down again, to remove noise or to fill gaps."""

from collections.abc import Callable

import torch
from torch import Tensor

from boltzkit.inference import denoising, laws
from boltzkit.inference.keys import generator_on
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.foresight import Foresight
from boltzkit.models.levels import Draw, frame_of, law_below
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
    is_known = ~data.isnan()
    is_whole = is_known.all(2).all(0).tolist()

    def draw(law: Machine, times: slice) -> Tensor:
        values, known = data[:, times].flatten(1), is_known[:, times].flatten(1)
        if all(is_whole[times]):
            return values
        if not law.couplings and isinstance(law.layers[VISIBLE].units, Bernoulli):
            return values.where(known, choose(law))
        clamped = law.clamp(values, known)
        return values.where(known, clamped.complete(choose(clamped.machine)))

    return draw


def _fill_forward(stack: Stack, data: Tensor, key: int) -> Tensor:
    filled, done, foresight = data.clone(), 0, Foresight(key)
    for time in data.sum((0, 2)).isnan().nonzero()[:, 0].tolist():
        if time > done:
            stack, done = stack.follow(filled[:, done:time])[0], time
        frame, (first, *_) = data[:, time : time + 1], stack.causal_levels
        machines, is_gap = stack.next_machines(len(data)), frame[:, 0].isnan()
        whole = foresight.means(machines).where(is_gap, frame[:, 0])
        is_blank, keep = is_gap.all(1, keepdim=True), _around(frame, laws.mean)
        up = first.next_machine(len(data), HIDDEN)
        for _ in range(0 if is_blank.all() else _FRAME_ROUNDS):
            whole = whole.where(
                is_blank, keep(law_below(machines[0], up.infer(whole)), slice(None))
            )
        filled[:, time] = whole
    return filled


def fill(stack: Stack, data: Tensor, key: int, n_rounds: int = _FILLING_ROUNDS) -> Tensor:
    """`data` with means in its gaps. A causal stack takes them from the past and the same frame."""
    if not data.sum().isnan():
        return data
    if stack.is_causal:
        return _fill_forward(stack, data, key)
    filled = data.where(~data.isnan(), data.nanmean(1, keepdim=True).nan_to_num())
    keep = _around(data, laws.mean)
    for _ in range(n_rounds):
        filled = reconstruct(stack, filled, keep)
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

    def attempt(rates: denoising.Rates, times: int) -> Tensor:
        nonlocal clean
        rows, sums = torch.arange(len(start)).repeat(times), []
        own, clean, noisy = stack.take(rows), start[rows], observed[rows]

        def explain(law: Machine, frames: slice) -> Tensor:
            seen = noisy[:, frames].flatten(1)
            field = laws.settled_field(law, lambda f: denoising.explain(f, seen, rates))
            values, counts = denoising.judge(field, seen, rates)
            sums.append(counts)
            return values

        for _ in range(_DENOISING_ROUNDS):
            sums.clear()
            clean = reconstruct(own, clean, explain)
        return torch.stack(sums).sum(0)

    denoising.with_learned_rates(attempt, observed)
    return clean

"""Taking a causal model through whole sequences, a block of frames at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.inference import partition
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import derive, streams_for
from boltzkit.inference.partition import Effort
from boltzkit.machine import Machine
from boltzkit.models.causal import Filter, State
from boltzkit.models.histories import MEAN, Stretch
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences

_BLOCK_CELLS = 2**19
_AUDIT_STRIDE, _MOST_AUDITED, _LONG = 32, 128, Effort(n_steps=(6400,))


class Frames(NamedTuple):
    """Some frames: their rows in the data, their times, their machines, and their values.

    `visible` has NaN in its gaps, and `filled` has what the history took in their place.
    """

    places: Indices
    times: Indices
    machine: Machine
    visible: Tensor
    filled: Tensor


def block_frames(model: Filter) -> int:
    """On the CPU, few enough for a block to stay in the cache."""
    n_cells = _BLOCK_CELLS * (1 if model.parameters[MEAN].is_cpu else 4)
    return max(1, n_cells // (model.model.frame.n_visible + model.model.frame.n_hidden))


def stretches(
    model: Filter, data: Sequences, group: Indices
) -> Iterator[tuple[int, Indices, np.ndarray, Stretch]]:
    longest, step = int(data.lengths[group].max()), max(1, block_frames(model) // len(group))
    for first in range(0, longest, step):
        places, exists, *arrays = data.side_by_side(group, first, min(first + step, longest))
        frames, inputs = (torch.from_numpy(array).to(model.parameters[MEAN]) for array in arrays)
        yield first, places, exists, Stretch(frames, inputs)


def walk(model: Filter, data: Sequences, key: int) -> Iterator[Frames]:
    for group in data.groups(block_frames(model)):
        state = model.start(len(group))
        for first, places, exists, stretch in stretches(model, data, group):
            filled = model.fill(state, stretch, key) if data.frames.has_gaps else stretch.frames
            machine, state = model.unroll(state, Stretch(filled, stretch.inputs))
            times, visible = first + exists.nonzero()[1], stretch.frames.flatten(0, 1)
            if exists.all():
                yield Frames(places.ravel(), times, machine, visible, filled.flatten(0, 1))
            else:
                rows = torch.from_numpy(np.flatnonzero(exists))
                values = visible[rows], filled.flatten(0, 1)[rows]
                yield Frames(places[exists], times, machine.take(rows), *values)


def features(model: Filter, data: Sequences) -> Block:
    """The hidden means of whole frames."""
    out = np.empty((len(data.frames), model.model.frame.n_hidden), np.float32)
    for group in data.groups(block_frames(model)):
        state = model.start(len(group))
        for _, places, exists, stretch in stretches(model, data, group):
            means, state = model.features(state, stretch)
            rows = ... if exists.all() else exists
            out[places[rows]] = means.cpu().numpy()[rows]
    return out


def last_states(model: Filter, data: Sequences, key: int) -> State:
    """The state of each sequence after its last frame."""
    states = model.start(len(data.lengths))
    for alike in data.alike():
        for part in data.select(alike).groups(block_frames(model)):
            state = model.start(len(part))
            for *_, stretch in stretches(model, data, alike[part]):
                _, state = model.unroll(
                    state, Stretch(model.fill(state, stretch, key), stretch.inputs)
                )
            for whole, own in zip(states, state, strict=True):
                whole[alike[part]] = own
    return states


def log_likelihoods(
    machine: Machine, visible: Tensor, times: Indices, key: int, effort: Effort
) -> tuple[Doubles, Doubles]:
    """log p(frame | past) and its standard error. A frame's noise follows its values and time."""
    values, errors = log_marginals(machine, visible, key, effort)
    streams = streams_for(visible.cpu().numpy()) + (times << 20)
    log_z, z_errors = partition.of_each_row(
        machine.sized_like(visible), derive(key, "frames"), streams, effort
    )
    is_blank = visible.isnan().all(1).cpu().numpy()
    return np.where(is_blank, 0, values - log_z), np.where(is_blank, 0, np.hypot(errors, z_errors))


def audit(model: Filter, data: Sequences, key: int) -> float:
    """How far the mean score of a few frames moves under much longer AIS.

    Chains that all miss a rare mode agree with each other, so their own error does not show it.
    """
    stride, shifts = max(_AUDIT_STRIDE, data.n_frames // _MOST_AUDITED), []
    for part in walk(model, data, key):
        if len(rows := np.flatnonzero(part.places % stride == stride // 2)):
            chosen = part.machine.take(torch.from_numpy(rows)), part.visible[rows], part.times[rows]
            usual, long = (log_likelihoods(*chosen, key, effort)[0] for effort in (Effort(), _LONG))
            shifts.append(long - usual)
    return float(np.concatenate(shifts).mean()) if shifts else 0.0

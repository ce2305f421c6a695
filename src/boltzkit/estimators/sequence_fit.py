"""The sequence models' defaults: what to hold out, and how long and how fast to train.

docs/sequences.md gives the reason for each number.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boltzkit.estimators import splitting
from boltzkit.estimators.base import Estimator, given
from boltzkit.fitting.task import JOINED, PLAIN, Encore, Settings, Split, Task
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.rows import Augment
from boltzkit.storage.sequences import Sequences

_FEWEST_SEQUENCES, _FEWEST_FRAMES, _MOST_HELD_OUT = 10, 100, 5000
_EPOCHS, _FEWEST_UPDATES, _MOST_UPDATES, _MOST_COST = 200, 300, 5000, 90.0
_SCARCE_FRAMES, _ENCORE_EPOCHS, _MOST_WINDOWS = 50_000, 10, 100


@dataclass(frozen=True)
class Habits:
    """A model's own defaults."""

    window: int
    batch_size: int
    rate: float
    n_sweeps: tuple[int, int]
    prior: float

    def batch_size_for(self, window: int) -> int:
        """Shorter windows than usual come in greater numbers."""
        return max(self.batch_size, min(self.batch_size * self.window // window, _MOST_WINDOWS))


@dataclass(frozen=True)
class Supply:
    """The user's data, `whole` and as split. `fresh` gives more, where it comes without end."""

    whole: Sequences
    train: Sequences
    held_out: Sequences | None = None
    fresh: Iterator[Sequences] | None = None
    augment: Augment | None = None
    offset: float = 0.0


def split_sequences(
    data: Sequences, fraction: Any, groups: Any, key: int
) -> tuple[Sequences, Sequences | None]:
    """Hold out whole sequences or, where there are few, the end of each."""
    if fraction == "auto":
        fraction = min(0.1, _MOST_HELD_OUT / data.n_frames) * (data.n_frames >= _FEWEST_FRAMES)
    n_sequences = len(data.lengths)
    if fraction == 0:
        return data, None
    if groups is not None or n_sequences >= _FEWEST_SEQUENCES:
        n_wanted = splitting.held_out_count(n_sequences, fraction)
        held = splitting.choose_held_out(n_sequences, n_wanted, groups, key)
        if groups is not None and not held.any():
            return data, None
        if groups is not None or data.lengths[held].sum() <= 3 * fraction * data.n_frames:
            return data.select(~held), data.select(held)
    tails = (data.lengths * fraction).astype(np.int64)
    heads = data.lengths - tails
    held_out = replace(data, starts=data.starts + heads, lengths=tails).select(tails > 0)
    return replace(data, lengths=heads), held_out if tails.any() else None


def _sweeps(model: Estimator, habits: Habits) -> tuple[int, int]:
    return habits.n_sweeps if model.n_gibbs_steps == "auto" else (model.n_gibbs_steps,) * 2


def online_settings(model: Estimator, habits: Habits, lanes: Lanes, n_frames_seen: int) -> Settings:
    usual = given(model.batch_size, habits.batch_size)
    batch_size = min(usual, lanes.n_runs)
    rate = given(model.learning_rate, habits.rate / 2 * (batch_size / usual) ** 0.25)
    decay = given(model.weight_decay, habits.prior / max(n_frames_seen, 10_000))
    return Settings(
        math.inf, math.inf, batch_size, rate, 0, decay, (max(_sweeps(model, habits)),) * 2
    )


def fit_settings(
    model: Estimator, habits: Habits, task: Task, split: Split, whole: Lanes
) -> Settings:
    """`whole` is all of the user's data, and `split.train` may have been cut down or augmented."""
    train, sweeps = split.train, _sweeps(model, habits)
    is_endless = train.fresh is not None
    batch_size = given(model.batch_size, habits.batch_size_for(train.window))
    batch_size = batch_size if is_endless else min(batch_size, train.n_runs)
    epoch, cost = len(train) / batch_size, task.update_cost(batch_size, sum(sweeps) / 2)
    automatic = min(math.inf if is_endless else _EPOCHS * epoch, _MOST_UPDATES, _MOST_COST / cost)
    automatic = int(max(automatic, _FEWEST_UPDATES, epoch))
    n_updates, seconds = model._length(len(train), batch_size, automatic)
    share = min(0.1, _ENCORE_EPOCHS * epoch / min(n_updates, seconds / cost))
    encores = []
    if train.augment is not None and not is_endless:
        encores.append(Encore(PLAIN, replace(train, augment=None), share, 0.2, True))
    if not is_endless and train.data.n_frames < whole.data.n_frames < _SCARCE_FRAMES:
        encores.append(Encore(JOINED, whole, share / 2, 0.1, False))
    n_frames = math.inf if is_endless else train.data.n_frames
    decay = given(model.weight_decay, habits.prior / min(n_frames, 1e6))
    rate = given(model.learning_rate, habits.rate)
    return Settings(
        n_updates,
        seconds,
        batch_size,
        rate,
        1.0,
        decay,
        sweeps,
        keep_best=True,
        encores=tuple(encores),
    )

"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from boltzkit.kernels import compiler
from boltzkit.learning.contrast import Rule

_WARM_UP, _TAIL_FALL = 100, 3


class Optimiser(Protocol):
    n_steps: int

    def set_decay(self, weight_decay: float) -> None: ...

    def step(self, rate: float) -> None: ...

    def tensors(self) -> dict[str, Tensor]:
        """What it carries from one step to the next, to be read or written in place."""


@dataclass
class Schedule:
    """A run of training, which ends after `n_updates` or `seconds`, whichever comes first.

    After a warm-up the rate falls as `(1 - progress) ** fall`. The number of sweeps rises from
    the first of `n_sweeps` to the second, because chains mix more slowly as the weights grow.

    In the last `tail` of the run it falls faster still. A step moves the odds between far modes by
    thousands of times its size, so they settle only at rates far below any that learn.
    """

    n_updates: float
    seconds: float
    rate: float
    fall: float
    weight_decay: float
    n_sweeps: tuple[int, int]
    tail: float = 0.0

    def share_of_rate(self, progress: float) -> float:
        left = 1 - progress
        return left**self.fall * (1.0 if left >= self.tail else (left / self.tail) ** _TAIL_FALL)


@dataclass
class Position:
    update: int = 0
    seconds: float = 0.0
    progress: float = 0.0


def train(
    rule: Rule,
    optimiser: Optimiser,
    batches: Iterator[Any],
    schedule: Schedule,
    key: int,
    position: Position,
    callbacks: Sequence[Callable[[Position], None]] = (),
    clock: Callable[[], float] = compiler.clock,
) -> None:
    """Go on from `position`, which is kept up to date. Callbacks run after every update."""
    optimiser.set_decay(schedule.weight_decay)
    warm_up = min(_WARM_UP, schedule.n_updates / 10) if schedule.fall else _WARM_UP
    fewest, most = schedule.n_sweeps
    start = clock() - position.seconds
    while position.progress < 1:
        rule.n_sweeps = fewest + int((most + 1 - fewest) * position.progress)
        rule(next(batches), key + position.update)
        position.update += 1
        warmth = min(1, (position.update if schedule.fall else optimiser.n_steps + 1) / warm_up)
        optimiser.step(schedule.rate * warmth * schedule.share_of_rate(position.progress))
        position.seconds = clock() - start
        done = max(position.update / schedule.n_updates, position.seconds / schedule.seconds)
        position.progress = min(1.0, done)
        for callback in callbacks:
            callback(position)

"""A fit, as stages of the training loop that can be stopped and taken up again.

Short trials choose the weight decay, where that is asked for. The main stage then trains from
the start and draws the held-out curve. Where data is scarce, a last stage adds the held-out part.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.fitting.interrupts import deferred_interrupt
from boltzkit.fitting.progress import Show
from boltzkit.fitting.task import Settings, Split, Task
from boltzkit.inference.keys import derive
from boltzkit.kernels.compiler import clock
from boltzkit.learning.loop import Position, Schedule, train
from boltzkit.storage.model_file import Arrays

CHECKPOINT_SECONDS = 30.0
_CHORE_SECONDS = 0.1
_TRIAL_SHARE, _JOIN_SHARE, _CURVE_SHARE = 0.1, 0.25, 0.05
_MOST_TRIALS, _DECAY_FACTOR, _MOST_POINTS = 6, 3.0, 20
_MAIN, _JOIN = "training", "adding held-out data"


@dataclass
class Record:
    """All that a fit has done so far, apart from its tensors. It is kept as JSON in checkpoints."""

    finished: dict[str, float] = field(default_factory=dict)
    stage: str = ""
    schedule: dict[str, Any] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    history: list[dict[str, float]] = field(default_factory=list)
    n_updates: int = 0
    n_steps: int = 0
    seconds: float = 0.0


class Fit:
    """`save` is called now and then, and on Ctrl-C, when `snapshot` gives a consistent state."""

    def __init__(
        self, task: Task, split: Split, settings: Settings, key: int, started: float,
        save: Callable[["Fit"], None] | None = None, show: Show | None = None,
    ) -> None:  # fmt: skip
        self.task, self.split, self.settings, self.key = task, split, settings, key
        self.record, self.weight_decay = Record(), settings.weight_decay
        self._started, self._save, self._show = started, save, show
        self._restored: Arrays = {}
        self._next_chore = self._last_save = clock()

    def _tensors(self) -> dict[str, Tensor]:
        values = {"values": self.task.parameters.values}
        return values | self._optimiser.tensors() | self._rule.tensors()

    def snapshot(self) -> tuple[dict[str, Any], Arrays]:
        self.record.n_steps, self.record.seconds = self._optimiser.n_steps, clock() - self._started
        return asdict(self.record), {k: v.cpu().numpy() for k, v in self._tensors().items()}

    def restore(self, record: dict[str, Any], arrays: Arrays) -> None:
        self.record = Record(**record | {"position": Position(**record["position"])})
        self._restored, self._started = arrays, self._started - self.record.seconds

    def run(self) -> None:
        with deferred_interrupt() as self._interrupt:
            if self.settings.search_decay:
                self.weight_decay = self._search_decay()
            n_updates, joins = self.settings.n_updates, self.split.everything is not None
            n_joined = n_updates * _JOIN_SHARE // 1 if math.isfinite(n_updates) else 0
            joins = joins and (n_joined > 0 or math.isinf(n_updates))
            main = self._schedule(self.weight_decay, 1 - _JOIN_SHARE * joins)
            self._stage(_MAIN, replace(main, n_updates=n_updates - n_joined * joins))
            if joins:
                last = replace(self._schedule(self.weight_decay, 1), rate=self.settings.rate / 2)
                self._stage(_JOIN, replace(last, n_updates=n_joined or math.inf))
            if self._save:
                self._save(self)

    def _schedule(self, weight_decay: float, share: float) -> Schedule:
        """A stage with this share of the updates, or of the time that is left."""
        settings = self.settings
        # The margin pays for the stage's last point on the curve.
        seconds = max(1e-6, 0.985 * (settings.seconds - (clock() - self._started)) * share)
        n_updates = max(1, settings.n_updates * share)
        return Schedule(
            n_updates, seconds, settings.rate, settings.fall, weight_decay, settings.n_sweeps
        )

    def _search_decay(self) -> float:
        """Walk a ladder of decays uphill, then fit a parabola through the best three."""
        scores: dict[int, float] = {}
        rung = 0
        for _ in range(_MOST_TRIALS):
            decay = self.settings.weight_decay * _DECAY_FACTOR**rung
            trial = self._schedule(decay, _TRIAL_SHARE)
            trial = replace(trial, rate=2 * trial.rate, n_sweeps=(trial.n_sweeps[0],) * 2)
            scores[rung] = self._stage(f"trying weight decay {decay:.2g}", trial)
            best = max(scores, key=lambda tried: scores[tried])
            if not (untried := [near for near in (best + 1, best - 1) if near not in scores]):
                below, top, above = scores[best - 1], scores[best], scores[best + 1]
                shift = (above - below) / (2 * (2 * top - above - below) + 1e-9)
                return float(self.settings.weight_decay * _DECAY_FACTOR ** (best + shift))
            rung = untried[0]
        return float(self.settings.weight_decay * _DECAY_FACTOR**best)

    def _enter(self, name: str, schedule: Schedule, data: Any) -> Schedule:
        record, task = self.record, self.task
        if name != record.stage:
            if name != _JOIN:
                task.initialise(data, derive(self.key, "start"))
            record.stage, record.schedule, record.position = name, asdict(schedule), Position()
        if name != _JOIN or self._restored:
            self._rule, self._optimiser = task.learner(data, self.settings.batch_size, self.key)
        if self._restored:
            for key, tensor in self._tensors().items():
                tensor.copy_(torch.from_numpy(self._restored[key]).view(tensor.shape))
            self._optimiser.n_steps, self._restored = record.n_steps, {}
        return Schedule(**record.schedule)

    def _stage(self, name: str, schedule: Schedule) -> float:
        """Run a stage, or what is left of it, and return its last held-out score."""
        record = self.record
        if name in record.finished and name != record.stage:
            return record.finished[name]
        data = self.split.everything if name == _JOIN else self.split.train
        schedule = self._enter(name, schedule, data)
        key, position = (
            derive(self.key, name if name in (_MAIN, _JOIN) else "trial"),
            record.position,
        )
        batches = data.batches(self.settings.batch_size, key, position.update)
        callbacks = [self._chores]
        if self.split.held_out is not None and name != _JOIN:
            callbacks.insert(0, self._curve(name, schedule))
        train(self._rule, self._optimiser, batches, schedule, key, position, callbacks)
        if not np.isfinite(float(self.task.parameters.values.sum())):
            raise ValueError(
                f"Training diverged at learning_rate={self.settings.rate:g}. Lower it, or leave "
                "it as 'auto'."
            )
        return record.finished.setdefault(name, 0.0)

    def _curve(self, name: str, schedule: Schedule) -> Callable[[Position], None]:
        record, task = self.record, self.task
        cost = task.update_cost(self.settings.batch_size, sum(schedule.n_sweeps) / 2)
        budget = _CURVE_SHARE * min(cost * schedule.n_updates, schedule.seconds)
        affordable = int(budget / task.least_score_cost(self.split.held_out))
        n_points = max(1, min(affordable, _MOST_POINTS)) if name == _MAIN else 1
        n_drawn = int(record.position.progress * n_points)

        def draw(position: Position) -> None:
            nonlocal n_drawn
            if position.progress * n_points < n_drawn + 1:
                return
            n_drawn = int(position.progress * n_points)
            point = task.score(self.split, derive(self.key, "curve", n_drawn), budget / n_points)
            if name == _MAIN:
                when = {"update": position.update, "seconds": clock() - self._started}
                record.history.append(when | point)
            if position.progress == 1:
                record.finished[name] = point["log_likelihood"]

        return draw

    def _chores(self, position: Position) -> None:
        self.record.n_updates += 1
        if (now := clock()) < self._next_chore and position.progress < 1:
            return
        self._next_chore = now + _CHORE_SECONDS
        if self._show:
            history = self.record.history
            note = f"held-out {history[-1]['log_likelihood']:.2f} nats" if history else ""
            self._show(self.record.stage, position.progress, note)
        interrupted = self._interrupt.is_set()
        if self._save and (interrupted or now - self._last_save >= CHECKPOINT_SECONDS):
            self._save(self)
            self._last_save = clock()
        if interrupted:
            raise KeyboardInterrupt

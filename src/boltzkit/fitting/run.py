"""A fit, as stages of the training loop that can be stopped and taken up again.

Short trials choose the weight decay, where that is asked for. The main stage then trains from
the start and draws the held-out curve. Encores go on from there with other data: without
augmentation or, where data is scarce, with the held-out part.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.fitting import sharing
from boltzkit.fitting.curve import Curve
from boltzkit.fitting.interrupts import deferred_interrupt
from boltzkit.fitting.progress import Show
from boltzkit.fitting.record import MAIN, TRIAL, Record
from boltzkit.fitting.task import Settings, Split, Task
from boltzkit.inference.keys import derive
from boltzkit.kernels.compiler import clock
from boltzkit.kernels.gpu.replay import recordable
from boltzkit.learning.loop import Position, Schedule, train
from boltzkit.storage import ranks
from boltzkit.storage.model_file import Arrays

CHECKPOINT_SECONDS = 30.0
_CHORE_SECONDS = 0.1
_TRIAL_SHARE, _POLISHING_SHARE = 0.1, 0.08
# The most that a timed fit keeps for polishing, against its rough cost.
_SLOWEST = 8
_MOST_TRIALS, _DECAY_FACTOR = 6, 3.0
_AGREED = "n_updates", "seconds", "rate", "weight_decay", "search_decay", "keep_best"
_POLISHED = "polished"


class Fit:
    """`save` is called at the end, on Ctrl-C and, with `saves_often`, now and then.

    At those times `snapshot` gives a consistent state.
    """

    def __init__(
        self, task: Task, split: Split, settings: Settings, key: int, started: float,
        save: Callable[[Fit], None] | None = None, show: Show | None = None,
        saves_often: bool = False,
    ) -> None:  # fmt: skip
        self._team = team = ranks.team()
        settings = replace(settings, **team.first({k: getattr(settings, k) for k in _AGREED}))
        self.task, self.split, self.settings, self.key = task, split, settings, key
        self.record, self.weight_decay = Record(), settings.weight_decay
        self._started, self._save, self._show = started, save, show
        self._saves_often = saves_often
        self._restored: Arrays = {}
        cost = task.update_cost(settings.batch_size, sum(settings.n_sweeps) / 2)
        cost = team.first(min(cost * settings.n_updates, settings.seconds))
        self._curve = Curve(task, split, settings, key, cost)
        spare = _POLISHING_SHARE * cost * settings.polishes
        self._polishing = min(spare, _SLOWEST * task.polishing_cost(spare))

    def _tensors(self) -> dict[str, Tensor]:
        values = {"values": self.task.parameters.values}
        if self.settings.keep_best:
            values["best"] = self._curve.best
        return values | self._optimiser.tensors() | self._rule.tensors()

    @property
    def seconds(self) -> float:
        return clock() - self._started

    def snapshot(self) -> tuple[dict[str, Any], Arrays]:
        self.record.n_steps, self.record.seconds = self._optimiser.n_steps, self.seconds
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}
        for rank, own in enumerate(self._team.gather({k: arrays[k] for k in self._rule.tensors()})):
            arrays |= {sharing.own_name(name, rank): array for name, array in own.items()}
        return asdict(self.record), arrays

    def restore(self, record: dict[str, Any], arrays: Arrays) -> None:
        self.record = replace(Record(**record), position=Position(**record["position"]))
        self._restored, self._started = arrays, self._started - self.record.seconds

    def run(self) -> None:
        with deferred_interrupt() as interrupt, recordable(self.task.parameters.device):
            self._pulse = sharing.Pulse(self._team, interrupt)
            self._next_chore = self._last_save = self._pulse.now
            self.task.fix(self.split.train, self.key)
            self._agree()
            if self.settings.search_decay:
                self.weight_decay = self._search_decay()
            total, encores = self.settings.n_updates, self.settings.encores
            if total == 0:
                return self._only_score()
            lengths = [total if math.isinf(total) else int(total * e.share) for e in encores]
            left = 1 - sum(encore.share for encore in encores)
            main = self._schedule(self.weight_decay, left)
            main.n_updates = total if math.isinf(total) else total - sum(lengths)
            self._stage(MAIN, main, self.split.train)
            for encore, length in zip(encores, lengths, strict=True):
                schedule = self._schedule(self.weight_decay, encore.share / (1 - left))
                schedule.n_updates, schedule.rate = length, schedule.rate * encore.rate
                if length:
                    self._stage(encore.name, schedule, encore.data, encore.keeps_held_out)
                left += encore.share
            if self._polishing and _POLISHED not in self.record.finished:
                data = encores[-1].data if encores else self.split.train
                if self._team.rank == 0:
                    key, left = derive(self.key, _POLISHED), self.settings.seconds - self.seconds
                    self.task.polish(data, key, self.task.polishing_cost(self._polishing), left)
                self._agree()
                self.record.finished[_POLISHED] = 0.0
            if self._save:
                self._save(self)

    def _agree(self) -> None:
        """After work on one rank's data, all take the first's parameters."""
        self._team.copy_first([self.task.parameters.values, *self.task.parameters.fixed.values()])

    def _only_score(self) -> None:
        """A fit of no updates still puts its model together, and draws one point."""
        self._enter(MAIN, self._schedule(0, 1), self.split.train, False)
        self.record.position.progress = 0 if self.record.history else 1
        if self.split.held_out is not None:
            self._curve.callback(self.record, lambda: self.seconds)(self.record.position)
        if self._save:
            self._save(self)

    def _schedule(self, weight_decay: float, share: float) -> Schedule:
        """A stage with this share of the updates, or of the time that is left."""
        settings = self.settings
        # The margin pays for the stage's last point on the curve.
        seconds = max(1e-6, 0.985 * (settings.seconds - self._polishing - self.seconds) * share)
        n_updates, seconds = max(1, settings.n_updates * share), self._team.first(seconds)
        rates = settings.rate, settings.fall, weight_decay
        return Schedule(n_updates, seconds, *rates, settings.n_sweeps, settings.tail)

    def _search_decay(self) -> float:
        """Walk a ladder of decays uphill, then fit a parabola through the best three."""
        scores: dict[int, float] = {}
        rung = 0
        for _ in range(_MOST_TRIALS):
            decay = self.settings.weight_decay * _DECAY_FACTOR**rung
            trial = self._schedule(decay, _TRIAL_SHARE)
            trial = replace(trial, rate=2 * trial.rate, n_sweeps=(trial.n_sweeps[0],) * 2)
            scores[rung] = self._stage(f"{TRIAL} {decay:.2g}", trial, self.split.train)
            best = max(scores, key=lambda tried: scores[tried])
            if not (untried := [near for near in (best + 1, best - 1) if near not in scores]):
                below, top, above = scores[best - 1], scores[best], scores[best + 1]
                shift = (above - below) / (2 * (2 * top - above - below) + 1e-9)
                return float(self.settings.weight_decay * _DECAY_FACTOR ** (best + shift))
            rung = untried[0]
        return float(self.settings.weight_decay * _DECAY_FACTOR**best)

    def _enter(self, name: str, schedule: Schedule, data: Any, is_encore: bool) -> Schedule:
        record, task = self.record, self.task
        if name != record.stage:
            if not is_encore:
                task.initialise(data, derive(self.key, "start"))
                self._agree()
            record.n_before = record.n_before + record.position.update if is_encore else 0
            record.stage, record.schedule, record.position = name, asdict(schedule), Position()
        if not is_encore or self._restored:
            rule, own = task.learner(data, self.settings.batch_size, self.key)
            self._rule = task.on_device(rule)
            if self._team.size > 1:
                self._rule = sharing.Averaged(self._rule, task.parameters, self._team)
            self._optimiser = self.settings.optimiser() if self.settings.optimiser else own
        if self._restored:
            for key, tensor in self._tensors().items():
                saved = self._restored.get(sharing.own_name(key, self._team.rank))
                if (saved := self._restored.get(key) if saved is None else saved) is not None:
                    tensor.copy_(torch.from_numpy(saved).view(tensor.shape))
            self._optimiser.n_steps, self._restored = record.n_steps, {}
        return Schedule(**record.schedule)

    def _stage(self, name: str, schedule: Schedule, data: Any, is_watched: bool = True) -> float:
        """Run a stage, or what is left of it, and return its last held-out score."""
        record, is_trial = self.record, name.startswith(TRIAL)
        if name in record.finished and name != record.stage:
            return record.finished[name]
        schedule = self._enter(name, schedule, data, name != MAIN and not is_trial)
        key, position = derive(self.key, TRIAL if is_trial else name), record.position
        key, data = sharing.own_key(key, self._team), sharing.own_part(data, self._team)
        batches = self.task.batches(data, self.settings.batch_size, key, position.update)
        callbacks: list[Callable[[Position], None]] = [self._chores]
        if self.split.held_out is not None and is_watched:
            callbacks.insert(0, self._curve.callback(record, lambda: self.seconds))
        self._pulse.restart()
        train(self._rule, self._optimiser, batches, schedule, key, position, callbacks, self._pulse)
        if not np.isfinite(float(self.task.parameters.values.sum())):
            raise ValueError(
                f"Training diverged at learning_rate={self.settings.rate:g}. Lower it, or leave "
                "it as 'auto'."
            )
        return record.finished.setdefault(name, 0.0)

    def _chores(self, position: Position) -> None:
        self.record.n_updates += 1
        if (now := self._pulse.now) < self._next_chore and position.progress < 1:
            return
        self._next_chore = now + _CHORE_SECONDS
        if self._show:
            history = self.record.history
            note = f"held-out {history[-1]['log_likelihood']:.2f} nats" if history else ""
            self._show(self.record.stage, position.progress, note)
        interrupted = self._pulse.is_interrupted
        is_due = self._saves_often and now - self._last_save >= CHECKPOINT_SECONDS
        if self._save and (interrupted or is_due):
            self._save(self)
            self._pulse.restart()
            self._last_save = self._pulse.now
        if interrupted:
            raise KeyboardInterrupt

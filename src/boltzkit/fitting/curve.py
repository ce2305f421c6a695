"""The held-out curve of a fit, drawn for a small share of its time."""

import math
from collections.abc import Callable

import numpy as np
import torch

from boltzkit.fitting.record import MAIN, TRIAL, Record
from boltzkit.fitting.task import Settings, Split, Task
from boltzkit.inference.keys import derive
from boltzkit.kernels.compiler import clock
from boltzkit.learning.loop import Position
from boltzkit.storage import ranks

_SHARE, _MOST_POINTS = 0.05, 20


class Curve:
    """`cost` is the whole fit's, in rough seconds. `best` has the parameters that scored best."""

    def __init__(self, task: Task, split: Split, settings: Settings, key: int, cost: float) -> None:
        self._task, self._split, self._settings, self._key = task, split, settings, key
        self._budget, self._team = _SHARE * cost, ranks.team()
        self.best = task.parameters.values.clone() if settings.keep_best else torch.zeros(0)

    def _slowness(self, record: Record) -> float:
        """Measured once, so that all points are drawn alike and can be compared."""
        settings, position = self._settings, record.position
        if record.slowness is None and math.isfinite(settings.seconds) and position.update:
            fewest, most = record.schedule["n_sweeps"]
            n_sweeps = fewest + (most - fewest) * position.progress / 2
            expected = position.update * self._task.update_cost(settings.batch_size, n_sweeps)
            record.slowness = self._team.first(max(1, position.seconds / expected))
        return record.slowness or 1

    def _point(self, number: int, budget: float) -> dict[str, float]:
        point = self._task.score(self._split, derive(self._key, "curve", number), budget)
        point |= {k: v + self._split.offset for k, v in point.items() if "likelihood" in k}
        points = self._team.gather(point)
        return {name: float(np.mean([each[name] for each in points])) for name in point}

    def _keep_best(self, record: Record, score: float) -> None:
        """End a stage on the best parameters so far, which stops a model that overfits."""
        values = self._task.parameters.values
        if record.best is None or score >= record.best:
            record.best = score
            self.best.copy_(values)
        elif record.position.progress == 1:
            values.copy_(self.best)

    def callback(self, record: Record, seconds: Callable[[], float]) -> Callable[[Position], None]:
        """For the stage that `record` is in."""
        n_points = int(self._budget / self._task.least_score_cost(self._split.held_out))
        n_points = self._team.first(max(1, min(n_points, _MOST_POINTS)))
        budget, is_trial = self._budget / n_points, record.stage.startswith(TRIAL)
        n_points = 1 if is_trial else n_points if record.stage == MAIN else -(-n_points // 4)
        n_drawn = int(record.position.progress * n_points) if record.position.update else 0
        spent, is_timed = 0.0, math.isfinite(self._settings.seconds)

        def draw(position: Position) -> None:
            nonlocal n_drawn, spent
            if position.progress * n_points < n_drawn + 1:
                return
            n_drawn, is_last = int(position.progress * n_points), position.progress == 1
            if is_timed and spent > 2 * _SHARE * position.seconds and not is_last:
                return
            started, point = clock(), self._point(n_drawn, budget / self._slowness(record))
            spent += self._team.first(clock() - started)
            if not is_trial:
                when = {"update": record.n_before + position.update, "seconds": seconds()}
                record.history.append(when | point)
                if self._settings.keep_best:
                    self._keep_best(record, point["log_likelihood"] + point["stderr"] * is_last)
            if is_last:
                record.finished[record.stage] = point["log_likelihood"]

        return draw

"""Following one sequence a frame at a time, in constant memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.bounds import Paths
from boltzkit.evaluation.frames import log_likelihoods
from boltzkit.inference import conditional
from boltzkit.inference.partition import Effort
from boltzkit.machine import Machine
from boltzkit.models import reconstruction
from boltzkit.models.causal import Filter
from boltzkit.models.foresight import Foresight
from boltzkit.models.prediction import Predictor
from boltzkit.models.rbm import Named
from boltzkit.models.stack import Stack, Stacked

# A frame's features, and a function that gives its log-likelihood.
Taken = tuple[Tensor, Callable[[], float]]
_LONGEST_BACKLOG = 32


class Follower(ABC):
    """Frames and known inputs are matrices of one row."""

    @abstractmethod
    def take(self, frame: Tensor, known: Tensor, has_gaps: bool) -> Taken: ...

    @abstractmethod
    def predict(self, known: Tensor) -> Tensor:
        """The mean of the next frame."""

    @abstractmethod
    def load(self, parameters: Named) -> None:
        """Go on from the same past with other parameters."""


@final
class FilterFollower(Follower):
    def __init__(self, model: Filter, key: int) -> None:
        self._filter, self._key, self._state, self._time = model, key, model.start(1), 0
        self.load(model.parameters)

    def load(self, parameters: Named) -> None:
        self._filter, self._predict = Filter(self._filter.model, parameters), Predictor(self._key)
        self._next: Machine | None = None

    def take(self, frame: Tensor, known: Tensor, has_gaps: bool) -> Taken:
        machine, key = self._next or self._filter.next_machine(self._state, known), self._key
        filled = conditional.fill(machine, frame, key) if has_gaps else frame
        hidden, times = machine.infer(filled), np.array([self._time])
        self._state, self._next = self._filter.advance(self._state, filled, known, hidden), None
        self._time += 1
        features = conditional.features(machine, frame, key) if has_gaps else hidden
        return features, lambda: float(log_likelihoods(machine, frame, times, key, Effort())[0][0])

    def predict(self, known: Tensor) -> Tensor:
        machine = self._filter.next_machine(self._state, known)
        self._next = None if known.numel() else machine
        return self._predict(machine)


class _Backlog(NamedTuple):
    """Frames that recognition's draws have yet to pass, the first of them at this `time`.

    Each entry of `frames` has a frame, the same with its gaps filled, and its known inputs.
    """

    stack: Stack
    time: int = 0
    digests: Any = 0
    frames: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    def passed(self, n_frames: int, key: int, n_paths: int) -> tuple[_Backlog, Paths]:
        parts = zip(*self.frames[:n_frames], strict=True)
        data, whole, known = (torch.cat(part, 1) for part in parts)
        stack = self.stack.given(known.expand(n_paths, -1, -1))
        paths = Paths(stack, data, whole, key, n_paths, self.time, self.digests)
        after, digests = stack.follow(whole, paths.path)[0], paths.digests[:, -1:]
        return _Backlog(after, self.time + n_frames, digests, self.frames[n_frames:]), paths


@final
class StackFollower(Follower):
    """Features and predictions follow recognition's means, and the bound `n_paths` of its draws.

    The draws are seldom needed, so they catch up with many frames at a time.
    """

    def __init__(self, model: Stacked, parameters: Named, key: int, n_paths: int) -> None:
        self._model, self._key, self._n_paths = model, key, n_paths
        self._means, self._foresight = model.bind(parameters), Foresight(key)
        self._backlog = _Backlog(self._means)

    def _catch_up(self, backlog: _Backlog, n_frames: int) -> _Backlog:
        return backlog.passed(n_frames, self._key, self._n_paths)[0] if n_frames else backlog

    def load(self, parameters: Named) -> None:
        def renewed(old: Stack) -> Stack:
            pairs = zip(self._model.bind(parameters).causal_levels, old.causal_levels, strict=True)
            return Stack(tuple(replace(level, state=before.state) for level, before in pairs))

        backlog = self._catch_up(self._backlog, len(self._backlog.frames))
        self._backlog = backlog._replace(stack=renewed(backlog.stack))
        self._means, self._foresight = renewed(self._means), Foresight(self._key)

    def _given(self, known: Tensor) -> Stack:
        return self._means.given(known[:, None]) if known.numel() else self._means

    def take(self, frame: Tensor, known: Tensor, has_gaps: bool) -> Taken:
        stack, frame, backlog = self._given(known), frame[:, None], self._backlog
        filled = reconstruction.fill(stack, frame, self._key) if has_gaps else frame
        self._means, features = stack.follow(filled)
        if len(backlog.frames) == _LONGEST_BACKLOG:
            backlog = self._catch_up(backlog, _LONGEST_BACKLOG)
        self._backlog = backlog._replace(frames=(*backlog.frames, (frame, filled, known[:, None])))
        return features[:, 0], partial(self._score, self._backlog)

    def _score(self, backlog: _Backlog) -> float:
        ready = self._catch_up(backlog, len(backlog.frames) - 1)
        after, paths = ready.passed(1, self._key, self._n_paths)
        self._backlog = after if backlog is self._backlog else self._backlog
        return float(paths.log_weights().mean())

    def predict(self, known: Tensor) -> Tensor:
        return self._foresight.means(self._given(known).next_machines(1))

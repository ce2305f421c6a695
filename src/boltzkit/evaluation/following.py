"""Following one sequence a frame at a time, in constant memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, final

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
from boltzkit.models.foresight import foresee
from boltzkit.models.prediction import Predictor
from boltzkit.models.rbm import Named, numbered
from boltzkit.models.stack import Stack

# A frame's features, and a function that gives its log-likelihood.
Taken = tuple[Tensor, Callable[[], float]]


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


@final
class StackFollower(Follower):
    """Features and predictions follow recognition's means, and the bound `n_paths` of its draws."""

    def __init__(self, stack: Stack, key: int, n_paths: int) -> None:
        self._means = self._draws = stack
        self._key, self._n_paths, self._time = key, n_paths, 0
        self._digests: Any = 0

    def load(self, parameters: Named) -> None:
        def renewed(stack: Stack) -> Stack:
            levels = (
                replace(level, parameters={k: parameters[numbered(k, level.number)] for k in own})
                for level in stack.levels
                for own in [level.parameters]
            )
            return Stack(tuple(levels))

        self._means, self._draws = renewed(self._means), renewed(self._draws)

    def take(self, frame: Tensor, known: Tensor, has_gaps: bool) -> Taken:
        stack, frame = self._means.given(known[:, None]), frame[:, None]
        filled = reconstruction.fill(stack, frame, self._key)
        path, draws = stack.ascend(filled), self._draws.given(known.expand(self._n_paths, 1, -1))
        paths = Paths(draws, frame, filled, self._key, self._n_paths, self._time, self._digests)
        self._digests = paths.digests
        self._means, self._draws = stack.after(path), draws.after(paths.path)
        self._time += 1
        features = torch.sigmoid(stack.top.guess(path[-1]))[:, 0]
        return features, lambda: float(paths.log_weights().mean())

    def predict(self, known: Tensor) -> Tensor:
        stack = self._means.given(known[:, None])
        # A frame's own values play no part in its prediction.
        return foresee(stack, known.new_zeros(1, 1, stack.n_visible), self._key)[1]

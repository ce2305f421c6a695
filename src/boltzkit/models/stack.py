"""A top model over directed levels, with recognition going up (thesis 3.3, 4.4, 5.3 and 6.5).

A path has the state below each level, as (sequence, time, unit). Its first is data.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.causal import Causal
from boltzkit.models.levels import (
    RECOGNITION,
    CausalLevel,
    Draw,
    Level,
    Model,
    count_above,
    frame_of,
)
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.models.rbm import HIDDEN_BIAS, WEIGHTS, Named, Restricted, numbered
from boltzkit.models.windowed import Windowed

Path = list[Tensor]


@dataclass(frozen=True)
class Stack:
    levels: tuple[Level, ...]

    @property
    def top(self) -> Level:
        return self.levels[-1]

    @property
    def n_visible(self) -> int:
        return frame_of(self.levels[0].model).n_visible

    @property
    def n_hidden(self) -> int:
        return frame_of(self.top.model).n_hidden

    def up_to(self, layer: int) -> Self:
        return replace(self, levels=self.levels[:layer])

    def lengths(self, n_frames: int) -> list[int]:
        """Of each layer, from the data to the top's hidden one."""
        lengths = [n_frames]
        for level in self.levels:
            lengths.append(count_above(level.model, lengths[-1]))
        return lengths

    def ascend(self, data: Tensor, pick: Callable[[Tensor], Tensor] | None = None) -> Path:
        """`pick` turns recognition's fields into a state, by default its mean."""
        path = [data]
        for level in self.levels[:-1]:
            path.append(level.features(path[-1]) if pick is None else pick(level.guess(path[-1])))
        return path

    def features(self, data: Tensor) -> Tensor:
        """The means of the top's hidden layer, from one pass up."""
        return self.top.features(self.ascend(data)[-1])

    def descend(self, state: Tensor, layer: int, n_frames: int, draw: Draw, last: Draw) -> Path:
        """From a state of this layer down to `n_frames` of data, which `last` draws."""
        path, lengths = [state], self.lengths(n_frames)
        for k in reversed(range(layer)):
            path.insert(0, self.levels[k].descend(path[0], lengths[k], draw if k else last))
        return path

    def given(self, inputs: Tensor) -> Self:
        return replace(self, levels=tuple(level.given(inputs) for level in self.levels))

    def take(self, rows: Tensor | slice) -> Self:
        return replace(self, levels=tuple(level.take(rows) for level in self.levels))

    @property
    def causal_levels(self) -> list[CausalLevel]:
        return [level for level in self.levels if isinstance(level, CausalLevel)]

    @property
    def is_causal(self) -> bool:
        return len(self.causal_levels) == len(self.levels)

    def machines(self, data: Tensor) -> list[Machine]:
        """Of a causal stack's levels, for each frame, given recognition's means before it."""
        *lower, (top, highest) = zip(self.levels, self.ascend(data), strict=True)
        return [*(level.machine(below, VISIBLE) for level, below in lower), top.machine(highest)]

    def next_machines(self, n_sequences: int) -> list[Machine]:
        """`machines` for the next frame alone."""
        *lower, top = self.causal_levels
        below = (level.next_machine(n_sequences, VISIBLE) for level in lower)
        return [*below, top.next_machine(n_sequences)]

    def follow(self, data: Tensor, path: Path | None = None) -> tuple[Self, Tensor]:
        """A causal stack, ready for the frames after a `path` or else recognition's means.

        Also the means of the top's hidden layer.
        """
        levels = []
        for k, level in enumerate(self.causal_levels):
            after, data = level.follow(data if path is None else path[k])
            levels.append(after)
        return replace(self, levels=tuple(levels)), data


@dataclass(frozen=True)
class Stacked:
    """The `models` of a stack, from the data up.

    If it `is_recursive`, the one below the top is repeated until a window of the top's covers
    what is left of the sequence (thesis 5.5).
    """

    models: tuple[Model, ...]
    is_recursive: bool = False

    @property
    def frame(self) -> Restricted:
        return frame_of(self.models[0])

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.frame.n_visible, *(frame_of(model).n_hidden for model in self.models)

    @property
    def is_causal(self) -> bool:
        return all(isinstance(model, Causal) for model in self.models)

    @property
    def shared(self) -> int | None:
        """The number of the model that is repeated."""
        return len(self.models) - 1 if self.is_recursive else None

    @cached_property
    def _names(self) -> dict[int, list[str]]:
        return {k: list(self._level_specs(k)) for k in range(1, len(self.models) + 1)}

    def _level_specs(self, number: int) -> dict[str, Spec]:
        specs = self.models[number - 1].specs()
        if number < len(self.models):
            tied = specs[WEIGHTS]
            specs[WEIGHTS] = replace(tied, between=None)
            specs[RECOGNITION] = replace(tied, directed=True, decays=False)
        return specs

    def specs(self) -> dict[str, Spec]:
        specs = {}
        for k in range(1, len(self.models) + 1):
            for name, spec in self._level_specs(k).items():
                pair = spec.between
                between = pair and (numbered(pair[0], k), numbered(pair[1], k))
                specs[numbered(name, k)] = replace(spec, between=between)
        return specs

    def recognition_names(self) -> list[str]:
        """Below the top, all that feeds only the hidden units belongs to recognition."""
        return [
            numbered(name, k)
            for k in range(1, len(self.models))
            for name in self._names[k]
            if name in (RECOGNITION, HIDDEN_BIAS, f"{WEIGHTS}_edge") or name.endswith("_hidden")
        ]

    def constrain(self, parameters: Parameters) -> None:
        self.models[0].constrain(parameters)

    def route(self, n_frames: int) -> list[int]:
        """The number of each level's model, for sequences of this length."""
        numbers, top = list(range(1, len(self.models) + 1)), self.models[-1]
        if self.is_recursive and isinstance(top, Windowed):
            *numbers, shared, last = numbers
            for k in numbers:
                n_frames = count_above(self.models[k - 1], n_frames)
            while top.order + 1 < n_frames > count_above(top, n_frames):
                numbers, n_frames = [*numbers, shared], count_above(top, n_frames)
            numbers.append(last)
        return numbers

    def period(self, n_frames: int) -> int:
        """A shift by a multiple of this leaves the frames of all layers in step."""
        models = (self.models[k - 1] for k in self.route(n_frames))
        return math.prod(m.stride.numerator for m in models if isinstance(m, Windowed))

    def binder(self, parameters: Named) -> Callable[[int], Stack]:
        """`bind` for any length, which keeps the stack of each depth."""
        stacks: dict[int, Stack] = {}

        def bound(n_frames: int) -> Stack:
            if (depth := len(self.route(n_frames))) not in stacks:
                stacks[depth] = self.bind(parameters, n_frames)
            return stacks[depth]

        return bound

    def bind(self, parameters: Named, n_frames: int = 1) -> Stack:
        levels = []
        for k in self.route(n_frames):
            model = self.models[k - 1]
            own = {name: parameters[numbered(name, k)] for name in self._names[k]}
            is_causal = isinstance(model, Causal)
            levels.append((CausalLevel if is_causal else Level)(model, own, k))  # type: ignore[arg-type]
        return Stack(tuple(levels))

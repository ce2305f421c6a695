"""The contract that every unit type meets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from boltzkit.kernels.draws import NEVER

# A kind of run from `kernels.draws`, and how many units it covers.
Run = tuple[int, int]


def is_present(field: Tensor) -> Tensor:
    return field > NEVER / 2


def by_row(field: Tensor, n_rows: int) -> Tensor:
    """Share the rows of `field` evenly and in order among `n_rows`, on a new first axis."""
    return field.expand(max(len(field), n_rows), -1).unflatten(0, (n_rows, -1))


class Units(ABC):
    """The law of a layer given its field: p(x) is proportional to exp(log_base(x) + field . x).

    A field has the shape (n_rows, n_frames * n_units). A unit whose field is `NEVER` is absent: it
    is zero, and adds nothing to the normaliser.
    """

    # Where hidden units of this type start, and how far a unit moves when it changes.
    resting_field: ClassVar[float] = 0.0
    span: ClassVar[float] = 1.0
    is_bounded: ClassVar[bool] = True

    @abstractmethod
    def mean(self, field: Tensor) -> Tensor: ...

    @abstractmethod
    def variance(self, mean: Tensor) -> Tensor:
        """Of units with this mean."""

    @abstractmethod
    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor: ...

    @abstractmethod
    def log_normalizer(self, field: Tensor) -> Tensor:
        """One float64 for each row. Its gradient is the mean."""

    @abstractmethod
    def field_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`."""

    def log_base(self, state: Tensor) -> Tensor | float:
        return 0.0

    def smooth(self, mean: Tensor, n_rows: float) -> Tensor:
        """Pull the mean of `n_rows` observations far enough in that its field is finite."""
        return torch.lerp(mean, self.mean(torch.zeros_like(mean)), 1 / (n_rows + 1))

    def resolve(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """Draw states for values that lie between states, such as grey levels. States stay."""
        return values

    def count_states(self, n_units: int) -> float:
        """Infinite for units whose states cannot be listed."""
        return math.inf

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        """The joint states with these `numbers`, each below `count_states(n_units)`."""
        raise TypeError(f"The states of {type(self).__name__} units cannot be listed.")

    def runs(self, n_units: int) -> list[Run]:
        """One frame as the sweep kernel draws it. Units with no runs are swept in PyTorch."""
        return []

    def parts(self, n_units: int) -> list[tuple[Units, slice]]:
        """The units of each type in a frame, and their places."""
        return [(self, slice(0, n_units))]

    def map_parts(self, change: Callable[[Units], Units]) -> Units:
        return change(self)

    def find[Kind: Units](self, kind: type[Kind], n_units: int) -> tuple[Kind, slice] | None:
        return next(((u, at) for u, at in self.parts(n_units) if isinstance(u, kind)), None)

    @property
    def n_rows(self) -> int:
        """Some units differ by row. The rows of a field are shared among theirs, by `by_row`."""
        return 1

    def take(self, rows: Tensor | slice) -> Units:
        return self

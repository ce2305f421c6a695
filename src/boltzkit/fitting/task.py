"""What a model hands to a fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from boltzkit.learning.adam import Adam
from boltzkit.learning.contrast import Rule
from boltzkit.models.parameters import Parameters


class Source(Protocol):
    """Training data. Its length counts the items that batches are made of."""

    def __len__(self) -> int: ...

    def batches(self, batch_size: int, key: int, start: int) -> Iterator[Any]:
        """Endless batches, from batch number `start` on."""


@dataclass(frozen=True)
class Split:
    """`everything` is set where the held-out data joins the training at the end."""

    train: Any
    held_out: Any = None
    everything: Any = None


@dataclass(frozen=True)
class Settings:
    """Resolved settings. `n_updates` or `seconds` may be infinite, but not both."""

    n_updates: float
    seconds: float
    batch_size: int
    rate: float
    fall: float
    weight_decay: float
    n_sweeps: tuple[int, int]
    search_decay: bool = False


class Task(ABC):
    """Costs are rough seconds, worked out from sizes and never timed, so that a seed repeats."""

    parameters: Parameters

    @abstractmethod
    def initialise(self, data: Any, key: int) -> None:
        """Set the parameters to their starting values."""

    @abstractmethod
    def learner(self, data: Any, batch_size: int, key: int) -> tuple[Rule, Adam]:
        """A fresh rule and optimiser for the parameters as they are."""

    @abstractmethod
    def update_cost(self, batch_size: int, n_sweeps: float) -> float: ...

    @abstractmethod
    def least_score_cost(self, held_out: Any) -> float: ...

    @abstractmethod
    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        """A point of the curve, with `log_likelihood` on the held-out data and its `stderr`."""

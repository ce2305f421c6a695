"""What a model hands to a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from boltzkit.fitting.feeding import batches_on
from boltzkit.learning.contrast import Rule
from boltzkit.learning.loop import Optimiser
from boltzkit.learning.replayed import Replayed
from boltzkit.models.parameters import Parameters
from boltzkit.storage.model_file import Arrays

PLAIN, JOINED = "training without augmentation", "adding held-out data"


@dataclass(frozen=True)
class Split:
    """`train` has a length, and `batches(batch_size, key, start)` gives it without end.

    `offset` turns a log-likelihood of the coded data into one in the user's units.
    """

    train: Any
    held_out: Any = None
    offset: float = 0.0


@dataclass(frozen=True)
class Encore:
    """A stage after the main one, on other data, with a share of the fit and of its rate."""

    name: str
    data: Any
    share: float
    rate: float
    keeps_held_out: bool


@dataclass(frozen=True)
class Settings:
    """Resolved settings. `n_updates` or `seconds` may be infinite, but not both.

    `optimiser` makes one to take the place of the task's own. A late part of a job that
    `inherits_decay` takes the one that the first part chose, and the last one `polishes`.
    """

    n_updates: float
    seconds: float
    batch_size: int
    rate: float
    fall: float
    weight_decay: float
    n_sweeps: tuple[int, int]
    search_decay: bool = False
    inherits_decay: bool = False
    keep_best: bool = False
    encores: tuple[Encore, ...] = ()
    optimiser: Callable[[], Optimiser] | None = None
    tail: float = 0.0
    polishes: bool = False


class Task(ABC):
    """Costs are rough seconds, worked out from sizes and never timed, so that a seed repeats."""

    parameters: Parameters

    def shaped(self, batch: Any) -> Any:
        """A batch in the shape of all the others, as a device wants it."""
        return batch

    def batches(self, data: Any, batch_size: int, key: int, start: int) -> Iterator[Any]:
        if (device := self.parameters.device).type == "cpu":
            return data.batches(batch_size, key, start)
        return batches_on(device, data, batch_size, key, start, self.shaped)

    def on_device(self, rule: Rule) -> Rule:
        device = self.parameters.device
        return rule if device.type == "cpu" else Replayed(rule, device)

    def fix(self, data: Any, key: int) -> None:  # noqa: B027
        """Set the parameters that are not learned, once, before anything else."""

    def arrays(self, values: Tensor | None = None) -> Arrays:
        """The model as its file holds it, from `values` in place of the parameters' own."""
        return self.parameters.arrays(values)

    def polishing_cost(self, budget: float) -> float:
        """How much of `budget` the task may want after the last update."""
        return 0.0

    def polish(self, data: Any, key: int, budget: float, seconds: float) -> None:  # noqa: B027
        """Improve the parameters in a way that updates cannot, within both costs."""

    @abstractmethod
    def initialise(self, data: Any, key: int) -> None:
        """Set the parameters to their starting values."""

    @abstractmethod
    def learner(self, data: Any, batch_size: int, key: int) -> tuple[Rule, Optimiser]:
        """A fresh rule and optimiser for the parameters as they are."""

    @abstractmethod
    def update_cost(self, batch_size: int, n_sweeps: float) -> float: ...

    @abstractmethod
    def least_score_cost(self, held_out: Any) -> float: ...

    @abstractmethod
    def score(self, split: Split, key: int, budget: float) -> dict[str, float]:
        """A point of the curve, with `log_likelihood` on the held-out data and its `stderr`."""

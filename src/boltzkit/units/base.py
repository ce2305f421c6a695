"""The contract that every unit type meets."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Units(ABC):
    """The law of a layer given its field: bias plus input, of shape (n_rows, n_units)."""

    @abstractmethod
    def mean(self, field: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor: ...

    @abstractmethod
    def log_normalizer(self, field: Tensor) -> Tensor:
        """One float64 for each row. Its gradient is the mean."""

    @abstractmethod
    def field_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`."""

    @abstractmethod
    def smooth(self, mean: Tensor, n_rows: float) -> Tensor:
        """Pull the mean of `n_rows` observations far enough in that its field is finite."""

    @abstractmethod
    def resolve(self, values: Tensor, generator: torch.Generator) -> Tensor:
        """Draw states for values that lie between states, such as grey levels. States stay."""

    @abstractmethod
    def silence(self, field: Tensor, absent: Tensor) -> Tensor:
        """A field under which the `absent` units are zero and add nothing to the normaliser."""

    @abstractmethod
    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        """The joint states with these `numbers`, each below `count_states(n_units)`."""

    @abstractmethod
    def count_states(self, n_units: int) -> float: ...

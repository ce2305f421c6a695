"""The sweep: the one primitive under sampling, AIS, imputation and training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.machine import Machine

Betas = NDArray[np.float64]
_NOWHERE = np.zeros(0)


def steady(n_sweeps: int) -> Betas:
    """The schedule of `n_sweeps` plain Gibbs sweeps."""
    return np.ones(n_sweeps + 1)


def as_tables(betas: Betas, toward: Betas | None) -> tuple[Betas, Betas]:
    """The arguments of `Chains.run` as kernels take them."""
    return betas if betas.ndim == 2 else betas[None], _NOWHERE if toward is None else toward


class Chains(ABC):
    """Markov chains on a machine. Its rows, if it has several, share the chains evenly, in order.

    `states` and `means` hold a tensor for each layer, to be read and written in place. A sweep
    starts by redrawing the first colour, which is the odd layers unless `visible_first` was
    asked for, so only the other states need a start. Grey levels there are drawn as bits.
    """

    machine: Machine
    states: list[Tensor]
    means: list[Tensor]

    @abstractmethod
    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        """Go on with another machine of the same shape, and with `base` biases for beta = 0."""

    @abstractmethod
    def refresh(self) -> None:
        """Catch up with parameters that changed in place."""

    @abstractmethod
    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1,
        toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        """Sweep once at each of `betas[1:]`, and return each chain's log importance weight.

        The distribution at beta is the geometric mean of the base's and the machine's. Weights
        are taken with the first colour summed out. The conditional means of layer `mean_of` over
        the last `n_averaged` sweeps are left in `means`.

        `betas` may have a row for each chain. The weights end with a move to each chain's entry
        in `toward`, which no sweep follows. A sweep after a fall in beta is the reverse of the
        usual one, on machines of two colours and on graphs.
        """

    @abstractmethod
    def sampled_machine(self) -> Machine:
        """The machine that the chains really sample, whose weights may have been rounded."""

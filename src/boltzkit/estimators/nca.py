"""Nonlinear neighbourhood components analysis."""

from dataclasses import dataclass, field
from typing import Any

from boltzkit.estimators.network import SupervisedNetwork
from boltzkit.estimators.network_fit import Plan
from boltzkit.estimators.targets import TargetCoding
from boltzkit.learning.backpropagation import Noise
from boltzkit.models.heads import Neighbours
from boltzkit.models.network import Network

# A row learns only if its batch has another of its class.
_ROWS_PER_CLASS, _BATCH_SIZES = 4, (256, 4096)


@dataclass(repr=False, eq=False, kw_only=True)
class DeepNCA(SupervisedNetwork):
    """A map under which rows lie near others of their class (Salakhutdinov and Hinton 2007).

    The last of `n_components` is the linear code that `transform` gives. Neighbours are picked
    within each batch. See `NetworkEstimator` for the parameters.
    """

    n_components: Any = field(default=(500, 500, 30), kw_only=False)

    def _structure(self, coding: Any) -> Network:
        book, depth = coding.book, len(self._sizes)
        return Network(book.units(), (book.n_units, *self._sizes), depth - 1, Neighbours(), depth)

    def _plan(self, coding: TargetCoding) -> Plan:
        fewest, most = _BATCH_SIZES
        batch_size = min(max(_ROWS_PER_CLASS * len(coding.classes), fewest), most)
        return Plan(Noise(0.1, 0.05, push=0.2), n_epochs=25, batch_size=batch_size)

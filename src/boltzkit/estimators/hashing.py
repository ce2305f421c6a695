"""Semantic hashing: an autoencoder's codes as the addresses of documents."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.estimators.autoencoder import CodeEstimator
from boltzkit.estimators.network import Cases
from boltzkit.fitting.network_task import NetworkTask
from boltzkit.inference.feedforward import Values
from boltzkit.models import rotation
from boltzkit.models.heads import gathered
from boltzkit.models.rotation import ROTATION, ROTATION_BIAS
from boltzkit.storage.hamming import HammingIndex, Packed, pack
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.order import Indices

_CODES, _MOST_BITS, _MOST_TURNED = "codes", 4096, 20_000


@dataclass(repr=False, eq=False, kw_only=True)
class SemanticHashing(CodeEstimator):
    """Binary codes under which similar rows are near, and an index of them.

    After Salakhutdinov and Hinton (2007). The index holds the rows of `X` and then those that are
    added, numbered in that order, but not the unlabelled ones.

    Parameters
    ----------
    n_bits : int
    n_components : int or tuple of ints
        The hidden layers below the code.

    See `CodeEstimator` and `NetworkEstimator` for the other parameters.

    Attributes
    ----------
    n_samples_fit_ : int
        The rows in the index.
    """

    n_bits: int = field(default=32, kw_only=False)
    n_components: Any = (500, 500)

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_count("n_bits", self.n_bits)
        if self.n_bits > _MOST_BITS:
            raise ValueError(f"n_bits is {self.n_bits:,}, and the limit is {_MOST_BITS:,}.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _sizes(self) -> tuple[int, ...]:
        return *super()._sizes, int(self.n_bits)

    def _finished(self, task: NetworkTask, cases: Cases) -> Arrays:
        layer = task.network.code
        turn = rotation.learn(gathered(task.outputs(cases.inputs, layer, True), _MOST_TURNED)[0])
        blocks = (rotation.bits(turn, codes) for codes, _ in task.outputs(cases.given, layer))
        packed = np.concatenate([pack(block.cpu().numpy()) for block in blocks])
        return task.arrays_with(turn) | {_CODES: packed}

    def _summary_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        return {ROTATION: (self.n_bits, self.n_bits), ROTATION_BIAS: (1, self.n_bits)}

    def _arrays(self) -> Arrays:
        return self.parameters_ | {_CODES: self._index.packed()}

    def _set_arrays(self, arrays: Arrays) -> None:
        super()._set_arrays({name: part for name, part in arrays.items() if name != _CODES})
        packed, n_bytes = arrays[_CODES], -(-self.n_bits // 8)
        if packed.dtype != np.uint8 or packed.shape[1:] != (n_bytes,) or not len(packed):
            raise ValueError(f"The index must hold codes of {n_bytes} bytes.")
        self._index = HammingIndex(self.n_bits)
        self._index.add(packed)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._index)

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"n_indexed": self.n_samples_fit_}

    def _packed(self, X: Any) -> Packed:
        def finish(parameters: Any, codes: Values) -> Packed:
            bits = rotation.bits(parameters, codes)
            return pack(bits if isinstance(bits, np.ndarray) else bits.cpu().numpy())

        return self._outputs(X, self._model.code, finish)

    def transform(self, X: Any) -> NDArray[np.uint8]:  # type: ignore[override]
        """The bits of each row, as 0 and 1."""
        with self._working(X):
            return self._outputs(X, self._model.code, rotation.bits).view(np.uint8)

    def add(self, X: Any) -> Self:
        """Index more rows, numbered from `n_samples_fit_` on. The network stays as it is."""
        with self._working():
            self._index.add(self._packed(X))
        return self

    def kneighbors(self, X: Any, n_neighbors: int = 5, return_distance: bool = True) -> Any:
        """The Hamming distances and the numbers of each query's nearest rows, nearest first."""
        arguments.check_count("n_neighbors", n_neighbors)
        with self._working(X):
            if n_neighbors > len(self._index):
                raise ValueError(
                    f"n_neighbors is {n_neighbors:,}, but the index has {len(self._index):,} rows."
                )
            queries = self._packed(X)
            arguments.check_memory(4 * len(queries) * n_neighbors, "That many neighbours")
            found = self._index.nearest(queries, n_neighbors)
            return found if return_distance else found[1]

    def radius_neighbors(self, X: Any, radius: int = 2, return_distance: bool = True) -> Any:
        """As `kneighbors`, for the rows within `radius` bits, with an array for each query.

        They are looked up by address, so the time follows their number and not the index's size.
        """
        arguments.check_real("radius", radius, "[0, inf)")
        with self._working(X):
            pairs = self._index.within(self._packed(X), int(radius))
            distances, numbers = map(_ragged, zip(*pairs, strict=True))
            return (distances, numbers) if return_distance else numbers


def _ragged(parts: tuple[Indices, ...]) -> NDArray[np.object_]:
    return np.fromiter(parts, object, len(parts))

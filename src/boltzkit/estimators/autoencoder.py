"""The deep autoencoder."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import as_tensor

from boltzkit.estimators import arguments, documents, rbm_fit, splitting, whole
from boltzkit.estimators.base import given
from boltzkit.estimators.codebook import COUNTS
from boltzkit.estimators.coding import Coding, as_matrix
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.network import Cases, NetworkEstimator
from boltzkit.estimators.network_fit import Plan
from boltzkit.inference.feedforward import Values
from boltzkit.learning.backpropagation import Noise
from boltzkit.models.heads import Reconstruction
from boltzkit.models.network import Network
from boltzkit.storage.joined import below, beside
from boltzkit.storage.rows import Rows

_PLAN = Plan(Noise(), 40, fewest_updates=2000, batch_size=128, rate=6e-3, most_seconds=240)
_TOPIC_PLAN = Plan(
    Noise(input_dropout=0.5, dropout=0.1, code=0.7), 30, fewest_updates=500, rate=3e-3
)
_MAP_PLAN = Plan(Noise(input_dropout=0.5, dropout=0.1, code=0.1), 40, rate=3e-3)
# A sphere in fewer dimensions has too little room for topics.
_FEWEST_SPHERICAL = 8


@dataclass(repr=False, eq=False, kw_only=True)
class CodeEstimator(NetworkEstimator):
    """Learns a linear code from which its rows can be rebuilt.

    Parameters
    ----------
    n_neighbors : int or "auto"
        For word counts: a document's code learns to give the words of this many of its nearest
        documents, itself among them. "auto" is up to 20.
    """

    n_neighbors: Any = "auto"

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_count("n_neighbors", self.n_neighbors, 1, "auto")

    def _is_spherical(self, coding: Coding) -> bool:
        return coding.book.is_all(COUNTS) and self._sizes[-1] >= _FEWEST_SPHERICAL

    def _structure(self, coding: Coding) -> Network:
        """One linear layer decodes documents, so that codes that are near mean like words."""
        units, depth = coding.book.units(), len(self._sizes)
        widths = coding.book.n_units, *self._sizes
        head = Reconstruction(units, coding.book.places.get(COUNTS))
        if self._is_spherical(coding):
            return Network(units, (*widths, widths[0]), depth - 1, head, depth, is_spherical=True)
        return Network(units, (*widths, *widths[-2::-1]), depth, head, depth, is_mirrored=True)

    def _plan(self, coding: Coding) -> Plan:
        if not coding.book.is_all(COUNTS):
            return _PLAN
        return _TOPIC_PLAN if self._is_spherical(coding) else _MAP_PLAN

    def _examples(self, coding: Coding, rows: Rows) -> Rows:
        n_neighbours = given(self.n_neighbors, documents.usual_neighbours(len(rows)))
        if coding.book.is_all(COUNTS) and n_neighbours > 1:
            return beside(rows, documents.blends(rows, n_neighbours))
        if given(self.n_neighbors, 1) > 1:
            raise ValueError("n_neighbors is for word counts. For other data, leave it as 'auto'.")
        return rows

    def fit(
        self,
        X: Any,
        y: Any = None,
        unlabeled: Any = None,
        *,
        X_valid: Any = None,
        groups: Any = None,
        resume: bool = False,
    ) -> Self:
        """Learn from the rows of `X` and of `unlabeled`. NaN marks a missing value.

        The held-out rows are `X_valid`, or else a part of them that splits no group in `groups`.
        With `resume`, the fit goes on from `checkpoint` if that file exists.
        """

        def read() -> Cases:
            coding, rows, extra = self._learn_coding(X, unlabeled)
            every = below(rows, extra)
            (inputs, kept), valid, codes = rbm_fit.weighted(every), None, None
            if X_valid is not None:
                valid = self._examples(coding, coding.rows(X_valid, type(self).__name__, "X_valid"))
            if groups is not None:
                # Each unlabelled row is a group of its own.
                alone = np.arange(len(rows), len(every))
                codes = np.append(splitting.check_groups(groups, len(rows)), alone)[kept]
            return Cases(coding, rows, inputs, self._examples(coding, inputs), valid, codes)

        return self._fit_cases(resume, read)


@dataclass(repr=False, eq=False, kw_only=True)
class DeepAutoencoder(CodeEstimator):
    """A stack of RBMs, unrolled into an encoder and a decoder (Hinton and Salakhutdinov 2006).

    The last of `n_components` is the linear code that `transform` gives. For word counts, a code of
    8 or more numbers has a fixed length. See `CodeEstimator` and `NetworkEstimator`.
    """

    n_components: Any = field(default=(500, 250, 30), kw_only=False)

    def inverse_transform(self, codes: Any) -> NDArray[Any]:
        """The rows that these codes stand for: the likeliest categories, and words' shares."""
        with self._working(codes):
            matrix, _ = as_matrix(as_array(codes, "codes"), "codes")
            if (width := matrix.shape[1]) != self._n_features_out:
                raise ValueError(f"The codes have {width} columns, not {self._n_features_out}.")
            network, book = self._model, self._coding.book

            def decoded(parameters: Any, block: Values) -> Any:
                if not (abs(block) < np.inf).all():
                    raise ValueError("The codes must be finite.")
                fields = as_tensor(network.decode(parameters, block))
                return book.decode(network.head.means(parameters, fields).cpu().numpy())

            return book.labelled(whole.map_rows(self, Rows(matrix), decoded, bool(network.words)))

"""What the RBM and the general machine share: each row of data has a weight and a chain."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, interpretation
from boltzkit.estimators.codebook import BERNOULLI, GAUSSIAN
from boltzkit.estimators.density import Doubles, whole_rows
from boltzkit.estimators.rows import RowEstimator
from boltzkit.inference import gibbs
from boltzkit.inference.chains import Chains
from boltzkit.machine import Machine
from boltzkit.storage.rows import dense, rows_per_block

# A thread takes whole chains, so even the largest go several at a time.
_FEWEST_CHAINS = 16


@dataclass(repr=False, eq=False, kw_only=True)
class SingleMachine(RowEstimator):
    def _open_chains(self, machine: Machine, n_chains: int, visible_first: bool) -> Chains:
        """Kept, since a loop of single sweeps would spend its time rounding the weights."""
        form = n_chains, visible_first, threading.get_ident()
        return self._keep("chains", lambda: gibbs.open_chains(machine, *form[:2]), form)

    def _advance(
        self, data: Tensor, n_sweeps: int, known: Tensor | None, is_binary: bool
    ) -> Tensor:
        how = n_sweeps, self._fresh_key(), known, is_binary, self._open_chains
        return gibbs.advance(self._machine(), data, *how)

    def free_energy(self, X: Any) -> Doubles:
        """-log p(v) - log Z for each row, with missing values summed out."""
        with self._working(X):
            return -self._log_marginals(self._rows(X))[0]

    def mutation_effects(self, sequence: Any) -> Doubles:
        """log p(mutant) - log p(sequence) for every single change, as (site, label).

        The labels are in the order of `categories_`. Several sequences add a first axis.
        """
        with self._working():
            is_text = np.ndim(sequence) == 1 and np.shape(sequence) != (self._coding.width,)
            is_one = np.ndim(sequence) < 2 and not is_text
            if is_one and hasattr(sequence, "to_frame") and self._coding.columns:
                sequence = sequence.to_frame().T.infer_objects()
            elif is_one:
                sequence = [list(sequence)]
            machine, book = self._machine(), self._coding.book
            effects = self._map(
                self._rows(sequence), lambda v: interpretation.mutation_effects(machine, book, v)
            )
            return effects[0] if is_one else effects

    def gibbs(self, V: Any, n_steps: int = 1, clamp: Any = None) -> NDArray[Any]:
        """Advance a chain from each row of `V`, with fresh noise on each call.

        `clamp` is a boolean mask, for one row or for all, of the values that must stay as they are.
        """
        arguments.check_count("n_steps", n_steps)
        with self._working(V):
            rows = whole_rows(self._rows(V), "V")
            known = None if clamp is None else self._coding.mask(clamp, V, len(rows))
            result = np.empty((len(rows), rows.width), np.float32)
            # Blocks of one size share their chains, so the last may reach back.
            most = max(_FEWEST_CHAINS, rows_per_block(rows.width + self._n_features_out))
            size = math.ceil(len(rows) / math.ceil(len(rows) / most))
            for start in range(0, len(rows), size):
                places = slice(min(start, len(rows) - size), start + size)
                fixed = None if known is None else self._tensor(known[places]) > 0
                block = self._tensor(rows.view(places))
                result[places] = self._advance(block, n_steps, fixed, rows.is_binary).cpu().numpy()
            book = self._coding.book
            decoded = result if book.scale == 1 and book.is_all(BERNOULLI) else book.decode(result)
            if known is not None and book.means:  # Standardising rounds.
                reals = book.columns[GAUSSIAN]
                held = known[:, book.places[GAUSSIAN]]
                decoded[:, reals] = np.where(held, dense(rows.matrix[:, reals]), decoded[:, reals])
            return self._coding.arrange(book.labelled(decoded), V)

"""What all models of rows share: fitting, filling gaps and sampling."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from boltzkit.estimators import arguments, rbm_fit, splitting
from boltzkit.estimators.base import Job
from boltzkit.estimators.codebook import COUNTS
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.rbm_likelihood import RowDensity
from boltzkit.fitting.row_task import ANCHORS
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, sampling
from boltzkit.inference.totals import Climb, Ladder, Totals
from boltzkit.storage.rows import Rows


@dataclass(repr=False, eq=False, kw_only=True)
class RowEstimator(RowDensity):
    @abstractmethod
    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        """`rows` are all of the user's, and `split.train` may have been cut down or augmented."""

    def _filling(self, data: Tensor) -> conditional.Filling:
        """Chains that start far from the data's means keep some of that start, as a bias."""
        if not data.sum().isnan():
            return conditional.USUAL
        return conditional.Filling(200, 100, most_rounds=4, base=self._base(self._machine()))

    def _fill(self, data: Tensor, key: int, draw: bool) -> Tensor:
        return conditional.fill(self._machine(), data, key, draw, self._filling(data))

    def _draw(
        self, n_samples: int, beta: float, n_steps: int | None, totals: Totals | None, key: int
    ) -> Tensor:
        machine = self._machine()
        base = [bias * min(beta, 1) for bias in self._base(machine)]
        machine = machine if beta == 1 else machine.tempered(beta)
        if totals is None:
            anchors = self._tensors().get(ANCHORS)
            return machine.decode(sampling.sample(machine, base, n_samples, key, n_steps, anchors))
        return machine.decode(Ladder(machine, base, key, Climb()).sample(totals))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _augmented(self, rows: Rows, coding: Coding) -> Rows:
        if self.augment is None:
            return rows
        return replace(rows, augment=coding.around(self.augment), is_binary=False, has_gaps=True)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_valid: Any = None,
        groups: Any = None,
        resume: bool = False,
    ) -> Self:
        """Learn from the rows of `X`. NaN marks a missing value.

        The held-out rows are `X_valid`, or else a part of `X` that splits no group in `groups`.
        With `resume`, the fit goes on from `checkpoint` if that file exists.
        """

        def prepare(key: int) -> Job:
            coding, everything = Coding.learn(X, self.visible, sample_weight=sample_weight)
            rows, kept = rbm_fit.weighted(everything, sample_weight)
            valid = (
                None if X_valid is None else coding.rows(X_valid, type(self).__name__, "X_valid")
            )
            codes = (
                None if groups is None else splitting.check_groups(groups, len(everything))[kept]
            )
            split = rbm_fit.split_rows(self, rows, valid, codes, key)
            scored = split.held_out or split.train
            offset = float(np.average(coding.log_jacobians(scored), weights=scored.weights))
            return self._job(
                coding, Split(self._augmented(split.train, coding), split.held_out, offset), rows
            )

        return self._fit(resume, prepare)

    def impute(self, X: Any, draw: bool = False) -> Any:
        """`X` with each NaN replaced by its conditional mean or, with `draw`, by a sample."""
        with self._working():
            rows = self._rows(X)

            def fill(data: Tensor) -> Tensor:
                return self._fill(data, self._fresh_key() if draw else self._key, draw)

            filled = self._coding.fill(X, self._map(rows, fill))
            is_plain = isinstance(filled, np.ndarray) and self._coding.frame_kind
            return self._coding.present(filled.reshape(len(rows), -1)) if is_plain else filled

    def sample(
        self,
        n_samples: int = 1,
        beta: float = 1.0,
        *,
        n_steps: int | None = None,
        totals: Any = None,
        random_state: Any = None,
    ) -> Any:
        """Equilibrium samples at inverse temperature `beta`, annealed over `n_steps` sweeps.

        `totals` is the number of words in each sample of counts, or is drawn as in training.
        """
        arguments.check_count("n_samples", n_samples)
        arguments.check_count("n_steps", n_steps, 1, None)
        with self._working():
            machine, key = self._machine(), self._fresh_key(random_state)
            is_bounded = not any(layer.is_unbounded().any() for layer in machine.layers)
            arguments.check_real("beta", beta, "[0, inf)" if is_bounded else "(0, inf)")
            arguments.check_memory(
                4 * n_samples * (self._coding.book.n_units + sum(self._sizes)),
                f"{n_samples:,} samples",
            )
            usual = self._coding.book.totals
            if totals is None and usual:
                totals = np.random.default_rng(key).choice(usual, n_samples)
            totals = self._check_totals(
                totals, n_samples, "totals", COUNTS in self._coding.book.columns
            )
            samples = self._draw(n_samples, beta, n_steps, totals, key)
            return self._coding.present(self._coding.decode(samples.cpu().numpy()))

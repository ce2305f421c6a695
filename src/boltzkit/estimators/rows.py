"""What all models of rows share: fitting, filling gaps and sampling."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from boltzkit.estimators import arguments, ising, methods, rbm_fit, sources, splitting
from boltzkit.estimators.codebook import COUNTS
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.density import RowDensity
from boltzkit.estimators.jobs import Job
from boltzkit.evaluation.mixing import Mixing, diagnose
from boltzkit.fitting.row_task import ANCHORS
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, sampling
from boltzkit.inference.annealing import Base
from boltzkit.inference.totals import Climb, Ladder, Totals
from boltzkit.machine import VISIBLE, Machine
from boltzkit.storage.rows import Rows


class Sampling(NamedTuple):
    beta: float
    n_steps: int | None
    sampler: str


@dataclass(repr=False, eq=False, kw_only=True)
class RowEstimator(RowDensity):
    """
    Parameters
    ----------
    solver : {"auto", "pcd", "cd", "mcmc-mle", "pseudo-likelihood", "composite-likelihood"}
        "auto" is persistent contrastive divergence. A DBN's greedy levels use it.
    sampler : {"auto", "gibbs", "parallel-tempering", "tempered-transitions", \
"simulated-tempering", "adaptive"}
        For training and for `sample`. "auto" tempers training chains once they are stuck, and
        anneals samples. "adaptive" is coupled adaptive simulated tempering.
    """

    solver: str = "auto"
    sampler: str = "auto"

    def _check_arguments(self) -> None:
        methods.check_pairing(self.solver, self.sampler)
        super()._check_arguments()

    @abstractmethod
    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        """`rows` are all of the user's, and `split.train` may have been cut down or augmented."""

    def _filling(self, data: Tensor) -> conditional.Filling:
        """Chains that start far from the data's means keep some of that start, as a bias."""
        if not math.isnan(data.sum()):
            return conditional.USUAL
        return conditional.Filling(200, 100, most_rounds=4, base=self._base(self._machine()))

    def _fill(self, data: Tensor, key: int, draw: bool) -> Tensor:
        return conditional.fill(self._machine(), data, key, draw, self._filling(data))

    def _plan(
        self, beta: float, machine: Machine, base: Base, _: int, n_steps: int | None,
        anchors: Tensor | None,
    ) -> sampling.Plan:  # fmt: skip
        """Under the model's own key, so that all calls can share it."""
        find = partial(sampling.plan, machine, base, self._key, n_steps, anchors)
        return self._keep("plan", find, (beta, n_steps))

    def _draw(self, n_samples: int, how: Sampling, totals: Totals | None, key: int) -> Tensor:
        beta, n_steps, sampler = how
        machine = self._machine()
        base = [bias * min(beta, 1) for bias in self._base(machine)]
        machine = machine if beta == 1 else machine.tempered(beta)
        if totals is None:
            anchors = self._tensors().get(ANCHORS)
            options = n_steps, anchors, sampler, partial(self._plan, beta)
            states = sampling.sample(machine, base, n_samples, key, *options)
            return machine.decode(states)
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
            split = Split(self._augmented(split.train, coding), split.held_out, offset)
            return self._placed(lambda: self._job(coding, split, rows))

        return self._fit(resume, prepare)

    def impute(self, X: Any, draw: bool = False) -> Any:
        """`X` with each NaN replaced by its conditional mean or, with `draw`, by a sample."""
        with self._working(X):
            rows = self._rows(X := sources.opened(X))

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
        sampler: str | None = None,
        random_state: Any = None,
    ) -> Any:
        """Equilibrium samples at inverse temperature `beta`, annealed over `n_steps` sweeps.

        `totals` is the number of words in each sample of counts, or is drawn as in training.
        `sampler` takes the place of the model's own.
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
            how = Sampling(beta, n_steps, self.sampler if sampler is None else sampler)
            methods.check_sampler(how.sampler, machine.layers[VISIBLE].totals is not None)
            samples = self._draw(n_samples, how, totals, key)
            return self._coding.present(self._coding.decode(samples.cpu().numpy()))

    def mixing(
        self, sampler: str | None = None, *, n_chains: int = 32, n_steps: int = 2000,
        random_state: Any = None,
    ) -> Mixing:  # fmt: skip
        """How well chains mix over `n_steps` sweeps, under the model's sampler or another.

        The result has `.autocorrelation_time`, `.r_hat`, `.swap_rates`, `.round_trips` and
        `.is_mixed`. "auto" reports plain Gibbs chains, and a ladder's rates beside them.
        """
        sampler = self.sampler if sampler is None else sampler
        arguments.check_count("n_chains", n_chains, 4)
        arguments.check_count("n_steps", n_steps, 16)
        with self._working():
            machine, anchors = self._machine(), self._tensors().get(ANCHORS)
            methods.check_sampler(sampler)
            arguments.check_memory(n_chains * (40 * n_steps + 4 * machine.n_units), "This run")
            key = self._key if random_state is None else arguments.key_from(random_state)
            options = sampler, n_chains, n_steps, key, partial(self._plan, 1.0)
            return diagnose(machine, self._base(machine), anchors, *options)

    def to_ising(self) -> ising.Ising:
        """`(couplings, fields)` such that log p*(s) = s'Js / 2 + h's over spins of ±1.

        The columns come first, and then each hidden layer. A sparse graph stays sparse.
        """
        with self._working():
            return ising.from_machine(self._machine(), self._coding.book)

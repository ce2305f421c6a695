"""The restricted Boltzmann machine, as a scikit-learn estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, interpretation, rbm_fit, splitting
from boltzkit.estimators.base import Job, given
from boltzkit.estimators.chunks import Chunk
from boltzkit.estimators.codebook import BERNOULLI, COUNTS, GAUSSIAN, SPIN, Codebook
from boltzkit.estimators.coding import Coding, as_matrix
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.rbm_likelihood import BASES, PEAKS, Doubles, RowDensity, whole_rows
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.task import Split
from boltzkit.inference import conditional, gibbs, sampling
from boltzkit.inference.totals import Climb, Ladder
from boltzkit.machine import VISIBLE
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS, WHITENING
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows, dense


@dataclass(repr=False, eq=False, kw_only=True)
class RBM(RowDensity):
    """A restricted Boltzmann machine for bits, spins, real values, categories, counts or a mix.

    Parameters
    ----------
    solver : {"auto", "pcd", "cd"}
        Persistent contrastive divergence, which "auto" chooses, or CD-k.

    See `LayeredEstimator` and `Estimator` for the other parameters and attributes.

    Attributes
    ----------
    history_ : list of dicts
        The curve: `update`, `seconds`, the held-out `log_likelihood`, its `stderr`, and
        `train_log_likelihood`. It is empty when no rows were held out.
    n_updates_ : int
    weight_decay_ : float
    """

    solver: str = "auto"

    @classmethod
    def from_weights(
        cls, components: Any, intercept_visible: Any, intercept_hidden: Any, **options: Any
    ) -> Self:
        """A fitted model from arrays with the shapes and meaning of scikit-learn's.

        `visible` may be "spin", "counts", or "gaussian" with a variance of 1.
        """
        weights = np.array(as_matrix(components, "components")[0].T, np.float32, order="C")
        options.setdefault("n_components", weights.shape[1])
        model, width = cls(**options), len(weights)
        model._check_arguments()
        arguments.check_choice(
            "visible", model.visible, ("auto", BERNOULLI, SPIN, GAUSSIAN, COUNTS)
        )
        book = Codebook(width, (given(model.visible, BERNOULLI),))
        arrays = {WEIGHTS: weights} | {
            name: np.array(as_array(bias, name), np.float32)[None]
            for name, bias in [(VISIBLE_BIAS, intercept_visible), (HIDDEN_BIAS, intercept_hidden)]
        }
        if book.is_all(GAUSSIAN):
            model.covariance = "diagonal"
            book, ones = (
                replace(book, means=(0.0,) * width, spreads=(1.0,) * width),
                np.ones((1, width), np.float32),
            )
            arrays |= dict(
                zip((*WHITENING, LOG_SCALE), (ones, ones, 0 * ones[:, :1], 0 * ones), strict=True)
            )
        model._adopt(Coding((width,), book), arguments.key_from(model.random_state), arrays)
        if book.means and not model._model.hidden.is_bounded and np.linalg.norm(weights, 2) >= 1:
            raise ValueError(
                "Between unbounded units, the weights' singular values must be under 1."
            )
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _check_own_arguments(self) -> None:
        arguments.check_choice("solver", self.solver, ("auto", "pcd", "cd"))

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
            coding, everything = Coding.learn(X, self.visible)
            rows, kept = rbm_fit.weighted(everything, sample_weight)
            valid = (
                None if X_valid is None else coding.rows(X_valid, type(self).__name__, "X_valid")
            )
            codes = (
                None if groups is None else splitting.check_groups(groups, len(everything))[kept]
            )
            split = rbm_fit.split_rows(self, rows, valid, codes, key)
            batch_size = rbm_fit.batch_size_for(self, len(split.train))
            task = rbm_fit.make_task(self, self._frame(coding), batch_size)
            scored = split.held_out or split.train
            offset = float(np.average(coding.log_jacobians(scored), weights=scored.weights))
            split = Split(self._augmented(split.train, coding), split.held_out, offset)
            settings = rbm_fit.fit_settings(self, task, split, rows)
            return Job(coding, task, split, settings, lambda: _learned(task, split.train))

        return self._fit(resume, prepare)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over `X`. Nothing is held out."""
        self._check_arguments()
        with self._threads(repeatable=True), torch.no_grad():
            chunk, early = self._take_chunk(Chunk(X, sample_weight))
            if is_new := early is not None:
                coding, rows = Coding.learn(chunk.data, self.visible, is_chunk=True)
            else:
                self._check_unchanged()
                coding, rows = self._coding, self._rows(X)
            rows, _ = rbm_fit.weighted(rows, chunk.weights)
            if is_new or not hasattr(self, "_online"):
                batch_size = rbm_fit.batch_size_for(self, len(rows))
                task = rbm_fit.make_task(self, self._frame(coding), batch_size)
                self._start_online(task, coding, rows, early)
            online = self._online
            n_seen = len(rows) + online.n_updates * min(len(rows), rbm_fit.batch_size_for(self))
            settings = rbm_fit.online_settings(self, self._model, n_seen)
            rows = self._augmented(rows, coding)
            online.learn(rows, settings, (rows.is_binary, rows.has_gaps))
            # The first chunk's means may be far from the data's, so AIS fits a base to the model.
            self.parameters_ = online.task.arrays(online.average)
            self.n_updates_, self.weight_decay_ = online.n_updates, settings.weight_decay
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """E[h | v] for each row, given the values that are present."""
        with self._working():
            machine, rows = self._machine(), self._rows(X)
            return self._map(rows, lambda v: conditional.features(machine, v, self._key))

    def inverse_transform(self, H: Any) -> NDArray[Any]:
        """E[v | h] for each row of hidden values: the likeliest categories, and words' shares."""
        with self._working():
            machine, rows = self._machine(), self._hidden_rows(H)
            if machine.layers[VISIBLE].totals is not None:
                machine = machine.with_totals(torch.ones(1, 1))
            means = self._map(rows, lambda h: machine.decode(machine.mean(VISIBLE, [None, h])))
            return self._coding.decode(means)

    def impute(self, X: Any, draw: bool = False) -> Any:
        """`X` with each NaN replaced by its conditional mean or, with `draw`, by a sample."""
        with self._working():
            machine, rows = self._machine(), self._rows(X)

            def fill(visible: Tensor) -> Tensor:
                return conditional.fill(
                    machine, visible, self._fresh_key() if draw else self._key, draw
                )

            filled = self._coding.fill(X, self._map(rows, fill))
            is_plain = isinstance(filled, np.ndarray) and self._coding.frame_kind
            return self._coding.present(filled.reshape(len(rows), -1)) if is_plain else filled

    def top_features(self, n: int = 10, names: Any = None) -> NDArray[Any]:
        """For each hidden unit, the `n` columns that it raises most, such as a topic's words.

        They are given by `names`, or else by the names or the numbers that they had in training.
        """
        arguments.check_count("n", n)
        with self._working():
            order = np.argsort(-self.patterns_, axis=1, kind="stable")[:, :n]
            return interpretation.unit_names(self._coding, names)[order]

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
            arguments.check_memory(4 * n_samples * machine.n_units, f"{n_samples:,} samples")
            base = [bias * min(beta, 1) for bias in self._base(machine)]
            machine = machine if beta == 1 else machine.tempered(beta)
            usual = self._coding.book.totals
            if totals is None and usual:
                totals = np.random.default_rng(key).choice(usual, n_samples)
            if (totals := self._check_totals(totals, n_samples, "totals")) is None:
                states = sampling.sample(machine, base, n_samples, key, n_steps)
            else:
                states = Ladder(machine, base, key, Climb()).sample(totals)
            return self._coding.present(self._coding.decode(machine.decode(states).cpu().numpy()))

    def gibbs(self, V: Any, n_steps: int = 1, clamp: Any = None) -> NDArray[Any]:
        """Advance a chain from each row of `V`, with fresh noise on each call.

        `clamp` is a boolean mask, for one row or for all, of the values that must stay as they are.
        """
        arguments.check_count("n_steps", n_steps)
        with self._working():
            machine, rows = self._machine(), whole_rows(self._rows(V), "V")
            known = None if clamp is None else self._coding.mask(clamp, V, len(rows))
            result = np.empty((len(rows), rows.width), np.float32)
            for places, block in rows.blocks(self._n_features_out):
                fixed = None if known is None else self._tensor(known[places]) > 0
                states = gibbs.advance(
                    machine, self._tensor(block), n_steps, self._fresh_key(), fixed
                )
                result[places] = states.cpu().numpy()
            decoded = self._coding.book.decode(result)
            if known is not None and self._coding.book.means:  # Standardising rounds.
                reals = self._coding.book.columns[GAUSSIAN]
                held = known[:, self._coding.book.places[GAUSSIAN]]
                decoded[:, reals] = np.where(held, dense(rows.matrix[:, reals]), decoded[:, reals])
            return self._coding.arrange(self._coding.book.labelled(decoded), V)


def _learned(task: RBMTask, rows: Rows) -> Arrays:
    extras = zip((*BASES, PEAKS), (*task.base(rows), task.peaks(rows, 20_000)), strict=True)
    return task.arrays() | {k: part.cpu().numpy().copy() for k, part in extras if part is not None}

"""The restricted Boltzmann machine, as a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, checking, interpretation, rbm_fit, splitting
from boltzkit.estimators.base import Job, given
from boltzkit.estimators.chunks import Chunk
from boltzkit.estimators.codebook import BERNOULLI, COUNTS, GAUSSIAN, SPIN, Codebook
from boltzkit.estimators.coding import Coding, as_matrix
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.evaluation.likelihood import Likelihood, data_stderr, log_marginals
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.fitting.task import Split
from boltzkit.inference import annealing, conditional, enumeration, gibbs, partition, sampling
from boltzkit.inference.annealing import Base
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Effort, Estimate
from boltzkit.inference.totals import N_PEAKS, Climb, Ladder, Totals, totals_of
from boltzkit.learning.gaps import GapFiller
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.rbm import HIDDEN_BIAS, LOG_SCALE, VISIBLE_BIAS, WEIGHTS, WHITENING, Restricted
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows, dense
from boltzkit.units import Bernoulli

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
_BASES, _PEAKS = ("visible_base", "hidden_base"), "peaks"


@dataclass(repr=False, eq=False, kw_only=True)
class RBM(LayeredEstimator):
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

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.get("_known_log_z") and isinstance(state["_known_log_z"][1], Ladder):
            state["_known_log_z"] = None  # Its chains are views of a kernel's buffers.
        return state

    def _check_own_arguments(self) -> None:
        arguments.check_choice("solver", self.solver, ("auto", "pcd", "cd"))

    def _structure(self, coding: Coding) -> Restricted:
        return self._frame(coding)

    def _optional_arrays(self) -> dict[str, tuple[int, ...]]:
        sizes = self._coding.book.n_units, self.n_components
        shapes = {name: (1, size) for name, size in zip(_BASES, sizes, strict=True)}
        return shapes | {_PEAKS: (N_PEAKS, self.n_components)}

    def _set_arrays(self, arrays: Arrays) -> None:
        super()._set_arrays(arrays)
        self._known_log_z: tuple[Arrays, Estimate | Ladder] | None = None

    def _machine(self) -> Machine:
        return self._model.machine(self._tensors())

    def _base(self, machine: Machine) -> Base:
        if all(name in self.parameters_ for name in _BASES):
            return [self._tensor(self.parameters_[name]) for name in _BASES]
        return annealing.fit_base(machine, self._key, 200, partition.N_CHAINS)

    def _augmented(self, rows: Rows, coding: Coding) -> Rows:
        if self.augment is None:
            return rows
        return replace(rows, augment=coding.around(self.augment), is_binary=False, has_gaps=True)

    def _rows(self, X: Any) -> Rows:
        return self._coding.rows(X, type(self).__name__)

    def _map(self, rows: Rows, function: Callable[[Tensor], Any]) -> Any:
        """Apply `function` to each block of rows, and join the results."""
        result = None
        for places, block in rows.blocks(self._n_features_out):
            part = function(self._tensor(block))
            part = part.cpu().numpy() if isinstance(part, Tensor) else part
            if result is None:
                result = np.empty((len(rows), *part.shape[1:]), part.dtype)
            result[places] = part
        return result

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

    def transform(self, X: Any) -> Floats:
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

    def _hidden_rows(self, H: Any) -> Rows:
        matrix, _ = as_matrix(as_array(H, "H"), "H")
        if (width := matrix.shape[1]) != self._n_features_out:
            raise ValueError(f"H has {width} columns, not {self._n_features_out}.")
        book = Codebook(width)
        if not isinstance(self._model.hidden, Bernoulli):
            book = Codebook(width, (GAUSSIAN,), means=(0.0,) * width, spreads=(1.0,) * width)
        return _whole(checking.check(matrix, book, "H"), "H")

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

    def energy(self, V: Any, H: Any) -> Doubles:
        """-log p(v, h) - log Z for each pair of rows."""
        with self._working():
            machine, visible, hidden = (
                self._machine(),
                _whole(self._rows(V), "V"),
                self._hidden_rows(H),
            )
            if len(visible) != len(hidden):
                raise ValueError(f"V has {len(visible)} rows, but H has {len(hidden)}.")
            weights = [
                machine.log_weight(
                    [machine.encode(self._tensor(v)), self._tensor(hidden.take(places))]
                )
                for places, v in visible.blocks(hidden.width)
            ]
            return -(torch.cat(weights) + machine.log_jacobian()).cpu().numpy() + self._log_spreads(
                visible
            )

    def _log_marginals(self, rows: Rows) -> tuple[Doubles, Doubles, Totals]:
        """Each row's log weight in the user's units, its error, and its total count."""
        machine = self._machine()

        def marginals(data: Tensor) -> Doubles:
            both = log_marginals(machine, data, self._key, Effort())
            return np.column_stack([*both, totals_of(machine, data)])

        values, errors, totals = self._map(rows, marginals).T
        return values + self._coding.log_jacobians(rows), errors, totals.astype(np.int64)

    def free_energy(self, X: Any) -> Doubles:
        """-log p(v) - log Z for each row, with missing values summed out."""
        with self._working():
            return -self._log_marginals(self._rows(X))[0]

    def log_partition(
        self,
        method: str = "auto",
        *,
        n_steps: int | None = None,
        n_chains: int = partition.N_CHAINS,
        X: Any = None,
        total: int | None = None,
        random_state: Any = None,
    ) -> Estimate:
        """log Z, with `.value`, `.stderr`, `.ess` and `.method`.

        `method` is "exact", "ais", "reverse-ais" (started from the rows of `X`), or "auto", which
        is exact where a layer is small. Without `n_steps`, AIS runs until its error is small.
        For counts, Z belongs to documents of `total` words.
        """
        arguments.check_choice("method", method, ("auto", "exact", "ais", "reverse-ais"))
        arguments.check_count("n_steps", n_steps, 1, None)
        arguments.check_count("n_chains", n_chains, 2)
        if (X is None) == (method == "reverse-ais"):
            raise ValueError(
                "method='reverse-ais' starts from rows of data, X=. No other takes them."
            )
        with self._working():
            machine = self._machine()
            arguments.check_memory(
                3 * n_chains * machine.n_units + 4 * (n_steps or 0), "This AIS run"
            )
            key = self._key if random_state is None else arguments.key_from(random_state)
            if (totals := self._check_totals(total, 1, "total")) is not None:
                machine = machine.with_totals(self._tensor(totals[None]))
                if method in ("auto", "ais") and n_steps is None:
                    return self._ladder(machine, key).log_partitions(totals, np.ones(1))[1]
            is_small = enumeration.cost(machine) <= enumeration.MODERATE
            if method == "exact" or (method == "auto" and is_small):
                return partition.exact(machine)
            starts = None
            if X is not None:
                rows = self._rows(X)
                chosen = np.resize(np.random.default_rng(key).permutation(len(rows)), n_chains)
                starts = machine.encode(GapFiller()(machine, self._tensor(rows.take(chosen)), key))
            base = self._base(machine)
            return partition.annealed(
                machine, base, derive(key, "log Z"), n_steps, n_chains, starts
            )

    def _log_z(self) -> Estimate | Ladder:
        """The default log Z, or its source for counts, kept while the weights stay the same."""
        arrays, known = self.parameters_, self._known_log_z
        if known is None or not all(
            np.array_equal(a, known[0].get(k, ())) for k, a in arrays.items()
        ):
            machine = self._machine()
            has_totals = machine.layers[VISIBLE].totals is not None
            found = self._ladder(machine, self._key) if has_totals else self.log_partition()
            known = self._known_log_z = {k: a.copy() for k, a in arrays.items()}, found
        return known[1]

    def _ladder(self, machine: Machine, key: int) -> Ladder:
        return Ladder(
            machine,
            self._base(machine),
            derive(key, "ladder"),
            Climb(),
            self._tensors().get(_PEAKS),
        )

    def _scores(self, rows: Rows, shares: Doubles) -> tuple[Doubles, Doubles, Estimate]:
        """Each row's log-likelihood and own error, and the mean log Z under `shares`."""
        (values, errors, totals), log_z = self._log_marginals(rows), self._log_z()
        if isinstance(log_z, Estimate):
            return values - log_z.value, errors, log_z
        each, mean = log_z.log_partitions(totals, shares)
        return values - each, errors, mean

    def score_samples(self, X: Any) -> Doubles:
        """log p(v) in nats for each row. For grey levels it is a lower bound.

        For counts it is that of the words in one order, given how many there are.
        """
        with self._working():
            rows = self._rows(X)
            return self._scores(rows, np.zeros(len(rows)))[0]

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Likelihood:
        """The mean of `score_samples`, with `.value`, `.stderr`, `.method` and `.data_stderr`."""
        with self._working():
            rows = self._rows(X)
            weights = rbm_fit.case_weights(rows, sample_weight)
            weights = weights / weights.sum()
            values, errors, log_z = self._scores(rows, weights)
        return Likelihood(
            float(values @ weights),
            float(np.hypot(log_z.stderr, np.linalg.norm(errors * weights))),
            "ais" if errors.any() else log_z.method,
            int(np.count_nonzero(weights)),
            data_stderr((values * weights)[weights > 0], weights[weights > 0]),
        )

    def perplexity(self, X: Any) -> float:
        """exp(-log-likelihood a word), pooled over all the words of these counts."""
        with self._working():
            if not self._coding.book.is_all(COUNTS):
                raise ValueError(
                    f"perplexity needs a model of counts, not of {self.visible_} units."
                )
            rows = self._rows(X)
            if (n_words := float(rows.matrix.sum(dtype=np.float64))) == 0:
                raise ValueError("X has no words to score.")
            return float(np.exp(-self._scores(rows, np.zeros(len(rows)))[0].sum() / n_words))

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

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, in nats."""
        return self.log_likelihood(X, sample_weight).value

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

    def _check_totals(self, totals: Any, n_rows: int, name: str) -> Totals | None:
        if (totals is None) == (COUNTS in self._coding.book.columns):
            raise ValueError(f"A model of counts needs {name}=, and no other model takes it.")
        if totals is None:
            return None
        counts = np.asarray(totals)
        if (
            counts.dtype.kind not in "iu"
            or counts.shape not in ((), (n_rows,))
            or not (0 <= counts.min() <= counts.max() <= checking.MOST_TOTAL)
        ):
            raise ValueError(
                f"{name} must be a whole number from 0 to {checking.MOST_TOTAL:,}, "
                "or one for each row."
            )
        return np.full(n_rows, counts, np.int64)

    def gibbs(self, V: Any, n_steps: int = 1, clamp: Any = None) -> NDArray[Any]:
        """Advance a chain from each row of `V`, with fresh noise on each call.

        `clamp` is a boolean mask, for one row or for all, of the values that must stay as they are.
        """
        arguments.check_count("n_steps", n_steps)
        with self._working():
            machine, rows = self._machine(), _whole(self._rows(V), "V")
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


def _whole(rows: Rows, name: str) -> Rows:
    if rows.has_gaps:
        raise ValueError(
            f"{name} must be whole states, but has a gap or an unseen category. Use impute."
        )
    return rows


def _learned(task: RBMTask, rows: Rows) -> Arrays:
    extras = zip((*_BASES, _PEAKS), (*task.base(rows), task.peaks(rows, 20_000)), strict=True)
    return task.arrays() | {k: part.cpu().numpy().copy() for k, part in extras if part is not None}

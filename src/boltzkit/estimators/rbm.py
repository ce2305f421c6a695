"""The restricted Boltzmann machine, as a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators import arguments, rbm_fit, splitting
from boltzkit.estimators.base import Job
from boltzkit.estimators.coding import Coding, as_matrix
from boltzkit.estimators.containers import as_array
from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.evaluation.likelihood import Likelihood, data_stderr, log_marginals
from boltzkit.fitting.online import Online
from boltzkit.fitting.rbm_task import RBMTask
from boltzkit.inference import annealing, conditional, enumeration, gibbs, partition, sampling
from boltzkit.inference.annealing import Base
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Effort, Estimate
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, rbm_machine
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
_BASES = "visible_base", "hidden_base"


@dataclass(repr=False, eq=False, kw_only=True)
class RBM(LayeredEstimator):
    """A restricted Boltzmann machine for 0/1 data, or for grey levels in [0, 1].

    Parameters
    ----------
    solver : {"auto", "pcd", "cd"}
        Persistent contrastive divergence, which "auto" chooses, or CD-k.

    The other parameters are those of every model: see `Estimator`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    intercept_visible_, intercept_hidden_ : arrays of shapes (n_features,) and (n_components,)
    history_ : list of dicts
        The curve: `update`, `seconds`, the held-out `log_likelihood`, its `stderr`, and
        `train_log_likelihood`. It is empty when no rows were held out.
    n_updates_ : int
    weight_decay_ : float
    visible_ : str
    """

    solver: str = "auto"

    @classmethod
    def from_weights(
        cls, components: Any, intercept_visible: Any, intercept_hidden: Any, **options: Any
    ) -> Self:
        """A fitted model from arrays with the shapes and meaning of scikit-learn's."""
        weights = np.array(as_matrix(components, "components")[0], np.float32)
        options.setdefault("n_components", len(weights))
        model = cls(**options)
        arrays = {
            WEIGHTS: weights.T,
            VISIBLE_BIAS: np.array(as_array(intercept_visible, "intercept_visible"), np.float32),
            HIDDEN_BIAS: np.array(as_array(intercept_hidden, "intercept_hidden"), np.float32),
        }
        model._adopt(Coding(weights.shape[1:]), arguments.key_from(model.random_state), arrays)
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_own_arguments(self) -> None:
        arguments.check_choice("solver", self.solver, ("auto", "pcd", "cd"))

    def _arrays(self) -> Arrays:
        learned = self.components_.T, self.intercept_visible_, self.intercept_hidden_
        arrays = dict(zip((WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS), learned, strict=True))
        return {name: np.asarray(a, np.float32) for name, a in (arrays | self._bases).items()}

    def _set_arrays(self, arrays: Arrays) -> None:
        n_visible, n_hidden = self._coding.width, arrays[WEIGHTS].shape[-1]
        shapes = {
            WEIGHTS: (n_visible, n_hidden), VISIBLE_BIAS: (n_visible,), HIDDEN_BIAS: (n_hidden,),
            _BASES[VISIBLE]: (n_visible,), _BASES[HIDDEN]: (n_hidden,),
        }  # fmt: skip
        arguments.check_arrays(arrays, shapes)
        self.components_ = np.ascontiguousarray(arrays[WEIGHTS]).T
        self.intercept_visible_, self.intercept_hidden_ = arrays[VISIBLE_BIAS], arrays[HIDDEN_BIAS]
        self._bases = {name: arrays[name] for name in _BASES if name in arrays}
        self._known_log_z: tuple[Arrays, Estimate] | None = None

    def _machine(self) -> Machine:
        biases = self.intercept_visible_, self.intercept_hidden_
        return rbm_machine(
            self._tensor(self.components_.T), *(self._tensor(b)[None] for b in biases)
        )

    def _base(self, machine: Machine) -> Base:
        if self._bases:
            return [self._tensor(self._bases[name])[None] for name in _BASES]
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
            coding, everything = Coding.learn(X, may_scale=self.visible == "auto")
            rows, kept = rbm_fit.weighted(everything, sample_weight)
            valid = (
                None if X_valid is None else coding.rows(X_valid, type(self).__name__, "X_valid")
            )
            codes = (
                None if groups is None else splitting.check_groups(groups, len(everything))[kept]
            )
            split = rbm_fit.split_rows(self, rows, valid, codes, key)
            batch_size = rbm_fit.batch_size_for(self, len(split.train))
            task = rbm_fit.make_task(self, rows.width, self.n_components, batch_size)
            split = replace(split, train=self._augmented(split.train, coding))
            settings = rbm_fit.fit_settings(self, task, split, rows)
            return Job(coding, task, split, settings, lambda: _learned(task, split.train))

        return self._fit(resume, prepare)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over `X`. Nothing is held out."""
        self._check_arguments()
        is_new = not self.__sklearn_is_fitted__()
        with self._threads(repeatable=True), torch.no_grad():
            if is_new:
                coding, rows = Coding.learn(X, may_scale=self.visible == "auto", is_chunk=True)
            else:
                coding, rows = self._coding, self._rows(X)
            rows, _ = rbm_fit.weighted(rows, sample_weight)
            online = getattr(self, "_online", None) or self._start_online(coding, rows, is_new)
            n_seen = len(rows) + online.n_updates * min(len(rows), rbm_fit.batch_size_for(self))
            settings = rbm_fit.online_settings(self, rows.width, self._n_features_out, n_seen)
            rows = self._augmented(rows, coding)
            online.learn(rows, settings, (rows.is_binary, rows.has_gaps))
            view = online.task.parameters.view
            self.components_ = _array(view(online.average, WEIGHTS)).T
            self.intercept_visible_ = _array(view(online.average, VISIBLE_BIAS))[0]
            self.intercept_hidden_ = _array(view(online.average, HIDDEN_BIAS))[0]
            # The first chunk's means may be far from the data's, so AIS fits a base to the model.
            self._bases, self._online = {}, online
            self.n_updates_, self.weight_decay_ = online.n_updates, settings.weight_decay
        return self

    def _start_online(self, coding: Coding, rows: Rows, is_new: bool) -> Online:
        n_hidden = self.n_components if is_new else self._n_features_out
        task = rbm_fit.make_task(
            self, rows.width, n_hidden, rbm_fit.batch_size_for(self, len(rows))
        )
        if is_new:
            key = arguments.key_from(self.random_state)
            task.initialise(rows, key)
            self._adopt(coding, key, _learned(task, rows))
        for name in (WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS):
            task.parameters[name].copy_(self._tensor(self._arrays()[name]))
        return Online(task, self._key, self.n_updates_)

    def transform(self, X: Any) -> Floats:
        """E[h | v] for each row, given the values that are present."""
        with self._working():
            machine, rows = self._machine(), self._rows(X)
            return self._map(rows, lambda v: conditional.features(machine, v, self._key))

    def inverse_transform(self, H: Any) -> Floats:
        """E[v | h] for each row of hidden values."""
        with self._working():
            machine, rows = self._machine(), self._hidden_rows(H)
            return self._coding.decode(self._map(rows, lambda h: machine.mean(VISIBLE, [None, h])))

    def _hidden_rows(self, H: Any) -> Rows:
        matrix, _ = as_matrix(H, "H")
        if matrix.shape[1] != self._n_features_out:
            raise ValueError(f"H has {matrix.shape[1]} columns, not {self._n_features_out}.")
        return _whole(Coding(matrix.shape[1:]).check(matrix, "H"), "H")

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
            pairs = ((v, hidden.take(places)) for places, v in visible.blocks(hidden.width))
            weights = [machine.log_weight([self._tensor(part) for part in pair]) for pair in pairs]
            return -torch.cat(weights).cpu().numpy()

    def _log_marginals(self, rows: Rows) -> tuple[Doubles, Doubles]:
        machine = self._machine()
        values, errors = self._map(
            rows, lambda v: np.column_stack(log_marginals(machine, v, self._key, Effort()))
        ).T
        return values, errors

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
        random_state: Any = None,
    ) -> Estimate:
        """log Z, with `.value`, `.stderr`, `.ess` and `.method`.

        `method` is "exact", "ais", "reverse-ais" (started from the rows of `X`), or "auto", which
        is exact where a layer is small. Without `n_steps`, AIS runs until its error is small.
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
            is_small = enumeration.cost(machine) <= enumeration.MODERATE
            if method == "exact" or (method == "auto" and is_small):
                return partition.exact(machine)
            key = self._key if random_state is None else arguments.key_from(random_state)
            starts = None
            if X is not None:
                rows = self._rows(X)
                chosen = np.resize(np.random.default_rng(key).permutation(len(rows)), n_chains)
                starts = self._tensor(np.nan_to_num(rows.take(chosen), nan=0.5))
            base = self._base(machine)
            return partition.annealed(
                machine, base, derive(key, "log Z"), n_steps, n_chains, starts
            )

    def _log_z(self) -> Estimate:
        """The default log Z, kept for as long as the weights stay the same."""
        arrays, known = self._arrays(), self._known_log_z
        if known is None or not all(
            np.array_equal(a, known[0].get(k, ())) for k, a in arrays.items()
        ):
            known = self._known_log_z = (
                {k: a.copy() for k, a in arrays.items()},
                self.log_partition(),
            )
        return known[1]

    def score_samples(self, X: Any) -> Doubles:
        """log p(v) in nats for each row. For grey levels it is a lower bound."""
        with self._working():
            return self._log_marginals(self._rows(X))[0] - self._log_z().value

    def log_likelihood(self, X: Any, sample_weight: Any = None) -> Likelihood:
        """The mean of `score_samples`, with `.value`, `.stderr`, `.method` and `.data_stderr`."""
        with self._working():
            rows = self._rows(X)
            values, errors = self._log_marginals(rows)
            weights = rbm_fit.case_weights(rows, sample_weight)
            log_z, weights = self._log_z(), weights / weights.sum()
        return Likelihood(
            float(values @ weights - log_z.value),
            float(np.hypot(log_z.stderr, np.linalg.norm(errors * weights))),
            "ais" if errors.any() else log_z.method,
            int(np.count_nonzero(weights)),
            data_stderr((values * weights)[weights > 0], weights[weights > 0]),
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows, in nats."""
        return self.log_likelihood(X, sample_weight).value

    def sample(
        self,
        n_samples: int = 1,
        beta: float = 1.0,
        *,
        n_steps: int | None = None,
        random_state: Any = None,
    ) -> Any:
        """Equilibrium samples at inverse temperature `beta`, annealed over `n_steps` sweeps."""
        arguments.check_count("n_samples", n_samples)
        arguments.check_real("beta", beta, "[0, inf)")
        arguments.check_count("n_steps", n_steps, 1, None)
        with self._working():
            machine = self._machine()
            arguments.check_memory(4 * n_samples * machine.n_units, f"{n_samples:,} samples")
            base = [bias * min(beta, 1) for bias in self._base(machine)]
            machine = machine.map_parameters(lambda parameter: beta * parameter)
            samples = sampling.sample(
                machine, base, n_samples, self._fresh_key(random_state), n_steps
            )
            return self._coding.present(self._coding.decode(samples.cpu().numpy()))

    def gibbs(self, V: Any, n_steps: int = 1, clamp: Any = None) -> Floats:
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
                result[places] = self._coding.decode(states.cpu().numpy())
            return self._coding.arrange(result, V)


def _whole(rows: Rows, name: str) -> Rows:
    if rows.has_gaps:
        raise ValueError(f"{name} must be whole states, but has NaN. Fill the gaps with impute.")
    return rows


def _array(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy().copy()


def _learned(task: RBMTask, rows: Rows) -> Arrays:
    vectors = {name: task.parameters[name] for name in (VISIBLE_BIAS, HIDDEN_BIAS)}
    vectors |= dict(zip(_BASES, task.base(rows), strict=True))
    return {WEIGHTS: _array(task.parameters[WEIGHTS])} | {
        k: _array(v)[0] for k, v in vectors.items()
    }

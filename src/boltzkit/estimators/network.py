"""What the estimators share that pretrain a stack, unroll it and fine-tune it under some loss."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boltzkit.estimators import arguments, network_fit, rbm_fit, sources, splitting, whole
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.containers import frame_kind
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.estimators.network_fit import Plan
from boltzkit.estimators.targets import TargetCoding, as_column
from boltzkit.fitting.network_task import NetworkTask
from boltzkit.fitting.task import Split
from boltzkit.inference.feedforward import Values
from boltzkit.models.network import Network
from boltzkit.storage import ranks
from boltzkit.storage.joined import below, beside
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.rows import Rows


@dataclass(frozen=True)
class Cases:
    """The user's data, coded. `given` are the rows of X, and `inputs` add the unlabelled ones.

    `examples` are the rows to fine-tune on, with their targets, and `groups` are theirs.
    """

    coding: Coding
    given: Rows
    inputs: Rows
    examples: Rows
    valid: Rows | None
    groups: Any


@dataclass(repr=False, eq=False, kw_only=True)
class NetworkEstimator(LayeredEstimator):
    """
    Parameters
    ----------
    n_components : int or tuple of ints
        The size of each hidden layer, from the data up.
    n_iter : int or "auto"
        The epochs of fine-tuning.
    pretrain_iter : int or "auto"
        The epochs of each stage of pretraining; 0 starts from random weights. "auto" follows
        `n_iter` if that is given.
    dropout, input_dropout : float or "auto"
        The shares of hidden units and of inputs that are dropped in fine-tuning.
    adversarial : float or "auto"
        How far fine-tuning moves each row the way that hurts most, as a share of the rows'
        root-mean-square distance from their mean; 0 turns that off.

    `learning_rate`, `batch_size`, `weight_decay` and `augment` are those of fine-tuning, and
    `n_chains` and `n_gibbs_steps` those of pretraining. See `LayeredEstimator` and `Estimator`.

    Attributes
    ----------
    history_ : list of dicts
        The curve of fine-tuning, whose `log_likelihood` is that of the held-out rows' targets.
    """

    pretrain_iter: Any = "auto"
    dropout: Any = "auto"
    input_dropout: Any = "auto"
    adversarial: Any = "auto"
    hidden: str = field(default="auto", init=False)
    covariance: str = field(default="auto", init=False)

    @abstractmethod
    def _structure(self, coding: Any) -> Network: ...

    @abstractmethod
    def _plan(self, coding: Any) -> Plan: ...

    def _finished(self, task: NetworkTask, cases: Cases) -> Arrays:
        return task.finished(cases.examples)

    def _summary_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        """Of what `_finished` adds to the parameters, whose sizes may follow from the data."""
        return {}

    def _check_size(self) -> None:
        if np.ndim(self.n_components) > 1 or np.size(self.n_components) == 0:
            raise ValueError(
                f"n_components must list layer sizes, such as (500, 30), not {self.n_components!r}."
            )
        for size in self.n_components if np.ndim(self.n_components) else [self.n_components]:
            arguments.check_count("Each of n_components", size)

    def _check_own_arguments(self) -> None:
        self._check_size()
        arguments.check_count("pretrain_iter", self.pretrain_iter, 0, "auto")
        for name in ("dropout", "input_dropout", "adversarial"):
            arguments.check_real(name, getattr(self, name), "[0, 1)", "auto")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _set_arrays(self, arrays: Arrays) -> None:
        self._check_own_arguments()
        self._model = self._structure(self._coding)
        shapes = {name: spec.shape for name, spec in self._model.specs().items()}
        shapes |= self._summary_shapes(arrays)
        arguments.check_arrays({name: arrays[name] for name in [*shapes, *arrays]}, shapes)
        self.parameters_ = arrays

    def _by_column(self, values: NDArray[np.float32], power: int = 1) -> NDArray[np.float32]:
        """The weights take standardised columns already, so only their order differs."""
        if len(self._coding.book.kinds) == 1:
            return values
        values = values[np.argsort(self._coding.book.owners, kind="stable")]
        values.flags.writeable = False
        return values

    @property
    def _n_features_out(self) -> int:
        return int(self._model.widths[self._model.code])

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"n_components": self._model.widths[1 : self._model.code + 1]}

    def _learn_coding(self, X: Any, unlabeled: Any) -> tuple[Coding, Rows, Rows | None]:
        """Types and scales come from the larger of the two sets, if they are of one kind."""
        owner, X, unlabeled = type(self).__name__, sources.opened(X), sources.opened(unlabeled)
        if unlabeled is None or np.shape(unlabeled)[:1] == (0,):
            return *Coding.learn(X, self.visible), None
        if np.shape(unlabeled)[:1] <= np.shape(X)[:1] or frame_kind(X) != frame_kind(unlabeled):
            coding, rows = Coding.learn(X, self.visible)
            return coding, rows, coding.rows(unlabeled, owner, "unlabeled")
        try:
            coding, extra = Coding.learn(unlabeled, self.visible)
        except ValueError as error:
            raise ValueError(f"In the unlabeled rows: {error}") from error
        return coding, coding.rows(X, owner), extra

    def _fit_cases(self, resume: bool, read: Callable[[], Cases]) -> Self:
        def job(cases: Cases, key: int) -> Job:
            if ranks.team().share is not None:
                raise ValueError(
                    f"A {type(self).__name__} cannot be fitted on ranks that have different rows. "
                    "Give every rank all the data, and boltzkit deals it out."
                )
            coding, plan = cases.coding, self._plan(cases.coding)
            if len(cases.inputs) <= len(cases.examples):
                plan = replace(plan, noise=replace(plan.noise, consistency=0))
            split = rbm_fit.split_rows(self, cases.examples, cases.valid, cases.groups, key)
            split = Split(network_fit.augmented(self, coding, split.train), split.held_out)
            task, parts = network_fit.make_task(self, plan, coding, cases.inputs)
            every = network_fit.augmented(self, coding, cases.examples)
            settings = network_fit.fit_settings(self, plan, task, split, every)
            task.noise = network_fit.noise_for(self, task, settings, coding.width, len(every))
            return Job(
                coding, task, split, settings, lambda: self._finished(task, cases), tuple(parts)
            )

        return self._fit(resume, lambda key: self._placed(partial(job, read(), key)))

    def _outputs(
        self, X: Any, layer: int, finish: Callable[[Any, Values], Values] | None = None
    ) -> Any:
        """A layer's states, or what `finish` makes of the parameters and each block of them."""
        rows, network = self._rows(X), self._model

        def outputs(parameters: Any, data: Values) -> Values:
            states = network.run(parameters, data, layer, rows.has_gaps)
            return finish(parameters, states) if finish else states

        return whole.map_rows(self, rows, outputs, bool(network.words))

    def transform(self, X: Any, layer: int = -1) -> NDArray[np.float32]:
        """The states of a hidden layer, counted from 1, or back from the top or code with -1."""
        with self._working(X):
            return self._outputs(X, arguments.check_layer(layer, self._model.code))


@dataclass(repr=False, eq=False, kw_only=True)
class SupervisedNetwork(NetworkEstimator):
    """Its targets are classes, unless `_with_targets` says otherwise."""

    def _with_targets(self, coding: TargetCoding, column: Any) -> TargetCoding:
        return coding.with_classes(column)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _saved_coding(self, saved: dict[str, Any]) -> TargetCoding:
        return TargetCoding.from_json(saved)

    def _adopt(self, coding: Any, key: int, arrays: Arrays) -> None:
        super()._adopt(coding, key, arrays)
        if coding.classes:
            self.classes_ = coding.class_labels

    def _examples(self, coding: TargetCoding, rows: Rows, column: Any) -> tuple[Rows, Any]:
        """The rows that have a target, beside it, and where they were."""
        targets = coding.code_targets(column)
        if not len(kept := np.flatnonzero(~np.isnan(targets))):
            raise ValueError("None of the classes in y_valid is in y.")
        return beside(rows.subset(kept), targets[kept, None]), kept

    def fit(
        self,
        X: Any,
        y: Any,
        unlabeled: Any = None,
        *,
        X_valid: Any = None,
        y_valid: Any = None,
        groups: Any = None,
        resume: bool = False,
    ) -> Self:
        """Pretrain on the rows of `X` and of `unlabeled`, then fine-tune on those with a `y`.

        The held-out rows are `X_valid`, or else a part of `X` that splits no group in `groups`.
        With `resume`, the fit goes on from `checkpoint` if that file exists.
        """

        def read() -> Cases:
            owner, valid = type(self).__name__, None
            plain, rows, extra = self._learn_coding(X, unlabeled)
            column = as_column(y, len(rows), owner)
            coding = self._with_targets(TargetCoding.of(plain), column)
            examples, kept = self._examples(coding, rows, column)
            if X_valid is not None:
                held = coding.rows(X_valid, owner, "X_valid")
                valid, _ = self._examples(
                    coding, held, as_column(y_valid, len(held), owner, "y_valid")
                )
            elif y_valid is not None:
                raise ValueError("y_valid needs its rows: pass X_valid too.")
            codes = None if groups is None else splitting.check_groups(groups, len(rows))[kept]
            inputs = rbm_fit.weighted(below(rows, extra))[0]
            return Cases(coding, rows, inputs, examples, valid, codes)

        return self._fit_cases(resume, read)

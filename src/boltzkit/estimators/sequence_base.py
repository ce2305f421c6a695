"""What all sequence models share: reading sequences, fitting them, and keeping parameters."""

import sys
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from boltzkit.estimators import arguments, placing, sequence_fit, splitting
from boltzkit.estimators.chunks import Chunk
from boltzkit.estimators.codebook import BERNOULLI
from boltzkit.estimators.coding import PLENTY, Coding
from boltzkit.estimators.containers import make_frame
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.layered import LayeredEstimator
from boltzkit.estimators.sequence_fit import Habits, Supply
from boltzkit.estimators.sequence_forms import Form, read_form, read_inputs
from boltzkit.evaluation.likelihood import Likelihood, data_stderr
from boltzkit.fitting.progress import is_wanted
from boltzkit.fitting.task import Split, Task
from boltzkit.inference.annealing import Doubles
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.rows import Block, Rows
from boltzkit.storage.sequences import Sequences


def _refuse_lengths_as_y(X: Any, y: Any) -> None:
    """hmmlearn takes `lengths` second, where scikit-learn puts a `y` that is ignored."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if y is None or len(shape) < 2 or len(y) == shape[0]:
        return
    if all(isinstance(item, int | np.integer) for item in y) and sum(y) == shape[0]:
        raise ValueError("The second argument looks like lengths. Pass it by name: lengths=...")


def _sequences(form: Form, rows: Rows, inputs: Block) -> Sequences:
    return Sequences(rows, inputs, np.cumsum(form.lengths) - form.lengths, form.lengths)


@dataclass(repr=False, eq=False, kw_only=True)
class SequenceEstimator(LayeredEstimator):
    """Sequences are a list of (n_frames, ...) arrays, one (n_sequences, n_frames, ...) array, or
    a matrix or data frame of frames, cut by `lengths=`. Results come back in the same form.

    Parameters
    ----------
    window : int or "auto"
        The frames of a sequence in one update. Gradients do not reach further back.

    Attributes
    ----------
    layout_ : str
        How `fit` read its data.
    """

    n_components: int = field(default=200, kw_only=False)
    window: Any = "auto"

    @abstractmethod
    def _habits(self, coding: Coding) -> Habits: ...

    @abstractmethod
    def _prepare(self, coding: Coding, data: Sequences) -> tuple[Task, Lanes]:
        """A task with fresh parameters, and lanes over `data` that suit it."""

    @abstractmethod
    def _totals(self, data: Sequences) -> tuple[Doubles, float, str]:
        """Each sequence's log-likelihood, the standard error of their sum, and the method."""

    @abstractmethod
    def _denoised(self, data: Sequences, layer: int) -> Block: ...

    def _check_arguments(self) -> None:
        arguments.check_count("window", self.window, 1, "auto")
        super()._check_arguments()

    def _learn_coding(
        self, form: Form, inputs: Any, is_chunk: bool = False
    ) -> tuple[Coding, Sequences]:
        try:
            coding, rows = Coding.learn(form.joined, self.visible, is_chunk)
        except ValueError as error:
            raise form.locate(error, "X") from None
        if inputs is not None:
            coding = coding.with_inputs(*read_inputs(inputs, form.lengths))
        self.layout_ = form.describe()
        return coding, _sequences(form, rows, self._inputs(coding, inputs, form.lengths))

    def _inputs(self, coding: Coding, inputs: Any, lengths: Any, name: str = "inputs") -> Block:
        if (inputs is None) != (coding.n_inputs == 0):
            raise ValueError(
                f"This model was fitted with {coding.n_inputs} known input(s), so it "
                + (f"needs {name}=." if inputs is None else f"takes no {name}.")
            )
        if inputs is None:
            return np.zeros((lengths.sum(), 0), np.float32)
        return coding.code_inputs(*read_inputs(inputs, lengths, name))

    def _read(
        self,
        X: Any,
        lengths: Any,
        inputs: Any,
        coding: Coding | None = None,
        is_valid: bool = False,
    ) -> tuple[Form, Sequences]:
        name, inputs_name = ("X_valid", "valid_inputs") if is_valid else ("X", "inputs")
        coding, form = coding or self._coding, read_form(X, lengths, name)
        if form.lengths.sum() == 0:
            rows = Rows(np.zeros((0, coding.book.n_units), np.float32))
        elif form.kind == "array" and np.shape(X)[1:] == coding.shape != form.joined.shape[1:]:
            raise ValueError(f"X looks like one video of frames {coding.shape}. Pass it as [X].")
        else:
            try:
                rows = coding.rows(form.joined, type(self).__name__, name)
            except ValueError as error:
                raise form.locate(error, name) from None
        return form, _sequences(form, rows, self._inputs(coding, inputs, form.lengths, inputs_name))

    def _as_frames(self, form: Form, values: Block) -> Any:
        """Visible values, in the user's units and in the form that went in."""
        return form.split(self._coding.like(self._coding.decode(values), form.joined))

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        lengths: Any = None,
        inputs: Any = None,
        X_valid: Any = None,
        valid_lengths: Any = None,
        valid_inputs: Any = None,
        groups: Any = None,
        resume: bool = False,
    ) -> Self:
        """Learn from sequences, or from an iterator that gives sets of them without end.

        NaN marks a missing value. `inputs` are known values, a row for each frame, that shift the
        biases of a causal model. Without `X_valid`, whole sequences (whole `groups`, if given)
        are held out or, where there are few, the end of each.
        """
        _refuse_lengths_as_y(X, y)
        is_endless = isinstance(X, Iterator)
        if is_endless and (
            resume or self.n_iter != "auto" or not (lengths is inputs is groups is None)
        ):
            raise ValueError("An iterator takes no n_iter, lengths, inputs, groups or resume.")

        def prepare(key: int) -> Job:
            form = read_form(next(X, []) if is_endless else X, lengths)
            coding, data = self._learn_coding(form, inputs, is_endless)
            if is_wanted(self.verbose):
                print(f"Read {self.layout_}", file=sys.stderr)
            codes = (
                None
                if groups is None
                else splitting.check_groups(groups, len(data.lengths))[data.lengths > 0]
            )
            data = data.select(data.lengths > 0)
            if X_valid is None:
                train, held_out = sequence_fit.split_sequences(
                    data, self.validation_fraction, codes, key
                )
            else:
                train, held_out = (
                    data,
                    self._read(X_valid, valid_lengths, valid_inputs, coding, True)[1],
                )
                if held_out.n_frames == 0:
                    raise ValueError("X_valid has no frames.")
            fresh = (self._read(more, None, None, coding)[1] for more in X) if is_endless else None
            augment = self.augment and coding.around(self.augment)
            scored = (held_out or train).rows
            offset = float(
                coding.log_jacobians(scored).sum() / max(1, int(scored.is_observed.sum()))
            )
            supply = Supply(data, train, held_out, fresh, augment, offset)
            return self._placed(lambda: self._job(coding, supply))

        return self._fit(resume, prepare)

    def _job(self, coding: Coding, supply: Supply) -> Job:
        task, whole = self._prepare(coding, supply.whole)
        train = replace(whole, data=supply.train, fresh=supply.fresh, augment=supply.augment)
        split = Split(train, supply.held_out, supply.offset)
        settings = sequence_fit.fit_settings(self, self._habits(coding), task, split, whole)
        return Job(coding, task, split, settings, task.arrays)

    def partial_fit(
        self, X: Any, y: Any = None, *, lengths: Any = None, inputs: Any = None
    ) -> Self:
        """Go on learning, with one pass over more sequences. Nothing is held out."""
        _refuse_lengths_as_y(X, y)
        self._check_arguments()
        with self._threads(repeatable=True), torch.no_grad():
            form = read_form(X, lengths)
            if form.lengths.sum() == 0 and self.__sklearn_is_fitted__():
                return self
            values, names = (None, None) if inputs is None else read_inputs(inputs, form.lengths)
            known = values if names is None else make_frame(None, values, names)
            chunk, first = self._take_chunk(Chunk(form.joined, None, form.lengths, known))
            if first is None:
                coding, data = self._coding, self._read(X, lengths, inputs)[1]
            else:
                form = (
                    read_form(chunk.data, chunk.lengths)
                    if len(chunk) > form.lengths.sum()
                    else form
                )
                coding, data = self._learn_coding(form, chunk.inputs, is_chunk=True)
            self._learn_online(coding, data.select(data.lengths > 0), first)
        return self

    def _learn_online(self, coding: Coding, data: Sequences, first: Chunk | None = None) -> None:
        if first is None:
            self._check_unchanged()
            if coding.book.is_all(BERNOULLI) and not data.frames.is_binary:
                self._coding = replace(coding, is_grey=True)
        if first is not None or not hasattr(self, "_online"):
            prepare = partial(self._prepare, replace(coding, n_rows=PLENTY), data)
            with placing.marked(False):
                task, lanes = placing.sized(self.device, prepare, lambda made: made[0])
            self._start_online(task, coding, lanes, first)
        online, habits = self._online, self._habits(coding)
        augment = self.augment and coding.around(self.augment)
        lanes = replace(online.task.lanes(data), augment=augment, stagger=False)  # type: ignore[attr-defined]
        n_seen = data.n_frames + online.n_updates * lanes.window * min(
            lanes.n_runs, habits.batch_size
        )
        settings = sequence_fit.online_settings(self, habits, lanes, n_seen)
        online.learn(lanes, settings, None)
        self.parameters_ = online.task.arrays(online.average)
        self.n_updates_, self.weight_decay_ = online.n_updates, settings.weight_decay

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        passed = {name: options[name] for name in ("lengths", "inputs") if name in options}
        return self.fit(X, y, **options).transform(X, **passed)

    def score_samples(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Doubles:
        """The log-likelihood of each whole sequence, in nats."""
        with self._working():
            return self._totals(self._read(X, lengths, inputs)[1])[0]

    def _unseen_error(self, data: Sequences) -> float:
        """An error of the log-likelihood a frame that `_totals` cannot see."""
        return 0.0

    def _likelihood(self, data: Sequences) -> tuple[Likelihood, Doubles]:
        sizes = data.count_observed()
        if (n := int(sizes.sum())) == 0:
            raise ValueError("X has no frames with values to score.")
        totals, stderr, method = self._totals(data)
        spread = data_stderr(totals[sizes > 0], sizes[sizes > 0].astype(float))
        return Likelihood(float(totals.sum() / n), stderr / n, method, n, spread), totals

    def _scored(
        self, X: Any, *, lengths: Any = None, inputs: Any = None
    ) -> tuple[Likelihood, Doubles]:
        """`log_likelihood` and `score_samples` from one pass."""
        with self._working():
            _, data = self._read(X, lengths, inputs)
            result, totals = self._likelihood(data)
            unseen = self._unseen_error(data) if result.stderr else 0.0
        return replace(result, stderr=float(np.hypot(result.stderr, unseen))), totals

    def log_likelihood(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Likelihood:
        """The log-likelihood a frame, with `.value`, `.stderr`, `.method` and `.data_stderr`."""
        return self._scored(X, lengths=lengths, inputs=inputs)[0]

    def score(self, X: Any, y: Any = None, *, lengths: Any = None, inputs: Any = None) -> float:
        """The mean log-likelihood of a frame that is not all gaps. For grey levels, a bound."""
        _refuse_lengths_as_y(X, y)
        with self._working():
            return self._likelihood(self._read(X, lengths, inputs)[1])[0].value

    def _depth(self, data: Sequences) -> int:
        return 1

    def denoise(
        self, X: Any, layer: int = 1, n_rounds: int = 1, *, lengths: Any = None, inputs: Any = None
    ) -> Any:
        """The likely clean frames. Each sequence's noise is inferred from it."""
        arguments.check_count("n_rounds", n_rounds)
        with self._working():
            form, data = self._read(X, lengths, inputs)
            layer = arguments.check_layer(layer, self._depth(data))
            for _ in range(n_rounds):
                clean = self._denoised(data, layer)
                data = replace(data, frames=Rows(clean))
            return self._as_frames(form, clean)

    def _as_sequences(self, frames: Tensor) -> Any:
        """Generated frames of the shape (sequence, time, unit), in the user's units and shape."""
        values = self._coding.decode(frames.flatten(0, 1).cpu().numpy()).reshape(
            *frames.shape[:2], -1
        )
        if self._coding.frame_kind is not None:
            return [self._coding.present(sequence) for sequence in values]
        return values.reshape(*values.shape[:2], *self._coding.shape)

    def _check_generation(self, n_sequences: int, n_frames: int) -> None:
        arguments.check_count("n_sequences", n_sequences)
        arguments.check_count("n_frames", n_frames)
        n_floats = (
            4 * n_sequences * n_frames * (self._coding.book.n_units + len(self.intercept_hidden_))
        )
        arguments.check_memory(n_floats, f"{n_sequences:,} sequences of {n_frames:,} frames")

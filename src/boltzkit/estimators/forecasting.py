"""The methods of every model that takes sequences forward in time, and never looks ahead."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.estimators import arguments
from boltzkit.estimators.containers import as_frame, frame_kind
from boltzkit.estimators.sequence_base import SequenceEstimator
from boltzkit.estimators.stream import Stream
from boltzkit.evaluation.following import Follower
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import derive
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences

_FUTURES = 32


@dataclass(repr=False, eq=False, kw_only=True)
class Forecaster(SequenceEstimator):
    """The results of its abstract methods are in the model's units, with a row for each frame."""

    @abstractmethod
    def _predictions(self, data: Sequences) -> Block: ...

    @abstractmethod
    def _residuals(self, data: Sequences) -> Block: ...

    @abstractmethod
    def _frame_scores(self, data: Sequences) -> Doubles: ...

    @abstractmethod
    def _futures(
        self, data: Sequences, known: Tensor, key: int, n_futures: int, as_mean: bool
    ) -> Iterator[Tensor]:
        """Blocks of (sequence, future, time, unit). `as_mean` averages the futures into one."""

    @abstractmethod
    def _follower(self) -> Follower: ...

    def _check_causal(self) -> None:
        """A stack is causal only if all its layers are."""

    def _read_causal(self, X: Any, lengths: Any, inputs: Any) -> tuple[Any, Sequences]:
        self._check_causal()
        return self._read(X, lengths, inputs)

    def predict_next(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """The mean of each frame, given only the frames before it."""
        with self._working():
            form, data = self._read_causal(X, lengths, inputs)
            return self._as_frames(form, self._predictions(data))

    def residuals(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """Each value minus its prediction, in standard deviations. A missing value gives NaN."""
        with self._working():
            form, data = self._read_causal(X, lengths, inputs)
            values = self._coding.book.residuals(self._residuals(data)).astype(np.float32)
            return form.split(self._coding.like(values, form.joined, has_labels=False))

    def score_frames(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """log p(frame | past) for each frame, in nats. Low means surprising."""
        with self._working():
            form, data = self._read_causal(X, lengths, inputs)
            return form.split(self._frame_scores(data) + self._coding.log_jacobians(data.frames))

    def _future_inputs(self, inputs: Any, n_sequences: int, n_frames: int, name: str) -> Tensor:
        known = self._inputs(self._coding, inputs, np.full(n_sequences, n_frames), name)
        return self._tensor(known).view(n_sequences, n_frames, known.shape[1])

    def forecast(
        self,
        X: Any,
        n_frames: int = 50,
        n_samples: int | None = None,
        *,
        lengths: Any = None,
        inputs: Any = None,
        future_inputs: Any = None,
        random_state: Any = None,
    ) -> Any:
        """The mean of the next `n_frames` after each sequence, over 32 sampled futures.

        With `n_samples`, that many futures themselves, on a new first axis.
        """
        arguments.check_count("n_samples", n_samples, 1, None)
        with self._working():
            form, data = self._read_causal(X, lengths, inputs)
            self._check_generation(len(data.lengths) * (n_samples or 1), n_frames)
            known = self._future_inputs(future_inputs, len(data.lengths), n_frames, "future_inputs")
            is_fixed = n_samples is None and random_state is None
            key = derive(self._key, "forecast") if is_fixed else self._fresh_key(random_state)
            parts = list(self._futures(data, known, key, n_samples or _FUTURES, n_samples is None))
            futures = torch.cat(parts).transpose(0, 1).flatten(1, 2).cpu().numpy()
            results = [self._as_future(form, future, n_frames) for future in futures]
        if n_samples is None:
            return results[0]
        return np.stack(results) if isinstance(results[0], np.ndarray) else results

    def _as_future(self, form: Any, values: Block, n_frames: int) -> Any:
        coding, lengths = self._coding, np.full(len(form.lengths), n_frames)
        values, frame = coding.decode(values), as_frame(form.joined)
        if frame is None:
            is_known = math.prod(form.joined.shape[1:]) == coding.width
            shape = form.joined.shape[1:] if is_known else coding.shape
            return form.split(values.reshape(-1, *shape), lengths)
        kind = frame_kind(form.parts[0] if form.parts else form.joined)
        parts = np.split(coding.arrange(values, frame), len(lengths) if form.parts else 1)
        tables = [coding.frame(kind, part, frame.columns) for part in parts]
        return tables if form.parts else tables[0]

    def stream(self, learn: bool = False) -> Stream:
        """Take one sequence a frame at a time, in constant memory. `learn` keeps training on it."""
        with self._working():
            self._check_causal()
            return Stream(self, learn)

"""A causal model that is given one frame at a time."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.estimators.base import given
from boltzkit.estimators.containers import as_array, as_labels
from boltzkit.storage.rows import Rows
from boltzkit.storage.sequences import Sequences

if TYPE_CHECKING:
    from boltzkit.estimators.forecasting import Forecaster

_ONE = np.ones(1, np.int64)
_FEWEST_LEARNED = 32


class Step:
    """What a stream makes of a frame.

    `features` are its hidden means. `prediction` is the mean of the frame that comes next, or None
    if that frame's known inputs were not given.
    """

    def __init__(
        self, features: NDArray[np.float32], prediction: NDArray[Any] | None,
        score: Callable[[], float],
    ) -> None:  # fmt: skip
        self.features, self.prediction, self._score = features, prediction, score

    @cached_property
    def log_likelihood(self) -> float:
        """log p(frame | past), which takes an AIS run and so is worked out only when asked for."""
        return self._score()


class Stream:
    """With `learn`, the model itself takes a `partial_fit` step on each stretch of frames."""

    def __init__(self, model: Forecaster, learn: bool) -> None:
        self._model, self._learns, self._follower = model, learn, model._follower()
        self._no_inputs = model._tensor(np.zeros((1, 0)))
        self._seen: list[tuple[NDArray[np.float32], NDArray[np.float32]]] = []
        self._stretch = max(_FEWEST_LEARNED, given(model.window, 0))

    def _inputs(self, inputs: Any, name: str) -> Tensor:
        model = self._model
        if inputs is None and model._coding.n_inputs == 0:
            return self._no_inputs
        return model._tensor(model._inputs(model._coding, _as_row(inputs), _ONE, name))

    def step(self, frame: Any, inputs: Any = None, next_inputs: Any = None) -> Step:
        """Take the next frame, in which NaN marks a missing value, with its known inputs."""
        model, coding = self._model, self._model._coding
        with model._working():
            rows = coding.rows(_as_row(frame), type(model).__name__)
            known, block = self._inputs(inputs, "inputs"), rows.take(slice(None))
            can_predict = next_inputs is not None or coding.n_inputs == 0
            coming = self._inputs(next_inputs, "next_inputs") if can_predict else None
            features, coded_score = self._follower.take(model._tensor(block), known, rows.has_gaps)
            if self._learns:
                self._learn(block, known.cpu().numpy())
            prediction = None
            if coming is not None:
                prediction = coding.decode(self._follower.predict(coming).cpu().numpy())
                prediction = coding.arrange(prediction, _as_row(frame))[0]

        def score() -> float:
            with model._working():
                return coded_score() + float(coding.log_jacobians(Rows(block, has_gaps=True))[0])

        return Step(features[0].cpu().numpy().copy(), prediction, score)

    def _learn(self, frame: NDArray[np.float32], inputs: NDArray[np.float32]) -> None:
        self._seen.append((frame, inputs))
        if len(self._seen) < self._stretch:
            return
        frames, known = (np.concatenate(parts) for parts in zip(*self._seen, strict=True))
        data = Sequences(
            Rows(frames, has_gaps=bool(np.isnan(frames).any())), known, 0 * _ONE, len(frames) * _ONE
        )
        self._model._learn_online(self._model._coding, data)
        self._seen.clear()
        self._follower.load(self._model._tensors())


def _as_row(values: Any) -> Any:
    """One frame, or its inputs, as data with a single row."""
    if values is None:
        return None
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values[None]
    if isinstance(values, Mapping) or hasattr(values, "to_frame"):
        import pandas as pd

        return pd.DataFrame([dict(values)] if hasattr(values, "keys") else [list(values)])
    if hasattr(values, "columns") and len(values) != 1:
        raise ValueError(f"A stream takes one frame at a time, not {len(values)} rows.")
    if hasattr(values, "columns"):
        return values
    if isinstance(values, str) or as_labels([values]) is not None:
        return as_labels([values])
    return values.toarray().reshape(1, -1) if hasattr(values, "toarray") else as_array(values)[None]

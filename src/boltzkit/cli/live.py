"""One frame at a time, as `boltzkit watch` takes them."""

from collections import deque
from typing import Any

import numpy as np
import pandas as pd

from boltzkit import alarms, io
from boltzkit.cli import reading, thresholds


class Follower:
    def __init__(self, model: Any, learn: bool) -> None:
        self._stream = reading.method_of(model, "stream", "a causal model")(learn)
        self._model, self._recipe = model, io.Recipe.of(model)
        self._alarm = self._recipe.alarm
        smooth = int(self._alarm["smooth"]) if self._alarm else 1
        self._recent = deque[float](maxlen=smooth)
        self._to_settle = thresholds.n_unsettled(model, smooth)

    def _split(self, given: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The frame as a table of one row, its known inputs, and what only passes through."""
        names, inputs = list(self._model._coding.names), self._recipe.inputs
        if not isinstance(given, dict):
            values = np.array(given, object).ravel().tolist()
            if len(values) != len(names) + len(inputs):
                raise ValueError(f"it has {len(values)} values, not {len(names) + len(inputs)}.")
            given = dict(zip(map(str, [*names, *inputs]), values, strict=True))
        if absent := [name for name in [*names, *inputs] if str(name) not in given]:
            raise ValueError(f"it lacks {absent[0]!r}. Give null for a gap.")
        cells = [given.pop(str(name)) for name in names]
        frame = pd.DataFrame([[np.nan if cell is None else cell for cell in cells]], columns=names)
        return frame, [given.pop(str(name)) for name in inputs] or None, given

    def __call__(self, given: Any) -> dict[str, Any]:
        frame, inputs, facts = self._split(given)
        step = self._stream.step(frame, inputs)
        (own,) = alarms.as_surprise(self._model, frame, np.array([step.log_likelihood]))
        self._recent.append(own)
        facts["surprise"] = own if np.isnan(own) else float(np.nanmean(self._recent))
        if self._alarm:
            facts["alarm"] = int(
                self._to_settle <= 0 and facts["surprise"] > self._alarm["threshold"]
            )
        self._to_settle -= 1
        if step.prediction is None:  # The next frame's inputs are not known yet.
            return facts
        guess = np.asarray(step.prediction, object).ravel().tolist()
        is_named = self._model._coding.columns is not None
        return facts | {"next": dict(zip(frame, guess, strict=True)) if is_named else guess}

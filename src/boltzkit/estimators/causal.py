"""The methods of every causal sequence model. Only `denoise` looks ahead."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.forecasting import Forecaster
from boltzkit.evaluation import filtering, frames
from boltzkit.evaluation.following import FilterFollower, Follower
from boltzkit.evaluation.frames import Frames
from boltzkit.fitting.sequence_tasks import CausalTask
from boltzkit.inference import conditional
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.partition import Effort
from boltzkit.machine import HIDDEN
from boltzkit.models import prediction
from boltzkit.models.causal import Causal, Filter
from boltzkit.models.histories import History, Inputs
from boltzkit.models.rbm import Restricted
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences

_SAMPLING_SWEEPS = 50
_WIDEST_TREND = 2048


@dataclass(repr=False, eq=False, kw_only=True)
class CausalEstimator(Forecaster):
    """Trained by CD-k, because every frame has a machine of its own."""

    @abstractmethod
    def _histories(self, coding: Coding) -> list[History]: ...

    def _trend_order(self) -> int:
        """How far back the links between visible frames reach, where there are any."""
        return 0

    def _check_arguments(self) -> None:
        if self.n_chains != "auto":
            raise ValueError(
                "A causal model starts one chain at each frame, so n_chains must be 'auto'."
            )
        super()._check_arguments()

    def _frame(self, coding: Coding) -> Restricted:
        frame, order = super()._frame(coding), self._trend_order()
        has_trend = 0 < frame.n_reals * (order + 1) <= _WIDEST_TREND - coding.n_inputs
        return replace(frame, n_stages=order + 1) if has_trend else frame

    def _structure(self, coding: Coding) -> Causal:
        histories = [Inputs()] * (coding.n_inputs > 0) + self._histories(coding)
        return Causal(self._frame(coding), coding.n_inputs, tuple(histories))

    def _prepare(self, coding: Coding, data: Sequences) -> tuple[CausalTask, Lanes]:
        model, habits = self._structure(coding), self._habits(coding)
        window, batch_size = (
            given(self.window, habits.window),
            given(self.batch_size, habits.batch_size),
        )
        specs = model.specs().values()
        of_frame = sum(spec.size // spec.width + spec.width for spec in specs)
        n_frames = min(batch_size * window, 2 * data.n_frames)
        needed = 9 * sum(spec.size for spec in specs) + 4 * n_frames * of_frame
        arguments.check_memory(needed, f"Fitting this {type(self).__name__}")
        task = CausalTask(model, window, batch_size, self._device())
        return task, task.lanes(data)

    def _filter(self, side: int | None = None) -> Filter:
        def make() -> Filter:
            return Filter(self._model, self._tensors(), side)

        return self._keep(f"filter {side}", make, is_view=True)

    def _each_frame(
        self,
        data: Sequences,
        width: int,
        function: Callable[[Frames], Any],
        dtype: Any = np.float32,
    ) -> Any:
        result = np.empty((len(data.frames), width), dtype)
        for part in frames.walk(self._filter(), data, self._key):
            values = function(part)
            result[part.places] = values.cpu().numpy() if isinstance(values, Tensor) else values
        return result

    def transform(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """The hidden means of each frame, given it and the frames before it."""
        with self._working():
            form, data = self._read(X, lengths, inputs)
            if not data.frames.has_gaps:
                return form.split(frames.features(self._filter(HIDDEN), data))

            def features(part: Frames) -> Tensor:
                return conditional.features(part.machine, part.visible, self._key)

            return form.split(self._each_frame(data, self._n_features_out, features))

    def _predictions(self, data: Sequences) -> Block:
        predict, width = prediction.Predictor(self._key), self._model.frame.n_visible
        return self._each_frame(data, width, lambda part: predict(part.machine))

    def _residuals(self, data: Sequences) -> Block:
        def standardise(part: Frames) -> Tensor:
            return prediction.residuals(part.machine, part.visible, self._key)

        return self._each_frame(data, self._model.frame.n_visible, standardise)

    def impute(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """`X` with each NaN set to its mean, given the past and the rest of its frame."""
        with self._working():
            form, data = self._read(X, lengths, inputs)
            filled = self._each_frame(data, self._model.frame.n_visible, lambda part: part.filled)
            return form.split(self._coding.fill(form.joined, filled))

    def _scores_and_errors(self, data: Sequences) -> Doubles:
        def scores(part: Frames) -> Doubles:
            rows = part.machine, part.visible, part.times
            return np.column_stack(frames.log_likelihoods(*rows, self._key, Effort()))

        return self._each_frame(data, 2, scores, np.float64).T

    def _frame_scores(self, data: Sequences) -> Doubles:
        return self._scores_and_errors(data)[0]

    def _totals(self, data: Sequences) -> tuple[Doubles, float, str]:
        values, errors = self._scores_and_errors(data)
        totals = data.sums(values + self._coding.log_jacobians(data.frames))
        return totals, float(np.linalg.norm(errors)), "ais" if errors.any() else "exact"

    def _unseen_error(self, data: Sequences) -> float:
        return frames.audit(self._filter(), data, self._key)

    def _denoised(self, data: Sequences, layer: int) -> Block:
        clean = np.empty((len(data.frames), self._model.frame.n_visible), np.float32)
        filtering.denoise(self._filter(), data, clean, self._key)
        return clean

    def sample(
        self,
        n_sequences: int = 1,
        n_frames: int = 100,
        *,
        inputs: Any = None,
        n_steps: int = _SAMPLING_SWEEPS,
        history: str = "filtered",
        random_state: Any = None,
    ) -> Any:
        """New sequences, with `n_steps` Gibbs sweeps for each frame.

        The model that `score` measures carries "filtered" hidden means forward; the thesis
        generates with a "sampled" history. A model fitted on grey levels gives grey levels.
        """
        arguments.check_count("n_steps", n_steps)
        arguments.check_choice("history", history, ("filtered", "sampled"))
        with self._working():
            self._check_generation(n_sequences, n_frames)
            model, known = (
                self._filter(),
                self._future_inputs(inputs, n_sequences, n_frames, "inputs"),
            )
            steps = prediction.generate(
                model, model.start(n_sequences), known, self._fresh_key(random_state), n_steps,
                is_grey=self._coding.is_grey, totals=self._coding.book.totals,
                sampled_history=history == "sampled",
            )  # fmt: skip
            return self._as_sequences(torch.stack(list(steps), 1))

    def _futures(
        self, data: Sequences, known: Tensor, key: int, n_futures: int, as_mean: bool
    ) -> Iterator[Tensor]:
        model = self._filter()
        states = frames.last_states(model, data, self._key)
        for rows in row_blocks(len(known), 8 * n_futures * self._coding.book.n_units):
            which = torch.arange(rows.start, rows.stop).repeat_interleave(n_futures)
            # For a mean, all sequences share their noise, so none depends on the others.
            streams = np.arange(rows.start * n_futures, rows.stop * n_futures)
            steps = prediction.generate(
                model, [state[which] for state in states], known[which], key, _SAMPLING_SWEEPS,
                is_grey=self._coding.is_grey, totals=self._coding.book.totals,
                streams=streams % n_futures if as_mean else streams, as_means=as_mean,
            )  # fmt: skip
            kept = [conditional.average_chains(f, n_futures) if as_mean else f for f in steps]
            yield torch.stack(kept, 1).unflatten(0, (rows.stop - rows.start, -1))

    def _follower(self) -> Follower:
        return FilterFollower(self._filter(), self._key)

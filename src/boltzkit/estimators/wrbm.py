"""The windowed RBM, as an estimator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.coding import PLENTY, Coding
from boltzkit.estimators.sequence_base import SequenceEstimator
from boltzkit.estimators.sequence_fit import Habits
from boltzkit.evaluation.lengths import PartitionByLength
from boltzkit.evaluation.likelihood import log_marginals
from boltzkit.fitting.sequence_tasks import WindowedTask
from boltzkit.inference import conditional, denoising, partition, sampling
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import streams_for
from boltzkit.inference.partition import Effort
from boltzkit.machine import Machine
from boltzkit.models.windowed import Windowed
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.order import Indices
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences, spans

_FINEST_STRIDE = 16
# Blocks are this many times smaller than usual, so that their windows stay in the cache.
_CROWDING = 4


@dataclass(repr=False, eq=False, kw_only=True)
class WRBM(SequenceEstimator):
    """The windowed RBM (Sutskever 2007, chapter 5): one undirected machine over a whole sequence.

    Parameters
    ----------
    order : int
        A hidden frame sees one visible frame and the `order` before it.
    lateral_order : int
        A visible frame is linked to the `lateral_order` before it.
    stride : int or Fraction
        Visible frames for each hidden frame. Above 1, this is the multigrid WRBM.
    solver : {"auto", "pcd", "cd"}

    See `SequenceEstimator` and `Estimator` for the other parameters.
    """

    order: int = 4
    lateral_order: int = 1
    stride: Any = 1
    solver: str = "auto"

    @property
    def _stride(self) -> Fraction:
        return Fraction(str(self.stride))

    def _check_own_arguments(self) -> None:
        arguments.check_count("order", self.order, 0)
        arguments.check_count("lateral_order", self.lateral_order, 0)
        arguments.check_choice("solver", self.solver, ("auto", "pcd", "cd"))
        # A longer stride would leave frames that no hidden unit sees.
        arguments.check_real("stride", self.stride, f"[1, {self.order + 1}]")
        if self._stride.denominator > _FINEST_STRIDE:
            raise ValueError(
                f"stride must be a simple fraction, like Fraction(4, 3), not {self.stride}."
            )

    def _structure(self, coding: Coding) -> Windowed:
        if coding.n_inputs:
            raise ValueError("A WRBM takes no known inputs. Use a causal model, such as CRBM.")
        return Windowed(self._frame(coding), self.order, self.lateral_order, self._stride)

    def _habits(self, coding: Coding) -> Habits:
        period, reach = self._stride.numerator, max(self.order, self.lateral_order) + 1
        frame = self._frame(coding)
        size = float(np.clip((frame.n_visible * frame.n_hidden / 8e4) ** -0.25, 0.5, 8))
        rate = 2e-3 * size / frame.span
        return Habits(math.ceil(4 * reach / period) * period, 16, rate, (2, 10), prior=3.0)

    def _prepare(self, coding: Coding, data: Sequences) -> tuple[WindowedTask, Lanes]:
        model, habits = self._structure(coding), self._habits(coding)
        window = given(self.window, habits.window)
        if coding.n_rows != PLENTY:
            window = min(window, int(data.lengths.max()))
        batch_size = given(self.batch_size, habits.batch_size_for(window))
        n_chains = given(self.n_chains, batch_size)
        of_frame = (
            self.order + self.lateral_order + 6
        ) * coding.book.n_units + 6 * self.n_components
        needed = 9 * sum(s.size for s in model.specs().values()) + n_chains * window * of_frame
        arguments.check_memory(needed, "Fitting this WRBM")
        task = WindowedTask(
            model, window, None if self.solver == "cd" else n_chains, self._device()
        )
        return task, task.lanes(data)

    def _by_length(self, data: Sequences) -> Iterator[tuple[Indices, Machine, Tensor]]:
        """Blocks of sequences of one length: their numbers, their machine and their frames."""
        parameters = self._tensors()
        for alike in data.alike():
            length = int(data.lengths[alike[0]])
            machine = self._model.machine(parameters, length)
            for rows in row_blocks(
                len(alike), _CROWDING * (self._model.order + 2) * machine.n_units
            ):
                values = data.side_by_side(alike[rows], 0, length)[2]
                yield alike[rows], machine, self._tensor(values).flatten(1)

    def _each_sequence(
        self,
        data: Sequences,
        lengths: Indices,
        width: int,
        function: Callable[[Machine, Tensor], Tensor],
    ) -> Block:
        result, starts = np.empty((lengths.sum(), width), np.float32), np.cumsum(lengths) - lengths
        for which, machine, visible in self._by_length(data):
            values = function(machine, visible).cpu().numpy()
            if which[-1] - which[0] < len(which):
                result[starts[which[0]] :][: values.size // width] = values.reshape(-1, width)
            else:
                result[spans(starts[which], lengths[which])] = values.reshape(-1, width)
        return result

    def transform(self, X: Any, *, lengths: Any = None) -> Any:
        """The hidden means: `ceil(n_frames / stride)` rows for each sequence."""
        with self._working():
            form, data = self._read(X, lengths, None)
            counts = np.array(
                [self._model.n_hidden_frames(n) for n in data.lengths.tolist()], np.int64
            )
            means = self._each_sequence(
                data,
                counts,
                self._n_features_out,
                lambda m, v: conditional.features(m, v, self._key),
            )
            return form.split(means, counts)

    def impute(self, X: Any, *, lengths: Any = None) -> Any:
        """`X` with each NaN set to its mean, given all the rest of its sequence."""
        with self._working():
            form, data = self._read(X, lengths, None)
            filled = self._each_sequence(
                data,
                data.lengths,
                self._coding.book.n_units,
                lambda m, v: conditional.fill(m, v, self._key),
            )
            return form.split(self._coding.fill(form.joined, filled))

    def _denoised(self, data: Sequences, layer: int) -> Block:
        return self._each_sequence(
            data, data.lengths, self._coding.book.n_units, partial(denoising.denoise, key=self._key)
        )

    def _totals(self, data: Sequences) -> tuple[Doubles, float, str]:
        (totals, errors), effort = np.zeros((2, len(data.lengths))), Effort(n_steps=(100, 400))
        has_totals = bool(self._coding.book.totals)
        for which, machine, visible in self._by_length(data):
            totals[which], errors[which] = log_marginals(machine, visible, self._key, effort)
            if has_totals:  # Z depends on the size of every frame's bag.
                streams = streams_for(visible.cpu().numpy())
                own, error = partition.of_each_row(
                    machine.sized_like(visible), self._key, streams, Effort()
                )
                totals[which], errors[which] = totals[which] - own, np.hypot(errors[which], error)
        by_length = PartitionByLength(self._model, self._tensors(), self._key)
        log_z, stderr, method = (0.0, 0.0, "exact") if has_totals else by_length(data.lengths)
        totals += data.sums(self._coding.log_jacobians(data.frames)) - log_z
        method = method.replace("exact", "ais") if errors.any() else method
        return totals, float(np.hypot(stderr, np.linalg.norm(errors))), method

    def sample(
        self,
        n_sequences: int = 1,
        n_frames: int = 100,
        *,
        n_steps: int = 1000,
        random_state: Any = None,
    ) -> Any:
        """New sequences, annealed over `n_steps` sweeps. A model of grey levels gives those."""
        arguments.check_count("n_steps", n_steps)
        with self._working():
            self._check_generation(n_sequences, n_frames)
            machine, key = (
                self._model.machine(self._tensors(), n_frames),
                self._fresh_key(random_state),
            )
            if usual := self._coding.book.totals:
                totals = np.random.default_rng(key).choice(usual, (n_sequences, n_frames))
                machine = machine.with_totals(self._tensor(totals))
            frames = sampling.sample_unweighted(
                machine, n_sequences, key, n_steps, self._coding.is_grey
            )
            return self._as_sequences(machine.decode(frames).unflatten(1, (n_frames, -1)))

"""Stacks of sequence models, as estimators."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from boltzkit.estimators import arguments, stack_fit
from boltzkit.estimators.base import given
from boltzkit.estimators.codebook import Codebook
from boltzkit.estimators.coding import PLENTY, Coding
from boltzkit.estimators.deep_fit import check_fine_tune
from boltzkit.estimators.forecasting import Forecaster
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.sequence_base import SequenceEstimator
from boltzkit.estimators.sequence_fit import Habits, Supply
from boltzkit.estimators.temporal import CRBM, RNNRBM, RTRBM, TRBM
from boltzkit.estimators.wrbm import WRBM
from boltzkit.evaluation.following import Follower, StackFollower
from boltzkit.evaluation.stacked import StackWalk
from boltzkit.fitting import thesis
from boltzkit.fitting.stack_task import StackTask
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import derive
from boltzkit.models import dreams, reconstruction, stack
from boltzkit.models.foresight import Foresight
from boltzkit.storage.lanes import Lanes
from boltzkit.storage.rows import Block
from boltzkit.storage.sequences import Sequences

_PATHS, _SAMPLING_STEPS, _LATERAL_SWEEPS = 4, 1000, 50
_TOP_FRAMES, _CAUSAL_FRAMES, _RECURSIVE_FRAMES, _BATCH_FRAMES, _FEWEST_CUTS = 16, 32, 256, 192, 4
_RATE, _CAUSAL_RATE, _SWEEPS, _CHAIN_FRAMES = 3e-3, 2e-3, (5, 10), 256
# Sleep does not climb the bound, and at full rate undoes what greedy training gave recognition.
_RECOGNITION_RATE = 0.05
# What a layer leaves at its default, it takes from the stack.
_INHERITED = "n_iter", "learning_rate", "batch_size", "n_gibbs_steps", "weight_decay"


@dataclass(repr=False, eq=False, kw_only=True)
class StackEstimator(Forecaster):
    """Layers are trained one by one, each with its own arguments, and then all together.

    Parameters
    ----------
    fine_tune : {"contrastive-wake-sleep", "wake-sleep", None}
    pretrain : bool
        Without it, fine-tuning starts from small random weights.
    warm_start : bool
        Whether `fit` on a fitted stack goes on from its weights, with fine-tuning alone.
    optimiser : {"adam", "thesis"}
        "thesis" is its momentum, rates and numbers of updates (7.3).

    `window`, `n_chains` and `history_` belong to the fine-tuning. See `SequenceEstimator` and
    `Estimator` for the other parameters.
    """

    # The layers have these.
    n_components: ClassVar[None] = None  # type: ignore[assignment, misc]
    hidden: ClassVar[str] = "auto"  # type: ignore[misc]

    fine_tune: str | None = "contrastive-wake-sleep"
    pretrain: bool = True
    warm_start: bool = False
    optimiser: str = "adam"

    _is_recursive: ClassVar[bool] = False

    @abstractmethod
    def _layers(self) -> list[Any]:
        """An estimator for each set of weights, from the data up."""

    def _check_size(self) -> None:
        layers = self._layers()
        for k, layer in enumerate(layers, 1):
            is_on_top = isinstance(layer, RNNRBM) and k == len(layers)
            if not (is_on_top or isinstance(layer, TRBM | CRBM | RTRBM | WRBM)):
                raise ValueError(
                    f"A layer must be a TRBM, CRBM, RTRBM or WRBM, or on top an RNNRBM, but layer "
                    f"{k} is {layer!r}. For rows, use DBN."
                )
            layer._check_arguments()
            arguments.check_choice(f"hidden of layer {k}", layer.hidden, ("auto", "bernoulli"))
            for name in ("visible", "covariance", "augment"):
                if getattr(layer, name) not in ("auto", None):
                    raise ValueError(f"Give {name}= to the stack, and not to its layer {k}.")

    def _check_own_arguments(self) -> None:
        self._check_size()
        check_fine_tune(self.fine_tune)
        arguments.check_choice("optimiser", self.optimiser, ("adam", "thesis"))
        if self.fine_tune is None and not self.pretrain:
            raise ValueError("With fine_tune=None and pretrain=False, nothing would be learned.")

    def _coded_layers(self, coding: Coding) -> list[tuple[SequenceEstimator, Coding]]:
        """Copies of the layers as they are fitted, each with the coding of the layer below it."""
        found: list[tuple[SequenceEstimator, Coding]] = []
        for layer in map(clone, self._layers()):
            shared = {name: given(getattr(layer, name), getattr(self, name)) for name in _INHERITED}
            found.append((layer.set_params(device=self.device, **shared), coding))
            width = layer.n_components
            coding = replace(coding, shape=(width,), book=Codebook(width), has_gaps=False)
        found[0][0].set_params(covariance=self.covariance)
        return found

    def _structure(self, coding: Coding) -> stack.Stacked:
        models = (layer._structure(own) for layer, own in self._coded_layers(coding))
        return stack.Stacked(tuple(models), self._is_recursive)

    def _window(self, model: stack.Stacked) -> int:
        if self.optimiser == "thesis":
            return thesis.WINDOW
        if self._is_recursive:
            return _RECURSIVE_FRAMES
        return _CAUSAL_FRAMES if model.is_causal else _TOP_FRAMES * model.period(1)

    def _is_untrained(self) -> bool:
        """Whether fine-tuning meets levels that greedy training has not shaped."""
        return self._is_recursive or not self.pretrain

    def _habits(self, coding: Coding) -> Habits:
        model = self._structure(coding)
        window = given(self.window, self._window(model))
        size = float(np.clip((model.widths[0] * model.widths[1] / 8e4) ** -0.25, 0.5, 8))
        rate = (_CAUSAL_RATE if model.is_causal else _RATE) * size / model.frame.span
        rate *= 1 + self._is_untrained()
        return Habits(window, max(_FEWEST_CUTS, _BATCH_FRAMES // window), rate, _SWEEPS, prior=3.0)

    def _prepare(self, coding: Coding, data: Sequences) -> tuple[StackTask, Lanes]:
        model, habits = self._structure(coding), self._habits(coding)
        window = habits.window
        if coding.n_rows != PLENTY or self._is_recursive:
            window = min(window, int(data.lengths.max()))
        batch_size = given(self.batch_size, habits.batch_size_for(window))
        n_floats = 18 * sum(spec.size for spec in model.specs().values())
        n_floats += (data.n_frames + 40 * batch_size * window) * sum(model.widths[1:])
        arguments.check_memory(n_floats, f"Fitting this {type(self).__name__}")
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            self._check_unchanged()
        layers = dict(enumerate(self._layers(), 1))
        decays = {k: own.weight_decay for k, own in layers.items() if own.weight_decay != "auto"}
        n_chains = int(np.clip(_CHAIN_FRAMES * model.period(window) // window, batch_size, 100))
        task = StackTask(
            model, window, given(self.n_chains, n_chains), self.fine_tune != "wake-sleep",
            1 if self._is_untrained() else _RECOGNITION_RATE, decays,
            self._device(), self.parameters_ if is_warm else None,
        )  # fmt: skip
        return task, task.lanes(data)

    def _learn_coding(self, form: Any, inputs: Any, is_chunk: bool = False) -> Any:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return super()._learn_coding(form, inputs, is_chunk)
        self.layout_ = form.describe()
        return self._coding, self._read(form.joined, form.lengths, inputs)[1]

    def _job(self, coding: Coding, supply: Supply) -> Job:
        return stack_fit.stack_job(self, coding, supply, super()._job(coding, supply))

    def partial_fit(self, X: Any, y: Any = None, *, lengths: Any = None, inputs: Any = None) -> Any:
        """Go on fine-tuning, with one pass over more sequences. A first call is a `fit`."""
        learn = super().partial_fit if self.__sklearn_is_fitted__() else self.fit
        return learn(X, y, lengths=lengths, inputs=inputs)

    def _walk(self, layer: int | None = None) -> StackWalk:
        def make() -> StackWalk:
            return StackWalk(self._model, self._tensors(), self._key, layer)

        return self._keep(f"walk {layer}", make, is_view=True)

    def _depth(self, data: Sequences) -> int:
        return len(self._model.route(int(data.lengths.max())))

    def _each_frame(
        self,
        walk: StackWalk,
        data: Sequences,
        function: Callable[..., Tensor],
        may_pad: bool = True,
    ) -> Block:
        out = np.empty((data.n_frames, self._model.frame.n_visible), np.float32)
        return walk.gather(data, out, data.lengths, function, may_pad)

    def transform(self, X: Any, layer: int = -1, *, lengths: Any = None, inputs: Any = None) -> Any:
        """The means of a hidden layer, counted from 1, or back from the top with -1."""
        with self._working():
            form, data = self._read(X, lengths, inputs)
            layer = arguments.check_layer(layer, depth := self._depth(data))
            walk = self._walk(None if layer == depth else layer)
            counts = walk.lengths_above(data.lengths)
            out = np.empty((counts.sum(), walk.stack(int(data.lengths.max())).n_hidden), np.float32)
            return form.split(walk.gather(data, out, counts, walk.features), counts)

    def impute(self, X: Any, *, lengths: Any = None, inputs: Any = None) -> Any:
        """`X` with means in its gaps. A causal stack does not look ahead for them."""
        with self._working():
            (form, data), walk = self._read(X, lengths, inputs), self._walk()
            return form.split(
                self._coding.fill(form.joined, self._each_frame(walk, data, walk.fill))
            )

    def _denoised(self, data: Sequences, layer: int) -> Block:
        denoise = partial(reconstruction.denoise, key=self._key)
        return self._each_frame(self._walk(layer), data, denoise, may_pad=False)

    def _totals(self, data: Sequences) -> tuple[Doubles, float, str]:
        totals, stderr = self._walk().bounds(data, _PATHS)
        totals += data.sums(self._coding.log_jacobians(data.frames))
        return totals, stderr, "variational bound"

    def _dream(self, model: stack.Stack, shape: tuple[int, int], key: int, n_steps: int) -> Tensor:
        (n_sequences, n_frames), usual = shape, self._coding.book.totals
        totals = self._tensor(np.random.default_rng(key).choice(usual, shape)) if usual else None
        highest = dreams.sample_top(
            model.top, n_sequences, model.lengths(n_frames)[-2], key, n_steps
        )
        is_grey = self._coding.is_grey
        return dreams.descend(model, highest, n_frames, key, _LATERAL_SWEEPS, totals, is_grey)[0]

    def sample(
        self,
        n_sequences: int = 1,
        n_frames: int = 100,
        *,
        inputs: Any = None,
        n_steps: int = _SAMPLING_STEPS,
        random_state: Any = None,
    ) -> Any:
        """New sequences, from the top down. A model of grey levels gives grey levels.

        A windowed top is annealed over `n_steps` sweeps, and a causal one takes a twentieth of
        them for each frame.
        """
        arguments.check_count("n_steps", n_steps)
        with self._working():
            self._check_generation(n_sequences, n_frames)
            known = self._future_inputs(inputs, n_sequences, n_frames, "inputs")
            model, key = self._walk().stack(n_frames).given(known), self._fresh_key(random_state)
            return self._as_sequences(self._dream(model, (n_sequences, n_frames), key, n_steps))

    def _check_causal(self) -> None:
        if not self._model.is_causal:
            raise ValueError("This needs a stack of causal layers, but a WRBM looks ahead.")

    def _predictions(self, data: Sequences) -> Block:
        walk, foresight = self._walk(), Foresight(self._key)

        def predict(model: stack.Stack, frames: Tensor) -> Tensor:
            return foresight.means(model.machines(walk.fill(model, frames))).view(frames.shape)

        return self._each_frame(walk, data, predict)

    def _residuals(self, data: Sequences) -> Block:
        walk, foresight = self._walk(), Foresight(self._key)

        def standardise(model: stack.Stack, frames: Tensor) -> Tensor:
            machines = model.machines(walk.fill(model, frames))
            return foresight.residuals(machines, frames.flatten(0, 1)).view(frames.shape)

        return self._each_frame(walk, data, standardise)

    def _frame_scores(self, data: Sequences) -> Doubles:
        scores = np.empty(data.n_frames)
        for which, weights in self._walk().log_weights(data, _PATHS):
            places, exists = data.side_by_side(which, 0, weights.shape[2])[:2]
            scores[places[exists]] = weights.mean(1)[exists]
        return scores

    def _futures(
        self, data: Sequences, known: Tensor, key: int, n_futures: int, as_mean: bool
    ) -> Iterator[Tensor]:
        walk, n_frames = self._walk(), known.shape[1]
        for number, inputs in enumerate(known.split(1)):
            model = walk.stack(1)
            for _, own, frames in walk.blocks(data.select([number])):
                model = own.follow(walk.fill(own, frames))[0]
            model = model.given(inputs).take(torch.zeros(n_futures, dtype=torch.int64))
            # For a mean, all sequences share their noise, so none depends on the others.
            own_key = key if as_mean else derive(key, number)
            futures = self._dream(model, (n_futures, n_frames), own_key, _SAMPLING_STEPS)[None]
            yield futures.mean(1, keepdim=True) if as_mean else futures

    def _follower(self) -> Follower:
        return StackFollower(self._model, self._tensors(), self._key, _PATHS)


@dataclass(repr=False, eq=False, kw_only=True)
class Stack(StackEstimator):
    """Any mix of sequence models, each on the hidden layer of the one before (thesis 4.4 to 6.5).

    `layers` lists two or more, from the data up. See `StackEstimator` for the other parameters.
    """

    layers: Any = field(default=None, kw_only=False)

    def _layers(self) -> list[Any]:
        layers = [TRBM(), TRBM()] if self.layers is None else self.layers
        if not isinstance(layers, list | tuple) or len(layers) < 2:
            raise ValueError(f"layers must list two or more sequence models, not {layers!r}.")
        return list(layers)


@dataclass(repr=False, eq=False, kw_only=True)
class RecursiveStack(StackEstimator):
    """The thesis's recursive multigrid model (5.5), whose depth grows as the log of the length.

    Above the `first` layers, the `shared` WRBM is repeated until one of its windows covers what is
    left. On top is a WRBM of the same shape. See `StackEstimator` for the other parameters.
    """

    first: Any = field(default=None, kw_only=False)
    shared: Any = field(default=None, kw_only=False)

    _is_recursive = True

    def _layers(self) -> list[Any]:
        shared = WRBM(stride=2) if self.shared is None else self.shared
        if not isinstance(shared, WRBM) or shared.stride == 1:
            raise ValueError(f"shared must be a WRBM with a stride above 1, not {shared!r}.")
        first = [clone(shared)] if self.first is None else self.first
        if not isinstance(first, list | tuple) or not first:
            raise ValueError(f"first must list one or more sequence models, not {first!r}.")
        if (size := getattr(first[-1], "n_components", None)) != shared.n_components:
            raise ValueError(
                f"shared is stacked on itself, so the last of first needs as many hidden units: "
                f"{shared.n_components}, not {size}."
            )
        return [*first, shared, shared]

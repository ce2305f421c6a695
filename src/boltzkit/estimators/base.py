"""What all estimators share: arguments, threads, noise, and the outline of a fit."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from boltzkit.estimators import agreement, arguments, jobs, notebook, placing, saving
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.keeping import Kept
from boltzkit.fitting.progress import progress_bar
from boltzkit.inference.keys import derive
from boltzkit.kernels.compiler import clock
from boltzkit.kernels.parallel import threads
from boltzkit.storage import ranks
from boltzkit.storage.atomic import PathLike, check_writable
from boltzkit.storage.model_file import Arrays

_COUNT_TYPES = int | np.integer | None


def given(value: Any, default: Any) -> Any:
    return default if isinstance(value, str) and value == "auto" else value


def _is_shared(array: Any) -> bool:
    """Whether a tensor can use the array's own memory."""
    return isinstance(array, np.ndarray) and array.dtype == np.float32 and array.flags.carray


@dataclass(repr=False, eq=False, kw_only=True)
class Estimator(BaseEstimator, ABC):
    """The base of every model. As a dataclass, its `__init__` only stores the arguments.

    Parameters
    ----------
    n_components : int
        The number of hidden units.
    n_iter : int or "auto"
        Epochs. A given number is run in full, unless `max_time` ends first.
    max_time : float or None
        Seconds for all of `fit`, compilation aside. The learning rate schedule stretches to fit.
    learning_rate : float or "auto"
        Adam's peak rate.
    batch_size, n_chains, n_gibbs_steps : int or "auto"
        The rows or sequences, the persistent chains and the sweeps of one update.
    weight_decay : float or "auto"
        The L2 penalty on the mean log-likelihood.
    validation_fraction : float or "auto"
        The share of the data held out for the curve and for choosing; 0 holds none.
    checkpoint : path or None
        Where `fit` saves its state every 30 seconds, for `fit(..., resume=True)`.
    random_state : int, NumPy generator or None
    device : str or torch.device
    n_jobs : int or None
        Threads. None follows PyTorch's count, which is every core unless it was limited.
    verbose : bool or "auto"
        "auto" shows a progress bar on a terminal.
    """

    n_components: Any = field(default=256, kw_only=False)
    n_iter: Any = "auto"
    max_time: float | None = None
    learning_rate: Any = "auto"
    batch_size: Any = "auto"
    n_chains: Any = "auto"
    n_gibbs_steps: Any = "auto"
    weight_decay: Any = "auto"
    validation_fraction: Any = "auto"
    checkpoint: PathLike | None = None
    random_state: Any = None
    device: Any = "auto"
    n_jobs: int | None = None
    verbose: Any = "auto"

    @abstractmethod
    def _check_own_arguments(self) -> None: ...

    @abstractmethod
    def _arrays(self) -> Arrays:
        """The learned arrays, as a model file holds them."""

    @abstractmethod
    def _set_arrays(self, arrays: Arrays) -> None:
        """Take on learned arrays, after checking their shapes."""

    @abstractmethod
    def _saved_coding(self, saved: dict[str, Any]) -> Any:
        """The coding that a model file describes."""

    @abstractmethod
    def _facts(self) -> dict[str, Any]:
        """What `boltzkit info` says of the model's size and data."""

    def _check_size(self) -> None:
        arguments.check_count("n_components", self.n_components)

    def _check_arguments(self) -> None:
        self._check_size()
        for name in ("n_iter", "batch_size", "n_chains", "n_gibbs_steps"):
            arguments.check_count(name, getattr(self, name), 1, "auto")
        arguments.check_real("max_time", self.max_time, "(0, inf)", None)
        arguments.check_real("weight_decay", self.weight_decay, "[0, inf)", "auto")
        arguments.check_real("validation_fraction", self.validation_fraction, "[0, 1)", "auto")
        arguments.check_learning_rate(self.learning_rate)
        self._check_own_arguments()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coding")

    def __getstate__(self) -> dict[str, Any]:
        # The buffers of `partial_fit` are views of one another, which pickling would part.
        return {k: v for k, v in super().__getstate__().items() if k != "_online"}

    def _repr_html_inner(self) -> str:
        return notebook.summary_html(self) + str(super()._repr_html_inner())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            bundle["text/html"] = notebook.summary_html(self) + bundle["text/html"]
        return bundle

    def _threads(self, repeatable: bool = False) -> contextlib.AbstractContextManager[None]:
        if self.n_jobs == 0 or not isinstance(self.n_jobs, _COUNT_TYPES):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")
        return threads(self.n_jobs, repeatable=repeatable)

    @contextlib.contextmanager
    def _working(self, X: Any = None) -> Iterator[None]:
        """The setting of every method of a fitted model. Work that goes by its rows names them."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        with self._threads(), torch.set_grad_enabled(False), placing.for_rows(X):
            yield

    def _device(self) -> torch.device:
        return arguments.choose_device(self.device, self._watched)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        own = torch.from_numpy(
            array if _is_shared(array) else np.array(array, np.float32, order="C")
        )
        return own if (device := self._device()).type == "cpu" else own.to(device)

    def _watched(self) -> Arrays:
        """The arrays that users can change."""
        return {}

    def _keep[Result](
        self, name: str, make: Callable[[], Result], form: object = None, is_view: bool = False
    ) -> Result:
        """What `make` gives, kept while the weights, the device and `form` stay the same.

        With `is_view`, it holds nothing but the arrays as `_tensor` gives them.
        """
        arrays, place = self._watched(), self._device().type
        is_view = is_view and place == "cpu" and all(map(_is_shared, arrays.values()))
        return self._store.get(arrays, f"{name} on {place}", (self.device, form), make, is_view)

    def _fresh_key(self, random_state: Any = None) -> int:
        """Other noise on each call, in a sequence that the model's seed fixes."""
        if random_state is not None:
            return arguments.key_from(random_state)
        self._n_draws += 1
        return derive(self._draw_key, "draw", self._n_draws)

    def _adopt(self, coding: Any, key: int, arrays: Arrays) -> None:
        """Become a fitted model with no history."""
        for name in ("_online", "_early", "_tally", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._coding, self._key, self._draw_key, self._n_draws = coding, key, key, 0
        # `set_params` after a fit must not change what the saved arrays mean.
        self._fitted_with = saving.saved_arguments(self)
        self._store = Kept()
        self.history_: list[dict[str, float]] = []
        self.n_updates_, self.weight_decay_ = 0, 0.0
        self._set_arrays(arrays)

    def _length(self, n_items: int, batch_size: int, automatic: float) -> tuple[float, float]:
        """The updates and the seconds that a fit may take."""
        if self.n_iter != "auto":
            automatic = self.n_iter * math.ceil(ranks.team().n_batches(n_items, batch_size))
        elif self.max_time is not None:
            automatic = math.inf
        return automatic, self.max_time or math.inf

    def _placed(self, make: Callable[[], Job]) -> Job:
        """A job on the device that suits its size."""
        return placing.sized(self.device, make, lambda job: job.task)

    def _fit(self, resume: bool, prepare: Callable[[int], Job]) -> Self:
        """Run the job that `prepare` makes from a key."""
        started = clock()
        self._check_arguments()
        if self.__sklearn_is_fitted__():  # How the last fit's files were read no longer holds.
            self.__dict__.pop("_recipe", None)
        with ranks.together() as team, placing.marked(False):
            agreement.check_arguments(self, team)
            if self.checkpoint is not None and team.rank == 0:
                check_writable(self.checkpoint)
            resume = resume or (self.checkpoint is not None and ranks.n_restarts() > 0)
            saved = team.first(saving.read_checkpoint(self) if resume and not team.rank else None)
            key = saved.key if saved else team.first(arguments.key_from(self.random_state))
            verbose = team.rank == 0 and self.verbose
            with self._threads(repeatable=self.max_time is None), progress_bar(verbose) as show:
                job = prepare(key)
                agreement.check_job(job, team)
                if saved:
                    saved.check_data(job.fingerprint)
                with torch.no_grad():
                    jobs.run(self, job, key, started, saved, show)
        return self

    def _description(self) -> dict[str, Any]:
        return {
            "coding": asdict(self._coding),
            "key": self._key,
            "history": self.history_,
            "n_updates": self.n_updates_,
            "weight_decay": self.weight_decay_,
        }

    def _restore(self, description: dict[str, Any], arrays: Arrays) -> None:
        self._adopt(self._saved_coding(description["coding"]), int(description["key"]), arrays)
        self.history_, self.n_updates_ = description["history"], int(description["n_updates"])
        self.weight_decay_ = float(description["weight_decay"])
        if self.random_state is None:
            self._draw_key = arguments.key_from(None)

    def save(self, path: PathLike) -> None:
        """Write the model to a safetensors file. An old file is replaced only by a whole one.

        Of several ranks, the first alone writes.
        """
        with self._working():
            saving.write_model(self, path)

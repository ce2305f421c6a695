"""The causal sequence models, which differ only in what they keep of the past."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.causal import CausalEstimator
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.sequence_fit import Habits
from boltzkit.models.histories import HiddenLags, History, Recurrent, Start, VisibleLags
from boltzkit.models.rbm import Restricted

_CONNECTIONS = "vv", "vh", "hh"


def _scaled(rate: float, frame: Restricted) -> float:
    """Small machines need larger weights, and so larger steps."""
    return (
        rate
        * float(np.clip((frame.n_visible * frame.n_hidden / 8e4) ** -0.25, 0.5, 4))
        / frame.span
    )


def _prior(prior: float, frame: Restricted) -> float:
    """Standardised values are larger than bits, and a tight prior keeps samples in range."""
    return prior * (1 + 15 * frame.n_reals / frame.n_visible)


def _needs_links(frame: Restricted) -> bool:
    """Whether the trend leaves any links between visible frames to be learned."""
    return frame.n_stages == 1 or frame.n_reals < frame.n_visible


def _lag_habits(frame: Restricted, window: int) -> Habits:
    return Habits(window, 256 // window, _scaled(7e-3, frame), (5, 10), _prior(3.0, frame))


@dataclass(repr=False, eq=False, kw_only=True)
class TRBM(CausalEstimator):
    """The temporal RBM (Sutskever 2007, chapter 4), which carries filtered hidden means forward.

    Parameters
    ----------
    order : int
        How many past frames the links reach.
    connections : subset of ("vv", "vh", "hh")
        Past visible to visible, past visible to hidden, and past hidden to hidden.
    through_time : bool
        Whether gradients flow through the past hidden means, as the likelihood's do. The thesis
        holds them fixed.

    See `SequenceEstimator` and `Estimator` for the other parameters.
    """

    order: int = 4
    connections: Any = _CONNECTIONS
    through_time: bool = True

    def _links(self) -> set[str]:
        is_one = isinstance(self.connections, str) or not isinstance(self.connections, Iterable)
        return {self.connections} if is_one else set(self.connections)

    def _check_own_arguments(self) -> None:
        arguments.check_count("order", self.order)
        for link in self._links():
            arguments.check_choice("Each of connections", link, _CONNECTIONS)

    def _trend_order(self) -> int:
        return self.order * ("vv" in self._links())

    def _histories(self, coding: Coding) -> list[History]:
        links, histories = self._links(), list[History]([Start(self.order)])
        to_visible = "vv" in links and _needs_links(self._frame(coding))
        if to_visible or "vh" in links:
            histories.append(VisibleLags(self.order, to_visible, "vh" in links))
        if "hh" in links:
            histories.append(HiddenLags(self.order, self._frame(coding).hidden, self.through_time))
        return histories

    def _habits(self, coding: Coding) -> Habits:
        return _lag_habits(self._frame(coding), 8 if self._links() - {"hh"} else 16)


@dataclass(repr=False, eq=False, kw_only=True)
class CRBM(CausalEstimator):
    """The TRBM without links between hidden frames, in which inference is exact.

    `order` is how many past frames the links reach. See `SequenceEstimator` for the rest.
    """

    order: int = 4

    def _check_own_arguments(self) -> None:
        arguments.check_count("order", self.order)

    def _trend_order(self) -> int:
        return self.order

    def _histories(self, coding: Coding) -> list[History]:
        to_visible = _needs_links(self._frame(coding))
        return [Start(self.order), VisibleLags(self.order, to_visible, to_hidden=True)]

    def _habits(self, coding: Coding) -> Habits:
        return _lag_habits(self._frame(coding), 4)


@dataclass(repr=False, eq=False, kw_only=True)
class RTRBM(CausalEstimator):
    """The recurrent TRBM, whose last hidden means are its only memory, trained through time.

    `dropout` is the share of that memory that is hidden from the next frame's RBM in training.
    See `SequenceEstimator` for the other parameters.
    """

    dropout: float = 0.0

    def _check_own_arguments(self) -> None:
        arguments.check_real("dropout", self.dropout, "[0, 1)")

    def _histories(self, coding: Coding) -> list[History]:
        return [Start(1), HiddenLags(1, self._frame(coding).hidden, dropout=self.dropout)]

    def _habits(self, coding: Coding) -> Habits:
        return _lag_habits(self._frame(coding), 16)


@dataclass(repr=False, eq=False, kw_only=True)
class RNNRBM(CausalEstimator):
    """An RBM for each frame, with biases from a recurrent network.

    Parameters
    ----------
    cell : {"gru", "lstm"}
    n_recurrent : int or "auto"
        The size of the network's state. "auto" is `n_components`, and at least 32.
    order : int
        Each value is also linked to its own last `order` values, which the state need not store.
    dropout : float or "auto"
        On the network's output. "auto" uses it where there are few frames for each weight.

    See `SequenceEstimator` and `Estimator` for the other parameters.
    """

    cell: str = "gru"
    n_recurrent: Any = "auto"
    order: int = 2
    dropout: Any = "auto"

    def _check_own_arguments(self) -> None:
        arguments.check_choice("cell", self.cell, ("gru", "lstm"))
        arguments.check_count("n_recurrent", self.n_recurrent, 1, "auto")
        arguments.check_count("order", self.order, 0)
        arguments.check_real("dropout", self.dropout, "[0, 1)", "auto")

    def _trend_order(self) -> int:
        return self.order

    def _histories(self, coding: Coding) -> list[History]:
        size = given(self.n_recurrent, max(self.n_components, 32))
        scarcity = np.clip(np.log10(1000 * size / coding.n_rows) / 5, 0, 0.5)
        network = Recurrent(self.cell, size, given(self.dropout, float(scarcity)))
        own_past = [VisibleLags(self.order, to_itself=True)] if self.order else []
        return [Start(max(1, self.order)), *own_past, network]

    def _habits(self, coding: Coding) -> Habits:
        # Sweeps of wide frames take time that is better spent on more updates.
        most_sweeps = int(np.clip(4000 / coding.book.n_units, 5, 25))
        rate = _scaled(6e-3, self._frame(coding))
        return Habits(16, 32, rate, (3, most_sweeps), _prior(1.0, self._frame(coding)))

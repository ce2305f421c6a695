"""The thesis's optimiser (7.3), for comparison with Adam."""

from collections.abc import Callable, Mapping
from typing import final

from torch import Tensor

from boltzkit.models.parameters import Parameters

_KEEP = 0.9


@final
class Momentum:
    """Each parameter has its own fixed rate. Steps double in size at each of `doublings`."""

    def __init__(
        self, parameters: Parameters, rates: Mapping[str, float], doublings: tuple[int, ...],
        constrain: Callable[[Parameters], None],
    ) -> None:  # fmt: skip
        self.n_steps, self._parameters, self._doublings = 0, parameters, doublings
        self._velocity, self._rates = parameters.zeros(2, len(parameters.values))
        self._constrain = constrain
        for name in parameters.specs:
            parameters.view(self._rates, name).fill_(rates[name])

    def set_decay(self, weight_decay: float) -> None:
        """The thesis has none."""

    def tensors(self) -> dict[str, Tensor]:
        return {"velocity": self._velocity}

    def step(self, rate: float) -> None:
        """The loop's `rate`, with its warm-up and fall, plays no part."""
        self.n_steps += 1
        self._velocity.mul_(_KEEP).addcmul_(self._rates, self._parameters.gradient)
        speed = 2 ** sum(self.n_steps > step for step in self._doublings)
        self._parameters.values.add_(self._velocity, alpha=speed)
        self._constrain(self._parameters)

"""Adam on centred gradients (Montavon and Müller 2012), for parameters that stay uncentred.

Centring trains weights on activities minus their means, `centres`. In uncentred terms that takes
the biases' gradients out of the weights', and moves the biases against each change of the weights.
"""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np
from torch import Tensor

from boltzkit.kernels.adam import adam_step
from boltzkit.kernels.compiler import padded
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.simd import LANES
from boltzkit.kernels.tensors import is_compiled
from boltzkit.learning.stepping import DeviceStep, Stepping
from boltzkit.models.parameters import Parameters

_BAND = 32
_CENTRE_SHARE = 0.02


class Adam:
    """`constrain` follows each step. Weights named in `decays` keep that decay of their own."""

    def __init__(
        self,
        parameters: Parameters,
        keep_first: float = 0.5,
        keep_second: float = 0.999,
        constrain: Callable[[Parameters], None] | None = None,
        decays: Mapping[str, float] | None = None,
    ) -> None:
        self._own_decays = decays or {}
        self.parameters, self._constrain = parameters, constrain
        self.keep_first, self.keep_second = keep_first, keep_second
        self.first, self.second = parameters.zeros(2, len(parameters.values))
        self.centres = parameters.zeros(parameters.n_centred)
        self.n_steps = 0
        specs = parameters.specs.values()
        self._rates = np.array([spec.rate for spec in specs], np.float32)
        self._decaying = np.array([spec.decays for spec in specs], np.float32)
        self._decays = np.zeros_like(self._rates)
        self._arguments = self._bind() if is_compiled(parameters.values) else None
        self._torch: DeviceStep | None = None

    def slow_down(self, names: Collection[str], factor: float) -> None:
        self._rates[[name in names for name in self.parameters.specs]] *= factor

    def set_decay(self, weight_decay: float) -> None:
        own = [self._own_decays.get(name, weight_decay) for name in self.parameters.specs]
        if (self._decays != (decays := (self._decaying * own).astype(np.float32))).any():
            self._decays[:], self._torch = decays, None

    def tensors(self) -> dict[str, Tensor]:
        return {"first": self.first, "second": self.second, "centres": self.centres}

    def _bind(self) -> tuple[np.ndarray, ...]:
        parameters, bands, n_shifts = self.parameters, [], 0
        for number, (name, spec) in enumerate(parameters.specs.items()):
            n_rows = spec.shape[-2] if len(spec.shape) > 1 else 1
            for first in range(0, math.prod(spec.shape[:-1]), n_rows):
                for top in range(0, n_rows, _BAND):
                    height, rows, columns = min(_BAND, n_rows - top), -1, -1
                    if spec.between:
                        rows, columns = (parameters.offsets[bias] for bias in spec.between)
                        rows += top
                    start = parameters.offsets[name] + (first + top) * spec.width
                    place = number, start, height, spec.width
                    bands.append((*place, rows, columns, n_shifts, not spec.directed))
                    n_shifts += padded(spec.width + height, LANES) if spec.between else 0
        buffers = parameters.values, parameters.gradient, self.first, self.second
        arrays = (buffer.numpy() for buffer in (*buffers, parameters.means, self.centres))
        shifts = np.zeros(n_shifts, np.float32)
        self._work = 20 * len(parameters.values)
        return np.array(bands, np.int64), *arrays, shifts, self._rates, self._decays

    def step(self, rate: float) -> None:
        """Climb the gradient in `parameters`."""
        self.n_steps += 1
        rate /= 1 - self.keep_first**self.n_steps
        unbias = 1 / (1 - self.keep_second**self.n_steps)
        share = max(_CENTRE_SHARE, 1 / self.n_steps)
        if self._arguments is not None:
            settings = rate, self.keep_first, self.keep_second, unbias, share
            adam_step(*crew(self._work), *self._arguments, *settings)
        else:
            if self._torch is None:
                fixed = (self.keep_first, self.keep_second), self._rates, self._decays
                self._torch = DeviceStep(Stepping(self.parameters, self.tensors(), *fixed))
            self._torch(rate / unbias**0.5, share)
        if self._constrain is not None:
            self._constrain(self.parameters)

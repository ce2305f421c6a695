"""Lower bounds on the likelihood under a stack, by importance weights of recognition's paths."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.frames import log_likelihoods
from boltzkit.inference import laws
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import streams_for
from boltzkit.inference.partition import Effort
from boltzkit.machine import Machine
from boltzkit.models.completion import log_guess
from boltzkit.models.levels import CausalLevel, as_rows
from boltzkit.models.stack import Path, Stack

# The error of log Z is small next to the spread of the paths, and shows in that spread.
PATH_EFFORT = Effort(n_chains=8, n_steps=(200, 800), tolerance=0.5)


class Paths:
    """`n_paths` draws of recognition for each sequence, from frame number `time` on.

    `whole` is `data` with any guess in its gaps. Noise follows the `digests` of a sequence so far,
    so a result depends neither on other sequences nor, in a causal stack, on later frames.
    """

    def __init__(
        self, stack: Stack, data: Tensor, whole: Tensor, key: int, n_paths: int, time: int = 0,
        digests: Any = 0,
    ) -> None:  # fmt: skip
        n_sequences, self._key = len(data), key
        streams = streams_for(data.flatten(0, 1).cpu().numpy()).reshape(n_sequences, -1)
        factors = 2 * np.arange(time, time + data.shape[1], dtype=np.uint64) + 1
        self.digests = digests + (streams.view(np.uint64) * factors).cumsum(1)
        seeds = self.digests if stack.is_causal else self.digests[:, -1:]
        noises = [
            [np.random.default_rng([key, seed, t]) for t, seed in enumerate(row, time)]
            for row in seeds.tolist()
        ]
        self._log_guesses: list[Tensor] = []

        def pick(field: Tensor) -> Tensor:
            shape = -(-field.shape[1] // len(noises[0])), n_paths, field.shape[2]
            noise = np.array([[g.random(shape, np.float32) for g in row] for row in noises])
            uniform = torch.from_numpy(noise).to(field).flatten(1, 2).transpose(1, 2).flatten(0, 1)
            bits = (uniform < torch.sigmoid(field)).to(field)
            self._log_guesses.append(log_guess(field, bits))
            return bits

        self._shape, self._time = (n_sequences, n_paths, -1), time
        self._data, self._stack = data.repeat_interleave(n_paths, 0), stack
        self.path: Path = stack.ascend(whole.repeat_interleave(n_paths, 0), pick)

    def _log_probabilities(self, machine: Machine, states: Tensor, effort: Effort) -> Doubles:
        rows = as_rows(states, machine)
        if not machine.couplings:
            return laws.log_probability(machine, rows).cpu().numpy()
        numbers, times = np.divmod(np.arange(len(rows)), len(rows) // len(states))
        times = (times + self._time) * self._shape[1] + numbers % self._shape[1]
        return log_likelihoods(machine, rows, times, self._key, effort)[0]

    def log_weights(self, effort: Effort = PATH_EFFORT) -> Doubles:
        """log p - log q, as (sequence, path, time). Only a causal stack has more than one time.

        A top that is not causal has its log Z left out.
        """
        stack, path = self._stack, self.path
        terms = [-guess.cpu().numpy() for guess in self._log_guesses]
        for k, level in enumerate(stack.levels[:-1]):
            law = level.generator(path[k + 1], path[k])
            terms.append(self._log_probabilities(law, path[k] if k else self._data, effort))
        top = stack.top.machine(path[-1])
        if isinstance(stack.top, CausalLevel):
            terms.append(self._log_probabilities(top, path[-1], effort))
        else:
            terms.append(top.log_weight([as_rows(path[-1], top), None]).cpu().numpy())
        terms = [term.reshape(self._shape) for term in terms]
        return np.sum([t if stack.is_causal else t.sum(2, keepdims=True) for t in terms], 0)


def path_weights(
    stack: Stack, data: Tensor, whole: Tensor, key: int, n_paths: int, effort: Effort = PATH_EFFORT
) -> Doubles:
    repeated = stack.take(torch.arange(len(data)).repeat_interleave(n_paths))
    return Paths(repeated, data, whole, key, n_paths).log_weights(effort)

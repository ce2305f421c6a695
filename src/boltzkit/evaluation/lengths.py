"""log Z of a windowed RBM, which depends on the length of the sequence."""

import functools
import zlib

import numpy as np

from boltzkit.inference import annealing, enumeration, partition
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Estimate
from boltzkit.models.rbm import Named
from boltzkit.models.windowed import Windowed
from boltzkit.storage.order import Indices

_CHAINS, _TOLERANCE, _MOST_WORK = 64, 0.2, 1e12
# Sweeping a frame costs as much as this many links, however few it has.
_LINKS_A_FRAME = 25_000


@functools.lru_cache(maxsize=32)
def _estimates(identity: tuple[object, ...]) -> dict[int, Estimate]:
    """What is known of one model, so that a second score does not anneal again."""
    return {}


class PartitionByLength:
    """Short lengths get their own estimate, and long ones lie on a line through two of those.

    The couplings repeat along time, so once the two ends are out of each other's reach, every
    further period of the stride adds the same amount. AIS on a long sequence itself would need
    time that grows as the square of its length.
    """

    def __init__(self, model: Windowed, parameters: Named, key: int, n_steps: int | None = None):
        self._model, self._parameters, self._key, self._n_steps = model, parameters, key, n_steps
        digest = 0
        for part in parameters.values():
            digest = zlib.crc32(part.cpu().contiguous().numpy(), digest)
        self._known = _estimates((repr(model), digest, key, n_steps))
        period = model.stride.numerator
        self.span = -(-4 * (max(model.order, model.lateral_order) + 1) // period) * period

    def _direct(self, length: int) -> Estimate:
        if length not in self._known:
            machine, key = self._model.machine(self._parameters, length), derive(self._key, length)
            if enumeration.cost(machine) <= enumeration.CHEAP:
                estimate = partition.exact(machine)
            else:
                base = annealing.fit_base(
                    machine, key, min(self._n_steps or 200, 200), _CHAINS // 4
                )
                n_chains = _CHAINS if self._n_steps is None else _CHAINS // 4
                work = _MOST_WORK * machine.n_links / (machine.n_links + length * _LINKS_A_FRAME)
                estimate = partition.annealed(
                    machine, base, key, self._n_steps, n_chains, None, _TOLERANCE, work
                )
            self._known[length] = estimate
        return self._known[length]

    def _terms(self, length: int) -> dict[int, float]:
        """log Z as a weighted sum over lengths that are estimated directly."""
        if length <= 2 * self.span:
            return {length: 1.0} if length else {}
        near = self.span + (length - self.span) % self._model.stride.numerator
        slope = (length - near) / self.span
        return {near: 1 - slope, near + self.span: slope}

    def __call__(self, lengths: Indices) -> tuple[Doubles, float, str]:
        """log Z for each length, the standard error of their sum, and the method."""
        distinct, places, counts = np.unique(lengths, return_inverse=True, return_counts=True)
        values, uses = np.zeros(len(distinct)), dict[int, float]()
        for number, length in enumerate(distinct.tolist()):
            for direct, factor in self._terms(length).items():
                values[number] += factor * self._direct(direct).value
                uses[direct] = uses.get(direct, 0) + factor * counts[number]
        stderr = float(
            np.linalg.norm([n * self._known[length].stderr for length, n in uses.items()])
        )
        method = "ais" if stderr else "exact"
        return (
            values[places],
            stderr,
            f"{method}, extrapolated" if distinct[-1] > 2 * self.span else method,
        )

"""Drawing a batch's missing values given the rest, so that the gradient sums over them."""

from torch import Tensor

from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.conditional import clamping_cost
from boltzkit.inference.gibbs import open_chains, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.machine import VISIBLE, Machine

_SWEEPS = steady(5)


class GapFiller:
    """Keeps its chains from one batch to the next, for machines of one shape."""

    def __init__(self) -> None:
        self._chains: dict[int, Chains] = {}

    def __call__(self, machine: Machine, data: Tensor, key: int) -> Tensor:
        if not has_gaps(data):
            return data
        known, filled = ~data.isnan(), data.clone()
        for rows in row_blocks(len(data), clamping_cost(machine, data)):
            clamped = machine.take(rows).clamp(data[rows], known[rows])
            if (chains := self._chains.get(len(clamped.fixed))) is None:
                chains = open_chains(clamped.machine, len(clamped.fixed), coarse=True)
                self._chains = {len(clamped.fixed): chains}
            else:
                chains.load(clamped.machine)
                chains.refresh()
            chains.states[VISIBLE].zero_()
            chains.run(derive(key, "gaps", rows.start), _SWEEPS)
            filled[rows] = data[rows].where(known[rows], clamped.complete(chains.states[VISIBLE]))
        return filled

"""The negative phase for counts, whose chains cannot be left to themselves.

A large bag is a low temperature. Its chain stays in one mode, while the likelihood of every long
document pays for the highest mode anywhere. The highest are of two kinds: a long training document,
and a single word over and over. Chains are offered both, and move if the offer weighs more.
"""

import torch
from torch import Tensor

from boltzkit.inference.chains import Chains
from boltzkit.inference.jumps import is_taken
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.totals import word_peaks
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WORD_BIAS

# The shares of the chains that are offered a row of the batch, and every few updates a word.
_OFFERED_ROWS, _OFFERED_WORDS, _WORD_PERIOD, _SLOW_PERIOD = 0.5, 0.1, 2, 3


def is_due(key: int, n_sweeps: int) -> bool:
    """A round of offers costs several sweeps, so updates of a single one have it less often."""
    return n_sweeps > 1 or key % 2**40 % _SLOW_PERIOD == 0


def deal(totals: Tensor, n_chains: int) -> Tensor:
    """A row of the batch for each chain, by rank, so that a chain's bag changes little in size."""
    # Threads take the chains in order, so small bags and large ones are interleaved.
    ranks = (torch.arange(n_chains, device=totals.device) * 0.618034 % 1).argsort()
    return totals.sum(1).argsort(stable=True)[(2 * ranks + 1) * len(totals) // (2 * n_chains)]


def _offer(chains: Chains, which: Tensor, offers: Tensor, generator: torch.Generator) -> None:
    machine, hidden = chains.machine.take(which.repeat(2)), chains.states[HIDDEN]
    odd = [state[which.repeat(2)] if k % 2 else None for k, state in enumerate(chains.states)]
    odd[HIDDEN] = torch.cat([offers, hidden[which]])
    new, old = machine.log_weight(odd).chunk(2)
    hidden[which] = torch.where(is_taken(new - old, generator)[:, None], offers, hidden[which])


def scout(chains: Chains, whole: Machine, drives: Tensor, key: int) -> None:
    """`whole` is the chains' machine in one row. `drives` has a hidden field of data for each."""
    totals, units = chains.machine.layers[VISIBLE].totals, whole.layers[HIDDEN].units
    assert totals is not None
    generator = generator_on(drives.device, derive(key, "scout"))
    order = torch.randperm(len(totals), generator=generator, device=drives.device)
    which = order[: max(1, int(_OFFERED_ROWS * len(order)))]
    _offer(chains, which, units.sample(drives[which], generator), generator)
    if key % _WORD_PERIOD == 0:
        which = totals[:, 0].topk(max(1, int(_OFFERED_WORDS * len(order)))).indices
        fields = word_peaks(whole, float(totals[which].median()), len(which))
        shuffled = fields[order[order < len(which)] % len(fields)]
        _offer(chains, which, units.sample(shuffled, generator), generator)


def centre_on_words(parameters: Parameters) -> None:
    """Centre a bag on its total times the words' shares, where the model has a word bias."""
    if WORD_BIAS in parameters.specs:
        visible, hidden, words = (
            parameters.view(parameters.moments[1], name)
            for name in (VISIBLE_BIAS, HIDDEN_BIAS, WORD_BIAS)
        )
        visible /= visible.sum().clamp(min=1e-9)
        words.copy_(hidden)

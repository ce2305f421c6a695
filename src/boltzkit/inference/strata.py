"""Annealing by cluster, for models whose chains stay in the cluster where they start.

Annealing from the average row ends in the clusters near it, and can miss the others with no sign.
So each cluster is annealed from independent units of its own, and a chain counts only if it ends
there. The clusters divide all states among them, so their estimates add up to an unbiased one of Z.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from boltzkit.inference import annealing
from boltzkit.inference.annealing import Base, Doubles
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.jumps import N_ANCHORS, place
from boltzkit.inference.keys import derive
from boltzkit.machine import VISIBLE, Machine

Numbers = NDArray[np.int64]
_DIRECTIONS, _REGIONS, _BASE_ROWS = 6, 10, 30
# A cluster keeps this share of its chains over each probe. The first spares most models the second.
_KEPT_SHARE, _PROBES = 0.85, (10, 150)
PROBING_SWEEPS = N_ANCHORS * sum(_PROBES)


def leading_directions(rows: Tensor, key: int) -> Tensor:
    """A few orthonormal columns that span most of the rows' variance."""
    centred, generator = (rows - rows.mean(0)).cpu(), torch.Generator().manual_seed(key)
    basis = torch.randn(rows.shape[1], min(_DIRECTIONS, *rows.shape), generator=generator)
    for _ in range(10):
        basis = torch.linalg.qr(centred.T @ (centred @ basis.to(centred))).Q
    return basis.to(rows)


def _distances(places: ArrayLike, centres: Doubles) -> Doubles:
    from scipy.spatial.distance import cdist  # Slow to import, and few models have strata.

    return cdist(places, centres)


def _centres(places: Doubles) -> Doubles:
    """k-means from the points furthest apart, so that no far cluster is left without one."""
    centres = places[:1]
    while len(centres) < _REGIONS and (gaps := _distances(places, centres).min(1)).any():
        centres = np.vstack([centres, places[gaps.argmax()]])
    for _ in range(5):
        nearest = _distances(places, centres).argmin(1)
        centres = np.stack([places[nearest == k].mean(0) for k in np.unique(nearest)])
    return centres


def _merged(starts: Numbers, ends: Numbers, centres: Doubles) -> Numbers:
    """The cluster of each region. One that loses its chains joins the one that most go to."""
    owners, distances = np.arange(len(centres)), _distances(centres, centres)
    while len(names := np.unique(owners)) > 1:
        members = owners[:, None] == names
        flows = members[starts].T @ members[ends].astype(float)
        # The margin merges regions that have too few chains to tell.
        kept = flows.diagonal() / (flows.sum(1) + 0.7)
        if kept[leaky := kept.argmin()] >= _KEPT_SHARE:
            break
        pulls = flows[leaky] + 1 / (2 + distances[np.ix_(names, names)][leaky])
        pulls[leaky] = -1
        owners[members[:, leaky]] = names[pulls.argmax()]
    return np.unique(owners, return_inverse=True)[1]


@dataclass(frozen=True)
class Strata:
    """A state is in the cluster that owns the nearest centre, along the `directions`."""

    machine: Machine
    directions: Tensor
    centres: Doubles
    owners: Numbers
    bases: Sequence[Base] = ()

    def regions(self, chains: Chains) -> Numbers:
        return _distances((chains.states[VISIBLE] @ self.directions).cpu(), self.centres).argmin(1)

    def anneal(self, number: int, key: int, n_steps: int, n_chains: int) -> tuple[Doubles, Chains]:
        """Log weights whose mean estimates one cluster's part of Z, and the chains."""
        base, key = self.bases[number], derive(key, "stratum", number)
        weights, chains = annealing.anneal(self.machine, base, key, n_steps, n_chains)
        is_inside = self.owners[self.regions(chains)] == number
        return np.where(is_inside, weights.log[0], -np.inf), chains

    def anneal_all(self, key: int, n_steps: int, n_each: int) -> tuple[Doubles, Tensor]:
        """Log weights as (cluster, chain), and all the visible states."""
        runs = [self.anneal(number, key, n_steps, n_each) for number in range(len(self.bases))]
        return np.stack([w for w, _ in runs]), torch.cat([c.states[VISIBLE] for _, c in runs])


def find(machine: Machine, anchors: Tensor | None, key: int) -> Strata | None:
    """The clusters among the `anchors`, or None if chains move freely between them all."""
    if anchors is None:
        return None
    chains = open_chains(machine, len(anchors), visible_first=True)
    place(anchors, chains.states)
    chains.run(derive(key, "anchors"), steady(1))
    directions = leading_directions(chains.states[VISIBLE], key)
    centres = _centres((chains.states[VISIBLE] @ directions).cpu().double().numpy())
    starts = (regions := Strata(machine, directions, centres, np.zeros(0, int)).regions)(chains)
    for n_sweeps in _PROBES:
        chains.run(derive(key, "probe", n_sweeps), steady(n_sweeps))
        if not (owners := _merged(starts, ends := regions(chains), centres)).any():
            return None
    means, bases = [machine.mean(k, chains.states) for k in range(len(machine.layers))], []
    for number in range(owners.max() + 1):
        own = [part[np.flatnonzero(owners[ends] == number)].mean(0, keepdim=True) for part in means]
        bases.append(annealing.base_from_means(machine, own, [_BASE_ROWS] * len(own)))
    return Strata(machine, directions, centres, owners, bases)

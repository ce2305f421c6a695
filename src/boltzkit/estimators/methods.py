"""Which solver goes with which sampler and which units. docs/samplers.md compares them."""

from typing import Any

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.fitting.solvers import COMPOSITE, MCMC_MLE, PCD, PSEUDO, SOLVERS, Method
from boltzkit.inference.samplers import GIBBS, SAMPLERS
from boltzkit.learning.blocks import MOST_LABELS
from boltzkit.models.rbm import Restricted
from boltzkit.units import Categorical, Counts, Gaussian

# One sample serves several updates, so it has to be larger than a batch.
_REWEIGHTED_CHAINS = 5


def check_sampler(sampler: Any, has_counts: bool = False) -> None:
    arguments.check_choice("sampler", sampler, ("auto", GIBBS, *SAMPLERS))
    if has_counts and sampler != "auto":
        raise ValueError(
            f"sampler={sampler!r} cannot serve counts: every length of document is a model of its "
            "own, which they reach by a ladder of lengths. Use sampler='auto'."
        )


def check_pairing(solver: Any, sampler: Any) -> None:
    arguments.check_choice("solver", solver, ("auto", *SOLVERS))
    check_sampler(sampler)
    if sampler in SAMPLERS and solver not in ("auto", PCD, MCMC_MLE):
        raise ValueError(
            f"solver={solver!r} keeps no chains between updates, so sampler={sampler!r} has none "
            f"to move. Use solver={PCD!r}, or give the sampler to sample()."
        )


def refuse_blocks(solver: str, reason: str) -> None:
    if solver in (PSEUDO, COMPOSITE):
        raise ValueError(
            f"solver={solver!r} needs the exact probability of a few columns given the rest, but "
            f"{reason}. Use solver={PCD!r}."
        )


def choose(model: Any, layers: Restricted, n_chains: int) -> Method:
    """`n_chains` is what persistent CD would have."""
    solver, units, size = given(model.solver, PCD), layers.visible, layers.n_visible
    has_counts = units.find(Counts, size) is not None
    check_sampler(model.sampler, has_counts)
    if has_counts or units.find(Gaussian, size):
        refuse_blocks(solver, "the values of real or count columns cannot be listed")
    if (found := units.find(Categorical, size)) and (most := max(found[0].sizes)) > MOST_LABELS:
        refuse_blocks(solver, f"a column has {most} labels to list, and the limit is {MOST_LABELS}")
    if solver == MCMC_MLE:
        if has_counts:
            raise ValueError(
                f"solver={solver!r} weighs one sample of one model, but with counts every length "
                f"of document is a model of its own. Use solver={PCD!r}."
            )
        n_chains = given(model.n_chains, _REWEIGHTED_CHAINS * n_chains)
    return Method(solver, model.sampler, n_chains)

"""The ways to learn an undirected model, and the rule that each stands for."""

from dataclasses import dataclass

from boltzkit.learning.blocks import BlockLikelihood
from boltzkit.learning.contrast import Contrast, Rule, Unroll
from boltzkit.learning.negative import Persistent, Reweighted
from boltzkit.machine import Machine
from boltzkit.models.parameters import Parameters

SOLVERS = PCD, CD, MCMC_MLE, PSEUDO, COMPOSITE = (
    "pcd", "cd", "mcmc-mle", "pseudo-likelihood", "composite-likelihood",
)  # fmt: skip


@dataclass(frozen=True)
class Method:
    solver: str = PCD
    sampler: str = "auto"
    n_chains: int = 100

    @property
    def is_persistent(self) -> bool:
        return self.solver in (PCD, MCMC_MLE)

    def rule(self, parameters: Parameters, unroll: Unroll, machine: Machine) -> Rule:
        if self.solver in (PSEUDO, COMPOSITE):
            return BlockLikelihood(parameters, unroll, machine, self.solver == COMPOSITE)
        if self.solver == CD:
            return Contrast(parameters, unroll)
        negative = Persistent if self.solver == PCD else Reweighted
        return Contrast(parameters, unroll, negative(machine, self.n_chains, self.sampler))

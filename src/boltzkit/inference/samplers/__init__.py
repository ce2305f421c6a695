"""Markov chains for models whose modes lie apart. Each is a few calls of the one sweep."""

from boltzkit.inference.samplers.base import Sampler
from boltzkit.inference.samplers.parallel import ParallelTempering
from boltzkit.inference.samplers.simulated import AdaptiveTempering, SimulatedTempering
from boltzkit.inference.samplers.transitions import TemperedTransitions

GIBBS = "gibbs"
SAMPLERS: dict[str, type[Sampler]] = {
    "parallel-tempering": ParallelTempering,
    "tempered-transitions": TemperedTransitions,
    "simulated-tempering": SimulatedTempering,
    "adaptive": AdaptiveTempering,
}

__all__ = ["GIBBS", "SAMPLERS", "ParallelTempering", "Sampler", "TemperedTransitions"]

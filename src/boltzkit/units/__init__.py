"""Unit types: the law of a layer given its field."""

from boltzkit.units.base import Units
from boltzkit.units.bernoulli import Bernoulli
from boltzkit.units.categorical import Categorical
from boltzkit.units.counts import Counts
from boltzkit.units.gaussian import Gaussian
from boltzkit.units.mixed import Mixed
from boltzkit.units.relu import ReLU
from boltzkit.units.spin import Spin

HIDDEN_UNITS: dict[str, Units] = {
    "bernoulli": Bernoulli(),
    "spin": Spin(),
    "gaussian": Gaussian(),
    "relu": ReLU(),
}

__all__ = [
    "HIDDEN_UNITS", "Bernoulli", "Categorical", "Counts", "Gaussian", "Mixed", "ReLU", "Spin",
    "Units",
]  # fmt: skip

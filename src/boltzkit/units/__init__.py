"""Unit types: the law of a layer given its field."""

from boltzkit.units.base import Units
from boltzkit.units.bernoulli import Bernoulli

__all__ = ["Bernoulli", "Units"]

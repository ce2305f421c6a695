"""Couplings: the weights that join two layers, or the frames or the units of one."""

from boltzkit.couplings.base import Coupling
from boltzkit.couplings.dense import Dense
from boltzkit.couplings.sparse import Edges, Sparse
from boltzkit.couplings.window import Window

__all__ = ["Coupling", "Dense", "Edges", "Sparse", "Window"]

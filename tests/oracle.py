"""Answers for tiny models by listing every state, in float64 and without the library."""

import functools
import itertools

import numpy as np
import torch
from scipy.special import logsumexp
from sklearn.datasets import load_digits

from boltzkit import RBM
from boltzkit.couplings import Dense
from boltzkit.machine import Layer, Machine
from boltzkit.units import Bernoulli

BITS = Bernoulli()


def rbm_machine(weights, visible_bias, hidden_bias, visible=BITS, hidden=BITS):
    layers = Layer(visible, visible_bias), Layer(hidden, hidden_bias)
    return Machine(layers, (Dense(weights, 0, 1),))


def all_states(n_units):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n_units)))


def numbers_of(states):
    """The row of `all_states` that each state is."""
    states = np.asarray(states)
    return (states @ 2 ** np.arange(states.shape[1])[::-1]).astype(int)


class TinyRBM:
    def __init__(self, n_visible=5, n_hidden=4, scale=1.0, seed=0):
        generator = np.random.default_rng(seed)
        self.weights, self.visible_bias, self.hidden_bias = (
            (scale * generator.normal(size=shape)).astype(np.float32).astype(float)
            for shape in [(n_visible, n_hidden), n_visible, n_hidden]
        )
        self.visible, self.hidden = all_states(n_visible), all_states(n_hidden)
        self.log_joint = self.visible @ self.weights @ self.hidden.T
        self.log_joint += (self.visible @ self.visible_bias)[
            :, None
        ] + self.hidden @ self.hidden_bias
        self.log_z = logsumexp(self.log_joint)
        self.joint = np.exp(self.log_joint - self.log_z)
        self.marginal = self.joint.sum(1)

    def machine(self, dtype=torch.float32):
        parts = self.weights, self.visible_bias[None], self.hidden_bias[None]
        return rbm_machine(*(torch.tensor(part, dtype=dtype) for part in parts))

    def estimator(self, **options):
        options = {"random_state": 0} | options
        return RBM.from_weights(self.weights.T, self.visible_bias, self.hidden_bias, **options)

    def matching(self, row):
        """Which visible states agree with a row that has gaps."""
        return ((self.visible == row) | np.isnan(row)).all(1)


def assert_frequencies(states, probabilities):
    """Independent draws against their law. Right code fails about once in 20,000 seeds."""
    n = len(states)
    counts = np.bincount(numbers_of(states), minlength=len(probabilities))
    # The 1 keeps rare states, whose counts are far from normal, from failing by chance.
    worst = np.abs(counts - n * probabilities) / np.sqrt(
        n * probabilities * (1 - probabilities) + 1
    )
    assert worst.max() < 5, f"a frequency is off by {worst.max():.1f} standard errors"


@functools.cache
def digits():
    """Training rows, test rows and training labels."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.data))
    rows = (data.data >= 8).astype(np.float32)[order]
    rows.flags.writeable = False
    return rows[:1401], rows[1401:], data.target[order][:1401]

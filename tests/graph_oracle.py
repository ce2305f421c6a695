"""General machines by listing every state, in float64 and without the library."""

import itertools

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

import boltzkit as bk


class TinyGraph:
    """`rows` are the states as users give them, and `units` their codes."""

    def __init__(self, kind="spin", n_sites=5, density=1.0, scale=0.7, seed=0):
        generator, self.kind = np.random.default_rng(seed), kind
        values = {"spin": [-1, 1], "bernoulli": [0, 1], "categorical": [0, 1, 2]}[kind]
        self.rows = np.array(list(itertools.product(values, repeat=n_sites)), float)
        self.units, width = self.rows, 1
        if kind == "categorical":
            self.units, width = np.eye(3)[self.rows.astype(int)].reshape(-1, 3 * n_sites), 3
        self.joined = np.triu(generator.random((n_sites, n_sites)) < density, 1)
        half = scale * generator.normal(size=(width * n_sites,) * 2)
        half *= np.kron(self.joined, np.ones((width, width)))
        self.couplings = (half + half.T).astype(np.float32).astype(float)
        self.fields = (0.5 * generator.normal(size=width * n_sites)).astype("f4").astype(float)
        self.log_weights = quadratic(self.units, self.couplings, self.fields)
        self.log_z, self.law = logsumexp(self.log_weights), softmax(self.log_weights)

    def estimator(self, is_sparse=False, **options):
        fields = self.fields.reshape(-1, 3) if self.kind == "categorical" else self.fields
        couplings = sparse.csr_array(self.couplings) if is_sparse else self.couplings
        options = {"random_state": 0} | options
        return bk.BoltzmannMachine.from_weights(couplings, fields, self.kind, **options)

    def draw(self, n_rows, seed=0):
        return self.rows[np.random.default_rng(seed).choice(len(self.rows), n_rows, p=self.law)]

    def matching(self, row):
        """The states that agree with a row, which may be short or have gaps."""
        return ((self.rows[:, : len(row)] == row) | np.isnan(row)).all(1)

    def assert_law(self, rows, law=None):
        law, n = self.law if law is None else law, len(rows)
        counts = (np.asarray(rows)[:, None] == self.rows).all(2).sum(0)
        worst = (np.abs(counts - n * law) / np.sqrt(n * law * (1 - law) + 1)).max()
        assert counts.sum() == n
        assert worst < 5, f"a frequency is off by {worst:.1f} standard errors"


def quadratic(states, couplings, fields):
    return ((states @ couplings) * states).sum(1) / 2 + states @ fields


def torus(size, coupling):
    sites = np.arange(size * size).reshape(size, size)
    pairs = np.tile(sites.ravel(), 2), np.append(np.roll(sites, 1, 0), np.roll(sites, 1, 1))
    half = sparse.csr_array((np.full(2 * size * size, coupling), pairs))
    return half + half.T


def kaufman(size, coupling):
    """log Z of the square Ising torus (Kaufman 1949)."""
    angles = np.pi * np.arange(2 * size) / size
    gammas = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(angles) + 1e-15)
    gammas[0] = 2 * coupling + np.log(np.tanh(coupling))
    halves = size * gammas.reshape(size, 2) / 2
    total = sum((2 * f(halves)).prod(0).sum() for f in (np.cosh, np.sinh))
    return np.log(total / 2) + size**2 / 2 * np.log(2 * np.sinh(2 * coupling))

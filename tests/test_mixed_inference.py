"""A table of every unit type against a mixture of Gaussians worked out in NumPy.

With the hidden bits listed, every other sum and integral has a closed form.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import boltzkit as bk
from boltzkit.estimators.base import Estimator
from boltzkit.estimators.keeping import Kept
from boltzkit.inference import annealing, enumeration, partition, totals
from boltzkit.learning.contrast import Contrast
from boltzkit.learning.fused import FusedContrast
from boltzkit.models.parameters import Parameters
from boltzkit.units import Counts, Gaussian, ReLU, Spin
from tests.oracle import BITS, all_states, rbm_machine

REALS, LABELS = ["x", "y", "z"], ["a", "b", "c"]
HIDDEN = all_states(3)


def table(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    reals = generator.normal(size=(n_rows, 3)) @ [[1, 0.8, 0.3], [0, 0.6, 0.5], [0, 0, 0.4]]
    reals = reals * [0.001, 1, 1000] + [5, -3, 1e6]
    return pd.DataFrame({
        "x": reals[:, 0], "label": generator.choice(LABELS, n_rows), "y": reals[:, 1],
        "bit": generator.integers(2, size=n_rows), "z": reals[:, 2],
        "spin": generator.choice([-1, 1], n_rows),
    })  # fmt: skip


class Mixture:
    """The model's units are a bit, a spin, three reals and three labels."""

    def __init__(self, covariance="full"):
        self.model = bk.RBM(3, n_iter=1, covariance=covariance, random_state=0).fit(table(200))
        generator, p = np.random.default_rng(1), self.model.parameters_
        for name in ("weights", "visible_bias", "hidden_bias", "log_scale"):
            p[name][:] = generator.normal(size=p[name].shape) * (
                0.3 if name == "log_scale" else 0.8
            )
        p, book = {k: v.astype(float) for k, v in p.items()}, self.model._coding.book
        fields = p["visible_bias"] + HIDDEN @ p["weights"].T
        whiten = p["whitening"][0] if covariance == "full" else np.diag(p["whitening"][0])
        colour = np.linalg.inv(whiten * np.exp(-p["log_scale"])) * book.spreads
        self.means, self.covariance = fields[:, 2:5] @ colour + book.means, colour.T @ colour
        self.bit, self.spin = special.expit(fields[:, 0]), special.expit(2 * fields[:, 1])
        self.label = special.softmax(fields[:, 5:], axis=1)
        log = HIDDEN @ p["hidden_bias"][0] + (fields[:, 2:5] ** 2).sum(1) / 2
        log += np.logaddexp(0, fields[:, 0]) + np.logaddexp(fields[:, 1], -fields[:, 1])
        self.prior = special.softmax(log + special.logsumexp(fields[:, 5:], axis=1))

    def given(self, row):
        """p(hidden, what the row has), and each hidden state's mean of the reals."""
        joint, reals = self.prior.copy(), row[REALS].to_numpy(float)
        for name, chance in (("bit", self.bit), ("spin", self.spin)):
            joint *= 1 if pd.isna(row[name]) else chance if row[name] == 1 else 1 - chance
        joint *= self.label[:, LABELS.index(row["label"])] if row["label"] in LABELS else 1
        if not (seen := ~np.isnan(reals)).any():
            return joint, self.means
        misses, own = reals[seen] - self.means[:, seen], self.covariance[np.ix_(seen, seen)]
        scale = np.sqrt(own.diagonal())
        noise = stats.multivariate_normal(cov=own / np.outer(scale, scale))
        joint *= noise.pdf(misses / scale) / scale.prod()
        return joint, self.means + misses @ np.linalg.solve(own, self.covariance[seen])


@pytest.fixture(scope="module", params=["full", "diagonal"])
def mixture(request):
    return Mixture(request.param)


@pytest.fixture(params=["exact", "kernel", "torch"])
def path(request, monkeypatch):
    if request.param != "exact":
        monkeypatch.setattr(enumeration, "CHEAP_FOR_A_ROW", 0)
        monkeypatch.setattr(enumeration, "CHEAP", 0)
    if request.param == "torch":
        monkeypatch.setattr(Estimator, "_tensor", lambda _, array: torch.tensor(array).double())
    get = Kept.get  # A model must not answer with what it worked out on another path.
    monkeypatch.setattr(
        Kept, "get", lambda *given: get(*given[:3], (given[3], request.param), *given[4:])
    )
    return request.param


def gappy_rows():
    rows = table(12, seed=3)
    return rows.mask(np.random.default_rng(0).random(rows.shape) < np.linspace(0, 0.7, 12)[:, None])


def test_densities_are_in_the_users_units(mixture, path):
    rows = gappy_rows()
    expected = [np.log(mixture.given(row)[0].sum()) for _, row in rows.iterrows()]
    found = mixture.model.score_samples(rows)
    stderr = mixture.model.log_likelihood(rows).stderr * len(rows)
    assert (stderr == 0) == (path == "exact")
    np.testing.assert_allclose(found, expected, atol=3 * stderr + 1e-4)


def test_features_and_imputations_are_conditional_means(mixture, path):
    rows = gappy_rows()
    features, filled = mixture.model.transform(rows), mixture.model.impute(rows)
    # 800 sweeps, at most one in five of them independent.
    tolerance = 1e-4 if path == "exact" else 5 * 0.5 / 160**0.5
    for k, row in rows.iterrows():
        joint, means = mixture.given(row)
        posterior = joint / joint.sum()
        np.testing.assert_allclose(features[k], posterior @ HIDDEN, atol=tolerance)
        misses = filled.loc[k, REALS].to_numpy(float) - posterior @ means
        assert (np.abs(misses) < tolerance * np.ptp(mixture.means, axis=0)).all()
        if pd.isna(row["label"]) and path == "exact":
            assert filled["label"][k] == LABELS[(posterior @ mixture.label).argmax()]
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows, check_dtype=False)


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert (np.abs(values.mean(0) - expected) <= 5 * values.std(0) / len(values) ** 0.5).all()


def assert_law(rows, mixture, posterior):
    mean = posterior @ mixture.means
    spread = (mixture.means - mean).T * posterior @ (mixture.means - mean) + mixture.covariance
    centred = rows[REALS].to_numpy() - mean
    assert_mean(centred, 0)
    assert_mean(centred[:, :, None] * centred[:, None], spread)
    assert_mean(rows["spin"], posterior @ (2 * mixture.spin - 1))
    assert_mean(rows["label"].to_numpy(str)[:, None] == LABELS, posterior @ mixture.label)


def test_samples_follow_the_model(mixture, path):
    assert_law(
        mixture.model.sample(2000, n_steps=None if path == "exact" else 80), mixture, mixture.prior
    )


def test_clamped_chains_reach_the_conditional(mixture):
    rows = table(1).iloc[[0] * 4000].reset_index(drop=True)
    held = rows.columns.isin(["y", "label"])
    after = pd.DataFrame(mixture.model.gibbs(rows, 60, clamp=held), columns=rows.columns)
    joint, means = mixture.given(rows.iloc[0].where(held))
    assert (after.loc[:, held] == rows.loc[:, held]).all(axis=None)
    assert_mean(after[["x", "z"]], joint @ means[:, ::2] / joint.sum())
    drawn = mixture.model.impute(rows[:500].where(np.tile(held, (500, 1))), draw=True)
    assert_mean(drawn[["x", "z"]], joint @ means[:, ::2] / joint.sum())


def test_components_act_on_standardised_columns(mixture):
    rows, model, book = table(5), mixture.model, mixture.model._coding.book
    x, y, z = ((rows[REALS].to_numpy() - book.means) / book.spreads).T
    labels = rows["label"].to_numpy(str)[:, None] == LABELS
    units = np.column_stack([x, labels, y, rows["bit"], z, rows["spin"]])
    expected = special.expit(units @ model.components_.T + model.intercept_hidden_)
    np.testing.assert_allclose(model.transform(rows), expected, atol=1e-5)
    energies = np.array([model.energy(rows, np.tile(h, (5, 1))) for h in HIDDEN])
    np.testing.assert_allclose(-special.logsumexp(-energies, 0), model.free_energy(rows), atol=1e-4)


def test_temperature_scales_the_energy():
    weights, beta = np.array([[1.0], [-0.7]]), 0.4
    model = bk.RBM.from_weights(weights, [0.3], [0.2, -1], visible="gaussian", random_state=0)
    grid = np.linspace(-15, 15, 3001)[:, None]
    energies = [model.energy(grid, np.tile(h, (len(grid), 1))) for h in all_states(2)]
    density = special.softmax(special.logsumexp(-beta * np.array(energies), 0))
    powers = np.array([1, 2])
    assert_mean(model.sample(20_000, beta) ** powers, density @ grid**powers)


def random_machine(visible, hidden, shape, scale, dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = shape, (1, shape[0]), (1, shape[1])
    parts = (scale * torch.randn(shape, generator=generator).to(dtype) for shape in shapes)
    return rbm_machine(*parts, visible, hidden)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize(
    ("visible", "hidden"),
    [
        (Spin(), Spin()), (BITS, Gaussian()), (Spin(), ReLU()), (Gaussian(), Spin()),
        (Gaussian(), Gaussian()), (Counts(7, torch.tensor([[5.0]])), BITS),
    ],
    ids=lambda units: type(units).__name__,
)  # fmt: skip
def test_ais_lies_within_its_own_error_bar(visible, hidden, dtype):
    is_normal = visible == hidden == Gaussian()
    machine = random_machine(visible, hidden, (7, 5), 0.17 if is_normal else 0.6, dtype)
    if is_normal:
        weights = machine.couplings[0].weights.numpy()
        precision = np.block([[np.eye(7), -weights], [-weights.T, np.eye(5)]])
        bias = torch.cat([layer.bias[0] for layer in machine.layers]).numpy()
        exact = (
            bias @ np.linalg.solve(precision, bias) - np.linalg.slogdet(precision / 2 / np.pi)[1]
        )
        exact /= 2
    else:
        exact = partition.exact(machine).value
    estimate = partition.annealed(machine, annealing.fit_base(machine, 0, 10, 8), 0, 30, 4000)
    assert abs(estimate.value - exact) < 4 * estimate.stderr < 0.15


def test_one_ladder_gives_log_z_for_every_total(monkeypatch):
    machine = random_machine(Counts(40, torch.ones(1, 1)), BITS, (40, 12), 0.4, torch.float32)
    sizes, shares = np.array([700, 0, 1, 13, 150]), np.full(5, 0.2)
    exact = enumeration.log_partition(machine.with_totals(torch.tensor(sizes)[:, None])).numpy()
    base = [layer.bias for layer in machine.layers]
    listed, _ = totals.Ladder(machine, base, 0, totals.Climb()).log_partitions(sizes, shares)
    np.testing.assert_allclose(listed, exact, rtol=1e-6)
    monkeypatch.setattr(totals, "_MOST_LISTED", 0)
    ladders = [totals.Ladder(machine, base, key, totals.Climb(n_sweeps=3)) for key in range(8)]
    means = [ladder.log_partitions(sizes, shares)[1] for ladder in ladders]
    stderr = np.sqrt(np.mean([mean.stderr**2 for mean in means]))
    errors = np.array([mean.value for mean in means]) - exact.mean()
    assert abs(errors.mean()) < 4 * stderr / 8**0.5 < 0.5
    assert 0.3 < errors.std() / stderr < 3
    again = totals.Ladder(machine, base, 0, totals.Climb(n_sweeps=3))
    assert (
        again.log_partitions(sizes[3:4], shares[:1])[0]
        == ladders[0].log_partitions(sizes, shares)[0][3]
    )


def exact_gradient(model, parameters, data):
    leaves = {
        k: v.double().requires_grad_(k in parameters.specs) for k, v in parameters.named().items()
    }
    machine, data = model.machine(leaves), data.double()
    log_z = enumeration.log_partition(machine.sized_like(data)).mean()
    mean = (machine.log_weight([machine.encode(data), None]) + machine.log_jacobian()).mean()
    return torch.autograd.grad(mean - log_z, [leaves[name] for name in parameters.specs])


@pytest.mark.parametrize("path", ["fused", "fused cd", "general"])
@pytest.mark.parametrize("kind", ["table", "counts", "relu", "labels"])
def test_gradients_match_autograd(kind, path):
    generator = np.random.default_rng(0)
    X, options = {
        "table": (table(64), {"hidden": "spin"}),
        "counts": (generator.poisson(1, (64, 6)), {"visible": "counts"}),
        "relu": (generator.choice([-1, 1], (64, 5)), {"hidden": "relu"}),
        "labels": (generator.integers(3, size=(64, 3)), {"visible": "categorical"}),
    }[kind]
    fitted = bk.RBM(3, n_iter=1, random_state=0, **options).fit(X)
    model = replace(fitted._model, has_word_bias=kind == "counts")
    parameters, rows = Parameters(model.specs(), torch.device("cpu")), fitted._rows(X)
    parameters.assign(fitted._tensors())
    for name, spec in parameters.specs.items():
        parameters[name].copy_(torch.tensor(0.3 * generator.normal(size=spec.shape)))
    data = torch.from_numpy(rows.take(slice(None)))
    if path == "general":
        rule = Contrast(parameters, lambda leaves, *_: (model.machine(leaves), data))
    else:
        n_chains = None if path == "fused cd" else 64
        rule = FusedContrast(model, parameters, 64, n_chains, rows.is_binary, False)
    rule.n_sweeps, runs = 25, []
    for key in range(100):
        with torch.no_grad():
            rule((data.numpy(), np.arange(64)), key)
        runs.append(torch.cat([parameters.slope(name).flatten() for name in parameters.specs]))
    expected = torch.cat([part.flatten() for part in exact_gradient(model, parameters, data)])
    runs = torch.stack(runs)
    assert ((runs.mean(0) - expected).abs() < 5 * runs.std(0) / 10 + 1e-4).all()

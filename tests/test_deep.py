"""Belief nets and deep Boltzmann machines as users meet them."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import boltzkit as bk
from boltzkit.evaluation.belief import Belief
from boltzkit.learning.adam import Adam
from boltzkit.models.rbm import Restricted
from boltzkit.models.stack import Stacked
from tests.oracle import digits
from tests.stack_oracle import TinyStack
from tests.test_stack_laws import cases, scrambled

MODELS = [
    bk.DBN((10, 8)),
    bk.DBN((10, 8, 6), fine_tune="wake-sleep"),
    bk.DBN((10, 8), fine_tune=None),
    bk.DBM((10, 8)),
    bk.DBM((10, 8, 6), pretrain="doubled"),
]


def quick(model, **options):
    return clone(model).set_params(**{"n_iter": 30, "random_state": 0} | options)


def two_groups(kind, n=400):
    """Rows from two groups, in which every column tells the group."""
    generator = np.random.default_rng(0)
    group = generator.random((n, 1)) < 0.5
    bits = group ^ (generator.random((n, 6)) < 0.05)
    reals = 100 * (3 * group + generator.normal(size=(n, 6)))
    chances = np.where(group, [8, 8, 8, 1, 1, 1], [1, 1, 1, 8, 8, 8]) / 27
    labels = pd.DataFrame(np.where(bits, "yes", "no"), columns=list("abcdef"))
    return group[:, 0], {
        "bits": bits,
        "spins": 2 * bits - 1,
        "reals": reals,
        "labels": labels,
        "counts": sparse.csr_array(generator.multinomial(generator.integers(5, 15, n), chances)),
        "mixed": labels.assign(a=reals[:, 0], b=bits[:, 1]),
    }[kind]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_digits_are_learned_and_saved(model, tmp_path):
    train, test, _ = digits()
    model = quick(model).fit(train)
    found = model.log_likelihood(test)
    assert -22.5 < found.value < model.log_likelihood(test, tight=True).value < -17
    assert found.method == "variational bound, exact log Z"
    assert model.sample(2000).mean(0) == pytest.approx(train.mean(0), abs=0.15)
    model.save(tmp_path / "model")
    for copy in (bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.score(test) == found.value
        assert np.array_equal(copy.transform(test, layer=1), model.transform(test, layer=1))
    assert model.score_samples(test[5:8]) == pytest.approx(model.score_samples(test)[5:8])


@pytest.mark.parametrize("kind", ["spins", "reals", "labels", "counts", "mixed"])
@pytest.mark.parametrize("model", [MODELS[0], *MODELS[3:]], ids=repr)
def test_every_visible_type(model, kind):
    group, data = two_groups(kind)
    model = quick(model, covariance="diagonal").fit(data)
    flat = bk.RBM(10, n_iter=60, covariance="diagonal", random_state=0).fit(data)
    assert model.score(data) > flat.score(data) - 1.5
    features = model.transform(data, layer=1)
    assert max(abs(np.corrcoef(column, group)[0, 1]) for column in features.T) > 0.8
    assert model.score(model.sample(300)) == pytest.approx(model.score(data), abs=2)


@pytest.mark.parametrize("kind", ["bits", "reals"])
@pytest.mark.parametrize("model", [MODELS[0], MODELS[3]], ids=repr)
def test_gaps_are_learned_from_and_filled(model, kind):
    whole = two_groups(kind)[1].astype(float)
    gappy = np.where(np.random.default_rng(1).random(whole.shape) < 0.2, np.nan, whole)
    filled = quick(model, n_iter=60).fit(gappy).impute(gappy)
    assert np.array_equal(filled[~np.isnan(gappy)], whole[~np.isnan(gappy)])
    assert np.square(filled - whole)[np.isnan(gappy)].mean() < 0.6 * whole.var()


@pytest.mark.parametrize("model", [bk.RBM(32), bk.DBN((32, 32)), bk.DBM((32, 32))], ids=repr)
def test_far_apart_clusters_get_their_shares(model):
    generator = np.random.default_rng(0)
    centres = generator.random((3, 64)) < 0.5
    rows = centres[np.arange(1200) % 3] ^ (generator.random((1200, 64)) < 0.02)
    model = quick(model, n_iter=200).fit(rows[:1000])
    best = -np.log(3) + 64 * (0.02 * np.log(0.02) + 0.98 * np.log(0.98))
    assert model.score(rows[1000:]) == pytest.approx(best, abs=1)
    nearest = (model.sample(600)[:, None] != centres).sum(2).argmin(1)
    assert np.bincount(nearest, minlength=3).min() > 100


def test_a_belief_net_fills_gaps_by_its_own_conditional():
    model, tiny = scrambled("belief net")
    gappy = cases(tiny)[::2].copy()
    gappy[:, -1] = np.nan
    chances = 1 / (1 + np.exp(tiny.likelihood[::2] - tiny.likelihood[1::2]))
    found = model.impute(gappy.repeat(40, 0))[:, -1].reshape(-1, 40)
    assert (np.abs(found.mean(1) - chances) < 5 * found.std(1) / 40**0.5 + 0.01).all()


@pytest.mark.parametrize("sizes", [(70, 130, 20), (1100, 5, 65, 3)])
def test_the_kernel_of_belief_nets_agrees_with_pytorch(sizes):
    generator, model = (
        torch.Generator().manual_seed(0),
        Stacked(tuple(Restricted(*pair) for pair in itertools.pairwise(sizes))),
    )
    own = {
        name: torch.randn(spec.shape, generator=generator) / max(spec.shape) ** 0.5
        for name, spec in model.specs().items()
    }
    rows = torch.rand(3, sizes[0], generator=generator)
    rows[1:] = rows[1:].round()
    rows[2, 3::9] = torch.nan
    (ours, error), (theirs, _) = (
        Belief(model.bind({k: v.to(t) for k, v in own.items()})).log_bounds(rows.to(t), 0, 1000)
        for t in (torch.float32, torch.float64)
    )
    assert (np.abs(ours - theirs) < 5 * 2**0.5 * error).all()


def test_a_transposed_layer_starts_at_the_likelihood_of_the_one_below(monkeypatch):
    """Thesis 3.3. The second level's steps are taken away, so that it stays where it starts."""
    step = Adam.step
    monkeypatch.setattr(
        Adam,
        "step",
        lambda self, rate: step(self, rate * (self.parameters["weights"].shape[0] > 3)),
    )
    data = two_groups("bits")[1]
    model = bk.DBN((3, 6), fine_tune=None, n_iter=100, random_state=0).fit(data)
    own = model.parameters_
    below = bk.RBM.from_weights(own["weights"].T, own["visible_bias"][0], own["hidden_bias"][0])
    tiny = TinyStack(model, 1)
    assert tiny.bound == pytest.approx(below.score_samples(cases(tiny)), abs=1e-4)
    assert below.score(data) > -2.5


@pytest.mark.parametrize("model", [MODELS[0], MODELS[3]], ids=repr)
@pytest.mark.parametrize("stop", [10, 40, 55])
def test_an_interrupted_fit_resumes_to_the_same_weights(model, stop, tmp_path, interrupt_at):
    data, path = digits()[0], tmp_path / "checkpoint"
    model = quick(model, n_iter=2 + isinstance(model, bk.DBM), checkpoint=path)
    whole = clone(model).set_params(checkpoint=None).fit(data)
    with interrupt_at(stop):
        model.fit(data)
    assert -40 < bk.load(path).score(data[:20]) < 0
    resumed = clone(model).fit(data, resume=True)
    assert resumed.n_updates_ == whole.n_updates_
    for name, part in whole.parameters_.items():
        assert np.array_equal(resumed.parameters_[name], part), name


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bk.DBN(10), "two or more layer sizes"),
        (bk.DBM((10, 0)), "Each of n_components"),
        (bk.DBN((4, 4), fine_tune="backprop"), "fine_tune must be"),
        (bk.DBM((4, 4), hidden="relu"), "hidden must be"),
        (bk.DBM((10**6, 10**6)), "GiB"),
    ],
)
def test_bad_arguments_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(digits()[0])


def known_exceptions(model):
    sets_one_size = (
        "dont_overwrite_parameters", "fit2d_predict1d", "fit2d_1sample", "fit2d_1feature", "fit1d",
        "methods_sample_order_invariance", "methods_subset_invariance",
    )  # fmt: skip
    weighs = [f"sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return {f"check_{name}": "it sets n_components=1" for name in sets_one_size} | {
        f"check_{name}": "weights set how often a row is drawn" for name in weighs
    }


@parametrize_with_checks(
    [bk.DBN((3, 2), n_iter=1), bk.DBM((3, 2), n_iter=1)], expected_failed_checks=known_exceptions
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)

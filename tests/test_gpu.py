"""Every model on CUDA, against itself on the CPU and against itself with nothing recorded."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import boltzkit as bk
from boltzkit.kernels.gpu import replay
from boltzkit.learning.replayed import Replayed
from tests.oracle import digits

pytestmark = pytest.mark.gpu
BITS = digits()[0]
NOISE = np.random.default_rng(0).normal(size=(len(BITS), 6))
REALS = BITS[:, 18:24] + BITS[:, 26:32] + 0.3 * NOISE
TABLE = (
    pd.DataFrame(REALS[:, :3])
    .add_prefix("x")
    .assign(digit=digits()[2].astype(str), few=np.where(BITS[:, 20], "a", "b"), bit=BITS[:, 28] > 0)
)
VIDEOS = list(bk.datasets.bouncing_balls(40, n_frames=32, size=8, random_state=0) > 0.5)
RAGGED = [video[: 20 + number % 12] for number, video in enumerate(VIDEOS)]
SERIES = np.cumsum(NOISE[:1400, :3], 0).reshape(14, 100, 3)

RECORDED = {
    "rbm": (bk.RBM(16), BITS),
    "cd": (bk.RBM(16, solver="cd"), BITS),
    "grey": (bk.RBM(16), 0.9 * BITS),
    "reals": (bk.RBM(8), REALS),
    "relu": (bk.RBM(8, hidden="relu"), BITS),
    "table": (bk.RBM(8), TABLE),
    "pseudo": (bk.RBM(8, solver="pseudo-likelihood"), BITS),
    "dbm": (bk.DBM((16, 8)), BITS),
    "doubled": (bk.DBM((16, 8), pretrain="doubled"), BITS),
    "dbn": (bk.DBN((16, 8)), BITS),
    "dense": (bk.BoltzmannMachine(), BITS[:, 18:30]),
    "sparse": (bk.BoltzmannMachine(edges=[(k, k + 1) for k in range(11)]), BITS[:, 18:30]),
    "trbm": (bk.TRBM(8, order=2), RAGGED),
    "crbm": (bk.CRBM(8, order=2), SERIES),
    "rtrbm": (bk.RTRBM(8), VIDEOS),
    "rnnrbm": (bk.RNNRBM(8), VIDEOS),
    "wrbm": (bk.WRBM(8, order=1), VIDEOS),
    "stack": (bk.Stack([bk.WRBM(8, order=1), bk.TRBM(8, order=1)]), VIDEOS),
}
PLAIN = {
    "gaps": (bk.RBM(8), np.where(NOISE > 1, np.nan, REALS)),
    "counts": (bk.RBM(8, visible="counts"), BITS[:, :32] + BITS[:, 32:]),
    "reweighted": (bk.RBM(8, solver="mcmc-mle"), BITS),
    "tempered": (bk.RBM(8, sampler="parallel-tempering"), BITS),
    "hidden": (bk.BoltzmannMachine(2), BITS[:, 18:30]),
    "mixture": (bk.BernoulliMixture(5), BITS),
}
CASES = RECORDED | PLAIN


def fitted(name, device="cuda", **options):
    model, data = CASES[name]
    return clone(model).set_params(n_iter=15, random_state=0, device=device, **options).fit(data)


@pytest.mark.parametrize("name", CASES)
def test_it_learns_as_on_the_cpu_and_its_file_opens_there(name, tmp_path):
    model, some = fitted(name), CASES[name][1][: 6 if name in ("stack", "crbm") else 30]
    model.save(tmp_path / "model")
    here, there = (
        model.score(some),
        bk.load(tmp_path / "model").set_params(device="cpu").score(some),
    )
    assert here == pytest.approx(there, abs=0.05, rel=0.02)
    assert here == pytest.approx(fitted(name, "cpu").score(some), rel=0.1)
    assert len(model.sample(2)) == 2


@pytest.mark.parametrize("name", RECORDED)
def test_updates_are_recorded_and_change_nothing(name, monkeypatch):
    call, replays = Replayed.__call__, []
    monkeypatch.setattr(Replayed, "__call__", lambda s, *a: (call(s, *a), replays.append(s.replay)))
    options = {"n_gibbs_steps": 2, "validation_fraction": 0}
    recorded = fitted(name, **options)
    assert not {place for each in replays for place in each.waits}
    assert np.mean([each.is_recorded for each in replays]) > 0.5
    monkeypatch.setattr(replay, "_PLAIN_CALLS", np.inf)
    for key, plain in fitted(name, **options).parameters_.items():
        # Sums by atomic additions have no fixed order.
        assert np.isclose(recorded.parameters_[key], plain, atol=1e-3).mean() > 0.99, key


def test_a_resumed_fit_ends_as_an_unbroken_one(tmp_path, interrupt_at):
    model = bk.RBM(16, n_iter=30, random_state=0, checkpoint=tmp_path / "checkpoint")
    with interrupt_at(150):
        model.fit(BITS)
    unbroken = clone(model).set_params(checkpoint=None).fit(BITS)
    np.testing.assert_array_equal(model.fit(BITS, resume=True).components_, unbroken.components_)


@pytest.mark.parametrize("name", ["rbm", "reals", "table", "relu", "sparse"])
def test_ais_matches_enumeration(name):
    model = fitted(name)
    if name == "relu":
        exact = model.set_params(device="cpu").log_partition("ais", n_steps=5000).value
    else:
        exact = model.log_partition("exact").value
    z = model.set_params(device="cuda").log_partition("ais", n_steps=500)
    assert abs(z.value - exact) < 5 * z.stderr + 0.01


def test_ratings_learn_as_on_the_cpu():
    generator = np.random.default_rng(0)
    pairs = generator.integers(60, size=(2000, 2))
    stars = 1 + (pairs % 2).sum(1) + generator.integers(2, size=2000)
    models = (bk.RatingRBM(8, n_iter=30, random_state=0, device=d) for d in ("cuda", "cpu"))
    here, there = (model.fit(pairs, stars).predict(pairs) for model in models)
    np.testing.assert_allclose(here, there, atol=0.02)

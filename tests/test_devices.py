"""Every model on CUDA, or on a stand-in for it: against the CPU, and with nothing recorded."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

import boltzkit as bk
from boltzkit.estimators import placing
from boltzkit.kernels.gpu import replay
from boltzkit.learning.replayed import Replayed
from tests import stand_in
from tests.oracle import digits
from tests.test_applications import MODELS, answers, groups_of, quick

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
    "stack": (bk.Stack([bk.WRBM(8, order=1, lateral_order=0), bk.TRBM(8, order=1)]), VIDEOS),
}
PLAIN = {
    "gaps": (bk.RBM(8), np.where(NOISE > 1, np.nan, REALS)),
    "counts": (bk.RBM(8, visible="counts"), BITS[:, :32] + BITS[:, 32:]),
    "reweighted": (bk.RBM(8, solver="mcmc-mle"), BITS),
    "tempered": (bk.RBM(8, sampler="parallel-tempering"), BITS),
    "hidden": (bk.BoltzmannMachine(2), BITS[:, 18:30]),
    "lateral": (bk.Stack([bk.WRBM(8, order=1), bk.TRBM(8, order=1)]), VIDEOS),
    "mixture": (bk.BernoulliMixture(5), BITS),
}
CASES = RECORDED | PLAIN
REFUSING = {
    "transform": ("dense", "sparse"),
    "predict_next": ("stack", "lateral"),
    "impute": ("counts",),
}


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        yield "cuda"
    else:
        with stand_in.installed(monkeypatch) as place:
            yield place


def fitted(name, device, is_long=False, **options):
    """The stand-in is slow, so it gets a few updates."""
    (model, data), options = CASES[name], {"n_gibbs_steps": 2, "validation_fraction": 0} | options
    is_rows = isinstance(data, pd.DataFrame) or np.ndim(data[0]) == 1
    sizes = {"n_iter": 15} if is_long else {"n_iter": 4, "batch_size": 10 if is_rows else 2}
    options = {k: v for k, v in (sizes | options).items() if k in model.get_params()}
    model = clone(model).set_params(random_state=0, device=device, **options)
    return model.fit(data if is_long else data[: 30 if is_rows else 4])


@pytest.mark.parametrize("name", CASES)
def test_recording_changes_nothing_and_the_file_opens_on_a_cpu(name, device, monkeypatch, tmp_path):
    call, replays = Replayed.__call__, []
    monkeypatch.setattr(Replayed, "__call__", lambda s, *a: (call(s, *a), replays.append(s.replay)))
    recorded = fitted(name, device)
    if name in RECORDED:
        assert not {place for each in replays for place in each.waits}
        assert any(each.is_recorded for each in replays)
    monkeypatch.setattr(replay, "_PLAIN_CALLS", np.inf)
    for key, plain in fitted(name, device).parameters_.items():
        # Sums by atomic additions have no fixed order.
        assert np.isclose(recorded.parameters_[key], plain, atol=1e-4).mean() > 0.99, key
    recorded.save(tmp_path / "model")
    for key, array in bk.load(tmp_path / "model").set_params(device="cpu").parameters_.items():
        np.testing.assert_array_equal(array, recorded.parameters_[key])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_it_learns_and_scores_as_on_the_cpu(name):
    some = CASES[name][1][: 6 if name in ("stack", "lateral", "crbm") else 30]
    model, twin = (
        fitted(name, place, True, validation_fraction="auto") for place in ("cuda", "cpu")
    )
    assert len(model.sample(2)) == 2
    here = model.score(some)
    assert here == pytest.approx(twin.score(some), rel=0.1)
    assert here == pytest.approx(model.set_params(device="cpu").score(some), abs=0.05, rel=0.02)


def numbers(answer):
    if isinstance(answer, pd.DataFrame):
        return answer.select_dtypes("number").to_numpy(float)
    return np.concatenate(answer) if isinstance(answer, list) else np.asarray(answer)


def with_gaps(data):
    if isinstance(data, pd.DataFrame):
        return data.assign(x0=data.x0.mask(data.x1 > 1))
    if np.ndim(data[0]) > 1:
        return [with_gaps(sequence) for sequence in data]
    return np.where(np.arange(data.size).reshape(data.shape) % 7 == 0, np.nan, data)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_saved_model_answers_as_on_the_cpu(name, tmp_path):
    data = CASES[name][1]
    some = data[: 30 if isinstance(data, pd.DataFrame) or np.ndim(data[0]) == 1 else 2]
    fitted(name, "cuda", True).save(tmp_path / "model")
    models = [bk.load(tmp_path / "model").set_params(device=place) for place in ("cuda", "cpu")]
    for method, given in ("transform", some), ("predict_next", some), ("impute", with_gaps(some)):
        if hasattr(models[0], method) and name not in REFUSING[method]:
            here, there = (numbers(getattr(model, method)(given)) for model in models)
            # Most of these answers are means over chains.
            assert np.abs(here - there).mean() <= 0.1 * np.abs(there).mean(), method


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("kind", ["bits", "counts", "table"])
def test_applications_learn_and_answer_as_on_the_cpu(model, kind, tmp_path):
    X, y = groups_of(kind)
    model = quick(model, device="cuda").fit(X[::2], y[::2], unlabeled=X[1::4])
    here = answers(model, X).reshape(len(y), -1).astype(float)
    assert KNeighborsClassifier(15).fit(here[::2], y[::2]).score(here[3::4], y[3::4]) > 0.85
    model.save(tmp_path / "model")
    there = answers(bk.load(tmp_path / "model").set_params(device="cpu"), X)
    assert np.abs(here - there.reshape(here.shape)).mean() < 0.02 * np.abs(here).mean()


@pytest.mark.gpu
def test_a_rank_under_torchrun_takes_its_gpu_and_talks_by_nccl(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import boltzkit as bk, torch\n"
        "from boltzkit.storage import ranks\n"
        "bk.RBM(8, n_iter=9, device='cuda').fit(torch.eye(40))\n"
        "assert 'nccl' in torch.distributed.get_backend_config()\n"
        # A team of one sends nothing, so this one claims to be of two.
        "ranks.Team(size=2).average(ones := torch.ones(4, device='cuda'))\n"
        "assert ones.sum() == 2\n"
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, "--local-addr=127.0.0.1", script], env=env, check=True, timeout=300)


@pytest.mark.parametrize("name", ["rbm", "dbn", "trbm", "classifier"])
def test_auto_leaves_small_models_and_few_rows_on_the_cpu(name, device, monkeypatch):
    model, data = (bk.DBNClassifier(8, pretrain_iter=1), BITS) if name not in CASES else CASES[name]
    model = clone(model).set_params(n_iter=1, n_gibbs_steps=1, validation_fraction=0)
    data, labels = (data[:2], None) if name == "trbm" else (data[:20], np.arange(20) % 2)
    choose, places = placing.automatic, set()
    monkeypatch.setattr(placing, "_gpu", lambda: device)
    monkeypatch.setattr(placing, "automatic", lambda *a: places.add(choose(*a)) or choose(*a))

    def answer(method, *given):
        places.clear()
        return getattr(model, method)(*given), device in places

    methods = [method for method in ("partial_fit", "fit") if hasattr(model, method)]
    assert not any(answer(method, data, labels)[1] for method in methods)
    assert not answer("transform", data)[1]
    monkeypatch.setattr(placing, "_FEWEST_WEIGHTS", 100)
    model = clone(model)
    assert all(answer(method, data, labels)[1] for method in methods)
    (many, is_there), (one, is_one_there) = answer("transform", data), answer("transform", data[:1])
    assert (is_there, is_one_there) == (True, name == "trbm")
    np.testing.assert_allclose(one[0], many[0], atol=1e-4)
    if name == "rbm":
        alone, together = model.score_samples(data[:1]), model.score_samples(data)
        np.testing.assert_allclose(alone, together[:1], atol=1e-4)


def test_a_resumed_fit_ends_as_an_unbroken_one(device, tmp_path, interrupt_at):
    model = bk.RBM(6, n_iter=8, n_gibbs_steps=2, random_state=0, device=device)
    unbroken = clone(model).fit(BITS[:300])
    with interrupt_at(10):
        model.set_params(checkpoint=tmp_path / "checkpoint").fit(BITS[:300])
    model.fit(BITS[:300], resume=True)
    np.testing.assert_array_equal(model.components_, unbroken.components_)


@pytest.mark.parametrize("name", ["rbm", "reals", "table", "sparse"])
def test_recorded_ais_matches_enumeration(name, device):
    model = fitted(name, "cpu", True)
    exact, z = (
        model.log_partition(),
        model.set_params(device=device).log_partition("ais", n_steps=60),
    )
    assert abs(z.value - exact.value) < 5 * z.stderr + 0.01


def test_ratings_learn_as_on_the_cpu(device):
    generator = np.random.default_rng(0)
    pairs = generator.integers(60, size=(2000, 2))
    stars = 1 + (pairs % 2).sum(1) + generator.integers(2, size=2000)
    models = (bk.RatingRBM(8, n_iter=3, random_state=0, device=d) for d in (device, "cpu"))
    here, there = (model.fit(pairs, stars).predict(pairs) for model in models)
    np.testing.assert_allclose(here, there, atol=0.02)

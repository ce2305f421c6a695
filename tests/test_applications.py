"""The seven estimators that unroll a stack, as users meet them."""

import datetime
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import boltzkit as bk
from boltzkit.inference import mean_field
from boltzkit.models.rbm import WEIGHTS

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = [
    bk.DBNClassifier((12, 8)),
    bk.DBMClassifier((12, 8)),
    bk.DeepKernelRegressor((12,)),
    bk.DeepAutoencoder((12, 8)),
    bk.DeepNCA((12, 3)),
    bk.SemanticHashing(8, n_components=12),
    bk.OneShotClassifier((12, 4)),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def quick(model, **options):
    usual = {"n_iter": 20, "pretrain_iter": 5, "learning_rate": 0.03, "random_state": 0}
    return clone(model).set_params(**usual | options)


def groups_of(kind, n=240):
    """Rows of two sorted groups, which all columns tell, and each row's group."""
    generator, y = np.random.default_rng(0), np.arange(n) * 2 // n
    chances = np.where(y[:, None] == np.arange(12) % 2, 0.85, 0.15)
    bits = generator.random(chances.shape) < chances
    if kind == "counts":
        return sparse.csr_array(generator.poisson(4 * chances) * (np.arange(n) != 5)[:, None]), y
    if kind == "table":
        reals = (chances[:, :4] + generator.normal(0, 0.25, (n, 4))) * [1e-3, 1, 1e3, 0]
        table = pd.DataFrame(reals, columns=list("abcd")).assign(
            spin=2 * bits[:, 4] - 1, bit=bits[:, 5], label=np.where(bits[:, 6], "up", "down")
        )
        return table.mask(generator.random(table.shape) < [0.1, 0, 0, 0, 0, 0, 0.1]), y
    return bits, y


def answers(model, X):
    name = next(n for n in ("predict_proba", "predict", "transform") if hasattr(model, n))
    return getattr(model, name)(X)


@each_model
@pytest.mark.parametrize("kind", ["bits", "counts", "table"])
def test_every_kind_of_data_is_learned_and_saved(model, kind, tmp_path):
    X, y = groups_of(kind)
    model = quick(model).fit(X[::2], y[::2], unlabeled=X[1::4])
    found = answers(model, X).reshape(len(y), -1)
    assert KNeighborsClassifier(15).fit(found[::2], y[::2]).score(found[3::4], y[3::4]) > 0.88
    for row in range(0, 240, 40):
        np.testing.assert_allclose(answers(model, X[row : row + 1]).ravel(), found[row], atol=1e-6)
    model.save(tmp_path / "model")
    for copy in bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(answers(copy, X), answers(model, X))


@each_model
def test_a_released_file_gives_its_answers(model):
    name = type(model).__name__
    saved = json.loads((FIXTURES / "applications-format-1.json").read_text())
    loaded = bk.load(FIXTURES / f"{name.lower()}-format-1.safetensors")
    np.testing.assert_allclose(answers(loaded, np.array(saved["rows"])), saved[name], atol=1e-4)


@pytest.mark.parametrize("model", MODELS[1:3], ids=["dbm", "process"])
@pytest.mark.parametrize("n_steps", [3, 40])
def test_a_resumed_fit_ends_as_an_unbroken_one(model, n_steps, tmp_path, interrupt_at):
    X, y = groups_of("bits")
    before, whole = torch.get_rng_state(), quick(model, n_jobs=1).fit(X, y, X[::9])
    broken = quick(model, checkpoint=tmp_path / "state", n_jobs=2)
    with interrupt_at(n_steps):
        broken.fit(X, y, X[::9])
    broken.fit(X, y, X[::9], resume=True)
    for name, array in whole.parameters_.items():
        np.testing.assert_array_equal(broken.parameters_[name], array, name)
    assert torch.equal(before, torch.get_rng_state())


def test_a_dbm_classifier_starts_as_recognition_and_hears_mean_field():
    X, y = groups_of("bits")
    model = quick(bk.DBMClassifier((6, 5, 4)), n_iter=1, pretrain_iter=30, learning_rate=1e-12)
    named = model.fit(X, y)._tensors()
    frozen = {name.removeprefix("dbm_"): part for name, part in named.items() if "dbm_" in name}
    deep, rows = model._model.dbm, torch.tensor(X).float()
    machine = deep.machine(frozen)
    means = mean_field.settle(machine, machine.drive(rows), deep.guess(frozen, rows), 1)
    torch.testing.assert_close(model._model.marginals(named, rows), means[1:], atol=1e-3, rtol=0)
    for layer, expected in enumerate(deep.guess(frozen, rows), 1):
        np.testing.assert_allclose(model.transform(X, layer), expected, atol=1e-3)
    tuned = quick(MODELS[1]).fit(X, y)
    before = tuned.transform(X, 1)
    tuned.parameters_["dbm_hidden_bias2"] += 5
    assert np.abs(tuned.transform(X, 1) - before).max() > 0.001


def test_an_autoencoder_starts_as_its_rbm_in_the_user_s_units(monkeypatch):
    X = groups_of("table")[0][["b", "c", "bit"]].astype(float)
    jobs, job = [], bk.RBM._job
    monkeypatch.setattr(bk.RBM, "_job", lambda *args: jobs.append(job(*args)) or jobs[-1])
    model = quick(bk.DeepAutoencoder(2), n_iter=1, pretrain_iter=100, learning_rate=1e-12).fit(X)
    rbm = bk.RBM(2, hidden="gaussian", covariance="diagonal")
    rbm._adopt(jobs[0].coding, 0, jobs[0].arrays())
    codes = rbm.transform(X)
    np.testing.assert_allclose(model.transform(X), codes, atol=1e-4)
    np.testing.assert_allclose(
        model.inverse_transform(codes), rbm.inverse_transform(codes), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["=SUM(A1)", "b"]),
        np.array([False, True]),
        np.array([-7, 2**60]),
        np.array([1, "one"], object),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        pd.Series(["x", "y"], dtype=pd.CategoricalDtype(["y", "unused", "x"])),
    ],
    ids=["text", "bool", "large", "mixed", "date", "category"],
)
def test_labels_of_any_type_come_back(labels, tmp_path):
    X, y = groups_of("bits")
    quick(MODELS[0]).fit(X, labels.take(y)).save(tmp_path / "model")
    model = bk.load(tmp_path / "model")
    assert model.classes_.tolist() == list(labels)
    assert np.mean(model.predict(X) == np.asarray(labels)[y]) > 0.95


def test_rows_with_no_label_are_the_unlabelled_ones():
    X, y = groups_of("bits")
    X, y = np.concatenate([X[::2], X[1::2]]), y[::2].astype(str).tolist()
    apart, gappy = quick(MODELS[0]).fit(X[:120], y, X[120:]), quick(MODELS[0])
    gappy.fit(X, y + [None, np.nan] * 60)
    np.testing.assert_array_equal(gappy.predict_proba(X), apart.predict_proba(X))
    alone = quick(MODELS[0]).fit(X[:120], y)
    assert not np.allclose(alone.parameters_[WEIGHTS], apart.parameters_[WEIGHTS])


def test_unlabelled_rows_move_the_boundary_into_the_gap():
    generator, y = np.random.default_rng(0), np.arange(600) % 2
    X = np.column_stack([2 * y + generator.normal(0, 0.15, 600), generator.normal(size=600)])
    X[:2, 1] = -0.6, 0.6  # The two labelled rows also differ in a column that means nothing.
    model = quick(bk.DBNClassifier(16), n_iter=300, pretrain_iter=0, adversarial=0.3)
    plain = clone(model).set_params(consistency=0).fit(X[:2], y[:2], X[2:]).score(X, y)
    assert plain < 0.9 < 0.99 < model.fit(X[:2], y[:2], X[2:]).score(X, y)


def test_changed_weights_change_the_answers():
    X, y = groups_of("bits")
    model = quick(MODELS[4], n_iter=1).fit(X, y)
    before = model.transform(X)
    model.parameters_["hidden_bias2"] += 1
    np.testing.assert_allclose(model.transform(X), before + 1, atol=1e-5)
    model.parameters_["hidden_bias2"] = model.parameters_["hidden_bias2"] + 1
    np.testing.assert_allclose(model.transform(X), before + 2, atol=1e-5)


def test_rows_on_disk_give_the_same_model(tmp_path):
    X, y = groups_of("bits")
    np.save(tmp_path / "rows.npy", X)
    sources = X, tmp_path / "rows.npy"
    found = [quick(MODELS[0], n_iter=3).fit(own, y, own).predict_proba(own) for own in sources]
    np.testing.assert_allclose(*found, atol=1e-6)


def test_warping_moves_images_by_its_deviation_and_keeps_their_values():
    images = np.zeros((2000, 20, 20), np.uint8)
    images[:, 8:12, 8:12] = 200
    warped = bk.augment.Warp(shift=0.1, strain=0)(images, np.random.default_rng(0))
    assert set(np.unique(warped)) == {0, 200}
    for axis in 1, 2:
        middles = warped.sum(axis) @ np.arange(20) / warped.sum((1, 2))
        assert (middles.mean(), middles.std()) == pytest.approx((9.5, 2), abs=0.2)
    with pytest.raises(ValueError, match="Warp needs images"):
        quick(MODELS[0], augment=bk.augment.Warp()).fit(*groups_of("bits"))


def test_probabilities_of_noisy_labels_are_near_the_truth():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(3000, 8))
    chances = 1 / (1 + np.exp(-1.5 * X[:, 0]))
    model = quick(bk.DBNClassifier(64), n_iter=40, validation_fraction=0.3, dropout=0)
    model.fit(X[:2000], generator.random(2000) < chances[:2000])
    assert np.abs(model.predict_proba(X[2000:])[:, 1] - chances[2000:]).mean() < 0.06


@pytest.mark.parametrize("n_inducing", [2000, 30])
def test_intervals_cover_in_the_user_s_units(n_inducing):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1400, 2))
    y = 1e6 + 100 * np.sin(X[:, 0]) + generator.normal(0, 10, 1400)
    model = quick(MODELS[2], n_inducing=n_inducing, validation_fraction=0.3).fit(X[:400], y[:400])
    mean, deviation = model.predict(X[400:], return_std=True)
    assert np.std(mean - y[400:]) < 14
    # Calibration on 120 rows leaves the coverage a standard error of 0.015.
    assert 0.89 < np.mean(np.abs(mean - y[400:]) < 1.96 * deviation) < 0.995


def test_the_index_grows_and_is_saved(tmp_path):
    X = groups_of("counts")[0]
    quick(MODELS[5]).fit(X[:150], unlabeled=X[150:]).add(X[150:]).save(tmp_path / "model")
    index = bk.load(tmp_path / "model")
    bits = index.transform(X)
    distances = (bits[::40, None] != bits).sum(2)
    found, numbers = index.kneighbors(X[::40], 240)
    np.testing.assert_array_equal(found, np.sort(distances))
    np.testing.assert_array_equal(numbers, distances.argsort(kind="stable"))
    for own, near in zip(distances, index.radius_neighbors(X[::40], 1)[1], strict=True):
        np.testing.assert_array_equal(np.sort(near), np.flatnonzero(own <= 1))
    with pytest.raises(ValueError, match="the index has 240 rows"):
        index.kneighbors(X, 241)


def test_new_classes_are_learned_from_one_row_along_what_mattered_before(tmp_path):
    generator, y = np.random.default_rng(0), np.arange(1000) // 20
    telling = generator.normal(size=(50, 6))[y] + generator.normal(0, 0.15, (1000, 6))
    X = np.column_stack([telling, generator.normal(size=(1000, 20))])
    model = quick(bk.OneShotClassifier((32, 8)), adversarial=0).fit(X[:800], y[:800])
    model.adapt(X[800::20], y[800::20].astype(str)).save(tmp_path / "model")
    adapted = bk.load(tmp_path / "model")
    plain = KNeighborsClassifier(1).fit(X[800::20], y[800::20]).score(X[800:], y[800:])
    assert adapted.score(X[800:], y[800:].astype(str)) > plain + 0.3
    assert sorted(np.concatenate(adapted.hierarchy_)) == list(map(str, range(40, 50)))
    assert sorted(np.concatenate(model.hierarchy_)) == list(range(40))


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (MODELS[0], {"y": np.linspace(0, 1, 240)}, "use DeepKernelRegressor"),
        (MODELS[0], {"y": np.zeros(3)}, "3 targets for 240 rows"),
        (MODELS[0], {"y": [None] * 240}, "Every value of y is missing"),
        (MODELS[0], {"unlabeled": np.zeros((5, 3))}, "3 features"),
        (MODELS[0], {"unlabeled": np.full((300, 12), np.inf)}, "unlabeled rows.*Infinity"),
        (MODELS[0], {"X_valid": np.zeros((2, 12))}, "y_valid"),
        (MODELS[0], {"X_valid": np.zeros((1, 12)), "y_valid": [9]}, "None of the classes"),
        (MODELS[2], {"y": ["a"] * 240}, "must hold numbers"),
        (MODELS[2], {"y": np.r_[np.zeros(239), np.inf]}, r"y\[239\] is infinite"),
        (bk.DBMClassifier(5), {}, "two or more layers"),
        (bk.DBNClassifier((10**6, 10**6)), {}, "GiB"),
        (bk.DeepKernelRegressor(n_inducing=10**7), {}, "GiB"),
        (bk.DBNClassifier(consistency=-1), {}, "consistency must"),
        (bk.DeepNCA(dropout=1), {}, "dropout must"),
        (bk.DeepAutoencoder(n_neighbors=5), {}, "for word counts"),
        (bk.SemanticHashing(10**6), {}, "limit is 4,096"),
    ],
)
def test_mistakes_are_named(model, changes, message):
    X, y = groups_of("bits")
    with pytest.raises(ValueError, match=message):
        clone(model).fit(X, **{"y": y} | changes)


@each_model
def test_one_row_gives_a_finite_model(model):
    X, y = groups_of("bits")
    assert np.isfinite(answers(quick(model, n_iter=2).fit(X[:1], y[:1]), X)).all()


@pytest.mark.gpu
@each_model
@pytest.mark.parametrize("kind", ["bits", "counts", "table"])
def test_a_model_fitted_on_cuda_answers_the_same_on_the_cpu(model, kind):
    X, y = groups_of(kind)
    model = quick(model, device="cuda").fit(X, y, X[::9])
    found = answers(model, X).reshape(len(y), -1)
    assert KNeighborsClassifier(15).fit(found[::2], y[::2]).score(found[1::2], y[1::2]) > 0.88
    on_cpu = answers(model.set_params(device="cpu"), X).reshape(found.shape)
    assert np.isclose(on_cpu, found, atol=1e-2).mean() > 0.99


def known_exceptions(model):
    is_slow = isinstance(model, bk.DBNClassifier)
    return {"check_classifiers_train": "one epoch is too short to learn"} if is_slow else {}


@parametrize_with_checks(
    [quick(model, n_iter=1, pretrain_iter=0) for model in MODELS if model is not MODELS[1]],
    expected_failed_checks=known_exceptions,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)

"""Awkward input gets the same outcome from every model of rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import boltzkit as bk

MODELS = [
    bk.RBM(3), bk.DBN((3, 2)), bk.DBM((3, 2)), bk.BoltzmannMachine(2), bk.BernoulliMixture(2),
    bk.DBNClassifier((3, 2)), bk.DBMClassifier((3, 2)), bk.DeepKernelRegressor((3, 2)),
    bk.DeepAutoencoder((3, 2)), bk.DeepNCA((3, 2)), bk.OneShotClassifier((3, 2)),
    bk.SemanticHashing(n_components=(3,), n_bits=2),
]  # fmt: skip
TABLE = pd.DataFrame(np.random.default_rng(0).integers(2, size=(60, 4)), columns=list("abcd"))
TABLE = TABLE.assign(constant=1).astype(float)
TARGET = np.arange(60) % 4


def name(model):
    return type(model).__name__


def fit(model, X=TABLE, **options):
    return clone(model).set_params(n_iter=2, random_state=0, **options).fit(X, TARGET)


def answers(model, X):
    methods = "predict_proba", "predict", "score_samples", "transform"
    return np.asarray(getattr(model, next(m for m in methods if hasattr(model, m)))(X), float)


@pytest.fixture(scope="module", params=MODELS, ids=name)
def fitted(request):
    return fit(request.param)


def test_columns_are_matched_by_name(fitted):
    np.testing.assert_array_equal(answers(fitted, TABLE.iloc[:, ::-1]), answers(fitted, TABLE))
    with pytest.raises(ValueError, match="'b'"):
        answers(fitted, TABLE.drop(columns="b"))


def test_gaps_are_alike_and_a_constant_column_does_no_harm(fitted):
    gappy = answers(fitted, TABLE[:4].assign(a=pd.array([pd.NA] * 4, "Int64")))
    assert np.isfinite(gappy).all()
    np.testing.assert_array_equal(answers(fitted, TABLE[:4].assign(a=np.nan)), gappy)


def test_infinity_an_id_and_a_wild_rate_are_named(fitted):
    wild = TABLE.copy()
    wild.loc[7, "c"] = np.inf
    for use in (fit, answers):
        with pytest.raises(ValueError, match=r"(?s)(?=.*7)(?=.*'c').*inf"):
            use(fitted, wild)
    with pytest.raises(ValueError, match="'patient'"):
        fit(fitted, TABLE.assign(patient=[f"P{number}" for number in range(60)]))
    if "learning_rate" in fitted.get_params():
        with pytest.raises(ValueError, match="learning_rate=100"):
            fit(fitted, learning_rate=100)


def test_a_seed_repeats_and_leaves_the_global_generator_alone(fitted):
    before = np.random.get_state()[1].copy()
    np.testing.assert_array_equal(answers(fit(fitted, n_jobs=2), TABLE), answers(fitted, TABLE))
    np.testing.assert_array_equal(np.random.get_state()[1], before)


@pytest.mark.parametrize("model", [*MODELS[:3], *MODELS[5:]], ids=name)
def test_an_empty_document_works(model):
    counts = np.random.default_rng(0).poisson(1, (60, 8)) * (np.arange(60) > 0)[:, None]
    counts = sparse.csr_array(counts)
    assert np.isfinite(answers(fit(model, counts), counts[:3])).all()

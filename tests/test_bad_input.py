"""Inputs that break other libraries."""

import multiprocessing
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError

from boltzkit import RBM
from tests.oracle import digits

TRAIN, TEST, LABELS = digits()
NAMES = [f"pixel {k}" for k in range(64)]


def quick(rows=TRAIN, n_components=8, **options):
    return RBM(n_components, **{"n_iter": 3, "random_state": 0} | options).fit(rows)


def weights_of(rows=TRAIN, **options):
    return quick(rows, 100, **options).components_


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(bool), lambda x: x.astype(np.float16), lambda x: x.astype(">i4"),
        lambda x: (255 * x).astype(np.uint8), lambda x: x.reshape(-1, 8, 8), np.asfortranarray,
        lambda x: x[::-1].copy()[::-1], lambda x: x.tolist(), lambda x: x.astype(object),
        sparse.csr_matrix, sparse.coo_array, torch.tensor, lambda x: torch.tensor(x).to_sparse(),
        pd.DataFrame, lambda x: pd.DataFrame(x).astype("Int8"), pl.DataFrame, np.ma.masked_invalid,
    ],
)  # fmt: skip
def test_every_container_gives_the_same_model(form):
    np.testing.assert_array_equal(weights_of(form(TRAIN)), weights_of())


def test_8_bit_pixels_come_back_in_their_own_units():
    pixels = np.random.default_rng(0).integers(256, size=(200, 10)).astype(np.uint8)
    model, rescaled = quick(pixels), quick(pixels / 255)
    assert model.score(pixels) == pytest.approx(rescaled.score(pixels / 255), abs=1e-4)
    assert set(np.unique(model.sample(50))) == {0, 255}
    with pytest.raises(ValueError, match="Multiply X by 255"):
        model.transform(pixels / 255)
    with pytest.raises(ValueError, match=r"X\[0, 0\] is \d+"):
        quick(pixels, visible="bernoulli")


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [np.inf, -np.inf, -1, 2])
def test_a_bad_value_is_named_with_its_place(form, value):
    rows = TRAIN.copy()
    rows[700, 5] = value
    with pytest.raises(ValueError, match=rf"X\[700, 5\] is {value}"):
        quick(form(rows), visible="bernoulli")


@pytest.mark.parametrize("column", [np.arange(1401), [f"case {k}" for k in range(1401)]])
def test_an_id_column_is_named(column):
    with pytest.raises(ValueError, match="'id' numbers or names the rows"):
        quick(pd.DataFrame(TRAIN, columns=NAMES).assign(id=column))


@pytest.mark.parametrize(
    "rows",
    [np.zeros((30, 4)), np.ones((30, 4)), TRAIN[:7], TRAIN[:1]],
)
def test_constant_and_tiny_data_give_finite_scores(rows):
    model = RBM(4, batch_size=128, random_state=0).fit(rows)
    assert np.isfinite(model.score_samples(1 - rows)).all()
    assert model.score(rows) > -0.35 * rows.shape[1]


def test_features_differ_between_very_sparse_rows():
    rows = sparse.random_array((200, 5000), density=0.002, rng=0).astype(bool)
    features = RBM(16, random_state=0).fit(rows).transform(rows)
    assert len(np.unique(features, axis=0)) > 190
    assert features.std(0).max() > 1e-3


def test_quality_depends_on_neither_the_remainder_nor_the_order():
    variants = TRAIN[:1400], TRAIN, TRAIN[np.argsort(LABELS)]
    scores = [quick(rows, 12, batch_size=10, n_iter=40).score(TEST) for rows in variants]
    assert min(scores) > max(scores) - 0.5 > -20.5


@pytest.mark.parametrize("size", [3, 10, 250])
def test_partial_fit_learns_as_fit_does(size):
    model = RBM(12, random_state=0)
    for _ in range(20):
        for start in range(0, len(TRAIN), size):
            assert model.partial_fit(TRAIN[start : start + size]) is model
    assert model.score(TEST) > quick(TRAIN, 12, n_iter=20).score(TEST) - 0.5


def test_partial_fit_goes_on_from_a_fitted_model():
    model = quick(TRAIN, 12, n_iter=100)
    before = model.score(TEST)
    assert model.partial_fit(TRAIN).score(TEST) == pytest.approx(before, abs=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 100}, "learning_rate=100 would make training diverge"),
        ({"learning_rate": np.nan}, "learning_rate"), ({"n_components": 0}, "n_components"),
        ({"n_components": 10**11}, "GiB of memory. The limit"), ({"n_iter": 2.5}, "n_iter"),
        ({"max_time": -1}, "max_time"), ({"solver": "sgd"}, "solver"), ({"n_jobs": 0}, "n_jobs"),
        ({"device": "abacus"}, "device"), ({"validation_fraction": 1}, "validation_fraction"),
    ],
)  # fmt: skip
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"has 60 units\. The limit"):
        quick(TRAIN, 60).log_partition("exact")
    with pytest.raises(ValueError, match="GiB of memory"):
        quick().sample(10**12)
    with pytest.raises(ValueError, match="X has 3 features"):
        quick().transform(TRAIN[:, :3])
    with pytest.raises(ValueError, match="visible bias must be"):
        RBM.from_weights(np.ones((2, 3)), np.ones(2), np.ones(3))
    with pytest.raises(NotFittedError):
        RBM().transform(TRAIN)


def test_all_kinds_of_gap_are_alike_and_rows_do_not_affect_each_other():
    model, hidden = quick(TRAIN, 30), np.random.default_rng(0).random((20, 64)) < 0.3
    gappy = np.where(hidden, np.nan, TEST[:20])
    features, scores = model.transform(gappy), model.score_samples(gappy)
    for form in (
        np.ma.array(np.where(hidden, 99, TEST[:20]), mask=hidden),
        pd.DataFrame(gappy).astype("Int64"),
    ):
        np.testing.assert_array_equal(model.transform(form), features)
    np.testing.assert_allclose(model.transform(gappy[::-3]), features[::-3], atol=1e-6)
    np.testing.assert_allclose(model.score_samples(gappy[::-3]), scores[::-3], atol=1e-4)
    np.testing.assert_array_equal(model.impute(gappy)[~hidden], TEST[:20][~hidden])


def test_a_wholly_blank_row_is_no_case():
    padded = np.vstack([TRAIN, np.full((300, 64), np.nan)])
    np.testing.assert_array_equal(weights_of(padded), weights_of())
    assert quick().score(padded) == pytest.approx(quick().score(TRAIN))
    with pytest.raises(ValueError, match="is missing"):
        quick(padded[-5:])


def test_rows_of_zero_weight_are_left_out():
    model = RBM(100, n_iter=3, random_state=0)
    model.fit(TRAIN, sample_weight=np.arange(1401) >= 700)
    np.testing.assert_array_equal(model.components_, weights_of(TRAIN[700:]))
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        model.fit(TRAIN, sample_weight=np.zeros(1401))


@pytest.mark.parametrize(
    "make", [lambda x: pd.DataFrame(x, columns=NAMES), lambda x: pl.DataFrame(x, NAMES)]
)
def test_frame_columns_are_matched_by_name(make):
    frame = make(np.where(np.eye(1401, 64), np.nan, TRAIN))
    model, turned = quick(frame), frame[NAMES[::-1]]
    np.testing.assert_array_equal(model.transform(turned), model.transform(frame))
    np.testing.assert_array_equal(model.impute(turned)[NAMES], model.impute(frame))
    assert type(model.sample(2)) is type(frame)
    assert list(model.sample(2).columns) == NAMES
    with pytest.raises(ValueError, match=r"lacks.*'pixel 0'"):
        model.transform(frame[NAMES[1:]])


@pytest.mark.parametrize("rows", [TRAIN, TRAIN * 0.9], ids=["binary", "grey"])
def test_a_seed_repeats_at_any_thread_count_and_leaves_global_state_alone(rows):
    def state():
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        return generators, torch.get_num_threads()

    before = state()
    np.testing.assert_array_equal(weights_of(rows, n_jobs=1), weights_of(rows, n_jobs=2))
    quick(rows, random_state=None).sample(5)
    assert state() == before


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_fit_works_from_threads_and_processes():
    expected = weights_of()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(weights_of, [TRAIN] * 3))
    results += joblib.Parallel(2)(joblib.delayed(weights_of)() for _ in range(2))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results.append(pool.apply_async(weights_of).get(timeout=120))
    for result in results:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("kind", ["sparse", "mapped"])
def test_memory_follows_the_batch(kind, tmp_path):
    rows = sparse.random_array((40_000, 2000), density=0.002, rng=0, format="csr").astype(bool)
    if kind == "mapped":
        np.save(tmp_path / "rows.npy", rows.toarray())
        rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    quick(rows[:500])
    tracemalloc.start()
    quick(rows, n_iter=1).transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 2000 / 3

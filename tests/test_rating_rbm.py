"""RatingRBM as users meet it: what it learns, its conventions, and bad input."""

import datetime
import decimal
import json
import pickle
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import boltzkit as bk
from boltzkit.estimators.rating_fit import choose_side
from boltzkit.estimators.saving import summary
from boltzkit.learning import ratings as rule
from boltzkit.models import ratings as models

FIXTURES = Path(__file__).parent / "fixtures"
N_USERS, N_ITEMS = 120, 60
# The chances of 1 to 5 stars for an item outside the user's genre, and inside it.
CHANCES = np.array([[0.45, 0.35, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.35, 0.45]])
each_side = pytest.mark.parametrize("by", ["user", "item"])


def true_chances(pairs):
    return CHANCES[(pairs[:, 0] % 2 == pairs[:, 1] % 2).astype(int)]


def two_genres():
    generator = np.random.default_rng(0)
    pairs = np.column_stack(np.divmod(generator.permutation(N_USERS * N_ITEMS), N_ITEMS))
    stars = 1.0 + (generator.random((len(pairs), 1)) > true_chances(pairs).cumsum(1)).sum(1)
    return pairs[:4000], stars[:4000], pairs[4000:], stars[4000:]


PAIRS, STARS, TEST_PAIRS, TEST_STARS = two_genres()


def quick(**options):
    return bk.RatingRBM(**{"n_components": 8, "n_iter": 4, "random_state": 0} | options)


def assert_same(model, other, pairs=TEST_PAIRS):
    np.testing.assert_array_equal(model.predict_proba(pairs), other.predict_proba(pairs))


@pytest.fixture(scope="module", params=["user", "item"])
def fitted(request):
    return bk.RatingRBM(16, by=request.param, random_state=0).fit(PAIRS, STARS)


def test_defaults_come_close_to_the_true_likelihood(fitted):
    truth = np.log(true_chances(TEST_PAIRS)[np.arange(len(TEST_STARS)), TEST_STARS.astype(int) - 1])
    result = fitted.log_likelihood(TEST_PAIRS, TEST_STARS)
    # Learning k numbers costs k / 2n nats: allow two for each id. Missing the genres costs 0.3.
    allowance, noise = (N_USERS + N_ITEMS) / len(STARS), 4 * result.data_stderr
    assert -noise < truth.mean() - result.value < allowance + noise < 0.1
    assert fitted.history_[-1]["log_likelihood"] > fitted.history_[0]["log_likelihood"]


def test_score_and_predict_follow_from_the_probabilities(fitted):
    chances = fitted.predict_proba(TEST_PAIRS)
    logs = np.log(chances[np.arange(len(chances)), fitted.levels_.searchsorted(TEST_STARS)])
    result = fitted.log_likelihood(TEST_PAIRS, TEST_STARS)
    np.testing.assert_allclose(chances.sum(1), 1)
    np.testing.assert_allclose(fitted.predict(TEST_PAIRS), chances @ [1, 2, 3, 4, 5])
    assert fitted.score(TEST_PAIRS, TEST_STARS) == result.value == pytest.approx(logs.mean())
    assert result.data_stderr == pytest.approx(logs.std(ddof=1) / len(logs) ** 0.5)
    assert (result.stderr, result.method, result.n) == (0, "exact", len(logs))
    np.testing.assert_allclose(fitted.predict_proba(TEST_PAIRS[5::-1]), chances[5::-1], rtol=1e-6)
    assert fitted.predict([]).shape == (0,)


def test_users_get_the_same_lists_together_as_alone(fitted):
    users = [*fitted.users_[:20], "a stranger"]
    for user, items in zip(users, fitted._recommend_many(users, 4), strict=True):
        assert items.tolist() == fitted.recommend(user, 4).tolist()


def test_recommendations_are_the_best_unrated_items(fitted):
    for user in range(0, N_USERS, 7):
        items = fitted.recommend(user, n=1000)
        assert sorted(items) == sorted(TEST_PAIRS[TEST_PAIRS[:, 0] == user, 1])
        assert (np.diff(fitted.predict([(user, item) for item in items])) <= 1e-6).all()
        assert (fitted.recommend(user, 3) % 2 == user % 2).all()


def test_a_few_ratings_place_a_new_user(fitted):
    before = fitted.predict(TEST_PAIRS)
    for genre in (0, 1):
        ratings = {item: 5 if item % 2 == genre else 1 for item in range(8)}
        items = fitted.recommend_from(ratings | {"unseen": 5, 9: np.nan})
        assert (items % 2 == genre).all()
        assert items.min() >= 8
    np.testing.assert_array_equal(fitted.recommend_from({}), fitted.recommend("nobody"))
    np.testing.assert_array_equal(fitted.predict(TEST_PAIRS), before)


def test_top_features_are_genres(fitted):
    top = fitted.top_features(6)
    assert top.shape == (16, 6)
    # By chance, one unit in 40 would have a single genre.
    assert (np.ptp(top % 2, axis=1) == 0).mean() > 0.7


@each_side
def test_cold_start_falls_back_on_what_is_known_of_the_other_side(by):
    generator = np.random.default_rng(0)
    stars = 1 + generator.binomial(4, 0.2 + 0.3 * (PAIRS % 2).sum(1))
    model = quick(by=by, n_iter=100).fit(PAIRS, stars)
    for side, count in enumerate((N_USERS, N_ITEMS)):
        predicted = model.predict([(k, "new")[:: 1 - 2 * side] for k in range(count)])
        for parity in (0, 1):
            known = stars[PAIRS[:, side] % 2 == parity]
            assert predicted[parity::2].mean() == pytest.approx(known.mean(), abs=0.2)
    strangers = model.predict([("new", "new"), (None, np.nan), (-1, 10**30)])
    assert np.ptp(strangers) == 0
    assert strangers[0] == pytest.approx(stars.mean(), abs=0.1)


@each_side
def test_held_out_ratings_draw_the_curve_and_change_nothing(by):
    pairs = np.vstack([TEST_PAIRS[:1000], [[900, 3], [0, 901]]])
    stars, model = TEST_STARS[:1002], quick(by=by, n_iter="auto")
    model.fit(PAIRS, STARS, X_valid=pairs, y_valid=stars)
    other = clone(model).fit(PAIRS, STARS, X_valid=pairs, y_valid=6 - stars)
    assert_same(model, other)
    assert model.history_[-1]["log_likelihood"] == pytest.approx(model.score(pairs, stars))
    for user in [*range(6), 900]:
        rated = {item for who, item in np.vstack([PAIRS, pairs]) if who == user}
        assert set(model.recommend(user, 1000)) == set(range(N_ITEMS)) - rated
        np.testing.assert_array_equal(model.recommend(user), other.recommend(user))


def test_the_curve_cannot_see_its_ratings_even_if_they_were_given_twice():
    noise = np.random.default_rng(0).integers(5, size=len(PAIRS))
    model = quick(n_components=64, n_iter=60, weight_decay=0, learning_rate=0.02)
    model.fit(np.vstack([PAIRS, PAIRS]), np.tile(noise, 2))
    assert model.history_[-1]["log_likelihood"] < np.log(1 / 5) < model.score(PAIRS, noise)


def test_groups_are_held_out_whole():
    is_odd = PAIRS[:, 0] % 2
    model = quick(n_iter=50, validation_fraction=0.5).fit(PAIRS, is_odd, groups=is_odd)
    assert model.history_[-1]["log_likelihood"] < -3


def test_a_seed_repeats_at_any_thread_count_and_leaves_global_noise_alone():
    before = torch.get_rng_state(), np.random.get_state()[1]
    one, two = (quick(n_components=256, n_jobs=n).fit(PAIRS, STARS) for n in (1, 2))
    assert_same(one, two)
    assert (
        one.predict(PAIRS) != clone(one).set_params(random_state=1).fit(PAIRS, STARS).predict(PAIRS)
    ).any()
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


def test_the_path_of_other_devices_trains_the_same_model(monkeypatch):
    model = quick().fit(PAIRS, STARS)
    for module in (rule, models):
        monkeypatch.setattr(module, "is_compiled", lambda _: False)
    other = quick().fit(PAIRS, STARS)
    np.testing.assert_allclose(other.predict(TEST_PAIRS), model.predict(TEST_PAIRS), atol=1e-4)


def test_scikit_learn_can_search_and_pickle_it():
    with pytest.raises(NotFittedError):
        quick().predict(PAIRS)
    search = GridSearchCV(quick(n_iter=30), {"weight_decay": [10, 0.005]}, cv=2).fit(PAIRS, STARS)
    assert search.best_params_ == {"weight_decay": 0.005}
    assert_same(pickle.loads(pickle.dumps(search.best_estimator_)), search.best_estimator_)


def test_lengths():
    assert quick(by="user", batch_size=50).fit(PAIRS, STARS).n_updates_ == 4 * 3
    assert quick(n_iter=10**9, max_time=0.1).fit(PAIRS, STARS).n_updates_ > 0
    assert quick(validation_fraction=0).fit(PAIRS, STARS).history_ == []


def test_rows_are_items_until_the_users_weights_grow_too_many():
    assert choose_side(6000, 4000, 128) == choose_side(10**6, 10**7, 128) == "item"
    assert choose_side(480_000, 17_770, 128) == "user"


@pytest.mark.parametrize("share", [0.4, 0.9])
def test_ctrl_c_then_resume_gives_the_unbroken_fit(share, tmp_path, interrupt_at):
    unbroken, model = quick().fit(PAIRS, STARS), quick(checkpoint=tmp_path / "checkpoint")
    with interrupt_at(int(share * unbroken.n_updates_)):
        model.fit(PAIRS, STARS)
    assert_same(bk.load(model.checkpoint), model)
    assert model.n_updates_ < unbroken.n_updates_
    assert_same(model.fit(PAIRS, STARS, resume=True), unbroken)
    with pytest.raises(ValueError, match="other data"):
        model.fit(PAIRS, 6 - STARS, resume=True)


ID_KINDS = {
    "text": lambda k: f"é{k}",
    "large": lambda k: 2**70 + k,
    "float": lambda k: k / 8,
    "mixed": lambda k: str(k // 2) if k % 2 else k // 2,
    "tuple": lambda k: ("a", k),
    "bytes": lambda k: bytes([k, 255]),
    "uuid": lambda k: uuid.UUID(int=k),
    "decimal": lambda k: decimal.Decimal(k) / 10,
    "date": lambda k: datetime.date.fromordinal(k + 1),
    "time": lambda k: pd.Timestamp(k, tz="UTC"),
    "numpy": np.uint8,
}


@pytest.mark.parametrize("make", ID_KINDS.values(), ids=ID_KINDS)
def test_ids_of_any_type_give_the_same_model_and_survive_saving(make, tmp_path):
    plain, pairs = quick().fit(PAIRS, STARS), [tuple(map(make, pair)) for pair in PAIRS.tolist()]
    quick().fit(pairs, STARS).save(tmp_path / "model")
    model = bk.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(pairs), plain.predict(PAIRS))
    assert list(model.recommend(make(3))) == [make(k) for k in plain.recommend(3).tolist()]


def test_an_id_that_no_file_can_hold_is_named(tmp_path):
    pairs = [(frozenset([user]), item) for user, item in PAIRS.tolist()]
    with pytest.raises(ValueError, match="of the type frozenset"):
        quick().fit(pairs, STARS).save(tmp_path / "model")
    with pytest.raises(ValueError, match="of the type frozenset"):
        quick(n_iter=10**9, checkpoint=tmp_path / "model").fit(pairs, STARS)


def test_every_container_gives_the_same_model():
    plain, table = quick().fit(PAIRS, STARS), {"user": PAIRS[:, 0], "film": PAIRS[:, 1]}
    frozen = PAIRS.astype(float)
    frozen.flags.writeable = False
    for pairs, stars in [
        (pd.DataFrame(table).astype({"user": "Int64", "film": "category"}), pd.Series(STARS)),
        (pl.DataFrame(table), pl.Series(STARS)),
        (torch.tensor(PAIRS), torch.tensor(STARS)),
        (frozen, STARS.astype(np.uint8)[:, None]),
    ]:
        assert_same(quick().fit(pairs, stars), plain)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frame_columns_are_matched_by_name(frame):
    table = frame({"user": PAIRS[:, 0], "film": [f"film {k}" for k in PAIRS[:, 1]]})
    model = quick().fit(table, STARS)
    assert list(model.feature_names_in_) == ["user", "film"]
    np.testing.assert_array_equal(model.predict(table[["film", "user"]]), model.predict(table))
    with pytest.raises(ValueError, match="lacks the column 'film'"):
        model.predict(table[["user"]])


def test_missing_ratings_are_as_if_never_given():
    plain, pairs = quick().fit(PAIRS, STARS), np.vstack([[[500, 1], PAIRS[0]], PAIRS])
    stars = np.append([np.nan, np.nan], STARS)
    for gappy in (stars, np.ma.masked_invalid(stars), pd.Series(stars, dtype="Float64")):
        model = quick().fit(pairs, gappy)
        assert_same(model, plain)
        assert model.score(pairs, gappy) == plain.score(PAIRS, STARS)
    np.testing.assert_array_equal(model.recommend(500), plain.recommend("nobody"))


def test_the_last_rating_of_a_pair_counts():
    twice = quick().fit(np.vstack([PAIRS, PAIRS]), np.append(6 - STARS, STARS))
    assert_same(twice, quick().fit(PAIRS, STARS))


def test_half_stars_and_other_units():
    plain, halves = quick().fit(PAIRS, STARS), quick().fit(PAIRS, STARS / 2 - 1)
    np.testing.assert_allclose(halves.predict(PAIRS), plain.predict(PAIRS) / 2 - 1, atol=1e-6)
    assert quick().fit(PAIRS, STARS - PAIRS[:, 0] % 2 / 2).predict_proba([(0, 0)]).shape == (1, 10)
    with pytest.warns(UserWarning, match=r"such as 4\.2, have values that training did not"):
        assert plain.score([(0, 0)], [4.2]) == plain.score([(0, 0)], [4])


@each_side
@pytest.mark.parametrize("stars", [[4], [3, 3, 3], [1, 5, 2]])
def test_tiny_data(by, stars):
    pairs = [("a", "x"), ("b", "x"), ("b", "y")][: len(stars)]
    model = quick(by=by, n_iter=50).fit(pairs, stars)
    predicted = model.predict([*pairs, ("c", "z")])
    assert min(stars) <= predicted.min() <= predicted.max() <= max(stars)
    assert list(model.recommend("a")) == ["y"][: len(stars) - 1]
    assert list(model.recommend_from({"x": 3})) == list(model.recommend("a"))


@pytest.mark.parametrize(
    ("options", "pairs", "stars", "message"),
    [
        ({}, PAIRS[:3], [1, np.nan, -np.inf], r"stars\[2\] is -inf"),
        ({}, PAIRS[:2], [np.nan, np.nan], "no ratings"),
        ({}, [], [], "no ratings"),
        ({}, PAIRS, np.linspace(0, 1, len(PAIRS)), "limit is 32.*Round them"),
        ({}, PAIRS, STARS[1:], "each of the 4,000 pairs"),
        ({}, PAIRS[:2], ["good", "bad"], "must hold numbers"),
        ({}, np.ones((3, 3)), [1, 2, 3], r"two columns.*\(3, 3\)"),
        ({}, ["ab", "cd"], [1, 2], r"pairs\[0\] must be a user and an item"),
        ({}, [(1, 1), (1, 2), (2, None)], [np.nan, 1, 2], r"pairs\[2, 1\] is missing"),
        ({"learning_rate": 100}, PAIRS, STARS, "learning_rate=100 would make training diverge"),
        ({"n_components": 10**11}, PAIRS, STARS, "GiB of memory"),
        ({"by": "film"}, PAIRS, STARS, "by must be one of"),
    ],
)
def test_mistakes_are_named(options, pairs, stars, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(pairs, stars)


def test_memory_follows_the_ratings_and_not_users_times_items():
    ids = np.arange(20_000)
    quick().fit(PAIRS, STARS)
    tracemalloc.start()
    model = quick(n_iter=1).fit(np.column_stack([ids, ids]), ids % 5)
    model.recommend(0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(ids) ** 2 / 4


def test_a_format_1_file_still_opens():
    expected = json.loads((FIXTURES / "ratingrbm-format-1.json").read_text())
    model = bk.load(FIXTURES / "ratingrbm-format-1.safetensors")
    np.testing.assert_allclose(model.predict(expected["pairs"]), expected["predict"], rtol=1e-5)
    assert list(model.recommend(expected["pairs"][0][0])) == expected["recommend"]
    assert summary(model)["by"] == "item"

import numpy as np
import pandas as pd
import pytest

import boltzkit as bk
from boltzkit import alarms


def readings(n, seed):
    """Three columns that move together, in units far apart."""
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(n, 1)) + 0.2 * generator.normal(size=(n, 3))
    return pd.DataFrame(values * (0.001, 1, 1000), columns=["a", "b", "c"])


@pytest.fixture(scope="module", params=[bk.RBM, bk.CRBM])
def model(request):
    return request.param(4, n_iter=5, random_state=0).fit(readings(1000, 0))


def test_surprise_is_minus_the_log_likelihood(model):
    table = readings(50, 1)
    scores = getattr(model, "score_frames", model.score_samples)(table)
    np.testing.assert_allclose(alarms.surprise(model, table), -scores, atol=1e-9)
    means = pd.Series(-scores).rolling(5, min_periods=1).mean()
    np.testing.assert_allclose(alarms.surprise(model, table, smooth=5), means, atol=1e-9)


def test_the_column_that_broke_ranks_is_to_blame(model):
    table = readings(30, 2)
    for row, (name, unit) in zip((5, 15, 25), {"a": 0.001, "b": 1, "c": 1000}.items(), strict=True):
        table.loc[row, name] += 6 * unit
    assert sorted(np.argsort(-alarms.surprise(model, table))[:3]) == [5, 15, 25]
    assert list(alarms.blame(model, table)[[5, 15, 25]]) == ["a", "b", "c"]


def test_a_gap_raises_no_alarm_whatever_its_units(model):
    table = readings(200, 3)
    level = alarms.threshold(alarms.surprise(model, table), 0.02)
    for name in table:
        assert (alarms.surprise(model, table.assign(**{name: np.nan})) > level).mean() < 0.05
    table.loc[7] = np.nan
    assert np.flatnonzero(np.isnan(alarms.surprise(model, table))).tolist() == [7]
    assert alarms.blame(model, table[:10])[7] is None


@pytest.mark.parametrize(("n", "rate"), [(99, 0.05), (19, 0.1)])
def test_the_threshold_keeps_its_rate_of_false_alarms(n, rate):
    draws = np.random.default_rng(0).random((2000, n))
    rates = [1 - alarms.threshold(normal, rate) for normal in draws]
    assert abs(np.mean(rates) - rate) < 4 * np.std(rates) / len(rates) ** 0.5


def test_smoothing_never_crosses_sequences():
    model, table = bk.CRBM(2, n_iter=1, random_state=0).fit(readings(50, 0)), readings(20, 1)
    both = alarms.surprise(model, [table[:10], table[10:]], smooth=4)
    np.testing.assert_allclose(both[10:], alarms.surprise(model, table[10:], smooth=4), atol=1e-5)


@pytest.mark.parametrize("other", [bk.WRBM(), bk.Stack([bk.WRBM(), bk.TRBM()]), bk.RatingRBM()])
def test_models_with_no_score_for_a_case_are_refused(other):
    with pytest.raises(ValueError, match=r"whole sequences|single rows"):
        alarms.check_model(other)

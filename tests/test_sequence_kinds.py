"""Every unit type in every sequence model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boltzkit as bk

MODELS = {
    "trbm": lambda **o: bk.TRBM(4, order=2, **o),
    "rtrbm": lambda **o: bk.RTRBM(4, **o),
    "rnnrbm": lambda **o: bk.RNNRBM(4, n_recurrent=4, **o),
    "wrbm": lambda **o: bk.WRBM(2, order=1, **o),
}
MOVE, NOISE = np.array([[0.95, 0.2], [-0.2, 0.95]]), 0.05**2 * np.array([[1, 0.8], [0.8, 1]])


def swings(n_frames, seed=0):
    frames = stats.multivariate_normal(cov=NOISE, seed=seed).rvs(n_frames)
    for time in range(1, n_frames):
        frames[time] += frames[time - 1] @ MOVE
    return frames


def logs(n_frames, seed=0):
    level = swings(n_frames, seed)
    return pd.DataFrame({
        "state": np.where(level[:, 0] > 0, "up", "down"), "level": 100 * level[:, 0] + 5,
        "sign": np.where(level[:, 1] > 0, 1, -1),
    })  # fmt: skip


def excite(model, seed=0):
    """Weights large enough that a mistake in any of them shows."""
    generator = np.random.default_rng(seed)
    for name, values in model.parameters_.items():
        if not name.startswith(("whitening", "trend", "mean")):
            values += generator.normal(size=values.shape) * (0.05 if name == "lateral" else 0.3)
    return model


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["spin", "categorical", "counts", "gaussian"])
def test_probabilities_of_short_sequences_add_up_to_one(name, kind):
    step, frames = (
        1,
        {
            "spin": list(itertools.product([-1, 1], repeat=2)),
            "categorical": [[3], [5], [8]],
            "counts": [[2, 0], [1, 1], [1, 1], [0, 2]],
            "gaussian": np.linspace(-9, 9, 61)[:, None],
        }[kind],
    )
    train = np.random.default_rng(0).choice(frames, (12, 8))
    if kind == "gaussian":
        step, train = 0.3**2, np.random.default_rng(0).normal(size=(12, 8, 1))
    model = excite(MODELS[name](visible=kind, n_iter=1, random_state=0).fit(train))
    every = np.array(list(itertools.product(frames, repeat=2)))
    assert step * np.exp(model.score_samples(every)).sum() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("hidden", ["bernoulli", "spin", "gaussian", "relu"])
def test_every_method_takes_a_mixed_table_with_gaps(name, hidden, tmp_path):
    whole = logs(12, seed=1)
    gappy = whole.mask(np.eye(12, 3, -4, dtype=bool))
    model = MODELS[name](hidden=hidden, n_iter=2, random_state=0)
    model.fit([logs(60), gappy]).partial_fit(gappy).save(tmp_path / "model")
    assert bk.load(tmp_path / "model").score(gappy[3:6]) == model.score(gappy[3:6])
    filled = model.impute(gappy)
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy, check_dtype=False)
    results = [filled, model.denoise(gappy), model.sample(1, 5, n_steps=10)[0]]
    if name != "wrbm":
        results += [model.predict_next(gappy), model.forecast(gappy, 3)]
        live = model.stream()
        steps = [live.step(row) for _, row in gappy.iterrows()]
        np.testing.assert_allclose([s.features for s in steps], model.transform(gappy), atol=1e-4)
        assert steps[3].log_likelihood == pytest.approx(model.score_frames(gappy)[3], abs=0.1)
        assert (model.residuals(gappy).isna() == gappy.isna()).all(axis=None)
    for result in results:
        assert set(result["state"]) <= {"up", "down"}
        assert (result["level"].abs() < 300).all()


@pytest.mark.parametrize("name", ["trbm", "wrbm"])
def test_counts_keep_their_totals(name):
    train = np.random.default_rng(0).multinomial(6, [0.7, 0.2, 0.1], (10, 9))
    model = MODELS[name](visible="counts", n_iter=40, random_state=0).fit(train)
    samples = model.sample(40, 10, n_steps=20)
    assert (samples.sum(2) == 6).all()
    assert samples.mean((0, 1)) == pytest.approx(train.mean((0, 1)), abs=0.5)
    assert model.denoise(train[:2]).sum(2) == pytest.approx(6, abs=1e-3)


@pytest.fixture(scope="module")
def swing_model():
    return bk.CRBM(8, order=2, n_iter=20, random_state=0).fit(swings(3000) * [1000, 0.01] + 7)


def test_a_linear_series_is_learned_in_its_own_units(swing_model):
    test = swings(1000, seed=1)
    shown, innovations = test * [1000, 0.01] + 7, test[1:] - test[:-1] @ MOVE
    truth = stats.multivariate_normal(cov=NOISE).logpdf(innovations) - np.log(10)
    assert swing_model.score_frames(shown)[1:].mean() == pytest.approx(truth.mean(), abs=0.05)
    misses = (swing_model.predict_next(shown) - 7)[1:] / [1000, 0.01] - test[:-1] @ MOVE
    assert misses.std() < 0.01
    assert swing_model.residuals(shown).std(0) == pytest.approx(1, abs=0.15)
    assert swing_model.sample(20, 300).std((0, 1)) == pytest.approx(shown.std(0), rel=0.25)


def test_real_values_never_look_ahead_or_across_sequences(swing_model):
    first, second = (swings(20, seed) * [1000, 0.01] + 7 for seed in (1, 2))
    alone = swing_model.score_frames(first)
    np.testing.assert_allclose(swing_model.score_frames([second[:3], first])[1], alone, atol=1e-4)
    changed = np.r_[first[:15], second[15:]]
    np.testing.assert_array_equal(swing_model.score_frames(changed)[:15], alone[:15])


def test_denoising_real_values_removes_noise_and_spares_clean_data(swing_model):
    clean = swings(300, seed=3)
    noisy = clean + 0.15 * np.random.default_rng(0).normal(size=clean.shape)
    kept, denoised = (
        (x - 7) / [1000, 0.01]
        for x in swing_model.denoise([x * [1000, 0.01] + 7 for x in (clean, noisy)])
    )
    assert (denoised - clean).std() < 0.75 * 0.15
    assert (kept - clean).std() < 0.02

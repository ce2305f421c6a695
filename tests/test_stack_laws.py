"""Stacks against the enumeration of tiny ones: bounds, samples and gradients."""

import functools
from fractions import Fraction

import numpy as np
import pytest
import torch

import boltzkit as bk
from boltzkit.learning import wake_sleep
from boltzkit.learning.negative import Persistent
from boltzkit.models.parameters import Parameters
from tests.oracle import assert_frequencies
from tests.stack_oracle import TinyStack


def causal(size=2, **links):
    return bk.TRBM(size, order=1, **links)


def windowed(size=2, **options):
    return bk.WRBM(size, order=1, **options)


KINDS = {
    "belief net": (lambda: bk.DBN((3, 3, 2)), 1),
    "causal": (lambda: bk.Stack([causal(), causal(1), causal()]), 3),
    "hidden links": (lambda: bk.Stack([causal(connections="hh"), bk.CRBM(2, order=1)]), 3),
    "windowed": (lambda: bk.Stack([windowed(), windowed(1, lateral_order=0), windowed()]), 3),
    "multigrid": (lambda: bk.Stack([windowed(stride=2), windowed(stride=Fraction(3, 2))]), 3),
    "mixed": (lambda: bk.Stack([windowed(stride=2), causal()]), 3),
    "causal under windowed": (lambda: bk.Stack([causal(), windowed()]), 3),
    "recursive": (lambda: bk.RecursiveStack([windowed(1)], windowed(1, stride=2)), 5),
}


def patterns(n_frames, n=400):
    """Frames that mostly keep the first one's value, in columns that mostly agree."""
    generator, width = np.random.default_rng(0), {1: 5, 3: 2, 5: 1}[n_frames]
    bits = (generator.random((n, 1, 1)) < 0.5) ^ (generator.random((n, n_frames, width)) < 0.1)
    return bits[:, 0] if n_frames == 1 else bits


@functools.cache
def scrambled(kind):
    """A stack with random weights, and its enumeration."""
    make, n_frames = KINDS[kind]
    model = make().set_params(n_iter=1, validation_fraction=0, random_state=0)
    generator = np.random.default_rng(1)
    for name, part in model.fit(patterns(n_frames, 20)).parameters_.items():
        if not name.startswith("mean"):
            part[...] = 0.7 * generator.normal(size=part.shape)
    return model, TinyStack(model, n_frames)


def cases(tiny):
    return tiny.data.numpy()[:, 0] if tiny.data.shape[1] == 1 else tiny.data.numpy()


@pytest.mark.parametrize("kind", KINDS)
def test_scores_estimate_the_enumerated_bound(kind):
    model, tiny = scrambled(kind)
    assert np.exp(tiny.likelihood).sum() == pytest.approx(1)
    assert (tiny.bound < tiny.likelihood).all()
    n_paths = 16 if kind == "belief net" else 4
    errors = (model.score_samples(cases(tiny)) - tiny.bound) / np.sqrt(tiny.variance / n_paths)
    assert np.abs(errors).max() < 5
    # Under a causal stack, sequences that start alike share noise.
    assert abs(errors.mean()) * np.sqrt(16 if model._model.is_causal else len(errors)) < 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_fitted_bound_is_below_the_likelihood_and_near_it(kind):
    make, n_frames = KINDS[kind]
    data = patterns(n_frames)
    model = make().set_params(n_iter=6 if n_frames > 1 else 100, batch_size=40, random_state=0)
    tiny = TinyStack(model.set_params(validation_fraction=0).fit(data), n_frames)
    shares = np.exp(tiny.likelihood)
    assert 0 < shares @ (tiny.likelihood - tiny.bound) < 0.25 * n_frames


def test_importance_weights_tighten_the_bound():
    model, tiny = scrambled("belief net")
    loose, tight = (model.log_likelihood(cases(tiny), tight=flag) for flag in (False, True))
    assert loose.value + 5 * loose.stderr < tight.value < tiny.likelihood.mean() + 4 * tight.stderr
    assert tight.value == pytest.approx(tiny.likelihood.mean(), abs=0.02 + 4 * tight.stderr)


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_enumerated_law(kind):
    model, tiny = scrambled(kind)
    shape = (5000,) if kind == "belief net" else (5000, tiny.data.shape[1])
    samples = model.sample(*shape, n_steps=200, random_state=0)
    assert_frequencies(samples.reshape(5000, -1), np.exp(tiny.likelihood))


@pytest.mark.parametrize("kind", KINDS)
def test_gaps_keep_the_bound_below_the_marginal(kind):
    model, tiny = scrambled(kind)
    data = cases(tiny).copy()
    # In the last frame, a causal model's history is not changed by the gap.
    data.reshape(len(data), -1)[:, -1] = np.nan
    marginals = np.logaddexp(tiny.likelihood[::2], tiny.likelihood[1::2])
    scores = model.score_samples(data)[::2]
    worst = np.minimum(tiny.bound - tiny.likelihood, 0).mean()
    assert 2 * worst < (scores - marginals).mean() < 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "reference"])
@pytest.mark.parametrize("kind", KINDS)
def test_wake_and_sleep_gradients_equal_autograds(kind, dtype, monkeypatch):
    monkeypatch.setattr(wake_sleep, "_LATERAL_SWEEPS", 12)
    (model, tiny), n_cases, case = scrambled(kind), 1500, 5
    wake = tiny.log_q[case].detach().exp() @ tiny.log_p[case]
    sleep = (tiny.log_p.detach().exp() * tiny.log_q).sum()
    parameters = Parameters(model._model.specs(), torch.device("cpu"), dtype)
    parameters.assign({name: leaf.detach() for name, leaf in tiny.leaves.items()})
    leaves, n_frames = [tiny.leaves[name] for name in parameters.specs], tiny.data.shape[1]
    exact = torch.autograd.grad(wake + sleep, leaves, retain_graph=True, materialize_grads=True)

    data = tiny.data[case].to(dtype).repeat(n_cases, 1, 1)
    stack = model._model.bind(parameters.named(), n_frames)
    top = stack.top.machine(stack.ascend(data)[-1])
    chains = Persistent(top, n_cases) if top.n_rows == 1 else None
    rule = wake_sleep.WakeSleep(
        model._model, parameters, lambda *_: (data, data[:, :, :0]), chains, is_contrastive=False
    )
    rule.n_sweeps, found = 12, []
    for key in range(12):
        rule(None, key)
        found.append(torch.cat([parameters.slope(name).flatten() for name in parameters.specs]))
    errors = torch.stack(found).double() * n_frames - torch.cat([part.flatten() for part in exact])
    # With 11 degrees of freedom, a true gradient is off by 7 about once in 40,000.
    assert (errors.mean(0).abs() <= 7 * errors.std(0) / 12**0.5 + 1e-6).all()
    assert errors.mean(0).abs().max() < 0.05


def test_contrastive_dreams_stay_near_the_data():
    """With two modes that no sweep leaves, recognition learns only on the data's own."""
    model = scrambled("belief net")[0]._model
    parameters = Parameters(model.specs(), torch.device("cpu"))
    for level in ("", "2", "3"):
        weights = parameters[f"weights{level}"].fill_(12)
        parameters[f"visible_bias{level}"].fill_(-6 * weights.shape[1])
        parameters[f"hidden_bias{level}"].fill_(-6 * weights.shape[0])
    parameters.assign({"hidden_bias": torch.tensor(9), "recognition2": torch.tensor(12)})
    data, slopes = torch.ones(50, 1, 5), []
    for is_contrastive in (True, False):
        chains = Persistent(model.bind(parameters.named()).top.machine(data), 50)
        rule = wake_sleep.WakeSleep(
            model, parameters, lambda *_: (data, data[:, :, :0]), chains, is_contrastive
        )
        rule(None, 0)
        slopes.append(float(parameters.slope("hidden_bias").mean()))
    assert slopes == pytest.approx([0, -1], abs=0.01)

"""The rules that do without autograd, against the general ones that they stand for."""

import numpy as np
import pytest
import torch

import boltzkit as bk
from boltzkit.estimators.coding import Coding
from boltzkit.fitting.task import Split
from boltzkit.learning import direct
from boltzkit.storage.rows import Rows

N_ROWS = 20_000
MODELS = [
    bk.DBM((4, 3, 2)),
    bk.DBN((4, 3, 2)),
    bk.DBN((4, 3), fine_tune="wake-sleep"),
    bk.BoltzmannMachine(),
    bk.BoltzmannMachine(edges=[(0, 1), (1, 2), (0, 4)]),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_direct_rule_has_the_general_one_s_gradient_and_means(model):
    generator, found = np.random.default_rng(0), []
    data = generator.random((5, 5), np.float32).repeat(N_ROWS // 5, 0)
    coding, rows = Coding.learn(data, "auto")
    task = model.set_params(n_chains=N_ROWS, sampler="gibbs")._job(coding, Split(rows), rows).task
    parameters = task.parameters
    for has_gaps in False, True:  # Rows that may have gaps get the general rule.
        rule, _ = task.learner(Rows(data, has_gaps=has_gaps), N_ROWS, 0)
        assert isinstance(getattr(rule, "_rule", rule), direct._Direct) != has_gaps
        rule.n_sweeps = 20
        for seed in range(2):  # The second round must follow the new weights.
            for k, part in enumerate(parameters.named().values()):
                noise = np.random.default_rng([seed, k]).normal(size=part.shape)
                part.copy_(torch.from_numpy(noise))
            getattr(rule, "fold", lambda _: None)(parameters)
            parameters.moments.zero_()
            rule((data, np.arange(N_ROWS)), seed)
        found.append(torch.cat([parameters.gradient, parameters.means]).numpy())
    assert np.abs(found[0]).max() > 0.1
    # Each is a difference of two means of bits.
    np.testing.assert_allclose(*found, atol=5 / N_ROWS**0.5)

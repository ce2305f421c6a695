"""The denoisers' channel against Bayes's rule."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from boltzkit.inference import denoising


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("width", [1, 16, 1061])
def test_the_channel_follows_bayes(dtype, width):
    generator = np.random.default_rng(0)
    fields, observed = 6 * generator.normal(size=(3, width)), generator.random((3, width)).round(1)
    observed[0] = expit(fields[0]).round()
    observed[1, ::3] = np.nan
    rates, plain = np.array([[0.05, 0.1], [0.1, 1e-5], [1e-6, 0.45]]), np.zeros((1, width))
    on, off = rates.T[:, :, None]

    def law(field):
        prior = expit(field.clip(-8, 8))
        one = prior * (1 - off) + (1 - prior) * on
        return prior, one, np.nansum(observed * np.log(one) + (1 - observed) * np.log1p(-one), 1)

    fits = np.stack([law(fields)[2], law(plain)[2] - 3])
    prior, one, _ = law(np.where(fits.argmax(0)[:, None], plain, fields))
    kept, lost = observed * prior * (1 - off) / one, (1 - observed) * prior * off / (1 - one)
    counts = np.nansum([observed - kept, lost, 1 - kept - lost, kept + lost], 2)
    given = [torch.tensor(part, dtype=dtype) for part in (fields, observed, rates, plain)]
    clean, sums = denoising.judge(*given)
    np.testing.assert_allclose(clean, np.where(np.isnan(observed), prior, kept + lost), atol=1e-4)
    np.testing.assert_allclose(sums, np.vstack([counts, fits.max(0)]).T, rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(denoising.explain(*given[:3]), denoising.judge(*given[:3])[0])

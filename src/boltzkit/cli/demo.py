"""The demo, which needs no files."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from boltzkit import RBM, plotting


def learn_digits(folder: Path) -> None:
    images = np.random.default_rng(0).permutation(load_digits().images >= 8)
    train, test = images[:1400], images[1400:]
    rbm = RBM(16, random_state=0).fit(train)
    mean = (train.sum(0).ravel() + 0.5) / (len(train) + 1)
    independent = RBM.from_weights(np.zeros((1, 64)), np.log(mean / (1 - mean)), np.zeros(1))
    print(f"Digits: exact log-likelihood of {len(test)} held-out images, in nats")
    print(f"  independent pixels    {independent.score(test):7.2f}")
    print(f"  RBM, 16 hidden units  {rbm.score(test):7.2f}")
    plotting.save(plotting.filters(rbm), folder / "filters.png")
    plotting.save(plotting.samples(rbm, rbm.sample(100)), folder / "samples.png")
    print(f"Wrote filters.png and samples.png to {folder}")

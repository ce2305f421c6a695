"""The demo, which needs no files."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from boltzkit import RBM, TRBM, datasets, plotting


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


def learn_balls(folder: Path) -> None:
    model = TRBM(200, max_time=30, random_state=0).fit(datasets.endless_balls(random_state=0))
    videos = datasets.bouncing_balls(20, random_state=1)
    noisy = datasets.add_ball_noise(videos, random_state=1)
    denoised = model.denoise(noisy)
    print("Bouncing balls: squared error a frame on 20 new videos")
    for name, guess, truth in [
        ("next frame, by copying the last", videos[:, :-1], videos[:, 1:]),
        ("next frame, by a TRBM", model.predict_next(videos)[:, 1:], videos[:, 1:]),
        ("noisy video", noisy, videos),
        ("denoised by the TRBM", denoised, videos),
    ]:
        print(f"  {name:33}{np.square(guess - truth).sum(-1).mean():6.2f}")
    future = model.forecast(videos[:3, :10], 90, n_samples=1)[0]
    forecast = np.concatenate([videos[:3, :10], future], axis=1)
    panels = [kind[video] for video in range(3) for kind in (videos, forecast, noisy, denoised)]
    plotting.save_gif(model, panels, folder / "balls.gif", n_columns=4)
    print(f"Wrote balls.gif to {folder}: true, forecast from 10 frames, noisy, denoised")

"""Tell how far a face is turned, with an error bar: python examples/faces.py DATA"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import boltzkit as bk

data, generator = np.load(Path(sys.argv[1], "olivetti_faces.npz")), np.random.default_rng(0)
faces, people = data["x"] / 255, data["y"]


def patches(among, n):
    """The middle 42 x 42 pixels of turned faces, which have no empty corners, as 28 x 28."""
    chosen, angles = generator.choice(np.flatnonzero(among), n), generator.uniform(-90, 90, n)
    turned = (
        ndimage.rotate(faces[k], a, reshape=False, order=1)
        for k, a in zip(chosen, angles, strict=True)
    )
    rows = [ndimage.zoom(face[11:53, 11:53], 2 / 3, order=1).ravel() for face in turned]
    return np.array(rows), angles, people[chosen]


def report(name, model):
    mean, deviation = model.predict(X_test, return_std=True)
    error, covered = mean - y_test, np.mean(abs(mean - y_test) < 1.96 * deviation)
    print(f"{name}: RMSE {np.mean(error**2) ** 0.5:.2f} degrees; 95% intervals cover {covered:.1%}")


X, y, person = patches(people < 30, 1000)
unlabeled = patches(people < 30, 12_000)[0]
X_test, y_test, _ = patches(people >= 30, 1000)

start = time.perf_counter()
# Whole people are held out, so that the intervals are calibrated for new ones.
model = bk.DeepKernelRegressor(visible="gaussian", random_state=0)
model.fit(X, y, unlabeled, groups=person)
report(f"Deep kernel, {time.perf_counter() - start:.0f} s", model)

kernel = 1.0 * RBF(5.0) + WhiteKernel(0.01, (1e-8, 1))
report("GP on pixels", GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y))

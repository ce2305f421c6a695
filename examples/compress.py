"""Compress MNIST to 30 numbers an image: python examples/compress.py DATA"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import boltzkit as bk

data = np.load(Path(sys.argv[1], "mnist.npz"))
X, X_test = (data[name].reshape(-1, 784) / np.float32(255) for name in ("train_x", "test_x"))

deep = bk.DeepAutoencoder((1000, 500, 250, 30), n_iter=20, pretrain_iter=2, random_state=0)
for model in deep, PCA(30):
    start = time.perf_counter()
    rebuilt = model.fit(X).inverse_transform(model.transform(X_test))
    error = np.square(rebuilt - X_test).sum(axis=1).mean()
    print(f"{model}: squared error {error:.2f} an image, {time.perf_counter() - start:.0f} s")

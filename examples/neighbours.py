"""Learn a distance for nearest neighbours on MNIST: python examples/neighbours.py DATA"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import boltzkit as bk

data = np.load(Path(sys.argv[1], "mnist.npz"))
X, X_test = (data[name].reshape(-1, 784) / np.float32(255) for name in ("train_x", "test_x"))

for features in bk.DeepNCA(pretrain_iter=4, random_state=0), "passthrough":
    start = time.perf_counter()
    model = make_pipeline(features, KNeighborsClassifier(5)).fit(X, data["train_y"])
    error = 1 - model.score(X_test, data["test_y"])
    print(f"{features}: {error:.2%} errors, {time.perf_counter() - start:.0f} s")

"""Classify images with a DBN or a DBM: python examples/classify.py DATA mnist-dbn|mnist-dbm|ocr"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import boltzkit as bk

file, model = {
    "mnist-dbn": (
        "mnist.npz",
        bk.DBNClassifier((500, 500, 2000), n_iter=14, pretrain_iter=3, random_state=0),
    ),
    "mnist-dbm": (
        "mnist.npz",
        bk.DBMClassifier((500, 1000), n_iter=22, pretrain_iter=4, random_state=0),
    ),
    "ocr": ("ocr_letters.npz", bk.DBMClassifier(n_iter=35, pretrain_iter=5, random_state=0)),
}[sys.argv[2]]
data = np.load(Path(sys.argv[1], file))
splits = [split for split in ("train", "valid") if f"{split}_x" in data]
X, y = (np.concatenate([data[f"{split}_{part}"] for split in splits]) for part in "xy")
X, X_test, y_test = X.reshape(len(X), -1), data["test_x"].reshape(-1, X[0].size), data["test_y"]

start = time.perf_counter()
model.fit(X, y)
print(f"{model}: {1 - model.score(X_test, y_test):.2%} errors, {time.perf_counter() - start:.0f} s")
confidence = model.predict_proba(X_test).max(axis=1).mean()
print(f"Errors that its own probabilities expect: {1 - confidence:.2%}")

neighbours = KNeighborsClassifier(3).fit(X.astype(np.float32), y)
print(f"3 nearest neighbours: {1 - neighbours.score(X_test.astype(np.float32), y_test):.2%} errors")

"""Learn MNIST from 100 labels and 59,900 unlabelled images: python examples/few_labels.py DATA"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

import boltzkit as bk

data = np.load(Path(sys.argv[1], "mnist.npz"))
images, labels = data["train_x"], data["train_y"]
X, unlabeled, y, _ = train_test_split(
    images, labels, train_size=100, stratify=labels, random_state=0
)

# Unlabelled rows serve twice: in pretraining, and in fine-tuning for consistent answers.
for pretrain_iter, consistency in itertools.product(["auto", 0], repeat=2):
    start = time.perf_counter()
    model = bk.DBNClassifier(pretrain_iter=pretrain_iter, consistency=consistency, random_state=0)
    model.fit(X, y, unlabeled)
    error = 1 - model.score(data["test_x"], data["test_y"])
    print(f"{model}: {error:.1%} errors, {time.perf_counter() - start:.0f} s")

"""Read new alphabets from one drawing of each character: python examples/one_shot.py DATA"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import boltzkit as bk

data, generator = np.load(Path(sys.argv[1], "omniglot28.npz")), np.random.default_rng(0)
X, alphabet, character, drawer = (
    np.concatenate([data[f"train_{k}"], data[f"test_{k}"]])
    for k in ("x", "alphabet", "character", "drawer")
)
X, is_known = X.reshape(len(X), -1), data["alphabet_is_background"][alphabet]

start = time.perf_counter()
model = bk.OneShotClassifier(random_state=0).fit(X[is_known], character[is_known])
print(
    f"{time.perf_counter() - start:.0f} s; groups of {[len(g) for g in model.hierarchy_]} classes"
)

# An episode has 20 characters of one unseen alphabet. One person teaches, and the others test.
features, scores = model.transform(X), []
for own in np.unique(alphabet[~is_known]).repeat(20):
    chosen = generator.choice(np.unique(character[alphabet == own]), 20, replace=False)
    rows = np.flatnonzero(np.isin(character, chosen))
    is_teacher = drawer[rows] == generator.choice(drawer[rows])
    shots, queries = rows[is_teacher], rows[~is_teacher]
    learners = (
        (model.adapt, X),
        (KNeighborsClassifier(1).fit, features),
        (KNeighborsClassifier(1).fit, X),
    )
    scores.append(
        [
            learn(v[shots], character[shots]).score(v[queries], character[queries])
            for learn, v in learners
        ]
    )

names = "Hierarchy", "Nearest neighbour on its features", "Nearest neighbour on pixels"
for name, own in zip(names, np.transpose(scores), strict=True):
    print(f"{name}: {own.mean():.1%}")
gains = np.transpose(scores)[0] - np.transpose(scores)[1]
print(f"The hierarchy gains {gains.mean():.2%} ± {gains.std() / len(gains) ** 0.5:.2%}")

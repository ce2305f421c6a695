"""Read new alphabets from one drawing of each character: python examples/one_shot.py DATA"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import boltzkit as bk

data, generator = np.load(Path(sys.argv[1], "omniglot28.npz")), np.random.default_rng(0)
images, alphabet, character, drawer = (
    np.concatenate([data[f"train_{k}"], data[f"test_{k}"]])
    for k in ("x", "alphabet", "character", "drawer")
)
is_known = data["alphabet_is_background"][alphabet]

start = time.perf_counter()
model = bk.OneShotClassifier(augment=bk.augment.Warp(), random_state=0)
model.fit(images[is_known], character[is_known])
print(f"{time.perf_counter() - start:.0f} s; {len(model.hierarchy_)} groups")

nearest = KNeighborsClassifier(1).fit
learners = {
    "Hierarchy": (model.adapt, images),
    "Nearest neighbour on its features": (nearest, model.transform(images)),
    "Nearest neighbour on pixels": (nearest, images.reshape(len(images), -1) / 255),
}
scores = {name: [] for name in learners}
# An episode has 20 characters of one unseen alphabet. One person teaches, and the others test.
for own in np.unique(alphabet[~is_known]).repeat(20):
    chosen = generator.choice(np.unique(character[alphabet == own]), 20, replace=False)
    rows = np.flatnonzero(np.isin(character, chosen))
    is_teacher = drawer[rows] == generator.choice(drawer[rows])
    shots, queries = rows[is_teacher], rows[~is_teacher]
    for name, (learn, X) in learners.items():
        scores[name].append(learn(X[shots], character[shots]).score(X[queries], character[queries]))

for name, own in scores.items():
    print(f"{name}: {np.mean(own):.1%}")
gains = np.subtract(scores["Hierarchy"], scores["Nearest neighbour on its features"])
print(f"The hierarchy gains {gains.mean():.2%} ± {gains.std() / len(gains) ** 0.5:.2%}")

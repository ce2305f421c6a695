"""Draw news stories in two dimensions: python examples/document_map.py DATA OUT.png"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import boltzkit as bk

data = np.load(Path(sys.argv[1], "reuters21578.npz"))
counts = sparse.csr_array(tuple(data[f"train_{k}"] for k in ("data", "indices", "indptr")))
# The topics only colour the map. Stories with just one of the eight commonest are shown.
topics = data["train_y"][:, :8]
shown = topics.sum(axis=1) == 1
topic = topics[shown].argmax(axis=1)

figure = Figure(figsize=(10, 4.5), layout="constrained")
models = {
    "Autoencoder": bk.DeepAutoencoder((500, 250, 2), random_state=0),
    "LSA": make_pipeline(TfidfTransformer(sublinear_tf=True), TruncatedSVD(2, random_state=0)),
}
for axes, (name, model) in zip(figure.subplots(1, 2), models.items(), strict=True):
    points = model.fit_transform(counts)[shown]
    for k, label in enumerate(data["class_names"][:8]):
        axes.scatter(*points[topic == k].T, s=3, label=label)
    axes.set(title=name, xticks=[], yticks=[])
    agreement = cross_val_score(KNeighborsClassifier(10), points, topic).mean()
    print(f"{name}: a story's 10 neighbours give its topic {agreement:.1%} of the time")
axes.legend(markerscale=4, loc="upper left", bbox_to_anchor=(1, 1))
figure.savefig(sys.argv[2], dpi=80)

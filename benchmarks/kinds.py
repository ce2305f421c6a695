"""Quality on text, tables, image patches, proteins, motion and sensors, beside the usual peers."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn import datasets
from sklearn.decomposition import PCA, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupShuffleSplit

import boltzkit as bk
from benchmarks import common, lda

ORDER = 3


def fitted(model: Any, X: Any, **options: Any) -> Any:
    start = time.perf_counter()
    model.set_params(random_state=0).fit(X, **options)
    print(
        f"{model!r}: {model.n_updates_:,} updates in {time.perf_counter() - start:.0f} s",
        flush=True,
    )
    return model


def documents(folder: Path, split: str) -> sparse.csr_array:
    with np.load(folder / "newsgroups20.npz") as file:
        data, *places = (file[f"{split}_{part}"] for part in ("data", "indices", "indptr"))
        return sparse.csr_array(
            (data.astype(int), *places), (len(places[1]) - 1, len(file["vocab"]))
        )


def topics(folder: Path) -> None:
    model, test = fitted(bk.RBM(256), documents(folder, "train")), documents(folder, "test")
    error = model.log_likelihood(test).stderr * test.shape[0] / test.sum()
    print(f"20 Newsgroups perplexity {model.perplexity(test):.0f} +/- {error:.1%}")
    vocabulary = np.load(folder / "newsgroups20.npz")["vocab"]
    for words in model.top_features(8, vocabulary)[:8]:
        print("  " + " ".join(words))


def topics_peer(folder: Path) -> None:
    for n_topics in (50, 200):
        peer = LatentDirichletAllocation(n_topics, max_iter=50, random_state=0)
        peer.fit(documents(folder, "train"))
        print(f"LDA, {n_topics} topics: {lda.perplexity(peer, documents(folder, 'test')):.0f}")


def tables(folder: Path, seeds: range = range(5)) -> None:
    """The error is in standard deviations of each column. The peers get standardised columns."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    for load in (datasets.load_wine, datasets.load_breast_cancer, datasets.load_diabetes):
        whole, errors, seconds = load().data, [], 0.0
        for seed in seeds:
            hidden = np.random.default_rng(seed).random(whole.shape) < 0.2
            gappy = np.where(hidden, np.nan, whole)
            mean, spread = np.nanmean(gappy, 0), np.nanstd(gappy, 0)
            start = time.perf_counter()
            filled = [bk.RBM(64, random_state=seed).fit(gappy).impute(gappy)]
            seconds += (time.perf_counter() - start) / len(seeds)
            for peer in (KNNImputer(), IterativeImputer(random_state=seed)):
                filled.append(peer.fit_transform((gappy - mean) / spread) * spread + mean)
            misses = ((np.array(filled) - whole) / whole.std(0))[:, hidden]
            errors.append(np.sqrt(np.square(misses).mean(1)))
        ours, nearest, iterative = np.mean(errors, 0)
        print(
            f"{load.__name__[5:]:14} ours {ours:.3f} ({seconds:.0f} s)   "
            f"KNNImputer {nearest:.3f}   IterativeImputer {iterative:.3f}",
            flush=True,
        )


def cut_patches(images: NDArray[Any], n_patches: int) -> NDArray[Any]:
    """With uniform noise of one level, so that a density is no better than a probability."""
    generator = np.random.default_rng(0)
    every = sliding_window_view(images, (8, 8, 3), (1, 2, 3))[:, :, :, 0]
    chosen = every[tuple(generator.integers(size, size=n_patches) for size in every.shape[:3])]
    return chosen + generator.random(chosen.shape, np.float32)


def patches(folder: Path) -> None:
    with np.load(folder / "cifar10_5k.npz") as file:
        train, test = cut_patches(file["train_x"], 200_000), cut_patches(file["test_x"], 20_000)
    model = fitted(bk.RBM(500), train)
    forward, reverse = model.log_partition(), model.log_partition("reverse-ais", X=test)
    print(f"CIFAR patches: {model.log_likelihood(test)}")
    print(f"  reverse AIS minus forward {reverse.value - forward.value:.2f}")
    for n_components in (32, 192):
        peer = PCA(n_components).fit(train.reshape(len(train), -1).astype(float))
        print(f"  PCA, {n_components} components: {peer.score(test.reshape(len(test), -1)):.1f}")
    picture = Path(tempfile.gettempdir()) / "cifar-filters.png"
    bk.plotting.save(bk.plotting.filters(model), picture)
    print(f"  filters: {picture}")


def site_covariances(alignment: NDArray[Any], weights: Any = None) -> NDArray[Any]:
    sites = np.arange(alignment.shape[1]).repeat(21)
    covariance = np.cov(np.eye(21)[alignment].reshape(len(alignment), -1).T, aweights=weights)
    return covariance[sites[:, None] < sites]


def distances(rows: NDArray[Any], train: NDArray[Any]) -> NDArray[Any]:
    """The number of changes from each row to the nearest in `train`."""
    return np.array([(train != row).sum(1).min() for row in rows])


def protein(folder: Path) -> None:
    alignment = np.load(folder / "protein_ww.npz")["x"]
    groups = bk.similarity_groups(alignment)
    kept, held = next(
        GroupShuffleSplit(1, test_size=0.2, random_state=0).split(alignment, groups=groups)
    )
    train, weights = alignment[kept], bk.similarity_weights(alignment[kept])
    model = bk.RBM(100, visible="categorical")
    samples = fitted(model, train, sample_weight=weights, groups=groups[kept]).sample(20_000)
    correlation = np.corrcoef(site_covariances(samples), site_covariances(train, weights))[0, 1]
    print(f"WW domain: correlation of covariances {correlation:.3f}")
    test, shares = alignment[held], bk.similarity_weights(alignment[held])
    print(f"  held-out log-likelihood {model.score(test, sample_weight=shares):.2f}")
    for name, rows, own in [("samples", samples[:2000], None), ("held out", test, shares)]:
        nearest = distances(rows, train)
        mean = np.average(nearest, weights=own)
        print(f"  {name} to training: {mean:.2f} changes, {nearest.min()} at least")


def autoregression(train: list[Any], test: list[Any]) -> NDArray[Any]:
    """The log-likelihood of each test frame with a full past, under ridge and diagonal noise."""

    def lagged(sequences: list[Any]) -> tuple[Any, Any]:
        windows = np.concatenate([sliding_window_view(s, ORDER + 1, 0) for s in sequences])
        return windows[:, :, :-1].reshape(len(windows), -1), windows[:, :, -1]

    (past, now), (test_past, test_now) = lagged(train), lagged(test)
    peer = RidgeCV(np.logspace(-3, 3, 13)).fit(past, now)
    spread = (now - peer.predict(past)).std(0)
    return stats.norm.logpdf(test_now, peer.predict(test_past), spread).sum(1)


def walking(folder: Path) -> None:
    train, test = (
        np.split(frames, np.cumsum(lengths)[:-1])
        for split in ("train", "test")
        for frames, lengths in [bk.io.read_sequences(f"{folder / 'mocap_mit_walk.npz'}:{split}")]
    )
    model = fitted(bk.CRBM(200, order=ORDER), train)
    ours = np.concatenate([scores[ORDER:] for scores in model.score_frames(test)])
    print(f"MIT walking: ours {ours.mean():.1f}, ridge {autoregression(train, test).mean():.1f}")
    walk = model.forecast(test[0][:10], 1000, n_samples=1)[0]
    ratios = walk.std(0) / np.concatenate(train).std(0)
    print(f"  spreads of 1,000 frames over the data's: {np.quantile(ratios, [0, 0.5, 1]).round(2)}")
    print(f"  within 30%: {np.mean(np.abs(ratios - 1) <= 0.3):.0%} of the channels")
    for name, pieces in [("data", train), ("generated", np.split(walk, 10))]:
        power = np.mean([np.abs(np.fft.rfft(p - p.mean(0), axis=0)) ** 2 for p in pieces], (0, 2))
        print(f"  {name}: {power.argmax()} strides a piece, share {power.max() / power.sum():.2f}")


def pump(folder: Path) -> None:
    with np.load(folder / "skab.npz") as file:
        ends = np.cumsum(file["lengths"])[:-1]
        runs = zip(np.split(file["frames"], ends), np.split(file["anomaly"], ends), strict=True)
    areas, start = [], time.perf_counter()
    for frames, is_fault in runs:
        ours = bk.CRBM(32, order=ORDER, random_state=0).fit(frames[:400]).score_frames(frames)[400:]
        standard = (frames - frames[:400].mean(0)) / (frames[:400].std(0) + 1e-9)
        peer = autoregression([standard[:400]], [standard[400 - ORDER :]])
        areas.append([roc_auc_score(is_fault[400:], -scores) for scores in (ours, peer)])
        print(f"  run {len(areas)}: {np.round(areas[-1], 3)}", flush=True)
    print(f"Pump faults, area under the ROC curve, ours and ridge: {np.mean(areas, 0).round(3)}")
    print(f"  {len(areas)} runs in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parts = topics, topics_peer, tables, patches, protein, walking, pump
    common.run({part.__name__: part for part in parts}, __doc__)

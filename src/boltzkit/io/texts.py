"""Text with a document on each line, as counts of words."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from boltzkit.io.data import FILE, Data
from boltzkit.io.errors import parsing
from boltzkit.io.formats import Files
from boltzkit.io.recipe import Recipe
from boltzkit.storage.atomic import replacing

_WORD = r"\b[^\W\d_]{2,}\b"


def _plain(text: str) -> str:
    """An accent may be saved as part of its letter or after it."""
    return unicodedata.normalize("NFKC", text).lower()


def read(files: Files, recipe: Recipe) -> Data:
    """Blank lines are skipped, and each document keeps the number of its line."""
    lines = []
    for path in files.paths:
        with parsing(path, "text"), path.open(encoding="utf-8-sig") as file:
            lines += [(str(path), n, line) for n, line in enumerate(file, 1) if line.strip()]
    passed, first = pd.DataFrame(lines, columns=[FILE, "line", "text"]), files.paths[0]
    documents = passed.pop("text")
    if not lines:
        raise ValueError(f"{first} is empty.")
    counter = CountVectorizer(
        preprocessor=_plain, token_pattern=_WORD, stop_words=recipe.stop_words,
        max_features=recipe.n_words, vocabulary=recipe.vocabulary, dtype=np.int32,
    )  # fmt: skip
    if recipe.vocabulary is None:
        if recipe.width is not None:
            raise ValueError(f"The model was not fitted on text, so it has no words for {first}.")
        words = counter.build_analyzer()
        spread = documents.iloc[:: max(1, len(documents) // 1000)]
        if np.mean([bool(set(words(text)) - {"nan"}) for text in spread]) <= 0.5:
            raise ValueError(
                f"Most lines of {first} have no words but stop words. If it is a table, name it "
                ".csv; a .txt file has a document on each line."
            )
    counts = sparse.csr_array(counter.fit_transform(documents))
    recipe = replace(recipe, vocabulary=counter.get_feature_names_out().tolist())
    return Data(counts, None, passed if len(files.paths) > 1 else passed[["line"]], recipe)


def write(path: Path, data: Data) -> None:
    """Each row's words, from the commonest. Counts say nothing of their order."""
    words = data.recipe.vocabulary
    if words is None or data.values.shape[1:] != (len(words),):
        raise ValueError(f"Only counts of a known vocabulary fit {path}. Use .csv.")
    counts, names = sparse.csr_array(data.values), np.array(words)
    with replacing(path) as file:
        for start, stop in zip(counts.indptr[:-1], counts.indptr[1:], strict=True):
            own = counts.data[start:stop].round().astype(np.int64)
            order = np.argsort(-own, kind="stable")
            line = names[counts.indices[start:stop][order]].repeat(own[order])
            file.write(f"{' '.join(line)}\n".encode())
